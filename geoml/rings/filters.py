"""Robust averaging and prewhitening, which chronologies and crossdating share."""

import numba
import numpy as np
from numpy.typing import NDArray


def compute_biweight_mean(values: NDArray) -> NDArray:
    """Compute Tukey's biweight mean of each row, which downweights outliers and ignores NaN."""
    medians = _compute_row_medians(values)
    deviations = np.abs(values - medians)
    weights = compute_biweights(deviations, _compute_row_medians(deviations))
    with np.errstate(invalid="ignore"):
        return np.nansum(weights * values, axis=1) / weights.sum(axis=1)


def compute_biweights(deviations: NDArray, median_deviations: NDArray) -> NDArray:
    """Compute Tukey's weights of absolute deviations from a median. NaN gets a weight of 0."""
    distances = deviations / (9 * median_deviations + 1e-6)
    return np.where(distances < 1, (1 - distances**2) ** 2, 0)


def _compute_row_medians(values: NDArray) -> NDArray:
    """Compute the median of each row, ignoring NaN, with shape (n_rows, 1)."""
    sorted_values = np.sort(values, axis=1)  # NaN sorts last
    counts = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    middle_indices = np.hstack([(counts - 1) // 2, counts // 2])
    return np.take_along_axis(sorted_values, middle_indices, axis=1).mean(axis=1, keepdims=True)


def prewhiten_series(series: NDArray) -> NDArray:
    """Remove the autocorrelation of a series, and preserve its mean.

    An autoregression is fitted by the Yule-Walker equations, and its order is selected by AIC.

    Parameters
    ----------
    series : ndarray of shape (n_years,)
        Values of consecutive years, with NaN for missing ones.

    Returns
    -------
    ndarray of shape (n_years,)
        The residuals plus the mean. A year is NaN if any of its lagged values is.
    """
    valid_indices = np.flatnonzero(~np.isnan(series))
    result = np.full(len(series), np.nan)
    count = len(valid_indices)
    if not count:
        return result
    span = slice(valid_indices[0], valid_indices[-1] + 1)
    mean = series[valid_indices].mean()
    centered = series[span] - mean
    max_order = min(count - 1, int(10 * np.log10(count)))
    filled = np.where(np.isnan(centered), 0, centered)
    covariances = np.correlate(np.append(filled, np.zeros(max_order)), filled)
    all_coefficients = np.zeros((max_order + 1, max_order))
    order = _fit_autoregressions(covariances, count, all_coefficients)
    residuals = np.convolve(centered, np.append(1, -all_coefficients[order, :order]), "valid")
    result[span][order:] = mean + residuals
    return result


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _fit_autoregressions(covariances: NDArray, count: int, coefficients: NDArray) -> int:
    """Write the coefficients of each order to that row, and return the order with the lowest AIC.

    This is the Levinson-Durbin recursion. The variance and the AIC are relative to order 0.
    """
    residual_variance = 1.0
    best_order, best_aic = 0, 0.0
    for order in range(1, len(covariances) if covariances[0] > 0 else 0):
        previous = coefficients[order - 1]
        residual_covariance = covariances[order]
        for lag in range(1, order):
            residual_covariance -= previous[lag - 1] * covariances[order - lag]
        reflection = residual_covariance / (covariances[0] * residual_variance)
        for lag in range(1, order):
            coefficients[order, lag - 1] = (
                previous[lag - 1] - reflection * previous[order - lag - 1]
            )
        coefficients[order, order - 1] = reflection
        residual_variance *= 1 - reflection**2
        aic = count * np.log(residual_variance) + 2 * order
        if aic < best_aic:
            best_order, best_aic = order, aic
    return best_order
