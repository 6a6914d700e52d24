"""Construction of a site chronology, one index per year, from ring widths."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from geoml.config.signatures import expose_options
from geoml.errors import InputError, format_list, format_option
from geoml.io.tables.reader import (
    TableSource,
    find_column,
    get_source_name,
)
from geoml.rings.chronologies.indices import compute_indices, compute_yearly_means
from geoml.rings.chronologies.misdating import warn_misdated_series
from geoml.rings.chronologies.signal_strength import (
    MIN_OVERLAP_YEARS,
    compute_running_signal_strength,
    compute_signal_strength,
    stabilize_variance,
)
from geoml.rings.dating.check import find_misdated_series
from geoml.rings.filters import prewhiten_series
from geoml.rings.io.reader import read_series
from geoml.rings.io.writer import (
    check_series_output,
    format_chronology,
    format_series,
    write_formatted,
)
from geoml.rings.io.yearly_tables import read_yearly_tables
from geoml.rings.keywords import ChronologyKeywords
from geoml.rings.options.chronology import ChronologyOptions, DetrendOptions
from geoml.utils.filesystem import PathLike
from geoml.utils.messages import log_info

MAX_SERIES_COUNT = 5_000
EPS_THRESHOLD = 0.85

_MAX_LISTED_RUNS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Chronology:
    """A site chronology, as returned by `chronology`.

    Attributes
    ----------
    table : pandas.DataFrame
        Indexed by year: the standard index `std`, the prewhitened index `res`, the number of series
        `depth`, the running `rbar` and `eps`, and any joined proxies.
    indices : pandas.DataFrame of shape (n_years, n_series)
        The detrended series, indexed by year.
    curves : pandas.Series
        The type of growth curve that was removed from each series.
    statistics : dict
        `rbar`, `eps` and `snr` over all years; the counts of `series` and `trees`; and
        `strong_from` and `strong_to`, the first and last year of the longest run with an EPS of
        0.85 or more. `misdated_series` lists the series that fail the crossdating check.
    dating_faults : dict of str to str
        The diagnosis of each of those series, such as "shift by +1 year".
    """

    table: pd.DataFrame
    indices: pd.DataFrame
    curves: pd.Series
    statistics: dict[str, Any]
    dating_faults: dict[str, str]

    def __repr__(self) -> str:
        text = self._describe_signal()
        if self.dating_faults:
            text += f" The crossdating check fails for {len(self.dating_faults):,} of the series."
        return text

    def _describe_signal(self) -> str:
        statistics = self.statistics
        years = self.indices.index
        trees = f" of {statistics['trees']:,} trees"
        if statistics["trees"] == statistics["series"]:
            trees = f", each counted as a tree (see {format_option('tree_id')})"
        text = f"{statistics['series']:,} series{trees}, {years[0]} to {years[-1]}."
        if np.isnan(statistics["rbar"]):
            return (
                f"{text} No two trees share {MIN_OVERLAP_YEARS} years, so there is no rbar or EPS."
            )
        text += f" rbar is {statistics['rbar']:.3f} and EPS {statistics['eps']:.3f}."
        if np.isnan(statistics["strong_from"]):
            return f"{text} The running EPS never reaches {EPS_THRESHOLD}."
        runs = _find_strong_runs(self.table["eps"])
        # The last run is always listed, because it is the one that is calibrated against climate.
        longest_runs = sorted(runs[:-1], key=lambda run: run[0] - run[1])[: _MAX_LISTED_RUNS - 1]
        periods = [f"from {first} to {last}" for first, last in sorted([*longest_runs, runs[-1]])]
        if omitted_count := len(runs) - len(periods):
            periods.append(f"in {omitted_count} more, shorter periods")
        return f"{text} The running EPS is {EPS_THRESHOLD} or more {' and '.join(periods)}."


def _find_strong_runs(eps: pd.Series) -> list[tuple[int, int]]:
    """Return the first and last year of each run with an EPS of `EPS_THRESHOLD` or more."""
    edges = np.flatnonzero(np.diff((eps >= EPS_THRESHOLD).to_numpy(), prepend=False, append=False))
    years = eps.index
    return [(int(years[start]), int(years[stop - 1])) for start, stop in edges.reshape(-1, 2)]


@expose_options(ChronologyOptions)
def chronology(
    source: TableSource, output: PathLike | None = None, **options: Unpack[ChronologyKeywords]
) -> Chronology:
    """Detrend the ring widths of a site and average them by year.

    Parameters
    ----------
    source : path or pandas.DataFrame
        Ring widths, in any form that `read` accepts or returns.
    output : path, optional
        A ``.csv`` file for `Chronology.table`, or a ``.crn`` file for its index and depth.
    **options
        The options of ``geoml rings chronology``, such as `detrend` ("spline", "age-spline",
        "negexp", "mean", "rcs" or "none"), `wavelength` (in years, or a fraction of the series
        length), `signal_free`, `power_transform`, `stabilize_variance` and `tree_id` (the number of
        leading characters of a series ID that identify the tree).

    Returns
    -------
    Chronology
        The standard and prewhitened indices by year, with sample depth, rbar and EPS.

    Raises
    ------
    InputError
        If `source` is invalid, is already a chronology, or has negative values to detrend.

    Examples
    --------
    >>> cove = geoml.rings.chronology("rings/cove.rwl", detrend="negexp")  # doctest: +SKIP
    >>> cove.table[["std", "eps"]].plot()  # doctest: +SKIP
    """
    config = ChronologyOptions.from_mapping(options)
    _check_outputs(source, output, config)
    widths = read_series(
        source, config, partial(_check_series_count, source=get_source_name(source))
    )
    if widths.attrs.get("kind") == "crn":
        raise InputError(
            f"{get_source_name(source)} is already a chronology. Pass its ring widths, or convert "
            "it with geoml rings read."
        )
    result = build_chronology(widths, get_source_name(source), config)
    warn_misdated_series({get_source_name(source): result.dating_faults})
    result = replace(result, table=_join_proxies(result.table, config))
    # Both files are formatted first, so that nothing is written if a format rejects a value.
    files = []
    if output is not None:
        column = "res" if config.residual else "std"
        files.append(format_chronology(result.table, output, source, column))
    if config.indices is not None:
        files.append(format_series(result.indices, config.indices, source))
    for file in files:
        write_formatted(file)
    return result


def _check_outputs(
    source: TableSource, output: PathLike | None, options: ChronologyOptions
) -> None:
    inputs = [source, *options.list_input_files()]
    check_series_output(output, inputs, (".csv", ".crn"))
    check_series_output(options.indices, inputs, (".csv", ".rwl"))
    if output is not None and str(options.indices) == str(output):
        raise InputError(
            f"{format_option('indices')} and {format_option('output')} must be different files, "
            f"got {output} for both."
        )
    is_crn = Path(output or "").suffix.lower() == ".crn"
    if is_crn and (options.join or options.zscore):
        raise InputError(
            f"{output}: a .crn file holds only a ring-width index. Write a .csv file, or omit "
            f"{format_option('join')} and {format_option('zscore')}."
        )
    if options.residual and not is_crn:
        raise InputError(
            f"{format_option('residual')} applies only to a .crn output, since a table has both "
            "std and res. Omit it."
        )


def build_chronology(widths: pd.DataFrame, source: str, options: DetrendOptions) -> Chronology:
    """Build the chronology of `widths` (in mm, by year). `source` names them in messages.

    The caller reports `Chronology.dating_faults`, so that a network gets a single warning.
    """
    widths = _select_series(widths, source, options)
    indices, curve_types = compute_indices(widths, source, options)
    residuals = indices.apply(prewhiten_series, raw=True)
    tree_ids = pd.factorize(indices.columns.str[: options.tree_id])[0]
    use_ranks = options.correlation == "spearman"
    table = pd.DataFrame(index=indices.index)
    for column, series in (("std", indices), ("res", residuals)):
        table[column] = compute_yearly_means(series.to_numpy(), options.average)
        if options.stabilize_variance:
            table[column] = stabilize_variance(table[column], series, tree_ids, options.eps_window)
    table["depth"] = indices.count(axis=1)
    table = table.join(
        compute_running_signal_strength(indices, tree_ids, options.eps_window, use_ranks=use_ranks)
    )
    strong_from, strong_to = max(
        _find_strong_runs(table["eps"]), key=lambda run: run[1] - run[0], default=(np.nan, np.nan)
    )
    dating_faults = find_misdated_series(widths)
    statistics = {
        "series": len(tree_ids),
        "trees": int(tree_ids.max()) + 1,
        **compute_signal_strength(indices, tree_ids, use_ranks=use_ranks),
        "strong_from": strong_from,
        "strong_to": strong_to,
        "misdated_series": list(dating_faults),
    }
    curves = pd.Series(curve_types, indices.columns, name="curve")
    return Chronology(
        table=table,
        indices=indices,
        curves=curves,
        statistics=statistics,
        dating_faults=dating_faults,
    )


def _check_series_count(series_count: int, source: str) -> None:
    if series_count > MAX_SERIES_COUNT:
        raise InputError(
            f"{source} has {series_count:,} series, and the limit for one chronology is "
            f"{MAX_SERIES_COUNT:,}. Split it by site."
        )


def _select_series(widths: pd.DataFrame, source: str, options: DetrendOptions) -> pd.DataFrame:
    """Validate `widths`, and drop the series that are shorter than ``options.min_length``."""
    _check_series_count(widths.shape[1], source)
    if options.detrend != "none" and (has_negative_value := widths.min() < 0).any():
        name = has_negative_value.idxmax()
        raise InputError(
            f"{source}: series {name} is {widths[name].min():g} in {widths[name].idxmin()}, but a "
            f"width cannot be negative. Empty the cell, or pass {format_option('detrend', 'none')} "
            "for proxies such as isotopes."
        )
    is_short = widths.count() < options.min_length
    if is_short.all():
        raise InputError(
            f"{source} has no series with at least {options.min_length} rings. "
            f"Lower {format_option('min_length')}."
        )
    if is_short.any():
        log_info(f"{source}: left out as too short: {format_list(widths.columns[is_short], 8)}.")
    selected = widths.loc[:, ~is_short]
    return selected.loc[selected.first_valid_index() : selected.last_valid_index()]


def _join_proxies(table: pd.DataFrame, options: ChronologyOptions) -> pd.DataFrame:
    """Join the tables in ``options.join`` by year, and standardize ``options.zscore``."""
    proxy_columns = ["std", "res"]
    for source in options.join:
        source_name = get_source_name(source)
        proxy_table, *other_sites = read_yearly_tables(source, options.time).values()
        if other_sites:
            raise InputError(f"{source_name} contains several sites. Keep only this site's rows.")
        if duplicates := [column for column in proxy_table.columns if column in table.columns]:
            raise InputError(
                f'{source_name}: the chronology already has a column "{duplicates[0]}". Rename it.'
            )
        if table.index.intersection(proxy_table.index).empty:
            raise InputError(
                f"{source_name} has no year in common with the ring widths. Check its years."
            )
        table = table.join(proxy_table, how="outer")
        table["depth"] = table["depth"].fillna(0)
        proxy_columns += list(proxy_table.select_dtypes("number"))
    table = table.astype({"depth": int})
    scale_all = [name.casefold() for name in options.zscore] == ["all"]
    for name in proxy_columns if scale_all else options.zscore:
        column = find_column(table.select_dtypes("number"), name, "The chronology")
        if not table[column].std() > 0:
            raise InputError(
                f'"{column}" is constant, so it has no z-scores. '
                f"Omit it from {format_option('zscore')}."
            )
        table[column] = (table[column] - table[column].mean()) / table[column].std()
    return table
