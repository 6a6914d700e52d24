"""Numba kernels that search for a node's best split on one predictor.

A table of sums has one row per training row, bin or side, with the columns count, weight, and the
weighted sum of each target. In `totals`, row 0 is the node, with means in place of sums, and row 1
is one side of the candidate split.

Numba's caches of the other builders do not track this file. Delete them after a change here.
"""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe import numbers
from numpy.typing import NDArray

TIE_FACTOR = 1 + 1e-9
"""A later split must be better by this factor, so that rounding errors break no tie."""

_MAX_EXHAUSTIVE_CLASS_COUNT = 12
_count_trailing_zeros: Any = numbers.trailing_zeros

_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

jit_kernel: Any = njit(cache=True, nogil=True, **_JIT_OPTIONS)
"""Decorator for cached kernels that Python calls. They release the GIL."""
jit_inline: Any = njit(forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)
"""Decorator for helpers that only compiled code calls. Without wrappers they compile faster."""


@jit_inline
def compute_midpoint(lower: float, upper: float) -> float:
    """Return a threshold in [`lower`, `upper`), even if the two are adjacent floats."""
    midpoint = lower / 2 + upper / 2
    return midpoint if midpoint < upper else lower


@jit_inline
def add_row(table: NDArray, row: int, source: NDArray, source_row: int) -> None:
    """Add ``source[source_row]`` to ``table[row]``."""
    # Unrolled, because the overhead of a three-step loop exceeds the additions.
    table[row, 0] += source[source_row, 0]
    table[row, 1] += source[source_row, 1]
    table[row, 2] += source[source_row, 2]
    for column in range(3, source.shape[1]):
        table[row, column] += source[source_row, column]


@jit_inline
def clear_row(table: NDArray, row: int) -> None:
    """Set ``table[row]`` to 0."""
    table[row, 0] = table[row, 1] = table[row, 2] = 0.0
    for column in range(3, table.shape[1]):
        table[row, column] = 0.0


@jit_inline
def compute_gain(totals: NDArray, min_leaf: int) -> float:
    """Return the split's decrease in squared error over the node weight, or 0 if it is invalid."""
    side_weight = totals[1, 1]
    other_weight = totals[0, 1] - side_weight
    squares = (totals[1, 2] - side_weight * totals[0, 2]) ** 2
    for column in range(3, totals.shape[1]):
        squares += (totals[1, column] - side_weight * totals[0, column]) ** 2
    has_enough_rows = (totals[1, 0] >= min_leaf) & (totals[0, 0] - totals[1, 0] >= min_leaf)
    is_valid = has_enough_rows & (other_weight > 1e-12 * side_weight)
    return squares / (side_weight * other_weight) if is_valid else 0.0


@jit_inline
def fill_bins(
    codes: NDArray,
    rows: NDArray,
    sums: NDArray,
    nonzero_columns: NDArray,
    bins: NDArray,
    bitset: NDArray,
) -> None:
    """Sum `rows` into one bin per level, and flag the non-empty bins in the two-tier `bitset`.

    Unless `nonzero_columns` is empty, each row has one nonzero target, in that column of `sums`.
    """
    one, word_shift, bit_mask = np.uint64(1), np.uint64(6), np.uint64(63)
    for index in range(len(rows)):
        row = rows[index]
        code = np.uint64(codes[row])
        bins[code, 0] += sums[row, 0]
        bins[code, 1] += sums[row, 1]
        if sums.shape[1] == 3:
            bins[code, 2] += sums[row, 2]
        elif len(nonzero_columns):
            bins[code, nonzero_columns[row]] += sums[row, nonzero_columns[row]]
        else:
            for column in range(2, sums.shape[1]):
                bins[code, column] += sums[row, column]
        bitset[0, code >> word_shift] |= one << (code & bit_mask)
        bitset[1, code >> word_shift >> word_shift] |= one << (code >> word_shift & bit_mask)


@jit_inline
def extract_levels(bitset: NDArray, levels: NDArray) -> int:
    """Write the flagged levels to `levels` in ascending order, clear `bitset`, and count them.

    The time depends on that count and hardly on the total number of levels, so no sort is needed.
    """
    level_count = 0
    one = np.uint64(1)
    for upper_word in range(bitset.shape[1] // 64 + 1):
        words = bitset[1, upper_word]
        bitset[1, upper_word] = 0
        while words:
            word = np.uint64(64 * upper_word) + _count_trailing_zeros(words)
            bits = bitset[0, word]
            bitset[0, word] = 0
            words &= words - one
            while bits:
                levels[np.uint64(level_count)] = np.uint64(64) * word + _count_trailing_zeros(bits)
                level_count += 1
                bits &= bits - one
    return level_count


@jit_inline
def find_best_cut(
    bins: NDArray,
    levels: NDArray,
    totals: NDArray,
    min_leaf: int,
    is_one_vs_rest: bool,
    forced_index: int,
) -> tuple[float, int]:
    """Return the best gain and its index in `levels`, and clear the bins of those levels.

    A side is all levels up to the index, or only that level if `is_one_vs_rest`. Unless
    `forced_index` is -1, no other index is considered.
    """
    best_gain, best_index = 0.0, -1
    clear_row(totals, 1)
    for index in range(len(levels)):
        if is_one_vs_rest:
            clear_row(totals, 1)
        add_row(totals, 1, bins, levels[index])
        clear_row(bins, levels[index])
        gain = compute_gain(totals, min_leaf)
        if (gain > best_gain * TIE_FACTOR) & ((forced_index < 0) | (index == forced_index)):
            best_gain, best_index = gain, index
    return best_gain, best_index


@jit_inline
def draw_random_cut(
    codes: NDArray, level_values: NDArray, rows: NDArray, sums: NDArray, totals: NDArray
) -> tuple[int, float]:
    """Draw a threshold in the range of `rows`, and sum the rows up to it into ``totals[1]``.

    Returns the last level of that side, and the threshold. The rows must not all be equal.
    """
    min_code = max_code = codes[rows[0]]
    for index in range(len(rows)):
        min_code, max_code = min(min_code, codes[rows[index]]), max(max_code, codes[rows[index]])
    min_value = level_values[min_code]
    threshold = min_value + np.random.random() * (level_values[max_code] - min_value)
    lower, upper = np.int64(min_code), np.int64(max_code)
    while upper - lower > 1:
        middle = (lower + upper) >> 1
        is_left = level_values[np.uint64(middle)] <= threshold
        lower, upper = middle if is_left else lower, upper if is_left else middle
    count = weight = first_target_sum = 0.0
    clear_row(totals, 1)
    for index in range(len(rows)):
        row = rows[index]
        indicator = np.float64(codes[row] <= lower)
        count += indicator * sums[row, 0]
        weight += indicator * sums[row, 1]
        first_target_sum += indicator * sums[row, 2]
        for column in range(3, sums.shape[1]):
            totals[1, column] += indicator * sums[row, column]
    totals[1, 0], totals[1, 1], totals[1, 2] = count, weight, first_target_sum
    return int(lower), threshold if threshold < level_values[upper] else level_values[lower]


@jit_kernel
def order_classes(bins: NDArray, levels: NDArray, totals: NDArray, min_leaf: int) -> None:
    """Reorder the class `levels` in place so that the best subset is a prefix.

    Ordering by the mean is exact for one target column (Breiman et al. 1984). With more columns,
    all subsets are tried if there are few classes, and otherwise the order by each column.
    """
    class_count = len(levels)
    target_count = bins.shape[1] - 2
    best_gain = 0.0
    is_exhaustive = target_count > 1 and class_count <= _MAX_EXHAUSTIVE_CLASS_COUNT
    input_levels = np.empty(class_count, np.uint32)
    order = np.empty(class_count, np.uint32)
    keys = np.empty(class_count)
    for index in range(class_count):
        input_levels[index] = levels[index]
    for candidate in range(1 << (class_count - 1) if is_exhaustive else target_count):
        # Stable insertion sort, by subset membership or by the mean of one target.
        for index, level in enumerate(input_levels):
            key = (
                (candidate >> index) & 1
                if is_exhaustive
                else bins[level, 2 + candidate] / bins[level, 1]
            )
            while index and keys[index - 1] > key:
                keys[index], order[index] = keys[index - 1], order[index - 1]
                index -= 1
            keys[index], order[index] = key, level
        clear_row(totals, 1)
        previous_best_gain = best_gain
        for level in order:
            add_row(totals, 1, bins, level)
            gain = compute_gain(totals, min_leaf)
            best_gain = gain if gain > best_gain * TIE_FACTOR else best_gain
        if best_gain > previous_best_gain:
            for index in range(class_count):
                levels[index] = order[index]
