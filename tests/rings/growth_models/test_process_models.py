import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import geoml
from geoml.errors import InputError
from helpers.rings import compute_season_mean, read_named_bands
from helpers.vslite import TRUE_THRESHOLDS, make_seasonal_climate, sample_sites, simulate_growth

TRUE_PARAMS = dict(zip(("t1", "t2", "m1", "m2"), TRUE_THRESHOLDS, strict=True))


@pytest.fixture
def skip_report(monkeypatch):
    """Omit the report, which takes most of a small run's time."""
    monkeypatch.setattr("geoml.workflows.steps.outputs.write_map_report", lambda *_, **__: None)


def read_bands(path):
    return np.array(list(read_named_bands(path).values()))


def run_growth(directory, climate, growth, noise=0.0, **options):
    climate.to_netcdf(directory / "climate.nc")
    rings, sites = sample_sites(growth, noise)
    options = {"sites": sites, "folds": "years:2", "applicability": False} | options
    return geoml.rings.growth(rings, directory / "climate.nc", directory / "out", **options)


@pytest.mark.parametrize("is_northern", [True, False])
def test_known_thresholds_are_recovered(tmp_path, is_northern, request):
    if not is_northern:
        request.getfixturevalue("skip_report")
    climate = make_seasonal_climate(is_northern)
    truth = simulate_growth(climate)
    result = run_growth(tmp_path, climate, truth[3:], noise=0.03, model="VS-Lite")
    rows = result.model.summary["tables"]["Thresholds of VS-Lite"]
    errors = np.array([row["value"] for row in rows]) - TRUE_THRESHOLDS
    np.testing.assert_array_less(np.abs(errors), [0.5, 1, 0.01, 0.03])
    prediction = read_bands(tmp_path / "out/prediction.tif")
    assert np.abs(prediction - truth.to_numpy())[3:].mean() < 0.01

    factors = read_bands(tmp_path / "out/limiting_factor.tif")
    classes = result.rasters["limiting_factor.tif"].bands[0].classes
    assert {classes[code] for code in factors[:, 0, 0]} == {"temperature"}  # cold and wet
    assert {classes[code] for code in factors[:, 2, 3]} == {"moisture"}  # warm and dry
    shares = read_bands(tmp_path / "out/period_moisture_limited.tif")
    np.testing.assert_allclose(shares[0], (factors[:19] == 2).mean(axis=0), atol=0.005)
    if is_northern:
        assert "Limiting factor" in (tmp_path / "out/report.html").read_text("utf-8")
    with zipfile.ZipFile(tmp_path / "out/map.qgz") as archive:
        assert b'label="moisture"' in archive.read("map.qgs")

    model = tmp_path / "out/model.geoml"
    table = geoml.predict(model, tmp_path / "out/site_years.csv").sort_values(["year", "y", "x"])
    np.testing.assert_allclose(table["prediction"], prediction[3:, ::-1].ravel(), atol=1e-3)
    bounds = (12, float(climate["lat"][2]) - 0.5, 14, float(climate["lat"][1]) + 0.5)
    geoml.predict(model, tmp_path / "climate.nc", tmp_path / "a.tif", years=1990, bounds=bounds)
    np.testing.assert_array_equal(read_bands(tmp_path / "a.tif")[0], prediction[28, 1:, 2:])


@pytest.mark.usefixtures("skip_report")
def test_biased_scenario_is_corrected_before_the_water_balance(tmp_path):
    climate = make_seasonal_climate(year_count=24)
    future = climate.assign(tmp=climate["tmp"] + 5)
    future["time"] = pd.date_range("1985", periods=future.sizes["time"], freq="MS")
    true_run = xr.concat([climate, future], "time")
    biased_run = true_run.assign(tmp=true_run["tmp"] + 270, pre=true_run["pre"] * 2)
    biased_run["tmp"].attrs, biased_run["pre"].attrs = {"units": "K"}, {"units": "mm"}
    biased_run.to_netcdf(tmp_path / "a_high.nc")
    truth = simulate_growth(true_run, climate)
    options = {"scenario": tmp_path / "a_high.nc", "scenarios": tmp_path / "{gcm}_{ssp}.nc"}
    run_growth(tmp_path, climate, truth[3:23], model="vslite", param=TRUE_PARAMS, **options)

    actual = read_bands(tmp_path / "out/scenario.tif")
    np.testing.assert_allclose(actual[3:], truth[3:], rtol=0.03, atol=0.03)
    assert actual[25:, 0, 0].mean() > truth[:23, 0, 0].max()  # beyond every observed year
    is_limited = read_bands(tmp_path / "out/scenario_limiting_factor.tif") == 2
    assert is_limited[25:].mean() > is_limited[:23].mean() + 0.1
    for name in ("scenario_moisture_limited.tif", "scenarios/high/moisture_limited.tif"):
        shares = read_bands(tmp_path / "out" / name)[0]
        np.testing.assert_allclose(shares, is_limited[-30:].mean(axis=0), atol=0.005)


@pytest.mark.usefixtures("skip_report")
@pytest.mark.parametrize("is_vslite_true", [True, False])
def test_default_model_weights_the_member_that_is_right(tmp_path, is_vslite_true):
    climate = make_seasonal_climate()
    winters = compute_season_mean(climate["tmp"], [12, 1, 2]).dropna("year")
    growth = 1 - 0.2 * (winters - winters.mean("year")).assign_coords(year=winters["year"] + 1)
    growth = simulate_growth(climate) if is_vslite_true else growth
    options = {"param": {"trees": 20}, "years": 1990, "applicability": True}
    result = run_growth(tmp_path, climate, growth, noise=0.03, **options)
    assert result.model.name == "hybrid"
    weight = result.model.summary["statistics"]["vslite_weight"]
    assert weight == pytest.approx(float(is_vslite_true), abs=0.1)
    assert ("limiting_factor.tif" in result.rasters) == is_vslite_true
    assert read_bands(tmp_path / "out/out_of_range.tif").max() == 0


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        (["tmp"], {"model": "vslite"}, "one mean temperature and one precipitation"),
        (["tmp", "pre"], {"model": "vslight"}, 'Did you mean "vslite"'),
        (["tmp", "pre"], {"model": "vslite", "select": "aic"}, "all of its predictors"),
        (["tmp", "pre"], {"model": "vslite", "param": "t1=12"}, "t1 .* must be below t2"),
        (["tmp", "pre"], {"model": "vslite", "param": "trees=5"}, 'no parameter "trees"'),
        (["tmp", "pre"], {"model": "linear", "growing_season": "jan-dec"}, "applies to"),
        (["tmp", "pre"], {"growing_season": "may15-aug"}, "whole months"),
    ],
)
def test_invalid_options_raise(tmp_path, variables, options, message):
    climate = make_seasonal_climate(year_count=12)
    growth = compute_season_mean(climate["tmp"], [7])
    with pytest.raises(InputError, match=message):
        run_growth(tmp_path, climate[variables], growth, **options)
    assert not (tmp_path / "out").exists()
