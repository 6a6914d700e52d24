"""The exact distance from each cell to its nearest training sample, in predictor space.

Adjacent cells have similar values, so they have a small bounding box, and a sample that is farther
from the box than their largest current distance cannot be the nearest of any of them. Samples are
filtered in this way for a block of 256 cells, and then for each batch of 32 in it. Those that
remain are compared with all 32 cells at once.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction
from geoml.fitted.simd.compilation import jit_inline, jit_kernel
from geoml.fitted.simd.floats import (
    FLOAT32_LANE_COUNT,
    Lanes,
    broadcast,
    formula,
    load_vector,
    mask_lanes_below,
    maximum,
    minimum,
    reduce_maximum,
    reduce_minimum,
)
from geoml.fitted.simd.words import count_trailing_zeros, load, min_index, store

LANE_COUNT = FLOAT32_LANE_COUNT

_BATCH_COUNT = 8  # in a block
_BLOCK_SIZE = _BATCH_COUNT * LANE_COUNT
_CHUNK_SIZE = 2**15  # cells whose encoded points fit in the CPU cache
_BOUND_MARGIN = 1.0001  # keeps a rounded lower bound below the rounded distance
_MIN_SQUARED_RADIUS = 1e-4
_ZERO, _INFINITY = np.float32(0), np.float32(np.inf)


@dataclass(frozen=True, eq=False)
class NearestSampleDistance(FittedFunction):
    """Euclidean distance to the nearest sample, over scaled numeric and dummy variables.

    An encoded point has one row per numeric predictor, then two per categorical predictor: the
    class index and its squared dummy value. If two points differ in class, the sum of their squared
    dummy values is added to their squared distance.

    Attributes
    ----------
    numeric_indices, categorical_indices : ndarray of shape (n_numeric,) and (n_categorical,)
        Indices of the predictors of each kind.
    center, scale : ndarray of shape (n_numeric,)
        A numeric value is encoded as ``(value - center) * scale``.
    squared_dummies : ndarray of shape (n_categorical, max_class_count + 1)
        The squared dummy value of each class. The last entry is for `UNKNOWN_CLASS`.
    leaves : ndarray of float32, shape (n_leaves, n_rows, 32)
        The encoded samples, grouped by `partition_into_leaves`.
    """

    type_tag: ClassVar[str] = "nearest"

    numeric_indices: NDArray = field(metadata={"stored_as": "numbers"})
    center: NDArray = field(metadata={"stored_as": "centre"})
    scale: NDArray
    categorical_indices: NDArray = field(metadata={"stored_as": "classes"})
    squared_dummies: NDArray = field(metadata={"stored_as": "squares"})
    leaves: NDArray

    def encode_points(self, values: NDArray) -> NDArray:
        """Encode predictor values as points.

        Parameters
        ----------
        values : ndarray of shape (n_predictors, n_cells)
            Predictor values, with class indices for categorical predictors.

        Returns
        -------
        ndarray of float32, shape (n_numeric + 2 * n_categorical, n_cells)
        """
        numeric_count = len(self.numeric_indices)
        row_count = numeric_count + 2 * len(self.categorical_indices)
        points = np.empty((row_count, values.shape[1]), np.float32)
        for row, predictor in enumerate(self.numeric_indices):
            np.subtract(values[predictor], self.center[row], out=points[row], casting="same_kind")
            points[row] *= self.scale[row]
        for index, predictor in enumerate(self.categorical_indices):
            row = numeric_count + 2 * index
            points[row] = values[predictor]
            points[row + 1] = self.squared_dummies[index].take(values[predictor].astype(np.intp))
        return points

    def __call__(self, values: NDArray) -> NDArray:
        distances = np.empty((1, values.shape[1]), np.float32)
        for start in range(0, values.shape[1], _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            distances[0, chunk] = self._compute_distances(self.encode_points(values[:, chunk]))
        return distances

    def _compute_distances(self, points: NDArray) -> NDArray:
        row_count, cell_count = points.shape
        distances = np.full(-(-cell_count // _BLOCK_SIZE) * _BLOCK_SIZE, _INFINITY)
        _search_nearest(
            points,
            len(self.numeric_indices),
            self.leaves,
            *self._search_index,
            distances,
            np.empty((_BATCH_COUNT, row_count, LANE_COUNT), np.float32),
            np.empty((_BATCH_COUNT + 1, row_count, 2), np.float32),
            np.empty_like(self.leaves),
            np.empty(len(self.leaves) * LANE_COUNT, np.float32),
            np.empty(len(self.leaves) * LANE_COUNT, np.int32),
        )
        return np.sqrt(distances[:cell_count])

    @cached_property
    def _search_index(self) -> tuple[NDArray, NDArray]:
        """The minima and the maxima of the leaves, each grouped as the samples in `leaves` are."""
        indices = np.arange(-(-len(self.leaves) // LANE_COUNT) * LANE_COUNT) % len(self.leaves)
        low, high = (
            extremes[indices.reshape(-1, LANE_COUNT)].transpose(0, 2, 1).copy()
            for extremes in (self.leaves.min(axis=2), self.leaves.max(axis=2))
        )
        return low, high

    def validate(self, predictor_count: int) -> None:
        row_count = len(self.numeric_indices) + 2 * len(self.categorical_indices)
        if self.leaves.shape[1:] != (row_count, LANE_COUNT) or self.leaves.dtype != np.float32:
            raise ValueError(
                f"sample leaves must be float32 with shape (n, {row_count}, {LANE_COUNT}), "
                f"got {self.leaves.dtype} with shape {self.leaves.shape}"
            )
        if not len(self.leaves) or not self.leaves.flags.c_contiguous:
            raise ValueError("sample leaves must be non-empty and C-contiguous")


def partition_into_leaves(points: NDArray) -> NDArray:
    """Group similar points into leaves by recursive bisection along the row of largest variance.

    Parameters
    ----------
    points : ndarray of shape (n_rows, n_samples)
        Samples from `NearestSampleDistance.encode_points`.

    Returns
    -------
    ndarray of shape (n_leaves, n_rows, 32)
        A leaf with fewer than 32 points is filled by repeating them.
    """
    point_count = points.shape[1]
    if point_count <= LANE_COUNT:
        return np.ascontiguousarray(points[None, :, np.arange(LANE_COUNT) % point_count])
    order = np.argsort(points[points.var(axis=1).argmax()], kind="stable")
    split_index = -(-point_count // (2 * LANE_COUNT)) * LANE_COUNT
    return np.concatenate(
        [partition_into_leaves(points[:, half]) for half in np.split(order, [split_index])]
    )


@formula
def _compute_gap(lows: Lanes, highs: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """Return the distance between two intervals."""
    return (lows.maximum(low) - highs.minimum(high)).maximum(0)


@formula
def _add_squared_difference(total: Lanes, first: Lanes, second: Lanes) -> Lanes:
    difference = first - second
    return total + difference * difference


@formula
def _add_class_distance(
    total: Lanes, first: Lanes, second: Lanes, first_dummy: Lanes, second_dummy: Lanes
) -> Lanes:
    """Add the squared dummy values where the classes `first` and `second` differ."""
    return total + first.select("!=", second, first_dummy + second_dummy, 0)


@jit_inline
def _compute_bounds(
    lows: NDArray, highs: NDArray, group: int, boxes: NDArray, box: int, numeric_count: int
) -> Any:
    """Return the squared distances from ``boxes[box]`` to the 32 boxes or points of a `group`."""
    row_count = lows.shape[1]
    total = broadcast(_ZERO)
    row = 0
    while row < row_count:
        offset, edge = (group * row_count + row) * LANE_COUNT, 2 * (box * row_count + row)
        gaps = _compute_gap(
            load_vector(lows, offset),
            load_vector(highs, offset),
            load(boxes, edge),
            load(boxes, edge + 1),
        )
        if row < numeric_count:
            total = _add_squared_difference(total, gaps, 0)
            row += 1
        else:
            dummies = load_vector(lows, offset + LANE_COUNT)
            total = _add_class_distance(total, gaps, 0, dummies, load(boxes, edge + 2))
            row += 2
    return total


@jit_inline
def _load_block(points: NDArray, start: int, batches: NDArray, boxes: NDArray) -> None:
    """Copy a block into `batches`, and write the bounds of each batch and of all to `boxes`."""
    row_count, point_count = points.shape
    for row in range(row_count):
        block_low, block_high = _INFINITY, -_INFINITY
        for batch in range(_BATCH_COUNT):
            first, offset = start + batch * LANE_COUNT, (batch * row_count + row) * LANE_COUNT
            if first + LANE_COUNT <= point_count:
                store(batches, offset, load_vector(points, row * point_count + first))
            else:
                for lane in range(LANE_COUNT):
                    index = row * point_count + min_index(first + lane, point_count - 1)
                    store(batches, offset + lane, load(points, index))
            low = reduce_minimum(minimum(load_vector(batches, offset), _INFINITY))
            high = reduce_maximum(maximum(load_vector(batches, offset), -_INFINITY))
            store(boxes, 2 * (batch * row_count + row), low)
            store(boxes, 2 * (batch * row_count + row) + 1, high)
            block_low, block_high = minimum(low, block_low), maximum(high, block_high)
        store(boxes, 2 * (_BATCH_COUNT * row_count + row), block_low)
        store(boxes, 2 * (_BATCH_COUNT * row_count + row) + 1, block_high)


@jit_kernel
def _search_nearest(
    points: NDArray,
    numeric_count: int,
    leaves: NDArray,
    leaf_lows: NDArray,
    leaf_highs: NDArray,
    distances: NDArray,
    batches: NDArray,
    boxes: NDArray,
    candidates: NDArray,
    bounds: NDArray,
    offsets: NDArray,
) -> None:
    """Decrease `distances` to each point's squared distance to its nearest sample.

    A block takes the samples in shells around its box, until no distance exceeds the outer radius.
    The first radius is a guess from the previous block. All distances and radii are squared. The
    arguments after `distances` are work arrays.
    """
    row_count, point_count = points.shape
    group_size = row_count * LANE_COUNT
    outer = 0.0
    for start in range(0, point_count, _BLOCK_SIZE):
        _load_block(points, start, batches, boxes)
        inner, outer = 0.0, maximum(minimum(0.8 * outer, 1e30), _MIN_SQUARED_RADIUS)
        while inner < outer:
            count = 0
            for group in range(len(leaf_lows)):
                lanes = _compute_bounds(
                    leaf_lows, leaf_highs, group, boxes, _BATCH_COUNT, numeric_count
                )
                leaf_mask = mask_lanes_below(lanes, outer * _BOUND_MARGIN)
                while leaf_mask:
                    leaf = group * LANE_COUNT + count_trailing_zeros(leaf_mask)
                    leaf_mask &= leaf_mask - 1
                    if leaf >= len(leaves):
                        break
                    lanes = _compute_bounds(
                        leaves, leaves, leaf, boxes, _BATCH_COUNT, numeric_count
                    )
                    mask = mask_lanes_below(lanes, outer) & ~mask_lanes_below(lanes, inner)
                    while mask:
                        store(offsets, count, leaf * group_size + count_trailing_zeros(mask))
                        mask &= mask - 1
                        count += 1
            group_count = (count + LANE_COUNT - 1) // LANE_COUNT
            for index in range(group_count * LANE_COUNT):
                source = load(offsets, min_index(index, count - 1))
                target = index // LANE_COUNT * group_size + index % LANE_COUNT
                for row in range(row_count):
                    value = load(leaves, source + row * LANE_COUNT)
                    store(candidates, target + row * LANE_COUNT, value)
            block_radius = 0.0
            for batch in range(_BATCH_COUNT):
                nearest = load_vector(distances, start + batch * LANE_COUNT)
                radius = reduce_maximum(nearest) * _BOUND_MARGIN
                if radius > inner:
                    for group in range(group_count):
                        lanes = _compute_bounds(
                            candidates, candidates, group, boxes, batch, numeric_count
                        )
                        store(bounds, group * LANE_COUNT, lanes)
                    # The closest candidates come first, since they decrease the radius most.
                    low, high = 0.0, outer / 9
                    while low < radius:
                        high = minimum(high, radius) if high < outer else radius
                        count = 0
                        for group in range(group_count):
                            lanes = load_vector(bounds, group * LANE_COUNT)
                            mask = mask_lanes_below(lanes, high) & ~mask_lanes_below(lanes, low)
                            while mask:
                                store(
                                    offsets, count, group * group_size + count_trailing_zeros(mask)
                                )
                                mask &= mask - 1
                                count += 1
                        for index in range(count):
                            sample = load(offsets, index)
                            lanes = _compute_distances(
                                batches, batch, candidates, sample, numeric_count
                            )
                            nearest = minimum(lanes, nearest)
                        radius = reduce_maximum(nearest) * _BOUND_MARGIN
                        low, high = high, 2.1 * high
                    store(distances, start + batch * LANE_COUNT, nearest)
                block_radius = maximum(block_radius, radius)
            inner, outer = outer, minimum(block_radius, 4 * outer)


@jit_inline
def _compute_distances(
    batches: NDArray, batch: int, candidates: NDArray, sample: int, numeric_count: int
) -> Any:
    """Return the squared distances from the points of a `batch` to the offset `sample`."""
    group_size = batches.shape[1] * LANE_COUNT
    total, offset = broadcast(_ZERO), 0
    while offset < numeric_count * LANE_COUNT:
        values = load_vector(batches, batch * group_size + offset)
        total = _add_squared_difference(total, values, load(candidates, sample + offset))
        offset += LANE_COUNT
    while offset < group_size:
        total = _add_class_distance(
            total,
            load_vector(batches, batch * group_size + offset),
            load(candidates, sample + offset),
            load_vector(batches, batch * group_size + offset + LANE_COUNT),
            load(candidates, sample + offset + LANE_COUNT),
        )
        offset += 2 * LANE_COUNT
    return total
