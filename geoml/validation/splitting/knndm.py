"""k-fold nearest neighbor distance matching (Linnenbrink et al. 2024).

A map's error depends on the distance from its cells to the samples. kNNDM clusters the samples so
that test samples are as far from their training samples as the map's cells are from all samples.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree
from scipy.stats import ks_2samp, wasserstein_distance

from geoml.stats.partition import (
    assign_folds,
    assign_strata,
    compute_group_centroids,
    factorize,
    group_indices_by_label,
)
from geoml.validation.splitting.folds import TrainTestSplit, make_splits_from_labels
from geoml.validation.splitting.splitters import Splitter, check_sample_count

_MAX_LEAF_COUNT = 2000  # Ward's method needs memory quadratic in the number of leaves
_MAX_QUERY_COUNT = 2000  # samples at which the distances of candidate folds are measured
_CACHED_NEIGHBOR_COUNT = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class KNNDMResult:
    """A fold assignment, and how well it matches the map.

    Attributes
    ----------
    labels, clusters : ndarray of shape (n_samples,)
        Each row's fold, and its cluster. A fold is a union of clusters.
    is_clustered : bool
        False if the folds are random. `clusters` is then the input groups.
    mismatch : float
        The Wasserstein distance W between ``distances["folds"]`` and ``distances["map"]``.
    distances : dict of ndarray
        As `Folds.distances`, in meters.
    """

    labels: NDArray
    clusters: NDArray
    is_clustered: bool
    mismatch: float
    distances: dict[str, NDArray]


class _CrossLabelDistances:
    """Computes distances from a subsample of points to the nearest point with another label."""

    def __init__(self, points: NDArray, rng: np.random.Generator) -> None:
        self.points = points
        self.tree = KDTree(points)
        self.query_rows = np.sort(rng.permutation(len(points))[:_MAX_QUERY_COUNT])
        self.neighbor_distances, self.neighbors = self.tree.query(
            points[self.query_rows], min(_CACHED_NEIGHBOR_COUNT, len(points))
        )

    def __call__(self, labels: NDArray) -> NDArray:
        query_labels = labels[self.query_rows]
        has_other_label = labels[self.neighbors] != query_labels[:, None]
        distances = np.where(has_other_label, self.neighbor_distances, np.inf).min(axis=1)
        unresolved = np.flatnonzero(np.isinf(distances))
        if not len(unresolved):
            return distances
        # Different labels differ in at least one bit, so two trees per bit cover all label pairs.
        for bit in range(int(labels.max()).bit_length()):
            for bit_value in (0, 1):
                queries = unresolved[(query_labels[unresolved] >> bit) & 1 == bit_value]
                candidates = self.points[(labels >> bit) & 1 != bit_value]
                if len(queries) and len(candidates):
                    tree = KDTree(candidates, balanced_tree=False)
                    nearest = tree.query(self.points[self.query_rows[queries]])[0]
                    distances[queries] = np.minimum(distances[queries], nearest)
        return distances


def _bin_locations(locations: NDArray) -> NDArray:
    """Label locations by cell of the finest grid with at most `_MAX_LEAF_COUNT` occupied cells."""
    if len(locations) <= _MAX_LEAF_COUNT:
        return np.arange(len(locations))
    locations = locations - locations.min(axis=0)
    cell_size = locations.max() or 1.0
    strides = (1 << 21) ** np.arange(locations.shape[1])  # pack 3 cell indices in one int64
    labels = np.zeros(len(locations), int)
    for _ in range(50):
        cell_size /= 1.3
        finer_labels = factorize((locations // cell_size).astype(np.int64) @ strides)
        if finer_labels.max() >= _MAX_LEAF_COUNT:
            break
        labels = finer_labels
    return labels


def _merge_clusters(clusters: NDArray, axis_scores: NDArray, fold_count: int) -> NDArray:
    """Assign each large cluster its own fold, and the others round-robin by `axis_scores`."""
    sizes = np.bincount(clusters)
    order = np.argsort(np.bincount(clusters, axis_scores) / sizes, kind="stable")
    is_large = sizes[order] >= len(clusters) / fold_count
    large_count = is_large.sum()
    shared_fold_count = max(fold_count - large_count, 1)
    cluster_folds = np.empty(len(sizes), int)
    cluster_folds[order[is_large]] = np.arange(large_count)
    cluster_folds[order[~is_large]] = large_count + np.arange((~is_large).sum()) % shared_fold_count
    return cluster_folds[clusters]


@dataclass(frozen=True)
class KNNDM(Splitter):
    """Folds whose test-to-training distances match the distances from the map to the samples.

    Samples that are not clustered get random folds.

    Parameters
    ----------
    points : array-like of shape (n_samples, n_dimensions)
        Coordinates of the samples, in meters.
    area : array-like of shape (n_points, n_dimensions)
        Coordinates of points distributed uniformly over the map, in meters.
    k : int
        Number of folds.
    largest : float
        The maximum fraction of the samples in one fold.
    stratify : bool
        Balance the target across the folds if they are random.
    seed : int
    """

    points: ArrayLike = field(repr=False)
    area: ArrayLike = field(repr=False)
    k: int = 10
    largest: float = 0.5
    stratify: bool = False
    seed: int = 0

    def make_splits(self, groups: NDArray, y: NDArray | None) -> list[TrainTestSplit]:
        return make_splits_from_labels(self.match(groups, y).labels)

    def match(self, groups: NDArray, y: NDArray | None = None) -> KNNDMResult:
        """Search for the folds with the smallest mismatch.

        Parameters
        ----------
        groups : ndarray of shape (n_samples,)
            Group labels from 0. A group is never split.
        y : ndarray of shape (n_samples,), optional
            The target, for `stratify`.

        Returns
        -------
        KNNDMResult
        """
        check_sample_count(groups.max() + 1, self.k, f"{self.k}-fold validation")
        points = np.asarray(self.points, float)
        rng = np.random.default_rng(self.seed)
        labels = assign_folds(groups, self.k, rng, assign_strata(y) if self.stratify else None)
        compute_distances = _CrossLabelDistances(points, rng)
        map_distances = compute_distances.tree.query(self.area)[0]
        sample_distances = compute_distances(groups)

        def evaluate_folds(labels: NDArray, clusters: NDArray) -> KNNDMResult:
            fold_distances = compute_distances(labels)
            return KNNDMResult(
                labels=labels,
                clusters=clusters,
                is_clustered=clusters is not groups,
                mismatch=wasserstein_distance(fold_distances, map_distances),
                distances={
                    "map": map_distances,
                    "samples": sample_distances,
                    "folds": fold_distances,
                },
            )

        best = evaluate_folds(labels, groups)
        # The samples are clustered if they are closer to each other than the map is to them.
        test = ks_2samp(sample_distances, map_distances, alternative="greater", method="asymp")
        if test.pvalue >= 0.05:
            return best
        leaves = _bin_locations(compute_group_centroids(points, groups))[groups]
        leaf_count = leaves.max() + 1
        if leaf_count < self.k:
            return best
        from scipy.cluster.hierarchy import fcluster, linkage  # slow to import

        dendrogram = linkage(compute_group_centroids(points, leaves), "ward")
        centered = points - points.mean(axis=0)
        axis_scores = centered @ np.linalg.eigh(centered.T @ centered)[1][:, -1]
        candidate_count = 100 if len(points) <= 1000 else 40 if len(points) <= 20_000 else 20
        # Two folds cannot both hold under half, so the limit is at least 1.2 times an equal part.
        max_fold_size = max(self.largest, 1.2 / self.k) * len(points)
        for cluster_count in np.unique(np.geomspace(self.k, leaf_count, candidate_count).round()):
            clusters = factorize(fcluster(dendrogram, cluster_count, "maxclust")[leaves])
            labels = _merge_clusters(clusters, axis_scores, self.k)
            fold_sizes = [len(rows) for rows in group_indices_by_label(labels)]
            if len(fold_sizes) == self.k and max(fold_sizes) <= max_fold_size:
                candidate = evaluate_folds(labels, clusters)
                best = min(best, candidate, key=lambda result: result.mismatch)
        return best
