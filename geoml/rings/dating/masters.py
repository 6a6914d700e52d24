"""Master series: prewhitened indices, and the robust mean of all series but one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.rings.filters import compute_biweights, prewhiten_series

_MIN_RING_COUNT = 4
_BLOCK_YEAR_COUNT = 64


def compute_residual_indices(widths: pd.DataFrame) -> NDArray:
    """Divide each series by its mean and prewhiten it, as dplR does for crossdating.

    Parameters
    ----------
    widths : pandas.DataFrame of shape (n_years, n_series)
        Indexed by consecutive years. If any value is negative, as with isotope ratios, the series
        are converted to z-scores instead of ratios.

    Returns
    -------
    ndarray of shape (n_years, n_series)
        All NaN for a series that is constant or has under four values.
    """
    values = widths.to_numpy(float)
    has_negative_value = (values < 0).any()
    residuals = np.full(values.shape, np.nan, order="F")
    for series, out in zip(values.T, residuals.T, strict=True):
        valid = series[~np.isnan(series)]
        if len(valid) >= _MIN_RING_COUNT and np.ptp(valid) > 0:
            scale = valid.std() if has_negative_value else valid.mean()
            out[:] = prewhiten_series(1 + (series - valid.mean()) / scale)
    return residuals


def compute_leave_one_out_means(values: NDArray) -> NDArray:
    """Compute, for each value, the biweight mean of the other values in its row.

    Removing one value gives one of three medians, and for each median one of three median absolute
    deviations. Nine weighted sums per row therefore serve all columns, in O(n log n) time.

    Parameters
    ----------
    values : ndarray of shape (n_years, n_series)

    Returns
    -------
    ndarray of shape (n_years, n_series)
        The mean of the whole row where the value is NaN, and NaN where no other value exists.
    """
    means = np.empty(values.shape, order="F")
    for start in range(0, len(values), _BLOCK_YEAR_COUNT):
        rows = slice(start, start + _BLOCK_YEAR_COUNT)
        columns = np.flatnonzero(~np.isnan(values[rows]).all(axis=0))
        # The appended column of NaN yields the mean of the whole row.
        block = np.pad(values[rows, columns], ((0, 0), (0, 1)), constant_values=np.nan)
        block_means = _compute_block_means(np.ascontiguousarray(block))
        means[rows] = block_means[:, -1:]
        means[rows, columns] = block_means[:, :-1]
    return means


def _compute_block_means(values: NDArray) -> NDArray:
    means = np.full(values.shape, np.nan)
    filled = np.nan_to_num(values)
    for has_median, medians in _iterate_leave_one_out_medians(values):
        deviations = np.abs(values - medians)
        for has_scale, scales in _iterate_leave_one_out_medians(deviations):
            if (is_selected := has_median & has_scale).any():
                weights = compute_biweights(deviations, scales)
                terms = weights * filled
                other_weights = weights.sum(axis=1, keepdims=True) - weights
                other_terms = terms.sum(axis=1, keepdims=True) - terms
                is_selected &= other_weights > 0
                np.divide(other_terms, other_weights, out=means, where=is_selected)
    return means


def _iterate_leave_one_out_medians(values: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield each possible median of a row without one value, and the mask of values that give it.

    The masks have the shape of `values`, and the medians have shape (n_rows, 1).
    """
    sorted_values = np.sort(values, axis=1)  # NaN sorts last
    is_missing = np.isnan(values)
    counts = np.count_nonzero(~is_missing, axis=1, keepdims=True)

    def get_sorted(indices: NDArray) -> NDArray:
        return np.take_along_axis(sorted_values, indices, axis=1)

    lower, upper = (counts - 2) // 2, (counts - 1) // 2  # the middle of the remaining values
    is_low = values <= get_sorted(lower)
    is_high = ~is_low & (values >= get_sorted(upper + 1))
    yield is_low, (get_sorted(lower + 1) + get_sorted(upper + 1)) / 2
    yield is_high, (get_sorted(lower) + get_sorted(upper)) / 2
    yield ~(is_low | is_high | is_missing), (get_sorted(lower) + get_sorted(upper + 1)) / 2
    yield is_missing, (get_sorted(upper) + get_sorted(counts // 2)) / 2
