"""Writing one layer of a GeoPackage, whose other layers are retained."""

import functools
import hashlib
import shutil
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from geoml.errors import InputError
from geoml.utils.filesystem import PathLike, write_atomically
from geoml.utils.manifest import compute_file_checksum

if TYPE_CHECKING:
    import geopandas as gpd


@contextmanager
def translate_write_errors() -> Iterator[None]:
    """Raise the errors of GDAL's vector writer as OSError, which `write_atomically` reports."""
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            yield
    except (DataLayerError, DataSourceError) as error:
        # GDAL's message quotes whole SQL statements, and ends with the cause.
        cause = " ".join(str(error).rpartition("failed: ")[2].split())[-200:]
        raise OSError(f"{cause.rstrip('.')}. Check the free disk space and quota") from error


def write_layer(features: "gpd.GeoDataFrame", path: PathLike, **layer_options: Any) -> None:
    """Write the layer that is named after the file, atomically.

    Parameters
    ----------
    features : GeoDataFrame
        The rows of the layer.
    path : path-like
        The GeoPackage. If it has a layer of that name which is not the running command's
        unchanged output, the whole file is also retained as a backup.
    **layer_options
        GDAL's layer creation options.

    Raises
    ------
    InputError
        If another program has the file open for writing.
    """
    path = Path(path)
    layer = path.stem
    if Path(f"{path}-wal").exists():
        raise InputError(f"{path} is open in another program. Close it, or use another output.")
    compute_checksum = functools.partial(_compute_layer_checksum, layer=layer)
    with write_atomically(path, compute_checksum) as temporary_path, translate_write_errors():
        if existing_layers := _list_layers(path):
            shutil.copyfile(path, temporary_path)
            shutil.copymode(path, temporary_path)
        # QGIS 3.22 warns about GDAL's default version, 1.4.
        features.to_file(temporary_path, driver="GPKG", layer=layer, VERSION="1.3", **layer_options)
        # GDAL recreates a file that it cannot open, and does not report every failed commit.
        if not {*(existing_layers or ()), layer.lower()} <= (_list_layers(temporary_path) or set()):
            raise OSError("GDAL did not store all its layers")


def _connect(path: Path) -> "closing[sqlite3.Connection]":
    # `Path.as_uri` makes the server of a Windows network path a host, which SQLite rejects.
    uri = f"file:{quote(bytes(path.resolve()), safe='')}?immutable=1"
    return closing(sqlite3.connect(uri, uri=True))


def _list_layers(path: Path) -> set[str] | None:
    """Return the lowercase layer names, or None if `path` is not a GeoPackage."""
    if not path.is_file():
        return None
    try:
        with _connect(path) as connection:
            rows = connection.execute("SELECT table_name FROM gpkg_contents")
            return {name.lower() for (name,) in rows}
    except sqlite3.Error:
        return None


def _compute_layer_checksum(path: Path, layer: str) -> str | None:
    """Hash the columns and rows of `layer`, or return None if the GeoPackage lacks it."""
    layers = _list_layers(path)
    if not layers:
        return compute_file_checksum(path)
    if layer.lower() not in layers:
        return None
    identifier = layer.replace('"', '""')
    try:
        with _connect(path) as connection:
            rows = connection.execute(f'SELECT * FROM "{identifier}"')
            digest = hashlib.sha256(repr(rows.description).encode())
            for row in rows:
                digest.update(repr(row).encode())
    except sqlite3.Error:
        return compute_file_checksum(path)
    return digest.hexdigest()
