"""The samples as a GeoPackage, with QGIS styles that show the out-of-fold errors."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import Element, fromstring

import numpy as np
import pandas as pd
from rasterio.crs import CRS

from geoml.io.styles.qml import QGIS_VERSION, create_xml_element, serialize_xml
from geoml.io.tables.geopackage import translate_write_errors
from geoml.qgis.point_styles import create_sample_styles
from geoml.report.text.out_of_fold import create_out_of_fold_table, get_observed_values
from geoml.samples.training_data import TrainingData
from geoml.utils.filesystem import PathLike, write_atomically

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from geoml.validation.result import Validation

YEAR_FIELD = "year"
"""The field that links a point to the temporal controller, in a project with years."""


class LayerStyle(NamedTuple):
    """A style that is stored in a GeoPackage, with the properties of its layer."""

    name: str
    layer_name: str
    crs: CRS
    renderer: Element
    has_year_field: bool


def write_samples_layer(path: PathLike, source: "Validation | TrainingData") -> None:
    """Write each sample with its out-of-fold prediction, fold, input columns and predictors.

    An input column that has the name of a result column is written with the suffix "_2".

    Parameters
    ----------
    path : path-like
        The ``.gpkg`` file.
    source : Validation or TrainingData
        The samples. Training data provide observed values but no predictions or folds.

    Raises
    ------
    ValueError
        If the samples have no coordinates.
    """
    import geopandas

    if isinstance(source, TrainingData):
        data = source
        results = pd.DataFrame({"observed": get_observed_values(data)})
    else:
        data = source.data
        results = create_out_of_fold_table(source)
    if data.xy is None:
        raise ValueError("The samples must have coordinates to be written as points, got xy=None.")
    inputs = pd.DataFrame(data.flagged_table).select_dtypes(exclude="geometry")
    if data.years is not None:
        results[YEAR_FIELD] = data.years
        if np.array_equal(inputs.get(YEAR_FIELD, ()), data.years):
            inputs = inputs.drop(columns=YEAR_FIELD)
    predictors = data.X.drop(columns=inputs.columns, errors="ignore")
    parts = [part.reset_index(drop=True) for part in (results, inputs, predictors)]
    table = pd.concat(parts, axis=1)
    table.columns = _make_unique_field_names(table.columns)
    for name, dtype in table.dtypes.items():
        if dtype.kind not in "biufM":  # neither Boolean, numeric nor datetime
            table[name] = table[name].astype("str")
    points = geopandas.GeoDataFrame(
        table, geometry=geopandas.points_from_xy(*data.xy.T), crs=data.crs
    )
    write_styled_points(path, points, create_sample_styles(results, data))


def write_styled_points(
    path: PathLike,
    points: "GeoDataFrame",
    styles: Mapping[str, Element],
    layer_name: str = "samples",
) -> None:
    """Write points and their QGIS styles to a GeoPackage.

    Parameters
    ----------
    path : path-like
    points : GeoDataFrame
    styles : mapping
        Renderers by style name. The first is the default.
    layer_name : str
    """
    import pyogrio

    style_rows = [
        {
            "f_table_name": layer_name,
            "f_geometry_column": "geom",
            "styleName": name,
            "styleQML": serialize_xml(
                create_xml_element("qgis", renderer, version=QGIS_VERSION)
            ).decode(),
            "useAsDefault": index == 0,
            **dict.fromkeys(["f_table_catalog", "f_table_schema", "styleSLD", "description"], ""),
            **dict.fromkeys(["owner", "ui", "update_time"], ""),
        }
        for index, (name, renderer) in enumerate(styles.items())
    ]
    with write_atomically(path) as temporary_path, translate_write_errors():
        # The GDAL of QGIS 3.22 warns about any later GeoPackage version.
        pyogrio.write_dataframe(
            points, temporary_path, layer=layer_name, driver="GPKG", VERSION="1.3"
        )
        pyogrio.write_dataframe(
            pd.DataFrame(style_rows), temporary_path, layer="layer_styles", driver="GPKG"
        )


def read_layer_styles(path: Path) -> Iterator[LayerStyle]:
    """Yield the styles in the GeoPackage `path`, in the order in which they were written."""
    import pyogrio

    query = "SELECT f_table_name, styleName, styleQML FROM layer_styles ORDER BY rowid"
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute(query).fetchall()
    for layer_name, style_name, qml in rows:
        layer_info = pyogrio.read_info(path, layer=layer_name)
        yield LayerStyle(
            name=style_name,
            layer_name=layer_name,
            crs=CRS.from_user_input(layer_info["crs"]),
            renderer=fromstring(qml)[0],
            has_year_field=YEAR_FIELD in layer_info["fields"],
        )


def _make_unique_field_names(columns: pd.Index) -> list[str]:
    """Return names that differ, ignoring case, from each other and from the reserved names."""
    names = []
    used_names = {"fid", "geom", "geometry"}
    for column in columns:
        name = base_name = str(column).strip() or "unnamed"
        suffix = 1
        while name.casefold() in used_names:
            suffix += 1
            name = f"{base_name}_{suffix}"
        used_names.add(name.casefold())
        names.append(name)
    return names
