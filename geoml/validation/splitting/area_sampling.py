"""Points distributed uniformly over the area that a map will cover."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy.spatial import ConvexHull, QhullError

from geoml.core.geodesy import compute_cell_areas, to_metric_coordinates
from geoml.samples.tile_record import get_tile_record

if TYPE_CHECKING:
    from geoml.layers.stack import Stack

_POINT_COUNT = 2000
_MAX_FULL_READ_CELLS = 1_500_000  # a larger grid is read in patches
_PATCH_SIZE = 48  # cells per side
_PATCHES_PER_SIDE = 16

# A run with many targets requests the same points once per target.
_points_cache: "WeakKeyDictionary[Stack, dict[int, NDArray]]" = WeakKeyDictionary()


def sample_stack_points(stack: "Stack", seed: int = 0) -> NDArray:
    """Sample metric coordinates, uniformly by area, of cells where every layer has a value."""
    points_by_seed = _points_cache.setdefault(stack, {})
    if seed not in points_by_seed:
        points_by_seed[seed] = _sample_valid_cells(stack, seed)
    return points_by_seed[seed]


def _sample_valid_cells(stack: "Stack", seed: int) -> NDArray:
    """Draw a systematic sample of valid cells, weighted by cell area."""
    grid = stack.grid
    rng = np.random.default_rng(seed)
    areas = np.broadcast_to(compute_cell_areas(grid), grid.shape)
    year = stack.years[len(stack.years) // 2] if stack.years else None
    cells_by_window = []
    for window in _select_windows(stack, rng):
        is_valid = get_tile_record(stack).get_valid_mask(window)
        if is_valid is None:
            is_valid = np.isfinite(stack.read(window, year=year)).all(axis=0)
        cells_by_window.append(np.argwhere(is_valid) + np.array([window.row_off, window.col_off]))
    cells = np.concatenate(cells_by_window)
    if not len(cells):
        return np.empty((0, 2))
    cumulative_areas = np.cumsum(areas[tuple(cells.T)], dtype=float)
    quantiles = (np.arange(_POINT_COUNT) + rng.random(_POINT_COUNT)) / _POINT_COUNT
    rows, columns = cells[np.searchsorted(cumulative_areas, quantiles * cumulative_areas[-1])].T
    return to_metric_coordinates(np.column_stack(grid.get_cell_centers(rows, columns)), grid.crs)


def _select_windows(stack: "Stack", rng: np.random.Generator) -> list[Window]:
    """Return all tiles of a small grid, or one random patch per tile of a large grid."""
    row_count, column_count = stack.grid.shape
    cell_count = row_count * column_count
    if cell_count <= _MAX_FULL_READ_CELLS:
        return list(stack.grid.iter_tiles(512))
    windows = []
    for tile in stack.grid.iter_tiles(int(np.sqrt(cell_count) / _PATCHES_PER_SIDE) + 1):
        # A patch is proportional to its tile, so that narrow edge tiles are not oversampled.
        height, width = (
            max(1, round(side * _PATCH_SIZE * _PATCHES_PER_SIDE / np.sqrt(cell_count)))
            for side in (tile.height, tile.width)
        )
        row = tile.row_off + int(rng.integers(tile.height - height + 1))
        column = tile.col_off + int(rng.integers(tile.width - width + 1))
        windows.append(Window(column, row, width, height))
    return windows


def sample_hull_points(points: NDArray, planar_points: NDArray, seed: int = 0) -> NDArray:
    """Sample the convex hull of `points` uniformly, given their projection `planar_points`."""
    rng = np.random.default_rng(seed)
    try:
        vertices = ConvexHull(planar_points).vertices
    except QhullError:  # the points are collinear
        offsets = planar_points[:, np.ptp(planar_points, axis=0).argmax()]
        start, end = points[offsets.argmin()], points[offsets.argmax()]
        return start + rng.random((_POINT_COUNT, 1)) * (end - start)
    # Triangulate as a fan, choose triangles by area, and draw barycentric coordinates in each.
    fan = np.column_stack([np.full(len(vertices) - 2, vertices[0]), vertices[1:-1], vertices[2:]])
    areas = np.abs(np.linalg.det(planar_points[fan[:, 1:]] - planar_points[fan[:, :1]]))
    triangles = fan[rng.choice(len(fan), _POINT_COUNT, p=areas / areas.sum())]
    barycentric = rng.dirichlet(np.ones(3), _POINT_COUNT)
    sampled = np.einsum("pc,pca->pa", barycentric, points[triangles])
    if points.shape[1] == 3 and points[:, 2].any():  # move points on chords to the Earth's surface
        radii = np.einsum("pc,pc->p", barycentric, np.linalg.norm(points[triangles], axis=2))
        sampled *= (radii / np.linalg.norm(sampled, axis=1))[:, None]
    return sampled
