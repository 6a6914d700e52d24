"""What `map`, `run`, `demo` and `compare` print when they finish."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoml_cli.common import CommandResult

if TYPE_CHECKING:
    from geoml.results import MapResult, TargetsResult
    from geoml.validation.comparison import Comparison


def _wrap_sentences(sentences: Iterable[str]) -> str:
    wrapper = textwrap.TextWrapper(100, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, sentences))


def summarize_result(
    result: "MapResult | TargetsResult | Comparison", directory: Path
) -> CommandResult:
    """Return the summary of a result, its main tables, and the files to open in `directory`."""
    from geoml.report.components.formatting import format_table
    from geoml.report.text.scores import format_comparison
    from geoml.report.text.summary import (
        count_negative_cells,
        summarize_comparison,
        summarize_map,
        summarize_targets,
    )
    from geoml.results import MapResult, TableKind, TargetsResult

    payload: dict[str, Any]
    if isinstance(result, MapResult):
        model = result.model
        areas = result.tables_by_kind.get(TableKind.AREAS)
        paragraphs = [_wrap_sentences(summarize_map(result))]
        if areas is not None:
            paragraphs.append(format_table(areas))
        payload = {
            "target": model.target.name,
            "task": model.target.task,
            "model": model.name,
            "samples": len(result.data),
            "dropped": result.data.dropped.value_counts(),
            "validation": model.validation,
            "scores": model.scores,
            "areas": areas,
            "whole_area": result.tables_by_kind.get(TableKind.TOTALS),
            "negative_cells": count_negative_cells(result),
            "threshold": model.threshold,
            "interval_coverage": result.interval_coverage,
            "applicable_share": result.applicable_share,
            "scenario_out_of_range_fraction": result.scenario_out_of_range_fraction,
            "rasters": list(result.rasters),
        }
    elif isinstance(result, TargetsResult):
        paragraphs = [format_table(result.best), _wrap_sentences(summarize_targets(result))]
        paragraphs += [f"Skipped {name}: {reason}" for name, reason in result.skipped.items()]
        payload = {
            "targets": result.table,
            "skipped": result.skipped,
            "whole_area": result.tables_by_kind.get(TableKind.TOTALS),
            "applicable_share": result.applicable_share,
            "scenario_out_of_range_fraction": result.scenario_out_of_range_fraction,
            "rasters": list(result.rasters),
        }
    else:
        paragraphs = [format_comparison(result), _wrap_sentences(summarize_comparison(result))]
        payload = {
            "target": result.data.target.name,
            "validation": result.folds.description,
            "best": result.best,
            "models": result.table,
            "failures": result.failures,
        }
    project_hint = f", and {directory / 'map.qgz'} in QGIS" if payload.get("rasters") else ""
    paragraphs.append(f"Open {directory / 'report.html'} in a browser{project_hint}.")
    return CommandResult("\n\n".join(paragraphs), {"output": directory, **payload})
