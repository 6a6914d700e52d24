"""Caches for repeated reads. Every cache is thread-safe, and is pickled without its contents."""

import itertools
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray
from rasterio.windows import Window

from geoml.core.grid import get_window_slices, intersect_windows
from geoml.errors import GeomlError

Result = TypeVar("Result")
BlockKey = tuple[int, ...]
"""The index of a block along planes, rows and columns."""

# A block is stored as vertical segments, so that reading a tile reads few other columns.
_SEGMENT_WIDTH = 256


class WeightedLRUCache:
    """A least-recently-used cache of computed results.

    Parameters
    ----------
    capacity : int
        The maximum total weight. The newest entry is retained even if it is heavier.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        # Oldest first. An entry is a lock, a list of zero or one results, and a weight.
        self._entries: dict[Hashable, tuple[threading.Lock, list[Any], int]] = {}
        self._total_weight = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightedLRUCache, (self.capacity,)

    def get_or_compute(
        self, key: Hashable, compute: Callable[[], Result], weight: int = 1
    ) -> Result:
        """Return the cached result for a key, or compute and cache it.

        Parameters
        ----------
        key : hashable
        compute : callable
            Called without arguments. Other threads that request `key` wait for its result.
        weight : int
            The entry's contribution to the total weight.

        Returns
        -------
        object
            The result of `compute`.
        """
        with self._lock:
            if key in self._entries:
                self._entries[key] = self._entries.pop(key)
            else:
                self._entries[key] = threading.Lock(), [], weight
                self._total_weight += weight
                while self._total_weight > self.capacity and len(self._entries) > 1:
                    self._total_weight -= self._entries.pop(next(iter(self._entries)))[2]
            entry_lock, results, _ = self._entries[key]
        with entry_lock:
            if not results:
                results.append(compute())
            return results[0]


class ThreadLocalState(threading.local):
    """Thread-local attributes that can be pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadLocalState, ()


class DiskBlockCache:
    """A least-recently-used cache of an array's decoded blocks, in a temporary file.

    A compressed strip spans a row of tiles, and a NetCDF chunk may span a century. Without a cache,
    either is decoded again for each tile or year in it, and a cache in memory grows with the file.

    Parameters
    ----------
    shape, block_shape : sequence of int
        The planes, rows and columns of the array and of one block.
    dtype : dtype-like
    capacity : int
        The maximum size of the file in bytes. At least one block is cached.
    """

    def __init__(
        self, shape: Sequence[int], block_shape: Sequence[int], dtype: DTypeLike, capacity: int
    ) -> None:
        self.shape = tuple(shape)
        self.block_shape = tuple(block_shape)
        self.dtype = np.dtype(dtype)
        self.capacity = capacity
        self._block_bytes = int(np.prod(block_shape)) * self.dtype.itemsize
        self._slots: dict[BlockKey, int] = {}  # oldest first
        self._loading_keys: set[BlockKey] = set()
        self._condition = threading.Condition()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskBlockCache, (self.shape, self.block_shape, self.dtype, self.capacity)

    def read(
        self, load_block: Callable[[slice, Window], NDArray], planes: Sequence[int], window: Window
    ) -> NDArray:
        """Read a window of some planes.

        Parameters
        ----------
        load_block : callable
            Decodes an uncached block, from its slice of planes and its window.
        planes : sequence of int
        window : Window

        Returns
        -------
        ndarray of shape (len(planes), window.height, window.width)

        Raises
        ------
        GeomlError
            If the temporary file cannot be written.
        """
        output = np.empty((len(planes), window.height, window.width), self.dtype)
        # For each block along the first axis: pairs of an output index and a plane in the block.
        planes_by_block: dict[int, list[tuple[int, int]]] = {}
        for output_index, plane in enumerate(planes):
            block_index, block_plane = divmod(plane, self.block_shape[0])
            planes_by_block.setdefault(block_index, []).append((output_index, block_plane))
        block_ranges = (
            range(start // size, (stop - 1) // size + 1)
            for (start, stop), size in zip(window.toranges(), self.block_shape[1:], strict=True)
        )
        pending_keys = list(itertools.product(planes_by_block, *block_ranges))
        while pending_keys:
            with self._condition:
                # Skip blocks that other threads are loading, so that the decoding is parallel.
                while (key := self._find_available_key(pending_keys)) is None:
                    self._condition.wait()
                pending_keys.remove(key)
                if key in self._slots:
                    self._copy_block(key, planes_by_block[key[0]], window, output)
                    continue
                self._loading_keys.add(key)
            try:
                values = load_block(*self._get_block_extent(key))
                with self._condition:
                    self._store_block(key, values)
                    self._copy_block(key, planes_by_block[key[0]], window, output)
            finally:
                with self._condition:
                    self._loading_keys.remove(key)
                    self._condition.notify_all()
        return output

    def _find_available_key(self, keys: list[BlockKey]) -> BlockKey | None:
        """Return the first key that no thread is loading, or None."""
        return next((key for key in keys if key not in self._loading_keys), None)

    def _get_block_extent(self, key: BlockKey) -> tuple[slice, Window]:
        """Return a block's planes and window, clipped to the array."""
        planes, rows, columns = (
            slice(index * size, min((index + 1) * size, length))
            for index, size, length in zip(key, self.block_shape, self.shape, strict=True)
        )
        return planes, Window.from_slices(rows, columns)

    def _store_block(self, key: BlockKey, values: NDArray) -> None:
        """Write a block to a new slot, or to the oldest slot if the cache is full."""
        is_full = self._slots and (len(self._slots) + 1) * self._block_bytes > self.capacity
        slot = self._slots.pop(next(iter(self._slots))) if is_full else len(self._slots)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="geoml-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(slot * self._block_bytes)
            for left in range(0, values.shape[2], _SEGMENT_WIDTH):
                segment = values[..., left : left + _SEGMENT_WIDTH]
                self._file.write(np.ascontiguousarray(segment, self.dtype).data)
        except OSError as error:
            self._slots.clear()
            raise GeomlError(
                f"Decoded input cannot be cached in {tempfile.gettempdir()} ({error.strerror}). "
                "Free some space there, or set TMPDIR to another directory."
            ) from None
        self._slots[key] = slot

    def _copy_block(
        self, key: BlockKey, planes: list[tuple[int, int]], window: Window, output: NDArray
    ) -> None:
        """Copy the part of a cached block in `window` to `output`, and mark the block as used."""
        self._slots[key] = slot = self._slots.pop(key)
        block_planes, block = self._get_block_extent(key)
        plane_count = block_planes.stop - block_planes.start
        file: Any = self._file  # `IO` does not declare `readinto`
        for left in range(0, block.width, _SEGMENT_WIDTH):
            width = min(_SEGMENT_WIDTH, block.width - left)
            segment = Window(block.col_off + left, block.row_off, width, block.height)
            if intersection := intersect_windows(segment, window):
                rows, columns = get_window_slices(intersection, segment)
                output_slices = get_window_slices(intersection, window)
                buffer = np.empty((intersection.height, width), self.dtype)
                segment_offset = left * plane_count * block.height
                for output_index, plane in planes:
                    cell_offset = segment_offset + (plane * block.height + rows.start) * width
                    file.seek(slot * self._block_bytes + cell_offset * self.dtype.itemsize)
                    destination = output[output_index, *output_slices]
                    if destination.flags.c_contiguous and destination.shape == buffer.shape:
                        file.readinto(destination.data)
                    else:
                        file.readinto(buffer.data)
                        destination[:] = buffer[:, columns]
