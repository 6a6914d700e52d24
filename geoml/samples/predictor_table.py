"""Read the predictors, coordinates, weights and groups of the samples, for any target."""

from collections.abc import Collection
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.windows import Window

from geoml.config.base import RunOptions
from geoml.config.groups.inputs import TrainingOptions
from geoml.core.geodesy import reproject_bounds
from geoml.core.variables import Variable
from geoml.errors import InputError
from geoml.io.tables.reader import (
    find_column,
    format_row_location,
    parse_numbers,
    parse_year_column,
)
from geoml.layers.loading.fingerprint import add_fingerprint
from geoml.layers.stack import Stack
from geoml.samples import columns, drop_reasons
from geoml.samples.drop_reasons import DropReason
from geoml.samples.extraction import decode_class_names, extract_layer_values
from geoml.samples.filters import ReasonMasks, list_missing_value_reasons
from geoml.samples.footprints import sample_cell_centers
from geoml.samples.identifiers import parse_identifiers
from geoml.samples.tile_record import get_tile_record
from geoml.stats.partition import label_connected_rows

MAX_CELLS_PER_POLYGON = 100
"""The maximum number of rows from a training area. More would add time and little information."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictorTable:
    """The candidate training rows, before any is dropped and independent of the target.

    Attributes
    ----------
    values : pandas.DataFrame of shape (n_rows, n_predictors)
        Numbers or class names. The index is the row index of the sample in the input table, and
        repeats for the cells of one polygon.
    variables : tuple of Variable
        The metadata of each column of `values`.
    reason_masks : list of (DropReason, ndarray of bool)
        The reasons to drop rows, in order of priority.
    xy, crs, years, weights, groups
        As in `TrainingData`, but with NaN for missing values.
    """

    values: pd.DataFrame
    variables: tuple[Variable, ...]
    reason_masks: ReasonMasks
    xy: NDArray | None
    crs: CRS | None
    years: NDArray | None
    weights: NDArray | None
    groups: NDArray


def expand_stack_extent(stack: Stack, options: TrainingOptions) -> Stack:
    """Undo the options that restrict the mapped area, so that samples outside it are used."""
    grid = stack.grid
    stack = stack.without_mask() if stack.mask else stack  # The same stack keeps its tile record.
    extents = [extent for layer in stack.layers.values() if (extent := layer.extent)]
    if not extents or (options.bounds is None and options.like is None):
        return stack
    bounds = np.array([reproject_bounds(extent, grid.crs, grid.center[0]) for extent in extents])
    intersection = np.concatenate([bounds[:, :2].max(axis=0), bounds[:, 2:].min(axis=0)])
    # The number of cells by which the layers' intersection exceeds the grid on each side.
    margins = (intersection - grid.bounds) * [-1, -1, 1, 1] / np.tile(grid.resolution, 2)
    left, bottom, right, top = (
        np.ceil(np.nan_to_num(margins - 1e-6).clip(0, 1e7)).astype(int).tolist()
    )
    height, width = grid.shape
    window = Window(-left, -top, left + width + right, top + height + bottom)
    return stack.with_grid(grid.get_subgrid(window))


def build_predictor_table(
    table: pd.DataFrame,
    stack: Stack | None,
    geometries: gpd.GeoSeries | None,
    options: TrainingOptions,
    source: str,
    *,
    split_polygons: bool,
    class_columns: Collection[str],
) -> PredictorTable:
    """Read the predictors of every sample. With `split_polygons`, each cell becomes a row.

    `class_columns` are those of ``options.columns`` that are categorical.
    """
    if split_polygons and stack is not None:
        geometries = _split_polygons_into_cells(geometries, stack)
    index = table.index if geometries is None else geometries.index
    years = None if options.time is None else parse_year_column(table, options.time, source)[index]
    values: dict[str, NDArray] = {}
    variables: list[Variable] = []
    reasons: ReasonMasks = []
    group_keys: list[NDArray] = [index.to_numpy()]
    xy = crs = weights = None
    if geometries is not None:
        xy = _get_interior_points(geometries)
        crs = stack.grid.crs if stack else CRS.from_user_input(geometries.crs)
        reasons.append((drop_reasons.NO_COORDINATES, np.isnan(xy[:, 0])))
        group_keys.append(xy[:, 0] + 1j * xy[:, 1])
    if stack is not None and xy is not None:
        thread_count = options.thread_count if isinstance(options, RunOptions) else None
        extracted = extract_layer_values(
            stack, geometries, years, options.radius, thread_count=thread_count
        )
        reasons += list_missing_value_reasons(stack, geometries, extracted, years)
        known_patches = get_tile_record(stack).get_patches()
        for name, variable in sorted(stack.variables.items()):
            column = extracted[name]
            if variable.kind == "class":
                column = decode_class_names(variable, column)
            values[name] = column.array
            variables.append(add_fingerprint(variable, stack, known_patches))
        # With layers, samples are grouped by cell instead of by exact coordinates.
        cell_rows, cell_columns, is_inside = stack.grid.locate_points(*xy.T)
        group_keys[-1] = np.where(is_inside, cell_rows * stack.grid.shape[1] + cell_columns, np.nan)
    for requested_name in options.columns:
        name = find_column(table, requested_name, source)
        is_categorical = name in class_columns
        parse = columns.parse_class_column if is_categorical else columns.parse_numeric_column
        values[name] = pd.Series(parse(table, name, source)).array[index]
        variables.append(Variable(name, "class" if is_categorical else "number"))
        reasons.append((DropReason.from_missing_value(name), pd.isna(values[name])))
    if years is not None:
        reasons.append((drop_reasons.NO_YEAR, np.isnan(years)))
    if options.weights is not None:
        weights = _parse_weights(table, options.weights, source)[index]
        if split_polygons:  # The cells of a polygon divide its weight equally.
            weights = weights / np.bincount(index)[index]
        reasons.append((drop_reasons.NO_WEIGHT, np.isnan(weights)))
        reasons.append((drop_reasons.ZERO_WEIGHT, weights == 0))
    if options.plot is not None:
        group_keys.append(parse_identifiers(table, options.plot, source).to_numpy()[index])
    return PredictorTable(
        values=pd.DataFrame(values, index),
        variables=tuple(variables),
        reason_masks=reasons,
        xy=xy,
        crs=crs,
        years=years,
        weights=weights,
        groups=label_connected_rows(group_keys),
    )


def _split_polygons_into_cells(geometries: gpd.GeoSeries, stack: Stack) -> gpd.GeoSeries:
    """Replace each polygon by points at its cell centers, which repeat its index."""
    parts = [
        [shape]
        if shape is None or shape.geom_type == "Point"
        else shapely.points(sample_cell_centers(shape, stack.grid, MAX_CELLS_PER_POLYGON))
        for shape in geometries
    ]
    index = np.repeat(geometries.index, [len(part) for part in parts])
    return gpd.GeoSeries([point for part in parts for point in part], index, geometries.crs)


def _get_interior_points(geometries: gpd.GeoSeries) -> NDArray:
    """Return the (n, 2) coordinates of a point in each geometry, with NaN for a missing one."""
    return shapely.bounds(shapely.point_on_surface(np.asarray(geometries.array)))[:, :2]


def _parse_weights(table: pd.DataFrame, column: str, source: str) -> NDArray:
    """Parse a column of frequency weights, which must not be negative."""
    weights = parse_numbers(table, column, source)
    if (is_negative := weights < 0).any():
        row = int(is_negative.argmax())
        raise InputError(
            f'{format_row_location(table, row, source)}: the weight in "{column}" is a frequency '
            f"and must not be negative, got {weights[row]:g}."
        )
    return weights
