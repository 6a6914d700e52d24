"""The vector file reader for layers, masks, zones and samples."""

import operator
import os
import warnings
import zipfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoml.config.groups.encoding import get_encoding
from geoml.config.source_syntax import (
    Condition,
    FileSource,
    is_remote_path,
    parse_file_source,
    redact_credentials,
)
from geoml.errors import InputError, format_list, format_suggestion
from geoml.io.vector_integrity import check_shapefile_sizes, restore_skipped_features

if TYPE_CHECKING:
    import geopandas as gpd
    import pandas as pd

_PARQUET_SUFFIXES = (".parquet", ".geoparquet")
VECTOR_SUFFIXES = (
    *(".gpkg", ".shp", ".geojson", ".json", ".fgb", ".gml", ".kml", ".kmz", ".gpx", ".gdb"),
    *(".sqlite", ".tab", ".zip", *_PARQUET_SUFFIXES),
)
_ORDERING_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def read_vector(source: Any, *, require_crs: bool = True) -> "gpd.GeoDataFrame":
    """Read the features of a vector file, and repair invalid geometries.

    Parameters
    ----------
    source : str, path, FileSource or GeoDataFrame
        ``file.gpkg:roads`` selects one of several layers, and ``file.gpkg[class=primary]`` filters
        the features. A GeoDataFrame is copied.
    require_crs : bool
        Whether a missing CRS is an error.

    Returns
    -------
    GeoDataFrame

    Raises
    ------
    InputError
        If the file cannot be read, or the selection matches nothing.
    """
    if not isinstance(source, str | os.PathLike | FileSource):
        return _validate_features(source.copy(), "The GeoDataFrame", require_crs)
    file = source if isinstance(source, FileSource) else parse_file_source(os.fspath(source))
    frame, remaining_parts = read_features(file, require_crs=require_crs)
    if remaining_parts:
        name = remaining_parts[0]
        suggestion = format_suggestion(name, _list_vector_layers(file))
        raise InputError(f'{file.name} has no layer "{name}". {suggestion}')
    return frame


def read_features(
    file: FileSource, *, require_crs: bool = True, frame: "gpd.GeoDataFrame | None" = None
) -> tuple["gpd.GeoDataFrame", tuple[str, ...]]:
    """Read the features that a source selects, allowing parts that name a field.

    Parameters
    ----------
    file : FileSource
    require_crs : bool
        Whether a missing CRS is an error.
    frame : GeoDataFrame, optional
        Features to filter instead of those at ``file.path``.

    Returns
    -------
    frame : GeoDataFrame
    remaining_parts : tuple of str
        The parts of `file` after the name of the vector layer, if any.
    """
    frame, remaining_parts = _read_file(file) if frame is None else (frame, file.parts)
    if crs := file.get_setting("crs"):
        from geoml.core.geodesy import parse_crs  # imports rasterio

        frame = frame.set_crs(parse_crs(crs).wkt, allow_override=True)
    for condition in file.drop_conditions("crs", "nodata", "units").conditions:
        values = frame[find_field(frame, condition.key, file)]
        frame = frame[_evaluate_condition(values, condition, file)]
    frame = frame.reset_index(drop=True)
    return _validate_features(frame, redact_credentials(file.path), require_crs), remaining_parts


def list_fields(frame: "gpd.GeoDataFrame") -> list[str]:
    """List the attribute fields.

    Parameters
    ----------
    frame : GeoDataFrame

    Returns
    -------
    list of str
        The names of all columns except the geometry.
    """
    return [field for field in frame.columns if field != frame.geometry.name]


def find_field(frame: "gpd.GeoDataFrame", name: str, file: FileSource) -> str:
    """Find a field by name, ignoring case.

    Parameters
    ----------
    frame : GeoDataFrame
    name : str
    file : FileSource
        The source to name in an error.

    Returns
    -------
    str
        The name as `frame` spells it.

    Raises
    ------
    InputError
        If there is no such field.
    """
    fields = list_fields(frame)
    if (field := _match_name(name, fields)) is None:
        suggestion = format_suggestion(name, fields) if fields else "It has no fields at all."
        raise InputError(f'{redact_credentials(file.path)} has no field "{name}". {suggestion}')
    return field


def is_vector_file(file: FileSource) -> bool:
    """Return whether a file contains vector data.

    Parameters
    ----------
    file : FileSource
        A GeoPackage or zip file is opened, because it may contain a raster instead. Other files
        are identified by their suffix.

    Returns
    -------
    bool
    """
    if file.suffix not in (".gpkg", ".zip"):
        return file.suffix in VECTOR_SUFFIXES
    try:
        return bool(_list_vector_layers(file))
    except InputError:
        return False


def _read_file(file: FileSource) -> tuple["gpd.GeoDataFrame", tuple[str, ...]]:
    """Return all features of the selected vector layer, and the remaining parts of `file`."""
    import geopandas as gpd

    paths_by_layer = _list_vector_layers(file)
    name, remaining_parts = _select_layer(file, list(paths_by_layer))
    try:
        with warnings.catch_warnings():
            # GDAL warns about M coordinates and unclosed rings, which are handled here.
            warnings.simplefilter("ignore")
            if file.suffix in _PARQUET_SUFFIXES:
                return gpd.read_parquet(file.path), remaining_parts
            path = paths_by_layer[name]
            is_local = not is_remote_path(file.path)
            is_shapefile = is_local and path.lower().endswith(".shp")
            if is_shapefile:
                check_shapefile_sizes(Path(file.path), path)
            # A .cpg file declares the encoding of a shapefile.
            needs_encoding = file.suffix == ".shp" and not Path(path).with_suffix(".cpg").exists()
            encoding = get_encoding() if needs_encoding else None
            read = partial(gpd.read_file, on_invalid="fix", force_2d=True, encoding=encoding)
            frame = read(path, layer=name)
            if is_local and file.suffix in (".geojson", ".json"):
                frame = restore_skipped_features(frame, Path(file.path), read)
            return frame, remaining_parts
    except InputError:
        raise
    except (RuntimeError, ValueError, OSError) as error:
        raise _create_read_error(file, error) from None


def _match_name(name: str, names: list[str]) -> str | None:
    """Return the exact match, or else the first case-insensitive match, or None."""
    matches = (candidate for candidate in names if candidate.casefold() == name.casefold())
    return name if name in names else next(matches, None)


def _list_vector_layers(file: FileSource) -> dict[str, str]:
    """Map the name of each layer that has geometry to the path that GDAL opens."""
    if not is_remote_path(file.path) and not Path(file.path).exists():
        raise InputError(f"{file.path}: there is no such file. Check the path.")
    if file.suffix in _PARQUET_SUFFIXES:
        return {file.stem: file.path}
    import pyogrio

    paths = [file.path]
    try:
        if file.suffix == ".zip" and not is_remote_path(file.path):
            with zipfile.ZipFile(file.path) as archive:
                members = [FileSource(name) for name in archive.namelist()]
            paths = [
                f"/vsizip/{Path(file.path).resolve().as_posix()}/{member.path}"
                for member in members
                if member.suffix in (".shp", ".gpkg", ".geojson", ".fgb", ".gdb")
                and not member.name.startswith(".")
            ]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return {
                name: path
                for path in paths
                for name, geometry_type in pyogrio.list_layers(path)
                if geometry_type
            }
    except (RuntimeError, zipfile.BadZipFile) as error:
        raise _create_read_error(file, error) from None


def _select_layer(file: FileSource, names: list[str]) -> tuple[str, tuple[str, ...]]:
    """Return the layer that the first part names, or the only layer, and the remaining parts."""
    path = redact_credentials(file.path)
    if not names:
        raise InputError(f"{path} contains no features. Use another vector file.")
    if file.parts and (name := _match_name(file.parts[0], names)):
        return name, file.parts[1:]
    if len(names) > 1:
        raise InputError(
            f"{path} has {len(names)} layers: {format_list(names)}. "
            f"Select one, as in {file.name}:{names[0]}."
        )
    return names[0], file.parts


def _create_read_error(file: FileSource, error: Exception) -> InputError:
    """Wrap a reader's error, without credentials or pyogrio's advice about drivers."""
    cause = redact_credentials(str(error).split("; It might help")[0].rstrip("."))
    return InputError(
        f"{redact_credentials(file.path)} cannot be read as a vector file ({cause}). "
        "Check that it is complete, or export it again."
    )


def _evaluate_condition(values: "pd.Series", condition: Condition, file: FileSource) -> "pd.Series":
    """Return the mask of the features that satisfy a condition. Text comparison ignores case."""
    import pandas as pd

    operands: Any = list(condition.values)
    if condition.operator in _ORDERING_OPERATORS or values.dtype.kind in "iuf":
        operands = pd.to_numeric(operands, errors="coerce")
        values = pd.to_numeric(values, errors="coerce")
        if pd.isna(operands).any():
            raise InputError(f"{file}: {condition} compares numbers, so its value must be numeric.")
        if values.dtype.kind == "f":
            operands = operands.astype(values.dtype)  # so that 0.1 equals a float32 0.1
    else:
        values = values.astype("str").str.strip().str.casefold()
        operands = [operand.casefold() for operand in operands]
    if condition.operator in _ORDERING_OPERATORS:
        is_selected = _ORDERING_OPERATORS[condition.operator](values, operands[0])
    else:
        is_selected = values.isin(operands) == (condition.operator == "=")
    if not is_selected.any():
        raise InputError(
            f"{redact_credentials(file.path)}: no feature has {condition}. The values are: "
            f"{format_list(sorted(values.dropna().unique()))}."
        )
    return is_selected


def _validate_features(
    frame: "gpd.GeoDataFrame", source_name: str, require_crs: bool
) -> "gpd.GeoDataFrame":
    """Check the CRS, and repair invalid lines and polygons in place."""
    import shapely

    # A GeoPackage stores a missing CRS as one whose name starts with "Undefined".
    if frame.crs is not None and frame.crs.name.lower().startswith("undefined"):
        frame = frame.set_crs(None, allow_override=True)
    if require_crs and frame.crs is None:
        raise InputError(
            f'{source_name} has no CRS. Specify it, as in "{source_name}[crs=EPSG:32633]".'
        )
    geometries = frame.geometry.to_numpy().copy()
    is_invalid = (shapely.get_dimensions(geometries) > 0) & ~shapely.is_valid(geometries)
    if is_invalid.any():
        geometries[is_invalid] = shapely.make_valid(geometries[is_invalid], method="structure")
        frame[frame.geometry.name] = type(frame.geometry)(geometries, frame.index, crs=frame.crs)
    return frame
