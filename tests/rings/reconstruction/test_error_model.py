import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoml.rings.reconstruction.error_model import ErrorModel
from geoml.rings.reconstruction.sample_depth import compute_excess_noise
from helpers.rings import generate_red_noise

YEARS = np.arange(1701, 2001)


@pytest.mark.parametrize("autocorrelation", [0, 0.5, 0.8])
def test_intervals_cover_autocorrelated_errors(autocorrelation):
    rng = np.random.default_rng(0)
    errors = np.array([generate_red_noise(rng, 300, autocorrelation) for _ in range(600)])
    errors -= errors[:, -40:].mean(axis=1, keepdims=True)
    variances = ErrorModel(YEARS[-40:], YEARS[:-40]).compute_variance(errors[:, -40:])
    assert 0.86 < np.mean(np.abs(errors[:, :-40]) < 1.645 * np.sqrt(variances)) < 0.94


def test_trend_in_residuals_widens_distant_years():
    residuals = np.random.default_rng(1).normal(size=70)
    model = ErrorModel(YEARS[-70:], np.array([1701, 1920, 1965]))
    distant, near, inside = model.compute_variance(residuals + np.linspace(-2, 2, 70))
    assert distant > 1.5 * near > 2 * inside
    assert model.compute_variance(residuals) == pytest.approx(residuals.var(), rel=0.25)


@settings(max_examples=10)
@given(scale=st.floats(1e-6, 1e6), offset=st.floats(-10, 10))
def test_variance_follows_the_units_and_ignores_the_mean(scale, offset):
    residuals = np.random.default_rng(2).normal(size=30)
    model = ErrorModel(YEARS[-30:], YEARS[::50])
    actual = model.compute_variance(scale * (residuals + offset))
    np.testing.assert_allclose(actual, scale**2 * model.compute_variance(residuals), rtol=1e-6)


def test_too_few_residuals_give_no_variance():
    assert np.isnan(ErrorModel(YEARS[-30:], YEARS).compute_variance(np.arange(4.0))).all()


@pytest.mark.parametrize("has_rbar", [True, False])
def test_excess_noise_is_that_of_a_mean_of_few_trees(has_rbar):
    rng = np.random.default_rng(3)
    depth = np.repeat([2, 20], 2000)
    table = pd.DataFrame({"std": rng.normal(size=4000) * np.sqrt(1 + 4 / depth), "depth": depth})
    table = table.assign(isotope=rng.normal(size=4000), **({"rbar": 0.2} if has_rbar else {}))
    noise = compute_excess_noise(table, "std", table.index[-100:])
    assert noise[0] == pytest.approx(4 / 2 - 4 / 20, rel=0.15)
    assert noise.iloc[-1] == pytest.approx(0)
    assert not compute_excess_noise(table, "isotope", table.index[-100:]).any()
