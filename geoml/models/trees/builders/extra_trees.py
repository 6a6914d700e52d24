"""Extremely randomized trees (Geurts, Ernst and Wehenkel 2006), built with SIMD vectors.

The predictors of a record are the lanes of a vector, so one pass over a node's records scores the
random cuts of 16 predictors.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction
from geoml.fitted.simd.compilation import jit_inline, jit_kernel
from geoml.fitted.simd.floats import add, add_product, maximum, minimum, multiply, subtract_product
from geoml.fitted.simd.words import load, store
from geoml.models.base.arrays import TrainingArrays
from geoml.models.trees.builders.batch import (
    DEPTH,
    SAMPLE_END,
    SAMPLE_START,
    TreeFit,
    draw_fraction,
    split_node,
    start_tree,
)
from geoml.models.trees.builders.builder import CHILD, MEANS, PREDICTOR, THRESHOLD, WEIGHT
from geoml.models.trees.builders.lanes import (
    FLOAT32_LANE_COUNT,
    broadcast,
    indicate_range,
    interpolate,
    load_lanes,
)
from geoml.models.trees.builders.node_table import TreeTables

# The rows of the table of candidate splits, which has a column per predictor. The last four
# describe the right side.
_LOWER, _UPPER, _SQUARES, _COUNT, _WEIGHT, _SUMS = range(6)
_FRACTION_COUNT = 8192


@dataclass(frozen=True, eq=False)
class ExtraTreesBuilder:
    """The predictors in the layout of the kernel, which all fits to the same records share.

    Attributes
    ----------
    table : ndarray of float32, shape (n_records, n_lanes)
        ``(values - centers) / scales``, padded with zeros to whole vectors.
    centers, scales : ndarray of shape (n_predictors,)
        0 and 1 for a categorical predictor.
    """

    table: NDArray
    centers: NDArray
    scales: NDArray

    @classmethod
    def from_arrays(cls, arrays: TrainingArrays) -> Self:
        """Scale the predictors, so that float32 resolves them whatever their origin and unit."""
        values, is_numeric = arrays.values, arrays.class_counts == 0
        centers = np.where(is_numeric, np.median(values, axis=1), 0)
        ranges = np.ptp(values, axis=1)
        scales = np.where(is_numeric & (ranges > 0), ranges, 1)
        table = np.zeros((len(arrays), len(values) + -len(values) % FLOAT32_LANE_COUNT), np.float32)
        table[:, : len(values)] = (values.T - centers) / scales
        return cls(table, centers, scales)

    def fit(
        self,
        arrays: TrainingArrays,
        tree_count: int,
        *,
        candidate_fraction: float,
        min_split: int,
        min_leaf: int,
        seed: int,
    ) -> TreeFit:
        """Build trees on all records whose weight is above 0.

        Parameters
        ----------
        arrays : TrainingArrays
            Those of `from_arrays`, with any targets and weights.
        tree_count : int
        candidate_fraction : float
            The mean fraction of the predictors that are candidates at a node, rounded up to whole
            predictors. If no candidate can split the node, all predictors are.
        min_split, min_leaf : int
            Minimum record count of a node that is split, and of a leaf.
        seed : int

        Returns
        -------
        TreeFit
        """
        targets, predictor_count = arrays.targets, len(self.centers)
        record_count, target_count = targets.shape
        sample_count = np.count_nonzero(arrays.weights)
        capacity = 2 * (sample_count // min_leaf) + 1
        nodes = np.empty((tree_count * capacity, MEANS + target_count))
        sizes = np.empty(tree_count, np.int64)
        totals = np.zeros(targets.shape)
        rng = np.random.default_rng(seed)
        fractions = rng.uniform(1e-3, 1 - 1e-3, _FRACTION_COUNT + self.table.shape[1])
        # An unselected predictor wins only if all others fail. The jitter breaks ties at random.
        probability = math.ceil(candidate_fraction * predictor_count - 1e-9) / predictor_count
        priorities = np.where(rng.random(len(fractions)) < probability, 1, 1e-30)
        priorities *= rng.uniform(1, 1.001, len(fractions))
        _build_extra_trees(
            self.table,
            np.flatnonzero(arrays.class_counts).astype(np.uint32),
            predictor_count,
            targets.argmax(axis=1).astype(np.uint32),
            targets.sum(axis=1),
            float(1 / (np.ptp(targets) or 1)),
            np.ascontiguousarray(arrays.weights, np.float64),
            max(min_split, 2 * min_leaf),
            min_leaf,
            fractions.astype(np.float32),
            priorities,
            np.uint64(rng.integers(2**63)),
            np.argsort(arrays.weights == 0, kind="stable").astype(np.uint32),
            sample_count,
            np.empty(record_count, np.uint32),
            np.zeros(arrays.class_counts.max() + 1, np.int64),
            np.empty((capacity, DEPTH + 1), np.uint32),
            np.empty((_SUMS + target_count, self.table.shape[1]), np.float32),
            nodes,
            sizes,
            totals,
        )

        def build_function() -> FittedFunction:
            table = nodes[: sizes.sum()].copy()
            predictors = table[:, PREDICTOR].astype(np.intp)
            table[:, THRESHOLD] *= self.scales[predictors]
            table[:, THRESHOLD] += self.centers[predictors]
            tables = TreeTables(table, sizes, arrays.class_counts)
            return tables.build_function(arrays.expand_outputs(table[:, MEANS:]), is_mean=True)

        return TreeFit(arrays.expand_outputs(totals / tree_count).T, build_function)


@jit_inline
def _draw_cuts(
    table: NDArray, rows: NDArray, fractions: NDArray, first_fraction: int, candidates: NDArray
) -> None:
    """Set each predictor's right side to the values above a random point in the range of `rows`."""
    width = table.shape[1]
    for lane in range(0, width, FLOAT32_LANE_COUNT):
        low = high = load_lanes(table, load(rows, 0) * width + lane)
        for index in range(len(rows)):
            values = load_lanes(table, load(rows, index) * width + lane)
            low, high = minimum(low, values), maximum(high, values)
        cuts = interpolate(low, high, load_lanes(fractions, first_fraction + lane))
        store(candidates, _LOWER * width + lane, cuts)
        store(candidates, _UPPER * width + lane, high)


@jit_inline
def _list_classes(
    table: NDArray, predictor: int, rows: NDArray, stamps: NDArray, stamp: int, classes: NDArray
) -> int:
    """Write the distinct `classes` of `rows`, and count them. `stamp` must not be in `stamps`."""
    class_count = 0
    for index in range(len(rows)):
        code = int(load(table, load(rows, index) * table.shape[1] + predictor))
        store(classes, class_count, code)
        class_count += load(stamps, code) != stamp
        store(stamps, code, stamp)
    return class_count


@jit_inline
def _sum_right_sides(
    table: NDArray,
    rows: NDArray,
    columns: NDArray,
    amounts: NDArray,
    scale: float,
    weights: NDArray,
    means: NDArray,
    candidates: NDArray,
) -> None:
    """Sum the count, the weight and the squared excess of the targets on each right side."""
    width = table.shape[1]
    zeros = broadcast(np.float32(0))
    for lane in range(0, width, FLOAT32_LANE_COUNT):
        lower = load_lanes(candidates, _LOWER * width + lane)
        upper = load_lanes(candidates, _UPPER * width + lane)
        count = weight = squares = excess = zeros
        for column in range(len(means)):
            store(candidates, (_SUMS + column) * width + lane, zeros)
        for index in range(len(rows)):
            row = load(rows, index)
            is_right = indicate_range(load_lanes(table, row * width + lane), lower, upper, 1)
            weighted = multiply(is_right, load(weights, row))
            count, weight = add(count, is_right), add(weight, weighted)
            if len(means) == 1:
                excess = add_product(
                    excess, weighted, (load(amounts, row) - load(means, 0)) * scale
                )
            else:
                offset = (_SUMS + load(columns, row)) * width + lane
                store(candidates, offset, add(load_lanes(candidates, offset), weighted))
        for column in range(len(means)):
            if len(means) > 1:
                sums = load_lanes(candidates, (_SUMS + column) * width + lane)
                excess = subtract_product(sums, weight, load(means, column))
            squares = add_product(squares, excess, excess)
        store(candidates, _COUNT * width + lane, count)
        store(candidates, _WEIGHT * width + lane, weight)
        store(candidates, _SQUARES * width + lane, squares)


@jit_kernel
def _build_extra_trees(
    table: NDArray,
    categorical: NDArray,
    predictor_count: int,
    columns: NDArray,
    amounts: NDArray,
    scale: float,
    weights: NDArray,
    min_split: int,
    min_leaf: int,
    fractions: NDArray,
    priorities: NDArray,
    state: np.uint64,
    rows: NDArray,
    sample_count: int,
    buffer: NDArray,
    stamps: NDArray,
    spans: NDArray,
    candidates: NDArray,
    nodes: NDArray,
    sizes: NDArray,
    totals: NDArray,
) -> None:
    """Write the trees' concatenated `nodes` and their `sizes`, and add their outputs to `totals`.

    Each record has one nonzero target, with the value in `amounts` and the index in `columns`.
    `scale` keeps the squares within float32. `fractions` and `priorities` are random numbers, of
    which each node takes a random window. `rows` lists the `sample_count` records of the sample
    first. `buffer`, `spans`, `candidates` and the zeroed `stamps` are scratch space.
    """
    first_node = stamp = int(np.int64(0))
    for tree_index in range(len(sizes)):
        start_tree(spans, sample_count, len(rows))
        node, node_count = (
            int(np.int64(-1)),
            int(np.int64(1)),
        )  # Literals would compile helpers twice.
        while node + 1 < node_count:
            node += 1
            entry = nodes[first_node + node]
            means = entry[MEANS:]
            sample = rows[spans[node, SAMPLE_START] : spans[node, SAMPLE_END]]
            for column in range(len(entry)):
                entry[column] = 0
            weight = first_sum = 0.0
            is_pure = True
            for index in range(len(sample)):
                row = sample[index]
                weight += weights[row]
                if len(means) == 1:
                    first_sum += weights[row] * amounts[row]
                    is_pure &= amounts[row] == amounts[sample[0]]
                else:
                    means[columns[row]] += weights[row]
                    is_pure &= columns[row] == columns[sample[0]]
            means[0] += first_sum
            entry[WEIGHT] = weight
            for column in range(len(means)):
                means[column] /= weight

            best_gain, best = 0.0, int(np.int64(-1))
            if len(sample) >= min_split and not is_pure:
                state, fraction = draw_fraction(state)
                _draw_cuts(table, sample, fractions, int(fraction * _FRACTION_COUNT), candidates)
                for index in range(len(categorical)):
                    state, fraction = draw_fraction(state)
                    stamp += 1
                    predictor = load(categorical, index)
                    class_count = _list_classes(table, predictor, sample, stamps, stamp, buffer)
                    value = buffer[int(fraction * class_count)]
                    candidates[_LOWER, predictor] = value - 0.5
                    candidates[_UPPER, predictor] = value
                _sum_right_sides(table, sample, columns, amounts, scale, weights, means, candidates)
                state, fraction = draw_fraction(state)
                first_priority = int(fraction * _FRACTION_COUNT)
                for predictor in range(predictor_count):
                    count, side = candidates[_COUNT, predictor], candidates[_WEIGHT, predictor]
                    gain = candidates[_SQUARES, predictor] * priorities[first_priority + predictor]
                    gain /= side * (weight - side)
                    is_valid = (count >= min_leaf) & (len(sample) - count >= min_leaf)
                    if is_valid & (weight - side > 1e-5 * weight) & (gain > best_gain):
                        best_gain, best = gain, predictor

            if best < 0:
                for side_start in range(SAMPLE_START, DEPTH, 2):
                    for index in range(spans[node, side_start], spans[node, side_start + 1]):
                        totals[rows[index], 0] += means[0]
                        for column in range(1, len(means)):
                            totals[rows[index], column] += means[column]
                continue
            lower = candidates[_LOWER, best]
            entry[CHILD], entry[PREDICTOR], entry[THRESHOLD] = node_count, best, lower
            upper = np.float32(np.inf)
            for index in range(len(categorical)):
                if categorical[index] == best:
                    entry[THRESHOLD] = upper = candidates[_UPPER, best]
            split_node(
                table, best, table.shape[1], lower, upper, rows, buffer, spans, node, node_count
            )
            node_count += 2
        sizes[tree_index] = node_count
        first_node += node_count
