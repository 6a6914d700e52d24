"""A cache in memory for small series, whose many reads are dominated by overhead."""

from collections.abc import Callable, Sequence

from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.io.raster.caches import WeightedLRUCache

MAX_ARRAY_CACHE_SIZE = 2**18
"""The number of values up to which an array is held in memory."""


class ArrayCache:
    """An entire array of `shape` (planes, rows, columns), which is read like a `DiskBlockCache`."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self._cache = WeightedLRUCache(1)

    def read(
        self, load_block: Callable[[slice, Window], NDArray], planes: Sequence[int], window: Window
    ) -> NDArray:
        """Return a copy of a window of some planes. The first call loads the array."""
        plane_count, height, width = self.shape
        values = self._cache.get_or_compute(
            None, lambda: load_block(slice(0, plane_count), Window(0, 0, width, height))
        )
        return values[list(planes), *window.toslices()]
