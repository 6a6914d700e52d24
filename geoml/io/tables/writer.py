"""Append columns to a user's table, and write it as CSV, GeoPackage or GPX."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from geoml.errors import InputError, format_option
from geoml.io.tables.geopackage import translate_write_errors, write_layer
from geoml.utils.filesystem import PathLike, write_atomically, write_csv

if TYPE_CHECKING:
    import geopandas as gpd


def check_table_suffix(path: PathLike) -> None:
    """Check, before any computation, that `write_table` supports an output path.

    Parameters
    ----------
    path : path-like
        The output file.

    Raises
    ------
    InputError
        If the suffix is neither ``.csv`` nor ``.gpkg``.
    """
    if Path(path).suffix.lower() not in (".csv", ".gpkg"):
        raise InputError(
            f"{format_option('output')} must end in .csv or .gpkg for a table, got {path}."
        )


def make_unique_column_names(table: pd.DataFrame, names: Sequence[str]) -> dict[str, str]:
    """Choose names for new columns that differ, ignoring case, from those of a table.

    Parameters
    ----------
    table : pandas.DataFrame
        The table that the columns will be added to.
    names : sequence of str
        The requested names.

    Returns
    -------
    dict of str to str
        Each requested name mapped to itself or, if it is in use, to itself with a suffix such as
        ``_2``.
    """
    used_names = {str(column).casefold() for column in table.columns}
    unique_names = {}
    for name in names:
        candidate = name
        suffix = 1
        while candidate.casefold() in used_names or (candidate != name and candidate in names):
            suffix += 1
            candidate = f"{name}_{suffix}"
        used_names.add(candidate.casefold())
        unique_names[name] = candidate
    return unique_names


def append_columns(table: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Append columns to a copy of a table, without replacing an existing column.

    Parameters
    ----------
    table : pandas.DataFrame
        The table, with n_rows rows.
    columns : mapping of str to array-like of shape (n_rows,)
        The new columns. A name that is in use gets a suffix from `make_unique_column_names`.

    Returns
    -------
    pandas.DataFrame
        The columns of `table`, followed by the new ones.
    """
    names = make_unique_column_names(table, list(columns))
    return table.assign(**{names[name]: values for name, values in columns.items()})


def write_table(
    table: pd.DataFrame, path: PathLike, geometries: "gpd.GeoSeries | None" = None
) -> None:
    """Write a table atomically as CSV, or as a layer of a GeoPackage whose other layers stay.

    Parameters
    ----------
    table : pandas.DataFrame
        The table. In CSV, its geometry columns are written as WKT.
    path : path-like
        The output file, whose suffix selects the format.
    geometries : geopandas.GeoSeries, optional
        A geometry per row, used for a GeoPackage if `table` has no geometry column with a CRS.

    Raises
    ------
    InputError
        If the suffix is not supported, or a GeoPackage would have no geometries.
    """
    check_table_suffix(path)
    geometry_columns = [name for name, dtype in table.dtypes.items() if dtype.name == "geometry"]
    if Path(path).suffix.lower() == ".csv":
        wkt = {name: _format_wkt(table[name]) for name in geometry_columns}
        write_csv(pd.DataFrame(table).assign(**wkt), path)
        return
    import geopandas as gpd

    if geometry_columns and table[geometry_columns[0]].crs:
        geometries = table[geometry_columns[0]]
    if geometries is None:
        raise InputError(f"{path}: the samples have no coordinates to store. Write a .csv file.")
    fields = pd.DataFrame(table).drop(columns=geometry_columns)
    # GeoPackage field names are case-insensitive, and the format reserves two fields.
    fields = fields.rename(columns=make_unique_column_names(pd.DataFrame(), list(fields.columns)))
    reserved = make_unique_column_names(fields, ["fid", "geom", "geometry"])
    features = gpd.GeoDataFrame(
        fields.assign(**{reserved["geometry"]: geometries}), geometry=reserved["geometry"]
    )
    write_layer(features, path, FID=reserved["fid"], GEOMETRY_NAME=reserved["geom"])


def _format_wkt(geometries: pd.Series) -> Any:
    import shapely

    return shapely.to_wkt(geometries.to_numpy(), -1)


def write_waypoints(waypoints: pd.DataFrame, path: PathLike) -> None:
    """Write GPX waypoints atomically.

    Parameters
    ----------
    waypoints : pandas.DataFrame
        The columns ``lon`` and ``lat`` in WGS 84 degrees, and GPX fields such as ``name``.
    path : path-like
        The output file.
    """
    import geopandas as gpd

    points = gpd.points_from_xy(waypoints["lon"], waypoints["lat"])
    features = gpd.GeoDataFrame(waypoints.drop(columns=["lon", "lat"]), geometry=points, crs=4326)
    with write_atomically(path) as temporary_path, translate_write_errors():
        features.to_file(temporary_path, driver="GPX", layer="waypoints")
