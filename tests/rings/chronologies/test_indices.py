import numpy as np
import pandas as pd
import pytest

import geoml
from geoml.errors import InputError
from geoml.rings.chronologies.detrending import fit_smoothing_spline
from geoml.rings.chronologies.indices import estimate_power

YEARS = pd.RangeIndex(1701, 2001, name="year")


def simulate_living_trees(signal, seed=0, noise=0.1):
    """Simulate 24 trees of 70 to 300 years, with a negative exponential age trend."""
    rng = np.random.default_rng(seed)
    ages = np.arange(300)[:, None] - np.arange(0, 240, 10)
    curves = np.where(ages >= 0, 0.6 + 1.5 * np.exp(-np.abs(ages) / 40), np.nan)
    widths = curves * signal[:, None] * np.exp(noise * rng.normal(size=ages.shape))
    return pd.DataFrame(widths, YEARS).add_prefix("T")


def compute_recovered_fraction(widths, trend, **options):
    index = geoml.rings.chronology(widths, **options).table["std"]
    return np.polyfit(trend / trend.mean(), index / index.mean(), 1)[0]


@pytest.mark.parametrize("power_transform", [False, True])
@pytest.mark.parametrize(("detrend", "gain"), [("spline", 0.05), ("age-spline", 0.1), ("rcs", 0.1)])
def test_signal_free_recovers_more_of_a_slow_trend(detrend, gain, power_transform):
    trend = 1 + 0.5 * np.clip((YEARS.to_numpy() - 1900) / 100, 0, None)
    widths = simulate_living_trees(trend)
    options = {"detrend": detrend, "power_transform": power_transform}
    fraction = compute_recovered_fraction(widths, trend, signal_free=True, **options)
    assert fraction > compute_recovered_fraction(widths, trend) + gain
    assert fraction > compute_recovered_fraction(widths, trend, **options) + gain
    if detrend == "rcs":
        assert fraction == pytest.approx(1, abs=0.1)


def test_signal_free_tolerates_a_year_without_growth():
    widths = simulate_living_trees(np.ones(300))
    widths.loc[1950] = [0] * 20 + [0.3] * 4
    index = geoml.rings.chronology(widths, signal_free=True).table["std"]
    assert index[1950] < 0.01
    assert index.loc[1951:].mean() == pytest.approx(1, abs=0.05)


def test_spline_halves_amplitude_at_its_local_wavelength():
    years = np.arange(2000)
    wave = np.sin(2 * np.pi * years / 32)
    curve = fit_smoothing_spline(years, wave, np.where(years[:-1] < 1000, 32, 320))
    np.testing.assert_allclose(curve[300:700], wave[300:700] / 2, atol=1e-6)
    assert np.abs(curve[1400:1600]).max() < 1e-3


def test_age_spline_follows_young_rings_and_keeps_variation_of_old_rings():
    wave = 0.2 * np.sin(2 * np.pi * np.arange(300) / 100)
    widths = pd.DataFrame({"A": 1 + wave}, YEARS)
    index = geoml.rings.chronology(widths, detrend="age-spline", wavelength=10).indices["A"]
    assert np.abs(index.iloc[:20] - 1).max() < 0.01
    assert np.ptp(index.iloc[170:280]) == pytest.approx(0.4, abs=0.06)


@pytest.mark.parametrize("power", [0.25, 0.5, 1])
def test_estimate_power_recovers_the_power_with_uniform_spread(power):
    levels = np.linspace(2, 0.5, 5000)
    values = levels + 0.05 * np.random.default_rng(0).normal(size=5000)
    assert estimate_power(values ** (1 / power)) == pytest.approx(power, abs=0.07)


def test_power_transform_removes_the_inflation_of_ratios_where_rings_are_narrow():
    rng = np.random.default_rng(0)
    widths = (np.linspace(2, 0.5, 300)[:, None] + 0.1 * rng.normal(size=(300, 10))) ** 2
    widths = pd.DataFrame(widths, YEARS).add_prefix("T")
    ratios, residuals = (
        geoml.rings.chronology(widths, power_transform=flag).indices.to_numpy()
        for flag in (False, True)
    )
    assert ratios[-50:].std() > 2.5 * ratios[:50].std()
    assert residuals[-50:].std() == pytest.approx(residuals[:50].std(), rel=0.2)
    assert residuals.mean() == pytest.approx(1)


def test_stabilized_variance_is_independent_of_sample_depth():
    rng = np.random.default_rng(0)
    values = 5 + 0.5 * rng.normal(size=(1200, 1)) + rng.normal(size=(1200, 16))
    values[:600, 2:] = np.nan
    widths = pd.DataFrame(values, pd.RangeIndex(801, 2001, name="year"))
    plain, stabilized = (
        geoml.rings.chronology(widths, detrend="none", average="mean", stabilize_variance=flag)
        for flag in (False, True)
    )
    expected_deviation = np.sqrt(0.25 + 1 / 16)
    assert plain.table["std"].iloc[:600].std() == pytest.approx(np.sqrt(0.25 + 1 / 2), rel=0.1)
    for rows in (slice(600), slice(600, None)):
        deviations = stabilized.table[["std", "res"]].iloc[rows].std()
        np.testing.assert_allclose(deviations, expected_deviation, rtol=0.1)


@pytest.mark.parametrize("detrend", ["spline", "age-spline", "negexp", "rcs"])
def test_all_options_accept_short_constant_and_empty_series(detrend):
    widths = pd.DataFrame(
        {"A": [1, 2, 0, np.nan, np.nan], "B": [2.0] * 5, "C": [np.nan] * 4 + [0]}, YEARS[:5]
    )
    options = dict.fromkeys(["signal_free", "power_transform", "stabilize_variance"], True)
    assert geoml.rings.chronology(widths, detrend=detrend, **options).table["std"].notna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detrend": "mean", "signal_free": True}, "requires a growth curve"),
        ({"detrend": "none", "power_transform": True}, "requires a growth curve"),
        ({"detrend": "age-spline", "wavelength": 0.5}, "2 years or more"),
    ],
)
def test_inconsistent_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        geoml.rings.chronology("site.rwl", **options)
