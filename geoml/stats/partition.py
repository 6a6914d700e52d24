"""Labeling and grouping of rows, and assignment of groups to folds."""

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def factorize_with_levels(values: ArrayLike) -> tuple[NDArray, NDArray]:
    """Encode values as integers in order of first appearance.

    The codes do not depend on the values themselves, so renaming classes changes no result.

    Parameters
    ----------
    values : array-like of shape (n_samples,)
        Values of any hashable type. NaN is a level like any other.

    Returns
    -------
    levels : ndarray of shape (n_levels,)
        The distinct values, with the dtype of `values`.
    codes : ndarray of shape (n_samples,)
        Each row's index into `levels`.
    """
    import pandas as pd  # slow to import, and prediction on rasters does not need it

    codes, levels = pd.factorize(np.asarray(values), use_na_sentinel=False)
    return levels, codes


def factorize(values: ArrayLike) -> NDArray:
    """Return the codes of `factorize_with_levels`.

    Parameters
    ----------
    values : array-like of shape (n_samples,)

    Returns
    -------
    ndarray of shape (n_samples,)
        Integer labels from 0, in order of first appearance.

    Examples
    --------
    >>> factorize(["oak", "ash", "oak"]).tolist()
    [0, 1, 0]
    """
    return factorize_with_levels(values)[1]


def group_indices_by_label(labels: NDArray) -> list[NDArray]:
    """Return the row indices of each distinct label.

    Parameters
    ----------
    labels : ndarray of shape (n_samples,)
        Numeric labels.

    Returns
    -------
    list of ndarray
        One array of ascending indices per label, in ascending order of label.
    """
    if not len(labels):
        return []
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def assign_folds(
    groups: NDArray, fold_count: int, rng: np.random.Generator, strata: NDArray | None = None
) -> NDArray:
    """Assign groups to folds with approximately equal row counts.

    Parameters
    ----------
    groups : ndarray of shape (n_samples,)
        Group labels from 0 to n_groups - 1. A group is never split.
    fold_count : int
        Number of folds.
    rng : numpy.random.Generator
        Shuffles the groups.
    strata : ndarray of shape (n_samples,), optional
        Stratum labels from 0. Each stratum is balanced across the folds.

    Returns
    -------
    ndarray of shape (n_samples,)
        The fold index of each row.
    """
    group_sizes = np.bincount(groups)
    group_count = len(group_sizes)
    order = rng.permutation(group_count)
    group_strata = np.zeros(group_count, int)
    if strata is not None:
        # A group with several strata is assigned to the rarest, which is hardest to balance.
        frequency_ranks = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
        group_strata += len(frequency_ranks)
        np.minimum.at(group_strata, groups, frequency_ranks[strata])
    group_folds = np.empty(group_count, int)
    if group_sizes.max() == group_sizes.min():
        order = order[np.argsort(group_strata[order], kind="stable")]
        group_folds[order] = np.arange(group_count) % fold_count
        return group_folds[groups]
    # Sort only the groups that could unbalance a fold: sorting all would make repeats similar.
    large_sizes = np.where(group_sizes > len(groups) / (4 * fold_count), group_sizes, 0)
    order = order[np.argsort(-large_sizes[order], kind="stable")]
    fold_sizes = [0] * fold_count
    for indices in group_indices_by_label(group_strata[order]):
        # Each group goes to the fold with the fewest rows of its stratum, then of all strata.
        heap = [(0, fold_size, fold) for fold, fold_size in enumerate(fold_sizes)]
        heapq.heapify(heap)
        stratum_groups = order[indices]
        sizes = group_sizes[stratum_groups]
        for group, size in zip(stratum_groups.tolist(), sizes.tolist(), strict=True):
            stratum_size, fold_size, fold = heap[0]
            group_folds[group] = fold
            fold_sizes[fold] = fold_size + size
            heapq.heapreplace(heap, (stratum_size + size, fold_size + size, fold))
    return group_folds[groups]


def assign_strata(y: NDArray | None) -> NDArray | None:
    """Label each row by its class, or by its quintile if the target is floating-point.

    Parameters
    ----------
    y : ndarray of shape (n_samples,) or None

    Returns
    -------
    ndarray of shape (n_samples,) or None
        Stratum labels from 0, or None if `y` is None.
    """
    from scipy.stats import rankdata  # slow to import

    if y is None:
        return None
    return factorize((rankdata(y) - 1) * 5 // len(y) if y.dtype.kind == "f" else y)


def pad_to_3d(points: NDArray) -> NDArray:
    """Append zero coordinates, since fitted functions take three.

    Parameters
    ----------
    points : ndarray of shape (n_points, 2) or (n_points, 3)

    Returns
    -------
    ndarray of shape (n_points, 3)
    """
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))


def find_unique_rows(rows: NDArray) -> tuple[NDArray, NDArray]:
    """Find the distinct rows of a table, several times faster than `numpy.unique` with an axis.

    Parameters
    ----------
    rows : ndarray of shape (n_rows, n_columns)

    Returns
    -------
    distinct : ndarray of shape (n_distinct, n_columns)
        In lexicographic order.
    labels : ndarray of shape (n_rows,)
        Each row's index into `distinct`.
    """
    order = np.argsort(rows[:, 0])
    is_first = np.ones(len(rows), bool)
    is_tied = np.diff(rows[order, 0]) == 0
    if is_tied.any():
        # Only the rows that share their first value need the other columns.
        positions = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
        order[positions] = order[positions[np.lexsort(rows[order[positions]].T[::-1])]]
        is_first[1:][is_tied] = (rows[order[1:][is_tied]] != rows[order[:-1][is_tied]]).any(axis=1)
    labels = np.empty(len(rows), np.intp)
    labels[order] = is_first.cumsum() - 1
    return rows[order[is_first]], labels


def label_unique_locations(points: NDArray) -> NDArray:
    """Give points with identical coordinates the same label.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_dimensions)

    Returns
    -------
    ndarray of shape (n_points,)
        Labels from 0, in order of first appearance.
    """
    return factorize(find_unique_rows(points)[1])


def label_connected_rows(keys: Sequence[NDArray]) -> NDArray:
    """Label the connected components of rows that have an equal value in any of `keys`.

    Parameters
    ----------
    keys : sequence of ndarray of shape (n_samples,)
        A missing value equals no other.

    Returns
    -------
    ndarray of shape (n_samples,)
        Labels from 0.
    """
    import pandas as pd
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # A bipartite graph of the rows and the distinct values of each key.
    row_count = node_count = len(keys[0])
    edges = []
    for key in keys:
        codes, levels = pd.factorize(key)
        rows = np.flatnonzero(codes >= 0)
        edges.append((rows, node_count + codes[rows]))
        node_count += len(levels)
    starts, ends = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(len(starts)), (starts, ends)), (node_count, node_count))
    return connected_components(graph)[1][:row_count]


def split_single_group_classes(groups: NDArray, classes: NDArray, rows: NDArray) -> NDArray:
    """Ungroup the rows of each class that occurs in only one group.

    A fold that held out the whole group could not predict the class with any settings, so an inner
    validation would select the model that ignores it.

    Parameters
    ----------
    groups, classes : ndarray of int, shape (n_samples,)
        Labels from 0.
    rows : ndarray of int, shape (n_samples,)
        Nonnegative labels of the rows that stay together in any case, such as copies of one row.

    Returns
    -------
    ndarray of shape (n_samples,)
        Group labels from 0.
    """
    group_count = groups.max() + 1
    pairs = np.unique(classes.astype(np.int64) * group_count + groups)
    is_confined = np.bincount(pairs // group_count)[classes] == 1
    return factorize(np.where(is_confined, group_count + rows, groups))


def compute_group_centroids(points: NDArray, groups: NDArray) -> NDArray:
    """Return the mean coordinates of each group.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_dimensions)
    groups : ndarray of shape (n_points,)
        Labels from 0 to n_groups - 1.

    Returns
    -------
    ndarray of shape (n_groups, n_dimensions)
    """
    return np.column_stack([np.bincount(groups, axis) / np.bincount(groups) for axis in points.T])


def find_nearest_centers(points: NDArray, centers: NDArray) -> NDArray:
    """Find the nearest center of each point.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_dimensions)
    centers : ndarray of shape (n_centers, n_dimensions)

    Returns
    -------
    ndarray of int, shape (n_points,)
    """
    scores = points @ centers.T
    scores -= (centers**2).sum(axis=1) / 2
    return scores.argmax(axis=1)
