"""Pointer years, and the components of resilience to a year of disturbance."""

from typing import Unpack

import numpy as np
import pandas as pd

from geoml.config.signatures import expose_options
from geoml.errors import InputError, format_list, format_option
from geoml.io.tables.reader import TableSource, get_source_name
from geoml.rings.growth_indices.basal_area import compute_basal_area_increments
from geoml.rings.io.reader import read_series
from geoml.rings.io.writer import check_series_output
from geoml.rings.keywords import PointerKeywords, ResilienceKeywords
from geoml.rings.options.growth_indices import PointerOptions, ResilienceOptions
from geoml.rings.series import check_nonnegative_widths, drop_sample_statistics
from geoml.utils.filesystem import PathLike, write_csv
from geoml.utils.messages import log_info, log_warning

_MIN_RELIABLE_DEPTH = 5
_PERCENT_DECIMALS = 9  # so that rounding error does not move a value across a threshold


@expose_options(PointerOptions)
def pointer(
    source: TableSource, output: PathLike | None = None, **options: Unpack[PointerKeywords]
) -> pd.DataFrame:
    """Find the years in which most series grew much less, or much more, than before.

    This is the relative growth change of Schweingruber et al. (1990).

    Parameters
    ----------
    source : path or pandas.DataFrame
        Ring widths or detrended series, in any form that `read` accepts or returns.
    output : path, optional
        A CSV file to write the result to.
    **options
        The options of ``geoml rings pointer``, such as `before` (the number of preceding years),
        and the thresholds `decrease`, `increase` and `agreement`, in percent.

    Returns
    -------
    pandas.DataFrame
        Indexed by year: the number of series `depth`; the shares of them with an event,
        `percent_positive` and `percent_negative`; `pointer`, which is 1, -1 or 0; and the
        `mean_change` and `sd_change` of growth, in percent.

    Raises
    ------
    InputError
        If `source` has a negative value, or no series is longer than `before`.

    Examples
    --------
    >>> geoml.rings.pointer("rings/cove.rwl").query("pointer == -1")  # doctest: +SKIP
    """
    config = PointerOptions.from_mapping(options)
    check_series_output(output, [source, *config.list_input_files()], [".csv"])
    table = _find_pointer_years(_read_growth(source, config), get_source_name(source), config)
    if output is not None:
        write_csv(table.reset_index(), output)
    return table


@expose_options(ResilienceOptions)
def resilience(
    source: TableSource, output: PathLike | None = None, **options: Unpack[ResilienceKeywords]
) -> pd.DataFrame:
    """Compute the resistance, recovery and resilience of each series (Lloret et al. 2011).

    Parameters
    ----------
    source : path or pandas.DataFrame
        Ring widths or detrended series, in any form that `read` accepts or returns.
    output : path, optional
        A CSV file to write the result to.
    **options
        The options of ``geoml rings resilience``, such as `years` (by default, the negative pointer
        years), `before` and `after` (the numbers of years to average), and `bai`.

    Returns
    -------
    pandas.DataFrame
        One row per `year` and `series`. With the growth in that year, and the mean growth before
        and after it, `resistance` is during / before, `recovery` is after / during, `resilience`
        is after / before, and `relative_resilience` is (after - during) / before. A ratio is NaN if
        a ring that it needs is not measured, or its denominator is 0.

    Raises
    ------
    InputError
        If no series has a ring in one of `years`, or if `years` is omitted and there is no negative
        pointer year.

    Examples
    --------
    >>> geoml.rings.resilience("rings/cove.rwl", years=1976, bai=True)  # doctest: +SKIP
    """
    config = ResilienceOptions.from_mapping(options)
    check_series_output(output, [source, *config.list_input_files()], [".csv"])
    name = get_source_name(source)
    growth = _read_growth(source, config)
    years = _select_disturbance_years(growth, name, config)
    during = growth.loc[years]
    before = _compute_preceding_means(growth, config.before).loc[years]
    after = _compute_preceding_means(growth[::-1], config.after).loc[years]
    ratios = {
        "resistance": _divide(during, before),
        "recovery": _divide(after, during),
        "resilience": _divide(after, before),
        "relative_resilience": _divide(after - during, before),
    }
    rows, columns = np.nonzero(during.notna().to_numpy())
    table = pd.DataFrame(
        {"year": during.index[rows], "series": during.columns[columns]}
        | {column: values.to_numpy()[rows, columns] for column, values in ratios.items()}
    )
    if absent_count := int((during == 0).to_numpy().sum()):
        log_warning(
            f"{name}: recovery is undefined for an absent ring, so means of it omit "
            f"{absent_count:,} of the most affected rings."
        )
    if incomplete_years := [year for year in years if ratios["resilience"].loc[year].isna().all()]:
        log_info(
            f"{name}: no series has {config.before} rings before and {config.after} after "
            f"{format_list(map(str, incomplete_years), 8)}, so some ratios are empty."
        )
    if output is not None:
        write_csv(table, output)
    return table


def _read_growth(source: TableSource, options: PointerOptions) -> pd.DataFrame:
    """Read the widths by year, or their basal area increments with ``options.bai``."""
    name = get_source_name(source)
    widths = drop_sample_statistics(read_series(source, options))
    if options.bai:
        return compute_basal_area_increments(
            widths, name, diameters=options.diameters, pith_distances=options.pith_distances
        )
    check_nonnegative_widths(widths, name)
    return widths


def _compute_preceding_means(growth: pd.DataFrame, year_count: int) -> pd.DataFrame:
    """Average the `year_count` rows before each row. The mean is NaN if any of them is."""
    return growth.rolling(year_count).mean().shift(1)


def _divide(numerators: pd.DataFrame, denominators: pd.DataFrame) -> pd.DataFrame:
    return numerators / denominators.where(denominators > 0)


def _find_pointer_years(growth: pd.DataFrame, source: str, options: PointerOptions) -> pd.DataFrame:
    ratios = _divide(growth, _compute_preceding_means(growth, options.before))
    changes = (100 * (ratios - 1)).round(_PERCENT_DECIMALS).dropna(how="all")
    if changes.empty:
        raise InputError(
            f"{source} has no series with {options.before + 1} consecutive rings. "
            f"Lower {format_option('before')}."
        )
    depths = changes.count(axis=1)
    positive = 100 * (changes >= options.increase).sum(axis=1) / depths
    negative = 100 * (changes <= -options.decrease).sum(axis=1) / depths
    is_pointer = (np.maximum(positive, negative) >= options.agreement) & (
        depths >= options.min_depth
    )
    signs = np.sign(positive - negative).where(is_pointer, 0).astype(int)
    if len(years := changes.index[(signs != 0) & (depths < _MIN_RELIABLE_DEPTH)]):
        log_info(
            f"{source}: these pointer years have under {_MIN_RELIABLE_DEPTH} series: "
            f"{format_list(map(str, years), 8)}. {format_option('min_depth', _MIN_RELIABLE_DEPTH)} "
            "excludes them."
        )
    return pd.DataFrame(
        {
            "depth": depths,
            "percent_positive": positive,
            "percent_negative": negative,
            "pointer": signs,
            "mean_change": changes.mean(axis=1),
            "sd_change": changes.std(axis=1),
        }
    )


def _select_disturbance_years(
    growth: pd.DataFrame, source: str, options: ResilienceOptions
) -> list[int]:
    """Return ``options.years`` after validation, or else the negative pointer years."""
    if options.years is None:
        signs = _find_pointer_years(growth, source, options)["pointer"]
        if not (signs < 0).any():
            raise InputError(
                f"{source} has no negative pointer year. Name the years of disturbance with "
                f"{format_option('years')}, or lower {format_option('decrease')}."
            )
        return signs.index[signs < 0].tolist()
    measured_years = growth.dropna(how="all").index
    if missing_years := [str(year) for year in options.years if year not in measured_years]:
        raise InputError(
            f"{source} has no ring in {format_list(missing_years, 8)}. Its years are "
            f"{measured_years[0]} to {measured_years[-1]}. Correct {format_option('years')}."
        )
    return list(options.years)
