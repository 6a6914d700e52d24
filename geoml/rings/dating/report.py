"""The tables and the report of `geoml rings crossdate`."""

from pathlib import Path

from geoml.report.components.blocks import DetailsBlock, FigureBlock, Section, TableBlock
from geoml.report.components.html import write_report
from geoml.report.text.methods import create_methods_section
from geoml.rings.dating.figures import MAX_PLOTTED_SERIES_COUNT
from geoml.rings.dating.result import Crossdating
from geoml.rings.options.crossdating import CrossdateOptions
from geoml.utils.filesystem import write_csv


def write_outputs(
    result: Crossdating, directory: Path, source: str, options: CrossdateOptions, notes: list[str]
) -> None:
    """Write the CSV files and the report of the widths named `source`, with the logged `notes`."""
    decimals = dict.fromkeys(("correlation", "best_correlation", "t"), 6)
    write_csv(result.series.round(decimals), directory / "series.csv")
    write_csv(result.segments.round(decimals), directory / "segments.csv")
    write_csv(result.ring_errors, directory / "ring_errors.csv")
    if result.dated_widths is not None and not result.dated_widths.empty:
        write_csv(result.dated_widths.reset_index(allow_duplicates=True), directory / "dated.csv")
    write_report(
        directory / "report.html",
        f"Crossdating of {source}",
        result.summary_lines,
        [
            *_create_sections(result, options),
            create_methods_section(_describe(options), notes=notes),
        ],
    )


def _create_sections(result: Crossdating, options: CrossdateOptions) -> list[Section]:
    caption = (
        f"Each cell is the middle of a segment of {options.segment} years. A shift is the number "
        "of years to add. Bold names are series whose stated dates are not confirmed."
    )
    if options.master is not None:
        caption += " Each series is drawn at its best position in the master."
    if (result.series["segments"] > 0).sum() > MAX_PLOTTED_SERIES_COUNT:
        caption += f" Only the {MAX_PLOTTED_SERIES_COUNT} most doubtful series are drawn."
    captioned_tables = [
        (result.findings, "Series to inspect. best_correlation is that after the correction."),
        (
            result.ring_errors.astype(str),
            "Where to inspect the wood: the most probable calendar year, and its 95% limits.",
        ),
    ]
    tables = [
        TableBlock(table, text, digits=2, has_uniform_decimals=True)
        for table, text in captioned_tables
        if len(table)
    ]
    columns = [
        "series",
        "first_year",
        "last_year",
        "correlation",
        "flagged_segments",
        "t",
        "status",
    ]
    all_series = result.series[columns].astype({"first_year": str, "last_year": str})
    details = DetailsBlock("All series", [TableBlock(all_series, has_uniform_decimals=True)])
    return [
        Section("Segments", [FigureBlock(result.plot(), caption)]),
        Section("Series", [*tables, details]),
    ]


def _describe(options: CrossdateOptions) -> str:
    master = "the biweight mean of all other series" if options.master is None else "the master"
    return (
        "Each series was divided by its mean, prewhitened by an autoregression, and compared with "
        f"{master} by Spearman's correlation: as a whole, and in segments of {options.segment} "
        "years that overlap by half (Holmes 1983, Bunn 2010). A segment is flagged if its "
        f"one-sided p exceeds {options.alpha:g}, or if it is significantly better at another "
        "shift. Shifts and missing or false rings are the most probable path of a hidden Markov "
        "model of each ring's offset, with penalties that allow for the number of shifts and "
        "positions tried. They are statistical suggestions, to be confirmed on the wood."
    )
