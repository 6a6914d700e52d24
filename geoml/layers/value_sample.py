"""Sampling of a layer's values at a cost that does not grow with the layer's size."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.grid import Grid, intersect_windows, pad_window, shift_window

SamplePredicate = Callable[[NDArray], bool]
"""Returns whether a sample of valid values is sufficient for the caller."""

_MAX_FULL_READ_CELLS = 2**20
_PATCH_SIDE = 48  # cells
_MIN_SAMPLE_SIZE = 5 * _PATCH_SIDE**2


def sample_grid_values(
    read_window: Callable[[Window], NDArray],
    grid: Grid,
    is_sufficient: SamplePredicate | None = None,
) -> NDArray:
    """Return the valid values of a small grid, or of patches spread over a large one.

    The central patch is read first, and is the only one if `is_sufficient` accepts its values. If
    it is empty, that test is made after the first patch that is at least half full.
    """

    def read_valid_values(windows: Iterable[Window]) -> NDArray:
        values = np.concatenate([read_window(window).ravel() for window in windows])
        return values[~np.isnan(values)]

    values = read_valid_values(_iter_patches(grid, 1))
    if values.size and is_sufficient is not None and is_sufficient(values):
        return values
    if grid.shape[0] * grid.shape[1] <= _MAX_FULL_READ_CELLS:
        return read_valid_values([grid.full_window])
    pending_test = is_sufficient if not values.size else None
    patches = []
    for count_per_axis in (5, 16):
        for window in _iter_patches(grid, count_per_axis):
            patches.append(read_valid_values([window]))
            if pending_test and 2 * patches[-1].size >= window.height * window.width:
                if pending_test(values := np.concatenate(patches)):
                    return values
                pending_test = None
        if sum(map(len, patches)) >= _MIN_SAMPLE_SIZE:
            break
    return np.concatenate(patches)


def sample_values_around_cell(
    read_window: Callable[[Window], NDArray], grid: Grid, window: Window, index: tuple[int, ...]
) -> NDArray:
    """Return a sample of the grid plus the neighborhood of the cell at `index` in `window`.

    The cell may belong to a local extreme that the regular patches miss.
    """
    cell = shift_window(Window(index[-1], index[-2], 1, 1), window.row_off, window.col_off)
    patch = pad_window(cell, _PATCH_SIDE // 2, _PATCH_SIDE // 2)
    neighbors = read_window(intersect_windows(patch, grid.full_window))
    return np.append(sample_grid_values(read_window, grid), neighbors[~np.isnan(neighbors)])


def _iter_patches(grid: Grid, count_per_axis: int) -> Iterator[Window]:
    """Yield up to `count_per_axis` squared evenly spaced windows."""
    height, width = (min(_PATCH_SIDE, length) for length in grid.shape)
    row_offsets, column_offsets = (
        # An offset that is a multiple of 64 keeps a patch inside one block of most files.
        sorted(
            {
                int((length - side) * (index + 0.5) / count_per_axis) // 64 * 64
                for index in range(count_per_axis)
            }
        )
        for length, side in zip(grid.shape, (height, width), strict=True)
    )
    return (Window(left, top, width, height) for top in row_offsets for left in column_offsets)
