"""Limits on the memory, the disk space and the library threads of a run."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.env import get_gdal_config, set_gdal_config
from threadpoolctl import threadpool_limits

from geoml.config.groups.outputs import OutputOptions
from geoml.core.band import Band
from geoml.errors import InputError, format_option
from geoml.mapping.execution.tile_task import TileTask

TILE_SIZES = (512, 256, 128, 64)
"""The permitted sides of a tile in cells, the fastest first."""

_LIBRARY_BYTES = 300e6  # Python, GDAL and the compiled kernels
_GDAL_CACHE_BYTES = 32 * 2**20
_MAX_TILE_BYTES = 200e6  # applies even without a memory limit
_MAX_SMALL_GRID_SIDE = 768
_MAX_WIDE_TILE_BYTES = 550e6  # the same for a tile of 256 cells with hundreds of layers
_PROBE_TILE_COUNT = 24


@dataclass(frozen=True, kw_only=True)
class ResourcePlan:
    """The sizes that a run uses.

    Attributes
    ----------
    tile_size, block_size : int
        The sides of a computed tile and of a stored block, in cells.
    thread_count : int
        The number of tiles that are computed concurrently.
    """

    tile_size: int
    block_size: int
    thread_count: int


def plan_resources(
    layer_count: int,
    bands: Sequence[Band],
    model_bytes: int,
    options: OutputOptions,
    grid_side: float = math.inf,
) -> ResourcePlan:
    """Select the most threads, and then the largest tile, that fit in ``options.memory``.

    `grid_side` is the number of cells along the longer side of the grid.
    """
    # Every band is held as float32 and then compressed, but only one year is computed at a time.
    bands_per_year = len(bands) / len({band.year for band in bands})

    def estimate_tile_bytes(tile_size: int) -> float:
        return tile_size**2 * (100 + 20 * layer_count + 12 * len(bands) + 16 * bands_per_year)

    sizes = [size for size in TILE_SIZES if estimate_tile_bytes(size) <= _MAX_TILE_BYTES]
    if grid_side <= _MAX_SMALL_GRID_SIDE:  # A few large tiles would leave threads idle.
        sizes = [size for size in sizes if size <= 256]
    sizes = sizes or [TILE_SIZES[-1]]
    if options.preview:
        # Each cell of a preview needs a large read, so small tiles balance the threads better.
        sizes = sizes[-1:]
    # The file's bytes must not depend on the memory limit, so the block size is fixed first.
    block_size = min(sizes[0], 256)
    is_limited_by_layers = 20 * layer_count > 12 * len(bands) and not options.preview
    if sizes[0] < 256 and is_limited_by_layers and estimate_tile_bytes(256) <= _MAX_WIDE_TILE_BYTES:
        # A tile that is smaller than the blocks of the inputs decodes each block several times.
        sizes = [size for size in TILE_SIZES if size <= 256]
    if (memory_limit := options.memory) is None:
        return ResourcePlan(
            tile_size=sizes[0], block_size=block_size, thread_count=options.thread_count
        )
    fixed_bytes = _LIBRARY_BYTES + _GDAL_CACHE_BYTES + 3 * model_bytes
    for thread_count in range(options.thread_count, 0, -1):
        for size in sizes:
            total_bytes = fixed_bytes + thread_count * estimate_tile_bytes(size)
            if size >= block_size and total_bytes <= memory_limit:
                return ResourcePlan(
                    tile_size=size, block_size=block_size, thread_count=thread_count
                )
    required = format_byte_count(1.01 * (fixed_bytes + estimate_tile_bytes(block_size)))
    raise InputError(
        f"{format_option('memory')} is {format_byte_count(memory_limit)}, but this map needs "
        f"{required}. Increase the limit."
    )


def check_disk_space(task: TileTask, output_directory: Path, logged_bytes: int) -> None:
    """Raise `InputError` unless the disk can hold both the block log and the rasters.

    If the rasters would not fit uncompressed, some tiles are computed to estimate the compression.
    `logged_bytes` is the size of the blocks that an interrupted run already wrote.
    """
    pyramid = task.pyramid
    bytes_per_cell = sum(
        len(spec.bands) * np.dtype(encoding.dtype).itemsize
        for spec, encoding in zip(pyramid.specs, pyramid.encodings, strict=True)
    )
    # The factor 1.5 includes the overviews.
    uncompressed_bytes = 1.5 * bytes_per_cell * pyramid.shape[0] * pyramid.shape[1]
    free_bytes = shutil.disk_usage(output_directory).free
    if 2 * uncompressed_bytes - logged_bytes <= free_bytes:
        return
    probe_count = min(len(task), _PROBE_TILE_COUNT)
    probe_indices = np.random.default_rng(0).choice(len(task), probe_count, replace=False)
    mean_tile_bytes = np.mean([len(task((int(index), None)) or b"") for index in probe_indices])
    # Even a block of nodata compresses to only a thousandth of its size.
    required_bytes = 2.2 * (mean_tile_bytes * len(task) + uncompressed_bytes / 1000) - logged_bytes
    if required_bytes > free_bytes:
        raise InputError(
            f"{output_directory / pyramid.specs[0].filename} needs about "
            f"{format_byte_count(required_bytes)} of disk space while it is written, and "
            f"{format_byte_count(free_bytes)} is free. Free some space, write the output to "
            f"another disk, or reduce the map with {format_option('bounds')} or "
            f"{format_option('resolution')}."
        )


def format_byte_count(byte_count: float) -> str:
    """Format `byte_count` in MB or GB."""
    if byte_count >= 2e9:
        return f"{byte_count / 1e9:,.1f} GB"
    return f"{np.ceil(byte_count / 1e6):.0f} MB"


@contextmanager
def limit_library_resources() -> Iterator[None]:
    """Limit BLAS to one thread, and the size of GDAL's cache unless GDAL_CACHEMAX is set."""
    previous_cache = get_gdal_config("GDAL_CACHEMAX")
    if "GDAL_CACHEMAX" not in os.environ:
        set_gdal_config("GDAL_CACHEMAX", _GDAL_CACHE_BYTES)
    try:
        with threadpool_limits(1):
            yield
    finally:
        set_gdal_config("GDAL_CACHEMAX", previous_cache)
