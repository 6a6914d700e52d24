"""Significance of the correlation between two annual series.

Consecutive years are autocorrelated, so a series has fewer independent values than years, and the
best of many windows correlates well by chance alone. The standard test of r ignores both.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, idct
from scipy.special import stdtr

SIGNIFICANCE_LEVEL = 0.05


def standardize_series(values: NDArray) -> NDArray:
    """Center each series and scale it to unit norm.

    Dot products of the results are correlations, so one matrix product correlates many series.

    Parameters
    ----------
    values : ndarray of shape (..., n_years)

    Returns
    -------
    ndarray of shape (..., n_years)
        NaN for a constant series.
    """
    centered = values - values.mean(axis=-1, keepdims=True)
    sum_of_squares = np.einsum("...i,...i->...", centered, centered)
    is_constant = sum_of_squares <= 1e-12 * values[..., 0] ** 2
    centered /= np.sqrt(np.where(is_constant, np.nan, sum_of_squares))[..., None]
    return centered


def compute_lag1_autocorrelation(standardized: NDArray) -> NDArray:
    """Compute the lag-one autocorrelation of each series.

    Parameters
    ----------
    standardized : ndarray of shape (..., n_years)
        The result of `standardize_series`.

    Returns
    -------
    ndarray of shape (...)
    """
    return np.einsum("...i,...i->...", standardized[..., 1:], standardized[..., :-1])


def compute_effective_sample_size(
    year_count: int | NDArray, first_autocorrelation: NDArray, second_autocorrelation: NDArray
) -> NDArray:
    """Compute the number of independent years in two series (Bretherton et al. 1999).

    Parameters
    ----------
    year_count : int or ndarray
        Number of years that both series cover.
    first_autocorrelation, second_autocorrelation : ndarray
        The lag-one autocorrelations.

    Returns
    -------
    ndarray
        At least 3, and otherwise at most `year_count`.
    """
    product = np.clip(first_autocorrelation * second_autocorrelation, 0, 1)
    return np.maximum(year_count * (1 - product) / (1 + product), 3)


def compute_correlation_p_value(r: NDArray, sample_size: NDArray) -> NDArray:
    """Test Pearson correlations against zero.

    Parameters
    ----------
    r : ndarray
    sample_size : ndarray
        Number of independent years behind each correlation.

    Returns
    -------
    ndarray
        Two-sided p-values.
    """
    t = np.abs(r) * np.sqrt((sample_size - 2) / np.maximum(1 - r**2, 1e-15))
    return 2 * stdtr(sample_size - 2, -t)


def compute_fisher_z_score(r: NDArray, year_count: int | NDArray) -> NDArray:
    """Convert correlations to a scale that is comparable between series of different lengths.

    Parameters
    ----------
    r : ndarray
    year_count : int or ndarray
        Number of years behind each correlation.

    Returns
    -------
    ndarray
        Fisher's z of ``abs(r)``, in standard errors.
    """
    return np.arctanh(np.minimum(np.abs(r), 1 - 1e-7)) * np.sqrt(np.maximum(year_count - 3, 0))


def generate_surrogates(series: NDArray, surrogate_count: int, rng: np.random.Generator) -> NDArray:
    """Generate independent series with the spectrum, and so the autocorrelation, of `series`.

    Each cosine coefficient gets a random sign. Random Fourier phases (Ebisuzaki 1997) would treat
    a trend as a discontinuity between the two ends, which gives far too many false positives for
    autocorrelated series.

    Parameters
    ----------
    series : ndarray of shape (n_years,)
        NaN values are interpolated linearly.
    surrogate_count : int
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of shape (surrogate_count, n_years)
    """
    years = np.arange(len(series))
    has_value = ~np.isnan(series)
    coefficients = dct(np.interp(years, years[has_value], series[has_value]))
    return idct(coefficients * rng.choice([-1.0, 1.0], (surrogate_count, len(series))))


def generate_bootstrap_weights(
    series: NDArray, resample_count: int, rng: np.random.Generator
) -> NDArray:
    """Resample years in circular blocks, whose length increases with the autocorrelation.

    Parameters
    ----------
    series : ndarray of shape (n_years,)
    resample_count : int
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of shape (n_years, resample_count)
        The fraction of each resample that each year makes up.
    """
    year_count = len(series)
    series = standardize_series(series)
    autocorrelation = np.clip(compute_lag1_autocorrelation(series), 0, 0.9)
    optimal_length = (6 * year_count * (autocorrelation / (1 - autocorrelation**2)) ** 2) ** (1 / 3)
    block_length = int(np.clip(round(optimal_length), 1, year_count // 5))
    block_count = -(-year_count // block_length)
    starts = rng.integers(year_count, size=(resample_count, block_count, 1))
    indices = (starts + np.arange(block_length)) % year_count
    indices = indices.reshape(resample_count, -1)[:, :year_count]
    indices = indices + year_count * np.arange(resample_count)[:, None]
    draw_counts = np.bincount(indices.ravel(), minlength=resample_count * year_count)
    return draw_counts.reshape(resample_count, year_count).T / year_count


def bootstrap_correlation_interval(
    series: NDArray, climate: NDArray, resample_count: int, rng: np.random.Generator
) -> NDArray:
    """Estimate 95% confidence limits of r by a circular block bootstrap.

    Parameters
    ----------
    series : ndarray of shape (n_years,)
    climate : ndarray of shape (n_windows, n_years)
        Each row is correlated with `series`.
    resample_count : int
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of shape (2, n_windows)
        The lower and upper limits.
    """
    series = standardize_series(series)
    climate = standardize_series(climate)
    # As (years, resamples) weights, the moments of all resamples are matrix products.
    weights = generate_bootstrap_weights(series, resample_count, rng)
    climate_means = climate @ weights
    series_means = series @ weights
    climate_variances = climate**2 @ weights - climate_means**2
    series_variances = series**2 @ weights - series_means**2
    covariances = (climate * series) @ weights - climate_means * series_means
    r = covariances / np.sqrt(np.maximum(climate_variances * series_variances, 1e-30))
    tail = SIGNIFICANCE_LEVEL / 2
    return np.quantile(r, [tail, 1 - tail], axis=1).clip(-1, 1)
