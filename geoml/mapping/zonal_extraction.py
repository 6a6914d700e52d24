"""Sums over polygons.

The weight of a cell is its true area times the exact fraction of it that the polygon covers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core import geodesy
from geoml.core.geometry import reproject_geometries
from geoml.core.grid import Grid
from geoml.layers.kernels.coverage import compute_coverage
from geoml.samples.footprints import iter_polygon_tiles, to_cell_coordinates

WindowReader = Callable[[Window], NDArray]

_TILE_SIZE = 512


@dataclass(frozen=True, eq=False)
class _CoveredCells:
    """The cells of a window that some zones cover, sorted by zone.

    Attributes
    ----------
    zones, starts : ndarray of int, shape (n_zones,)
        The index of each zone that covers a cell, and the offset of its first cell.
    indices, fractions, areas : ndarray of shape (n_cells,)
        A cell's index in the flattened window, and its covered fraction and area in m².
    """

    window: Window
    zones: NDArray
    starts: NDArray
    indices: NDArray
    fractions: NDArray
    areas: NDArray

    def sum_by_zone(self, values: NDArray) -> NDArray:
        """Sum the (n_cells,) `values` over each of `zones`."""
        return np.add.reduceat(values, self.starts)


class ZoneSums:
    """The statistics of one band by zone, which `accumulate_zones` fills. NaN cells are omitted.

    Parameters
    ----------
    read : callable
        Returns the band's values in a window.
    zone_count : int
    is_categorical : bool
        Whether to fill `class_areas` instead of the sums and the extremes.

    Attributes
    ----------
    areas, cell_counts : ndarray of shape (n_zones,)
        The area in m² that has a value, and its fractional number of cells.
    weighted_sums, sums : ndarray of shape (n_zones,)
        The sum of value times area in m², and of value times covered fraction.
    minima, maxima : ndarray of shape (n_zones,)
    class_areas : dict of float to ndarray of shape (n_zones,)
        The area in m² of each class code that occurs.
    """

    def __init__(self, read: WindowReader, zone_count: int, is_categorical: bool = False) -> None:
        self._read = read
        self._is_categorical = is_categorical
        self.areas, self.cell_counts, self.weighted_sums, self.sums = np.zeros((4, zone_count))
        self.minima, self.maxima = np.full((2, zone_count), np.nan)
        self.class_areas: dict[float, NDArray] = defaultdict(lambda: np.zeros(zone_count))

    def add_cells(self, cells: _CoveredCells) -> None:
        """Read the window of `cells`, and add their values."""
        values = self._read(cells.window).ravel()[cells.indices]
        is_valid = np.isfinite(values)
        zones = cells.zones
        self.areas[zones] += cells.sum_by_zone(cells.areas * is_valid)
        if self._is_categorical:
            self._add_classes(cells, values, is_valid)
            return
        for extremes, select in ((self.minima, np.fmin), (self.maxima, np.fmax)):
            extremes[zones] = select(extremes[zones], select.reduceat(values, cells.starts))
        values = np.where(is_valid, values, 0)
        self.cell_counts[zones] += cells.sum_by_zone(cells.fractions * is_valid)
        self.weighted_sums[zones] += cells.sum_by_zone(cells.areas * values)
        self.sums[zones] += cells.sum_by_zone(cells.fractions * values)

    def _add_classes(self, cells: _CoveredCells, values: NDArray, is_valid: NDArray) -> None:
        zone_count = len(cells.zones)
        ranks = np.repeat(np.arange(zone_count), np.diff(cells.starts, append=len(values)))
        codes = np.unique(values[is_valid])
        keys = np.searchsorted(codes, values[is_valid]) * zone_count + ranks[is_valid]
        areas = np.bincount(keys, cells.areas[is_valid], len(codes) * zone_count)
        for code, code_areas in zip(codes.tolist(), areas.reshape(-1, zone_count), strict=True):
            self.class_areas[code][cells.zones] += code_areas


def accumulate_zones(geometries: gpd.GeoSeries, grid: Grid, bands: Sequence[ZoneSums]) -> NDArray:
    """Fill `bands` in one pass over the grid, and return each polygon's area on it in m²."""
    grid_areas = np.zeros(len(geometries))
    on_grid = np.flatnonzero(geometries.intersects(shapely.box(*grid.bounds)))
    polygons = to_cell_coordinates(geometries.to_numpy()[on_grid], grid)
    for window, batch in iter_polygon_tiles(polygons, grid, _TILE_SIZE):
        ranks, rows, columns, fractions = compute_coverage(polygons[batch], window)
        if not len(fractions):
            continue
        rows, columns = rows - window.row_off, columns - window.col_off
        starts = np.flatnonzero(np.diff(ranks, prepend=-1))
        shape = window.height, window.width
        cell_areas = np.broadcast_to(geodesy.compute_cell_areas(grid, window), shape)
        cells = _CoveredCells(
            window=window,
            zones=on_grid[batch[ranks[starts]]],
            starts=starts,
            indices=rows * window.width + columns,
            fractions=fractions,
            areas=fractions * cell_areas[rows, columns],
        )
        grid_areas[cells.zones] += cells.sum_by_zone(cells.areas)
        for band in bands:
            band.add_cells(cells)
    return grid_areas


def compute_areas_off_grid(geometries: gpd.GeoSeries, grid: Grid) -> NDArray:
    """Return the area in m² of each polygon's part beyond the grid."""
    extent = shapely.box(*grid.bounds)
    areas = np.zeros(len(geometries))
    is_beyond = ~geometries.covered_by(extent).to_numpy()
    parts = shapely.difference(geometries.to_numpy()[is_beyond], extent)
    if geodesy.is_true_to_scale(grid):
        areas[is_beyond] = shapely.area(parts) * geodesy.get_meters_per_unit(grid.crs) ** 2
    elif len(parts):
        # At least 400 segments let a boundary curve in longitude and latitude.
        lengths = shapely.length(parts)
        parts = shapely.segmentize(parts, np.where(lengths > 0, lengths / 400, 1))
        parts = shapely.orient_polygons(reproject_geometries(parts, grid.crs, geodesy.LONLAT))
        ellipsoid = pyproj.Geod(ellps="WGS84")
        areas[is_beyond] = [
            0 if part.is_empty else ellipsoid.geometry_area_perimeter(part)[0] for part in parts
        ]
    return areas
