"""Parsing of tables that have a column of years."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.errors import InputError, format_list, format_option
from geoml.io.tables.reader import (
    TableSource,
    find_column,
    find_conventional_column,
    format_row_location,
    get_source_name,
    match_columns,
    normalize_column_name,
    parse_labels,
    parse_numbers,
    read_table,
)
from geoml.rings.series import create_year_index
from geoml.samples.columns import parse_numeric_column

YEAR_NAMES = ("year", "years", "yr", "yearad", "yearce", "agece", "agead", "rok", "leto", "jahr")
SITE_NAMES = ("site", "siteid", "sitecode", "sitename")

_MAX_PLAIN_VALUE = 90  # From 0 to this, no value can be a fill value, so floats need no parsing.
_NUMBER_PATTERN = r"[(<>−+-]?[\d.,]+ ?[)*%-]?$"


def read_yearly_tables(source: TableSource, time: str | None) -> dict[str | None, pd.DataFrame]:
    """Read the numeric and text columns of a table by year, split by site.

    Parameters
    ----------
    source : path or pandas.DataFrame
    time : str or None
        The column of years. If the table lacks it, the conventional names are tried.

    Returns
    -------
    dict of (str or None) to pandas.DataFrame
        A table per site, indexed by year. The only key is None if there is no column of sites.
    """
    table = read_table(source)
    source_name = get_source_name(source)
    has_time_column = time and match_columns(table, time)
    year_column = find_year_column(table, time if has_time_column else None, source_name)
    years = parse_integer_column(table, year_column, source_name)
    site_column = find_conventional_column(table, SITE_NAMES)
    values = parse_numeric_columns(table, [year_column, site_column], source_name)
    if values.empty:
        raise InputError(f"{source_name} has no numeric column besides its years. Add the series.")
    values = values.join(table[list_text_columns(table, [*values, year_column, site_column])])
    if site_column is None:
        return {None: index_by_year(table, values, years, source_name)}
    return dict(split_by_label(table, site_column, values, years, source_name).items())


def find_year_column(table: pd.DataFrame, name: str | None, source: str) -> str:
    """Return the column `name`, or else a conventionally named column of years or R's row names."""
    if name:
        return find_column(table, name, source)
    if column := find_conventional_column(table, YEAR_NAMES):
        return column
    first_column = table.columns[0]
    if _is_unnamed(first_column) and not _is_row_number(table, first_column):
        return first_column
    raise InputError(
        f"{source} has no column of years among {format_list(table.columns, 8)}. "
        f'Name it "year", or select it with {format_option("time")}.'
    )


def _is_unnamed(column: str) -> bool:
    return bool(re.fullmatch(r"(unnamed|column|x|index)?\d?", normalize_column_name(column)))


def _is_row_number(table: pd.DataFrame, column: str) -> bool:
    """Test whether `column` is the first column and counts up from 0 or 1."""
    if column != table.columns[0]:
        return False
    values = table[column]
    is_counter_start = values.dtype.kind in "iu" and values.iloc[0] in (0, 1)
    return is_counter_start and values.diff().iloc[1:].eq(1).all()


def parse_integer_column(table: pd.DataFrame, column: str, source: str) -> NDArray:
    """Parse a column of years, months or days to int64. A missing value raises `InputError`."""
    values = parse_numbers(table, column, source)
    is_invalid = (values != np.round(values)) | (np.abs(values) > 1e6)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        value = "an empty cell" if np.isnan(values[row]) else f"{values[row]:.10g}"
        raise InputError(
            f'{format_row_location(table, row, source)}: "{column}" must be an integer of at most '
            f"a million, got {value}. Correct or remove the row."
        )
    return values.astype(np.int64)


def parse_numeric_columns(
    table: pd.DataFrame, excluded_columns: list[str | None], source: str
) -> pd.DataFrame:
    """Parse the columns in which at least half of the values are numbers, except row numbers."""
    floats = table.select_dtypes("float64")
    is_plain = (floats.min() >= 0) & (floats.max() < _MAX_PLAIN_VALUE)
    plain_columns = set(floats.columns[is_plain])
    columns = {}
    for column, cells in table.items():
        if column in excluded_columns or _is_row_number(table, str(column)):
            continue
        if column in plain_columns:
            columns[column] = cells.to_numpy(float, na_value=np.nan)
        elif cells.notna().any() and (
            cells.dtype.kind in "iuf"
            or cells.dropna().astype(str).str.match(_NUMBER_PATTERN).mean() >= 0.5
        ):
            columns[column] = parse_numeric_column(table, str(column), source)
    return pd.DataFrame(columns, index=table.index)


def list_text_columns(table: pd.DataFrame, excluded_columns: list[str | None]) -> list[str]:
    """Return the names of the string columns that are not in `excluded_columns`."""
    excluded = set(excluded_columns)
    return [str(n) for n, dtype in table.dtypes.items() if n not in excluded and dtype == "str"]


def index_by_year(
    table: pd.DataFrame, values: pd.DataFrame, years: NDArray, source: str
) -> pd.DataFrame:
    """Index `values`, parsed from rows of `table`, by `years`, with NaN rows for absent years."""
    if not len(years):
        raise InputError(f"{source} has no rows. Add a row for each year.")
    is_duplicate = pd.Index(years).duplicated()
    if is_duplicate.any():
        index = is_duplicate.argmax()
        location = format_row_location(table, int(values.index[index]), source)
        raise InputError(f"{location}: the year {years[index]} is duplicated. Keep one row.")
    return values.set_axis(years).reindex(
        create_year_index(int(years.min()), int(years.max()), values.shape[1], source)
    )


def split_by_label(
    table: pd.DataFrame, column: str, values: pd.DataFrame, years: NDArray, source: str
) -> dict[str, pd.DataFrame]:
    """Split the `values` of a long table into a table by year for each label in `column`."""
    labels = parse_labels(table, column, source)
    if labels.isna().any():
        location = format_row_location(table, int(labels.isna().argmax()), source)
        raise InputError(f'{location}: "{column}" is empty. It must have a value in every row.')
    return {
        str(label): index_by_year(table, values.iloc[rows], years[rows], source)
        for label, rows in values.groupby(labels.to_numpy(), sort=False).indices.items()
    }
