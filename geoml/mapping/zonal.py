"""Area-weighted means, totals and class areas by polygon."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import shapely.affinity
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.config.groups.inputs import LayerOptions
from geoml.config.groups.outputs import ZonalOptions
from geoml.config.keywords import ZonalKeywords
from geoml.config.signatures import expose_options
from geoml.config.source_syntax import FileSource, parse_file_source
from geoml.core.geodesy import is_same_crs
from geoml.core.geometry import reproject_to_grid
from geoml.core.grid import Grid
from geoml.core.units import SQUARE_METERS_PER_HECTARE
from geoml.core.variables import Variable
from geoml.errors import InputError, format_option
from geoml.io.tables.reader import find_column
from geoml.io.tables.writer import check_table_suffix, make_unique_column_names, write_table
from geoml.io.vector import read_vector
from geoml.layers.loading.stack_builder import is_name_listed, open_stack
from geoml.layers.stack import LayerInputs, Stack
from geoml.mapping.aggregation.columns import ERROR_COLUMNS, add_error_columns, find_map_source
from geoml.mapping.applicability_masks import open_applicability_masks
from geoml.mapping.zonal_extraction import ZoneSums, accumulate_zones, compute_areas_off_grid
from geoml.mapping.zonal_totals import PER_CELL, list_interval_bands, select_unit_area
from geoml.utils.filesystem import PathLike, check_outputs_are_not_inputs
from geoml.utils.messages import log_warning, quiet

_INTERNAL_COLUMNS = ("valid_area", "total_factor")


@expose_options(ZonalOptions)
def zonal(
    layers: LayerInputs,
    zones: Any = None,
    output: PathLike | None = None,
    **options: Unpack[ZonalKeywords],
) -> pd.DataFrame:
    """Summarize a map by polygon.

    Parameters
    ----------
    layers : layer sources
        The map.
    zones : path-like or GeoDataFrame, optional
        The polygons. By default, one that covers the whole map.
    output : path-like, optional
        A ``.csv`` or ``.gpkg`` file to write the table to.
    **options
        The options of ``geoml zonal``.

    Returns
    -------
    DataFrame
        One row per polygon and band. The columns are the polygons' fields, `band`, `area_ha`,
        `nodata_share` (which includes any part beyond the map) and `outside_share` (the fraction
        outside the area of applicability). Numeric bands add `mean`, `min`, `max` and `total`;
        categorical bands add `majority` and the hectares of each class. `total` is the sum of
        value × area, so a map in t/ha gives tonnes. It is empty for the bounds of an interval.
        A prediction of `make_map` has values in `sample_count`, `mean_se`, `total_se`,
        `total_lower` and `total_upper`, and the expected hectares of any classes.

    Raises
    ------
    InputError
        If `zones` are not polygons, or none of them intersects the map, or the units of a band
        cannot be parsed and `per` is not given.
    """
    config = ZonalOptions.from_mapping(options)
    stack = _open_map(layers, config)
    unit_areas = _select_unit_areas(stack, config.per)
    if isinstance(zones, str | Path):
        zones = parse_file_source(str(zones))
    zone_files = [zones.path] if isinstance(zones, FileSource) else []
    source_name = Path(zone_files[0]).name if zone_files else "the zones"
    if output is not None:
        check_table_suffix(output)
        input_files = [*stack.files, *zone_files, *config.list_input_files()]
        check_outputs_are_not_inputs([output], input_files)
    source = find_map_source(stack, config)
    if zones is None:
        if config.by is not None:
            raise InputError(f"{format_option('by')} names a field of the zones. Pass zones.")
        geometries = gpd.GeoSeries([shapely.box(*stack.grid.bounds)], crs=stack.grid.crs.wkt)
        polygons = gpd.GeoDataFrame({"zone": ["whole map"]}, geometry=geometries)
    else:
        polygons = _read_polygons(zones, config.by, source_name)
        geometries = _project_to_grid(polygons.geometry, stack.grid, source_name)
    masks = open_applicability_masks(stack, config.applicability)
    band_tables = _summarize_bands(stack, geometries, masks, unit_areas)
    statistics = pd.concat(band_tables).sort_index(kind="stable")
    areas, total_factors = (statistics.pop(name).to_numpy(float) for name in _INTERNAL_COLUMNS)
    if "mean" in statistics:
        statistics = statistics.assign(**dict.fromkeys(ERROR_COLUMNS, np.nan))
    if source is not None:
        statistics = add_error_columns(statistics, source, geometries, areas, total_factors, config)
    if (statistics["nodata_share"] == 1).all():
        log_warning(f"{source_name}: the map has no value in any polygon.")
    attributes = pd.DataFrame(polygons).drop(columns=polygons.active_geometry_name)
    if not len(attributes.columns):
        attributes = attributes.assign(zone=attributes.index + 1)
    unique_names = make_unique_column_names(attributes, list(statistics.columns))
    table = attributes.join(statistics.rename(columns=unique_names)).reset_index(drop=True)
    if output is not None:
        write_table(table, output, polygons.geometry[statistics.index].reset_index(drop=True))
    return table


def _open_map(layers: LayerInputs, config: ZonalOptions) -> Stack:
    """Open the map. Unmarked integers are counts if `config.per` is set, and otherwise reported."""
    with quiet():
        stack = open_stack(
            layers, LayerOptions(categorical=config.categorical, numeric=config.numeric)
        )
    inferred_names = [
        name
        for name, layer in stack.layers.items()
        if layer.variable.kind == "class"
        and not (layer.is_kind_declared or is_name_listed(name, config.categorical))
    ]
    # A stack that the caller opened keeps its kinds.
    if inferred_names and config.per and not set(inferred_names) & set(config.numeric):
        return _open_map(layers, replace(config, numeric=(*config.numeric, *inferred_names)))
    for name in inferred_names:
        log_warning(
            f'"{name}" has few distinct integers and no legend, so it is taken as classes. If they '
            f"are counts, pass {format_option('per', 'cell')} or {format_option('numeric', name)}."
        )
    return stack


def _select_unit_areas(stack: Stack, per: str | None) -> dict[str, float | None]:
    """Return the result of `select_unit_area` for each band that can have a total."""
    if bounds := list_interval_bands(stack):
        log_warning(
            "The bounds of a prediction interval hold for single cells. Their sums are not an "
            "interval for a total, so total is empty."
        )
    return {
        name: select_unit_area(name, variable.units, per)
        for name, variable in stack.variables.items()
        if variable.kind == "number" and name not in bounds
    }


def _read_polygons(zones: Any, by: str | None, source_name: str) -> gpd.GeoDataFrame:
    """Read `zones`, and dissolve them by the field `by` if it is not None."""
    frame = read_vector(zones).reset_index(drop=True)
    non_empty = frame.geometry[~(frame.geometry.isna() | frame.geometry.is_empty)]
    if non_empty.empty or (shapely.get_dimensions(non_empty.array) < 2).any():
        raise InputError(f"{source_name}: zones must be polygons. Buffer points and lines first.")
    if by is None:
        return frame
    field = find_column(frame, by, source_name)
    return frame[[field, frame.active_geometry_name]].dissolve(field, dropna=False).reset_index()


def _project_to_grid(geometries: gpd.GeoSeries, grid: Grid, source_name: str) -> gpd.GeoSeries:
    """Transform polygons to the CRS and the longitude range of `grid`."""
    geometries = geometries.fillna(shapely.Polygon())
    shapes = reproject_to_grid(geometries.to_numpy(), geometries.crs, grid)
    if not is_same_crs(geometries.crs, grid.crs):
        shapes = shapely.make_valid(shapes, method="structure")
    geometries = gpd.GeoSeries(shapes, geometries.index, grid.crs.wkt)
    extent = shapely.box(*grid.bounds)
    if not geometries.intersects(extent).any():
        raise InputError(
            f"{source_name}: no polygon intersects the map. Check the CRS of both files."
        )
    return geometries


def _summarize_bands(
    stack: Stack,
    geometries: gpd.GeoSeries,
    masks: Mapping[str, Stack],
    unit_areas: Mapping[str, float | None],
) -> list[pd.DataFrame]:
    """Return the statistics of each layer and year, with one row per polygon."""

    def read_values(name: str, year: int | None, window: Window) -> NDArray:
        return stack.read(window, [name], year)[0]

    def read_outside(name: str, year: int | None, window: Window) -> NDArray:
        return (masks[name].read(window, None, year)[0] == 0).astype(np.float32)

    keys = [
        (name, year)
        for name in stack.variables
        for year in (stack.years or () if stack.is_yearly(name) else [None])
    ]
    zone_count = len(geometries)
    sums = {
        key: ZoneSums(
            partial(read_values, *key), zone_count, stack.variables[key[0]].kind == "class"
        )
        for key in keys
    }
    outside_sums = {
        key: ZoneSums(partial(read_outside, *key), zone_count) for key in keys if key[0] in masks
    }
    zone_areas = accumulate_zones(geometries, stack.grid, [*sums.values(), *outside_sums.values()])
    zone_areas += compute_areas_off_grid(geometries, stack.grid)
    areas = pd.Series(zone_areas, geometries.index)
    tables = []
    for (name, year), band in sums.items():
        table = pd.DataFrame({"band": name, "area_ha": areas / SQUARE_METERS_PER_HECTARE})
        table["valid_area"], table["total_factor"] = band.areas, np.nan
        if year is not None:
            table.insert(1, "year", year)
        table["nodata_share"] = (1 - band.areas / areas).round(9).clip(0, 1).fillna(1)
        outside = outside_sums.get((name, year))
        table["outside_share"] = np.nan if outside is None else outside.weighted_sums / areas
        variable = stack.variables[name]
        if variable.kind == "class":
            tables.append(_add_class_columns(table, band, variable))
        else:
            tables.append(_add_numeric_columns(table, band, unit_areas.get(name)))
    return tables


def _add_class_columns(table: pd.DataFrame, band: ZoneSums, variable: Variable) -> pd.DataFrame:
    """Add the majority class and the hectares of each class to the `table` of a band."""
    codes = sorted(band.class_areas)
    labels = [variable.get_label(code) for code in codes]
    areas = np.reshape([band.class_areas[code] for code in codes], (len(codes), len(table)))
    # The first row selects None for a zone without a value.
    majority_indices = np.vstack([np.zeros(len(table)), areas]).argmax(axis=0)
    table["majority"] = np.array([None, *labels], object)[majority_indices].tolist()
    names = [f"ha:{label}" for label in labels]
    return table.join(pd.DataFrame(areas.T / SQUARE_METERS_PER_HECTARE, table.index, names))


def _add_numeric_columns(
    table: pd.DataFrame, band: ZoneSums, unit_area: float | None
) -> pd.DataFrame:
    """Add the mean, the extremes and, given a `unit_area`, the total to the `table` of a band."""
    valid_areas = table["valid_area"]
    columns = {
        "mean": band.weighted_sums / valid_areas,
        "min": band.minima,
        "max": band.maxima,
        "total": np.nan,
    }
    if unit_area == PER_CELL:
        columns["total"], table["total_factor"] = band.sums, band.cell_counts
    elif unit_area is not None:
        columns["total"] = band.weighted_sums / unit_area
        table["total_factor"] = valid_areas / unit_area
    return table.join(pd.DataFrame(columns).where(valid_areas > 0))
