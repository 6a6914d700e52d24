"""The variance of a reconstruction's error in any year, from its held-out residuals.

Errors are autocorrelated, so the calibration years understate their variance and do not fix their
mean. They are modeled as an AR(1) process plus a slow one, which stands for the change of climate
that detrending removes from the proxies. A few decades identify neither process well, so the
variance is averaged over a grid of both, weighted by the likelihood of the residuals.
"""

import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.special import ndtri, softmax

SLOW_VARIANCE_PRIOR: Mapping[float, float] = {0: 0.9, 0.3: 0.03, 1: 0.04, 3: 0.03}
"""The prior probability of each ratio of the slow variance to the AR(1) variance.

``benchmarks/reconstruction.py --select`` compares it with others.
"""

_MIN_RESIDUAL_COUNT = 5
_AUTOCORRELATION_PRIOR = {0: 0.35, 0.2: 0.2, 0.4: 0.15, 0.6: 0.12, 0.75: 0.1, 0.85: 0.08}
_SLOW_AUTOCORRELATION = float(np.exp(-1 / 100))  # a decorrelation time of 100 years


class ErrorModel:
    """The error variances of series that share their calibration years.

    Parameters
    ----------
    calibration_years : ndarray of int, shape (n_calibration_years,)
        The years to which the series were fitted.
    years : ndarray of int, shape (n_years,)
        The years for which a variance is required.
    slow_variance_prior : mapping of float to float
        See `SLOW_VARIANCE_PRIOR`.
    """

    def __init__(
        self,
        calibration_years: NDArray,
        years: NDArray,
        slow_variance_prior: Mapping[float, float] = SLOW_VARIANCE_PRIOR,
    ) -> None:
        candidates = list(itertools.product(_AUTOCORRELATION_PRIOR, slow_variance_prior))
        self._autocorrelations, self._slow_ratios = np.array(candidates, float).T[:, :, None]
        self._log_prior = np.log(
            [_AUTOCORRELATION_PRIOR[phi] * slow_variance_prior[ratio] for phi, ratio in candidates]
        )
        variances = {
            phi: _compute_anomaly_variance(phi, calibration_years, years)
            for phi in (*_AUTOCORRELATION_PRIOR, _SLOW_AUTOCORRELATION)
        }
        self._unit_variances = np.array(
            [variances[phi] + ratio * variances[_SLOW_AUTOCORRELATION] for phi, ratio in candidates]
        )

    def compute_variance(
        self, residuals: NDArray, year_indices: NDArray | slice = slice(None)
    ) -> NDArray:
        """Compute the posterior mean of the squared error.

        Parameters
        ----------
        residuals : ndarray of shape (..., n_residuals)
            Held-out residuals, in the order of their years.
        year_indices : ndarray or slice
            The elements of `years` to return.

        Returns
        -------
        ndarray of shape (..., n_selected_years)
            In the squared units of `residuals`, or NaN if there are under 5 of them.
        """
        unit_variances = self._unit_variances[:, year_indices]
        if residuals.shape[-1] < _MIN_RESIDUAL_COUNT:
            return np.full((*residuals.shape[:-1], unit_variances.shape[1]), np.nan)
        # Cosine coefficients are nearly independent, with the spectrum as their variance (Whittle).
        # The first is the mean, which the calibration has removed.
        power = dct(residuals, norm="ortho")[..., 1:] ** 2
        degrees_of_freedom = power.shape[-1]
        frequencies = np.pi * np.arange(1, degrees_of_freedom + 1) / residuals.shape[-1]
        spectra = _compute_spectrum(self._autocorrelations, frequencies)
        spectra += self._slow_ratios * _compute_spectrum(_SLOW_AUTOCORRELATION, frequencies)
        sums_of_squares = np.maximum(power @ (1 / spectra).T, np.finfo(float).tiny)
        deviances = np.log(spectra).sum(axis=1) + degrees_of_freedom * np.log(sums_of_squares)
        weights = softmax(self._log_prior - deviances / 2, axis=-1)
        scales = sums_of_squares / (degrees_of_freedom - 2)
        return (weights * scales) @ unit_variances


def compute_interval(prediction: NDArray, error: NDArray, level: float) -> tuple[NDArray, NDArray]:
    """Return the limits that hold the fraction `level` of normal errors with the SD `error`."""
    half_width = ndtri((1 + level) / 2) * error
    return prediction - half_width, prediction + half_width


def describe_errors(is_scaled: bool) -> str:
    """Describe any variance scaling and the errors, for the methods section of a report."""
    scaling = "Each fit was scaled to the mean and variance of its training years. "
    return (
        f"{scaling if is_scaled else ''}Errors were estimated from the held-out residuals, as an "
        "AR(1) process plus a slowly varying one. The added noise of the chronologies in years "
        "with fewer trees than the calibration years was propagated through the regression."
    )


def _compute_spectrum(autocorrelation: NDArray | float, frequencies: NDArray) -> NDArray:
    """Compute the spectrum of an AR(1) process of variance 1, at `frequencies` in radians."""
    squared = np.square(autocorrelation)
    return (1 - squared) / (1 + squared - 2 * autocorrelation * np.cos(frequencies))


def _compute_anomaly_variance(
    autocorrelation: float, calibration_years: NDArray, years: NDArray
) -> NDArray:
    """Compute the variance of a unit AR(1) process in `years`, about its calibration mean."""

    def correlate_with_mean(targets: NDArray) -> NDArray:
        total = sum(autocorrelation ** np.abs(targets - year) for year in calibration_years)
        return np.asarray(total) / len(calibration_years)

    return 1 - 2 * correlate_with_mean(years) + correlate_with_mean(calibration_years).mean()
