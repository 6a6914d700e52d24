"""Rasterization of polygons by cell center."""

import math
from typing import Any

import numba
import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.geodesy import is_same_crs, parse_crs, reproject_bounds
from geoml.core.geometry import reproject_geometries
from geoml.core.grid import Grid
from geoml.layers.kernels.geometry_arrays import (
    densify_geometries,
    explode_geometries,
    extract_edges,
)

# In cells. A center on a boundary belongs to the polygon east or south of it.
_EDGE_TOLERANCE = 1e-7


class PolygonIndex:
    """Polygon edges in the columns and rows of a grid, so that no result depends on the window.

    Parameters
    ----------
    geometries : ndarray of Geometry of shape (n_features,)
        Points and lines are ignored.
    crs : CRS or str
        The CRS of `geometries`.
    grid : Grid
        The grid to rasterize on.
    """

    def __init__(self, geometries: NDArray, crs: Any, grid: Grid) -> None:
        parts, feature_indices = explode_geometries(geometries)
        is_polygon = shapely.get_dimensions(parts) == 2
        parts, feature_indices = parts[is_polygon], feature_indices[is_polygon]
        if parse_crs(crs).is_geographic:
            bounds = reproject_bounds(grid, crs)
            parts, feature_indices = _clip_to_bounds(parts, feature_indices, bounds)
        if not is_same_crs(crs, grid.crs):
            # Equal edge lengths keep the shared boundary of adjacent polygons identical.
            parts = densify_geometries(parts, crs)
            parts = reproject_geometries(parts, crs, grid.crs, grid.center[0])
            parts, indices = explode_geometries(parts)
            feature_indices = feature_indices[indices]
        vertices, starts, part_by_edge = extract_edges(parts)
        x, y = vertices.T
        transform = grid.transform
        columns, rows = (x - transform.c) / transform.a, (y - transform.f) / transform.e
        # Shift by half a cell, so that cell centers have integer coordinates.
        points = np.column_stack([columns, rows]) - 0.5 - _EDGE_TOLERANCE
        self._edges = np.hstack([points[starts], points[starts + 1]])
        part_indices, first_edges = np.unique(part_by_edge, return_index=True)
        self._feature_indices = feature_indices[part_indices]
        self._edge_offsets = np.append(first_edges, len(part_by_edge))
        low = np.minimum.reduceat(points[starts], first_edges)
        high = np.maximum.reduceat(points[starts], first_edges)
        boxes = np.hstack([low, high])
        self._boxes = np.where(np.isfinite(boxes).all(axis=1, keepdims=True), boxes, np.nan)

    def find_intersecting_parts(self, window: Window) -> NDArray:
        """Return the indices of the parts whose bounding boxes intersect `window`."""
        (top, bottom), (left, right) = window.toranges()
        west, north, east, south = self._boxes.T
        return np.flatnonzero(
            (west < right) & (east > left - 1) & (north < bottom) & (south > top - 1)
        )

    def rasterize_features(self, window: Window) -> NDArray:
        """Find the feature that contains each cell center in `window`.

        Returns
        -------
        ndarray of shape (window.height, window.width), int64
            The index of the feature, the last one if several overlap, or -1.
        """
        out = np.full((window.height, window.width), -1, np.int64)
        _fill_polygons(
            self._edges,
            self._edge_offsets,
            self._boxes,
            self._feature_indices,
            self.find_intersecting_parts(window),
            window.row_off,
            window.col_off,
            out,
            np.zeros((out.shape[0], out.shape[1] + 1), bool),
        )
        return out


def _clip_to_bounds(
    parts: NDArray, feature_indices: NDArray, bounds: tuple[float, ...]
) -> tuple[NDArray, NDArray]:
    """Clip polygons in degrees to `bounds` plus 1°, because distant points may not reproject."""
    margin = np.array([-1, -1, 1, 1])
    west, south, east, north = np.nan_to_num(bounds, posinf=360, neginf=-360) + margin
    copies = []
    for shift in (-360, 0, 360):
        clipped = shapely.clip_by_rect(parts, west - shift, south, east - shift, north)
        copies.append(shapely.transform(clipped, lambda xy, shift=shift: xy + np.array([shift, 0])))
    parts, indices = explode_geometries(np.concatenate(copies))
    return parts, np.tile(feature_indices, 3)[indices]


@numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, _nrt=False)
def _fill_polygons(
    edges: NDArray,
    edge_offsets: NDArray,
    boxes: NDArray,
    feature_indices: NDArray,
    parts: NDArray,
    top: int,
    left: int,
    out: NDArray,
    crossings: NDArray,
) -> None:
    """Scan-convert `parts` into `out` by the even-odd rule. `crossings` is a zeroed work array."""
    bottom, right = top + out.shape[0], left + out.shape[1]
    for part in parts:
        west = math.ceil(min(max(boxes[part, 0], left), right))
        east = math.ceil(min(max(boxes[part, 2], left), right))
        for edge in range(edge_offsets[part], edge_offsets[part + 1]):
            x0, y0, x1, y1 = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
            if y0 > y1:  # Adjacent polygons then compute identical crossings on a shared edge.
                x0, y0, x1, y1 = x1, y1, x0, y0
            for row in range(math.ceil(max(y0, top)), math.ceil(min(y1, bottom))):
                x = x0 + (row - y0) / (y1 - y0) * (x1 - x0)
                crossings[row - top, math.ceil(min(max(x, west), east)) - left] ^= True
        for row in range(
            math.ceil(max(boxes[part, 1], top)), math.ceil(min(boxes[part, 3], bottom))
        ):
            is_inside = False
            for column in range(west - left, east - left + 1):
                is_inside ^= crossings[row - top, column]
                crossings[row - top, column] = False
                if is_inside and column < out.shape[1]:
                    out[row - top, column] = max(out[row - top, column], feature_indices[part])
