"""The diagnosis of each series: dated, shifted, with a missing or false ring, or unmatched."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from geoml.rings.dating.correlation import (
    MIN_OVERLAP_YEARS,
    compute_correlation,
    compute_log_likelihood_ratios,
    compute_p_values,
    correlate_at_shifts,
    slice_padded,
)
from geoml.rings.dating.offsets import (
    STEP_PENALTY,
    RingError,
    find_offset_path,
    locate_ring_errors,
)
from geoml.rings.dating.scores import find_valid_span, standardize_locally

LOCAL_MAX_SHIFT = 10
"""The default largest shift in years, and the largest net number of missing or false rings."""

Status = Literal["dated", "shifted", "ring error", "unmatched", "inconclusive"]

_SHIFT_PENALTY = 4.5  # plus the logarithm of the number of shifts
_MIN_MASTER_CHANGE = 0.3  # in any year's mean score, for a series to be tested again
_MAX_SWEEP_COUNT = 5
_SIGNIFICANCE_LEVEL = 0.05
_FLOATING_SIGNIFICANCE_LEVEL = 0.001
_MIN_EXPECTED_CORRELATION = 0.3
_UNMATCHED_Z_SCORE = 3.29  # one-sided p of 0.0005


@dataclass(frozen=True, eq=False, kw_only=True)
class Diagnosis:
    """The dating of one series.

    Attributes
    ----------
    status : Status
    offsets : ndarray of shape (n_rings,)
        The years to add to the date of each ring, from its first to its last valid index.
    ring_errors : list of RingError
    has_single_reference : bool
        Whether most misdated rings overlap only one other series, which may be the wrong one.
    """

    status: Status
    offsets: NDArray
    ring_errors: list[RingError]
    has_single_reference: bool = False

    @property
    def shift(self) -> int:
        """The years to add to the date of the last ring."""
        return int(self.offsets[-1])

    @property
    def has_failed(self) -> bool:
        """Whether there is evidence against the dates of the series."""
        return self.status not in ("dated", "inconclusive")

    def describe(self) -> str:
        """Describe the fault, such as "shift by +1 year". Empty for a dated series."""
        parts = []
        if self.status == "unmatched":
            parts.append("no match at any shift")
        if self.status == "inconclusive":
            parts.append("too short or too weakly correlated to verify")
        if self.shift:
            parts.append(f"shift by {self.shift:+} year{'s' if abs(self.shift) > 1 else ''}")
        for error in self.ring_errors:
            rings = f"{error.kind} ring"
            if error.ring_count > 1:
                rings = f"{error.ring_count} {rings}s"
            parts.append(f"{rings} near {error.year}")
        if self.has_single_reference:
            parts.append("relative to only one other series")
        return ", ".join(parts)


def diagnose_collection(scores: NDArray, first_year: int, max_shift: int) -> list[Diagnosis]:
    """Diagnose each series against the mean of the others.

    Each correction enters the master before the next series is tested, so that a group of series
    with a common error does not implicate correct ones. Whole series are shifted first.

    Parameters
    ----------
    scores : ndarray of shape (n_years, n_series)
        From `compute_scores`.
    first_year : int
        The year of the first row.
    max_shift : int
        The largest shift to try, in years.

    Returns
    -------
    list of Diagnosis
    """
    max_shift = min(max_shift, max(len(scores), LOCAL_MAX_SHIFT))
    shifts = range(-max_shift, max_shift + 1)
    collection = _Collection(scores)
    collection.realign(shifts, np.inf)
    collection.restore_majority_dates()
    collection.realign(shifts, STEP_PENALTY)
    masters = (collection.compute_master(index) for index in range(scores.shape[1]))
    results = [
        compute_correlation(series.scores, series.select_years(master))
        for series, master in zip(collection.series, masters, strict=True)
    ]
    correlations, counts = np.array(results).T
    is_significant = compute_p_values(correlations, counts) <= _SIGNIFICANCE_LEVEL
    is_unmatched = ~is_significant & _is_atypically_low(correlations, counts)
    diagnoses = []
    for index, series in enumerate(collection.series):
        status: Status = "dated" if is_significant[index] else "inconclusive"
        if series.offsets.any():
            depths = series.select_years(collection.counts)[series.offsets != 0]
            is_single = bool(np.count_nonzero(depths == 2) > np.count_nonzero(depths > 2))
            master = collection.compute_master(index)
            diagnoses.append(series.diagnose_offsets(master, first_year, is_single))
        else:
            status = "unmatched" if is_unmatched[index] else status
            diagnoses.append(Diagnosis(status=status, offsets=series.offsets, ring_errors=[]))
    return diagnoses


def diagnose_floating_series(
    scores: NDArray, master: NDArray, start: int, master_first_year: int, max_shift: int | None
) -> Diagnosis:
    """Diagnose a series against an independent master.

    Parameters
    ----------
    scores : ndarray of shape (n_rings,)
    master : ndarray of shape (n_years,)
        Both are from `compute_scores`.
    start : int
        The index in `master` of the stated year of the first ring. It may be outside `master`.
    master_first_year : int
        The year of ``master[0]``.
    max_shift : int or None
        The largest shift to try, in years. None tries every position that overlaps the master.

    Returns
    -------
    Diagnosis
    """
    series = _Series(scores, start)
    shifts = range(-start - len(scores) + 1, len(master) - start)
    if max_shift is not None:
        shifts = range(max(shifts.start, -max_shift), min(shifts.stop, max_shift + 1))
    if shifts:
        series.offsets = series.find_offsets(master, shifts, STEP_PENALTY)[0]
    if series.offsets.any():
        return series.diagnose_offsets(master, master_first_year, has_single_reference=False)
    p_value = compute_p_values(*compute_correlation(scores, series.select_years(master)))
    status: Status = "unmatched"
    if p_value <= _FLOATING_SIGNIFICANCE_LEVEL:
        status = "dated"
    elif p_value <= _SIGNIFICANCE_LEVEL or not series.is_testable:
        status = "inconclusive"
    return Diagnosis(status=status, offsets=series.offsets, ring_errors=[])


def select_years(master: NDArray, start: int, offsets: NDArray) -> NDArray:
    """Return ``master[start + i + offsets[i]]`` for each ring ``i``, or NaN outside `master`."""
    indices = start + np.arange(len(offsets)) + offsets
    is_inside = (indices >= 0) & (indices < len(master))
    return np.where(is_inside, master.take(indices, mode="clip"), np.nan)


def _is_atypically_low(correlations: NDArray, counts: NDArray) -> NDArray:
    """Test whether each correlation is significantly below the median, by Fisher's z."""
    valid = correlations[~np.isnan(correlations)]
    expected = np.clip(np.median(valid) if len(valid) else 0, _MIN_EXPECTED_CORRELATION, 0.9)
    differences = np.arctanh(expected) - np.arctanh(np.clip(correlations, -0.99, 0.99))
    return differences * np.sqrt(np.maximum(counts - 3, 0)) > _UNMATCHED_Z_SCORE


class _Series:
    """The scores of a series, the master's index of its first ring, and its current offsets."""

    def __init__(self, scores: NDArray, start: int) -> None:
        self.scores = scores
        self.start = start
        self.offsets = np.zeros(len(scores), np.int64)
        self.is_testable = np.count_nonzero(~np.isnan(scores)) >= MIN_OVERLAP_YEARS

    def select_years(self, master: NDArray) -> NDArray:
        return select_years(master, self.start, self.offsets)

    def find_offsets(
        self, master: NDArray, shifts: range, step_penalty: float
    ) -> tuple[NDArray, float]:
        """Return the most probable offsets and their score, near 0 or near the best of `shifts`."""
        best = np.zeros_like(self.offsets), 0.0
        if not self.is_testable:
            return best
        centers = [0]
        if max(-shifts[0], shifts[-1]) > LOCAL_MAX_SHIFT:
            results = correlate_at_shifts(self.scores, master, self.start, shifts)
            centers.append(shifts[compute_log_likelihood_ratios(*results).argmax()])
        for center in centers:
            result = self._find_path(master, shifts, step_penalty, center)
            if result[1] > best[1]:
                best = result
        offsets, score = best
        if offsets.min() < offsets.max():
            # A step must not be chosen only because it avoids the penalty of a shift at one end.
            mode = int(np.bincount(offsets - offsets.min()).argmax() + offsets.min())
            center = mode if abs(mode) > LOCAL_MAX_SHIFT else 0
            offsets = self._find_path(master, shifts, step_penalty, center, mode)[0]
        return offsets, score

    def _find_path(
        self, master: NDArray, shifts: range, step_penalty: float, center: int, free_offset: int = 0
    ) -> tuple[NDArray, float]:
        """Search the offsets around `center`. Only 0 and `free_offset` have no end penalty."""
        offsets = np.arange(center - LOCAL_MAX_SHIFT, center + LOCAL_MAX_SHIFT + 1)
        is_allowed = (offsets >= shifts[0]) & (offsets <= shifts[-1])
        end_penalties = np.where(is_allowed, (_SHIFT_PENALTY + np.log(len(shifts))) / 2, np.inf)
        end_penalties[(offsets == 0) | (offsets == free_offset)] = 0
        window = self._standardize_window(master, offsets[0], offsets[-1])
        if step_penalty == np.inf and center == 0:
            filled = [np.where(np.isnan(values), 0, values) for values in (window, self.scores)]
            products = np.correlate(filled[0], filled[1])
            if offsets[products.argmax()] == 0:  # the usual case, which needs no path search
                return np.zeros_like(self.offsets), 0.0
        path, score = find_offset_path(self.scores, window, end_penalties, step_penalty)
        return offsets[path], score

    def diagnose_offsets(
        self, master: NDArray, first_year: int, has_single_reference: bool
    ) -> Diagnosis:
        """Describe the current offsets, some of which are not 0."""
        lowest = int(self.offsets.min())
        window = self._standardize_window(master, lowest, int(self.offsets.max()))
        window_year = first_year + self.start + lowest
        errors = locate_ring_errors(self.scores, window, self.offsets - lowest, window_year)
        return Diagnosis(
            status="ring error" if errors else "shifted",
            offsets=self.offsets,
            ring_errors=errors,
            has_single_reference=has_single_reference,
        )

    def _standardize_window(self, master: NDArray, lowest: int, highest: int) -> NDArray:
        stop = self.start + len(self.scores) + highest
        return standardize_locally(slice_padded(master, self.start + lowest, stop))


class _Collection:
    """The series of a site, and the sum and count by year of their scores at their offsets."""

    def __init__(self, scores: NDArray) -> None:
        spans = [find_valid_span(column) for column in scores.T]
        self.series = [_Series(scores[span, i], span.start) for i, span in enumerate(spans)]
        self.sums, self.counts = np.zeros((2, len(scores)))
        for series in self.series:
            self._accumulate(series, 1, self.sums, self.counts)

    def compute_master(self, index: int) -> NDArray:
        """Return the mean score by year of all series but ``self.series[index]``."""
        sums, counts = self.sums.copy(), self.counts.copy()
        self._accumulate(self.series[index], -1, sums, counts)
        return sums / np.where(counts > 0, counts, np.nan)

    def realign(self, shifts: range, step_penalty: float) -> None:
        """Update the offsets until they converge, starting with the best supported change."""

        def find_offsets(index: int) -> tuple[NDArray, float]:
            return self.series[index].find_offsets(self.compute_master(index), shifts, step_penalty)

        is_changed_year = np.ones(len(self.sums), bool)
        for _ in range(_MAX_SWEEP_COUNT):
            changes = {}
            for index, series in enumerate(self.series):
                if is_changed_year[series.start : series.start + len(series.scores)].any():
                    offsets, score = find_offsets(index)
                    if (offsets != series.offsets).any():
                        changes[index] = score
            old_sums = self.sums.copy()
            for index in sorted(changes, key=lambda index: -changes[index]):
                self._set_offsets(self.series[index], find_offsets(index)[0])
            is_changed_year = np.abs(self.sums - old_sums) > _MIN_MASTER_CHANGE * self.counts

    def restore_majority_dates(self) -> None:
        """Subtract the most frequent shift from all series, since only differences are known."""
        testable = [series for series in self.series if series.is_testable]
        counts = Counter(int(series.offsets[0]) for series in testable)
        for shift, count in counts.most_common(1):
            if count > counts[0]:
                for series in testable:
                    self._set_offsets(series, series.offsets - shift)

    def _set_offsets(self, series: _Series, offsets: NDArray) -> None:
        self._accumulate(series, -1, self.sums, self.counts)
        series.offsets = offsets
        self._accumulate(series, 1, self.sums, self.counts)

    @staticmethod
    def _accumulate(series: _Series, sign: int, sums: NDArray, counts: NDArray) -> None:
        indices = series.start + np.arange(len(series.scores)) + series.offsets
        is_valid = (indices >= 0) & (indices < len(sums)) & ~np.isnan(series.scores)
        np.add.at(sums, indices[is_valid], sign * series.scores[is_valid])
        np.add.at(counts, indices[is_valid], float(sign))
