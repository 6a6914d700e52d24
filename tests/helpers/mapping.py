"""Rasters and small products for the tests of the tile loop."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

from geoml.config.groups.inputs import LayerOptions
from geoml.config.groups.outputs import OutputOptions
from geoml.core.band import Band, RasterSpec
from geoml.layers.loading.stack_builder import open_stack
from geoml.mapping.execution.engine import write_maps

TRANSFORM = from_origin(500_000, 5_000_000, 30, 30)
NUMERIC_BANDS = (Band("height", units="m"),)


def create_random_field(shape, seed=0, nodata_fraction=0.1):
    rng = np.random.default_rng(seed)
    values = rng.normal(50, 10, shape).astype(np.float32)
    values[rng.random(shape) < nodata_fraction] = np.nan
    return values


def write_float_raster(path, values, **layout_changes):
    height, width = values.shape
    grid = {"width": width, "height": height, "crs": "EPSG:32633", "transform": TRANSFORM}
    layout = {"dtype": "float32", "nodata": np.nan, "tiled": True, "compress": "deflate"}
    layout |= layout_changes
    with rasterio.open(path, "w", driver="GTiff", count=1, zlevel=1, **grid, **layout) as file:
        file.write(values.astype(np.float32), 1)
    return path


def open_numeric_stack(*paths):
    return open_stack(list(paths), LayerOptions(numeric=[Path(path).stem for path in paths]))


def create_stack(directory, values):
    return open_numeric_stack(write_float_raster(directory / "layer.tif", values))


def read_bands(path, level=None):
    with rasterio.open(path, **({} if level is None else {"overview_level": level})) as file:
        return file.read(masked=True).astype(float).filled(np.nan)


def write_product(stack, directory, product=None, **options):
    return write_maps(stack, product or CopyProduct(), directory, OutputOptions(**options))


@dataclass(frozen=True)
class CopyProduct:
    """Writes the layer times `factor`, plus each band's index."""

    bands: tuple = NUMERIC_BANDS
    factor: float = 1
    filename: str = "map.tif"

    @property
    def raster_specs(self):
        return [RasterSpec("copy", self.filename, self.bands)]

    def __call__(self, tile):
        values = tile.read(["layer"])
        tile.add_count("cells", tile.size)
        return {
            self.filename: values * self.factor + np.arange(len(self.bands), dtype="f4")[:, None]
        }


@dataclass(frozen=True)
class LoggingProduct(CopyProduct):
    """Logs each tile in `directory`. From the fourth, a trigger file there stops the process."""

    directory: Path = Path()

    def __call__(self, tile):
        log_path = self.directory / "log"
        with log_path.open("a") as file:
            print(os.getpid(), file=file)
        if len(log_path.read_text().split()) >= 4:
            if self._consume_trigger("kill"):
                time.sleep(0.2)
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
            if self._consume_trigger("interrupt"):
                time.sleep(0.05)
                raise KeyboardInterrupt
        return super().__call__(tile)

    def _consume_trigger(self, name):
        try:
            (self.directory / name).unlink()
        except FileNotFoundError:
            return False
        return True

    def pop_process_ids(self):
        """Return the process ID of each tile that was computed since the previous call."""
        log_path = self.directory / "log"
        process_ids = log_path.read_text().split()
        log_path.unlink()
        return process_ids
