import json
import shutil

import numpy as np
import pandas as pd
import pytest

import geoml
from geoml.errors import InputError
from helpers.rings import compute_season_mean, make_climate_grid, read_named_bands

CELLS = {"a": (0, 0), "b": (1, 3), "c": (2, 1), "d": (3, 4)}


def make_network(directory, is_northern=True):
    """Create four sites whose index is 1 - 0.2 × their summer temperature anomaly."""
    grid = make_climate_grid(np.random.default_rng(0), year_count=21, is_northern=is_northern)
    grid.to_netcdf(directory / "grid.nc")
    summers = compute_season_mean(grid["tmp"], [6, 7, 8] if is_northern else [12, 1, 2])
    summers = summers[1:] if is_northern else summers[:-1]
    truth = 1 - 0.2 * (summers - summers.mean("year"))
    rings = pd.DataFrame({site: truth[:, i, j].to_series() for site, (i, j) in CELLS.items()})
    locations = [(site, float(grid.lon[j]), float(grid.lat[i])) for site, (i, j) in CELLS.items()]
    sites = pd.DataFrame(locations, columns=["site", "lon", "lat"]).assign(
        species=["oak", "pine"] * 2
    )
    return rings, sites, grid, truth.to_numpy()


def read_band_array(path):
    return np.array(list(read_named_bands(path).values()))


@pytest.mark.parametrize("is_northern", [True, False])
def test_yearly_and_period_maps_match_true_index(tmp_path, is_northern):
    rings, sites, _, truth = make_network(tmp_path, is_northern)
    rings[["b", "d"]] += 0.1
    result = geoml.rings.growth(
        rings, tmp_path / "grid.nc", tmp_path / "out", sites=sites, model="linear", species="Pine"
    )
    assert result.validation.folds.scheme == "site-years:3x3"
    assert [band.year for band in result.rasters["prediction.tif"].bands] == list(range(1962, 1982))
    np.testing.assert_allclose(
        read_band_array(tmp_path / "out/prediction.tif"), truth + 0.1, atol=1e-4
    )
    early, late = truth[:10].mean(axis=0), truth[10:].mean(axis=0)
    np.testing.assert_allclose(
        read_band_array(tmp_path / "out/period_means.tif") - 0.1, [early, late], atol=1e-4
    )
    np.testing.assert_allclose(
        read_band_array(tmp_path / "out/period_change.tif"), [late - early], atol=1e-4
    )
    assert len(result.rasters["applicability.tif"].bands) == 40


@pytest.mark.parametrize("kind", ["same years", "later years", "model run"])
def test_scenario_one_degree_warmer_gives_expected_change(tmp_path, kind):
    import xarray as xr

    rings, sites, grid, _ = make_network(tmp_path)
    future = grid[["tmp"]] + 1
    if kind != "same years":
        future["time"] = pd.date_range("1982", periods=grid.sizes["time"], freq="MS")
    if kind == "model run":  # a constant bias of 3° must not count as change
        future = xr.concat([grid[["tmp"]], future], "time") + 3
    future["tmp"] = (future["tmp"] + 273.15).assign_attrs(units="K")
    future.to_netcdf(tmp_path / "future.nc")
    scenario_period = "1962-1981" if kind == "same years" else "1983-2002"
    geoml.rings.growth(
        rings[["a"]],
        f"{tmp_path}/grid.nc:tmp",
        tmp_path / "out",
        at=sites.loc[0, ["lon", "lat"]].tolist(),
        seasons="jun-aug",
        model="linear",
        scenario=tmp_path / "future.nc",
        periods=["1962-1981", scenario_period],
        bias_correction="auto" if kind == "model run" else "none",
    )
    change = read_named_bands(tmp_path / "out/change.tif")[f"rwi {scenario_period} less 1962-1981"]
    np.testing.assert_allclose(change, -0.2, atol=1e-4)
    inside = [
        read_band_array(tmp_path / f"out/{name}_inside.tif")[-1].mean()
        for name in ("period", "scenario")
    ]
    assert inside[1] < inside[0] - 0.2


def write_cyclic_climate(path, first_year, last_year, offset=0.0, factor=1.0, warming=0.0):
    """Write a repeated 10-year cycle, with `warming` after 2020, and return the true index."""
    import xarray as xr

    rng = np.random.default_rng(0)
    years = np.arange(first_year, last_year + 1)
    temperature = 10 + rng.normal(size=(10, 12))[years % 10] + warming * (years[:, None] > 2020)
    rain = rng.gamma(8, 10, (10, 12))[years % 10]
    variables = {
        name: (("time", "lat", "lon"), values.reshape(-1, 1, 1) * np.ones((2, 2)), {"units": units})
        for name, values, units in [
            ("tmp", temperature + offset, "degC"),
            ("pre", rain * factor, "mm"),
        ]
    }
    time = pd.date_range(str(first_year), periods=12 * len(years), freq="MS")
    xr.Dataset(variables, {"time": time, "lat": [45.0, 46], "lon": [10.0, 11]}).to_netcdf(path)
    return pd.Series(0.1 * temperature[:, 6] + 0.002 * rain[:, 6], pd.Index(years, name="year"))


def run_scenario(directory, scenario, **options):
    index = write_cyclic_climate(directory / "observed.nc", 1971, 2010).rename("std")
    options |= {"at": (11, 46), "seasons": "jul", "model": "linear", "folds": "years:3"}
    return geoml.rings.growth(
        index, directory / "observed.nc", directory / "out", scenario=scenario, **options
    )


def test_biased_run_with_partial_overlap_gives_true_index(tmp_path):
    expected = write_cyclic_climate(tmp_path / "run.nc", 1991, 2050, offset=3, factor=2, warming=1)
    result = run_scenario(tmp_path, tmp_path / "run.nc", years="2001-2010", applicability=False)
    assert len(read_band_array(tmp_path / "out/prediction.tif")) == 10
    actual = read_band_array(tmp_path / "out/scenario.tif")[:, 0, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_allclose(read_band_array(tmp_path / "out/change.tif"), 0.1, atol=1e-4)
    is_out_of_range = read_band_array(tmp_path / "out/scenario_out_of_range.tif") > 0
    assert is_out_of_range[30:].any()
    assert result.scenario_out_of_range_fraction == pytest.approx(is_out_of_range.mean())
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert "beyond the range" in report
    assert "lies in novel climate" not in report  # it would repeat that fraction


def test_ensemble_of_biased_runs_gives_true_change(tmp_path):
    for member, offset, factor, warming in [("a", 3, 2, 1), ("b", -2, 0.5, 3)]:
        write_cyclic_climate(tmp_path / f"{member}_high.nc", 1991, 2050, offset, factor, warming)
    run_scenario(tmp_path, None, scenarios=tmp_path / "{gcm}_{ssp}.nc", applicability=False)
    # The index rises by 0.1 per degree.
    for name, expected in {"change": 0.2, "sd": 0.1 * np.sqrt(2), "agreement": 1}.items():
        actual = read_band_array(tmp_path / f"out/scenarios/high/{name}.tif")
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    with pytest.raises(InputError, match=r'Member "a" of scenario "high".*all of 2071-2100'):
        run_scenario(
            tmp_path, None, scenarios=tmp_path / "{gcm}_{ssp}.nc", scenario_period="2071-2100"
        )


@pytest.mark.parametrize(
    ("years", "message"),
    [
        ((1992, 2050), "shares 19 years.*bias_correction="),
        ((2031, 2050), "shares 0 years.*bias_correction="),
        ((1981, 2010), "a bias or the intended change"),
    ],
)
def test_scenario_with_unknown_bias_raises(tmp_path, years, message):
    write_cyclic_climate(tmp_path / "run.nc", *years)
    with pytest.raises(InputError, match=message):
        run_scenario(tmp_path, tmp_path / "run.nc")


def test_repeated_scenario_raises(sample, tmp_path, cli):
    inputs = [sample / "rings", sample / "climate.nc", "--sites", sample / "ring_sites.csv"]
    scenario = ["--scenario", sample / "climate_2070.nc"]
    result = cli("rings", "growth", *inputs, *scenario, *scenario, "-o", tmp_path / "out", status=2)
    assert "one source for each variable" in " ".join(result.err.split())


def test_growth_command_matches_table_prediction_and_predict_command(sample, tmp_path, cli):
    climate, output_directory = sample / "climate.nc", tmp_path / "out"
    arguments = ["--sites", sample / "ring_sites.csv", "--param", "trees=20", "--folds", "years:3"]
    cli(
        "rings",
        "growth",
        sample / "rings",
        climate,
        *arguments,
        "--years",
        "2001-2020",
        "--no-applicability",
        "-o",
        output_directory,
    )
    scores = pd.read_csv(output_directory / "scores.csv").query(
        "model == 'hybrid' and metric == 'r'"
    )
    assert scores["value"].item() > 0.6
    assert_map_matches_table_prediction(output_directory, 8 * 20)
    cli(
        "predict",
        output_directory / "model.geoml",
        climate,
        "--years",
        "2001-2020",
        "-o",
        tmp_path / "again.tif",
    )
    np.testing.assert_array_equal(
        read_band_array(tmp_path / "again.tif"),
        read_band_array(output_directory / "prediction.tif"),
    )


def assert_map_matches_table_prediction(directory, row_count):
    import rasterio

    table = geoml.predict(directory / "model.geoml", directory / "site_years.csv")
    with rasterio.open(directory / "prediction.tif") as raster:
        years = [int(name.split()[-1]) for name in raster.descriptions]
        table = table[table["year"].isin(years)]
        cells = np.array(list(raster.sample(table[["x", "y"]].to_numpy())))
    assert len(table) == row_count
    mapped_values = cells[np.arange(row_count), np.searchsorted(years, table["year"])]
    np.testing.assert_allclose(mapped_values, table["prediction"], atol=1e-5)


def test_iberian_network_matches_reference_predictors_and_has_skill(reference, tmp_path):
    directory = reference / "dendro/iberia"
    result = geoml.rings.growth(
        directory / "chronologies.csv",
        next(directory.glob("*.nc")),
        tmp_path,
        sites=directory / "sites.csv",
        folds="years",
    )
    assert result.validation.folds.scheme == "years" and result.validation.score("r") >= 0.41
    assert [band.year for band in result.rasters["prediction.tif"].bands] == list(range(1982, 2011))
    assert_map_matches_table_prediction(tmp_path, 962)
    expected = pd.read_csv(reference / "dendro/tables/iberia_site_years.csv")
    merged = expected.merge(pd.read_csv(tmp_path / "site_years.csv"), on=["site", "year"])
    merged = merged[
        merged["site"] != "spai053"
    ]  # on a corner of four cells, where conventions differ
    for expected_column, actual_column in [
        ("tmp_pSON", "tmp_psep_pnov"),
        ("pre_DJF", "pre_dec_feb"),
        ("rwi_x", "rwi_y"),
    ]:
        np.testing.assert_allclose(merged[actual_column], merged[expected_column], atol=1e-3)


def test_noise_shared_between_sites_has_no_skill(tmp_path):
    rings, sites, _, _ = make_network(tmp_path)
    rng = np.random.default_rng(1)
    rings[:] = 1 + 0.2 * rng.normal(size=(20, 1)) + 0.02 * rng.normal(size=(20, 4))
    sites[["lon", "lat"]] = sites.loc[0, ["lon", "lat"]].tolist()
    result = geoml.rings.growth(
        rings, tmp_path / "grid.nc", tmp_path / "out", sites=sites, param={"trees": 20}
    )
    assert not result.validation.has_skill


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"species": "fir"}, "oak, pine"),
        ({"periods": "1900-1930"}, "mapped years are 1962-1981"),
        ({"period": "1962-1965"}, "share 4 years"),
        ({"sites": pd.DataFrame({"site": ["x", "y"], "lon": 11, "lat": 45})}, "no row for a"),
        ({"sites": pd.DataFrame({"site": ["a", "b"], "lon": 11, "lat": [45, -45]})}, "equator"),
    ],
)
def test_invalid_options_raise_and_write_nothing(tmp_path, options, message):
    rings, sites, _, _ = make_network(tmp_path)
    chronologies = {site: rings[site] for site in rings}
    with pytest.raises(InputError, match=message):
        geoml.rings.growth(
            chronologies, tmp_path / "grid.nc", tmp_path / "out", **{"sites": sites} | options
        )
    assert not (tmp_path / "out").exists()


def test_rasters_are_identified_by_kind_and_scenario(tmp_path):
    rings, sites, grid, _ = make_network(tmp_path)
    (grid + 1).to_netcdf(tmp_path / "future.nc")
    result = geoml.rings.growth(
        rings,
        tmp_path / "grid.nc",
        tmp_path / "out",
        sites=sites,
        model="linear",
        scenario=tmp_path / "future.nc",
        bias_correction="none",
    )
    assert {name: (raster.kind, raster.scenario) for name, raster in result.rasters.items()} == {
        "prediction.tif": ("prediction", None),
        "applicability.tif": ("applicability", None),
        "out_of_range.tif": ("out_of_range", None),
        "period_means.tif": ("period_means", None),
        "period_inside.tif": ("period_inside", None),
        "scenario.tif": ("prediction", "scenario"),
        "scenario_applicability.tif": ("applicability", "scenario"),
        "scenario_out_of_range.tif": ("out_of_range", "scenario"),
        "scenario_means.tif": ("period_means", "scenario"),
        "scenario_inside.tif": ("period_inside", "scenario"),
        "change.tif": ("change", "scenario"),
        "mess.tif": ("mess", None),
        "most_dissimilar.tif": ("most_dissimilar", None),
        "scenario_mess.tif": ("mess", "scenario"),
        "scenario_most_dissimilar.tif": ("most_dissimilar", "scenario"),
    }


def test_run_file_repeats_the_run_after_a_move(tmp_path, cli):
    directory = tmp_path / "first"
    (directory / "rings").mkdir(parents=True)
    rings, sites, grid, _ = make_network(directory)
    for site in rings:
        rings[site].rename("std").to_csv(directory / f"rings/{site}.csv")
    sites.to_csv(directory / "sites.csv", index=False)
    (grid + 1).rename(tmp="tas").to_netcdf(directory / "future.nc")
    geoml.rings.growth(
        str(directory / "rings/*.csv"),
        f"{directory}/grid.nc:tmp",
        directory / "out",
        sites=directory / "sites.csv",
        model="linear",
        periods="1962-1970,1971-1981",
        scenario=f"tmp={directory}/future.nc:tas",
        bias_correction="none",
        folds="years:2",
        applicability=False,
    )
    report = (directory / "out/report.html").read_text("utf-8")
    assert "<title>Tree growth, 1962–1981: ring-width index</title>" in report
    expected = (directory / "out/change.tif").read_bytes()
    (directory / "out/change.tif").unlink()
    shutil.copytree(directory, tmp_path / "second [copy]")
    (directory / "sites.csv").unlink()
    shutil.rmtree(directory / "rings")
    cli("run", tmp_path / "second [copy]/out/run.toml")
    assert (tmp_path / "second [copy]/out/change.tif").read_bytes() == expected


@pytest.mark.parametrize("target", ["rwi", "bai"])
def test_json_names_misdated_series(tmp_path, cli, target):
    _, sites, grid, _ = make_network(tmp_path)
    rng = np.random.default_rng(0)
    signal = rng.normal(size=121)
    widths = pd.DataFrame(
        {
            f"T{i}": np.exp(0.3 * signal[int(i == 0) :][:120] + 0.1 * rng.normal(size=120))
            for i in range(8)
        },
        pd.Index(np.arange(-119, 1) + int(grid.time.dt.year.max()), name="year"),
    )
    geoml.rings.read(widths, tmp_path / "cove.rwl")
    inputs = [tmp_path / "cove.rwl", tmp_path / "grid.nc", f"--at={sites.lon[0]},{sites.lat[0]}"]
    options = ["--target", target, "--model", "linear", "--json", "-o", tmp_path / "out"]
    payload = json.loads(cli("rings", "growth", *inputs, *options).out)
    assert payload["misdated_series"] == {"cove": {"T0": "shift by +1 year"}}
