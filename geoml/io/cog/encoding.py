"""The data type of a raster, and the compression of its blocks in TIFF's format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import deflate
import numpy as np
from numpy.typing import NDArray

from geoml.core.band import Band, Statistics
from geoml.io.raster.deflate import undo_predictor

_NODATA = {"uint8": 255, "uint16": 65535, "int16": -32768, "float32": math.nan}
_INT16_STEP_COUNT = 32766  # on each side of the band's offset
_SMOOTH_ROLES = ("value", "diverging", "change", "correlation")
_EXPONENT_BITS = np.uint32(0x7F800000)
_NO_PREDICTOR, _INTEGER_PREDICTOR, _FLOAT_PREDICTOR = 1, 2, 3


def round_mantissas(
    values: NDArray, relative_error: float, max_error: NDArray | float = math.inf
) -> NDArray:
    """Round values to multiples of a power of 2, whose trailing zero bits compress well.

    Parameters
    ----------
    values : ndarray of float32
        NaN and infinity are unchanged.
    relative_error : float
        The largest change, as a fraction of the value.
    max_error : float or ndarray of float32
        The largest change in the units of `values`. It broadcasts with them.

    Returns
    -------
    ndarray of float32
    """
    max_steps = np.minimum(np.abs(values) * np.float32(2 * relative_error), 2 * max_error)
    # Clearing the mantissa gives the largest power of 2 that is at most the step.
    steps = (max_steps.view(np.uint32) & _EXPONENT_BITS).view(np.float32)
    with np.errstate(all="ignore"):
        rounded = np.rint(values / steps) * steps
    # A step of 0, a quotient that overflows and a value that is not finite all end here.
    np.copyto(rounded, values, where=~np.isfinite(rounded))
    return rounded


@dataclass(frozen=True)
class BlockEncoding:
    """How the square blocks of one raster are stored.

    Attributes
    ----------
    dtype : {"uint8", "uint16", "int16", "float32"}
        The stored data type.
    block_size : int
        The side of a block, in cells.
    is_smooth : bool
        Whether differences between adjacent cells are stored. Classes, and probabilities that
        count a forest's votes, repeat exactly and compress better without differencing.
    scales, offsets : tuple of float
        For int16, ``value = stored * scale + offset`` per band. Otherwise empty.
    """

    dtype: str
    block_size: int
    is_smooth: bool = False
    scales: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()

    @classmethod
    def from_bands(
        cls,
        bands: Sequence[Band],
        block_size: int,
        statistics: Sequence[Statistics] = (),
        *,
        int16: bool = False,
    ) -> "BlockEncoding":
        """Select the narrowest data type that represents the bands.

        Parameters
        ----------
        bands : sequence of Band
            The bands of one raster.
        block_size : int
            The side of a block, in cells.
        statistics : sequence of Statistics, optional
            The statistics of each band, once they are computed. `int16` requires them.
        int16 : bool
            Whether to store numeric bands as scaled 16-bit integers.

        Returns
        -------
        BlockEncoding
        """
        if all(band.is_categorical for band in bands):
            codes: list[float] = [code for band in bands for code in band.classes]
            codes += [bound for s in statistics if s.count for bound in (s.minimum, s.maximum)]
            for encoding in (cls("uint8", block_size), cls("uint16", block_size)):
                if encoding.can_represent(np.array(codes)):
                    return encoding
        elif int16:
            scales, offsets = zip(*map(_compute_scale_and_offset, bands, statistics), strict=True)
            pairs = zip(scales, bands, strict=True)
            if all(scale == 1 for scale, band in pairs if band.is_categorical):
                return cls("int16", block_size, is_smooth=True, scales=scales, offsets=offsets)
        is_smooth = any(band.role in _SMOOTH_ROLES for band in bands)
        return cls("float32", block_size, is_smooth=is_smooth)

    @property
    def nodata(self) -> float:
        """The stored value of a missing cell."""
        return _NODATA[self.dtype]

    @property
    def predictor(self) -> int:
        """The value of the TIFF Predictor tag."""
        if not self.is_smooth:
            return _NO_PREDICTOR
        return _FLOAT_PREDICTOR if self.dtype == "float32" else _INTEGER_PREDICTOR

    def to_float32(self) -> "BlockEncoding":
        """Return this encoding with the type float32, which represents any value."""
        return replace(self, dtype="float32")

    def can_represent(self, values: NDArray) -> bool:
        """Return whether the unscaled `values` are within the range of the data type."""
        return self.dtype == "float32" or not ((values < 0) | (values >= self.nodata)).any()

    def quantize(self, values: NDArray, band_index: int) -> NDArray:
        """Convert the `values` of one band to stored units."""
        if not self.scales:
            return values
        shifted = values.astype(np.float64) - self.offsets[band_index]
        return np.rint(shifted / self.scales[band_index])

    def encode(self, values: NDArray) -> bytes:
        """Pad quantized (rows, columns) `values` to a block with nodata, and DEFLATE it."""
        size = self.block_size
        block = np.full((size, size), self.nodata, np.dtype(self.dtype).newbyteorder("<"))
        is_missing = np.isnan(values)
        data_region = block[: values.shape[0], : values.shape[1]]
        # A masked copy is several times slower.
        np.copyto(data_region, values, casting="unsafe", where=not is_missing.any() or ~is_missing)
        if self.predictor == _FLOAT_PREDICTOR:
            # Each row is stored as four byte planes, the most significant first.
            planes = block.view(np.uint8).reshape(size, size, 4)
            block = np.concatenate([planes[:, :, byte] for byte in (3, 2, 1, 0)], axis=1)
        if self.predictor != _NO_PREDICTOR:
            block[:, 1:] = np.diff(block)
        return bytes(deflate.zlib_compress(block.data, 1))

    def decode(self, data: bytes) -> NDArray:
        """Return the float32 values of a block, which may be stored as float32 for any `dtype`."""
        inflated = deflate.zlib_decompress(data, 4 * self.block_size**2)
        rows = np.frombuffer(inflated, np.uint8).reshape(self.block_size, -1)
        if rows.shape[1] == 4 * self.block_size:
            return undo_predictor(rows, np.dtype(np.float32), self.to_float32().predictor)
        codes = rows.view(np.dtype(self.dtype).newbyteorder("<"))
        return np.where(codes == self.nodata, np.float32(np.nan), codes)


def _compute_scale_and_offset(band: Band, statistics: Statistics) -> tuple[float, float]:
    """Return the smallest 1-2-5 scale that spans the band, and an offset that is its multiple."""
    if not statistics.count:
        return 1.0, 0.0
    max_magnitude = max(-statistics.minimum, statistics.maximum)
    if band.is_categorical:
        return max(max_magnitude / _INT16_STEP_COUNT, 1.0), 0.0
    half_range = (statistics.maximum - statistics.minimum) / 2
    min_scale = (half_range or max_magnitude or _INT16_STEP_COUNT) / _INT16_STEP_COUNT
    exponent = math.floor(math.log10(min_scale))
    candidates = (float(f"{mantissa}e{exponent}") for mantissa in (1, 2, 5, 10))
    scale = next(candidate for candidate in candidates if candidate >= min_scale)
    if max_magnitude / scale <= _INT16_STEP_COUNT:
        return scale, 0.0
    return scale, round((statistics.minimum + half_range) / scale) * scale
