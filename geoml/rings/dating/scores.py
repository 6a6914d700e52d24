"""Scores: the year-to-year variation of a series, with a mean of 0 and a variance of 1."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_TREND_WINDOW = np.hanning(23)[1:-1]
_VARIANCE_WINDOW = np.hanning(53)[1:-1]
_LOG_OFFSET = 1 / 6  # of the mean width, so that an absent ring has a logarithm
_MAX_SCORE = 2.5  # standard deviations


def compute_scores(widths: pd.DataFrame) -> NDArray:
    """Take logarithms, remove the running mean and the lag-1 autocorrelation, and standardize.

    Unlike the residuals of an autoregression of high order, scores exist for the first rings, and
    the wide rings of a young tree do not dominate them.

    Parameters
    ----------
    widths : pandas.DataFrame of shape (n_years, n_series)
        Indexed by consecutive years. If any value is negative, no logarithms are taken.

    Returns
    -------
    ndarray of shape (n_years, n_series)
        All NaN for a constant series.
    """
    table = widths.to_numpy(float)
    has_negative_value = (table < 0).any()
    scores = np.full(table.shape, np.nan, order="F")
    for index, column in enumerate(table.T):
        span = find_valid_span(column)
        values = column[span]
        valid = values[~np.isnan(values)]
        if not len(valid) or valid.min() == valid.max():
            continue
        if not has_negative_value:
            values = np.log(values / valid.mean() + _LOG_OFFSET)
        anomalies = values - _compute_running_mean(values, _TREND_WINDOW)
        filled = np.where(np.isnan(anomalies), 0, anomalies)
        autocorrelation = filled[1:] @ filled[:-1] / max(filled @ filled, np.finfo(float).tiny)
        anomalies[1:] -= autocorrelation * filled[:-1]
        scores[span, index] = standardize_locally(anomalies)
    return scores


def standardize_locally(anomalies: NDArray) -> NDArray:
    """Divide values with a mean of 0 by their running standard deviation, and clip outliers."""
    deviations = np.sqrt(_compute_running_mean(anomalies**2, _VARIANCE_WINDOW))
    return (anomalies / np.maximum(deviations, 1e-9)).clip(-_MAX_SCORE, _MAX_SCORE)


def find_valid_span(values: NDArray) -> slice:
    """Return the slice from the first to the last value that is not NaN, or else ``0:1``."""
    indices = np.flatnonzero(~np.isnan(values))
    return slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else slice(0, 1)


def _compute_running_mean(values: NDArray, window: NDArray) -> NDArray:
    """Compute the mean of the valid values around each one, with the weights `window`."""
    is_valid = ~np.isnan(values)
    center = slice(len(window) // 2, len(window) // 2 + len(values))
    sums = np.correlate(np.where(is_valid, values, 0), window, "full")[center]
    return sums / np.maximum(np.correlate(is_valid, window, "full")[center], 1e-12)
