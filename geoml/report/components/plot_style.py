"""The Matplotlib style of every figure, and constructors that do not use pyplot's global state."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator

FULL_WIDTH = 9.2
"""The width in inches of a figure that spans the page."""

HALF_WIDTH = 4.5
"""The width in inches of a figure that shares a row with another."""

BLUE = "#2c6fa8"
ORANGE = "#d1701c"
GRAY = "#8a9096"
TEXT_COLOR = "#22272b"
LINE_COLORS = (BLUE, ORANGE, "#117733", "#882255", "#44aa99", "#332288", "#999933", "#cc6677")

ROTATED_LABEL_STYLE: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
"""Text properties for tick labels that would overlap if they were horizontal."""

MAX_VECTOR_POINT_COUNT = 300
"""Rasterize a scatter plot with more points, since SVG stores one element per point."""

# The browser renders the text, and has fonts for the scripts that Matplotlib's font lacks.
_IGNORED_WARNINGS = "Glyph .* missing|Matplotlib currently does not|constrained_layout not applied"
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GRAY,
    "axes.formatter.limits": (-5, 9),
    "axes.formatter.useoffset": False,
    "axes.labelcolor": TEXT_COLOR,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": cycler(color=LINE_COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,
    "font.size": 9,
    "grid.color": "#e6e8ea",
    "grid.linewidth": 0.6,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "savefig.bbox": None,
    "svg.fonttype": "none",
    "svg.hashsalt": "geoml",
    "svg.image_inline": True,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "text.usetex": False,
    **{f"{axis}tick.color": GRAY for axis in "xy"},
    **{f"{axis}tick.labelcolor": TEXT_COLOR for axis in "xy"},
    **{f"{axis}tick.labelsize": 8 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's Matplotlib style, as a context manager or a decorator.

    Mathtext is disabled, so that ``$`` in a name is literal. Matplotlib's default logarithmic tick
    labels use mathtext, so use `set_log_scale` for a logarithmic axis.
    """
    # `warnings.catch_warnings` is not thread-safe, so the filter stays, for geoml's modules only.
    warnings.filterwarnings("ignore", _IGNORED_WARNINGS, module=r"geoml\.")
    with matplotlib.rc_context(_STYLE):
        yield


class NotebookFigure(Figure):
    """A figure that a notebook can display without pyplot."""

    @use_report_style()
    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=192)
        return buffer.getvalue(), {"width": round(96 * self.get_figwidth())}


def create_axes(width: float = HALF_WIDTH, height: float = 3.6) -> tuple[Figure, Axes]:
    """Create a figure with one panel. Call it, and plot, inside `use_report_style`.

    Parameters
    ----------
    width, height : float
        The figure size in inches.

    Returns
    -------
    figure : matplotlib.figure.Figure
    axes : matplotlib.axes.Axes
    """
    figure, panels = create_panels(1, 1, width, height)
    return figure, panels[0]


def create_panels(
    panel_count: int,
    column_count: int,
    width: float = FULL_WIDTH,
    row_height: float = 2.4,
    **subplot_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of panels. Call it, and plot, inside `use_report_style`.

    Parameters
    ----------
    panel_count : int
        Number of panels.
    column_count : int
        Number of panels per row.
    width : float
        The figure width in inches.
    row_height : float
        The height of one row in inches.
    **subplot_options
        Passed to `matplotlib.figure.Figure.subplots`.

    Returns
    -------
    figure : matplotlib.figure.Figure
    panels : list of matplotlib.axes.Axes
        In row-major order.
    """
    row_count = math.ceil(panel_count / column_count)
    figure = NotebookFigure(figsize=(width, row_height * row_count), layout="constrained")
    panels = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_options).flat)
    for unused_panel in panels[panel_count:]:
        unused_panel.remove()
    return figure, panels[:panel_count]


def set_log_scale(
    axes: Axes, axis_names: str = "xy", *, has_intermediate_ticks: bool = False
) -> None:
    """Make axes logarithmic, with tick labels in decimal notation.

    Parameters
    ----------
    axes : matplotlib.axes.Axes
        The panel to change.
    axis_names : {"xy", "x", "y"}
        The axes to make logarithmic.
    has_intermediate_ticks : bool, default False
        If True, also label 2 and 5 times each power of ten.
    """
    for name in axis_names:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if has_intermediate_ticks else (1,)))
        axis.set_major_formatter("{x:.10g}")
        axis.set_minor_formatter("")


def truncate_label(text: str, max_length: int = 28) -> str:
    """Collapse a label's whitespace and limit its length.

    Parameters
    ----------
    text : str
        The label.
    max_length : int, default 28
        Maximum number of characters.

    Returns
    -------
    str
        The label. A truncated one retains its last six characters, which often distinguish it.
    """
    text = " ".join(text.split())
    return text if len(text) <= max_length else f"{text[: max_length - 7]}…{text[-6:]}"


@use_report_style()
def render_svg(figure: Figure) -> str:
    """Render a figure as SVG, with text as ``<text>`` elements rather than paths."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", dpi=150, metadata=metadata)
    # Browsers lack Matplotlib's font. The substitutes are narrower, so no text overflows.
    return buffer.getvalue().replace("'DejaVu Sans'", "Helvetica, Arial, 'Liberation Sans'")
