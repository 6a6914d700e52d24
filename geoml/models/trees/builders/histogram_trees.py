"""Boosted or averaged trees on binned predictors, built by one kernel call.

A table of sums has the columns count, weight and the weighted sum of each residual, padded to
whole vectors.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, InverseLink
from geoml.fitted.simd.compilation import jit_inline, jit_kernel
from geoml.fitted.simd.floats import add, maximum, minimum
from geoml.fitted.simd.words import load, max_index, store
from geoml.models.base.arrays import BinnedPredictors, TrainingArrays
from geoml.models.trees.builders.batch import (
    DEPTH,
    SAMPLE_END,
    SAMPLE_START,
    TreeFit,
    draw_fraction,
    split_node,
    start_tree,
)
from geoml.models.trees.builders.builder import CHILD, MEANS, PREDICTOR, THRESHOLD
from geoml.models.trees.builders.lanes import (
    FLOAT64_LANE_COUNT,
    broadcast,
    load_lanes,
)
from geoml.models.trees.builders.node_table import TreeTables
from geoml.models.trees.builders.splitter import TIE_FACTOR, compute_midpoint

_MAX_NEWTON_STEP = 10.0
_ZERO_PROBABILITY_SCORE = -1000  # exp() of this underflows to 0


class HistogramParams(NamedTuple):
    """Hyperparameters of `fit_histogram_trees`. `Gbm` documents all but the last.

    Attributes
    ----------
    is_boosted : bool
        If False, every tree is fitted to the deviations of a numeric target from its mean. With a
        `learning_rate` of one over the tree count, the result is a random forest.
    """

    learning_rate: float
    max_depth: int
    min_leaf: int
    sample_fraction: float
    mtry: int
    penalty: float
    is_boosted: bool = True


def fit_histogram_trees(
    arrays: TrainingArrays,
    binned: BinnedPredictors,
    tree_count: int,
    params: HistogramParams,
    seed: int,
) -> TreeFit:
    """Build trees on random samples of the records whose weight is above 0.

    Parameters
    ----------
    arrays : TrainingArrays
    binned : BinnedPredictors
        The bins of the predictors of `arrays`.
    tree_count : int
    params : HistogramParams
    seed : int

    Returns
    -------
    TreeFit
    """
    record_count, target_count = arrays.targets.shape
    means = np.average(arrays.targets, axis=0, weights=arrays.weights)
    predictions = np.tile(means, (record_count, 1))
    width = target_count + 2 + -(target_count + 2) % FLOAT64_LANE_COUNT
    level_count = np.diff(binned.starts).max()
    capacity = 2 * min(record_count // params.min_leaf + 1, 2 ** min(params.max_depth, 40))
    nodes = np.empty((tree_count * capacity, MEANS + target_count))
    sizes = np.empty(tree_count, np.int64)
    _build_histogram_trees(
        binned,
        np.ascontiguousarray(arrays.values, np.float64),
        arrays.targets,
        np.ascontiguousarray(arrays.weights, np.float64),
        arrays.classes is not None,
        params,
        np.random.SeedSequence(seed).generate_state(1, np.uint64)[0],
        _Workspace(
            rows=np.empty(record_count, np.uint32),
            buffer=np.empty(record_count, np.uint32),
            candidates=np.arange(len(arrays.values), dtype=np.uint32),
            levels=np.empty(level_count + 1, np.uint32),
            spans=np.empty((capacity, DEPTH + 1), np.uint32),
            sums=np.zeros((record_count, width)),
            bins=np.zeros((level_count, width)),
            sides=np.empty((level_count, width)),
            totals=np.empty(width),
        ),
        means,
        nodes,
        sizes,
        predictions,
    )
    tables = TreeTables(nodes[: sizes.sum()], sizes, arrays.class_counts)
    outputs = arrays.expand_outputs(predictions).T
    return TreeFit(outputs, lambda: _build_function(tables, means, arrays))


def _build_function(tables: TreeTables, means: NDArray, arrays: TrainingArrays) -> FittedFunction:
    """Return the fitted function, with its outputs reordered by class index."""
    steps = tables.nodes[:, MEANS:].copy()
    first_tree = slice(tables.sizes[0])
    if arrays.classes is None:
        steps[first_tree] += means
        return tables.build_function(steps)
    steps[first_tree] += np.log(means / (1 - means) if len(arrays.classes) == 2 else means)
    if len(arrays.classes) == arrays.output_count == 2:
        # The steps are log odds of the class that appears second, which can be class 0.
        log_odds = steps if arrays.classes[1] else -steps
        return InverseLink(tables.build_function(log_odds), "logistic")
    scores = np.zeros((len(steps), arrays.output_count))
    scores[:, arrays.classes[-steps.shape[1] :]] = steps
    zero_weight_classes = np.setdiff1d(np.arange(arrays.output_count), arrays.classes)
    scores[first_tree, zero_weight_classes] = _ZERO_PROBABILITY_SCORE
    return InverseLink(tables.build_function(scores), "softmax")


class _Workspace(NamedTuple):
    """Scratch space of the kernel.

    Attributes
    ----------
    rows, buffer, spans : ndarray
        As `split_node` takes them.
    candidates : ndarray of shape (n_predictors,)
        A permutation of the predictors.
    sums, bins, sides, totals : ndarray
        The sums of each record, of each level, of one side of each cut, and of the node. Between
        searches, `bins` is zero.
    levels : ndarray of shape (n_levels + 1,)
        The levels that occur in the node.
    """

    rows: NDArray
    buffer: NDArray
    candidates: NDArray
    levels: NDArray
    spans: NDArray
    sums: NDArray
    bins: NDArray
    sides: NDArray
    totals: NDArray


@jit_inline
def _find_best_cut(
    codes: NDArray,
    sample: NDArray,
    level_count: int,
    is_categorical: bool,
    min_leaf: int,
    workspace: _Workspace,
    target_count: int,
) -> tuple[float, int]:
    """Return the best gain of one predictor, and the index of its cut in ``workspace.levels``.

    One side is all levels up to the cut, or only that level if `is_categorical`.
    """
    levels, sums, bins, sides = workspace.levels, workspace.sums, workspace.bins, workspace.sides
    totals, width = workspace.totals, len(workspace.totals)
    zeros = broadcast(0.0)
    cut_count = 0
    for lane in range(0, width, FLOAT64_LANE_COUNT):
        for index in range(len(sample)):
            row = load(sample, index)
            offset = load(codes, row) * width + lane
            store(bins, offset, add(load_lanes(bins, offset), load_lanes(sums, row * width + lane)))
        for level in range(0 if lane else level_count):
            store(levels, cut_count, level)
            cut_count += load(bins, level * width) > 0
        side = zeros
        for cut in range(cut_count):
            offset = load(levels, cut) * width + lane
            side = add(zeros if is_categorical else side, load_lanes(bins, offset))
            store(sides, cut * width + lane, side)
            store(bins, offset, zeros)
    best_gain, best_cut = 0.0, -1
    count, weight = totals[0], totals[1]
    for cut in range(cut_count):
        side_count, side_weight = load(sides, cut * width), load(sides, cut * width + 1)
        excess = load(sides, cut * width + 2) - side_weight * load(totals, 2)
        squares = excess * excess
        for column in range(3, 2 + target_count):
            excess = load(sides, cut * width + column) - side_weight * load(totals, column)
            squares += excess * excess
        product = side_weight * (weight - side_weight)
        if squares > best_gain * TIE_FACTOR * product:
            is_valid = (side_count >= min_leaf) & (count - side_count >= min_leaf)
            if is_valid & (weight - side_weight > 1e-12 * side_weight):
                best_gain, best_cut = squares / product, cut
    return best_gain, best_cut


@jit_inline
def _update_predictions(
    predictions: NDArray, rows: NDArray, steps: NDArray, factors: NDArray, is_probability: bool
) -> None:
    """Add `steps` to the scores of `rows`. Probabilities are multiplied by their exponentials."""
    for index in range(len(rows)):
        start = load(rows, index) * len(steps)
        first = load(predictions, start)
        if not is_probability:
            store(predictions, start, first + load(steps, 0))
        elif len(steps) == 1:
            odds = first * load(factors, 0)
            store(predictions, start, odds / (odds + (1 - first)))
        else:
            total = 0.0
            for column in range(len(steps)):
                total += load(predictions, start + column) * load(factors, column)
            for column in range(len(steps)):
                factor = load(factors, column) * (1 / total)
                store(predictions, start + column, load(predictions, start + column) * factor)


@jit_kernel
def _build_histogram_trees(
    binned: BinnedPredictors,
    values: NDArray,
    targets: NDArray,
    weights: NDArray,
    is_probability: bool,
    params: HistogramParams,
    state: np.uint64,
    workspace: _Workspace,
    means: NDArray,
    nodes: NDArray,
    sizes: NDArray,
    predictions: NDArray,
) -> None:
    """Write the concatenated `nodes` and the `sizes` of the trees, and update `predictions`.

    A leaf holds its steps in the columns of the means. If none of a node's `mtry` candidates can
    split it, more are tried.
    """
    rows, spans, sums, totals = workspace.rows, workspace.spans, workspace.sums, workspace.totals
    candidates, levels = workspace.candidates, workspace.levels
    target_count, width = targets.shape[1], len(totals)
    population = first_node = 0
    for row in range(len(rows)):
        population += weights[row] > 0
    for tree_index in range(len(sizes)):
        sample_count = max_index(1, int(params.sample_fraction * population))
        remaining_count, selected_count = population, 0
        for row in range(len(rows)):
            state, fraction = draw_fraction(state)
            is_eligible = weights[row] > 0
            # Selection sampling. The other records fill `rows` from its end.
            is_selected = is_eligible & (fraction * remaining_count < sample_count - selected_count)
            position = selected_count if is_selected else len(rows) - 1 - row + selected_count
            store(rows, position, row)
            selected_count += is_selected
            remaining_count -= is_eligible
        for index in range(sample_count):
            record = rows[index]
            sums[record, 0], sums[record, 1] = 1, weights[record]
            for column in range(target_count):
                fitted = predictions[record, column] if params.is_boosted else means[column]
                sums[record, 2 + column] = weights[record] * (targets[record, column] - fitted)

        start_tree(spans, sample_count, len(rows))
        node, node_count = (
            int(np.int64(-1)),
            int(np.int64(1)),
        )  # Literals would compile helpers twice.
        while node + 1 < node_count:
            node += 1
            entry = nodes[first_node + node]
            sample = rows[spans[node, SAMPLE_START] : spans[node, SAMPLE_END]]
            for column in range(len(entry)):
                entry[column] = 0
            for lane in range(0, width, FLOAT64_LANE_COUNT):
                total = broadcast(0.0)
                for index in range(len(sample)):
                    total = add(total, load_lanes(sums, load(sample, index) * width + lane))
                store(totals, lane, total)
            for column in range(2, width):
                totals[column] /= totals[1]

            best_gain, best, lower, upper = 0.0, -1, 0.0, 0.0
            is_splittable = spans[node, DEPTH] < params.max_depth
            is_splittable &= len(sample) >= 2 * params.min_leaf
            for attempt in range(len(candidates) if is_splittable else 0):
                if attempt >= params.mtry and best >= 0:
                    break
                state, fraction = draw_fraction(state)
                other = attempt + int(fraction * (len(candidates) - attempt))
                candidates[attempt], candidates[other] = candidates[other], candidates[attempt]
                predictor = load(candidates, attempt)
                offset = binned.starts[predictor]
                is_categorical = binned.class_counts[predictor] > 0
                gain, cut = _find_best_cut(
                    binned.codes[predictor],
                    sample,
                    binned.starts[predictor + 1] - offset,
                    is_categorical,
                    params.min_leaf,
                    workspace,
                    target_count,
                )
                if not gain > best_gain * TIE_FACTOR:
                    continue
                best_gain, best = gain, predictor
                if is_categorical:
                    entry[THRESHOLD] = upper = binned.low[offset + levels[cut]]
                    lower = upper - 0.5
                else:
                    entry[THRESHOLD] = lower = compute_midpoint(
                        binned.high[offset + levels[cut]], binned.low[offset + levels[cut + 1]]
                    )
                    upper = np.inf
            if best >= 0:
                entry[CHILD], entry[PREDICTOR] = node_count, best
                buffer, offset = workspace.buffer, best * len(rows)
                split_node(values, offset, 1, lower, upper, rows, buffer, spans, node, node_count)
                node_count += 2
                continue

            weight, steps = totals[1], entry[MEANS:]
            for column in range(target_count):
                curvature = 0.0 if is_probability else weight
                for index in range(len(sample) if is_probability else 0):
                    probability = predictions[sample[index], column]
                    curvature += weights[sample[index]] * probability * (1 - probability)
                step = totals[2 + column] * weight / (curvature + params.penalty)
                if is_probability:
                    step = minimum(maximum(step, -_MAX_NEWTON_STEP), _MAX_NEWTON_STEP)
                    totals[column] = math.exp(step * params.learning_rate)
                steps[column] = step * params.learning_rate
            for side_start in range(SAMPLE_START, DEPTH, 2):
                leaf_rows = rows[spans[node, side_start] : spans[node, side_start + 1]]
                _update_predictions(predictions, leaf_rows, steps, totals, is_probability)
        sizes[tree_index] = node_count
        first_node += node_count
