"""Conversion between stacks and xarray Datasets."""

import re
import uuid
import weakref
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.config.source_syntax import FileSource
from geoml.core.grid import Grid
from geoml.core.variables import Variable
from geoml.errors import InputError
from geoml.io.raster import metadata
from geoml.layers.backends.arrays import open_array_items
from geoml.layers.base import Layer, LayerBase
from geoml.layers.kernels.resampling import find_cell_offset
from geoml.layers.stack import Stack

_CHUNK_SIDE = 1024  # cells
_COORDINATE_NAMES = ("x", "y", "year", "spatial_ref")


class StackLayerView(Layer):
    """One layer of a stack, with the stack's grid, years and mask."""

    def __init__(self, stack: Stack, name: str) -> None:
        self.stack = stack
        self.name = name
        self.variable = stack.variables[name]
        self.grid = stack.grid
        self.files = stack.files
        self.years = stack.years if stack.is_yearly(name) else None

    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        if grid == self.grid:
            return self.stack.read(window, [self.name], year)[0]
        layer = self.stack.layers[self.name].with_variable(kind=self.variable.kind)
        return Stack(grid, [layer], self.stack.mask).read(window, year=year)[0]

    def read_chunk(self, block_info: Any = None) -> NDArray:
        """Compute one chunk of the Dask array. Dask passes `block_info` by this name."""
        *year_ranges, rows, columns = block_info[None]["array-location"]
        year = self.years[year_ranges[0][0]] if self.years else None
        values = self.stack.read(Window.from_slices(rows, columns), [self.name], year)
        return values if year_ranges else values[0]


# Dask renames an array whenever its values change, so a registered name identifies the same layer.
_views_by_dask_name: "weakref.WeakValueDictionary[str, StackLayerView]" = (
    weakref.WeakValueDictionary()
)


def create_grid_coordinates(grid: Grid) -> xr.Dataset:
    """Create the coordinates of a grid.

    Parameters
    ----------
    grid : Grid

    Returns
    -------
    xarray.Dataset
        No variables, and the coordinates ``x`` and ``y`` (cell centers) and ``spatial_ref``.
    """
    import rioxarray  # noqa: F401  registers .rio

    x, y = grid.get_cell_centers(np.arange(grid.shape[0]), np.arange(grid.shape[1]))
    dataset = xr.Dataset(coords={"y": y, "x": x}).rio.write_crs(grid.crs)
    return dataset.rio.write_transform(grid.transform).rio.write_coordinate_system()


def create_cf_attributes(variable: Variable) -> dict[str, Any]:
    """Create the xarray attributes of a variable.

    Parameters
    ----------
    variable : Variable

    Returns
    -------
    dict
        The CF units and flags, and the complete metadata under ``geoml_layer``.
    """
    attributes: dict[str, Any] = {
        metadata.LAYER_METADATA_KEY: metadata.serialize_layer_metadata(variable)
    }
    if variable.units:
        attributes["units"] = variable.units
    if variable.labels:
        attributes["flag_values"] = np.array(list(variable.labels), np.float32)
        # CF separates the meanings by spaces, and restricts their characters.
        meanings = (re.sub(r"[^\w.+@-]+", "_", label) for label in variable.labels.values())
        attributes["flag_meanings"] = " ".join(meanings)
    return attributes


def convert_stack_to_dataset(stack: Stack) -> xr.Dataset:
    """Convert a stack to a lazy CF Dataset, which `open_stack` also accepts.

    Parameters
    ----------
    stack : Stack

    Returns
    -------
    xarray.Dataset
        A float32 Dask array per layer, with the dimensions (y, x) or (year, y, x).

    Raises
    ------
    InputError
        If a layer has the name of a coordinate.
    """
    import dask.array

    dataset = create_grid_coordinates(stack.grid).assign_attrs(Conventions="CF-1.8")
    if stack.years:
        dataset = dataset.assign_coords(year=np.array(stack.years, np.int32))
    arrays = {}
    for name, variable in stack.variables.items():
        if name in _COORDINATE_NAMES:
            raise InputError(
                f'"{name}" is the name of a coordinate. Rename the layer: name=SOURCE.'
            )
        view = StackLayerView(stack, name)
        shape = (len(view.years), *stack.grid.shape) if view.years else stack.grid.shape
        chunk_shape = (1, _CHUNK_SIDE, _CHUNK_SIDE)[-len(shape) :]
        values = dask.array.map_blocks(
            view.read_chunk,
            chunks=dask.array.core.normalize_chunks(chunk_shape, shape),
            meta=np.empty((0,) * len(shape), np.float32),
            name=f"layer-{uuid.uuid4().hex}",
        )
        _views_by_dask_name[values.name] = view
        dimensions = ("year", "y", "x")[-len(shape) :]
        encoding = {"grid_mapping": "spatial_ref", "_FillValue": np.float32("nan")}
        arrays[name] = xr.Variable(dimensions, values, create_cf_attributes(variable), encoding)
    return dataset.assign(arrays)


def open_dataset_items(source: object) -> list[LayerBase]:
    """Return the variables of a Dataset, or the bands of a DataArray, as layers and cubes."""
    if isinstance(source, xr.DataArray):
        source = _split_bands(source)
    if not isinstance(source, xr.Dataset):
        raise InputError(
            "A layer must be a path, name=SOURCE, a GeoDataFrame, or an xarray Dataset or "
            f"DataArray with a CRS, got {type(source).__name__}."
        )
    items = open_array_items(source, FileSource("the Dataset"))
    return [_unwrap_stack_layer(item, source[item.variable.name]) for item in items]


def _split_bands(array: xr.DataArray) -> xr.Dataset:
    """Split an array from `rioxarray.open_rasterio` by band, with the names its file would give."""
    names = array.attrs.get("long_name")
    stem = array.name or FileSource(array.encoding.get("source", "layer")).stem
    if array.sizes.get("band", 1) == 1:
        has_description = "band" in array.coords and not array.name and isinstance(names, str)
        return array.to_dataset(name=names if has_description else str(stem))
    if not isinstance(names, tuple | list) or len(set(names)) != array.sizes["band"]:
        bands = array["band"].to_numpy().tolist()
        names = [band if isinstance(band, str) else f"{stem}_{band}" for band in bands]
    return xr.Dataset({name: array.isel(band=index, drop=True) for index, name in enumerate(names)})


def _unwrap_stack_layer(item: LayerBase, array: xr.DataArray) -> LayerBase:
    """Return the view behind an unmodified array of a stack, which bypasses Dask, or `item`."""
    view = _views_by_dask_name.get(array.data.name) if array.chunks else None
    if view is None or not isinstance(item, Layer) or item.grid is None:
        return item
    if (
        find_cell_offset(item.grid, view.stack.grid) != (0, 0)
        or item.years != view.years
        or item.variable.kind != view.variable.kind
    ):
        return item
    # The caller may have renamed the array or changed its attributes.
    variable = item.variable
    return view.with_variable(
        name=variable.name, units=variable.units, labels=variable.labels, recipe=variable.recipe
    )
