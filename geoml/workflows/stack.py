"""Stacking layers on one grid, as a lazy Dataset or a file: ``geoml stack``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import NDArray

from geoml.config.groups.inputs import LayerOptions, StackOptions
from geoml.config.groups.outputs import OutputOptions
from geoml.config.keywords import LayerKeywords, StackKeywords
from geoml.config.signatures import expose_options
from geoml.core.band import Band, RasterSpec
from geoml.core.variables import Variable
from geoml.errors import InputError, format_option
from geoml.io.raster import metadata
from geoml.layers.loading.stack_builder import open_standalone_stack
from geoml.layers.stack import LayerInputs, Stack
from geoml.mapping.execution.engine import write_maps
from geoml.mapping.tile import Tile
from geoml.utils.filesystem import PathLike, check_outputs_are_not_inputs

if TYPE_CHECKING:
    import xarray as xr


@expose_options(LayerOptions)
def stack(layers: LayerInputs, **options: Unpack[LayerKeywords]) -> "xr.Dataset":
    """Stack rasters, vectors, terrain and climate on one grid. Nothing is read until it is used.

    Parameters
    ----------
    layers
        Files, globs, directories or ``name=SOURCE``; or a mapping from names to sources, DataArrays
        and GeoDataFrames; or a Dataset.

    Returns
    -------
    xarray.Dataset
        A float32 variable for each layer, over ``y``, ``x`` and possibly ``year``, with ``.rio``.

    Examples
    --------
    >>> geoml.stack(["dem.tif", "slope=slope(dem.tif)", "soil=soils.gpkg:type"])  # doctest: +SKIP
    """
    from geoml.layers.backends.dataset import convert_stack_to_dataset

    config = LayerOptions.from_mapping(options)
    return convert_stack_to_dataset(open_standalone_stack(layers, config))


@expose_options(StackOptions, command="stack")
def write_stack(layers: LayerInputs, output: PathLike, **options: Unpack[StackKeywords]) -> Stack:
    """Stack layers as `stack` does, and save them in `output`, a ``.nc`` or ``.tif`` file."""
    path = Path(output)
    config = StackOptions.from_mapping(options)
    if path.suffix.lower() not in (".nc", ".tif", ".tiff"):
        raise InputError(f"{path}: {format_option('output')} must end in .nc or .tif for a stack.")
    layer_stack = open_standalone_stack(layers, config)
    check_outputs_are_not_inputs([path], [*layer_stack.files, *config.list_input_files()])
    if path.suffix.lower() == ".nc":
        from geoml.layers.backends.netcdf_writer import write_netcdf

        write_netcdf(layer_stack, path, config.thread_count)
        return layer_stack
    years = layer_stack.years
    variable_years = tuple(
        (variable, year)
        for name, variable in layer_stack.variables.items()
        for year in (years if years and layer_stack.is_yearly(name) else [None])
    )
    product = _StackProduct(path.name, variable_years)
    write_maps(layer_stack, product, path.parent, OutputOptions(workers=config.workers))
    return layer_stack


@dataclass(frozen=True)
class _StackProduct:
    """A raster with a band for each layer, or for each year of a yearly layer."""

    filename: str
    variable_years: tuple[tuple[Variable, int | None], ...]

    @property
    def raster_specs(self) -> Sequence[RasterSpec]:
        bands = tuple(_create_band(variable, year) for variable, year in self.variable_years)
        return [RasterSpec(kind="stack", filename=self.filename, bands=bands)]

    def __call__(self, tile: Tile) -> Mapping[str, NDArray]:
        bands = [tile.read([variable.name], year)[0] for variable, year in self.variable_years]
        return {self.filename: np.array(bands)}


def _create_band(variable: Variable, year: int | None) -> Band:
    return Band(
        name=variable.name if year is None else f"{variable.name} {year}",
        role="class" if variable.kind == "class" else "value",
        units=variable.units,
        classes=variable.labels,
        year=year,
        tags={metadata.LAYER_METADATA_KEY: metadata.serialize_layer_metadata(variable, year)},
    )
