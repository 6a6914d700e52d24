"""The figure of a reconstructed series."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geoml.report.components.plot_style import (
    BLUE,
    FULL_WIDTH,
    GRAY,
    ORANGE,
    TEXT_COLOR,
    create_axes,
    truncate_label,
    use_report_style,
)


@use_report_style()
def plot_reconstruction(
    table: pd.DataFrame, label: str, support: pd.Series, support_label: str
) -> Figure:
    """Plot the prediction, interval, observations and any flags of `table`, by year.

    `support`, such as the sample depth, is drawn in a panel below unless it is all missing.
    """
    figure, axes = create_axes(FULL_WIDTH, 4.2)
    years = table.index
    if support.notna().any():
        grid = figure.add_gridspec(2, height_ratios=[4, 1])
        axes.remove()
        axes = figure.add_subplot(grid[0])
        axes.tick_params(labelbottom=False)
        panel = figure.add_subplot(grid[1], sharex=axes)
        values = support.astype(float).fillna(0)
        panel.fill_between(years, values, step="mid", color=GRAY, alpha=0.5, linewidth=0)
        panel.set(ylabel=support_label, ylim=(0, None))
        panel.margins(x=0.005)
    axes.fill_between(years, table["lower"], table["upper"], color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(years, table["prediction"], color=BLUE, linewidth=0.8, label="Reconstructed")
    if table["observed"].notna().any():
        axes.plot(years, table["observed"], color=ORANGE, linewidth=0.8, label="Observed")
    if "weak_eps" in table:
        _draw_flags(axes, table)
    axes.set(ylabel=truncate_label(label, 40))
    axes.margins(x=0.005)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    figure.axes[-1].set(xlabel="Year")
    figure.legend(loc="outside upper left", ncols=4)
    return figure


def _draw_flags(axes: Axes, table: pd.DataFrame) -> None:
    extrapolated = table[table["outside_range"].fillna(0) == 1]
    if len(extrapolated):
        axes.plot(
            extrapolated.index,
            extrapolated["prediction"],
            "x",
            color=TEXT_COLOR,
            markersize=4,
            label="Outside the calibration range",
        )
    has_weak_eps = (table["weak_eps"].fillna(0) == 1).to_numpy(bool)
    if has_weak_eps.any():
        axes.fill_between(
            table.index,
            0,
            1,
            where=has_weak_eps,
            step="mid",
            transform=axes.get_xaxis_transform(),
            color=GRAY,
            alpha=0.2,
            linewidth=0,
            label="Weak EPS",
        )
