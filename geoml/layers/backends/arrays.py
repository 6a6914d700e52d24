"""NetCDF, Zarr and xarray variables as layers and cubes."""

import dataclasses
import math
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.config import limits
from geoml.config.source_syntax import FileSource, is_remote_path, redact_credentials
from geoml.core.dates import Dates
from geoml.core.grid import create_nan_array
from geoml.core.units import normalize_units
from geoml.core.variables import Variable
from geoml.errors import InputError, format_list, format_suggestion
from geoml.io.netcdf import cf_values
from geoml.io.netcdf.cf_axes import read_grid
from geoml.io.netcdf.cf_coordinates import find_spatial_dimensions, normalize_coordinates
from geoml.io.netcdf.cf_time import read_dates, read_step_attributes, read_units
from geoml.io.netcdf.curvilinear import CurvilinearIndex
from geoml.io.netcdf.deflated_chunks import DeflatedChunks, find_deflated_chunks
from geoml.io.raster import metadata
from geoml.io.raster.caches import DiskBlockCache, WeightedLRUCache
from geoml.io.raster.decoding import METADATA_KEYS
from geoml.io.raster.signatures import check_netcdf_size, check_not_hdf4
from geoml.layers.array_cache import MAX_ARRAY_CACHE_SIZE, ArrayCache
from geoml.layers.base import LayerBase
from geoml.layers.cube import Cube, YearlyLayer
from geoml.layers.value_sample import sample_grid_values, sample_values_around_cell

if TYPE_CHECKING:
    import xarray as xr

_MIN_BLOCK_SIZE = 2**18  # values; smaller reads are dominated by overhead
_MAX_BLOCK_SIZE = 2**25  # values
_CACHE_BYTES = 2**31
_MAX_CACHED_WINDOW_COUNT = 64
_MIN_TABLE_WINDOW_SIZE = 2**12  # cells
_MIN_TABLE_VARIABLE_SIZE = 2**25  # values; a smaller variable does not repay the import of Numba
_MIN_DIRECT_READ_SIZE = 2**22  # values; a smaller variable does not repay the import of h5py
_DEFAULT_VARIABLE_NAMES = ("Band1", "__xarray_dataarray_variable__")  # of GDAL and xarray


def open_array_file(file: FileSource) -> "xr.Dataset":
    """Open a NetCDF file or Zarr store without decoding its values or times."""
    import xarray as xr

    from geoml.io.netcdf.files import open_netcdf_dataset

    if is_remote_path(file.path):
        raise InputError(
            f"{redact_credentials(file.path)}: only GeoTIFFs are read remotely. Download it first."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Zarr warns about unconsolidated metadata
            if os.path.isdir(file.path):  # noqa: PTH112
                return xr.open_dataset(file.path, engine="zarr", decode_cf=False, cache=False)
            return open_netcdf_dataset(file.path)
    except (OSError, ValueError, KeyError) as error:
        check_not_hdf4(file.path)
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{file.path} cannot be read ({cause}). Check the file, or obtain a new copy."
        ) from None


def open_array_items(dataset: "xr.Dataset", file: FileSource) -> list[LayerBase]:
    """Return a layer or cube for each gridded variable that `file` selects."""
    for path in {file.path, *(array.encoding.get("source") for array in dataset.values())}:
        check_netcdf_size(str(path))
    dataset = normalize_coordinates(dataset)
    names = [str(name) for name, array in dataset.items() if find_spatial_dimensions(array)]
    if not names:
        raise InputError(
            f"{file.path} has no variable on a grid with x and y, or longitude and "
            "latitude, coordinates. Regrid it first, for instance with cdo remapbil."
        )
    if selector := ":".join(file.parts):
        matches = [name for name in names if name == selector]
        matches = matches or [name for name in names if name.lower() == selector.lower()]
        if not matches:
            raise InputError(
                f'{file.path} has no variable "{selector}". {format_suggestion(selector, names)}'
            )
        names = matches
    dimensions = {str(dimension) for name in names for dimension in dataset[name].dims}
    for condition in file.drop_conditions(*METADATA_KEYS).conditions:
        if condition.key not in dimensions:
            suggestion = format_suggestion(condition.key, sorted(dimensions))
            raise InputError(f'{file.path} has no dimension "{condition.key}". {suggestion}')
    return [_open_variable(dataset[name], dataset, file) for name in names]


def _open_variable(array: "xr.DataArray", dataset: "xr.Dataset", file: FileSource) -> LayerBase:
    """Reduce a variable to its space and time dimensions, and return it as a layer or cube."""
    dates = None
    time_dimensions: tuple[str, ...] = ()
    for dimension in map(str, array.dims):
        if dimension in (find_spatial_dimensions(array) or ()):
            continue
        if not array.sizes[dimension]:
            raise InputError(f'{file.path} is empty along "{dimension}". Obtain a new copy.')
        label = next(
            (condition.values[0] for condition in file.conditions if condition.key == dimension),
            None,
        )
        if (
            label is None
            and not dates
            and (dates := read_dates(array, dimension, dataset, file.path))
        ):
            time_dimensions = (dimension,)
        else:
            array = array.isel({dimension: _find_label_index(array, dimension, label, file)})
    cube = ArrayCube(array, time_dimensions, dates or Dates.from_years([0]), dataset, file)
    cube.attributes = read_step_attributes(array, dataset)
    if dates and time_dimensions[0].lower() != "year":
        return cube
    return YearlyLayer(cube, is_static=not dates)


def _find_label_index(
    array: "xr.DataArray", dimension: str, label: str | None, file: FileSource
) -> int:
    """Return the index of a coordinate label. A dimension of length 1 needs no label."""
    values = array[dimension].to_numpy()
    labels = [f"{value:g}" if values.dtype.kind == "f" else str(value) for value in values.tolist()]
    if label is None and len(labels) == 1:
        return 0
    if label is not None and label.removesuffix(".0") in labels:
        return labels.index(label.removesuffix(".0"))
    raise InputError(
        f'{file.path}: "{array.name}" has {len(labels)} values along "{dimension}" '
        f'({format_list(labels, 8)}). Select one, as in "{file.name}:{array.name}'
        f'[{dimension}={labels[0]}]", or in Python with sel.'
    )


class ArrayCube(Cube):
    """A variable whose dimensions, rows, longitudes and time steps may be stored in any order."""

    def __init__(
        self,
        array: "xr.DataArray",
        time_dimensions: Sequence[str],
        dates: Dates,
        dataset: "xr.Dataset",
        file: FileSource,
    ) -> None:
        self.source_name = file.path
        if array.dtype.kind not in "biuf":
            raise InputError(
                f'{file.path}: "{array.name}" must be numeric, got the data type {array.dtype}. '
                "Select another variable."
            )
        self._index = read_grid(array, dataset, file.path, file.get_setting("crs"))
        self.grid = self._index.grid
        paths = (file.path, array.encoding.get("source", ""))
        self.files = tuple(path for path in paths if os.path.exists(path))[:1]  # noqa: PTH110
        dates.validate(file.path)
        self._step_indices = np.argsort(dates.date_keys, kind="stable")
        self.dates = dates.take(self._step_indices)
        self.predicted_target = metadata.read_predicted_target(dataset.attrs | array.attrs)
        self._values = array.variable
        self._dimensions = (*time_dimensions, *(find_spatial_dimensions(array) or ()))
        self._dtype = cf_values.get_stored_dtype(array)
        self._cache = _create_block_cache(array, self._dimensions, self._dtype)
        self._stored_name = str(array.name)
        self._can_read_chunks = (
            self.source_name in self.files
            and bool(array.encoding.get("zlib"))
            and array.dims == self._dimensions
            and array.size >= _MIN_DIRECT_READ_SIZE
        )
        self._run_cache = WeightedLRUCache(_MAX_CACHED_WINDOW_COUNT)
        self._chunk_index_cache = WeightedLRUCache(1)
        # The decoded value of each 16-bit code, or infinity until `read_block` has decoded it.
        self._code_table = None
        is_packed = self._dtype in (np.int16, np.uint16)
        if is_packed and time_dimensions and array.size >= _MIN_TABLE_VARIABLE_SIZE:
            self._code_table = np.full(2**16, np.inf, np.float32)
        units = read_units(array, dataset, dates if time_dimensions else None)
        self._read_metadata(array, file, units)

    def divide_cache_capacity(self, file_count: int) -> None:
        """Divide the cache capacity among `file_count` files, or disable the cache for too many."""
        if file_count > limits.MAX_OPEN_FILES:
            self._cache = None
        elif isinstance(self._cache, DiskBlockCache):
            self._cache.capacity = _CACHE_BYTES // file_count

    def _read_metadata(self, array: "xr.DataArray", file: FileSource, units: str | None) -> None:
        """Set the variable and the decoder from the CF attributes."""
        name = str(array.name)
        self._decoder = cf_values.create_decoder(array, f"{file.path}:{name}")
        # Arithmetic in xarray keeps the attributes and discards the encoding.
        if file.path not in self.files and not {"source", "dtype"} & set(array.encoding):
            cf_values.discard_stale_attributes(self._decoder, self._sample_stored_values)
        stored_metadata = metadata.read_layer_metadata(array.attrs, file.path)
        labels = metadata.read_flag_labels(array.attrs)
        self.is_kind_declared = bool(stored_metadata) or labels is not None
        if labels is not None and not stored_metadata and "flag_masks" not in array.attrs:
            flags = cf_values.read_numbers(array, "flag_values")
            if labels and len(flags) == len(labels):
                labels = dict(zip(map(int, flags), labels.values(), strict=True))
            flags = flags or list(labels)
            if cf_values.is_flagged_quantity(flags, self._decoder, self._sample_stored_values):
                self._decoder.flag_values, labels = tuple(flags), None
        variable = Variable("") if labels is None else Variable("", "class", labels=labels)
        self.variable = dataclasses.replace(
            stored_metadata[0] if stored_metadata else variable,
            name=file.stem if name in _DEFAULT_VARIABLE_NAMES else name,
            units=normalize_units(file.get_setting("units") or units),
        )
        self._decoder.labeled_codes = tuple(self.variable.labels)
        self._decoder.apply_source_settings(file)

    def _sample_stored_values(self) -> NDArray:
        """Return a sample of the valid stored values of the middle time step."""
        steps = np.array([len(self.dates) // 2])
        return sample_grid_values(lambda window: self._read_masked(steps, window), self.grid)

    def _find_chunks(self) -> DeflatedChunks | None:
        """Return the variable's chunks, if threads can inflate them concurrently."""
        if not self._can_read_chunks:
            return None
        return self._chunk_index_cache.get_or_compute(
            None,
            lambda: find_deflated_chunks(self.source_name, self._stored_name, self._values.shape),
        )

    def _load_block(self, steps: slice | NDArray, window: Window) -> NDArray:
        """Read (steps, rows, columns), with all three indexed in the stored order."""
        # Pairing from the end omits `steps` if the variable has no time dimension.
        key = dict(zip(self._dimensions[::-1], (*window.toslices()[::-1], steps), strict=False))
        try:
            if self._cache and isinstance(steps, slice) and (chunks := self._find_chunks()):
                values = chunks.read((steps, *window.toslices())[-len(self._dimensions) :])
            else:
                block = self._values[key]
                if block.chunks:
                    block = block.compute(scheduler="synchronous")
                values = block.to_numpy().transpose(block.get_axis_num(self._dimensions))
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{self.source_name} is damaged ({error}). Obtain a new copy."
            ) from None
        # Values are decoded in place, so an array that belongs to the caller is copied.
        values = values.astype(self._dtype, copy=self.source_name not in self.files)
        return values.reshape(-1, window.height, window.width)

    def _read_masked(self, steps: NDArray, window: Window) -> NDArray:
        """Return stored values in grid order, with NaN where the file declares them missing."""
        if isinstance(self._index, CurvilinearIndex):
            return self._read_curvilinear(self._index, steps, window)
        return self._decoder.mask_nodata(self._read_stored(steps, window))

    def _read_stored(self, steps: NDArray, window: Window) -> NDArray:
        """Return the stored values of a rectilinear grid, in grid order."""
        runs = self._run_cache.get_or_compute(window, lambda: self._locate_runs(window))
        blocks = [
            self._read_stored_window(steps, stored_window)[:, rows][:, :, columns]
            for stored_window, rows, columns in runs
        ]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=2)

    def _locate_runs(self, window: Window) -> list[tuple[Window, slice | NDArray, slice | NDArray]]:
        """Return the stored windows that hold `window`, with their rows and columns in order."""
        assert not isinstance(self._index, CurvilinearIndex)
        rows, columns = window.toslices()
        stored_rows, stored_columns = self._index.rows[rows], self._index.columns[columns]
        row_indexer = _make_indexer(stored_rows - stored_rows.min())
        # Reordered longitudes are stored as two contiguous runs.
        run_starts = np.flatnonzero(np.abs(np.diff(stored_columns)) > 1) + 1
        return [
            (_find_bounding_window(stored_rows, run), row_indexer, _make_indexer(run - run.min()))
            for run in np.split(stored_columns, run_starts)
        ]

    def _read_curvilinear(self, index: CurvilinearIndex, steps: NDArray, window: Window) -> NDArray:
        """Return the result of `_read_masked` for a curvilinear grid."""
        is_inside, rows, columns = index.locate_cells(window)
        values = create_nan_array(window, len(steps))
        if rows.size:
            block = self._read_stored_window(steps, _find_bounding_window(rows, columns))
            cells = block[:, rows - rows.min(), columns - columns.min()]
            with np.errstate(over="ignore"):
                values[:, is_inside] = self._decoder.mask_nodata(cells)
        return values

    def _read_stored_window(self, steps: NDArray, window: Window) -> NDArray:
        """Read a window whose rows and columns are indexed in the stored order."""
        stored_steps = self._step_indices[steps]
        if self._cache:
            return self._cache.read(self._load_block, stored_steps.tolist(), window)
        return self._load_block(_make_indexer(stored_steps), window)

    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        def sample_values(index: tuple[int, ...]) -> NDArray:
            regular_steps = np.linspace(0, len(self.dates) - 1, 6).astype(int)
            sampled_steps = np.union1d(regular_steps, steps[index[0]])
            return sample_values_around_cell(
                lambda patch: self._read_masked(sampled_steps, patch), self.grid, window, index
            )

        values = self._read_masked(steps, window)
        return self._decoder.decode(values, self._dtype.name, sample_values)

    def sum_steps(self, steps: NDArray, window: Window) -> NDArray:
        table = self._code_table
        is_small = window.width * window.height < _MIN_TABLE_WINDOW_SIZE
        if table is None or is_small or isinstance(self._index, CurvilinearIndex):
            return super().sum_steps(steps, window)
        from geoml.layers.kernels.code_sums import add_decoded_codes

        totals = np.zeros((window.height, window.width))
        batches = self.split_steps(steps, window)
        for batch in batches:
            add_decoded_codes(totals, self._read_codes(batch, window), table)
        if np.fmax.reduce(totals, axis=None) != np.inf:
            return totals
        totals[:] = 0
        for batch in batches:
            codes = self._read_codes(batch, window)
            table[codes] = self.read_block(batch, window)
            add_decoded_codes(totals, codes, table)
        return totals

    def _read_codes(self, steps: NDArray, window: Window) -> NDArray:
        return np.ascontiguousarray(self._read_stored(steps, window)).view(np.uint16)


def _find_bounding_window(rows: NDArray, columns: NDArray) -> Window:
    """Return the smallest window that contains `rows` and `columns`."""
    top, left = int(rows.min()), int(columns.min())
    return Window(left, top, int(columns.max()) + 1 - left, int(rows.max()) + 1 - top)


def _make_indexer(indices: NDArray) -> slice | NDArray:
    """Return an equivalent slice if there is one, since it reads faster and does not copy."""
    first, last = int(indices[0]), int(indices[-1])
    step = 1 if last >= first else -1
    if (np.diff(indices) != step).any():
        return indices
    return slice(first, last + step if last + step >= 0 else None, step)


def _create_block_cache(
    array: "xr.DataArray", dimensions: Sequence[str], dtype: np.dtype
) -> DiskBlockCache | ArrayCache | None:
    """Return a cache of whole chunks, or None for a large unchunked variable, which needs none."""
    chunks = {name: sizes[0] for name, sizes in zip(array.dims, array.chunks or (), strict=False)}
    chunks = chunks or array.encoding.get("preferred_chunks") or {}
    if not chunks and array.size > 8 * _MIN_BLOCK_SIZE:
        return None
    shape = [1, *(array.sizes[name] for name in dimensions)][-3:]
    if array.size <= MAX_ARRAY_CACHE_SIZE:
        return ArrayCache(shape)
    block_shape = [
        1,
        *(min(chunks.get(name, array.sizes[name]), array.sizes[name]) for name in dimensions),
    ][-3:]
    # Enlarge a small block along columns and rows in turn, and then along time.
    for axis in (2, 1) * 10 + (0,) * 20:
        if math.prod(block_shape) < _MIN_BLOCK_SIZE:
            block_shape[axis] = min(2 * block_shape[axis], shape[axis])
    while math.prod(block_shape) > _MAX_BLOCK_SIZE:
        block_shape[int(np.argmax(block_shape))] = -(-max(block_shape) // 2)
    return DiskBlockCache(shape, block_shape, dtype, _CACHE_BYTES)
