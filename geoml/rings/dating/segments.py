"""Correlation of a series with its master in overlapping segments."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.rings.dating.correlation import (
    compute_log_likelihood_ratios,
    compute_p_values,
    correlate_rows,
    slice_padded,
)

_SHIFT_PENALTY = 3.0  # plus the logarithm of the number of shifts


class PositionedSeries(NamedTuple):
    """A prewhitened series and its master.

    Attributes
    ----------
    residuals : ndarray of shape (n_rings,)
    master : ndarray of shape (n_years,)
    start : int
        The index in `master` of the first ring. It may be outside `master`.
    """

    residuals: NDArray
    master: NDArray
    start: int


def correlate_segments(
    series_by_name: Mapping[str, PositionedSeries],
    master_first_year: int,
    *,
    length: int,
    max_shift: int,
    alpha: float,
) -> pd.DataFrame:
    """Correlate each segment of each series with the master, at each shift.

    Segments start at calendar years that are multiples of half their length. One more at each end
    of a series covers its remaining rings, and a series shorter than `length` is one segment.

    Parameters
    ----------
    series_by_name : mapping of str to PositionedSeries
    master_first_year : int
        The year of the first value of every master.
    length, max_shift : int
        In years.
    alpha : float
        The significance level of a segment.

    Returns
    -------
    pandas.DataFrame
        As `Crossdating.segments`.
    """
    shifts = range(-max_shift, max_shift + 1)
    labels, results = [], [np.empty((0, len(shifts), 2))]
    for name, series in series_by_name.items():
        stop = series.start + len(series.residuals)
        master = slice_padded(series.master, series.start - max_shift, stop + max_shift)
        starts, size = _locate_segments(series, master_first_year, length)
        indices = starts[:, None] - series.start + np.arange(size + 2 * max_shift)
        result = correlate_rows(series.residuals[indices[:, :size]], master[indices])
        is_defined = ~np.isnan(result[:, max_shift, 0])
        first_years = (master_first_year + starts[is_defined]).tolist()
        labels += [(name, year, year + size - 1) for year in first_years]
        results.append(result[is_defined])
    correlations, counts = np.concatenate(results).transpose(2, 0, 1)
    ratios = compute_log_likelihood_ratios(correlations, counts)
    rows = np.arange(len(ratios))
    best = np.where(ratios.max(axis=1) > ratios[:, max_shift], ratios.argmax(axis=1), max_shift)
    is_shifted = ratios[rows, best] - ratios[:, max_shift] > _SHIFT_PENALTY + np.log(len(shifts))
    p_values = compute_p_values(correlations[:, max_shift], counts[:, max_shift])
    return pd.DataFrame(labels, columns=["series", "first_year", "last_year"]).assign(
        correlation=correlations[:, max_shift],
        p=p_values,
        best_shift=best - max_shift,
        best_correlation=correlations[rows, best],
        flag=np.select([is_shifted, p_values > alpha], ["shift", "low"], ""),
    )


def _locate_segments(
    series: PositionedSeries, master_first_year: int, length: int
) -> tuple[NDArray, int]:
    """Return the starts of the segments, as indices of the master, and their common length."""
    master = slice_padded(series.master, series.start, series.start + len(series.residuals))
    common = series.start + np.flatnonzero(~np.isnan(series.residuals + master))
    if not len(common):
        return common, length
    first, stop = int(common[0]), int(common[-1]) + 1
    last_start = max(first, stop - length)
    step = length // 2
    aligned_starts = range(first + -(master_first_year + first) % step, last_start, step)
    return np.array(sorted({first, *aligned_starts, last_start})), stop - last_start
