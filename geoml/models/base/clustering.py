"""Deterministic k-means clustering."""

import numpy as np
from numpy.typing import NDArray

from geoml.stats.partition import find_nearest_centers, find_unique_rows

_ITERATION_COUNT = 10
# More points than this would hardly improve the centers.
_MAX_POINTS_PER_CLUSTER = 32
_MIN_SAMPLE_SIZE = 1280


def compute_squared_distances(points: NDArray, centers: NDArray) -> NDArray:
    """Compute the squared Euclidean distance from every point to every center.

    The expansion loses precision far from the origin, so the inputs must be centered.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_dimensions)
    centers : ndarray of shape (n_centers, n_dimensions)

    Returns
    -------
    ndarray of shape (n_points, n_centers)
    """
    return (points**2).sum(axis=1)[:, None] - 2 * points @ centers.T + (centers**2).sum(axis=1)


def fit_kmeans(points: NDArray, cluster_count: int, seed: int) -> tuple[NDArray, NDArray]:
    """Cluster points by Lloyd's algorithm.

    scikit-learn's KMeans sums in threads, so its last digits vary from run to run.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_dimensions)
        Centered on the origin.
    cluster_count : int
        Reduced to the number of distinct points if that is smaller.
    seed : int
        Seed of the k-means++ initialization.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_dimensions)
    labels : ndarray of shape (n_points,)
        The cluster of each point.
    """
    rng = np.random.default_rng(seed)
    sample = points
    sample_size = max(_MAX_POINTS_PER_CLUSTER * cluster_count, _MIN_SAMPLE_SIZE)
    if len(points) > sample_size:
        sample = points[rng.permutation(len(points))[:sample_size]]
    distinct_count = len(find_unique_rows(sample)[0])
    if distinct_count < 2 * cluster_count and sample is not points:  # it may lack rare points
        sample = points
        distinct_count = len(find_unique_rows(points)[0])
    centers = _seed_centers(sample, min(cluster_count, distinct_count), rng)
    for _ in range(_ITERATION_COUNT):
        membership = find_nearest_centers(sample, centers) == np.arange(len(centers))[:, None]
        sizes = membership.sum(axis=1, keepdims=True)
        centers = np.where(sizes > 0, membership @ sample / np.maximum(sizes, 1), centers)
    return centers, find_nearest_centers(points, centers)


def _seed_centers(points: NDArray, center_count: int, rng: np.random.Generator) -> NDArray:
    """Select initial centers by greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    norms, columns = (points**2).sum(axis=1), np.ascontiguousarray(points.T)
    trial_count = 2 + int(np.log(center_count))
    trials = rng.integers(len(points), size=1)
    distances = np.full(len(points), np.inf)
    indices = []
    for fractions in rng.random((center_count, trial_count)):
        candidates = (-2 * points[trials] @ columns + norms + norms[trials, None]).clip(
            0, distances
        )
        totals = candidates.sum(axis=1)
        # Rounding errors must break no tie, as between two points that are nearest to each other.
        best = (totals <= totals.min() * (1 + 1e-6)).argmax()
        indices.append(trials[best])
        distances = candidates[best]
        cumulative = distances.cumsum()
        trials = cumulative.searchsorted(fractions * cumulative[-1])
    return points[indices]
