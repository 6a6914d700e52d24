"""Lookup and reading of the files that geoml wrote together with a map."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from geoml.core.band import KIND_TAG, RUN_TAG, SCENARIO_TAG, RasterKind
from geoml.core.grid import Grid
from geoml.errors import InputError, format_option
from geoml.fitted.private_samples import get_companion_path
from geoml.layers.backends.raster import RasterBand
from geoml.layers.stack import Stack
from geoml.mapping.aggregation.residuals import MapResiduals, read_residuals
from geoml.mapping.applicability_masks import read_dataset_tag


@dataclass(frozen=True, eq=False)
class MapSource:
    """A prediction raster with its residuals."""

    path: Path
    grid: Grid
    residuals: MapResiduals

    def find_raster(self, kind: str) -> Path | None:
        """Return the raster of `kind` that was written with the map, if it is beside it."""
        paths = self.path.with_suffix(f".{kind}.tif"), self.path.with_name(f"{kind}.tif")
        return next(
            (path for path in paths if read_dataset_tag(path, RUN_TAG) == self.residuals.run_id),
            None,
        )

    def find_output_raster(self) -> Path:
        """Return the raster whose first bands are the outputs of `residuals`."""
        if self.residuals.task != "classification":
            return self.path
        if path := self.find_raster(RasterKind.PROBABILITY):
            return path
        raise InputError(
            f"The probability raster of {self.path.name} is missing. Copy it beside the map."
        )


def open_map_source(stack: Stack) -> MapSource:
    """Find the residuals of a map.

    Raises
    ------
    InputError
        With the reason, if `stack` is not a prediction raster with its own companion file.
    """
    layer = next(iter(stack.layers.values()))
    path = Path(stack.files[0]) if len(stack.files) == 1 else None
    if (
        path is None
        or not all(isinstance(layer, RasterBand) for layer in stack.layers.values())
        or read_dataset_tag(path, KIND_TAG) != RasterKind.PREDICTION
        or read_dataset_tag(path, SCENARIO_TAG)
    ):
        raise InputError(
            f"{layer.variable.name} is not a prediction raster of geoml map, so its residuals are "
            "unknown."
        )
    companion_path = get_companion_path(path)
    if not companion_path.is_file():
        raise InputError(
            f"{companion_path.name} is not beside {path.name}. geoml map writes it for a "
            "validated map without years or background points."
        )
    residuals = read_residuals(path)
    if residuals.run_id != read_dataset_tag(path, RUN_TAG):
        raise InputError(f"{companion_path} belongs to another map than {path.name}.")
    with rasterio.open(path) as dataset:
        grid = Grid(stack.grid.crs, dataset.transform, dataset.shape)
    if stack.grid != grid or stack.mask is not None or len(stack.layers) > 1:
        raise InputError(
            f"{path.name} is not read on its own grid. Pass the file itself, and omit "
            f"{format_option('mask')}."
        )
    return MapSource(path, stack.grid, residuals)


def read_band(dataset: DatasetReader, number: int, **arguments: Any) -> NDArray:
    """Read the band `number` with its scale and offset, and NaN for nodata."""
    values = dataset.read(number, masked=True, **arguments).astype(float).filled(np.nan)
    return values * dataset.scales[number - 1] + dataset.offsets[number - 1]
