"""Vecchia's (1988) approximation of a Gaussian process, whose cost is linear in the site count.

The sites are put in a random order, and each is conditioned only on its nearest predecessors.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from geoml.fitted.functions.covariance import (
    SPHERICAL,
    Covariance,
    add_matern_covariance,
    add_spherical_covariance,
    compute_distance,
    transform_offset,
)
from geoml.fitted.simd.compilation import jit_kernel
from geoml.fitted.simd.floats import (
    FLOAT64_LANE_COUNT,
    broadcast,
    formula,
    load_vector,
    maximum,
    multiply,
    subtract_product,
)
from geoml.fitted.simd.words import load, min_index, store
from geoml.models.spatial.sites import get_noise_variance

_LANES = FLOAT64_LANE_COUNT
_invert_square_root = formula(lambda value: 1 / value.sqrt())


@dataclass(frozen=True, eq=False)
class ConditioningSets:
    """The sites on which each site's distribution is conditioned.

    Attributes
    ----------
    points : ndarray of shape (n_sites, 3)
        Coordinates in meters.
    indices : ndarray of shape (n_sets, n_neighbors + 1)
        The predecessors of each set, padded with -1, followed by the conditioned site.
    """

    points: NDArray
    indices: NDArray

    @classmethod
    def from_points(
        cls, points: NDArray, neighbor_count: int, seed: int, max_set_count: int | None = None
    ) -> Self:
        """Order distinct `points`, and find the `neighbor_count` nearest predecessors of each.

        With `max_set_count`, only that many evenly spaced sets are built, whose product is a
        composite likelihood.
        """
        site_count = len(points)
        order = np.random.default_rng(seed).permutation(site_count)
        neighbor_count = min(neighbor_count, site_count - 1)
        ranks = _space_evenly(site_count, max_set_count or site_count)
        indices = np.empty((len(ranks), neighbor_count + 1), np.int64)
        indices[:, -1] = order[ranks]
        start, end = 0, 2 * neighbor_count + 2
        while start < site_count:
            # At least two thirds of the sites in the tree precede each site that is queried.
            rows = slice(*np.searchsorted(ranks, [start, end]))
            query_ranks = np.arange(1, min(2 * neighbor_count + 2, site_count) + 1)
            nearest = KDTree(points[order[:end]]).query(points[order[ranks[rows]]], query_ranks)[1]
            is_later = nearest >= ranks[rows, None]
            columns = np.argsort(is_later, axis=1, kind="stable")[:, :neighbor_count]
            indices[rows, :-1] = np.take_along_axis(
                np.where(is_later, -1, order[nearest]), columns, axis=1
            )
            start, end = end, end * 3 // 2
        return cls(np.ascontiguousarray(points, np.float64), indices)

    def select_sets(self, max_set_count: int, neighbor_count: int) -> Self:
        """Return evenly spaced sets, with only their `neighbor_count` nearest predecessors."""
        indices = self.indices[_space_evenly(len(self.indices), max_set_count)]
        return replace(self, indices=np.delete(indices, slice(neighbor_count, -1), axis=1))

    def solve_weights(self, covariance: Covariance) -> NDArray:
        """Return each set's row of the whitening matrix, with the shape of `indices`.

        The last weight is one over the conditional standard deviation.
        """
        variance = covariance.sill + get_noise_variance(covariance)
        weights = np.empty(self.indices.shape)
        size = self.indices.shape[1]
        _solve_conditionals(
            self.points,
            np.ascontiguousarray(self.indices),
            np.ascontiguousarray(covariance.pack_structures()),
            float(variance),
            np.empty((2, size, 3, _LANES)),
            np.empty((size + 1, size, _LANES)),
            weights,
        )
        return weights

    def build_whitening(self, weights: NDArray) -> csr_array:
        """Build the (n_sets, n_sites) matrix that makes values independent, with variance 1.

        `weights` is the result of `solve_weights`.
        """
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        columns = self.indices.ravel().clip(0)
        return csr_array((weights.ravel(), columns, starts), (len(weights), len(self.points)))


def _space_evenly(count: int, max_selected_count: int) -> NDArray:
    """Return at most `max_selected_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(max_selected_count, count)).round().astype(np.int64)


@jit_kernel
def _solve_conditionals(
    points: NDArray,
    indices: NDArray,
    structures: NDArray,
    variance: float,
    members: NDArray,
    factor: NDArray,
    weights: NDArray,
) -> None:
    """Write the last row of each set's inverse Cholesky factor to `weights`.

    Each set of a batch is a lane of the scratch arrays. `members` holds the offsets from the
    conditioned site and their transforms. The extra row of `factor` holds the solution.
    """
    set_count, size = indices.shape
    row_stride, transformed = size * _LANES, 3 * size * _LANES
    solution = size * row_stride
    for start in range(0, set_count, _LANES):
        for lane in range(_LANES):
            first = min_index(start + lane, set_count - 1) * size
            origin = load(indices, first + size - 1)
            for i in range(size):
                site = load(indices, first + i)
                for axis in range(3):
                    # Padding is placed so far away that it is uncorrelated with everything.
                    offset = 1e15 * (i + 1)
                    if site >= 0:
                        offset = load(points, 3 * site + axis) - load(points, 3 * origin + axis)
                    store(members, (3 * i + axis) * _LANES + lane, offset)
        for structure in range(0, structures.size, structures.shape[1]):
            shape, sill = load(structures, structure), load(structures, structure + 1)
            for i in range(size):
                x = load_vector(members, 3 * i * _LANES)
                y = load_vector(members, (3 * i + 1) * _LANES)
                z = load_vector(members, (3 * i + 2) * _LANES)
                for axis in range(3):
                    row = structure + 2 + 3 * axis
                    a, b, c = (
                        load(structures, row),
                        load(structures, row + 1),
                        load(structures, row + 2),
                    )
                    store(
                        members,
                        transformed + (3 * i + axis) * _LANES,
                        transform_offset(x, y, z, a, b, c),
                    )
                own = transformed + 3 * i * _LANES
                for j in range(i):
                    other, entry = transformed + 3 * j * _LANES, i * row_stride + j * _LANES
                    distance = compute_distance(
                        load_vector(members, own),
                        load_vector(members, own + _LANES),
                        load_vector(members, own + 2 * _LANES),
                        load_vector(members, other),
                        load_vector(members, other + _LANES),
                        load_vector(members, other + 2 * _LANES),
                    )
                    total = load_vector(factor, entry) if structure else broadcast(0.0)
                    if shape == SPHERICAL:
                        store(factor, entry, add_spherical_covariance(total, distance, sill))
                    else:
                        store(factor, entry, add_matern_covariance(total, distance, sill, shape))
        # The factor's diagonal holds its reciprocal.
        for i in range(size):
            own = i * row_stride
            for j in range(i + 1):
                other = j * row_stride
                total = load_vector(factor, own + j * _LANES) if j < i else broadcast(variance)
                for k in range(0, j * _LANES, _LANES):
                    total = subtract_product(
                        total, load_vector(factor, own + k), load_vector(factor, other + k)
                    )
                if j < i:
                    total = multiply(total, load_vector(factor, other + j * _LANES))
                else:
                    total = _invert_square_root(maximum(total, 1e-12 * variance))
                store(factor, own + j * _LANES, total)
        for i in range(size - 1, -1, -1):
            total = broadcast(1.0 if i == size - 1 else 0.0)
            for k in range(i + 1, size):
                multiplier = load_vector(factor, k * row_stride + i * _LANES)
                total = subtract_product(
                    total, multiplier, load_vector(factor, solution + k * _LANES)
                )
            total = multiply(total, load_vector(factor, i * row_stride + i * _LANES))
            store(factor, solution + i * _LANES, total)
            for lane in range(min_index(_LANES, set_count - start)):
                store(
                    weights, (start + lane) * size + i, load(factor, solution + i * _LANES + lane)
                )
