"""Cluster centers that can be stored in a public model file."""

import numpy as np
from numpy.typing import NDArray

from geoml.models.base.clustering import compute_squared_distances
from geoml.stats.partition import find_unique_rows

MIN_POINTS_PER_CENTER = 3


def pool_small_clusters(points: NDArray, centers: NDArray) -> NDArray:
    """Move the center of each small cluster to the mean of its nearest distinct points.

    The center of a cluster of one sample is that sample's row of predictors, which identifies
    its cell.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_inputs)
    centers : ndarray of shape (n_centers, n_inputs)

    Returns
    -------
    ndarray of shape (n_centers, n_inputs)
    """
    points = find_unique_rows(points)[0]
    distances = compute_squared_distances(points, centers)
    sizes = np.bincount(distances.argmin(axis=1), minlength=len(centers))
    is_small = sizes < MIN_POINTS_PER_CENTER
    nearest = np.argsort(distances[:, is_small], axis=0, kind="stable")[:MIN_POINTS_PER_CENTER]
    pooled = centers.copy()
    pooled[is_small] = points[nearest].mean(axis=0)
    return pooled
