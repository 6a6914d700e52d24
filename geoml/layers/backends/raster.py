"""The bands of a raster file as layers."""

import dataclasses
import re
from functools import partial

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.config.source_syntax import FileSource
from geoml.core.dates import Dates
from geoml.core.grid import Grid, intersect_windows, shift_window
from geoml.core.units import normalize_units
from geoml.core.variables import Variable
from geoml.errors import InputError, format_suggestion
from geoml.io.netcdf import cf_values
from geoml.io.raster import metadata
from geoml.io.raster.decoding import METADATA_KEYS, ValueDecoder
from geoml.io.raster.reader import RasterFile
from geoml.layers.base import GriddedLayer, Layer
from geoml.layers.cube import LayerSequenceCube, YearlyLayer
from geoml.layers.kernels.resampling import find_cell_offset
from geoml.layers.value_sample import sample_grid_values, sample_values_around_cell

_DEFAULT_BAND_NAME_PATTERN = re.compile(r"(?i)(band|layer|lyr)?[ _.]?\d{0,3}|gray|undefined")


class RasterBand(GriddedLayer):
    """One band, with its mask, nodata, scale and offset applied.

    Attributes
    ----------
    band_number : int
        Counted from 1.
    year : int or None
        The year of a band of a saved stack.
    """

    def __init__(self, raster: RasterFile, band_number: int, file: FileSource) -> None:
        self.raster = raster
        self.band_number = band_number
        self.grid = raster.grid
        self.files = raster.files
        self.predicted_target = metadata.read_predicted_target(raster.dataset_tags)
        index = band_number - 1
        tags = raster.tags[index]
        units = file.get_setting("units") or raster.units[index] or tags.get("units")
        stored_metadata = metadata.read_layer_metadata(tags, raster.name)
        variable, self.year = stored_metadata or (self._read_variable(file), None)
        self.variable = dataclasses.replace(variable, units=normalize_units(units))
        self.is_kind_declared = bool(stored_metadata) or variable.kind == "class"
        self._decoder = ValueDecoder(
            source_name=raster.name,
            nodata=() if raster.nodata[index] is None else (raster.nodata[index],),
            scale=raster.scales[index],
            offset=raster.offsets[index],
            labeled_codes=tuple(variable.labels),
        )
        if not stored_metadata:
            self._apply_cf_tags()
        self._decoder.apply_source_settings(file)

    def _apply_cf_tags(self) -> None:
        """Apply the valid range and flags that a conversion from NetCDF or HDF has copied."""
        tags = self.raster.tags[self.band_number - 1]
        # On an unpacked band, the tag may be left over from the packed values.
        if self._decoder.is_packed and "int" in self.raster.dtypes[self.band_number - 1]:
            text = (self.raster.dataset_tags | tags).get("valid_range", "")
            # This is the notation of HDF4. GDAL writes NetCDF's in braces, without its data type.
            if (match := re.fullmatch(r"(-?\d+), (-?\d+)", text)) and int(match[1]) < int(match[2]):
                self._decoder.valid_range = int(match[1]), int(match[2])
        flags = metadata.read_flag_labels(tags)
        sample_values = partial(sample_grid_values, self._read_masked, self.grid)
        if (
            flags
            and "flag_masks" not in tags
            and cf_values.is_flagged_quantity(flags, self._decoder, sample_values)
        ):
            self._decoder.flag_values = tuple(flags)
            self.variable = dataclasses.replace(self.variable, kind="number", labels={})

    def _read_variable(self, file: FileSource) -> Variable:
        """Return the name, kind and labels of a band that has no geoml metadata."""
        raster = self.raster
        index = self.band_number - 1
        name = (raster.descriptions[index] or "").strip()
        if _DEFAULT_BAND_NAME_PATTERN.fullmatch(name):
            name = file.stem if len(raster.bands) == 1 else f"{file.stem}_{self.band_number}"
        tags = raster.tags[index]
        labels = raster.labels.get(self.band_number) or metadata.read_flag_labels(tags)
        if labels is None and self.band_number not in raster.palette_bands:
            return Variable(name)
        return Variable(name, "class", labels=labels or {})

    def _read_masked(self, window: Window) -> NDArray:
        """Return stored values, with NaN where the file declares them missing."""
        values = self._decoder.mask_nodata(self.raster.read(self.band_number, window))
        if self.raster.has_mask:
            values[self.raster.read_mask(self.band_number, window)] = np.nan
        return values

    def read_cells(self, window: Window, year: int | None) -> NDArray:
        dtype = self.raster.dtypes[self.band_number - 1]
        sample_values = partial(sample_values_around_cell, self._read_masked, self.grid, window)
        return self._decoder.decode(self._read_masked(window), dtype, sample_values)

    def read_decimated(
        self, grid: Grid, window: Window, shape: tuple[int, int], *, use_overviews: bool
    ) -> NDArray | None:
        if (offset := find_cell_offset(self.grid, grid)) is None:
            return None
        window = shift_window(window, *offset)
        if intersect_windows(window, self.grid.full_window) != window:
            return None
        # Overviews average class codes, angles and any fill value that the file does not declare.
        use_overviews &= self.resampling == "bilinear" and self._decoder.has_only_nodata(
            self.raster.nodata[self.band_number - 1]
        )
        stored = self.raster.read_decimated(self.band_number, window, shape, use_overviews)
        if stored is None:
            return None

        def sample_values(index: tuple[int, ...]) -> NDArray:
            steps = window.height // shape[0], window.width // shape[1]
            cell = tuple(i * step + step // 2 for i, step in zip(index, steps, strict=True))
            return sample_values_around_cell(self._read_masked, self.grid, window, cell)

        dtype = self.raster.dtypes[self.band_number - 1]
        return self._decoder.decode(self._decoder.mask_nodata(stored), dtype, sample_values)


def open_raster_layers(raster: RasterFile, file: FileSource) -> list[Layer]:
    """Return the bands that `file` selects. The years of a saved stack's layer become one layer."""
    if conditions := file.drop_conditions(*METADATA_KEYS).conditions:
        raise InputError(
            f'{file}: a raster has no "{conditions[0].key}". {format_suggestion("", METADATA_KEYS)}'
        )
    bands = [RasterBand(raster, band_number, file) for band_number in raster.bands]
    layers: list[Layer] = [band for band in bands if band.year is None]
    for name in dict.fromkeys(band.variable.name for band in bands if band.year is not None):
        steps = [band for band in bands if band.year is not None and band.variable.name == name]
        dates = Dates.from_years(np.array([band.year for band in steps]))
        layers.append(YearlyLayer(LayerSequenceCube(steps, dates)))
    if not file.parts:
        return layers
    selector = ":".join(file.parts)
    # In order of precedence: the exact name, the name in any case, the band number or description.
    for matches in (
        [layer for layer in layers if layer.variable.name == selector],
        [layer for layer in layers if layer.variable.name.casefold() == selector.casefold()],
        [
            band
            for band in bands
            if selector in (str(band.band_number), raster.descriptions[band.band_number - 1])
        ],
    ):
        if matches:
            return list(matches)
    names = [layer.variable.name for layer in layers]
    raise InputError(
        f'{raster.name} has no band "{selector}". {format_suggestion(selector, names)}'
    )
