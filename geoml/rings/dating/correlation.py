"""Spearman's correlation of a series with a master at many shifts, and its significance."""

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr

MIN_OVERLAP_YEARS = 20
"""The number of common years below which no correlation is computed."""

_MIN_BLOCK_SIZE = 64  # shifts that share one sort of the master


def slice_padded(values: NDArray, start: int, stop: int) -> NDArray:
    """Return a copy of ``values[start:stop]``, with NaN for indices outside the array."""
    if start >= 0 and stop <= len(values):
        return values[start:stop].copy()
    result = np.full(stop - start, np.nan)
    first, last = max(start, 0), min(stop, len(values))
    if first < last:
        result[first - start : last - start] = values[first:last]
    return result


def correlate_at_shifts(
    series: NDArray, master: NDArray, start: int, shifts: range
) -> tuple[NDArray, NDArray]:
    """Compute Spearman's correlation of a series with a master at consecutive shifts.

    Parameters
    ----------
    series : ndarray of shape (n_rings,)
    master : ndarray of shape (n_years,)
        Both may contain NaN.
    start : int
        The index in `master` of the first ring, at a shift of 0. It may be outside `master`.
    shifts : range
        The numbers of years to add to the dates of the series, with a step of 1.

    Returns
    -------
    correlations : ndarray of shape (n_shifts,)
        NaN where the overlap is under `MIN_OVERLAP_YEARS`, or either input is constant.
    counts : ndarray of shape (n_shifts,)
        The number of common years.
    """
    series = np.array(series, float)
    series_order = series.argsort()
    results = np.empty((len(shifts), 2))
    block_size = max(len(series), _MIN_BLOCK_SIZE)
    for index in range(0, len(shifts), block_size):
        block = results[index : index + block_size]
        first = start + shifts[index]
        window = slice_padded(master, first, first + len(series) + len(block) - 1)
        _correlate_ranks(series, series_order, window, window.argsort(), block)
    return results[:, 0], results[:, 1]


def correlate_rows(segments: NDArray, windows: NDArray) -> NDArray:
    """Correlate each segment with its window of the master, at each position in that window.

    Parameters
    ----------
    segments : ndarray of shape (n_segments, n_rings)
    windows : ndarray of shape (n_segments, n_rings + n_shifts - 1)

    Returns
    -------
    ndarray of shape (n_segments, n_shifts, 2)
        The correlation and the count, as in `correlate_at_shifts`.
    """
    results = np.empty((len(segments), windows.shape[1] - segments.shape[1] + 1, 2))
    for arguments in zip(
        segments, segments.argsort(), windows, windows.argsort(), results, strict=True
    ):
        _correlate_ranks(*arguments)
    return results


def compute_correlation(series: NDArray, master: NDArray) -> tuple[float, int]:
    """Return Spearman's correlation of two arrays of the same years, and the common year count."""
    correlations, counts = correlate_at_shifts(series, master, 0, range(1))
    return float(correlations[0]), int(counts[0])


def compute_t_values(correlations: ArrayLike, counts: ArrayLike) -> NDArray:
    """Compute Student's t of correlations over `counts` years."""
    r = np.asarray(correlations, float)
    return r * np.sqrt(np.maximum(np.subtract(counts, 2), 0) / np.maximum(1 - r**2, 1e-12))


def compute_p_values(correlations: ArrayLike, counts: ArrayLike) -> NDArray:
    """Compute the one-sided p-values of correlations over `counts` years."""
    return stdtr(np.subtract(counts, 2), -compute_t_values(correlations, counts))


def compute_log_likelihood_ratios(correlations: NDArray, counts: NDArray) -> NDArray:
    """Compare each correlation with none. The result is 0 for a negative or NaN correlation."""
    r = np.where(correlations > 0, correlations, 0)
    return -0.5 * (counts - 2) * np.log(np.maximum(1 - r**2, 1e-12))


@numba.njit(cache=True, nogil=True)
def _correlate_ranks(
    series: NDArray, series_order: NDArray, master: NDArray, master_order: NDArray, out: NDArray
) -> None:
    """Write the correlation and the count of pairs ``(series[i], master[i + k])`` to ``out[k]``."""
    series_ranks, master_ranks = np.empty(len(series)), np.empty(len(master))
    previous_count = 0
    for shift in range(len(out)):
        count = _rank_paired_values(master, master_order, series, -shift, master_ranks)
        if min(count, previous_count) < len(series):  # else the same rings are paired again
            _rank_paired_values(series, series_order, master, shift, series_ranks)
        previous_count = count
        mean_rank = (count + 1) / 2
        product_sum = series_sum = master_sum = 0.0
        for i in range(len(series)):
            if not np.isnan(series[i] + master[i + shift]):
                x, y = series_ranks[i] - mean_rank, master_ranks[i + shift] - mean_rank
                product_sum += x * y
                series_sum += x * x
                master_sum += y * y
        is_defined = count >= MIN_OVERLAP_YEARS and series_sum * master_sum > 0
        out[shift, 0] = product_sum / np.sqrt(series_sum * master_sum) if is_defined else np.nan
        out[shift, 1] = count


@numba.njit(cache=True, nogil=True)
def _rank_paired_values(
    values: NDArray, order: NDArray, other: NDArray, shift: int, ranks: NDArray
) -> int:
    """Rank each ``values[i]`` for which ``other[i + shift]`` is valid, and return their count.

    `order` sorts `values`, with NaN last. Ties get their mean rank.
    """
    count = start = 0
    while start < len(order) and not np.isnan(values[order[start]]):
        stop = start
        tie_count = 0
        while stop < len(order) and values[order[stop]] == values[order[start]]:
            index = order[stop] + shift
            tie_count += 0 <= index < len(other) and not np.isnan(other[index])
            stop += 1
        for k in range(start, stop):
            ranks[order[k]] = count + (tie_count + 1) / 2
        count += tie_count
        start = stop
    return count
