"""The offset of each ring from its true year, as the most probable path of a hidden Markov model.

A state is an offset and a level of correlation with the master. The offset increases at a missing
ring and decreases at a false one. The level of 0 absorbs periods without a common signal, such as
juvenile or suppressed growth, which would otherwise be matched to a wrong offset. All scores and
penalties are natural logarithms of likelihood ratios.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

STEP_PENALTY = 7.0
"""The penalty of a change of the offset by one year."""

_LARGE_STEP_PENALTY = 4.0  # added for a change by more than one year
_LEVEL_PENALTY = 4.0
_CORRELATION_LEVELS = np.array([0.0, 0.4, 0.7])
_NARROW_RING_LOG_ODDS = 0.3  # of a missing ring, per standard deviation of the master
_SPLIT_RING_SCORE = -1.2  # the mean change of the score of each part of a split ring
_LOCATION_TEMPERING = 0.7  # widens the limits, since an error also distorts the adjacent scores
_LOCATION_PROBABILITY = 0.95


class RingError(NamedTuple):
    """Missing or false rings at one position of a series.

    Attributes
    ----------
    kind : {"missing", "false"}
    ring_count : int
    year : int
        The most probable calendar year: the first one without a ring, or with two rings.
    earliest, latest : int
        The 95% limits of `year`.
    """

    kind: str
    ring_count: int
    year: int
    earliest: int
    latest: int


def find_offset_path(
    scores: NDArray, master: NDArray, end_penalties: NDArray, step_penalty: float
) -> tuple[NDArray, float]:
    """Find the most probable offset of each ring with the Viterbi algorithm.

    Parameters
    ----------
    scores : ndarray of shape (n_rings,)
    master : ndarray of shape (n_rings + n_offsets - 1,)
        Both have unit variance, and may contain NaN.
    end_penalties : ndarray of shape (n_offsets,)
        The penalty of each offset, applied at the first ring and again at the last.
    step_penalty : float
        `STEP_PENALTY`, or infinity to shift the series only as a whole.

    Returns
    -------
    path : ndarray of shape (n_rings,)
        Ring ``i`` corresponds to ``master[i + path[i]]``.
    score : float
        The penalized log likelihood ratio of the path against no correlation.
    """
    path = np.empty(len(scores), np.int64)
    coefficients = _compute_ratio_coefficients(_CORRELATION_LEVELS)
    return path, _run_viterbi(scores, master, coefficients, end_penalties, step_penalty, path)


def locate_ring_errors(
    scores: NDArray, master: NDArray, path: NDArray, first_year: int
) -> list[RingError]:
    """Estimate the year of each step of a path.

    Parameters
    ----------
    scores, master, path : ndarray
        As in `find_offset_path`.
    first_year : int
        The calendar year of ``master[0]``.

    Returns
    -------
    list of RingError
        In the order of the rings.
    """
    steps = np.flatnonzero(np.diff(path)) + 1
    if not len(steps):
        return []
    correlation = np.clip(np.nanmean(scores * master[np.arange(len(path)) + path]), 0.3, 0.85)
    coefficients = _compute_ratio_coefficients(correlation)

    def accumulate_ratios(rings: NDArray, offset: int) -> NDArray:
        x, y = scores[rings], master[rings + offset]
        return np.nancumsum(coefficients @ [np.ones(len(x)), x * y, x**2 + y**2])

    errors = []
    bounds = [0, *steps, len(path)]
    for start, step, stop in zip(bounds, steps, bounds[2:], strict=False):
        old_offset, new_offset = path[step - 1], path[step]
        rings = np.arange(start, stop - 1)  # candidates for the last ring with the old offset
        log_odds = accumulate_ratios(rings, old_offset) - accumulate_ratios(rings, new_offset)
        is_missing = new_offset > old_offset
        indices = rings + 1 + min(old_offset, new_offset)
        if is_missing:
            log_odds -= _NARROW_RING_LOG_ODDS * np.nan_to_num(master[indices])
        else:
            for part in (scores[rings], scores[rings + 1]):
                log_odds += np.nan_to_num(_compare_split_ring(part, master[indices], correlation))
        cumulative = np.cumsum(np.exp(_LOCATION_TEMPERING * (log_odds - log_odds.max())))
        tail = (1 - _LOCATION_PROBABILITY) / 2
        lower, upper = np.searchsorted(cumulative / cumulative[-1], [tail, 1 - tail])
        best = log_odds.argmax()
        years = first_year + indices[[best, min(lower, best), max(upper, best)]]
        ring_count = int(abs(new_offset - old_offset))
        errors.append(RingError("missing" if is_missing else "false", ring_count, *years.tolist()))
    return errors


def _compare_split_ring(scores: NDArray, master: NDArray, correlation: float) -> NDArray:
    """Return the log likelihood ratio of a part of a split ring against a whole ring."""
    residuals = scores - correlation * master
    return (residuals**2 / (1 - correlation**2) - (residuals - _SPLIT_RING_SCORE) ** 2) / 2


def _compute_ratio_coefficients(correlation: NDArray) -> NDArray:
    """Return the coefficients of 1, xy and x² + y² in the bivariate normal log likelihood ratio."""
    variance = 1 - correlation**2
    return np.array([-np.log(variance), 2 * correlation / variance, 1 - 1 / variance]) / 2


@numba.njit(cache=True, nogil=True)
def _run_viterbi(
    scores: NDArray,
    master: NDArray,
    coefficients: NDArray,
    end_penalties: NDArray,
    step_penalty: float,
    path: NDArray,
) -> float:
    """Fill `path` and return its score. `coefficients` has shape (3, n_levels)."""
    ring_count, offset_count, level_count = len(scores), len(end_penalties), coefficients.shape[1]
    # The previous state is found in two parts: a change of level, and then a change of offset.
    previous_levels = np.empty((ring_count, level_count, offset_count), np.int16)
    previous_offsets = np.empty((ring_count, level_count, offset_count), np.int16)
    totals = np.empty((level_count, offset_count))
    switched = np.empty((level_count, offset_count))
    for level in range(level_count):
        for offset in range(offset_count):
            totals[level, offset] = -end_penalties[offset]
    for ring in range(ring_count):
        for offset in range(offset_count):
            best_level = 0
            for level in range(1, level_count):
                if totals[level, offset] > totals[best_level, offset]:
                    best_level = level
            total = totals[best_level, offset] - _LEVEL_PENALTY
            for level in range(level_count):
                is_switch = total > totals[level, offset]
                switched[level, offset] = total if is_switch else totals[level, offset]
                previous_levels[ring, level, offset] = best_level if is_switch else level
        x = scores[ring]
        for level in range(level_count):
            best_offset = 0
            for offset in range(1, offset_count):
                if switched[level, offset] > switched[level, best_offset]:
                    best_offset = offset
            best_total = switched[level, best_offset] - step_penalty
            a, b, c = coefficients[0, level], coefficients[1, level], coefficients[2, level]
            for offset in range(offset_count):
                source, total = offset, switched[level, offset]
                if best_total > total:
                    if best_total - _LARGE_STEP_PENALTY > total:
                        source, total = best_offset, best_total - _LARGE_STEP_PENALTY
                    for other in range(max(offset - 1, 0), min(offset + 2, offset_count)):
                        if switched[level, other] - step_penalty > total:
                            source, total = other, switched[level, other] - step_penalty
                y = master[ring + offset]
                ratio = a + b * x * y + c * (x * x + y * y)
                totals[level, offset] = total if np.isnan(ratio) else total + ratio
                previous_offsets[ring, level, offset] = source
    score, last_level, last_offset = -np.inf, 0, 0
    for level in range(level_count):
        for offset in range(offset_count):
            if totals[level, offset] - end_penalties[offset] > score:
                score = totals[level, offset] - end_penalties[offset]
                last_level, last_offset = level, offset
    for ring in range(ring_count - 1, -1, -1):
        path[ring] = last_offset
        last_offset = previous_offsets[ring, last_level, last_offset]
        last_level = previous_levels[ring, last_level, last_offset]
    return score
