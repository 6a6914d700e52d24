"""Encoding of values as compressed blocks, with their statistics and overviews."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geoml.core.band import RasterSpec, Statistics
from geoml.io.cog.encoding import BlockEncoding, round_mantissas

BLOCK_ENTRY_DTYPE = np.dtype(
    [(name, "<i4") for name in ("raster", "band", "level", "row", "column", "is_quarter", "count")]
    + [(name, "<f8") for name in ("minimum", "maximum", "mean", "sum_of_squares")]
    + [("length", "<i8"), ("offset", "<i8")]
)
"""The index entry of a block: its position, statistics and byte range. Level 0 is full resolution.

An entry with `is_quarter` is one quarter of an overview block, as uncompressed float32. Other
tiles produce the remaining three quarters. Its row and column are in units of quarters.
"""

EncodedBlock = tuple[tuple[float, ...], bytes]
"""The fields of a block's entry that precede `length`, and the block's bytes."""

_NO_STATISTICS = (0, 0.0, 0.0, 0.0, 0.0)
_MAX_RELATIVE_OVERVIEW_ERROR = 0.01  # retains the small values of a skewed band


@dataclass(frozen=True)
class Pyramid:
    """The rasters of a run, on one grid, with overviews down to a single block.

    Attributes
    ----------
    shape : tuple of int
        The rows and columns at full resolution.
    specs : sequence of RasterSpec
        The rasters.
    encodings : tuple of BlockEncoding
        The encoding of each raster. All have the same block size.
    """

    shape: tuple[int, int]
    specs: Sequence[RasterSpec]
    encodings: tuple[BlockEncoding, ...]

    @property
    def block_size(self) -> int:
        """The side of a block, in cells."""
        return self.encodings[0].block_size

    @property
    def level_shapes(self) -> list[tuple[int, int]]:
        """The rows and columns of each level."""
        shapes = [self.shape]
        while max(shapes[-1]) > self.block_size:
            shapes.append(((shapes[-1][0] + 1) // 2, (shapes[-1][1] + 1) // 2))
        return shapes

    def encode_tile(
        self,
        values: NDArray,
        raster_index: int,
        band_index: int,
        level: int,
        row: int,
        column: int,
        blocks_per_side: int,
    ) -> Iterator[EncodedBlock]:
        """Encode a square of blocks, and the overviews that depend on no other square.

        Parameters
        ----------
        values : ndarray of shape (rows, columns)
            The square's float32 values, with NaN for nodata. It is smaller at the grid's edges.
        raster_index, band_index, level : int
            The raster, band and overview level, from 0.
        row, column : int
            The position, in units of such squares.
        blocks_per_side : int
            The side of the square in blocks: a power of 2.

        Yields
        ------
        EncodedBlock
            Each block that has a valid cell, then a quarter block if a coarser level remains.
        """
        size = self.block_size
        last_level = len(self.level_shapes) - 1
        is_categorical = self.specs[raster_index].bands[band_index].is_categorical
        while blocks_per_side:
            for top in range(0, values.shape[0], size):
                for left in range(0, values.shape[1], size):
                    block = values[top : top + size, left : left + size]
                    if not np.isnan(block).all():
                        block_row = row * blocks_per_side + top // size
                        block_column = column * blocks_per_side + left // size
                        yield self.encode_block(
                            block, raster_index, band_index, level, block_row, block_column
                        )
            if level == last_level:
                return
            values = _downsample(values, is_categorical=is_categorical)
            level += 1
            blocks_per_side //= 2
        quarter = np.full((size // 2, size // 2), np.nan, "<f4")
        quarter[: values.shape[0], : values.shape[1]] = values
        yield (raster_index, band_index, level, row, column, 1, *_NO_STATISTICS), quarter.tobytes()

    def encode_block(
        self, values: NDArray, raster_index: int, band_index: int, level: int, row: int, column: int
    ) -> EncodedBlock:
        """Encode one block, as float32 if the raster's data type cannot represent its codes."""
        encoding = self.encodings[raster_index]
        spec = self.specs[raster_index]
        if level and spec.overview_tolerance and not spec.bands[band_index].is_categorical:
            values = _round_overview(values, spec.overview_tolerance)
        values = encoding.quantize(values, band_index)
        if not encoding.scales and not encoding.can_represent(values):
            encoding = encoding.to_float32()
        moments = _NO_STATISTICS if level else _compute_moments(values)
        return (raster_index, band_index, level, row, column, 0, *moments), encoding.encode(values)


def _round_overview(values: NDArray, tolerance: float) -> NDArray:
    """Round a block by at most `tolerance` times its range, and within that range."""
    minimum, maximum = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    max_error = tolerance * (float(maximum) - float(minimum))
    return round_mantissas(values, _MAX_RELATIVE_OVERVIEW_ERROR, max_error).clip(minimum, maximum)


def _downsample(values: NDArray, *, is_categorical: bool) -> NDArray:
    """Reduce each 2 × 2 cells to the mean, or the mode, of their valid values."""
    if values.shape[0] % 2 or values.shape[1] % 2:
        values = np.pad(values, [(0, size % 2) for size in values.shape], constant_values=np.nan)
    corners = [values[row::2, column::2] for row in (0, 1) for column in (0, 1)]
    if is_categorical:
        # Start with the first valid code, and override it with any code that occurs twice.
        a, b, c, d = (corner.copy() for corner in corners)
        mode = np.where(np.isnan(a), np.where(np.isnan(b), np.where(np.isnan(c), d, c), b), a)
        mode = np.where((b == c) | (b == d), b, np.where(c == d, c, mode))
        return np.where((a == b) | (a == c) | (a == d), a, mode)
    quarters = [corner * np.float32(0.25) for corner in corners]  # a sum of these cannot overflow
    valid_fraction = np.float32(1)
    if np.isnan(values).any():
        is_missing = np.isnan(quarters)
        valid_fraction = 1 - is_missing.sum(axis=0, dtype=np.float32) / 4
        quarters = list(np.where(is_missing, np.float32(0), quarters))
    with np.errstate(invalid="ignore"):
        return (quarters[0] + quarters[1] + quarters[2] + quarters[3]) / valid_fraction


def _compute_moments(values: NDArray) -> tuple[float, ...]:
    """Return the count, minimum, maximum, mean and sum of squared deviations of valid cells."""
    cells = values.ravel()
    if (is_missing := np.isnan(cells)).any():
        cells = cells[~is_missing]
    minimum, maximum = cells.min(), cells.max()
    if minimum == maximum:
        return len(cells), minimum, maximum, minimum, 0.0
    cells = cells.astype(np.float64)
    mean = cells.mean()
    cells -= mean
    return len(cells), minimum, maximum, mean, np.square(cells, out=cells).sum()


def pool_statistics(entries: NDArray, band_count: int) -> tuple[Statistics, ...]:
    """Pool the block `entries` of one raster by band. The result is independent of their order."""
    entries = entries[entries["count"] > 0]
    entries = entries[np.argsort(entries["band"])]
    band_starts = np.searchsorted(entries["band"], np.arange(1, band_count))
    return tuple(map(_pool_band_statistics, np.split(entries, band_starts)))


def _pool_band_statistics(entries: NDArray) -> Statistics:
    """Pool the moments of one band's blocks with exactly rounded sums."""
    count = int(entries["count"].sum(dtype=np.int64))
    if not count:
        return Statistics(0, math.nan, math.nan, math.nan, math.nan)
    mean = math.fsum(entries["count"] * entries["mean"]) / count
    sum_of_squares = math.fsum(
        entries["sum_of_squares"] + entries["count"] * (entries["mean"] - mean) ** 2
    )
    return Statistics(
        count=count,
        minimum=float(entries["minimum"].min()),
        maximum=float(entries["maximum"].max()),
        mean=mean,
        deviation=math.sqrt(sum_of_squares / count),
    )
