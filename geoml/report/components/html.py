"""Render report blocks as self-contained HTML that makes no network request."""

import base64
import functools
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from geoml.io.styles.qml import sanitize_xml_text
from geoml.report.components.blocks import FigureBlock, ReportBlock, Section, TableBlock
from geoml.report.components.formatting import format_columns
from geoml.utils.filesystem import PathLike, write_atomically

MAX_TABLE_ROW_COUNT = 500
"""Longer tables are truncated, with a note that counts the omitted rows."""

_CSS_PIXELS_PER_INCH = 96


def write_report(
    path: PathLike,
    title: str,
    summary: Sequence[str],
    sections: Sequence[Section],
    *,
    subtitle: str = "",
) -> None:
    """Write a report as one HTML file.

    Parameters
    ----------
    path : path-like
        The output file, which is replaced atomically.
    title : str
        The page title and main heading.
    summary : sequence of str
        The opening paragraphs. The first is emphasized.
    sections : sequence of Section
        The body. Sections without blocks are omitted.
    subtitle : str, optional
        A line below the title.
    """
    page = _render_template(
        "report.html",
        title=title,
        subtitle=subtitle,
        summary=summary,
        sections=[section for section in sections if section.blocks],
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def render_fragment(blocks: Sequence[ReportBlock]) -> str:
    """Render blocks as HTML for a notebook, which supplies the style sheet.

    Parameters
    ----------
    blocks : sequence of ReportBlock
        The content, in display order.

    Returns
    -------
    str
        One ``<div>`` element.
    """
    return _render_template("fragment.html", blocks=blocks)


def render_figures(sections: Sequence[Section]) -> None:
    """Render the figures of `sections` now, so that `write_report` only has to embed them."""
    for section in sections:
        for block in section.blocks:
            if isinstance(block, FigureBlock):
                _ = block.svg


def _render_template(template_name: str, **context: object) -> str:
    """Render a template and replace the characters that XML does not allow."""
    return sanitize_xml_text(_get_environment().get_template(template_name).render(context))


@functools.cache
def _get_environment() -> Environment:
    """Return the shared Jinja environment, which escapes every value."""
    environment = Environment(
        loader=PackageLoader("geoml.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(encode_image=_encode_image, format_cells=_format_cells)
    return environment


def _encode_image(block: FigureBlock) -> dict[str, Any]:
    """Return a figure's SVG data URL and its size in CSS pixels."""
    encoded = base64.b64encode(sanitize_xml_text(block.svg).encode()).decode()
    width, height = (
        round(_CSS_PIXELS_PER_INCH * inches) for inches in block.figure.get_size_inches()
    )
    return {"source": f"data:image/svg+xml;base64,{encoded}", "width": width, "height": height}


def _format_cells(block: TableBlock) -> dict[str, Any]:
    """Return a table's headings, formatted rows and styling for the template."""
    columns = format_columns(
        block.frame.head(MAX_TABLE_ROW_COUNT), block.digits, block.has_uniform_decimals
    )
    return {
        "headings": [column.heading for column in columns],
        "is_numeric": [column.is_numeric for column in columns],
        "rows": list(zip(*(column.cells for column in columns), strict=True)),
        "bold_columns": list(block.bold_columns) or [None] * MAX_TABLE_ROW_COUNT,
        "omitted_row_count": max(0, len(block.frame) - MAX_TABLE_ROW_COUNT),
    }
