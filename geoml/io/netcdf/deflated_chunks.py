"""Reading of a NetCDF-4 variable's compressed chunks without the HDF5 library.

That library runs on one thread at a time. Here it only lists the chunks' positions in the file, and
any number of threads then inflate them.
"""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import deflate
import numpy as np
from numpy.typing import NDArray

_DEFLATE_FILTER, _SHUFFLE_FILTER = 1, 2  # identifiers of HDF5 filters


@dataclass(frozen=True, eq=False, kw_only=True)
class DeflatedChunks:
    """The chunks of one variable.

    Attributes
    ----------
    path : Path
    dtype : numpy.dtype
        The stored data type, with its byte order.
    chunk_shape : tuple of int
    is_shuffled : bool
        Whether a chunk stores the first byte of every value, then the second, and so on.
    extents : ndarray of int, shape (*n_chunks_by_axis, 2)
        The offset and the size of each chunk in the file, in bytes.
    """

    path: Path
    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    is_shuffled: bool
    extents: NDArray

    def read(self, slices: tuple[slice, ...]) -> NDArray:
        """Read stored values, given a slice with a start and a stop for each axis.

        Raises
        ------
        OSError
            If the file cannot be read, or a chunk is damaged.
        """
        values = np.empty([part.stop - part.start for part in slices], self.dtype)
        axes = list(zip(slices, self.chunk_shape, strict=True))
        index_ranges = (range(part.start // size, -(-part.stop // size)) for part, size in axes)
        with self.path.open("rb", buffering=0) as file:
            for index in itertools.product(*index_ranges):
                offset, byte_count = self.extents[index].tolist()
                file.seek(offset)
                chunk = self._inflate(file.read(byte_count))
                source, destination = [], []
                for position, (part, size) in zip(index, axes, strict=True):
                    origin = position * size
                    start, stop = max(part.start, origin), min(part.stop, origin + size)
                    source.append(slice(start - origin, stop - origin))
                    destination.append(slice(start - part.start, stop - part.start))
                values[tuple(destination)] = chunk[tuple(source)]
        return values

    def _inflate(self, data: bytes) -> NDArray:
        """Return the values of a compressed chunk, of shape `chunk_shape`."""
        item_size = self.dtype.itemsize
        byte_count = math.prod(self.chunk_shape) * item_size
        try:
            buffer = np.frombuffer(deflate.zlib_decompress(data, byte_count), np.uint8)
        except deflate.DeflateError as error:
            raise OSError(error) from None
        if len(buffer) != byte_count:
            raise OSError(f"a chunk has {len(buffer)} bytes instead of {byte_count}")
        if self.is_shuffled:
            # Shifts are vectorized, which a transposition of bytes is not.
            *lower_planes, highest_plane = buffer.reshape(item_size, -1)
            words = highest_plane.astype(f"<u{item_size}")
            for plane in reversed(lower_planes):
                words <<= 8
                words |= plane
            buffer = words
        return buffer.view(self.dtype).reshape(self.chunk_shape)


def find_deflated_chunks(path: str, name: str, shape: tuple[int, ...]) -> DeflatedChunks | None:
    """Locate the chunks of a compressed variable of a NetCDF-4 file.

    Returns
    -------
    DeflatedChunks or None
        None unless the variable has `shape`, every chunk is written, and its only filters are
        deflate and shuffle.
    """
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        dataset = file.get(name)
        if not isinstance(dataset, h5py.Dataset) or dataset.shape != shape or file.userblock_size:
            return None
        properties = dataset.id.get_create_plist()
        filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
        if filters not in ([_DEFLATE_FILTER], [_SHUFFLE_FILTER, _DEFLATE_FILTER]):
            return None
        chunks: list[h5py.h5d.StoreInfo] = []
        dataset.id.chunk_iter(chunks.append)
        dtype, chunk_shape = dataset.dtype, dataset.chunks
    counts = -(-np.array(shape) // chunk_shape)
    if len(chunks) != counts.prod() or any(chunk.filter_mask for chunk in chunks):
        return None
    extents = np.zeros((*counts, 2), np.int64)
    indices = np.array([chunk.chunk_offset for chunk in chunks]) // chunk_shape
    extents[tuple(indices.T)] = [(chunk.byte_offset, chunk.size) for chunk in chunks]
    return DeflatedChunks(
        path=Path(path).absolute(),
        dtype=dtype,
        chunk_shape=chunk_shape,
        is_shuffled=_SHUFFLE_FILTER in filters,
        extents=extents,
    )
