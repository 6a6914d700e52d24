import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from geoml.errors import InputError
from geoml.rings.workflows.response import response
from helpers.rings import compute_season_mean, make_climate_grid, make_monthly_table


@pytest.fixture(scope="module")
def network():
    """Three sites that follow their cell's summer, one of noise, one outside and one too short."""
    rng = np.random.default_rng(0)
    grid = make_climate_grid(rng)
    summers = compute_season_mean(grid["tmp"], [6, 7, 8])
    names = ["a", "b", "c", "noise", "outside", "short"]
    rings = pd.DataFrame(0.2 * rng.normal(size=(40, 6)), summers["year"].to_index(), names)
    for index, name in enumerate(names[:3]):
        rings[name] += summers[:, index, index].to_series()
    rings.loc[:1995, "short"] = np.nan
    offsets = np.array([0, 1, 2, 3, 20, 0])
    return rings, grid, pd.DataFrame({"site": names, "lon": 10.5 + offsets, "lat": 45.5 - offsets})


def test_network_equals_single_sites_and_writes_a_site_map(network, tmp_path, capsys):
    rings, grid, sites = network
    options = {"sites": sites, "span": "apr-sep", "partial": "pre", "response_function": "jun-aug"}
    result = response(rings, grid, tmp_path, **options)
    assert "left out: outside, short." in capsys.readouterr().err
    single = response(rings, grid, site="b", **options)
    for name in ("table", "best", "moving", "response_function"):
        rows = getattr(result, name).query("site == 'b'").drop(columns="site")
        pd.testing.assert_frame_equal(rows.reset_index(drop=True), getattr(single, name))
    assert result.common_windows.loc[0, ["variable", "window"]].tolist() == ["tmp", "jun-aug"]
    assert repr(result).startswith("3 of 4 sites have a significant window")
    layer = gpd.read_file(tmp_path / "sites.gpkg", layer="sites").set_index("site")
    assert layer.geometry.x.to_dict() == {"a": 10.5, "b": 11.5, "c": 12.5, "noise": 13.5}
    assert layer.loc["b", "r_tmp"] == pytest.approx(single.best.loc[0, "r"])
    np.testing.assert_allclose(layer["p_fdr"].iloc[:3], 0.001 * 4 / 3)
    assert b"./sites.gpkg|layername=sites" in zipfile.ZipFile(tmp_path / "map.qgz").read("map.qgs")


def test_network_reports_an_error_that_all_sites_share(network):
    rings, grid, sites = network
    with pytest.raises(InputError, match="0 years in common"):
        response(rings, grid, sites=sites, period="1800-1850")
    with pytest.raises(InputError, match="maps one chronology"):
        response(rings, grid, sites=sites, field="jul")


def test_network_with_a_station_needs_no_locations(tmp_path):
    table = make_monthly_table(np.random.default_rng(1))
    rings = {"early": table["May"], "late": -table["Aug"]}
    result = response(rings, {"tmp": table}, tmp_path, lengths=1, resamples=99)
    assert result.sites["window"].to_dict() == {"early": "may", "late": "aug"}
    assert pd.read_csv(tmp_path / "site_responses.csv")["r"].tolist() == pytest.approx([1, -1])
    assert not (tmp_path / "sites.gpkg").exists()
