"""Correlations of many annual series at once, with an optional control variable held constant."""

import numpy as np
from numpy.typing import NDArray

_MIN_RELATIVE_VARIANCE = 1e-10  # a smaller remainder is rounding error


def remove_control(scores: NDArray, control_scores: NDArray) -> NDArray:
    """Compute the standardized residuals of each series, regressed on its control.

    Parameters
    ----------
    scores : ndarray of shape (n_years,) or (n_series, n_years)
        Centered, with unit norm.
    control_scores : ndarray of shape (n_series, n_years)
        Likewise, or all 0 for a constant control.

    Returns
    -------
    ndarray of shape (n_series, n_years)
        NaN for a series that is a linear function of its control.
    """
    r = (scores * control_scores).sum(axis=-1, keepdims=True)
    return (scores - r * control_scores) / compute_residual_norm(r)


def compute_residual_norm(r: NDArray) -> NDArray:
    """Compute the square root of 1 - r², which is NaN if the correlation `r` is perfect."""
    variance = 1 - r**2
    return np.sqrt(np.where(variance > _MIN_RELATIVE_VARIANCE, variance, np.nan))


def compute_weighted_correlations(
    series: NDArray, climate: NDArray, controls: NDArray | None, weights: NDArray
) -> tuple[NDArray, NDArray]:
    """Correlate `series` with each row of `climate`, under several weightings of the years.

    Parameters
    ----------
    series : ndarray of shape (n_years,)
    climate : ndarray of shape (n_windows, n_years)
    controls : ndarray of shape (n_windows, n_years) or None
        The variable that is held constant. A year with NaN in any of the three inputs is omitted.
    weights : ndarray of shape (n_years, n_weightings)
        Such as bootstrap samples, or moving windows.

    Returns
    -------
    r : ndarray of shape (n_windows, n_weightings)
        Pearson's correlation, or the partial correlation. NaN where an input is constant.
    total_weights : ndarray of shape (n_windows, n_weightings)
        Of the years that were used.
    """
    variables = np.array(np.broadcast_arrays(series, climate, 0 if controls is None else controls))
    is_valid = ~np.isnan(variables).any(axis=0)
    # Subtracting the first valid value avoids cancellation, and keeps a constant exactly 0.
    origins = np.take_along_axis(variables, is_valid.argmax(axis=1)[None, :, None], axis=2)
    values = np.where(is_valid, variables - origins, 0)
    total_weights = is_valid @ weights
    with np.errstate(divide="ignore", invalid="ignore"):
        means = values @ weights / total_weights
        squares = values**2 @ weights / total_weights
        variances = squares - means**2
        is_varying = variances > _MIN_RELATIVE_VARIANCE * squares
        deviations = np.sqrt(np.where(is_varying, variances, np.nan))
        r, series_control_r, climate_control_r = (
            ((values[i] * values[j]) @ weights / total_weights - means[i] * means[j])
            / (deviations[i] * deviations[j])
            for i, j in ((0, 1), (0, 2), (1, 2))
        )
    series_control_r, climate_control_r = np.nan_to_num([series_control_r, climate_control_r])
    norms = compute_residual_norm(series_control_r) * compute_residual_norm(climate_control_r)
    return ((r - series_control_r * climate_control_r) / norms).clip(-1, 1), total_weights
