"""What later steps need from the tiles that the extraction of samples has read.

The folds need the cells that have values, and the fingerprints a few patches. Both are spread over
the whole grid, so reading them separately would decode most blocks of every layer again.
"""

import itertools
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.grid import Grid, get_window_slices, intersect_windows
from geoml.layers.loading.fingerprint import iter_patches
from geoml.layers.stack import Stack

TILE_SIZE = 256
_MAX_TILE_COUNT = 2048  # a mask takes 8 kB

_records: "WeakKeyDictionary[Stack, TileRecord]" = WeakKeyDictionary()


class TileRecord:
    """Extracts from whole tiles of a stack without yearly layers. Threads may add different tiles.

    Parameters
    ----------
    grid : Grid
    layer_count : int
    """

    def __init__(self, grid: Grid, layer_count: int) -> None:
        self._grid = grid
        self._packed_masks: dict[Window, NDArray] = {}
        self._patches = {
            patch: np.empty((layer_count, patch.height, patch.width), np.float32)
            for patch in iter_patches(grid)
        }

    def list_tiles(self, window: Window) -> list[Window]:
        """Return the tiles that intersect `window`."""
        starts = (
            range(start - start % TILE_SIZE, stop, TILE_SIZE) for start, stop in window.toranges()
        )
        height, width = self._grid.shape
        return [
            Window(left, top, min(TILE_SIZE, width - left), min(TILE_SIZE, height - top))
            for top, left in itertools.product(*starts)
        ]

    def add_tile(self, tile: Window, values: NDArray) -> None:
        """Record the (n_layers, height, width) `values` of one of `list_tiles`."""
        if len(self._packed_masks) >= _MAX_TILE_COUNT:
            return
        for patch, patch_values in self._patches.items():
            _copy_intersection(values, tile, patch_values, patch)
        self._packed_masks[tile] = np.packbits(np.isfinite(values).all(axis=0), axis=1)

    def get_valid_mask(self, window: Window) -> NDArray | None:
        """Return the cells of `window` where every layer has a value, or None if it is unread."""
        if not self._has_window(window):
            return None
        mask = np.empty((window.height, window.width), bool)
        for tile in self.list_tiles(window):
            _copy_intersection(np.unpackbits(self._packed_masks[tile], axis=1), tile, mask, window)
        return mask

    def get_patches(self) -> dict[Window, NDArray]:
        """Return the (n_layers, height, width) values of the fingerprint patches that were read."""
        return {patch: values for patch, values in self._patches.items() if self._has_window(patch)}

    def _has_window(self, window: Window) -> bool:
        return all(tile in self._packed_masks for tile in self.list_tiles(window))


def get_tile_record(stack: Stack) -> TileRecord:
    """Return the record of a stack, which is empty at first and lives as long as the stack.

    Parameters
    ----------
    stack : Stack

    Returns
    -------
    TileRecord
    """
    if stack not in _records:
        _records.setdefault(stack, TileRecord(stack.grid, len(stack.layers)))
    return _records[stack]


def _copy_intersection(
    source: NDArray, source_window: Window, target: NDArray, target_window: Window
) -> None:
    """Copy the cells that two windows share, along the last two axes."""
    if shared := intersect_windows(source_window, target_window):
        cells = source[..., *get_window_slices(shared, source_window)]
        target[..., *get_window_slices(shared, target_window)] = cells
