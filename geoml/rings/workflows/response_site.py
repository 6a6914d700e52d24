"""The climate response of one site: its result, field correlations and report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from geoml.core.band import WrittenRaster
from geoml.report.components.formatting import format_count, format_table
from geoml.rings.climate.response import (
    SCORE_COLUMNS,
    WindowSearchResult,
    compute_moving_correlations,
    search_windows,
    select_common_years,
)
from geoml.rings.climate.response_function import compute_response_function
from geoml.rings.climate.series import ClimateSeries
from geoml.rings.options.response import ResponseOptions
from geoml.rings.workflows.results import render_result_html
from geoml.stats.time_series import SIGNIFICANCE_LEVEL
from geoml.utils.filesystem import make_file_stems, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from geoml.report.components.blocks import FigureBlock, Section


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Response:
    """The climate response of a chronology, as returned by `response`.

    Attributes
    ----------
    series : pandas.Series
        The chronology in the years that were used.
    table : pandas.DataFrame
        One row per window. `lower` and `upper` are 95% bootstrap limits of `r`. `p` is corrected
        for autocorrelation, and `p_adjusted` also for all windows and variables that were tested.
    best : pandas.DataFrame
        The strongest window of each variable, strongest first.
    moving : pandas.DataFrame or None
        The correlation in each run of years.
    response_function : pandas.DataFrame or None
        The `coefficient` of each variable and month, with 95% bootstrap limits.
    searches : list of WindowSearchResult
        The intermediate results of each variable.
    rasters : dict of str to WrittenRaster
        The field correlations, by file name.
    misdated_series : dict
        The diagnosis of each series that fails the crossdating check, by site and series.
    """

    series: pd.Series
    table: pd.DataFrame
    best: pd.DataFrame
    moving: pd.DataFrame | None
    response_function: pd.DataFrame | None
    searches: list[WindowSearchResult]
    rasters: dict[str, WrittenRaster] = field(default_factory=dict)
    misdated_series: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def _best_search(self) -> WindowSearchResult:
        name = self.best["variable"].iloc[0]
        return next(search for search in self.searches if search.climate.name == name)

    @property
    def summary_lines(self) -> list[str]:
        """Sentences that describe the strongest window and its significance."""
        best = self.best.iloc[0]
        window_count = format_count(int(self.table["r"].count()), "window")
        r = f"r = {best['r']:.2f}"
        if control := self._best_search.control:
            r = f"partial {r} given {control.name}"
        window = f"{best['variable']} in {best['window']} ({r}, {best['n']} years)"
        significance = (
            f"p = {best['p_adjusted']:.3f}, allowing for autocorrelation and for the "
            f"{window_count} tried"
        )
        if best["p_adjusted"] > SIGNIFICANCE_LEVEL:
            return [
                f"{self.series.name} shows no significant response to this climate.",
                f"The strongest window is {window}, which chance could give: {significance}.",
            ]
        return [
            f"{self.series.name} {'rises' if best['r'] > 0 else 'falls'} with {window}.",
            f"That is beyond chance: {significance}. The r of a window that was chosen for being "
            "the strongest overstates the true one.",
        ]

    def plot(self) -> "Figure":
        """Plot r by window start and length, for the variable with the strongest window."""
        from geoml.rings.workflows.figures import plot_window_correlations

        return plot_window_correlations(self._best_search)

    def _repr_html_(self) -> str:
        return render_result_html(self.summary_lines, self.best, self.plot())

    def __repr__(self) -> str:
        return "\n".join([*self.summary_lines, "", format_table(self.best)])


def compute_site_response(
    series: pd.Series, variables: list[ClimateSeries], is_southern: bool, options: ResponseOptions
) -> Response:
    """Compute the response of the chronology `series`, indexed by year, to the site's climate."""
    if options.monthly:
        variables = [variable.to_monthly() for variable in variables]
    series = select_common_years(series, variables, options)
    searches = search_windows(series, variables, is_southern, options)
    table = pd.concat([search.table for search in searches], ignore_index=True)
    # A mix of monthly and daily variables appends columns after the scores.
    table = table[[*(column for column in table if column not in SCORE_COLUMNS), *SCORE_COLUMNS]]
    best = pd.DataFrame([{**search.best, "variable": search.climate.name} for search in searches])
    order = best.assign(rank=-best["r"].abs()).sort_values(["p_adjusted", "rank"]).index
    best = best.loc[order, ["variable", "window", *SCORE_COLUMNS]].reset_index(drop=True)
    if controls := {s.climate.name: s.control.name for s in searches if s.control}:
        for frame in (table, best):
            frame.insert(1, "control", frame["variable"].map(controls).fillna(""))
    moving = None
    if 0 < options.moving < len(series):
        tables = [compute_moving_correlations(s, options.moving) for s in searches]
        moving = pd.concat(tables, ignore_index=True)
    response_function = None
    if options.response_function:
        response_function = compute_response_function(series, variables, is_southern, options)
    return Response(
        series=series,
        table=table,
        best=best,
        moving=moving,
        response_function=response_function,
        searches=searches,
    )


def _write_field_correlations(
    result: Response, directory: Path, options: ResponseOptions
) -> tuple[dict[str, WrittenRaster], list["FigureBlock"]]:
    """Map r for each grid, in the seasons ``options.field`` or else in its strongest window."""
    grid_searches = [search for search in result.searches if search.climate.grid]
    if not grid_searches or [season.lower() for season in options.field] == ["none"]:
        return {}, []
    from geoml.config.groups.outputs import OutputOptions
    from geoml.mapping.execution.engine import write_maps
    from geoml.report.components.plot_style import HALF_WIDTH
    from geoml.report.figures.maps import plot_raster
    from geoml.rings.climate import field_correlation

    fields_by_name = {
        f"field_{search.climate.name}_{season or search.best['window']}": (search, season)
        for search in grid_searches
        for season in options.field or [None]
    }
    rasters: dict[str, WrittenRaster] = {}
    figures = []
    for name, stem in make_file_stems(fields_by_name).items():
        filename = f"{stem}.tif"
        stack, product = field_correlation.create_field_correlation(*fields_by_name[name], filename)
        written = write_maps(stack, product, directory, OutputOptions(workers=options.workers))
        rasters |= written.rasters
        cell_count = written.tallies.get(field_correlation.CELL_COUNT_KEY, 0)
        significant_count = written.tallies.get(field_correlation.SIGNIFICANT_COUNT_KEY, 0)
        caption = (
            f"{significant_count:,} of {cell_count:,} cells have an adjusted p of "
            f"{SIGNIFICANCE_LEVEL} or less, in the file's third band."
        )
        figures.append(plot_raster(rasters[filename], caption=caption, width=HALF_WIDTH))
    return rasters, figures


class _ResponseTables(Protocol):
    """The tables that the results of one site and of a network share."""

    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def best(self) -> pd.DataFrame: ...
    @property
    def moving(self) -> pd.DataFrame | None: ...
    @property
    def response_function(self) -> pd.DataFrame | None: ...


def write_response_tables(result: _ResponseTables, targets: object, directory: Path) -> None:
    """Write the CSV files of `result`. `targets` names the chronology of each row of its `best`."""
    decimals = dict.fromkeys(("r", "coefficient", "lower", "upper"), 6)
    write_csv(result.table.round(decimals), directory / "response.csv")
    if result.moving is not None:
        write_csv(result.moving, directory / "moving.csv")
    if result.response_function is not None:
        write_csv(result.response_function.round(decimals), directory / "response_function.csv")
    best = result.best
    scores = pd.DataFrame(
        {
            "target": targets,
            "model": best["variable"] + " " + best["window"],
            "scheme": "all years",
            "metric": np.where(best["control"] == "", "r", "partial r")
            if "control" in best
            else "r",
            "value": best["r"],
        }
    )
    write_csv(scores.join(best[SCORE_COLUMNS].drop(columns="r")), directory / "scores.csv")


def write_site_outputs(
    result: Response, directory: Path, options: ResponseOptions, notes: list[str]
) -> dict[str, WrittenRaster]:
    """Write the tables, fields, QGIS project and report, and return the fields by file name."""
    from geoml.report.components.html import write_report

    rasters, field_figures = _write_field_correlations(result, directory, options)
    write_response_tables(result, result.series.name, directory)
    if rasters:
        from geoml.qgis.project import write_project

        write_project(directory / "map.qgz", list(rasters.values()))
    write_report(
        directory / "report.html",
        f"Climate response of {result.series.name}",
        result.summary_lines,
        _create_report_sections(result, field_figures, options, notes),
        subtitle=f"{result.series.index[0]} to {result.series.index[-1]}",
    )
    return rasters


def _create_report_sections(
    result: Response, field_figures: list["FigureBlock"], options: ResponseOptions, notes: list[str]
) -> list["Section"]:
    from geoml.report.components.blocks import FigureBlock, Section, TableBlock
    from geoml.report.text.methods import create_methods_section
    from geoml.rings.workflows.figures import (
        plot_moving_correlations,
        plot_response_function,
        plot_window_correlations,
    )

    caption = (
        "Pearson's r in every window. "
        f"Black marks those with an adjusted p of {SIGNIFICANCE_LEVEL} or less."
    )
    window_figures = [FigureBlock(plot_window_correlations(s), caption) for s in result.searches]
    caption = (
        f"r in each run of {options.moving} years. It wanders by chance even if nothing changes."
    )
    groups = () if result.moving is None else result.moving.groupby("variable", sort=False)
    moving_figures = [
        FigureBlock(plot_moving_correlations(table, str(name)), caption) for name, table in groups
    ]
    caption = "Standardized coefficients with 95% limits. Blue marks limits that exclude 0."
    function = result.response_function
    function_figures = [
        FigureBlock(plot_response_function(table, str(name)), caption)
        for name, table in (() if function is None else function.groupby("variable", sort=False))
    ]
    methods = describe_methods(str(result.series.name), options)
    if field_figures:
        methods += (
            " Each cell of a field was compared with the strongest cells of the same random "
            "series. In a season selected by the search, a cell's adjusted p is at least that of "
            "the season."
        )
    best_table = TableBlock(result.best, "Each variable's strongest window.")
    return [
        Section("Windows", [best_table, *window_figures]),
        Section("Response function", [*function_figures]),
        Section("Through time", [*moving_figures]),
        Section("Field correlation", [*field_figures]),
        create_methods_section(methods, seed=options.seed, notes=notes),
    ]


def describe_methods(subject: str, options: ResponseOptions) -> str:
    """Describe the analysis of the chronology `subject`, for a report."""
    text = f"{subject} was correlated with the mean climate of every window. "
    if options.partial:
        text += (
            f"The correlations of the other variables are partial, given {options.partial} in the "
            "same window. "
        )
    text += (
        f"Limits of r are from {options.resamples} circular block bootstrap samples. p uses the "
        "effective number of years (Bretherton and others 1999). For the adjusted p, the whole "
        f"search was repeated on {options.resamples} random series with the chronology's spectrum, "
        "and each window was compared with their strongest windows (Westfall and Young 1993)."
    )
    if options.response_function:
        text += (
            " The response function is a bootstrapped regression on the principal components of "
            f"the months {options.response_function} of all variables (Guiot 1991)."
        )
    return text
