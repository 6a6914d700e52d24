"""The exact fraction of each cell that a polygon covers, from the signed areas of its edges."""

import math

import numba
import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.layers.kernels.geometry_arrays import explode_geometries, extract_edges

# Relative to a cell, or to a polygon that is smaller. Less is rounding error along a cell's edge.
_MIN_FRACTION = 1e-9


def compute_coverage(
    polygons: NDArray, window: Window
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """List the cells of a window that polygons cover.

    Parameters
    ----------
    polygons : ndarray of Geometry of shape (n_polygons,)
        Not empty, with x in columns and y in rows. Points and lines in a collection are ignored.
    window : Window

    Returns
    -------
    polygon_indices, rows, columns, fractions : ndarray of shape (n_cells,)
        Sorted by polygon.
    """
    parts, owners = explode_geometries(polygons)
    is_polygon = shapely.get_dimensions(parts) == 2
    vertices, starts, part_by_edge = extract_edges(shapely.orient_polygons(parts[is_polygon]))
    edges = np.hstack([vertices[starts], vertices[starts + 1]])
    offsets = np.searchsorted(owners[is_polygon][part_by_edge], np.arange(len(polygons) + 1))
    origin = np.array([window.col_off, window.row_off])
    limits = origin, origin + np.array([window.width, window.height])
    bounds = shapely.bounds(polygons)
    corners = np.floor(bounds[:, :2]).clip(*limits).astype(np.int64)
    sizes = np.ceil(bounds[:, 2:]).clip(*limits).astype(np.int64) - corners
    areas = shapely.area(polygons)
    thresholds = _MIN_FRACTION * areas.clip(1e-5, 1)
    count = int(np.minimum(sizes.prod(axis=1), areas + 2 * shapely.length(polygons) + 4).sum())
    accumulator = np.zeros((sizes[:, 1].max(), sizes[:, 0].max() + 1))
    while True:  # a second time only if the estimate of `count` is too low
        cells, fractions = np.empty((3, count), np.int64), np.empty(count)
        count = _list_cells(
            edges, offsets, corners, sizes, thresholds, accumulator, cells, fractions
        )
        if count <= len(fractions):
            return cells[0, :count], cells[1, :count], cells[2, :count], fractions[:count]


@numba.njit(cache=True, nogil=True)
def _list_cells(
    edges: NDArray,
    offsets: NDArray,
    corners: NDArray,
    sizes: NDArray,
    thresholds: NDArray,
    accumulator: NDArray,
    cells: NDArray,
    fractions: NDArray,
) -> int:
    """Fill `cells` and `fractions` up to their length, and return the number of covered cells."""
    count = 0
    for polygon in range(len(corners)):
        left, top = corners[polygon, 0], corners[polygon, 1]
        width, height = sizes[polygon, 0], sizes[polygon, 1]
        for edge in range(offsets[polygon], offsets[polygon + 1]):
            x0, y0 = edges[edge, 0] - left, edges[edge, 1] - top
            x1, y1 = edges[edge, 2] - left, edges[edge, 3] - top
            if y0 != y1:
                _add_edge(accumulator, width, height, x0, y0, x1, y1)
        for row in range(height):
            total = 0.0
            for column in range(width):
                total += accumulator[row, column]
                accumulator[row, column] = 0
                if abs(total) > thresholds[polygon]:
                    if count < len(fractions):
                        cells[0, count] = polygon
                        cells[1, count], cells[2, count] = top + row, left + column
                        fractions[count] = min(abs(total), 1.0)
                    count += 1
            accumulator[row, width] = 0
    return count


@numba.njit(cache=True, nogil=True)
def _add_edge(
    accumulator: NDArray, width: int, height: int, x0: float, y0: float, x1: float, y1: float
) -> None:
    """Add the signed area right of an edge, as differences between consecutive cells of a row."""
    slope = (x1 - x0) / (y1 - y0)
    low, high = min(y0, y1), max(y0, y1)
    for row in range(max(math.floor(low), 0), min(math.ceil(high), height)):
        start, end = max(low, row), min(high, row + 1)
        rise = math.copysign(end - start, y1 - y0)
        start_x, end_x = x0 + slope * (start - y0), x0 + slope * (end - y0)
        west, east = min(start_x, end_x), max(start_x, end_x)
        if west < 0:
            accumulator[row, 0] += rise if east <= 0 else rise * west / (west - east)
        for column in range(max(math.floor(west), 0), min(math.floor(east) + 1, width)):
            first, last = max(west, column), min(east, column + 1)
            share = rise * (last - first) / (east - west) if east > west else rise
            middle = (first + last) / 2 - column
            accumulator[row, column] += share * (1 - middle)
            accumulator[row, column + 1] += share * middle
