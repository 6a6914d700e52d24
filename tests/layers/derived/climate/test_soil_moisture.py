import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geoml
from geoml.layers.derived.climate import soil_moisture
from geoml.layers.kernels.leaky_bucket import CAPACITY, simulate_storage
from helpers.vslite import make_seasonal_climate, simulate_soil_moisture


def read_july_moisture(climate, path):
    climate.to_netcdf(path)
    return geoml.stack({"july": f"mean(soil_moisture({path}:tmp,{path}:pre),jul)"})["july"].load()


@pytest.mark.parametrize("is_northern", [True, False])
def test_moisture_matches_integration_of_published_equations(tmp_path, is_northern):
    climate = make_seasonal_climate(is_northern, year_count=12)
    expected = simulate_soil_moisture(climate)[6::12]
    actual = read_july_moisture(climate, tmp_path / "climate.nc")
    # The first years depend on the initial storage, which differs.
    np.testing.assert_allclose(actual[4:], expected[4:], atol=0.002)


def test_block_shape_does_not_change_the_values(tmp_path, monkeypatch):
    climate = make_seasonal_climate(year_count=5)
    expected = read_july_moisture(climate, tmp_path / "first.nc")
    monkeypatch.setattr(soil_moisture, "MAX_ARRAY_CACHE_SIZE", 0)
    monkeypatch.setattr(soil_moisture, "_BLOCK_WIDTH", 3)
    monkeypatch.setattr(soil_moisture, "_MAX_BLOCK_SIZE", 360)
    monkeypatch.setattr(soil_moisture, "_MAX_BATCH_SIZE", 50)
    np.testing.assert_array_equal(read_july_moisture(climate, tmp_path / "second.nc"), expected)


def test_missing_month_is_missing_and_later_months_recover(tmp_path):
    climate = make_seasonal_climate(year_count=20)
    expected = read_july_moisture(climate, tmp_path / "complete.nc")
    climate["pre"][12 * 12 + 6, 0, 0] = np.nan
    is_retained = climate["time"].dt.strftime("%Y-%m") != "1974-02"
    actual = read_july_moisture(climate.sel(time=is_retained), tmp_path / "gaps.nc")
    assert np.argwhere(np.isnan(actual.to_numpy())).tolist() == [[12, 0, 0]]
    np.testing.assert_allclose(actual[16:], expected[16:], atol=0.003)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(5, 3000), st.floats(0, 300))
def test_constant_weather_reaches_the_water_balance(precipitation, demand):
    normals = np.ones((2, 12, 1), np.float32) * np.float32([precipitation, demand])[:, None, None]
    weather = normals[:, :1].copy()
    means = simulate_storage(np.array([200.0]), *weather, normals, np.array([0]), np.array([200]))
    saturation = means.item() / CAPACITY
    losses = precipitation * saturation**4.886 + (demand + 0.093 * CAPACITY) * saturation
    assert losses == pytest.approx(precipitation, rel=1e-3)


def test_mean_temperature_and_latitude(tmp_path):
    climate = make_seasonal_climate(year_count=2)
    extremes = {"low": climate["tmp"] + 270.15, "high": climate["tmp"] + 276.15}
    path = tmp_path / "climate.nc"
    climate.assign({k: v.assign_attrs(units="K") for k, v in extremes.items()}).to_netcdf(path)
    stack = geoml.stack(
        {
            "july": f"mean(mean_temperature({path}:low,{path}:high),jul)",
            "y0": f"latitude({path}:tmp)",
        }
    )
    np.testing.assert_allclose(stack["july"], climate["tmp"][6::12], atol=1e-4)
    np.testing.assert_allclose(stack["y0"][:, 0], climate["lat"])
