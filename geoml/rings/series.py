"""Tables with one row per year and one column per series."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from geoml.errors import InputError
from geoml.utils.messages import log_warning

MAX_YEAR_COUNT = 30_000
MAX_VALUE_COUNT = 100_000_000


def create_year_index(first: int, last: int, series_count: int, source: str) -> pd.RangeIndex:
    """Create the index of a table of series, after checking the size limits.

    Parameters
    ----------
    first, last : int
        First and last year, inclusive.
    series_count : int
        Number of columns that the table will have.
    source : str
        Name of the input, for the error message.

    Returns
    -------
    pandas.RangeIndex
        Named "year".

    Raises
    ------
    InputError
        If the table would exceed `MAX_YEAR_COUNT` or `MAX_VALUE_COUNT`.
    """
    year_count = last - first + 1
    if year_count > MAX_YEAR_COUNT or year_count * series_count > MAX_VALUE_COUNT:
        raise InputError(
            f"{source}: {series_count:,} series over the years {first} to {last} exceed the limit "
            f"of {MAX_YEAR_COUNT:,} years or {MAX_VALUE_COUNT:,} values. Look for a mistyped year."
        )
    return pd.RangeIndex(first, last + 1, name="year")


def build_year_table(series: Mapping[str, Mapping[int, float]], source: str) -> pd.DataFrame:
    """Build a table from the values of each series by year.

    Parameters
    ----------
    series : mapping of str to (mapping of int to float)
        No series may be empty.
    source : str
        Name of the input, for error messages.

    Returns
    -------
    pandas.DataFrame of shape (n_years, n_series)
        Indexed by consecutive years, with NaN where a series has no value.
    """
    first = min(map(min, series.values()))
    last = max(map(max, series.values()))
    years = create_year_index(first, last, len(series), source)
    table = np.full((len(series), len(years)), np.nan)
    for column, values in zip(table, series.values(), strict=True):
        column[np.fromiter(values, int) - first] = list(values.values())
    return pd.DataFrame(table.T, index=years, columns=list(series), copy=False)


def join_by_year(series: Mapping[str, pd.Series], source: str) -> pd.DataFrame:
    """Join series on their years.

    Parameters
    ----------
    series : mapping of str to pandas.Series
        Each is indexed by ascending years.
    source : str
        Name of the input, for error messages.

    Returns
    -------
    pandas.DataFrame of shape (n_years, n_series)
        Indexed by consecutive years, with NaN where a series has no value.
    """
    first = min(int(values.index[0]) for values in series.values())
    last = max(int(values.index[-1]) for values in series.values())
    years = create_year_index(first, last, len(series), source)
    return pd.DataFrame({name: values.reindex(years) for name, values in series.items()})


def drop_sample_statistics(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns of a chronology that are not series: sample depths, rbar and EPS."""
    is_statistic = table.columns.str.contains(r"(?i)(?:depth|^rbar|^eps)$")
    return table if is_statistic.all() else table.loc[:, ~is_statistic]


def check_nonnegative_widths(widths: pd.DataFrame, source: str) -> None:
    """Raise `InputError` if a series of `widths`, indexed by year, has a negative value."""
    if (has_negative_value := widths.min() < 0).any():
        name = has_negative_value.idxmax()
        raise InputError(
            f"{source}: series {name} is {widths[name].min():g} in {widths[name].idxmin()}, but a "
            "width cannot be negative. Empty the cell."
        )


def resolve_series_name(
    name: str, widths: dict[int, float], series: dict[str, dict[int, float]], source: str
) -> str:
    """Return `name`, with a numeric suffix if `widths` conflict with a series of that name."""
    candidate = name
    suffix = 1
    while candidate in series and any(
        series[candidate].get(year, width) != width for year, width in widths.items()
    ):
        suffix += 1
        candidate = f"{name}_{suffix}"
    if candidate != name:
        log_warning(
            f"{source}: two series called {name} overlap in time. "
            f"The later one is {candidate} here."
        )
    return candidate
