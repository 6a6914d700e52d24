"""Sums of the correlations of all pairs of series, each over the pair's common years.

A correlation is the dot product of two standardized series. Series with the same valid years form
a group, and the sum over the pairs of two groups is the dot product of their summed scores. The
time is therefore proportional to the number of series times the number of groups.
"""

import numba
import numpy as np
from numpy.typing import NDArray


def sum_correlations(
    values: NDArray, tree_ids: NDArray, min_overlap: int, use_ranks: bool
) -> tuple[NDArray, NDArray]:
    """Sum the defined correlations of the pairs with at least `min_overlap` common years.

    Parameters
    ----------
    values : ndarray of shape (n_series, n_years)
        With NaN for missing.
    tree_ids : ndarray of int, shape (n_series,)
    min_overlap : int
    use_ranks : bool
        Use Spearman's correlation instead of Pearson's.

    Returns
    -------
    sums : ndarray of shape (2, 2)
        The sum and the count between trees in row 0, and within trees in row 1.
    is_paired : ndarray of bool, shape (n_series,)
        Whether each series is in any pair.
    """
    masks = np.ascontiguousarray(np.packbits(np.isnan(values), axis=1))
    group_ids = np.unique(masks.view(f"V{masks.shape[1]}").ravel(), return_inverse=True)[1]
    is_paired = np.zeros(len(values), bool)

    def sum_within_sets(rows: NDArray, set_ids: NDArray) -> NDArray:
        rows = rows[np.lexsort((group_ids[rows], set_ids[rows]))]
        keys = set_ids[rows] * len(values) + group_ids[rows]
        bounds = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
        series = np.ascontiguousarray(values[rows])
        orders = series.argsort(axis=1).astype(np.uint32)
        sums, has_pair = _sum_group_pairs(
            series, ~np.isnan(series), orders, bounds, set_ids[rows], min_overlap, use_ranks
        )
        is_paired[rows] |= has_pair
        return sums

    total = sum_within_sets(np.arange(len(values)), np.zeros_like(tree_ids))
    within = sum_within_sets(np.flatnonzero(np.bincount(tree_ids)[tree_ids] > 1), tree_ids)
    return np.array([total - within, within]), is_paired


@numba.njit(cache=True, nogil=True)
def _sum_group_pairs(
    values: NDArray,
    is_valid: NDArray,
    orders: NDArray,
    bounds: NDArray,
    set_ids: NDArray,
    min_overlap: int,
    use_ranks: bool,
) -> tuple[NDArray, NDArray]:
    """Sum and count the correlations of the rows with equal `set_ids`, and flag the paired rows.

    Group ``g`` is the rows ``bounds[g]:bounds[g + 1]``, and the groups of a set are adjacent.
    `orders` sorts each row of `values`, with NaN last.
    """
    tie_ranges = _find_tie_ranges(values, orders)
    is_paired = np.zeros(len(values), np.bool_)
    common_mask = np.zeros(values.shape[1], np.bool_)
    sums = np.zeros(2)
    inputs = values, orders, tie_ranges, use_ranks
    own_sums = []  # for each group, over all its years
    for first in range(len(bounds) - 1):
        first_mask = is_valid[bounds[first]]
        own_sums.append(_sum_scores(inputs, bounds[first], bounds[first + 1], first_mask))
        if _count_flags(first_mask) < min_overlap:
            continue
        scores, is_defined = own_sums[first]
        count = _count_flags(is_defined)
        if count > 1:
            sums[0] += (_compute_dot_product(scores, scores) - count) / 2
            sums[1] += count * (count - 1) // 2
            _flag_rows(is_paired, bounds[first], is_defined)
        for second in range(first - 1, -1, -1):
            if set_ids[bounds[second]] != set_ids[bounds[first]]:
                break
            second_mask = is_valid[bounds[second]]
            for year in range(len(common_mask)):
                common_mask[year] = first_mask[year] & second_mask[year]
            overlap = _count_flags(common_mask)
            if overlap < min_overlap:
                continue
            (a, is_a_defined), (b, is_b_defined) = own_sums[first], own_sums[second]
            if overlap < _count_flags(first_mask):
                a, is_a_defined = _sum_scores(inputs, bounds[first], bounds[first + 1], common_mask)
            if overlap < _count_flags(second_mask):
                b, is_b_defined = _sum_scores(
                    inputs, bounds[second], bounds[second + 1], common_mask
                )
            pair_count = _count_flags(is_a_defined) * _count_flags(is_b_defined)
            if pair_count:
                sums[0] += _compute_dot_product(a, b)
                sums[1] += pair_count
                _flag_rows(is_paired, bounds[first], is_a_defined)
                _flag_rows(is_paired, bounds[second], is_b_defined)
    return sums, is_paired


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _sum_scores(
    inputs: tuple[NDArray, NDArray, NDArray, bool], start: int, stop: int, mask: NDArray
) -> tuple[NDArray, NDArray]:
    """Center the rows `start:stop` or their ranks within `mask`, scale them to unit norm, and sum.

    Returns the sum, which is 0 in the other years, and whether each row varies and so is included.
    """
    values, orders, tie_ranges, use_ranks = inputs
    year_count = len(mask)
    total, scores = np.zeros(year_count), np.zeros(year_count)
    cumulative_counts = np.zeros(year_count + 1, np.int32)
    is_defined = np.zeros(stop - start, np.bool_)
    count = _count_flags(mask)
    for row in range(start, stop):
        mean = 0.0
        if use_ranks:
            rank = 0
            for index in range(year_count):
                rank += mask[orders[row, index]]
                cumulative_counts[index + 1] = rank
            for year in range(year_count):
                lower = cumulative_counts[tie_ranges[row, year, 0]]
                upper = cumulative_counts[tie_ranges[row, year, 1]]
                scores[year] = (lower + upper - count) * mask[year]  # twice the centered rank
        else:
            for year in range(year_count):
                mean += values[row, year] if mask[year] else 0.0
            mean /= count
            for year in range(year_count):
                scores[year] = values[row, year] - mean if mask[year] else 0.0
        squared_norm = _compute_dot_product(scores, scores)
        is_defined[row - start] = squared_norm > 1e-12 * count * mean**2
        if is_defined[row - start]:
            scale = 1 / np.sqrt(squared_norm)
            for year in range(year_count):
                total[year] += scores[year] * scale
    return total, is_defined


@numba.njit(cache=True, nogil=True)
def _find_tie_ranges(values: NDArray, orders: NDArray) -> NDArray:
    """Return the start and stop in `orders` of each value's ties: (n_rows, n_years, 2)."""
    row_count, year_count = values.shape
    ranges = np.empty((row_count, year_count, 2), np.uint32)
    for row in range(row_count):
        start = 0
        for stop in range(1, year_count + 1):
            value = values[row, orders[row, start]]
            if stop == year_count or values[row, orders[row, stop]] != value:
                for index in range(start, stop):
                    ranges[row, orders[row, index], 0] = start
                    ranges[row, orders[row, index], 1] = stop
                start = stop
    return ranges


@numba.njit(cache=True, nogil=True)
def _count_flags(flags: NDArray) -> int:
    count = 0
    for index in range(len(flags)):
        count += flags[index]
    return count


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _compute_dot_product(first: NDArray, second: NDArray) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@numba.njit(cache=True, nogil=True)
def _flag_rows(flags: NDArray, start: int, is_selected: NDArray) -> None:
    for index in range(len(is_selected)):
        flags[start + index] |= is_selected[index]
