"""The segment figure of the crossdating report."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.typing import ColorType

from geoml.report.components.plot_style import (
    FULL_WIDTH,
    ORANGE,
    TEXT_COLOR,
    NotebookFigure,
    truncate_label,
    use_report_style,
)

MAX_PLOTTED_SERIES_COUNT = 60

_FLAG_STYLES = {
    "low": ("#f6d49b", "Not significant"),
    "shift": (ORANGE, "Better at the printed shift"),
}
_ERROR_STYLES = {"missing": ("v", "Missing ring"), "false": ("^", "False ring")}
_BAR_HALF_HEIGHT = 0.4
_MIN_LABELED_FRACTION = 0.02  # of the time axis


@use_report_style()
def plot_segments(series: pd.DataFrame, segments: pd.DataFrame, errors: pd.DataFrame) -> Figure:
    """Plot a row of segments per series, from the tables of a `Crossdating`.

    Beyond `MAX_PLOTTED_SERIES_COUNT`, the most doubtful series are kept.
    """
    series = series.assign(is_dated=series["status"] == "dated")[series["segments"] > 0]
    order = series.sort_values(["is_dated", "flagged_segments"], ascending=[True, False]).index
    series = series.loc[order[:MAX_PLOTTED_SERIES_COUNT].sort_values()]
    rows = pd.Series(np.arange(len(series)), series["series"])
    names = [truncate_label(name, 20) for name in rows.index]
    figure, axes, colorbar_axes = _create_layout(names)
    if series.empty:
        axes.set_axis_off()
        colorbar_axes.remove()
        axes.set_title("No series overlaps the master.")
        return figure
    cells = _compute_cells(segments[segments["series"].isin(rows.index)], rows)
    axes.set(
        xlim=(cells["left"].min(), cells["right"].max()),
        ylim=(len(rows) - 0.4, -0.8),
        yticks=[],
        xlabel="Year",
    )
    colors = ListedColormap(colormaps["Blues"](np.linspace(0.1, 0.9, 10)))
    passed = cells[cells["flag"] == ""]
    levels = (passed["correlation"] * colors.N).clip(0, colors.N - 1).to_numpy(int)
    for level in np.unique(levels):
        _draw_cells(axes, passed[levels == level], colors(int(level)))
    scale = ScalarMappable(Normalize(0, 1), colors)
    figure.colorbar(scale, cax=colorbar_axes, label="Correlation", ticks=[0, 0.5, 1])
    handles: list = []
    for flag, (color, label) in _FLAG_STYLES.items():
        _draw_cells(axes, cells[cells["flag"] == flag], color)
        handles.append(Patch(color=color, label=label))
    _label_shifts(axes, cells)
    for kind, (marker, label) in _ERROR_STYLES.items():
        selected = errors[(errors["kind"] == kind) & errors["series"].isin(rows.index)]
        if len(selected):
            y = rows[selected["series"]]
            axes.hlines(y, selected["earliest"], selected["latest"], color=TEXT_COLOR, linewidth=1)
            handles += axes.plot(
                selected["year"], y, marker, color=TEXT_COLOR, mec="white", ms=8, label=label
            )
    for row, (name, is_dated) in enumerate(zip(names, series["is_dated"], strict=True)):
        axes.text(
            -0.008,
            row,
            name,
            transform=axes.get_yaxis_transform(),
            ha="right",
            va="center_baseline",
            fontsize=8,
            fontweight="normal" if is_dated else "bold",
        )
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.grid(axis="x")
    figure.legend(handles=handles, loc="upper left", ncols=4)
    return figure


def _create_layout(names: list[str]) -> tuple[Figure, Axes, Axes]:
    """Create the figure, its panel and the color bar's. Automatic layout would triple the time."""
    panel_height = max(0.8, 0.17 * len(names))  # in inches, as are the margins
    left, right, bottom, top = 0.2 + 0.085 * max(map(len, names), default=0), 0.8, 0.5, 0.4
    height = bottom + panel_height + top
    figure = NotebookFigure(figsize=(FULL_WIDTH, height))

    def add_axes(x: float, width: float, axes_height: float) -> Axes:
        y = height - top - axes_height
        return figure.add_axes(
            (x / FULL_WIDTH, y / height, width / FULL_WIDTH, axes_height / height)
        )

    axes = add_axes(left, FULL_WIDTH - left - right, panel_height)
    return figure, axes, add_axes(FULL_WIDTH - right + 0.12, 0.12, min(panel_height, 2))


def _compute_cells(segments: pd.DataFrame, rows: pd.Series) -> pd.DataFrame:
    """Assign each year to the segment with the nearest center, so that no two cells overlap."""
    centers = (segments["first_year"] + segments["last_year"]) / 2
    groups = centers.groupby(segments["series"])
    return segments.assign(
        row=segments["series"].map(rows),
        left=np.fmax((centers + groups.shift(1)) / 2, segments["first_year"] - 0.5),
        right=np.fmin((centers + groups.shift(-1)) / 2, segments["last_year"] + 0.5),
    )


def _draw_cells(axes: Axes, cells: pd.DataFrame, color: ColorType) -> None:
    """Draw the cells as one path, which renders much faster than a path for each."""
    x = cells[["left", "right", "right", "left"]].to_numpy(float)
    y = cells[["row"]].to_numpy(float) + _BAR_HALF_HEIGHT * np.array([-1, -1, 1, 1])
    path = Path.make_compound_path_from_polys(np.stack([x, y], axis=-1))
    axes.add_artist(PathPatch(path, facecolor=color, edgecolor="white", linewidth=0.4))


def _label_shifts(axes: Axes, cells: pd.DataFrame) -> None:
    """Print the shift once on each run of adjacent segments that share it, if the text fits."""
    keys = cells[["row", "flag", "best_shift"]]
    run_ids = (keys != keys.shift()).any(axis=1).cumsum()
    runs = cells[cells["flag"] == "shift"].groupby(run_ids)
    extents = runs.agg({"row": "first", "best_shift": "first", "left": "min", "right": "max"})
    min_width = _MIN_LABELED_FRACTION * np.ptp(axes.get_xlim())
    for row, shift, left, right in extents.itertuples(index=False):
        if right - left >= min_width:
            axes.text(
                (left + right) / 2,
                row,
                f"{shift:+}",
                ha="center",
                va="center_baseline",
                fontsize=8,
                fontweight="bold",
            )
