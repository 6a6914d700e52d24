"""The positions of a table's rows and of a grid's cells, for a model with a spatial term."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.config.groups.inputs import LocationOptions
from geoml.core.cell_order import flatten_cells
from geoml.core.geodesy import (
    get_crs_name,
    is_same_crs,
    parse_crs,
    reproject_points,
    to_metric_coordinates,
)
from geoml.core.grid import Grid
from geoml.errors import InputError, format_option
from geoml.fitted.functions.spatial import UNKNOWN_POSITION, SpatialFunction
from geoml.stats.partition import pad_to_3d
from geoml.utils.messages import log_info, quiet

if TYPE_CHECKING:
    import geopandas as gpd
    import pandas as pd


def convert_to_model_points(x: NDArray, y: NDArray, crs: Any, model_crs: Any) -> NDArray:
    """Return the (3, n_points) coordinates in meters that a model in `model_crs` takes."""
    points = np.column_stack(reproject_points(x, y, crs, model_crs))
    return pad_to_3d(to_metric_coordinates(points, model_crs)).T


def compute_cell_points(grid: Grid, window: Window, model_crs: Any) -> NDArray:
    """Return the (3, n_cells) model coordinates of a window, in the order of `flatten_cells`."""
    x, y = grid.get_cell_centers(*(np.arange(*bounds) for bounds in window.toranges()))
    points = np.zeros((3, window.height, window.width))
    if (
        is_same_crs(grid.crs, model_crs)
        and to_metric_coordinates([[x[0], y[0]]], model_crs).size == 2
    ):
        # The axes are only scaled, so each is converted alone.
        points[0] = convert_to_model_points(x, x, model_crs, model_crs)[0]
        points[1] = convert_to_model_points(y, y, model_crs, model_crs)[1, :, None]
        return flatten_cells(points)
    points[0], points[1] = x, y[:, None]
    x, y = flatten_cells(points[:2])
    return convert_to_model_points(x, y, grid.crs, model_crs)


def read_table_points(
    table: "pd.DataFrame",
    source_name: str,
    options: LocationOptions,
    model_crs: str,
    spatial_function: SpatialFunction | None,
) -> NDArray:
    """Read the position of each row, and log a note if some have none.

    Parameters
    ----------
    table : pandas.DataFrame
    source_name : str
        The name of the table in messages.
    options : LocationOptions
    model_crs : str
        The model's ``coordinate_crs``.
    spatial_function : SpatialFunction or None
        Coordinates without a CRS take `model_crs` if they then lie among its samples.

    Returns
    -------
    ndarray of shape (3, n_rows)
        Coordinates in meters, or `UNKNOWN_POSITION`.
    """
    from geoml.samples.locations import find_coordinate_columns, locate_samples

    def locate_rows(location_options: LocationOptions) -> NDArray | None:
        with quiet():
            locations = locate_samples(table, location_options, None, source_name)
        return None if locations is None else _convert_locations(locations, model_crs)

    points = None
    # It is an error only if the user named the coordinates, or gave a CRS that they do not fit.
    try:
        points = locate_rows(options)
    except InputError:
        if options.x or (options.crs and find_coordinate_columns(table, options, source_name)):
            raise
    if points is None and spatial_function is not None:
        with suppress(InputError):
            points = locate_rows(options.replace(crs=model_crs))
        if points is not None and _is_among_samples(points, spatial_function.kriging.points):
            crs_name = get_crs_name(parse_crs(model_crs))
            log_info(f"{source_name}: the positions are taken to be in {crs_name}, as the samples.")
        else:
            points = None
    if points is None:
        log_info(
            f"{source_name} has no positions with a known CRS, so it is predicted from its "
            "predictors, without the model's spatial term. To use that term, add coordinate "
            f"columns and pass {format_option('crs')}."
        )
        return np.full((3, len(table)), UNKNOWN_POSITION)
    is_missing = ~np.isfinite(points).all(axis=0)
    if is_missing.any():
        log_info(
            f"{source_name}: {is_missing.sum():,} of {len(table):,} rows have no position, so they "
            "are predicted without the model's spatial term."
        )
    return np.where(is_missing, UNKNOWN_POSITION, points)


def _convert_locations(locations: "gpd.GeoSeries", model_crs: str) -> NDArray:
    """Return the (3, n_rows) model coordinates of a point in each geometry."""
    points = locations.representative_point()
    x, y = points.x.to_numpy(), points.y.to_numpy()
    return convert_to_model_points(x, y, locations.crs, model_crs)


def _is_among_samples(points: NDArray, sample_points: NDArray) -> bool:
    """Return whether any of the (3, n_rows) `points` is in the samples' enlarged bounding box."""
    low, high = sample_points.min(axis=0), sample_points.max(axis=0)
    margin = (high - low).max() / 2
    return bool(((low - margin <= points.T) & (high + margin >= points.T)).all(axis=1).any())
