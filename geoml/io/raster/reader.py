"""Thread-safe, north-up reading of local and remote rasters through GDAL."""

import math
import re
import sys
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geoml.config import limits
from geoml.config.source_syntax import FileSource, is_remote_path, redact_credentials
from geoml.core.geodesy import parse_crs
from geoml.core.grid import Grid, check_latitude_range
from geoml.errors import InputError
from geoml.io.raster.caches import DiskBlockCache, ThreadLocalState
from geoml.io.raster.class_labels import read_class_labels
from geoml.io.raster.deflate import DeflateBlockReader
from geoml.io.raster.signatures import check_netcdf_size, check_not_hdf4

_STRIP_BLOCK_ROWS = 128  # decoded at once
_STRIP_CACHE_ROWS = 4096
_MAX_STRIP_CACHE_BYTES = 2**31

_RESERVED_DESCRIPTOR_COUNT = 160  # for outputs, caches, NetCDF files and reads in progress

_open_handles: "weakref.WeakSet[DatasetReader]" = weakref.WeakSet()


class RasterFile:
    """A raster's metadata, and windowed access to its stored values.

    Each thread has a separate GDAL handle, because a shared one silently returns incorrect pixels.

    Parameters
    ----------
    file : FileSource
        A ``[crs=...]`` condition overrides the file's CRS.
    keep_open : bool
        Whether handles stay open between reads. Pass False for one of many files, so that the
        process does not exhaust its file descriptors.

    Attributes
    ----------
    name : str
        The path without credentials.
    grid : Grid
        A south-up raster is presented as north-up.
    files : tuple of str
        `name`, and the sources of a VRT.
    bands : list of int
        The band numbers, counted from 1, without alpha bands.
    palette_bands : set of int
        The numbers of the bands that have a color table.
    labels : dict of int to dict of int to str
        The class labels, by band number and code.
    descriptions, units, dtypes, nodata, scales, offsets, tags : sequence
        One item per band, indexed from 0.
    dataset_tags : dict of str to str
        The metadata of the file as a whole.
    driver : str
        The short name of the GDAL driver.
    has_mask : bool
        Whether the file has a mask band or an alpha band.

    Raises
    ------
    InputError
        If the file is unreadable, is not georeferenced, or has an unsupported layout.
    """

    def __init__(self, file: FileSource, *, keep_open: bool = True) -> None:
        self.name = redact_credentials(file.path)
        self.keep_open = keep_open
        self._is_remote = is_remote_path(file.path)
        self._path = file.path if self._is_remote else str(Path(file.path).absolute())
        self._handles = ThreadLocalState()
        # A handle that is still open at interpreter shutdown prints errors.
        weakref.finalize(self, vars(self._handles).clear)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with self._open_dataset() as dataset:
                self._check_supported(dataset)
                self._read_grid(dataset, file)
                self._read_band_metadata(dataset)
                self._strip_cache = self._create_strip_cache(dataset)
                self._deflate_reader = DeflateBlockReader.from_dataset(dataset)

    def read(self, band: int, window: Window) -> NDArray:
        """Read a band's stored values.

        Parameters
        ----------
        band : int
            Counted from 1.
        window : Window
            Must lie within `grid`.

        Returns
        -------
        ndarray of shape (window.height, window.width)
            In the stored data type, without nodata, scale or offset applied.
        """
        values = self._read_stored(band, self._get_stored_window(window))
        return values[::-1].copy() if self._is_south_up else values

    def read_decimated(
        self, band: int, window: Window, shape: tuple[int, int], use_overviews: bool
    ) -> NDArray | None:
        """Read the stored values that `Layer.read_decimated` describes, from only their blocks.

        Returns
        -------
        ndarray with `shape`, or None
            None if no block would be skipped, GDAL would use overviews against `use_overviews`, or
            the file needs a mask, a flip or sources whose resampling is unknown.
        """
        if self.has_mask or self._is_south_up or self._is_vrt:
            return None
        with self._open_dataset("is damaged or incomplete") as dataset:
            has_skipped_blocks = dataset.block_shapes[0][0] < window.height // shape[0]
            if not (use_overviews if dataset.overviews(band) else has_skipped_blocks):
                return None
            return dataset.read(band, window=window, out_shape=shape)

    def read_mask(self, band: int, window: Window) -> NDArray:
        """Read the mask or alpha band.

        Parameters
        ----------
        band : int
            Counted from 1.
        window : Window

        Returns
        -------
        ndarray of bool, shape (window.height, window.width)
            True where cells are masked.
        """
        stored_window = self._get_stored_window(window)
        is_masked = np.zeros((window.height, window.width), bool)
        if self._has_mask_band:
            with self._open_dataset("has a damaged mask") as dataset:
                is_masked |= dataset.read_masks(band, window=stored_window) == 0
        for alpha_band in self._alpha_bands:
            is_masked |= self._read_stored(alpha_band, stored_window) == 0
        return is_masked[::-1] if self._is_south_up else is_masked

    def _read_stored(self, band: int, window: Window) -> NDArray:
        """Read a window of one band in the file's row order."""
        if self._strip_cache and self.keep_open and window.height >= 64:
            return self._strip_cache.read(self._load_block, [band - 1], window)[0]
        return self._load_block(slice(band - 1, band), window)[0]

    def _check_supported(self, dataset: DatasetReader) -> None:
        """Raise `InputError` unless the dataset has georeferenced, real-valued bands."""
        if dataset.driver == "netCDF" and not self._is_remote:
            check_netcdf_size(self._path)
        if not dataset.count:
            subdatasets = dataset.subdatasets
            example = redact_credentials(subdatasets[0]) if subdatasets else "none was found"
            raise InputError(f"{self.name} has no bands. Use one of its subdatasets: {example}")
        if dataset.transform.is_identity or dataset.transform.is_degenerate:
            raise InputError(f"{self.name} has no geotransform. Georeference it in a GIS.")
        if any(dtype.startswith("complex") for dtype in dataset.dtypes):
            raise InputError(
                f"{self.name} contains complex numbers. Export their amplitude instead."
            )

    def _read_grid(self, dataset: DatasetReader, file: FileSource) -> None:
        """Set the grid, and whether the rows are stored from south to north."""
        crs = parse_crs(crs_text) if (crs_text := file.get_setting("crs")) else dataset.crs
        if not crs:
            raise InputError(
                f'{self.name} has no CRS. Specify it, as in "{self.name}[crs=EPSG:32633]".'
            )
        transform = dataset.transform
        self._is_south_up = transform.e > 0 and not (transform.b or transform.d)
        if self._is_south_up:
            north = transform.f + transform.e * dataset.height
            transform = Affine(transform.a, 0, transform.c, 0, -transform.e, north)
        self.grid = check_latitude_range(Grid(crs, transform, dataset.shape), self.name)

    def _read_band_metadata(self, dataset: DatasetReader) -> None:
        """Set the list of files and the attributes of the bands."""
        self._is_vrt = dataset.driver == "VRT"
        vrt_sources = dataset.files[1:] if self._is_vrt else ()
        self.files = (self.name, *map(redact_credentials, vrt_sources))
        roles = dict(zip(dataset.indexes, dataset.colorinterp, strict=True))
        self.bands = [band for band, role in roles.items() if role != ColorInterp.alpha]
        self.palette_bands = {band for band, role in roles.items() if role == ColorInterp.palette}
        self.descriptions = dataset.descriptions
        self.units = dataset.units
        self.dtypes = dataset.dtypes
        self.nodata = dataset.nodatavals
        self.scales = dataset.scales
        self.offsets = dataset.offsets
        self.tags = [dataset.tags(band) for band in dataset.indexes]
        self.dataset_tags = dataset.tags()
        self.driver = dataset.driver
        # GDAL's mask includes an alpha band only for 2 or 4 unsigned bands without nodata.
        self._alpha_bands = [band for band in roles if band not in self.bands]
        mask_flags = dataset.mask_flag_enums[0]
        self._has_mask_band = (
            MaskFlags.per_dataset in mask_flags and MaskFlags.alpha not in mask_flags
        )
        self.has_mask = self._has_mask_band or bool(self._alpha_bands)
        self.labels = read_class_labels(dataset) if np.dtype(self.dtypes[0]).kind in "iu" else {}

    def _create_strip_cache(self, dataset: DatasetReader) -> DiskBlockCache | None:
        """Check the block size, and return a cache if the file has wide, compressed strips."""
        row_count, column_count = dataset.shape
        block_height, block_width = dataset.block_shapes[0]
        if block_height * block_width > limits.MAX_BLOCK_CELLS:
            raise InputError(
                f"{self.name} is stored in blocks of {block_height:,} x {block_width:,} cells, too "
                "large to read. Convert it with: gdal_translate -of COG"
            )
        is_encoded = dataset.compression is not None or dataset.driver != "GTiff"
        if not (is_encoded and block_width == column_count > 1024 and len(set(self.dtypes)) == 1):
            return None
        plane_count = dataset.count if dataset.interleaving == Interleaving.pixel else 1
        row_bytes = column_count * np.dtype(self.dtypes[0]).itemsize
        max_row_count = min(_STRIP_BLOCK_ROWS, 2**25 // (row_bytes * plane_count))
        strip_count = max(max_row_count // block_height, 1)
        cache_bytes = max(_STRIP_CACHE_ROWS, block_height) * row_bytes * dataset.count
        return DiskBlockCache(
            shape=(dataset.count, row_count, column_count),
            block_shape=(plane_count, strip_count * block_height, column_count),
            dtype=self.dtypes[0],
            capacity=min(cache_bytes, _MAX_STRIP_CACHE_BYTES),
        )

    @contextmanager
    def _open_dataset(self, problem: str = "cannot be read as a raster") -> Iterator[DatasetReader]:
        """Yield this thread's handle, and convert GDAL errors to an `InputError` with `problem`."""
        handles = vars(self._handles)
        try:
            # Outside a `rasterio.Env`, GDAL prints warnings that include the URL's credentials.
            needs_environment = self._is_remote or "dataset" not in handles or self._is_vrt
            gdal_options = _get_remote_options(self._path) if self._is_remote else {}
            with rasterio.Env(**gdal_options) if needs_environment else nullcontext():
                # The handle is put back only on success, so a failed one is never reused.
                dataset = handles.pop("dataset", None) or rasterio.open(self._path)
                yield dataset
                if self.keep_open and (
                    dataset in _open_handles or len(_open_handles) < _get_max_handle_count()
                ):
                    _open_handles.add(dataset)
                    handles["dataset"] = dataset
                else:
                    dataset.close()
        except RasterioError as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            query = self._path.partition("?")[2]
            reason = str(cause).replace(query, "") if query else str(cause)
            reason = redact_credentials(reason).strip(". ").rstrip("?")
        else:
            return
        if not self._is_remote:
            check_not_hdf4(self.name)
        raise InputError(
            f"{self.name} {problem} ({reason}). Check the file, or obtain a new copy."
        ) from None

    def _get_stored_window(self, window: Window) -> Window:
        """Convert a window of the north-up grid to the file's row order."""
        if not self._is_south_up:
            return window
        top = self.grid.shape[0] - window.row_off - window.height
        return Window(window.col_off, top, window.width, window.height)

    def _load_block(self, planes: slice, window: Window) -> NDArray:
        """Read (planes, rows, columns) in the file's row order. `planes` is counted from 0."""
        location = f"row {window.row_off:,}, column {window.col_off:,}"
        with self._open_dataset(f"is damaged or incomplete near {location}") as dataset:
            bands = list(range(planes.start + 1, planes.stop + 1))
            if self._deflate_reader:
                return self._deflate_reader.read(dataset, bands, window)
            return dataset.read(bands, window=window)


def _get_max_handle_count() -> float:
    """Return the number of GDAL handles that may stay open in this process."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    is_unlimited = limit == resource.RLIM_INFINITY
    return math.inf if is_unlimited else max(limit - _RESERVED_DESCRIPTOR_COUNT, limit // 4)


def _get_remote_options(path: str) -> dict[str, str]:
    """Return GDAL options that request sidecar files by name, without a directory listing."""
    options = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE", "GDAL_HTTP_MAX_RETRY": "2"}
    if re.fullmatch(r"(?i)(https?|s3|gs)://[^?]*\.tiff?", path):
        # GDAL would otherwise request dozens of sidecar files that do not affect the values.
        options["CPL_VSIL_CURL_ALLOWED_EXTENSIONS"] = ".tif,.tiff,.aux.xml,.msk,.tfw"
    return options
