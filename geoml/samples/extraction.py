"""Extract layer values at samples, through the same read path that mapping uses."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.config.base import RunOptions
from geoml.core.variables import Variable
from geoml.errors import InputError, format_option
from geoml.layers.base import Layer
from geoml.layers.stack import Stack
from geoml.samples import footprints
from geoml.samples.locations import intersects_grid
from geoml.samples.tile_record import TILE_SIZE, get_tile_record
from geoml.stats.partition import group_indices_by_label
from geoml.utils.messages import track_progress
from geoml.utils.parallel import ThreadPool

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def extract_layer_values(
    stack: Stack,
    geometries: gpd.GeoSeries,
    years: NDArray | None = None,
    radius: float | None = None,
    *,
    thread_count: int | None = None,
) -> pd.DataFrame:
    """Read the value of every layer at every geometry.

    A point takes the value of its cell. A polygon, or a point with a radius, takes the
    area-weighted mean or the class with the largest area. It has no value if less than half of
    its area has one.

    Parameters
    ----------
    stack : Stack
        The layers.
    geometries : geopandas.GeoSeries of shape (n_samples,)
        Points, polygons or None, in the CRS of the stack.
    years : ndarray of shape (n_samples,), optional
        The year of each sample, with NaN for missing. Required if a layer is yearly.
    radius : float, optional
        The radius of a circular plot around each point, in meters.
    thread_count : int, optional
        The number of threads. The default is the number of cores.

    Returns
    -------
    pandas.DataFrame of float64, shape (n_samples, n_layers)
        Values, or class codes for categorical layers, with NaN where there is no value. It has the
        index of `geometries`.

    Raises
    ------
    InputError
        If a layer is yearly and `years` is None, or `radius` is out of range.
    """
    if years is None and stack.years:
        yearly_name = next(name for name in stack.variables if stack.is_yearly(name))
        raise InputError(
            f'The layer "{yearly_name}" has a value for each year. Name the column of the '
            f"samples' years or dates with {format_option('time')}."
        )
    shapes = np.array(geometries.array, dtype=object)
    shapes[~intersects_grid(shapes, stack.grid)] = None
    is_point = shapely.get_type_id(shapes) == shapely.GeometryType.POINT
    if radius is not None:
        shapes[is_point] = footprints.create_circles(shapes[is_point], radius, stack.grid)
        is_point[:] = False
    is_polygon = ~is_point & ~shapely.is_missing(shapes)
    sample_years = np.zeros(len(shapes)) if years is None else np.asarray(years, float)
    thread_count = thread_count or RunOptions().thread_count
    values = np.full((len(stack.variables), len(shapes)), np.nan, np.float32)
    for mask, extract in ((is_point, _extract_at_points), (is_polygon, _extract_in_polygons)):
        if mask.any():
            values[:, mask] = extract(stack, shapes[mask], sample_years[mask], thread_count)
    return pd.DataFrame(values.T.astype(np.float64), geometries.index, list(stack.variables))


def _run_tasks(
    function: Callable[[_Task], _Result], tasks: Iterable[_Task], thread_count: int
) -> list[_Result]:
    """Apply `function` to each task with a progress bar, and return the results in task order."""
    tasks = list(tasks)
    results = []
    with track_progress("Sampling", len(tasks)) as advance, ThreadPool(thread_count) as pool:
        is_parallel = thread_count > 1 and len(tasks) > 1
        for result in pool.map(function, tasks) if is_parallel else map(function, tasks):
            results.append(result)
            advance()
    return results


def _read_cells(stack: Stack, rows: NDArray, columns: NDArray, years: NDArray) -> NDArray:
    """Return the (n_layers, n_cells) values of cells of one tile, from their bounding window."""

    def read_subset(layer_names: list[str], indices: NDArray, year: int | None) -> NDArray:
        top, left = int(rows[indices].min()), int(columns[indices].min())
        row_offsets, column_offsets = rows[indices] - top, columns[indices] - left
        window = Window(left, top, int(column_offsets.max()) + 1, int(row_offsets.max()) + 1)
        if stack.years or 8 * window.width * window.height < TILE_SIZE**2:
            return stack.read(window, layer_names, year)[:, row_offsets, column_offsets]
        # The whole tile costs little more, and saves later steps from reading it again.
        record = get_tile_record(stack)
        (tile,) = record.list_tiles(window)
        tile_values = stack.read(tile)
        record.add_tile(tile, tile_values)
        return tile_values[:, rows[indices] - tile.row_off, columns[indices] - tile.col_off]

    names = np.array(list(stack.variables), dtype=object)
    is_yearly = np.array([stack.is_yearly(name) for name in names])
    values = np.full((len(names), len(rows)), np.nan, np.float32)
    if not is_yearly.all():
        values[~is_yearly] = read_subset(list(names[~is_yearly]), np.arange(len(rows)), None)
    if is_yearly.any():
        for year in np.intersect1d(years, stack.years or ()):
            indices = np.flatnonzero(years == year)
            values[np.ix_(is_yearly, indices)] = read_subset(
                list(names[is_yearly]), indices, int(year)
            )
    return values


def _extract_at_points(stack: Stack, points: NDArray, years: NDArray, thread_count: int) -> NDArray:
    """Return the (n_layers, n_points) values at points on the grid, with one task per tile."""
    rows, columns, _ = stack.grid.locate_points(*shapely.get_coordinates(points).T)
    values = np.empty((len(stack.variables), len(points)), np.float32)

    def read_tile(indices: NDArray) -> None:
        values[:, indices] = _read_cells(stack, rows[indices], columns[indices], years[indices])

    tile_ids = rows // TILE_SIZE * stack.grid.shape[1] + columns // TILE_SIZE
    _run_tasks(read_tile, group_indices_by_label(tile_ids), thread_count)
    return values


def _extract_in_polygons(
    stack: Stack, polygons: NDArray, years: NDArray, thread_count: int
) -> NDArray:
    """Return the (n_layers, n_polygons) aggregates, from partial sums over each tile."""
    from geoml.layers.kernels.coverage import compute_coverage  # loads Numba

    shapes = footprints.to_cell_coordinates(polygons, stack.grid)
    layers = list(stack.layers.values())

    def sum_tile(task: tuple[Window, NDArray]) -> list[NDArray]:
        window, batch = task
        batch_indices, rows, columns, areas = compute_coverage(shapes[batch], window)
        if not len(batch_indices):
            return []
        polygon_indices = batch[batch_indices]
        cell_values = _read_cells(stack, rows, columns, years[polygon_indices])
        return [
            _compute_partial_sums(layer, layer_values, polygon_indices, areas)
            for layer, layer_values in zip(layers, cell_values, strict=True)
        ]

    tasks = footprints.iter_polygon_tiles(shapes, stack.grid, TILE_SIZE)
    tile_sums = [sums for sums in _run_tasks(sum_tile, tasks, thread_count) if sums]
    values = np.full((len(layers), len(shapes)), np.nan)
    if not tile_sums:
        return values
    for layer, layer_values, *partial_sums in zip(layers, values, *tile_sums, strict=True):
        polygon_ids, codes, areas, totals, cosine_totals = _merge_partial_sums(
            np.concatenate(partial_sums, axis=1)
        )
        if layer.variable.kind == "class":
            aggregates = codes
        elif layer.resampling == "circular":
            aggregates = np.degrees(np.arctan2(totals, cosine_totals)) % 360
        else:
            aggregates = totals / areas
        # Each polygon takes its entry with the largest area. A numeric layer has only one entry.
        order = np.argsort(-areas, kind="stable")
        covered_polygons, largest = np.unique(polygon_ids[order].astype(int), return_index=True)
        layer_values[covered_polygons] = aggregates[order[largest]]
        valid_areas = np.bincount(polygon_ids.astype(int), areas, len(shapes))
        layer_values[valid_areas < 0.5 * shapely.area(shapes) * (1 - 1e-6)] = np.nan
    return values


def _compute_partial_sums(
    layer: Layer, values: NDArray, polygon_indices: NDArray, areas: NDArray
) -> NDArray:
    """Sum the cells of one tile by polygon and class.

    The rows of the (5, n_entries) result are the polygon index, the class code (0 for a numeric
    layer), the area, and two area-weighted sums: of the values and of zeros, or for a circular
    layer of the sines and of the cosines.
    """
    is_valid = ~np.isnan(values) & (areas > 0)
    values = values[is_valid].astype(np.float64)
    areas = areas[is_valid]
    codes = values if layer.variable.kind == "class" else np.zeros_like(values)
    cosines = np.zeros_like(values)
    if layer.resampling == "circular":
        values, cosines = np.sin(np.radians(values)), np.cos(np.radians(values))
    return _merge_partial_sums(
        np.array([polygon_indices[is_valid], codes, areas, areas * values, areas * cosines])
    )


def _merge_partial_sums(sums: NDArray) -> NDArray:
    """Add the columns of `sums` that have the same polygon index and class code."""
    # A complex number packs both keys into one sortable value.
    entry_ids, keys = pd.factorize(sums[0] + 1j * sums[1], sort=True)
    return np.array([keys.real, keys.imag, *(np.bincount(entry_ids, row) for row in sums[2:])])


def decode_class_names(variable: Variable, codes: pd.Series) -> pd.Series:
    """Convert the codes of a categorical layer to class names.

    Parameters
    ----------
    variable : Variable
        The metadata of the layer.
    codes : pandas.Series of float
        Class codes, with NaN for missing.

    Returns
    -------
    pandas.Series of str
        The class names, with NaN for missing.
    """
    names = {code: variable.get_label(code) for code in codes.dropna().unique()}
    return codes.map(names).astype("str")
