"""The search for the months or days of climate that a chronology correlates with."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.layers.loading.stack_builder import is_name_listed
from geoml.rings.climate import windows
from geoml.rings.climate.growth_year import GrowthYear
from geoml.rings.climate.series import ClimateSeries
from geoml.rings.climate.windows import MIN_YEAR_COUNT, WindowSearch
from geoml.rings.options.response import ResponseOptions
from geoml.stats.time_series import generate_surrogates
from geoml.utils.messages import log_warning

SCORE_COLUMNS = ["n", "r", "lower", "upper", "p", "p_adjusted"]


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowSearchResult:
    """The correlations of a chronology with the windows of one climate variable.

    Attributes
    ----------
    series : pandas.Series
        The chronology, indexed by consecutive ring years.
    surrogates : ndarray of shape (n_surrogates, n_years)
        Random series with its spectrum.
    climate : ClimateSeries
    control : ClimateSeries or None
        The variable that is held constant, if the correlations are partial.
    growth_year : GrowthYear
    search : WindowSearch
    windows : pandas.DataFrame
        One row per window: its name `window`, its `start` and `length` in steps of `growth_year`,
        and `SCORE_COLUMNS`.
    """

    series: pd.Series
    surrogates: NDArray
    climate: ClimateSeries
    control: ClimateSeries | None
    growth_year: GrowthYear
    search: WindowSearch
    windows: pd.DataFrame

    @property
    def label(self) -> str:
        """The name of the variable, and of any control."""
        return self.climate.name + (f", given {self.control.name}" if self.control else "")

    @property
    def best(self) -> pd.Series:
        """The window with the strongest correlation."""
        return self.windows.loc[windows.compute_window_strengths(self.windows).idxmax()]

    @property
    def table(self) -> pd.DataFrame:
        """The windows with calendar dates. `start_year` is relative to the ring year."""
        start = self.growth_year.dates.take(self.windows["start"])
        timing = {"start_year": start["year"], "start_month": start["month"]}
        if self.growth_year.is_daily:
            timing |= {"start_day": start["day"], "days": self.windows["length"]}
        else:
            timing["months"] = self.windows["length"]
        return pd.DataFrame(
            {"variable": self.climate.name, "window": self.windows["window"].array}
            | {name: pd.array(values.to_numpy(), "Int64") for name, values in timing.items()}
            | {name: self.windows[name].array for name in SCORE_COLUMNS}
        )


def select_common_years(
    series: pd.Series, variables: list[ClimateSeries], options: ResponseOptions
) -> pd.Series:
    """Trim `series` to the climate record and ``options.period``. Raise if too few years remain."""
    first = min(variable.table.index[0] for variable in variables)
    last = max(variable.table.index[-1] for variable in variables)
    period_start, period_end = options.period or (first, last)
    valid = series.dropna()
    common = valid.loc[max(first, period_start) : min(last, period_end)]
    if len(common) < MIN_YEAR_COUNT or common.nunique() < 2:
        raise InputError(
            f'"{series.name}" has {len(common)} years in common with the climate, but requires '
            f"{MIN_YEAR_COUNT} whose values are not all equal. It covers {valid.index.min()} to "
            f"{valid.index.max()}, and the climate {first} to {last}. "
            f"Check the years, and any {format_option('period')}."
        )
    return series.loc[common.index[0] : common.index[-1]]


def search_windows(
    series: pd.Series, variables: list[ClimateSeries], is_southern: bool, options: ResponseOptions
) -> list[WindowSearchResult]:
    """Correlate a chronology with every window of every climate variable.

    Parameters
    ----------
    series : pandas.Series
        The chronology, indexed by consecutive ring years.
    variables : list of ClimateSeries
    is_southern : bool
        Whether the growth year starts in July.
    options : ResponseOptions

    Returns
    -------
    list of WindowSearchResult
        One per variable. `p_adjusted` is corrected for the windows of all variables together.
    """
    values = series.to_numpy(float)
    years = series.index.to_numpy()
    surrogates = generate_surrogates(values, options.resamples, np.random.default_rng(options.seed))
    null_maxima = np.zeros(options.resamples)
    results = []
    control_variable = select_control(variables, options)
    for variable in variables:
        control = None if variable is control_variable else control_variable
        growth_year = GrowthYear(is_southern, variable.is_daily)
        starts, lengths = _select_windows(growth_year, options)
        # Use only the years that the record covers for every window, so that r is comparable.
        outer_steps = [starts.min(), (starts + lengths).max() - 1]
        min_offset, max_offset = growth_year.dates["year"].iloc[outer_steps]
        record_years = variable.table.index
        is_covered = (years + min_offset >= record_years[0]) & (
            years + max_offset <= record_years[-1]
        )
        steps = growth_year.align_to_growth_year(variable.table, years)
        control_steps = growth_year.align_to_growth_year(control.table, years) if control else None
        search = WindowSearch(np.where(is_covered, values, np.nan), steps, control_steps)
        table, variable_maxima = windows.correlate_windows(search, starts, lengths, surrogates)
        _check_missing_years(table, variable.name)
        table = windows.add_bootstrap_intervals(table, search, options.resamples, options.seed)
        table = table.assign(window=growth_year.format_windows(starts, lengths))
        is_constant = table["r"].isna() & (table["n"] >= MIN_YEAR_COUNT)
        if is_constant.any():
            alternative = f', or a linear function of "{control.name}",' if control else ""
            log_warning(
                f'"{variable.name}" is the same in every year{alternative} in '
                f"{format_list(table['window'][is_constant], 8)}, so r is undefined there."
            )
        results.append(
            WindowSearchResult(
                series=series,
                surrogates=surrogates,
                climate=variable,
                control=control,
                growth_year=growth_year,
                search=search,
                windows=table,
            )
        )
        null_maxima = np.maximum(null_maxima, variable_maxima)
    for result in results:
        result.windows["p_adjusted"] = windows.compute_adjusted_p_values(
            result.windows, null_maxima
        )
    return results


def select_control(
    variables: list[ClimateSeries], options: ResponseOptions
) -> ClimateSeries | None:
    """Return the variable that ``options.partial`` names, or None for simple correlations."""
    if options.partial is None:
        return None
    matches = [v for v in variables if is_name_listed(v.name, [options.partial])]
    if len(matches) != 1:
        raise InputError(
            f'{format_option("partial")} must name one climate variable, got "{options.partial}". '
            f"{format_suggestion(options.partial, [variable.name for variable in variables])}"
        )
    if len(variables) == 1:
        raise InputError(
            f'A partial correlation requires a variable besides "{matches[0].name}". Add one, or '
            f"omit {format_option('partial')}."
        )
    if len({variable.is_daily for variable in variables}) > 1:
        raise InputError(
            "A partial correlation requires the same windows for all variables, but some are daily "
            f"and others monthly. Pass {format_option('monthly')}."
        )
    return matches[0]


def _select_windows(growth_year: GrowthYear, options: ResponseOptions) -> tuple[NDArray, NDArray]:
    """Return the starts and lengths of the windows within ``options.span`` and ``.lengths``."""
    start, span_length = (
        growth_year.parse_window(options.span) if options.span else (0, 2 * growth_year.step_count)
    )
    min_length, max_length = options.lengths or ((21, 270) if growth_year.is_daily else (1, 12))
    if not 1 <= min_length <= span_length:
        unit = "days" if growth_year.is_daily else "months"
        raise InputError(
            f"No window of {min_length} {unit} fits in the {span_length} {unit} that are searched. "
            f"Change {format_option('lengths')} or {format_option('span')}."
        )
    return windows.enumerate_windows(
        (start, start + span_length), (min_length, min(max_length, span_length))
    )


def _check_missing_years(table: pd.DataFrame, name: str) -> None:
    """Raise if no window has a correlation, and warn if many windows lack many years."""
    if table["r"].isna().all():
        raise InputError(
            f'"{name}" has no window that is complete in {MIN_YEAR_COUNT} ring years and varies '
            "between them. Omit it, as in FILE:VARIABLE for another variable."
        )
    incomplete_fraction = (table["n"] < 0.75 * table["n"].max()).mean()
    if incomplete_fraction > 0.05:
        log_warning(
            f'"{name}" has gaps: {incomplete_fraction:.0%} of its windows lose over a quarter of '
            "their years, because a window that lacks a value is left out in that year."
        )


def compute_moving_correlations(result: WindowSearchResult, length: int) -> pd.DataFrame:
    """Compute r in every run of `length` years, for the strongest window and for each month."""
    years = result.series.index.to_numpy()
    monthly_year = GrowthYear(result.growth_year.is_southern)
    best = result.best
    window = best["start"], best["length"]

    def stack_windows(best_means: NDArray, variable: ClimateSeries) -> NDArray:
        months = monthly_year.align_to_growth_year(variable.to_monthly().table, years)
        return np.vstack([best_means, months.T])

    climate = stack_windows(result.search.compute_window_mean(*window), result.climate)
    controls = None
    if result.control:
        controls = stack_windows(result.search.compute_control_mean(*window), result.control)
    r = windows.compute_moving_correlations(result.search.series, climate, controls, length)
    names = [best["window"], *monthly_year.dates["name"]]
    first_years = np.tile(years[: r.shape[1]], len(names))
    table = pd.DataFrame(
        {
            "variable": result.climate.name,
            "window": np.repeat(names, r.shape[1]),
            "first_year": first_years,
            "last_year": first_years + length - 1,
            "r": r.ravel(),
        }
    )
    # The strongest window may itself be a month.
    return table.drop_duplicates(["window", "first_year"])
