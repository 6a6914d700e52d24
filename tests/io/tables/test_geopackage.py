import sqlite3
from contextlib import closing

import geopandas as gpd
import pyogrio
import shapely

from geoml.io.tables.geopackage import write_layer


def test_other_layers_are_retained_at_a_path_with_uri_characters(tmp_path):
    path = tmp_path / "José #1 %41" / "plots.gpkg"
    path.parent.mkdir()
    features = gpd.GeoDataFrame(geometry=[shapely.Point(1, 2)], crs=4326)
    features.to_file(path, layer="other")
    write_layer(features, path)
    assert sorted(pyogrio.list_layers(path)[:, 0]) == ["other", "plots"]


def test_new_file_has_a_version_that_old_qgis_supports(tmp_path):
    write_layer(gpd.GeoDataFrame(geometry=[shapely.Point(1, 2)], crs=4326), tmp_path / "a.gpkg")
    with closing(sqlite3.connect(tmp_path / "a.gpkg")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (10300,)
