"""The maps and the regional series of a reconstruction as one CF NetCDF file."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from numpy.typing import NDArray
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geoml.core.band import WrittenRaster
from geoml.core.variables import Target, Variable
from geoml.io.netcdf.files import open_netcdf_file
from geoml.layers.backends.netcdf_writer import write_netcdf
from geoml.layers.base import GriddedLayer
from geoml.layers.stack import Stack

_LONG_NAMES = {
    "reconstruction": "reconstructed {}",
    "rmse": "standard error of reconstructed {}",
    "re": "reduction of error in held-out years",
    "ce": "coefficient of efficiency in held-out years",
    "first_year": "first year with skill",
    "regional_mean": "area-weighted mean of reconstructed {}",
    "regional_error": "standard error of the area-weighted mean of reconstructed {}",
}


class _WrittenLayer(GriddedLayer):
    """An open raster with one band, or one per year. Only one thread may read it at a time."""

    def __init__(self, raster: WrittenRaster, dataset: DatasetReader) -> None:
        self.variable = Variable(str(raster.spec.kind), units=raster.bands[0].units)
        self.grid = raster.grid
        self.years = tuple(band.year for band in raster.bands if band.year is not None) or None
        self._indices = {year: index for index, year in enumerate(self.years or ())}
        self._dataset = dataset

    def read_cells(self, window: Window, year: int | None) -> NDArray:
        dataset = self._dataset
        index = self._indices[year] if self.years and year is not None else 0
        values = dataset.read(index + 1, window=window, masked=True).astype(np.float32)
        return values.filled(np.nan) * dataset.scales[index] + dataset.offsets[index]


def write_field_netcdf(
    rasters: Iterable[WrittenRaster], regional: pd.DataFrame, target: Target, path: Path
) -> None:
    """Write a variable per raster, and `regional_mean` and `regional_error` by year."""
    with ExitStack() as open_files:
        layers = [
            _WrittenLayer(raster, open_files.enter_context(rasterio.open(raster.path)))
            for raster in rasters
        ]
        write_netcdf(Stack(layers[0].grid, layers), path, thread_count=1)
    with open_netcdf_file(path, "a") as file:
        for name, column in (("regional_mean", "prediction"), ("regional_error", "error")):
            variable = file.createVariable(name, "f4", ("year",), fill_value=np.nan)
            variable[:] = regional[column].to_numpy()
            if target.units:
                variable.units = target.units
        for name, long_name in _LONG_NAMES.items():
            file[name].long_name = long_name.format(target.name)
        file["year"].long_name = "year in which the season ends"
        file["reconstruction"].ancillary_variables = "rmse"
        file["regional_mean"].setncatts(
            {"ancillary_variables": "regional_error", "cell_methods": "area: mean"}
        )
        file.title = f"Reconstruction of {target.name} from tree rings"
