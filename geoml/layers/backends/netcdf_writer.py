"""Output of a stack as NetCDF."""

import shutil
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.geodesy import format_grid
from geoml.errors import GeomlError, InputError, format_option
from geoml.io.netcdf.files import open_netcdf_file, write_netcdf_dataset
from geoml.layers.backends.dataset import convert_stack_to_dataset
from geoml.layers.stack import Stack
from geoml.utils.filesystem import write_atomically
from geoml.utils.messages import track_progress
from geoml.utils.parallel import ThreadPool

_TILE_SIDE = 512  # cells
_TILES_PER_THREAD = 8  # in one batch


class _Plane(NamedTuple):
    """One layer in one year. `year_index` is empty for a static layer."""

    name: str
    year_index: tuple[int, ...] = ()
    year: int | None = None


def write_netcdf(stack: Stack, path: Path, thread_count: int = 1) -> None:
    """Write a stack to a CF NetCDF file, atomically and in bounded memory.

    Parameters
    ----------
    stack : Stack
    path : Path
    thread_count : int
        Number of threads that read tiles.

    Raises
    ------
    InputError
        If the uncompressed values exceed the free disk space, or NetCDF forbids a layer's name.
    GeomlError
        If writing fails.
    """
    dataset = convert_stack_to_dataset(stack)
    planes = [plane for name in stack.layers for plane in _list_planes(stack, name)]
    windows = list(stack.grid.iter_tiles(_TILE_SIDE))

    def read_tile(task: tuple[Window, _Plane]) -> NDArray:
        window, plane = task
        return stack.read(window, [plane.name], plane.year)[0]

    with write_atomically(path) as temporary_path:
        required_bytes = 4 * len(planes) * stack.grid.shape[0] * stack.grid.shape[1]
        if required_bytes > (free_bytes := shutil.disk_usage(temporary_path.parent).free):
            raise InputError(
                f"{path} may need {required_bytes / 1e9:,.1f} GB for {format_grid(stack.grid)}, "
                f"and {free_bytes / 1e9:,.1f} GB is free. Use a larger "
                f"{format_option('resolution')} or smaller {format_option('bounds')}."
            )
        coordinates = dataset.drop_vars(list(stack.layers))
        write_netcdf_dataset(
            coordinates, temporary_path, {axis: {"_FillValue": None} for axis in "xy"}
        )
        try:
            with open_netcdf_file(temporary_path, "a") as file, ThreadPool(thread_count) as pool:
                for name in stack.layers:
                    _create_variable(file, name, dataset[name])
                tasks = ((window, plane) for window in windows for plane in planes)
                with track_progress("Stacking", len(windows) * len(planes)) as advance:
                    while batch := list(islice(tasks, _TILES_PER_THREAD * thread_count)):
                        # HDF5 is not thread-safe and layers may also use it, so all reads of a
                        # batch finish before its first write.
                        tiles = list(pool.map(read_tile, batch))
                        for (window, plane), values in zip(batch, tiles, strict=True):
                            file[plane.name][*plane.year_index, *window.toslices()] = values
                            advance()
        except RuntimeError as error:
            raise GeomlError(f"{path} could not be written ({error}). Check the disk.") from error


def _list_planes(stack: Stack, name: str) -> list[_Plane]:
    """Return one plane per year of a yearly layer, or the single plane of a static layer."""
    if stack.years and stack.is_yearly(name):
        return [_Plane(name, (index,), year) for index, year in enumerate(stack.years)]
    return [_Plane(name)]


def _create_variable(file: netCDF4.Dataset, name: str, array: xr.DataArray) -> None:
    """Create an empty compressed variable with the dimensions and attributes of `array`."""
    if "/" in name or not (name[0].isalnum() or name[0] == "_"):
        raise InputError(f'NetCDF does not allow the name "{name}". Rename it: name=SOURCE.')
    chunk_shape = (1, *(min(_TILE_SIDE, length) for length in array.shape[-2:]))[-array.ndim :]
    dimensions = tuple(map(str, array.dims))
    variable = file.createVariable(
        name, "f4", dimensions, "zlib", complevel=1, chunksizes=chunk_shape, fill_value=np.nan
    )
    variable.set_var_chunk_cache(size=4 * _TILE_SIDE**2)
    variable.setncatts(array.attrs | {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"})
