"""Partial correlations, response functions, drought indices and the significance of fields."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from geoml.errors import InputError
from geoml.mapping.tile import Tile
from geoml.rings.climate.field_correlation import create_field_correlation
from geoml.rings.workflows.response import response
from helpers.rings import (
    compute_season_mean,
    generate_red_noise,
    make_climate_grid,
    make_monthly_table,
    read_named_bands,
)


def compute_partial_correlation(first, second, control):
    precision = np.linalg.inv(pd.concat([first, second, control], axis=1).dropna().corr())
    return -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])


def test_partial_correlation_removes_a_confounded_response():
    rng = np.random.default_rng(0)
    tmp = make_monthly_table(rng)
    pre = 100 - tmp + 0.5 * rng.normal(size=tmp.shape)
    tmp.loc[1960, "Jul"] = np.nan
    rings = (pre["Jul"] + 0.5 * rng.normal(size=60)).rename("rwi")
    options = {"span": "may-sep", "moving": 30}
    simple = response(rings, {"tmp": tmp, "pre": pre}, **options)
    partial = response(rings, {"tmp": tmp, "pre": pre}, partial="PRE", **options)
    before, after = (r.table.set_index(["variable", "window"]) for r in (simple, partial))
    assert before.loc[("tmp", "jul"), "p_adjusted"] < 0.01
    row = after.loc[("tmp", "jul")]
    r = compute_partial_correlation(rings, tmp["Jul"], pre["Jul"])
    assert (row["control"], row["n"], row["r"]) == ("pre", 59, pytest.approx(r))
    assert row["p"] == pytest.approx(
        2 * stats.t.sf(abs(r) * np.sqrt(56 / (1 - r**2)), 56), abs=0.03
    )
    limits = np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) / np.sqrt(55))
    assert row[["lower", "upper"]].tolist() == pytest.approx(limits, abs=0.08)
    assert row["p_adjusted"] > 0.05
    pd.testing.assert_series_equal(after.loc["pre", "r"], before.loc["pre", "r"])
    moving = partial.moving.set_index(["variable", "window", "first_year"])["r"]
    expected = compute_partial_correlation(rings.loc[1951:1980], tmp["Jul"], pre["Jul"])
    assert moving["tmp", "jul", 1951] == pytest.approx(expected)


def test_partial_correlation_rejects_invalid_controls():
    table = make_monthly_table(np.random.default_rng(0))
    days = pd.date_range("1941", "2000-12-31")
    daily = pd.DataFrame({"date": days, "pre": np.arange(len(days)) % 17})
    for climate, name, message in [
        ({"tmp": table}, "tmp", "a variable besides"),
        ({"tmp": table}, "tmpp", 'Did you mean "tmp"'),
        ({"tmp": table, "pre": daily}, "pre", "monthly="),
    ]:
        with pytest.raises(InputError, match=message):
            response(table["Jul"], climate, partial=name)


@pytest.mark.parametrize("is_station", [False, True])
def test_partial_field_with_missing_years_matches_direct_computation(tmp_path, is_station):
    rng = np.random.default_rng(1)
    grid = make_climate_grid(rng, shape=(2, 2))
    grid["tmp"][[6, 30, 66], 0, 1] = np.nan
    tmp, pre = (compute_season_mean(grid[name], [7]) for name in ("tmp", "pre"))
    rings = (tmp[:, 0, 0] + pre[:, 0, 0] / 40).to_series().rename("rwi") + rng.normal(size=40)
    control = grid["pre"][:, 0, 0].to_series() if is_station else grid["pre"]
    options = {"at": (10.5, 45.5), "span": "jul", "field": "jul", "moving": 0, "partial": "pre"}
    response(rings, {"tmp": grid["tmp"], "pre": control}, tmp_path, **options)
    r = read_named_bands(tmp_path / "field_tmp_jul.tif")["partial r with tmp in jul, given pre"]
    for cell in np.ndindex(2, 2):
        control = pre[:, 0, 0] if is_station else pre[:, *cell]
        expected = compute_partial_correlation(
            rings, tmp[:, *cell].to_series(), control.to_series()
        )
        assert r[cell] == pytest.approx(expected, abs=1e-5)


def compute_field(rings, grid, season, **options):
    result = response(rings, grid, at=(10.5, 45.5), moving=0, resamples=99, **options)
    stack, product = create_field_correlation(result.searches[0], season, "field")
    return result, product(Tile(stack, stack.grid.full_window))["field"]


@pytest.mark.parametrize("has_gaps", [False, True])
def test_adjusted_p_of_independent_cells_equals_the_sidak_correction(has_gaps):
    rng = np.random.default_rng(2)
    grid = make_climate_grid(rng, year_count=60, shape=(10, 10))["tmp"]
    grid = grid.where(rng.random(grid.shape) > 0.3 * has_gaps)
    rings = pd.Series(rng.normal(size=60), pd.RangeIndex(1961, 2021, name="year"), name="rwi")
    result = response(rings, grid, at=(10.5, 45.5), span="jul", moving=0, resamples=2000)
    stack, product = create_field_correlation(result.searches[0], "jul", "field")
    p_of_maxima = 2 * stats.norm.sf(product.null_maxima)
    assert np.mean(1 - (1 - p_of_maxima) ** 100 <= 0.05) == pytest.approx(0.05, abs=0.025)
    _, p, p_adjusted = product(Tile(stack, stack.grid.full_window))["field"]
    assert (p <= 0.05).sum() >= 2 and p_adjusted.min() > 0.05


def test_field_of_a_searched_season_is_not_significant_by_selection():
    rng = np.random.default_rng(3)
    grid = make_climate_grid(rng, shape=(2, 2))["tmp"]
    grid = grid * 0 + grid[:, 0, 0]  # all cells are equal, so only the search inflates r
    searched_count = fixed_count = 0
    for _ in range(15):
        rings = pd.Series(generate_red_noise(rng, 40, 0.5), pd.RangeIndex(1961, 2001, name="year"))
        result, field = compute_field(rings.rename("rwi"), grid, None)
        searched_count += field[2].min() <= 0.05
        fixed_count += result.best["p"].item() <= 0.05
    assert searched_count <= 2 and fixed_count >= 12


def test_response_function_finds_the_true_months():
    rng = np.random.default_rng(4)
    tmp, pre = (make_monthly_table(rng, 1801, 200) for _ in range(2))
    pre["Aug"] = 0.0
    rings = (0.6 * pre["Jun"] - 0.6 * tmp["Sep"].shift() + 0.53 * rng.normal(size=200)).rename(
        "rwi"
    )
    result = response(rings, {"tmp": tmp, "pre": pre}, response_function="psep-aug", resamples=199)
    table = result.response_function.set_index(["variable", "month"])
    expected = pd.Series(0.0, table.index)
    expected["pre", "jun"], expected["tmp", "psep"], expected["pre", "aug"] = 0.6, -0.6, np.nan
    # Discarding components shrinks the coefficients.
    np.testing.assert_allclose(table["coefficient"], expected, atol=0.22)
    assert table.loc[("pre", "jun"), "lower"] > 0 > table.loc[("tmp", "psep"), "upper"]
    with pytest.raises(InputError, match="48 coefficients and requires 49 complete years, got 30"):
        response(rings[-30:], {"tmp": tmp, "pre": pre}, response_function="pjan-dec")


def test_response_function_matches_treeclim(reference, tmp_path):
    directory = reference / "dendro/response"
    climate = {name: directory / f"rt_{name}.csv" for name in ("prec", "temp")}
    response(directory / "rt_spruce.csv", climate, tmp_path, response_function="apr-sep")
    table = pd.read_csv(tmp_path / "response_function.csv").query("variable == 'prec'")
    expected_coefficients = [-0.039, 0.218, 0.184, 0.278, 0.259, 0.084]
    np.testing.assert_allclose(table["coefficient"], expected_coefficients, atol=0.015)
    np.testing.assert_allclose(table["r"], [-0.069, 0.296, 0.221, 0.369, 0.322, 0.125], atol=0.03)


def test_drought_index_is_a_variable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = make_climate_grid(np.random.default_rng(5), shape=(2, 2))
    grid.to_netcdf(tmp_path / "grid.nc")
    rings = compute_season_mean(grid["pre"], [5, 6, 7])[:, 1, 1].to_series().rename("rwi")
    climate = "spei3=spei(grid.nc:pre,pet(grid.nc:tmp),3)"
    result = response(rings, climate, tmp_path / "out", at=(11.5, 44.5), lengths=1, moving=0)
    assert result.best.loc[0, "window"] == "jul" and result.best.loc[0, "r"] > 0.95
    r = read_named_bands(tmp_path / "out/field_spei3_jul.tif")["r with spei3 in jul"]
    assert r[1, 1] == pytest.approx(result.best.loc[0, "r"], abs=0.01)
