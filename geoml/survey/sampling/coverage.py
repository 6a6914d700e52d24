"""Coverage sampling: the cells nearest to the centers of k-means clusters (Brus 2019)."""

import numpy as np
from numpy.typing import NDArray

from geoml.stats.partition import find_nearest_centers
from geoml.survey.sampling.spacing import Spacing

_MAX_ITERATION_COUNT = 40
_BLOCK_SIZE = 50_000  # distances, which then fit in the CPU cache


def find_cluster_centers(
    features: NDArray, fixed_centers: NDArray, count: int, rng: np.random.Generator
) -> NDArray:
    """Run k-means from a k-means++ start, with additional centers that do not move.

    Parameters
    ----------
    features : ndarray of shape (n_cells, n_features)
    fixed_centers : ndarray of shape (n_fixed, n_features)
    count : int
        The number of free centers.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of shape (count, n_features)
        The free centers. They repeat if `features` has too few distinct rows.
    """
    fixed_distances = np.full(len(features), np.inf)  # squared
    if len(fixed_centers):
        nearest = fixed_centers[_label_in_blocks(features, fixed_centers)]
        fixed_distances = _square_distances(features, nearest).astype(float)
    squared_distances = fixed_distances
    centers = np.empty((count, features.shape[1]), features.dtype)
    for center in centers:
        total = squared_distances.sum()
        probabilities = squared_distances / total if 0 < total < np.inf else None
        center[:] = features[rng.choice(len(features), p=probabilities)]
        squared_distances = np.minimum(squared_distances, _square_distances(features, center))
    previous_labels = np.empty(0)
    for _ in range(_MAX_ITERATION_COUNT):
        labels = _label_in_blocks(features, centers)
        if len(fixed_centers):
            labels[fixed_distances < _square_distances(features, centers[labels])] = count
        if np.array_equal(labels, previous_labels):
            break
        previous_labels = labels
        sizes = np.bincount(labels, minlength=count)[:count]
        sums = np.column_stack([np.bincount(labels, axis, count)[:count] for axis in features.T])
        centers[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return centers


def select_coverage(
    features: NDArray,
    existing_features: NDArray,
    count: int,
    spacing: Spacing,
    rng: np.random.Generator,
) -> NDArray:
    """Select candidates so that every candidate is similar to a new or an existing sample.

    Parameters
    ----------
    features : ndarray of shape (n_candidates, n_features)
    existing_features : ndarray of shape (n_existing, n_features)
    count : int
    spacing : Spacing
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int, shape (count,)
        Indices of candidates.
    """
    selected: list[int] = []
    for center in find_cluster_centers(features, existing_features, count, rng):
        available = spacing.list_available(len(selected))
        selected.append(int(available[_square_distances(features, center)[available].argmin()]))
        spacing.add(selected[-1])
    return np.array(selected)


def _label_in_blocks(features: NDArray, centers: NDArray) -> NDArray:
    """Return the index of the center nearest to each row of `features`."""
    centers = centers.astype(float)
    step = max(_BLOCK_SIZE // len(centers), 16)
    labels = np.empty(len(features), int)
    for start in range(0, len(features), step):
        labels[start : start + step] = find_nearest_centers(features[start : start + step], centers)
    return labels


def _square_distances(features: NDArray, centers: NDArray) -> NDArray:
    differences = features - centers
    return np.einsum("ij,ij->i", differences, differences)
