"""Opening and creating NetCDF files, at paths with any characters.

On Windows the NetCDF library decodes a path with the system's code page, while netCDF4 and xarray
encode it as UTF-8, so they find no file in a directory whose name is not ASCII.
"""

import ctypes
import errno
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr
from xarray.backends import CachingFileManager, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from geoml.utils.filesystem import PathLike

_PATH_ENCODING = "mbcs" if sys.platform == "win32" else sys.getfilesystemencoding()


class _NonAsciiDataset(netCDF4.Dataset):
    """A dataset whose `filepath`, which xarray calls, decodes the path as it was encoded."""

    def filepath(self, encoding: str | None = None) -> str:
        return super().filepath(encoding or _PATH_ENCODING)


def open_netcdf_file(path: PathLike, mode: Any = "r") -> netCDF4.Dataset:
    """Open a file with netCDF4.

    Parameters
    ----------
    path : path-like
    mode : {"r", "w", "a"}

    Returns
    -------
    netCDF4.Dataset
    """
    text = os.fspath(path)
    if text.isascii():
        return netCDF4.Dataset(text, mode)
    if mode == "w":
        Path(path).touch()  # only an existing file has a short name
    return _NonAsciiDataset(_get_encodable_path(text), mode, encoding=_PATH_ENCODING)


def _get_encodable_path(path: str) -> str:
    """Return `path`, or its short name on Windows if the code page lacks one of its characters."""
    candidates = [path]
    if sys.platform == "win32":
        buffer = ctypes.create_unicode_buffer(2**15)
        if ctypes.windll.kernel32.GetShortPathNameW(path, buffer, len(buffer)):
            candidates.append(buffer.value)
    for candidate in candidates:
        if candidate.encode(_PATH_ENCODING, "replace").decode(_PATH_ENCODING) == candidate:
            return candidate
    raise OSError(errno.EINVAL, "the NetCDF library needs a path with only ASCII characters here")


def _open_store(path: PathLike, mode: str) -> NetCDF4DataStore:
    """Return a store that can be pickled, and that reopens its file if xarray has closed it."""
    absolute_path = os.path.abspath(path)  # noqa: PTH100
    if absolute_path.isascii():
        # The default lock for writing imports dask.distributed, and serves only Dask arrays.
        return NetCDF4DataStore.open(absolute_path, mode, lock=NETCDF4_PYTHON_LOCK)
    opener: Any = open_netcdf_file  # netCDF4's stubs do not match xarray's file protocol
    manager = CachingFileManager(opener, absolute_path, mode=mode, lock=NETCDF4_PYTHON_LOCK)
    return NetCDF4DataStore(manager, mode=mode)


def open_netcdf_dataset(path: PathLike) -> xr.Dataset:
    """Open a file with xarray, without decoding or caching its values.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    xarray.Dataset
    """
    return xr.open_dataset(_open_store(path, "r"), engine="store", decode_cf=False, cache=False)


def write_netcdf_dataset(
    dataset: xr.Dataset, path: PathLike, encoding: Mapping[Any, Any] | None = None
) -> None:
    """Write a dataset whose values are in memory to a new NetCDF-4 file.

    Parameters
    ----------
    dataset : xarray.Dataset
    path : path-like
    encoding : mapping, optional
        The storage settings of each variable, as in `xarray.Dataset.to_netcdf`.
    """
    with _open_store(path, "w") as store:
        dataset.dump_to_store(store, encoding=encoding)
