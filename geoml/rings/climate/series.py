"""Monthly or daily climate inputs, from station tables and from grids."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from geoml.config.source_syntax import (
    FileSource,
    FunctionCall,
    list_file_sources,
    map_file_sources,
    parse_function_name,
    split_layer_name,
)
from geoml.core.geodesy import CRSLike
from geoml.core.seasons import parse_season
from geoml.core.units import get_sum_conversion, is_precipitation_rate
from geoml.errors import InputError, format_list, format_option
from geoml.io.discovery import LayerInput, is_directory_or_glob, parse_layer_inputs
from geoml.io.tables.reader import (
    TableSource,
    find_column,
    get_source_name,
    is_table,
    read_table,
    split_table_source,
)
from geoml.layers.base import Layer, LayerBase
from geoml.layers.cube import Cube
from geoml.layers.derived.climate.evapotranspiration import DEGREE_DAY_UNITS
from geoml.layers.derived.climate.functions import SERIES_FUNCTIONS
from geoml.layers.derived.expressions import format_expression
from geoml.layers.derived.seasonal import SeasonalLayer
from geoml.layers.loading.resolver import SourceResolver
from geoml.layers.loading.stack_builder import check_unique_names
from geoml.layers.stack import Stack
from geoml.rings.climate.growth_year import GrowthYear
from geoml.rings.climate.station_cube import open_station_cube
from geoml.rings.io.stations import MONTH_STARTS, parse_station_table, pivot_to_calendar
from geoml.utils.filesystem import PathLike
from geoml.utils.messages import log_info

ClimateSource: TypeAlias = object
"""A table, a pandas Series or any layer source; a list of them; or a dict of them by name."""

_CRU_AUXILIARY_NAMES = ("stn", "mae", "maea")  # station counts and errors in CRU TS files
_PRECIPITATION_PATTERN = re.compile(
    r"(?i)preci?p|prcp|rain|(^|[\W_])(p|pr|pre|prec|ppt|tp|rr|pet)($|[\W_])"
)


@dataclass(frozen=True, eq=False, kw_only=True)
class GriddedClimateVariable:
    """A monthly or daily variable of a climate grid.

    Attributes
    ----------
    cube : Cube
    expression : str
        The source of the variable in the layer expressions that a model stores.
    is_explicit : bool
        False if the variable is one of several that were opened from one source.
    """

    cube: Cube
    expression: str
    is_explicit: bool

    @property
    def name(self) -> str:
        """The name of the variable."""
        return self.cube.variable.name

    @property
    def is_daily(self) -> bool:
        """Whether the steps are days."""
        return self.cube.dates.step == "day"

    @property
    def statistic(self) -> str:
        """The default aggregation over a season: "sum" or "mean"."""
        return infer_statistic(self.name, self.cube.variable.units)

    def build_seasonal_layer(self, season: str, statistic: str | None = None) -> Layer:
        """Build the yearly layer of `season`, with an expression that applies to other files."""
        statistic = statistic or self.statistic
        layer = SeasonalLayer(self.cube, statistic, parse_season(season))
        return layer.with_variable(recipe=f"{statistic}({self.expression},{season})")

    def to_stack(self) -> Stack:
        """Return a stack of one arbitrary layer on the grid of the variable, to locate points."""
        return Stack(self.cube.grid, [self.build_seasonal_layer("jul")])


@dataclass(frozen=True, eq=False)
class ClimateSeries:
    """One climate variable at one location.

    Attributes
    ----------
    name : str
    table : pandas.DataFrame of shape (n_years, 12) or (n_years, 365)
        Indexed by calendar year.
    units : str or None
    grid : GriddedClimateVariable or None
        The grid that the series was extracted from, or None for a station.
    """

    name: str
    table: pd.DataFrame
    units: str | None = None
    grid: GriddedClimateVariable | None = None

    @property
    def is_daily(self) -> bool:
        """Whether the columns are days."""
        return self.table.shape[1] > 12

    @property
    def statistic(self) -> str:
        """The default aggregation over a season: "sum" or "mean"."""
        return self.grid.statistic if self.grid else infer_statistic(self.name, self.units)

    def to_monthly(self) -> "ClimateSeries":
        """Aggregate daily values to months. A month with a missing day is NaN."""
        if not self.is_daily:
            return self
        totals = np.add.reduceat(self.table.to_numpy(), MONTH_STARTS[:-1], axis=1)
        values = totals if self.statistic == "sum" else totals / np.diff(MONTH_STARTS)
        return dataclasses.replace(self, table=pd.DataFrame(values, self.table.index))

    def aggregate_season(
        self, season: str, is_southern: bool, statistic: str | None = None
    ) -> pd.Series:
        """Return the sum or mean over `season` by ring year. An incomplete season is NaN."""
        growth_year = GrowthYear(is_southern, self.is_daily)
        start, length = growth_year.parse_window(season)
        years = np.arange(self.table.index[0] - 1, self.table.index[-1] + 2)
        steps = growth_year.align_to_growth_year(self.table, years)
        totals = steps[:, start : start + length].sum(axis=1)
        return pd.Series(totals / (1 if (statistic or self.statistic) == "sum" else length), years)


@dataclass(frozen=True, eq=False)
class ClimateInputs:
    """The climate inputs of a command, grouped by type.

    Attributes
    ----------
    stations : list of ClimateSeries
        The variables of monthly or daily tables.
    grids : list of GriddedClimateVariable
    yearly_tables : list of path or pandas.DataFrame
        Tables with one value per year.
    other_layers : list of LayerInput
        Layers that are neither monthly nor daily.
    files : list of path
        The files of the tables and grids.
    """

    stations: list[ClimateSeries] = field(default_factory=list)
    grids: list[GriddedClimateVariable] = field(default_factory=list)
    yearly_tables: list[TableSource] = field(default_factory=list)
    other_layers: list[LayerInput] = field(default_factory=list)
    files: list[PathLike] = field(default_factory=list)

    def extract_series(self, x: float, y: float, crs: CRSLike) -> list[ClimateSeries]:
        """Return the station series, and the series of each grid in the cell at (`x`, `y`)."""
        return self.create_point_series(self.read_points([x], [y], crs)[0], x, y)

    def read_points(self, x: ArrayLike, y: ArrayLike, crs: CRSLike) -> list[list[NDArray]]:
        """Read every grid once, and return for each point the values of all steps of each grid."""
        values = [grid.cube.read_at_points(x, y, crs) for grid in self.grids]
        return [[steps[:, index] for steps in values] for index in range(np.size(x))]

    def create_point_series(self, values: list[NDArray], x: float, y: float) -> list[ClimateSeries]:
        """Return the station series, and one item of `read_points` as a series per grid."""
        pairs = zip(self.grids, values, strict=True)
        return [*self.stations, *(_create_cell_series(*pair, x, y) for pair in pairs)]


def infer_statistic(name: str, units: str | None) -> str:
    """Return "sum" if `name` or `units` indicates an amount, and otherwise "mean"."""
    is_amount = units == DEGREE_DAY_UNITS or is_precipitation_rate(units)
    return "sum" if is_amount or _PRECIPITATION_PATTERN.search(name) else "mean"


def read_climate(sources: ClimateSource, duplicate_remedy: str | None = None) -> ClimateInputs:
    """Read station tables and open climate grids.

    Parameters
    ----------
    sources : ClimateSource
        Files, ``name=FILE``, ``FILE:variable``, pandas or xarray objects, or None.
    duplicate_remedy : str, optional
        What to advise if two variables have the same name, in place of renaming one.

    Returns
    -------
    ClimateInputs

    Raises
    ------
    InputError
        If a source is invalid, or two variables have the same name.
    """
    climate = ClimateInputs()
    resolver = SourceResolver()
    for name, source in _list_named_sources(sources):
        table, column = _split_table_column(source)
        if table is not None:
            _add_table(climate, name, table, column)
            continue
        for layer_input in parse_layer_inputs(source if name is None else {name: source}):
            _add_layer_input(climate, layer_input, resolver)
    if duplicate_remedy is None:
        check_unique_names([grid.cube for grid in climate.grids])
    names = pd.Index([s.name for s in climate.stations] + [grid.name for grid in climate.grids])
    if names.has_duplicates:
        raise InputError(
            f'Two climate variables are named "{names[names.duplicated()][0]}". '
            + (duplicate_remedy or "Rename one of them, as in name=FILE:variable.")
        )
    return climate


def _list_named_sources(sources: ClimateSource) -> list[tuple[str | None, object]]:
    if isinstance(sources, dict):
        return list(sources.items())
    if isinstance(sources, list | tuple):
        return [pair for source in sources for pair in _list_named_sources(source)]
    if isinstance(sources, str):
        return [split_layer_name(sources)]
    return [] if sources is None else [(None, sources)]


def _split_table_column(source: object) -> tuple[TableSource | None, str | None]:
    """Split ``TABLE:column``. The table is None if `source` is a layer, such as a GeoDataFrame."""
    if isinstance(source, str) and parse_function_name(source) in SERIES_FUNCTIONS:
        return None, None
    if isinstance(source, pd.Series):
        return source.to_frame(source.name or "climate"), None
    if is_table(source) and not hasattr(source, "total_bounds"):
        return source, None
    file, _, column = source.rpartition(":") if isinstance(source, str) else ("", "", "")
    return (file, column) if is_table(file) else (None, None)


def _add_table(
    climate: ClimateInputs, name: str | None, source: TableSource, column: str | None
) -> None:
    default_name = "climate"
    if not isinstance(source, pd.DataFrame):
        path = split_table_source(source)[0]
        climate.files.append(path)
        default_name = path.stem
    source_name = get_source_name(source)
    variables = parse_station_table(read_table(source), source_name, name or default_name)
    if variables is None:
        climate.yearly_tables.append(source)
        return
    if column:
        column = find_column(pd.DataFrame(columns=list(variables)), column, source_name)
        variables = {column: variables[column]}
    for variable, table in variables.items():
        series_name = variable
        if name:
            series_name = name if len(variables) == 1 else f"{name}_{variable}"
        climate.stations.append(ClimateSeries(series_name, table))


def _add_layer_input(
    climate: ClimateInputs, layer_input: LayerInput, resolver: SourceResolver
) -> None:
    source = layer_input.source
    if isinstance(source, FunctionCall) and source.function in SERIES_FUNCTIONS:
        _add_derived_series(climate, layer_input.name, source, resolver)
        return
    items = _open_items(layer_input, resolver)
    cubes = [item for item in items if isinstance(item, Cube) and _is_monthly_or_daily(item)]
    cubes = [cube for cube in cubes if cube.variable.name not in _CRU_AUXILIARY_NAMES] or cubes
    if not cubes:
        climate.other_layers.append(layer_input)
    elif unused_names := [item.variable.name for item in items if item not in cubes]:
        log_info(
            f"Not used, as they are not monthly or daily climate: {format_list(unused_names)}."
        )
    for cube in cubes:
        expression = _format_source_expression(layer_input, cube, len(items))
        climate.grids.append(
            GriddedClimateVariable(cube=cube, expression=expression, is_explicit=len(cubes) == 1)
        )
        climate.files.extend(cube.files)


def _add_derived_series(
    climate: ClimateInputs, name: str | None, call: FunctionCall, resolver: SourceResolver
) -> None:
    """Add a series such as SPEI, which is computed from grids or from the columns of tables."""
    files = list_file_sources(call)
    if not any(is_table(file.path) for file in files):
        source = resolver.complete_source(call)
        cube = resolver.open_cube(source)
        if not _is_monthly_or_daily(cube):
            climate.other_layers.append(LayerInput(name, call))
            return
        cube = cube.with_variable(name=name or cube.variable.name)
        expression = format_expression(source)
        climate.grids.append(
            GriddedClimateVariable(cube=cube, expression=expression, is_explicit=True)
        )
        climate.files.extend(cube.files)
        return
    if not all(is_table(file.path) for file in files):
        raise InputError(f"{call} mixes station tables and grids. Use only one of the two.")
    latitude = next(filter(None, (file.get_setting("lat") for file in files)), None)
    needs_latitude = re.search(r"\b(pet|soil_moisture)\(", str(call)) is not None
    station_resolver = SourceResolver(
        {str(file): open_station_cube(file, latitude, needs_latitude) for file in files}
    )
    cube = station_resolver.open_cube(map_file_sources(call, lambda file: FileSource(str(file))))
    dates = cube.dates
    values = cube.read_block(np.arange(len(dates)), cube.grid.full_window)[:, 0, 0]
    days = dates.day if dates.step == "day" else None
    table = pivot_to_calendar(values, dates.year, dates.month, days, str(call))
    climate.stations.append(ClimateSeries(name or cube.variable.name, table, cube.variable.units))
    climate.files.extend(file.path for file in files)


def _open_items(layer_input: LayerInput, resolver: SourceResolver) -> list[LayerBase]:
    """Open a raster source. More than 12 files or bands with dated names form one variable."""
    source = layer_input.source
    if isinstance(source, FunctionCall | int | float) or resolver.is_vector(source):
        return []
    items = resolver.open_items(source, layer_input.name)
    if len(items) > 12:
        with contextlib.suppress(InputError):
            return [resolver.open_item(source)]
    return items


def _is_monthly_or_daily(cube: Cube) -> bool:
    return (
        len(cube.dates) > 1
        and cube.dates.step in ("day", "month")
        and not cube.dates.is_climatology
    )


def _format_source_expression(layer_input: LayerInput, cube: Cube, variable_count: int) -> str:
    """Return the expression that selects `cube` among the variables of `layer_input`."""
    source = layer_input.source
    if not isinstance(source, FileSource):
        return cube.variable.name
    if source.parts or (variable_count == 1 and (layer_input.name or is_directory_or_glob(source))):
        return format_expression(source)
    variable = cube.variable.name.removeprefix(f"{layer_input.name}_")
    return format_expression(dataclasses.replace(source, parts=(variable,)))


def _create_cell_series(
    grid: GriddedClimateVariable, values: NDArray, x: float, y: float
) -> ClimateSeries:
    """Arrange the `values` of the cell at a point, and convert precipitation rates to mm a step."""
    dates = grid.cube.dates
    values = values.astype(float)
    if np.isnan(values).all():
        raise InputError(
            f'"{grid.name}" has no values at {x:.6g}, {y:.6g}: the point is outside its grid, or '
            "in a masked cell such as the sea. Pass a point in a nearby cell with "
            f"{format_option('at')}."
        )
    years, months = dates.year, dates.month
    days = dates.day if grid.is_daily else None
    rate_factor, units = get_sum_conversion(grid.cube.variable.units, dates.step)
    if grid.statistic != "sum":  # such as wind speed, whose unit is also a length per time
        rate_factor, units = None, grid.cube.variable.units
    if rate_factor and days is None:
        values = values * [dates.get_days_in_month(*m) for m in zip(years, months, strict=True)]
    values = values * (rate_factor or 1)
    if days is not None and dates.calendar == "360_day":
        log_info(f'"{grid.name}" has years of 360 days, so it is used by month.')
        monthly_sums = pd.Series(values).groupby([years, months]).sum(min_count=30)
        values = monthly_sums.to_numpy() / (1 if grid.statistic == "sum" else 30)
        years, months = np.array(monthly_sums.index.tolist()).T
        days = None
    table = pivot_to_calendar(values, years, months, days, grid.name)
    return ClimateSeries(name=grid.name, table=table, units=units, grid=grid)
