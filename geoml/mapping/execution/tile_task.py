"""The one function that computes a tile, in a thread or on a cluster worker."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.band import RasterKind
from geoml.core.cell_order import unflatten_cells
from geoml.fitted.kriging_cache import cache_kriging
from geoml.io.cog.block_log import pack_record
from geoml.io.cog.overviews import EncodedBlock, Pyramid
from geoml.layers.stack import Stack
from geoml.mapping.tile import ReadChecksum, Tile, TileProduct, is_all_nan

INFINITE_COUNT_KEY = "infinite"
"""The counter of values that float32 cannot represent, which are written as nodata."""

_DISTRIBUTION_KINDS = (RasterKind.INTERVAL, RasterKind.QUANTILES, RasterKind.EXCEEDANCE)

TileRequest = tuple[int, Sequence[ReadChecksum] | None]
"""A tile index, and the tile's input checksums if an interrupted run completed it."""


@dataclass(frozen=True)
class TileTask:
    """A product applied to a stack in square tiles, which are indexed in row-major order.

    Attributes
    ----------
    stack : Stack
        The layers.
    product : TileProduct
        The function to compute.
    pyramid : Pyramid
        The product's rasters and their encodings.
    tile_size : int
        The side of a tile in cells: the block size times a power of 2.
    """

    stack: Stack
    product: TileProduct
    pyramid: Pyramid
    tile_size: int
    _empty_layer_hint: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        """Return the number of tiles."""
        row_count, column_count = self.stack.grid.shape
        return -(-row_count // self.tile_size) * -(-column_count // self.tile_size)

    def __call__(self, request: TileRequest) -> bytes | None:
        """Return the tile's `BlockLog` record, or None if its previous record is still valid."""
        tile_index, checksums = request
        size = self.tile_size
        row_count, column_count = self.stack.grid.shape
        tile_row, tile_column = divmod(tile_index, -(-column_count // size))
        top, left = tile_row * size, tile_column * size
        window = Window(left, top, min(size, column_count - left), min(size, row_count - top))
        if checksums is not None and Tile(self.stack, window).matches_checksums(checksums):
            return None
        tile = Tile(self.stack, window, self._empty_layer_hint)
        # Overflow is counted in `_encode_blocks`, and NaN represents nodata throughout.
        with np.errstate(over="ignore", invalid="ignore"):
            has_variance = any(spec.kind in _DISTRIBUTION_KINDS for spec in self.pyramid.specs)
            with cache_kriging(has_variance=has_variance):
                maps = self.product(tile)
            blocks = list(self._encode_blocks(tile, maps, tile_row, tile_column))
        return pack_record(blocks, tile=tile_index, counts=tile.counts, checksums=tile.checksums)

    def _encode_blocks(
        self, tile: Tile, maps: Mapping[str, NDArray], tile_row: int, tile_column: int
    ) -> Iterator[EncodedBlock]:
        """Yield the blocks and overviews of every band in `maps` that has a valid cell."""
        blocks_per_side = self.tile_size // self.pyramid.block_size
        for raster_index, spec in enumerate(self.pyramid.specs):
            band_values = maps[spec.filename]
            if band_values.shape != (expected_shape := (len(spec.bands), tile.size)):
                raise ValueError(
                    f"The values of {spec.filename} must have shape {expected_shape}, "
                    f"got {band_values.shape}."
                )
            for band_index, cells in enumerate(band_values):
                if is_all_nan(cells):
                    continue
                flat_values = cells[None].astype(np.float32, copy=False)
                values = unflatten_cells(flat_values, tile.grid.shape)[0]
                if (is_infinite := np.isinf(values)).any():
                    tile.add_count(INFINITE_COUNT_KEY, int(is_infinite.sum()))
                    values[is_infinite] = np.nan
                yield from self.pyramid.encode_tile(
                    values, raster_index, band_index, 0, tile_row, tile_column, blocks_per_side
                )
