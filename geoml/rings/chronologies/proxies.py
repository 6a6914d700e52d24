"""Loading of site chronologies from ring widths, .crn files or tables, and selection of proxies."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from geoml.config.source_syntax import iterate_glob_matches
from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.io.tables.reader import (
    TableSource,
    find_column,
    find_conventional_column,
    get_source_name,
    match_columns,
    normalize_column_name,
    parse_labels,
    read_table,
    split_table_source,
)
from geoml.rings.chronologies.misdating import FAULTS_KEY, get_dating_faults, warn_misdated_series
from geoml.rings.io.reader import RING_FILE_SUFFIXES, read_ring_file
from geoml.rings.io.yearly_tables import SITE_NAMES, read_yearly_tables
from geoml.rings.options.sites import SiteOptions
from geoml.utils.messages import log_info

if TYPE_CHECKING:
    from geoml.rings.chronologies.builder import Chronology

SingleSource: TypeAlias = "TableSource | pd.Series | Chronology"
ChronologySource: TypeAlias = "SingleSource | Sequence[SingleSource] | Mapping[str, SingleSource]"
"""A file, directory, glob, table or `Chronology`; a list of them; or a dict of them by site."""

SITE_ID_NAMES = (*SITE_NAMES, "name", "id", "code")

_SAMPLE_STATISTIC_NAMES = ("depth", "sampdepth", "sampledepth", "rbar", "eps")
_NONSTANDARD_INDEX_NAMES = ("res", "ars", "raw")


def list_chronology_sources(source: ChronologySource) -> Sequence[SingleSource]:
    """Expand the lists, dicts, directories and globs in `source` to single files or tables."""
    if isinstance(source, dict):
        source = list(source.values())
    if isinstance(source, list | tuple):
        return [expanded for item in source for expanded in list_chronology_sources(item)]
    if not isinstance(source, str | Path):
        return [source]
    if Path(source).is_dir():
        files = [
            file for file in Path(source).iterdir() if file.suffix.lower() in RING_FILE_SUFFIXES
        ]
        if not files:
            raise InputError(f"{source} contains no .rwl, .crn or .fh file. Pass their directory.")
        return sorted(file for file in files if not file.name.startswith("."))
    matches = [] if Path(source).exists() else list(iterate_glob_matches(str(source)))
    return sorted(map(Path, matches)) or [source]


def read_sites(source: ChronologySource, options: SiteOptions) -> dict[str, pd.DataFrame]:
    """Read the chronology of each site. Ring widths are crossdated, detrended and averaged.

    Parameters
    ----------
    source : ChronologySource
    options : SiteOptions
        If there are several sites, ``options.site`` selects one.

    Returns
    -------
    dict of str to pandas.DataFrame
        Tables indexed by year. A site is named by a column of sites, or else by its file.
    """
    sites = _read_selected_sites(source, options)
    warn_misdated_series(get_dating_faults(sites))
    return sites


def _read_selected_sites(source: ChronologySource, options: SiteOptions) -> dict[str, pd.DataFrame]:
    if isinstance(source, dict):
        named_tables = [
            (
                str(site),
                get_single_site(_read_selected_sites(site_source, options.replace(site=None))),
            )
            for site, site_source in source.items()
        ]
    else:
        sources = list_chronology_sources(source)
        matches = [item for item in sources if _is_same_site(_get_stem(item), options.site or "")]
        named_tables = [
            pair for item in matches or sources for pair in _read_source(item, options).items()
        ]
    sites: dict[str, pd.DataFrame] = {}
    for site, table in named_tables:
        if site in sites:
            raise InputError(f'Two of the chronologies are named "{site}". Keep one of them.')
        sites[site] = table
    if options.site is None or len(sites) == 1:
        return sites
    selected = {site: table for site, table in sites.items() if _is_same_site(site, options.site)}
    if not selected:
        raise InputError(
            f'There is no site "{options.site}". {format_suggestion(options.site, sites)}'
        )
    return selected


def read_site(source: ChronologySource, options: SiteOptions) -> pd.DataFrame:
    """Read the chronology of exactly one site, whose name is in ``attrs["site"]``."""
    return get_single_site(read_sites(source, options))


def read_network_tables(source: ChronologySource, options: SiteOptions) -> dict[str, pd.DataFrame]:
    """Read sites as `read_sites` does, or from one table with a column per ``options.sites``."""
    tables_by_site = read_sites(source, options)
    if len(tables_by_site) > 1 or options.sites is None or options.proxy:
        return tables_by_site
    (table,) = tables_by_site.values()
    site_table = read_table(options.sites)
    id_column = find_conventional_column(site_table, SITE_ID_NAMES)
    if not id_column:
        return tables_by_site
    site_names = parse_labels(site_table, id_column, get_source_name(options.sites)).str.casefold()
    if not table.columns.str.casefold().isin(site_names).any():
        return tables_by_site
    columns = [find_column(table, options.site, "The table")] if options.site else table
    return {str(column): table[[column]].set_axis(["std"], axis=1) for column in columns}


def get_single_site(sites: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the only table, with its name in ``attrs["site"]``, or raise `InputError`."""
    if len(sites) > 1:
        raise InputError(
            f"There are several sites: {format_list(sites, 8)}. "
            f"Select one with {format_option('site')}."
        )
    ((site, table),) = sites.items()
    table.attrs["site"] = site
    return table


def _is_same_site(first: str, second: str) -> bool:
    return first.strip().casefold() == second.strip().casefold()


def _get_stem(source: SingleSource) -> str:
    return split_table_source(source)[0].stem if isinstance(source, str | Path) else "site"


def _read_source(source: SingleSource, options: SiteOptions) -> dict[str, pd.DataFrame]:
    stem = _get_stem(source)
    if isinstance(source, pd.Series):
        source = source.to_frame()
    elif not isinstance(source, str | Path | pd.DataFrame):
        source = getattr(source, "table", source)  # a Chronology, without importing Numba
    series = read_ring_file(source, options)
    if series is None:
        tables = read_yearly_tables(source, options.time)
        return {site or stem: table for site, table in tables.items()}
    if series.attrs["kind"] == "crn":
        return {stem: series}
    from geoml.rings.chronologies.builder import build_chronology

    log_info(f"Ring widths are detrended by {options.detrend} and averaged by {options.average}.")
    chronology = build_chronology(series, get_source_name(source), options)
    chronology.table.attrs[FAULTS_KEY] = chronology.dating_faults
    return {stem: chronology.table}


def select_proxy_columns(table: pd.DataFrame, requested: Sequence[str], source: str) -> list[str]:
    """Return the `requested` columns, or by default the standard index and any other proxies."""
    table = table.select_dtypes("number")
    if requested:
        return list(dict.fromkeys(find_column(table, name, source) for name in requested))
    normalized_names = {column: normalize_column_name(column) for column in table.columns}
    excluded_names = set(_SAMPLE_STATISTIC_NAMES)
    if "std" in normalized_names.values():
        excluded_names.update(_NONSTANDARD_INDEX_NAMES)
    columns = [
        column
        for column, name in normalized_names.items()
        if name not in excluded_names and not name.endswith("depth")
    ]
    if not columns:
        raise InputError(
            f"{source} has no proxy, only {format_list(table.columns)}. Add its ring-width index."
        )
    return columns


def select_single_proxy(table: pd.DataFrame, requested: Sequence[str], source: str) -> str:
    """Return the `requested` column, or else the standard index, or else the only proxy."""
    columns = select_proxy_columns(table, requested, source)
    if not requested:
        columns = match_columns(table, "std") or columns
    if len(columns) > 1:
        raise InputError(
            f"{source} has several series: {format_list(columns, 8)}. Select one with "
            f"{format_option('proxy')}, or, if they are ring widths, average them with "
            "geoml rings chronology."
        )
    return columns[0]


def get_sample_depth(table: pd.DataFrame, proxy: str) -> pd.Series | None:
    """Return the number of series in each year of `proxy`, or None if `table` lacks it."""
    names = (f"{proxy}_depth", "depth", "samp_depth", "sample_depth")
    matches = [column for name in names for column in match_columns(table, name)]
    return table[matches[0]] if matches else None
