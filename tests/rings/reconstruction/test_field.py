"""The errors, the regional mean, the NetCDF file and the search for a season, on a grid."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import geoml
from helpers.rings import (
    compute_season_mean,
    generate_red_noise,
    make_climate_grid,
    read_named_bands,
)


def reconstruct_grid(directory, grid, chronologies, lon, lat, **options):
    sites = pd.DataFrame({"site": list(chronologies), "lon": lon, "lat": lat})
    return geoml.rings.reconstruct(chronologies, grid, directory, sites=sites, **options)


def make_coherent_field(seed):
    """Return a grid from 1941, its Julys from 1901, and two chronologies that follow them."""
    rng = np.random.default_rng(seed)
    grid = make_climate_grid(rng, 1901, 100)["tmp"]
    grid = (grid + 2 * rng.normal(size=(1200, 1, 1))).assign_coords(lat=[75.0, 60, 45, 30])
    truth = compute_season_mean(grid, [7])
    signal = truth.mean(["lat", "lon"]).to_series()
    rings = {name: signal + rng.normal(size=100) for name in "ab"}
    rings["b"] = rings["b"].loc[1921:]
    return grid.sel(time=slice("1941", None)).assign_attrs(units="degC"), truth, rings


def test_regional_mean_and_netcdf_are_those_of_the_maps(tmp_path):
    grid, truth, rings = make_coherent_field(0)
    result = reconstruct_grid(
        tmp_path, grid, rings, 12, [60, 45], season="jul", reach="9000km", level=0.8
    )
    weights = np.cos(np.radians(truth.lat))
    regional = pd.read_csv(tmp_path / "regional_mean.csv", index_col="year")
    with xr.open_dataset(tmp_path / "reconstruction.nc") as dataset:
        for name in ("reconstruction", "rmse", "re", "ce", "first_year"):
            bands = list(read_named_bands(tmp_path / f"{name}.tif").values())
            np.testing.assert_array_equal(dataset[name].squeeze(), np.squeeze(bands))
        assert dataset["year"].values.tolist() == list(range(1901, 2001))
        assert dataset["reconstruction"].attrs["units"] == "degC"
        np.testing.assert_allclose(dataset["regional_mean"], regional["prediction"], atol=1e-4)
        expected = np.average(dataset["reconstruction"].mean("x"), axis=1, weights=weights)
    np.testing.assert_allclose(regional["prediction"], expected, atol=0.002)
    observed = truth.weighted(weights).mean(["lat", "lon"]).to_series().loc[1941:]
    np.testing.assert_allclose(regional["observed"].dropna(), observed, atol=0.005)
    widths = regional["upper"] - regional["lower"]
    np.testing.assert_allclose(widths, 2 * 1.2816 * regional["error"], rtol=1e-3)
    assert regional["error"][1920] > 1.1 * regional["error"][1921]
    assert result.verification["verification"].tolist() == ["1971-2000", "1941-1970"]
    assert (result.verification["ce"] > 0.7).all()


def test_regional_mean_keeps_its_level_when_cells_drop_out(tmp_path):
    grid, truth, rings = make_coherent_field(1)
    offsets = xr.DataArray([0, 0, 30, 30], {"lat": grid.lat})
    grid = (grid + offsets).rename("tmp")
    result = reconstruct_grid(tmp_path, grid, rings, 12, [68, 38], season="jul", reach="1200km")
    early = result.regional.loc[:1920]
    expected = (truth + offsets).weighted(np.cos(np.radians(truth.lat))).mean(["lat", "lon"])
    assert (early["area_fraction"] < 0.5).all() and (early["map_mean"] < 20).all()
    assert (early["prediction"] - expected[:20]).mean() == pytest.approx(0, abs=0.7)


def test_scaled_cells_have_the_variance_of_their_climate(tmp_path):
    grid, truth, rings = make_coherent_field(2)
    options = {"season": "jul", "reach": "9000km", "years": "1941-2000", "scale_variance": True}
    reconstruct_grid(tmp_path, grid, rings, 12, [60, 45], **options)
    maps = np.array(list(read_named_bands(tmp_path / "reconstruction.tif").values()))
    np.testing.assert_allclose(maps.std(axis=0), truth[40:].std("year"), rtol=1e-4)


def test_stated_errors_cover_autocorrelated_errors_at_any_sample_depth(tmp_path):
    """Each cell has its own climate and site, and so is an independent trial."""
    rng = np.random.default_rng(3)
    grid = make_climate_grid(rng, 1861, 140, shape=(6, 8))["tmp"]
    truth = compute_season_mean(grid, [7])
    cells = truth.stack(cell=["lat", "lon"])
    depth = np.repeat([2, 20], [60, 80])
    rings = {
        f"s{index}": pd.DataFrame({"std": values, "depth": depth}, truth.indexes["year"])
        for index, values in enumerate(
            series + np.sqrt(0.2 + 2.5 / depth) * generate_red_noise(rng, 140, 0.6)
            for series in cells.values.T
        )
    }
    options = {"season": "jul", "reach": "30km", "min_depth": 1, "years": "1861-1950"}
    grid = grid.sel(time=slice("1951", None))
    result = reconstruct_grid(tmp_path, grid, rings, cells.lon, cells.lat, **options)
    with xr.open_dataset(tmp_path / "reconstruction.nc") as dataset:
        z_scores = np.abs(dataset["reconstruction"] - truth.values[:90]) / dataset["rmse"]
    assert result.skillful_cell_count == 48
    assert 0.86 < (z_scores < 1.645).mean() < 0.94
    assert 0.86 < (z_scores[:60] < 1.645).mean() < 0.94
    # The cells' errors are independent here, so that of their mean is √48 times smaller.
    cell_errors = np.array(list(read_named_bands(tmp_path / "rmse.tif").values()))
    expected = np.sqrt((cell_errors**2).mean(axis=(1, 2)) / 48)
    np.testing.assert_allclose(result.regional["error"], expected, rtol=0.3)


@pytest.mark.parametrize("has_signal", [True, False])
def test_search_on_a_grid_has_skill_only_with_a_signal(tmp_path, has_signal):
    rng = np.random.default_rng(4)
    grid = make_climate_grid(rng, 1941, 60)["tmp"] + 5 * rng.normal(size=(720, 1, 1))
    # A ring follows the autumn of the year before.
    signal = compute_season_mean(grid, [9, 10])[:, 1, 1].to_series().shift().dropna()
    rings = {name: has_signal * signal + rng.normal(size=59) for name in "ab"}
    result = reconstruct_grid(tmp_path, grid.rename("tmp"), rings, [11, 13], 44, season="search")
    assert result.has_skill == has_signal == result.regional["prediction"].notna().any()
    if has_signal:
        assert result.season == "psep-poct" and result.regional.index[0] == 1941
        assert result.regional["prediction"].corr(result.regional["observed"]) > 0.9
    else:
        assert result.verification["re"].mean() < 0 and result.skillful_cell_count == 0
