"""Find the grid cells under polygons and circular plots, and the covered fraction of each."""

from collections.abc import Iterator

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.geodesy import wrap_longitude
from geoml.core.geometry import unwrap_polygon, wrap_geometries
from geoml.core.grid import Grid
from geoml.errors import InputError, format_option
from geoml.stats.partition import group_indices_by_label

MAX_RADIUS = 100_000.0
"""The maximum radius of a circular plot, in meters."""

_CIRCLE_VERTEX_COUNT = 64
_CELLS_PER_BATCH = 2**21


def create_circles(points: NDArray, radius: float, grid: Grid) -> NDArray:
    """Return polygons in the grid's CRS for circles of `radius` geodesic meters around points."""
    if not 0 < radius <= MAX_RADIUS:
        raise InputError(
            f"{format_option('radius')} must be above 0 and at most {MAX_RADIUS:,g} metres, "
            f"got {radius:g}."
        )
    crs = pyproj.CRS(grid.crs)
    ellipsoid = crs.get_geod()
    if ellipsoid is None:
        raise InputError(
            f"{format_option('radius')} requires layers whose CRS has an ellipsoid, got "
            f'"{crs.name}". Omit the option.'
        )
    geographic_crs = pyproj.CRS(proj="longlat", a=ellipsoid.a, b=ellipsoid.b)
    to_degrees = pyproj.Transformer.from_crs(crs, geographic_crs, always_xy=True)
    xy = shapely.get_coordinates(points)
    lon, lat = (np.repeat(axis, _CIRCLE_VERTEX_COUNT) for axis in to_degrees.transform(*xy.T))
    angle_step = 2 * np.pi / _CIRCLE_VERTEX_COUNT
    # With this circumradius, the polygon has the same area as the circle.
    circumradius = radius * np.sqrt(angle_step / np.sin(angle_step))
    azimuths = np.tile(np.arange(_CIRCLE_VERTEX_COUNT) * 360 / _CIRCLE_VERTEX_COUNT, len(xy))
    vertex_lon, vertex_lat, _ = ellipsoid.fwd(lon, lat, azimuths, np.full(len(lon), circumradius))
    x, y = to_degrees.transform(vertex_lon, vertex_lat, direction="INVERSE")
    if crs.is_geographic:  # Keep a circle contiguous across the antimeridian.
        center_x = np.repeat(xy[:, 0], _CIRCLE_VERTEX_COUNT)
        x = center_x + wrap_longitude(x - center_x, 0)
    circles = shapely.polygons(np.column_stack([x, y]).reshape(-1, _CIRCLE_VERTEX_COUNT, 2))
    if not crs.is_geographic:
        return circles
    # Only a circle around a pole spans more than 180° of longitude.
    for index in np.flatnonzero(np.ptp(x.reshape(-1, _CIRCLE_VERTEX_COUNT), axis=1) > 180):
        circles[index] = unwrap_polygon(circles[index], grid.center[0])
    return wrap_geometries(circles, grid.center[0])


def to_cell_coordinates(shapes: NDArray, grid: Grid) -> NDArray:
    """Transform shapes so that x is the column and y the row, and areas are cell counts."""
    affine = grid.transform
    return shapely.transform(shapes, lambda xy: (xy - [affine.c, affine.f]) / [affine.a, affine.e])


def iter_polygon_tiles(
    polygons: NDArray, grid: Grid, tile_size: int
) -> Iterator[tuple[Window, NDArray]]:
    """Yield each tile that intersects polygons, with the indices of a batch of those polygons.

    `polygons` must be in the coordinates of `to_cell_coordinates`.
    """
    last_tile = (np.array(grid.shape[::-1] * 2) - 1) // tile_size  # as (x, y, x, y)
    tile_bounds = np.clip(shapely.bounds(polygons) // tile_size, 0, last_tile).astype(int).tolist()
    pairs = np.array(
        [
            (polygon_index, column, row)
            for polygon_index, (left, top, right, bottom) in enumerate(tile_bounds)
            for column in range(left, right + 1)
            for row in range(top, bottom + 1)
        ]
    )
    indices, tile_x, tile_y = pairs.T
    boxes = shapely.box(*(tile_size * edge for edge in (tile_x, tile_y, tile_x + 1, tile_y + 1)))
    indices, tile_x, tile_y = pairs[shapely.intersects(polygons[indices], boxes)].T
    for tile_pairs in group_indices_by_label(tile_y * (last_tile[0] + 1) + tile_x):
        first = tile_pairs[0]
        tile = Window(
            int(tile_x[first]) * tile_size, int(tile_y[first]) * tile_size, tile_size, tile_size
        )
        # Batching bounds the memory use of many large, overlapping polygons.
        cell_counts = np.minimum(shapely.area(polygons[indices[tile_pairs]]), tile_size**2)
        for batch in group_indices_by_label(cell_counts.cumsum() // _CELLS_PER_BATCH):
            yield tile.intersection(grid.full_window), indices[tile_pairs[batch]]


def sample_cell_centers(polygon: shapely.Geometry, grid: Grid, max_count: int) -> NDArray:
    """Return the (n, 2) coordinates of at most `max_count` evenly spaced cell centers in a polygon.

    A polygon that contains no cell center yields one interior point.
    """
    row_count, column_count = grid.shape
    grid_box = shapely.box(0, 0, column_count, row_count)
    shape = shapely.intersection(to_cell_coordinates(polygon, grid), grid_box)
    if shape.area > 0:
        left, top, right, bottom = shape.bounds
        # The last term bounds the size of the lattice around a long, thin polygon.
        step = int(max(1, np.sqrt(shape.area / max_count), np.sqrt(shape.envelope.area / 1e6)))
        columns, rows = np.meshgrid(
            np.arange(int(left) + step // 2, right, step),
            np.arange(int(top) + step // 2, bottom, step),
        )
        inside = np.flatnonzero(shapely.contains_xy(shape, columns + 0.5, rows + 0.5))
        if len(inside):
            count = min(max_count, len(inside))
            selected = inside[np.linspace(0, len(inside) - 1, count).astype(int)]
            return np.column_stack(
                grid.get_cell_centers(rows.ravel()[selected], columns.ravel()[selected])
            )
    return shapely.get_coordinates(polygon.point_on_surface())
