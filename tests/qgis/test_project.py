from dataclasses import replace

import geopandas
import numpy as np
import pytest
from rasterio.crs import CRS

from geoml.core.band import Band
from geoml.qgis.point_styles import create_graduated_renderer
from geoml.qgis.project import write_project
from geoml.qgis.samples_layer import write_styled_points
from helpers.report import (
    EAST_POINT,
    GRID,
    SPECIAL_CHARACTER_NAMES,
    WEST_POINT,
    write_styled_raster,
)

GRADIENT = np.linspace(10, 200, 20)
WEST_ONLY = np.arange(20) < 10
DARK, YELLOW = "#440154", "#fde725"


def test_moved_project_shows_the_map_under_its_overlay(qgis, tmp_path):
    directory = tmp_path / "first"
    applicability = [Band("dissimilarity"), Band("inside", "inside")]
    rasters = [
        write_styled_raster(
            directory / "prediction.tif", [Band(SPECIAL_CHARACTER_NAMES[0], units="m²")], [GRADIENT]
        ),
        write_styled_raster(directory / "applicability.tif", applicability, [GRADIENT, WEST_ONLY]),
        write_styled_raster(
            directory / "more/interval.tif", [Band("lower"), Band("upper")], [GRADIENT, 300]
        ),
    ]
    write_project(directory / "map.qgz", rasters)
    moved_directory = directory.rename(tmp_path / "déplacé & co")
    displayed = qgis(moved_directory / "map.qgz", [WEST_POINT, EAST_POINT])
    assert [(layer["group"], layer["name"], layer["visible"]) for layer in displayed["layers"]] == [
        ("Applicability", "outside applicability", True),
        ("More maps", "applicability: dissimilarity", False),
        ("interval", "lower", False),
        ("interval", "upper", False),
        ("Map", f"{SPECIAL_CHARACTER_NAMES[0]} (m²)", True),
    ]
    assert {layer["crs"] for layer in [displayed, *displayed["layers"]]} == {"EPSG:32633"}
    assert displayed["view"] == pytest.approx(GRID.bounds, abs=100)
    assert [layer["values"][1] for layer in displayed["layers"]] == [0, 200, 200, 300, 200]
    # 70% of #d9d9d9 over yellow.
    assert list(bytes.fromhex(displayed["rendered_colors"][1][1:])) == pytest.approx(
        [228, 221, 163], abs=2
    )
    assert displayed["rendered_colors"][0] == DARK


def test_years_follow_the_temporal_controller(qgis, tmp_path):
    bands = [Band(f"growth {year}", year=year) for year in (1999, 2000, 2001)]
    inside = [Band(f"inside {band.year}", "inside", year=band.year) for band in bands]
    rasters = [
        write_styled_raster(tmp_path / "growth.tif", bands, [1, 3, 3]),
        write_styled_raster(tmp_path / "applicability.tif", inside, [1, 1, 0]),
    ]
    write_project(tmp_path / "map.qgz", rasters)
    displayed = {
        year: qgis(tmp_path / "map.qgz", [WEST_POINT], year=year) for year in (1999, 2000, 2001)
    }
    assert displayed[1999]["years"] == [1999, 2001]
    assert [layer["year"] for layer in displayed[1999]["layers"]] == [1999, 2000, 2001] * 2
    assert (displayed[1999]["rendered_colors"], displayed[2000]["rendered_colors"]) == (
        [DARK],
        [YELLOW],
    )
    assert displayed[2001]["rendered_colors"][0] not in (DARK, YELLOW)


def test_crs_without_authority_code_is_preserved(qgis, tmp_path):
    grid = replace(GRID, crs=CRS.from_proj4("+proj=laea +lat_0=47 +lon_0=13 +ellps=GRS80"))
    write_project(
        tmp_path / "map.qgz",
        [write_styled_raster(tmp_path / "a.tif", [Band("a")], [GRADIENT], grid)],
    )
    displayed = qgis(tmp_path / "map.qgz", [EAST_POINT])
    assert "+proj=laea +lat_0=47 +lon_0=13" in displayed["layers"][0]["proj"]
    assert displayed["rendered_colors"] == [YELLOW]


def test_scenario_groups_depend_on_the_spec_and_not_on_the_file_name(qgis, tmp_path):
    scenarios = {"map": None, "scenario": None, "a": "dry", "b": "wet"}
    rasters = [
        write_styled_raster(tmp_path / f"{stem}.tif", [Band(stem)], [GRADIENT], scenario=scenario)
        for stem, scenario in scenarios.items()
    ]
    write_project(tmp_path / "map.qgz", rasters)
    groups = {layer["name"]: layer["group"] for layer in qgis(tmp_path / "map.qgz")["layers"]}
    assert groups == {"a": "Dry", "b": "Wet", "scenario": "More maps", "map": "Map"}


@pytest.mark.parametrize("longitudes", [[14.5], [14.5, 16.0]])
def test_project_without_rasters_shows_its_points(qgis, tmp_path, longitudes):
    geometry = geopandas.points_from_xy(longitudes, [46.0] * len(longitudes))
    points = geopandas.GeoDataFrame({"r": [0.5] * len(longitudes)}, geometry=geometry, crs=4326)
    styles = {"correlation": create_graduated_renderer("r", [0.1, 0.9], "value", 3)}
    write_styled_points(tmp_path / "sites.gpkg", points, styles, "sites")
    write_project(tmp_path / "map.qgz", [], tmp_path / "sites.gpkg")
    displayed = qgis(tmp_path / "map.qgz", [(14.5, 46.0)])
    assert [(layer["group"], layer["name"]) for layer in displayed["layers"]] == [
        ("Sites", "correlation")
    ]
    west, south, east, north = displayed["view"]
    assert west < min(longitudes) <= max(longitudes) < east
    assert south < 46 < north
    assert displayed["rendered_colors"] == displayed["layers"][0]["symbols"][:1]


@pytest.mark.parametrize("values", [[0.01, -0.02], [0.7, 0.9]])
def test_correlation_intervals_do_not_depend_on_the_values(values):
    renderer = create_graduated_renderer("r", values, "correlation", 3)
    bounds = [float(item.get("upper")) for item in renderer.iter("range")]
    assert bounds == [-0.6, -0.4, -0.2, 0.2, 0.4, 0.6, 1]
