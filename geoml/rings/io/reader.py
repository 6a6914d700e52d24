"""Reading of ring widths and chronologies from Tucson and Heidelberg files, and tables."""

import datetime
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

import pandas as pd

from geoml.config.signatures import expose_options
from geoml.errors import InputError, format_list, format_option
from geoml.io.tables.reader import (
    TableSource,
    find_conventional_column,
    get_source_name,
    is_table,
    read_table,
)
from geoml.io.text import decode_text
from geoml.rings.io import crn, heidelberg, tucson, yearly_tables
from geoml.rings.io.tucson_lines import has_widths, split_numbered_lines
from geoml.rings.io.writer import check_series_output, write_series
from geoml.rings.keywords import ReadKeywords
from geoml.rings.options.reading import ReadOptions
from geoml.rings.series import join_by_year
from geoml.samples.columns import parse_numeric_column
from geoml.utils.filesystem import PathLike
from geoml.utils.messages import log_info, log_warning

MAX_FILE_BYTES = 50 * 2**20
RING_FILE_SUFFIXES = (".rwl", ".crn", ".tuc", ".dec", ".fh")

_MAX_PLAUSIBLE_MEDIAN = 30  # mm
_MAX_PLAUSIBLE_WIDTH = 100  # mm
_SERIES_NAMES = ("series", "core", "id", "seriesid", "coreid", "tree", "treeid", "sample")
_WIDTH_NAMES = ("width", "ringwidth")


@expose_options(ReadOptions)
def read(
    source: TableSource, output: PathLike | None = None, **options: Unpack[ReadKeywords]
) -> pd.DataFrame:
    """Read ring widths, or the chronologies of a ``.crn`` file.

    Parameters
    ----------
    source : path or pandas.DataFrame
        A Tucson ``.rwl`` or ``.crn`` file, a Heidelberg ``.fh`` file, or a table with a column of
        years and one column per series (or with the three columns series, year and width), such as
        a NOAA template file.
    output : path, optional
        A ``.csv``, ``.rwl`` or ``.crn`` file to write the result to.
    **options
        The options of ``geoml rings read``: `precision`, the unit in mm of the widths in a table
        or of series whose file does not state it; `time`, the column of years; and `encoding`.

    Returns
    -------
    pandas.DataFrame of shape (n_years, n_series)
        Indexed by consecutive years. Widths are in mm, and missing values are NaN. A ``.crn`` file
        gives an index and a sample depth for each chronology, such as "std" and "std_depth".

    Raises
    ------
    InputError
        If a line is invalid or ambiguous. The message names the file and the line.

    Examples
    --------
    >>> widths = geoml.rings.read("rings/cove.rwl")  # doctest: +SKIP
    """
    config = ReadOptions.from_mapping(options)
    check_series_output(output, [source])
    series = read_series(source, config)
    if output is not None:
        write_series(series, output, source)
    return series


def read_series(
    source: TableSource, options: ReadOptions, check_count: Callable[[int], None] | None = None
) -> pd.DataFrame:
    """Read a ring file or a table of widths, as `read` does, with parsed `options`.

    `check_count` receives a lower bound on the number of series in a table before they are parsed.
    """
    series = read_ring_file(source, options)
    if series is None:
        series = read_width_table(source, options, check_count)
        _warn_implausible_values(series, get_source_name(source), options)
    return series


def _warn_implausible_values(series: pd.DataFrame, source: str, options: ReadOptions) -> None:
    """Name the series with future years, or with widths that suggest a wrong unit or digit."""
    future_rows = series.loc[datetime.date.today().year + 1 :]
    if len(names := series.columns[future_rows.notna().any()]):
        log_warning(
            f"{source}: {format_list(names, 8)} run into the future, up to "
            f"{future_rows.last_valid_index()}. Check their years."
        )
    # Values that are not detrended may be other proxies, such as vessel areas.
    if series.attrs.get("kind") == "crn" or getattr(options, "detrend", None) == "none":
        return
    medians, maxima = series.median(), series.max()
    has_large_median = medians > _MAX_PLAUSIBLE_MEDIAN
    if has_large_median.any():
        remedy = "Check the stop markers or the stated unit"
        if "kind" not in series.attrs:
            remedy = f"If they are in 0.01 mm, pass {format_option('precision', 0.01)}"
        log_warning(
            f"{source}: {format_list(series.columns[has_large_median], 8)} have a median width of "
            f"up to {medians.max():g} mm, which is implausible. {remedy}."
        )
    outlier_names = series.columns[(maxima > _MAX_PLAUSIBLE_WIDTH) & ~has_large_median]
    if outliers := [f"{n} in {series[n].idxmax()} ({maxima[n]:g} mm)" for n in outlier_names]:
        log_warning(f"{source}: implausibly wide rings: {format_list(outliers, 8)}. Check them.")


def read_ring_file(source: TableSource, options: ReadOptions) -> pd.DataFrame | None:
    """Read a Tucson file of ring widths or chronologies, or a Heidelberg file.

    Parameters
    ----------
    source : path or pandas.DataFrame
    options : ReadOptions

    Returns
    -------
    pandas.DataFrame or None
        Indexed by year, with ``attrs["kind"]`` "rwl" or "crn". None if `source` is a table.
    """
    if not isinstance(source, str | Path):
        return None
    path = Path(source)
    suffix = path.suffix.lower()
    has_ambiguous_suffix = suffix in (".txt", ".dat")  # the content determines the format
    if is_table(source) and not (has_ambiguous_suffix and path.is_file()):
        return None
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the name and the directory.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} exceeds {MAX_FILE_BYTES >> 20} MB. Split it by site.")
    text = decode_text(path.read_bytes(), path.name)
    if "\0" in text[:1000]:
        if has_ambiguous_suffix:
            return None
        raise InputError(f"{path.name} is not plain text. Save it as UTF-8 text, CSV or xlsx.")
    lines = split_numbered_lines(text)
    if suffix == ".fh" or heidelberg.has_header(lines):
        series = heidelberg.parse_widths(lines, path.name, options.precision)
        series.attrs["kind"] = "rwl"
    elif suffix == ".crn" or (suffix != ".rwl" and crn.has_chronology(lines)):
        series = crn.parse_chronologies(lines, path.name)
        series.attrs["kind"] = "crn"
    elif not has_ambiguous_suffix or has_widths(lines):
        series = tucson.parse_widths(lines, path.name, options.precision)
        series.attrs["kind"] = "rwl"
    else:
        return None
    _warn_implausible_values(series, path.name, options)
    return series


def read_width_table(
    source: TableSource, options: ReadOptions, check_count: Callable[[int], None] | None = None
) -> pd.DataFrame:
    """Read widths in mm by year from a long table (series, year, width) or a wide one.

    Unlike `read_series`, which describes the parameters, it does not warn of implausible values.
    """
    table = read_table(source)
    source_name = get_source_name(source)
    year_column = yearly_tables.find_year_column(table, options.time, source_name)
    years = yearly_tables.parse_integer_column(table, year_column, source_name)
    if check_count:
        floats = table.select_dtypes("float").drop(columns=year_column, errors="ignore")
        check_count(int(pd.notna(floats.to_numpy()).any(axis=0).sum()))
    id_column = find_conventional_column(table, _SERIES_NAMES)
    value_columns = [column for column in table.columns if column not in (year_column, id_column)]
    if id_column and (width_column := find_conventional_column(table, _WIDTH_NAMES)):
        value_columns = [width_column]
    if id_column and len(value_columns) == 1:
        (column,) = value_columns
        values = pd.DataFrame({column: parse_numeric_column(table, column, source_name)})
        groups = yearly_tables.split_by_label(table, id_column, values, years, source_name)
        widths = join_by_year({name: group[column] for name, group in groups.items()}, source_name)
    else:
        values = yearly_tables.parse_numeric_columns(table, [year_column], source_name)
        if text_columns := yearly_tables.list_text_columns(table, [*values, year_column]):
            log_info(
                f"{source_name}: left out, as they hold no widths: {format_list(text_columns, 8)}."
            )
        widths = yearly_tables.index_by_year(table, values, years, source_name)
    widths = widths.dropna(axis=1, how="all")
    if widths.empty:
        raise InputError(f"{source_name} has years but no series. Add a column for each series.")
    return widths / round(1 / (options.precision or 1))
