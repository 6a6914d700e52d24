"""Selection of the target and the proxies of a reconstruction at one location."""

from functools import reduce

import pandas as pd

from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.io.tables.reader import find_column, get_source_name, match_columns
from geoml.rings.chronologies import proxies
from geoml.rings.chronologies.sites import is_southern_hemisphere, locate_sites
from geoml.rings.climate.series import ClimateInputs
from geoml.rings.climate.windows import MIN_YEAR_COUNT
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.reconstruction.sample_depth import find_sample_depth
from geoml.rings.reconstruction.season_search import aggregate_candidate_seasons
from geoml.rings.reconstruction.site_inputs import SiteInputs
from geoml.rings.workflows.inputs import extract_site_climate, select_climate_variable
from geoml.utils.messages import log_info, log_warning

# A chronology is omitted if it would reduce the common calibration period below this length.
_MIN_COMMON_YEAR_COUNT = 30


def read_site_inputs(
    sites: dict[str, pd.DataFrame], climate: ClimateInputs, options: ReconstructOptions
) -> SiteInputs:
    """Select the target and the proxies of `sites`, and find their common years."""
    table = reduce(pd.DataFrame.combine_first, sites.values()).copy()
    table.attrs["site"] = source = format_list(sites, 8) if len(sites) > 1 else next(iter(sites))
    variable = units = None
    if climate.stations or climate.grids:
        observed, variable, units = _aggregate_climate(table, list(sites), climate, options)
    else:
        table, observed = _read_yearly_target(table, climate, options)
    fold_labels = table[_find_fold_columns(table, options)]
    target_columns = [] if options.is_search else list(observed)
    proxy_table, sources = _join_proxies(sites, [*target_columns, *fold_labels], options)
    years = proxy_table.index.intersection(observed.dropna().index)
    overlap = proxy_table.loc[years].loc[slice(*options.period or (None, None))]
    if len(sites) > 1:
        overlap = _drop_short_chronologies(overlap)
    if not options.proxy:
        log_info(
            f"The proxies are {format_list(overlap.columns)}. "
            f"Choose others with {format_option('proxy')}."
        )
    if (year_count := len(overlap.dropna())) < MIN_YEAR_COUNT:
        raise InputError(
            f'{source}: {year_count} years have both "{variable or observed.columns[0]}" and '
            f"{format_list(overlap.columns)}, but {MIN_YEAR_COUNT} are required. "
            f"Check the years, and any {format_option('period')}."
        )
    return SiteInputs(
        proxies=proxy_table[overlap.columns],
        sources={name: sources[name] for name in overlap},
        sites=sites,
        observed=observed,
        variable=variable,
        units=options.units or units,
        fold_labels=fold_labels,
        calibration_years=overlap.dropna().index,
    )


def _aggregate_climate(
    table: pd.DataFrame, site_names: list[str], climate: ClimateInputs, options: ReconstructOptions
) -> tuple[pd.DataFrame, str | None, str | None]:
    """Return the fields `observed`, `variable` and `units` for monthly or daily climate."""
    if len(site_names) > 1 and options.sites is not None:
        variables = climate.stations
        is_southern = is_southern_hemisphere(locate_sites(site_names, options, None), options)
    else:
        variables, is_southern = extract_site_climate(table, climate, options)
    variable = select_climate_variable(variables, options)
    statistic = options.statistic or variable.statistic
    season = "a season that is searched for" if options.is_search else options.season
    log_info(f'The target is the {statistic} of "{variable.name}" over {season}.')
    if options.is_search:
        candidates = aggregate_candidate_seasons(variable, is_southern, statistic)
        return candidates, variable.name, variable.units
    values = variable.aggregate_season(options.season or "", is_southern, statistic)
    return values.to_frame(f"{variable.name}_{options.season}"), None, variable.units


def _read_yearly_target(
    table: pd.DataFrame, climate: ClimateInputs, options: ReconstructOptions
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `table` joined to the climate tables, and the column of the target."""
    options.reject_unused("a target by year", "season", "statistic")
    read_options = options.replace(proxy=(), site=None)
    climate_tables = [proxies.read_site(source, read_options) for source in climate.yearly_tables]
    source = format_list(map(get_source_name, climate.yearly_tables)) or table.attrs["site"]
    joined = pd.concat([*climate_tables, table], axis=1)
    joined = joined.loc[:, ~joined.columns.duplicated()]
    numeric = joined.select_dtypes("number")
    candidates = [
        column
        for climate_table in climate_tables
        for column in climate_table
        if column in numeric and column not in table
    ]
    if options.target is None and len(candidates) != 1:
        raise InputError(
            f"Select the climate column of {source} with {format_option('target')}. "
            f"{format_suggestion('', candidates or list(numeric))}"
        )
    return joined, joined[[find_column(numeric, options.target or candidates[0], source)]]


def _find_fold_columns(table: pd.DataFrame, options: ReconstructOptions) -> list[str]:
    """Return the columns of `table` that hold fold or group labels, and so are not proxies."""
    spec = options.folds
    if spec is None:
        return []
    names = [
        name
        for node in (spec.holdout, spec)
        if node is not None and node.name in ("column", "group")
        for name in node.columns
    ]
    return list(dict.fromkeys(column for name in names for column in match_columns(table, name)))


def _join_proxies(
    sites: dict[str, pd.DataFrame], excluded_columns: list[str], options: ReconstructOptions
) -> tuple[pd.DataFrame, dict[str, tuple[str, str]]]:
    """Return the fields `proxies` and `sources`. The proxies of a network are named by site."""
    series = {}
    sources = {}
    masked_count = 0
    for site, table in sorted(sites.items()):
        candidates = table.drop(columns=excluded_columns, errors="ignore")
        columns = proxies.select_proxy_columns(candidates, options.proxy, site)
        for column in columns:
            name = column
            values = table[column]
            if len(sites) > 1:
                name = site if len(columns) == 1 else f"{site}_{column}"
                if name in series or name in (*excluded_columns, "year"):
                    raise InputError(f'The name "{name}" of a site is also a column. Rename it.')
                if (depth := find_sample_depth(table, column)) is not None:
                    values = values.mask(depth < options.min_depth)
                    masked_count += table[column].count() - values.count()
            series[name] = values
            sources[name] = (site, column)
    if masked_count:
        log_info(
            f"{masked_count:,} site-years with under {options.min_depth} series are left out. "
            f"Keep them with {format_option('min_depth', 1)}."
        )
    return pd.DataFrame(series).sort_index(), sources


def _drop_short_chronologies(overlap: pd.DataFrame) -> pd.DataFrame:
    """Keep the columns, longest first, that leave enough years in common."""
    counts = overlap.count().sort_values(ascending=False, kind="stable")
    required_count = min(_MIN_COMMON_YEAR_COUNT, int(0.8 * counts.iloc[0]))
    is_common = pd.Series(True, overlap.index)
    dropped = []
    for name in counts.index:
        if (is_common & overlap[name].notna()).sum() >= required_count:
            is_common &= overlap[name].notna()
        else:
            dropped.append(name)
    if dropped:
        log_warning(
            f"Left out, since under {required_count} years are shared with the climate and the "
            f"other chronologies: {format_list(dropped, 8)}."
        )
    return overlap.drop(columns=dropped)
