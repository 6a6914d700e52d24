"""The content blocks of a report. Every string in a block is plain text, never markup.

The class attribute `kind` selects the branch of ``templates/blocks.html`` that renders a block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from geoml.utils.caching import cached_property

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas as pd


@dataclass(frozen=True)
class TextBlock:
    """A paragraph."""

    kind: ClassVar[str] = "text"
    text: str


@dataclass(frozen=True)
class ListBlock:
    """A bulleted list."""

    kind: ClassVar[str] = "list"
    items: Sequence[str]


@dataclass(frozen=True)
class CodeBlock:
    """Monospaced text for the reader to copy, such as an equation or a command."""

    kind: ClassVar[str] = "code"
    text: str


@dataclass(frozen=True, eq=False)
class TableBlock:
    """A table.

    Attributes
    ----------
    frame : pandas.DataFrame
        The content. Its index is displayed only if it has a name.
    caption : str
        Text above the table.
    digits : int
        Number of significant digits.
    has_uniform_decimals : bool
        Whether all cells of a column have the same number of decimals. This suits columns that
        hold one metric each.
    bold_columns : sequence of str
        For each row, the heading of the column whose cell is bold. Empty if no cell is bold.
    """

    kind: ClassVar[str] = "table"
    frame: "pd.DataFrame"
    caption: str = ""
    digits: int = 3
    has_uniform_decimals: bool = False
    bold_columns: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class FigureBlock:
    """A figure, displayed at its nominal size. Two half-width figures share a row."""

    kind: ClassVar[str] = "figure"
    figure: "matplotlib.figure.Figure"
    caption: str = ""

    @cached_property
    def svg(self) -> str:
        """The figure as SVG. It is rendered once."""
        from geoml.report.components.plot_style import render_svg

        return render_svg(self.figure)


@dataclass(frozen=True)
class DetailsBlock:
    """Blocks that are collapsed until the reader expands them."""

    kind: ClassVar[str] = "details"
    title: str
    blocks: "Sequence[ReportBlock]"


ReportBlock = TextBlock | ListBlock | CodeBlock | TableBlock | FigureBlock | DetailsBlock


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. A section without blocks is omitted from the report."""

    title: str
    blocks: Sequence[ReportBlock]
