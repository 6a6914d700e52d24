import numpy as np
import pandas as pd
import pytest

from geoml.errors import InputError
from geoml.rings.workflows.response import response
from helpers.rings import (
    compute_season_mean,
    make_climate_grid,
    make_monthly_table,
    read_named_bands,
)


def test_monthly_response_matches_dendrotools(reference):
    directory = reference / "dendro/dendrotools"
    climate = {
        name: directory / f"LJ_monthly_{file}.csv"
        for name, file in [("temperature", "temperatures"), ("precipitation", "precipitation")]
    }
    result = response(directory / "data_TRW.csv", climate)
    keys = ["variable", "start_year", "start_month", "months"]
    expected = pd.read_csv(reference / "dendro/expected/monthly_response.csv")
    merged = expected.merge(result.table, on=keys)
    assert len(merged) == len(expected) == len(result.table) == 444
    np.testing.assert_allclose(merged["r_y"], merged["r_x"], atol=1e-6)
    assert result.best.loc[0, ["variable", "window"]].tolist() == ["temperature", "may-jun"]


def test_daily_windows_with_missing_days_match_direct_computation():
    rng = np.random.default_rng(0)
    days = pd.date_range("1971", "2010-12-31")
    tmp = pd.Series(280 + rng.normal(size=len(days)), days).drop(days[[900, 5000, 5001]])

    def compute_means(first, last, year_lag=0):
        seasons = {y: tmp[f"{y - year_lag}-{first}" : f"{y}-{last}"] for y in range(1972, 2011)}
        max_length = max(map(len, seasons.values()))
        return pd.Series(
            {y: season.mean() for y, season in seasons.items() if len(season) == max_length}
        )

    rings = (compute_means("05-10", "06-25") + 0.01 * rng.normal(size=38)).rename("rwi")
    table = tmp.rename("tmp").rename_axis("date").reset_index()
    result = response(rings.rename_axis("year"), table, lengths="40-60", resamples=99)
    assert (
        result.best.loc[0, "window"] == "may10-jun25" and result.best.loc[0, "p_adjusted"] == 0.01
    )
    rows = result.table.set_index("window")
    for name, expected_means in [
        ("aug20-oct5", compute_means("08-20", "10-05")),
        ("pdec10-jan25", compute_means("12-10", "01-25", 1)),
    ]:
        assert rows.loc[name, "r"] == pytest.approx(rings.corr(expected_means))
        assert rows.loc[name, "n"] == len(rings.index.intersection(expected_means.index))


def test_adjusted_p_increases_with_variable_count():
    rng = np.random.default_rng(2)
    tables = {f"v{i}": make_monthly_table(rng) for i in range(6)}
    rings = (tables["v0"]["Jul"] + 1.7 * rng.normal(size=60)).rename("rwi")
    single_table, joint_table = (
        response(rings, climate).table for climate in ({"v0": tables["v0"]}, tables)
    )
    single_p, joint_p = (
        t.query("variable == 'v0' and window == 'jul'")["p_adjusted"].item()
        for t in (single_table, joint_table)
    )
    assert joint_p > 2 * single_p


def test_moving_correlations_detect_end_of_response():
    rng = np.random.default_rng(4)
    table = make_monthly_table(rng)
    rings = table["Jun"].where(table.index < 1971, table["Jun"].mean() + rng.normal(size=60))
    moving = (
        response(rings, table, moving=20).moving.query("window == 'jun'").set_index("first_year")
    )
    assert moving.loc[1945, ["last_year", "r"]].tolist() == pytest.approx([1964, 1])
    assert moving.loc[1981, "r"] == pytest.approx(rings.loc[1981:].corr(table["Jun"]))


@pytest.mark.parametrize("is_northern", [True, False])
def test_grid_gives_cell_response_and_field_correlation(tmp_path, is_northern):
    rng = np.random.default_rng(5)
    grid = make_climate_grid(rng, is_northern=is_northern)
    grid.to_netcdf(tmp_path / "grid.nc")
    summers = compute_season_mean(grid["tmp"], [6, 7, 8] if is_northern else [12, 1, 2])
    rings = (summers[:, 1, 2].to_series() + 0.1 * rng.normal(size=40)).rename("rwi")
    at = (12.3, float(grid.lat[1]))
    result = response(rings, tmp_path / "grid.nc", tmp_path / "out", at=at, moving=0)
    window = "jun-aug" if is_northern else "dec-feb"
    assert result.best.loc[0, ["variable", "window"]].tolist() == ["tmp", window]
    r, p, p_adjusted = read_named_bands(tmp_path / f"out/field_tmp_{window}.tif").values()
    expected = [[rings.corr(summers[:, i, j].to_series()) for j in range(5)] for i in range(4)]
    np.testing.assert_allclose(r, expected, atol=1e-5)
    assert p[1, 2] < 1e-6 and np.median(p) > 0.2
    assert np.argwhere(p_adjusted <= 0.05).tolist() == [[1, 2]]
    assert {"map.qgz", "report.html", "scores.csv"} <= {
        f.name for f in (tmp_path / "out").iterdir()
    }


def test_response_command_finds_true_window_of_sample(sample, tmp_path, cli):
    arguments = ["rings", "response", sample / "rings/cove.rwl", "-o", tmp_path]
    stdout = cli(*arguments, sample / "station.csv", "--span", "jan-sep", "--proxy", "res").out
    assert "falls with tmp in jun-aug" in stdout
    table = pd.read_csv(tmp_path / "response.csv").set_index(["variable", "window"])
    assert (
        len(table) == 90
        and (table["lower"] < table["r"]).all()
        and (table["r"] < table["upper"]).all()
    )
    grid = sample / "climate.nc"
    for extra, message in [
        ([grid], "--at LON,LAT"),
        ([grid, "--at", "36.6,-84.2"], "swapped"),
        ([sample / "truth_summer.csv"], "no months or days"),
        ([sample / "station.csv", "--period", "1850-1900"], "0 years in common"),
        ([sample / "station.csv", "--span", "juin"], "not a season"),
    ]:
        assert message in cli(*arguments, *extra, status=2).err


def test_several_series_require_proxy_option():
    table = make_monthly_table(np.random.default_rng(6))
    with pytest.raises(InputError, match="proxy="):
        response(table[["Jan", "Feb"]], table)


def test_daily_grid_and_monthly_files_give_true_window(tmp_path):
    import rioxarray  # noqa: F401
    import xarray as xr

    days = pd.date_range("1981", "1992-12-31")
    values = np.random.default_rng(7).normal(size=(len(days), 2, 2))
    grid = xr.DataArray(values, {"time": days, "y": [46.0, 45], "x": [1.0, 2]}, name="tg")
    grid = grid.rio.write_crs(4326)
    cell = grid[:, 1, 1].to_series()
    rings = cell[cell.index.month == 6].groupby(lambda day: day.year).mean().rename_axis("year")
    result = response(rings, grid, tmp_path / "out", at=(2, 45), lengths=30, resamples=99)
    assert result.best.loc[0, ["window", "r"]].tolist() == ["jun1-jun30", pytest.approx(1)]
    assert result.rasters["field_tg_jun1-jun30.tif"].statistics[0].maximum == pytest.approx(1)
    for month in grid.resample(time="MS").mean():
        month.rio.to_raster(tmp_path / f"tg_{str(month.time.values)[:7]}.tif")
    result = response(rings, f"{tmp_path}/tg_*.tif", at=(2, 45))
    assert result.best.loc[0, ["window", "r"]].tolist() == ["jun", pytest.approx(1)]


def test_constant_window_is_named(capsys):
    rng = np.random.default_rng(0)
    station = pd.DataFrame({"year": np.arange(360) // 12 + 1971, "month": np.arange(360) % 12 + 1})
    station["prec"] = np.where(station["month"] == 7, 0, rng.gamma(3, 20, 360))
    chronology = pd.DataFrame({"year": range(1971, 2001), "std": rng.normal(1, 0.2, 30)})
    response(chronology, station, lengths="1-2", resamples=99)
    assert '"prec" is the same in every year in pjul, jul,' in capsys.readouterr().err
