"""Subsampling of a stack for a fast, coarse preview of a map."""

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.grid import Grid
from geoml.layers.base import Layer
from geoml.layers.stack import Stack
from geoml.utils.messages import log_info

_MAX_PREVIEW_SIZE = 512  # cells along the longer side
_READ_WINDOW_SIZE = 512  # side of the windows in which the full grid is read
_MIN_OVERVIEW_STEP = 8  # Below it, decoding every cell is quick enough.


def subsample_stack(stack: Stack) -> Stack:
    """Select every n-th row and column of `stack`, where n is a power of 2.

    Averaging the layers would give the model slopes and mixtures that no cell has. With
    subsampling, each value of the preview is a value of the full map. Only on a large grid do
    numeric layers come from the overviews of their files, if they have any.
    """
    grid = stack.grid
    step = 1
    while max(grid.shape) > step * _MAX_PREVIEW_SIZE:
        step *= 2
    if step == 1:
        log_info("The grid is so small that the preview is the full map.")
        return stack
    row_count, column_count = (-(-size // step) for size in grid.shape)
    log_info(
        f"Preview: one row and column in {step}, which gives {column_count} × {row_count} cells."
        + (" Numeric layers are read from any overviews." if step >= _MIN_OVERVIEW_STEP else "")
    )
    full = grid.transform
    transform = Affine(full.a * step, 0, full.c, 0, full.e * step, full.f)
    layers = [_SubsampledLayer(layer, grid, step) for layer in stack.layers.values()]
    mask = stack.mask and _SubsampledLayer(stack.mask, grid, step)
    return Stack(Grid(grid.crs, transform, (row_count, column_count)), layers, mask)


class _SubsampledLayer(Layer):
    """The central cell of each `step` × `step` cells of `source` on `full_grid`."""

    def __init__(self, source: Layer, full_grid: Grid, step: int) -> None:
        self.inherit_metadata(source)
        self.source = source
        self.full_grid = full_grid
        self.step = step

    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        rows, columns = (
            np.minimum(np.arange(*index_range) * self.step + self.step // 2, size - 1)
            for index_range, size in zip(window.toranges(), self.full_grid.shape, strict=True)
        )
        if not self.years and (values := self._read_decimated(rows, columns)) is not None:
            return values
        column_groups = _split_by_window(columns)
        return np.block(
            [
                [self._read_cells(row_group, column_group, year) for column_group in column_groups]
                for row_group in _split_by_window(rows)
            ]
        )

    def _read_decimated(self, rows: NDArray, columns: NDArray) -> NDArray | None:
        """Read only the blocks that have these cells, or return None if the layer cannot."""
        blocks: list[list[NDArray]] = []
        for top, height, row_count in self._list_ranges(rows, self.full_grid.shape[0]):
            blocks.append([])
            for left, width, column_count in self._list_ranges(columns, self.full_grid.shape[1]):
                values = self.source.read_decimated(
                    self.full_grid,
                    Window(left, top, width, height),
                    (row_count, column_count),
                    use_overviews=self.step >= _MIN_OVERVIEW_STEP,
                )
                if values is None and top == rows[-1] and height == 1:
                    last_columns = columns[(left <= columns) & (columns < left + width)]
                    values = self._read_cells(rows[-1:], last_columns, None)
                if values is None:
                    return None
                blocks[-1].append(values)
        return np.block(blocks)

    def _list_ranges(self, indices: NDArray, size: int) -> list[tuple[int, int, int]]:
        """Return the start, length and index count of the whole steps and of any partial one."""
        whole_count = int((indices // self.step < size // self.step).sum())
        start = int(indices[0]) // self.step * self.step
        ranges = [(start, whole_count * self.step, whole_count)] if whole_count else []
        return ranges + [(int(index), 1, 1) for index in indices[whole_count:]]

    def _read_cells(self, rows: NDArray, columns: NDArray, year: int | None) -> NDArray:
        """Read the intersections of the ascending `rows` and `columns` of the full grid."""
        top, bottom, left, right = map(int, (rows[0], rows[-1], columns[0], columns[-1]))
        window = Window(left, top, right - left + 1, bottom - top + 1)
        return self.source.read(self.full_grid, window, year)[np.ix_(rows - top, columns - left)]


def _split_by_window(indices: NDArray) -> list[NDArray]:
    """Split ascending `indices` at the multiples of `_READ_WINDOW_SIZE`."""
    return np.split(indices, np.flatnonzero(np.diff(indices // _READ_WINDOW_SIZE)) + 1)
