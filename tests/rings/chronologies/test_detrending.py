import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_smoothing_spline

from geoml.rings.chronologies.detrending import fit_smoothing_spline
from geoml.rings.filters import compute_biweight_mean, prewhiten_series
from helpers.rings import generate_red_noise


def test_spline_halves_amplitude_at_its_wavelength():
    years = np.arange(2000)
    wave = np.sin(2 * np.pi * years / 32)
    np.testing.assert_allclose(
        fit_smoothing_spline(years, wave, 32)[500:1500], wave[500:1500] / 2, atol=1e-9
    )


def test_spline_with_missing_years_matches_scipy():
    years = np.delete(np.arange(80), [3, 30, 31, 32, 60])
    values = np.random.default_rng(0).random(len(years))
    cosine = np.cos(2 * np.pi / 20)
    spline = make_smoothing_spline(years, values, lam=(2 + cosine) / (12 * (1 - cosine) ** 2))
    np.testing.assert_allclose(fit_smoothing_spline(years, values, 20), spline(years), atol=1e-8)


def test_biweight_mean_ignores_outlier_and_nan():
    rows = np.array([[0.9, 1, 1.1, 1, 50], [2, np.nan, np.nan, np.nan, np.nan], [np.nan] * 5])
    np.testing.assert_allclose(compute_biweight_mean(rows), [1, 2, np.nan])


def test_prewhitening_recovers_innovations():
    series = 1 + generate_red_noise(np.random.default_rng(0), 2000, 0.7)
    residuals = pd.Series(prewhiten_series(series))
    assert residuals.corr(pd.Series(series) - 0.7 * pd.Series(series).shift()) > 0.995
    assert residuals.mean() == pytest.approx(series.mean(), abs=0.02)
