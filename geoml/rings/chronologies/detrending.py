"""Growth curves that model the trend with tree age and size."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded

from geoml.rings.filters import compute_biweight_mean

ABSENT_RING_WIDTH = 0.001
"""The width, in mm, that replaces a width of zero, so that every index is positive."""

GrowthCurve = tuple[str, NDArray]
"""The type of curve that was fitted, and its values."""


def fit_smoothing_spline(years: NDArray, values: NDArray, wavelength: float | NDArray) -> NDArray:
    """Fit a cubic smoothing spline with a frequency response of 50% at `wavelength`.

    This is the spline of Cook and Peters (1981), solved by Reinsch's banded equations, which allow
    missing years.

    Parameters
    ----------
    years, values : ndarray of shape (n_years,)
        `years` is ascending, and `values` is finite.
    wavelength : float or ndarray of shape (n_years - 1,)
        In years. An array specifies it for each interval between two values.

    Returns
    -------
    ndarray of shape (n_years,)
        The fitted values, or the mean if there are fewer than four.
    """
    if len(values) < 4:
        return np.full(len(values), values.mean())
    cosine = np.cos(2 * np.pi / np.maximum(wavelength, 2))
    penalty = (2 + cosine) / (12 * (1 - cosine) ** 2)
    steps = np.diff(years).astype(float)
    # The three diagonals of the second-difference operator.
    lower, upper = 1 / steps[:-1], 1 / steps[1:]
    middle = -lower - upper
    flexibility = steps / penalty
    bands = np.zeros((3, len(middle)))
    bands[0] = (flexibility[:-1] + flexibility[1:]) / 3 + lower**2 + middle**2 + upper**2
    bands[1, :-1] = flexibility[1:-1] / 6 + middle[:-1] * lower[1:] + upper[:-1] * middle[1:]
    bands[2, :-2] = upper[:-2] * lower[2:]
    # The unknowns are the second derivatives times the penalty, which are continuous at the knots.
    moments = solveh_banded(bands, np.diff(np.diff(values) / steps), lower=True)
    return values - np.diff(np.diff(moments, prepend=0, append=0) / steps, prepend=0, append=0)


def _fit_mean(years: NDArray, widths: NDArray, wavelength: float | None) -> GrowthCurve:
    return "mean", np.full(len(widths), widths.mean())


def _fit_spline(years: NDArray, widths: NDArray, wavelength: float | None) -> GrowthCurve:
    """Fit a smoothing spline, or the mean if the spline is not positive throughout."""
    wavelength = wavelength or 0.67
    if wavelength <= 1:
        wavelength = np.floor(wavelength * (years[-1] - years[0] + 1))
    curve = fit_smoothing_spline(years, widths, wavelength)
    return ("spline", curve) if curve.min() > 0 else _fit_mean(years, widths, None)


def _fit_age_spline(years: NDArray, widths: NDArray, wavelength: float | None) -> GrowthCurve:
    """Fit a spline whose wavelength increases by one year per ring (Melvin et al. 2007)."""
    curve = fit_smoothing_spline(years, widths, (wavelength or 50) + years[:-1] - years[0])
    return ("age-spline", curve) if curve.min() > 0 else _fit_mean(years, widths, None)


def _fit_negative_exponential(
    years: NDArray, widths: NDArray, wavelength: float | None
) -> GrowthCurve:
    """Fit a·exp(-b·age) + k with positive a, b and k; else a decreasing line; else the mean.

    For fixed b the model is linear, so b is optimized on successively finer grids. This reaches the
    least-squares fit without an initial estimate.
    """
    if len(widths) < 4:
        return _fit_mean(years, widths, None)
    ages = (years - years[0]).astype(float)
    centered_widths = widths - widths.mean()
    log_rates = np.linspace(np.log(1e-2 / ages[-1]), np.log(5), 41)
    for level in range(7):
        decays = np.exp(-np.exp(log_rates)[:, None] * ages)
        basis = decays - decays.mean(axis=1, keepdims=True)
        amplitudes = basis @ centered_widths / np.einsum("ij,ij->i", basis, basis)
        best = int(np.argmax(amplitudes * (basis @ centered_widths)))
        if level == 0 and best in (0, len(log_rates) - 1):
            break  # no interior optimum
        step = log_rates[1] - log_rates[0]
        log_rates = log_rates[best] + np.linspace(-step, step, 17)
    else:
        asymptote = widths.mean() - amplitudes[best] * decays[best].mean()
        if amplitudes[best] > 0 and asymptote > 0:
            return "negexp", amplitudes[best] * decays[best] + asymptote
    slope, intercept = np.polyfit(ages, widths, 1)
    line = intercept + slope * ages
    return ("line", line) if slope <= 0 and line.min() > 0 else _fit_mean(years, widths, None)


CURVE_FITTERS: dict[str, Callable[[NDArray, NDArray, float | None], GrowthCurve]] = {
    "spline": _fit_spline,
    "age-spline": _fit_age_spline,
    "negexp": _fit_negative_exponential,
    "mean": _fit_mean,
}


def fit_series_curves(
    widths: NDArray, method: str, wavelength: float | None = None
) -> tuple[NDArray, list[str]]:
    """Fit a growth curve to each series.

    Parameters
    ----------
    widths : ndarray of shape (n_years, n_series)
        For consecutive years, with NaN for missing rings.
    method : str
        A key of `CURVE_FITTERS`.
    wavelength : float, optional
        Of the spline: in years, or a fraction of the series length if at most 1. Default: 0.67.
        Of the age-dependent spline: in years, at the first ring. Default: 50.

    Returns
    -------
    curves : ndarray of shape (n_years, n_series)
    curve_types : list of str
        The curve of each series, which differs from `method` where a fallback was used.
    """
    curves = np.full(widths.shape, np.nan)
    curve_types = []
    for series, curve in zip(widths.T, curves.T, strict=True):
        rows = np.flatnonzero(~np.isnan(series))
        curve_type, curve[rows] = CURVE_FITTERS[method](rows, series[rows], wavelength)
        curve_types.append(curve_type)
    return curves, curve_types


def fit_regional_curve(
    widths: NDArray, first_ages: NDArray, wavelength: float | None = None
) -> tuple[NDArray, NDArray]:
    """Fit one curve of width against age to all series (regional curve standardization).

    Unlike a curve per series, this preserves climate variation on time scales longer than a series.

    Parameters
    ----------
    widths : ndarray of shape (n_years, n_series)
        For consecutive years, with NaN for missing rings.
    first_ages : ndarray of shape (n_series,)
        The age of the first ring of each series. The ring at the pith has age 1.
    wavelength : float, optional
        Of the spline: in years, or a fraction of the number of ages if at most 1. Default: 0.1.

    Returns
    -------
    curves : ndarray of shape (n_years, n_series)
        The value of the curve at the age of each ring.
    curve : ndarray of shape (max_age,)
        The curve from age 1, with NaN at the ages that no ring has.
    """
    rows, columns = np.nonzero(~np.isnan(widths))
    ages = rows + (first_ages - np.isnan(widths).argmin(axis=0))[columns]
    widths_by_age = np.full((ages.max(), widths.shape[1]), np.nan)
    widths_by_age[ages - 1, columns] = widths[rows, columns]
    mean_widths = compute_biweight_mean(widths_by_age)
    age_indices = np.flatnonzero(~np.isnan(mean_widths))
    wavelength = wavelength or 0.1
    if wavelength <= 1:
        wavelength = np.floor(wavelength * len(age_indices))
    curve = np.full(len(mean_widths), np.nan)
    curve[age_indices] = fit_smoothing_spline(age_indices, mean_widths[age_indices], wavelength)
    curves = np.full(widths.shape, np.nan)
    curves[rows, columns] = curve[ages - 1]
    return curves, curve
