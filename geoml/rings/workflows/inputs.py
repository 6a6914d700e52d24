"""Input handling that the tree-ring workflows share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import pandas as pd

from geoml.config.source_syntax import parse_file_source
from geoml.errors import InputError, format_option, format_suggestion
from geoml.io.tables.reader import get_source_name
from geoml.layers.loading.stack_builder import is_name_listed
from geoml.rings.chronologies.proxies import ChronologySource, list_chronology_sources
from geoml.rings.chronologies.sites import is_southern_hemisphere, locate_sites
from geoml.rings.climate.series import ClimateInputs, ClimateSeries, GriddedClimateVariable
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.options.sites import SiteOptions
from geoml.utils.filesystem import PathLike

_ClimateVariable = TypeVar("_ClimateVariable", ClimateSeries, GriddedClimateVariable)


def list_input_files(
    chronologies: ChronologySource, climate: ClimateInputs, options: SiteOptions
) -> list[PathLike]:
    """List the files that a workflow reads, which its outputs must not replace."""
    files = [
        parse_file_source(str(source)).path
        for source in list_chronology_sources(chronologies)
        if isinstance(source, str | Path)
    ]
    return [*files, *climate.files, *options.list_input_files()]


def extract_site_climate(
    table: pd.DataFrame, climate: ClimateInputs, options: SiteOptions
) -> tuple[list[ClimateSeries], bool]:
    """Return each variable at the site of the chronology `table`, and whether it is southern."""
    if not climate.grids and options.at is None and options.sites is None:
        return climate.stations, is_southern_hemisphere(None, options)
    stack = climate.grids[0].to_stack() if climate.grids else None
    sites = locate_sites([table.attrs["site"]], options, stack)
    point = sites.geometry.iloc[0]
    variables = climate.extract_series(point.x, point.y, sites.crs)
    return variables, is_southern_hemisphere(sites, options)


def check_monthly_or_daily(climate: ClimateInputs) -> None:
    """Raise `InputError` unless `climate` is nonempty and entirely monthly or daily."""
    invalid_names = [get_source_name(table) for table in climate.yearly_tables]
    invalid_names += [str(layer.name or layer.source) for layer in climate.other_layers]
    if invalid_names:
        raise InputError(
            f"{invalid_names[0]} has no months or days. A table must have a column of dates; or "
            "year and month; or year and a column for each month (Jan to Dec, or 1 to 12). "
            "A grid must have dates."
        )
    if not climate.stations and not climate.grids:
        raise InputError("The climate is empty. Pass a station table or a grid, such as cru.nc.")


def select_climate_variable(
    variables: Sequence[_ClimateVariable], options: ReconstructOptions
) -> _ClimateVariable:
    """Return the variable ``options.target``, or the only one, and check that a season is set."""
    matches = [v for v in variables if is_name_listed(v.name, [options.target or v.name])]
    if len(matches) != 1:
        names = [variable.name for variable in variables]
        raise InputError(
            f"Select one climate variable with {format_option('target')}. "
            f"{format_suggestion(options.target or '', names)}"
        )
    if not options.season:
        raise InputError(
            f"Specify the months to reconstruct, as in {format_option('season', 'jun-aug')}. "
            f"Or let the data choose them, with {format_option('season', 'search')}."
        )
    return matches[0]
