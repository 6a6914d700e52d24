"""Figures of the tree-ring reports."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from geoml.report.components.plot_style import (
    BLUE,
    FULL_WIDTH,
    GRAY,
    HALF_WIDTH,
    TEXT_COLOR,
    create_axes,
    truncate_label,
    use_report_style,
)
from geoml.rings.climate.response import WindowSearchResult
from geoml.stats.time_series import SIGNIFICANCE_LEVEL

_MAX_LABEL_COUNT = 60


def _draw_correlation_image(
    axes: Axes, values: NDArray, extent: tuple[float, float, float, float]
) -> None:
    image = axes.imshow(
        values,
        cmap="RdBu_r",
        vmin=-1,
        vmax=1,
        origin="lower",
        extent=extent,
        aspect="auto",
        interpolation="nearest",
    )
    axes.figure.colorbar(image, ax=axes, label="r", pad=0.015)


@use_report_style()
def plot_window_correlations(result: WindowSearchResult) -> Figure:
    """Plot r by window start and length, and mark the significant windows."""
    figure, axes = create_axes(FULL_WIDTH, 3.4)
    windows = result.windows
    growth_year = result.growth_year
    start = windows["start"].to_numpy()
    length = windows["length"].to_numpy()
    is_significant = (windows["p_adjusted"] <= SIGNIFICANCE_LEVEL).to_numpy()
    images = np.full((2, np.ptp(length) + 1, np.ptp(start) + 1), np.nan)
    images[:, length - length.min(), start - start.min()] = windows["r"], is_significant
    correlation_image, significance_image = images
    extent = (start.min() - 0.5, start.max() + 0.5, length.min() - 0.5, length.max() + 0.5)
    _draw_correlation_image(axes, correlation_image, extent)
    if not growth_year.is_daily or min(significance_image.shape) < 2:
        axes.plot(
            start[is_significant], length[is_significant], ".", color=TEXT_COLOR, markersize=4
        )
    elif is_significant.any():
        axes.contour(
            np.nan_to_num(significance_image),
            [0.5],
            colors=TEXT_COLOR,
            linewidths=0.6,
            extent=extent,
            origin="lower",
        )
    ticks = growth_year.dates.loc[start.min() : start.max()].query("day == 1")
    axes.set_xticks(ticks.index, ticks["name"].str.rstrip("1"))
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(
        xlabel="Start (p: the year before)",
        ylabel=f"Length in {'days' if growth_year.is_daily else 'months'}",
        title=truncate_label(result.label, 80),
    )
    return figure


@use_report_style()
def plot_moving_correlations(moving: pd.DataFrame, title: str) -> Figure:
    """Plot r by window and by run of years, from the rows of one variable in `Response.moving`."""
    centers = (moving["first_year"] + moving["last_year"]) / 2
    matrix = moving.assign(center=centers).pivot(index="window", columns="center", values="r")
    matrix = matrix.loc[moving["window"].unique()[::-1]]
    figure, axes = create_axes(HALF_WIDTH, 1.2 + 0.14 * len(matrix))
    extent = (centers.min() - 0.5, centers.max() + 0.5, -0.5, len(matrix) - 0.5)
    _draw_correlation_image(axes, matrix.to_numpy(), extent)
    axes.set_yticks(range(len(matrix)), matrix.index)
    axes.set(xlabel="Middle year", title=truncate_label(title, 40))
    return figure


@use_report_style()
def plot_response_function(table: pd.DataFrame, title: str) -> Figure:
    """Plot the rows of one variable in `Response.response_function`, with their limits."""
    figure, axes = create_axes(FULL_WIDTH, 2.4)
    is_significant = (table["lower"] > 0) | (table["upper"] < 0)
    axes.bar(table["month"], table["coefficient"], color=np.where(is_significant, BLUE, GRAY))
    axes.vlines(table["month"], table["lower"], table["upper"], color=TEXT_COLOR, linewidth=0.8)
    axes.axhline(0, color=TEXT_COLOR, linewidth=0.6)
    axes.set(ylabel="Coefficient", title=truncate_label(title, 80))
    return figure


@use_report_style()
def plot_site_correlations(table: pd.DataFrame, title: str) -> Figure:
    """Plot r by site and window, from rows of one variable in `NetworkResponse.table`."""
    sites, windows = table["site"].unique()[::-1], table["window"].unique()
    r, p = (
        table.pivot(index="site", columns="window", values=column).loc[sites, windows].to_numpy()
        for column in ("r", "p_adjusted")
    )
    figure, axes = create_axes(FULL_WIDTH, 1.4 + 0.13 * min(len(sites), _MAX_LABEL_COUNT))
    _draw_correlation_image(axes, r, (-0.5, len(windows) - 0.5, -0.5, len(sites) - 0.5))
    rows, columns = np.nonzero(p <= SIGNIFICANCE_LEVEL)
    axes.plot(columns, rows, ".", color=TEXT_COLOR, markersize=4)
    ticks = range(0, len(sites), -(-len(sites) // _MAX_LABEL_COUNT))
    axes.set_yticks(ticks, [truncate_label(sites[index], 24) for index in ticks])
    axes.set_xticks(range(len(windows)), windows, rotation=90)
    axes.set(title=truncate_label(title, 80))
    return figure


@use_report_style()
def plot_yearly_series(series_by_name: dict[str, pd.Series], label: str) -> Figure:
    """Plot one line per series against its index of years, with `label` on the y axis."""
    figure, axes = create_axes(FULL_WIDTH, 2.8)
    for name, series in series_by_name.items():
        axes.plot(series.index, series, linewidth=1, label=name)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel="Year", ylabel=truncate_label(label, 40))
    figure.legend(loc="outside upper left", ncols=4)
    return figure
