"""The single-target reports of `geoml map` and `geoml compare`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from geoml.errors import format_list
from geoml.fitted.model import Model
from geoml.report.components.blocks import ReportBlock, Section, TableBlock
from geoml.report.components.formatting import format_count, format_label_with_units
from geoml.report.components.html import render_figures, write_report
from geoml.report.sections.maps import create_map_blocks, create_zone_table
from geoml.report.sections.model import create_model_sections, create_samples_section
from geoml.report.sections.scenarios import create_scenario_section
from geoml.report.sections.validation import create_comparison_sections, create_validation_sections
from geoml.report.text import methods
from geoml.report.text.out_of_fold import format_sample_count
from geoml.report.text.summary import summarize_comparison, summarize_map
from geoml.results import MapResult, TableKind
from geoml.samples.training_data import TrainingData
from geoml.utils.filesystem import PathLike

if TYPE_CHECKING:
    from geoml.validation.comparison import Comparison
    from geoml.validation.result import Validation


def write_map_report(
    path: PathLike,
    result: MapResult,
    sections: Sequence[Section] = (),
    title: str | None = None,
    training_sections: Sequence[Section] = (),
) -> None:
    """Write the report of a single-target map.

    Parameters
    ----------
    path : path-like
        The HTML file to write.
    result : MapResult
        The run. Its rasters must exist at their recorded paths.
    sections : sequence of Section, optional
        Workflow-specific sections, which follow the maps and the warnings.
    title : str, optional
        The default names the target.
    training_sections : sequence of Section, optional
        The result of `create_training_sections`, if the caller already has it.
    """
    model = result.model
    data = result.data
    map_tables = _create_table_blocks(result, TableKind.TOTALS, TableKind.AREAS, TableKind.ZONES)
    report_sections = [
        Section("Map", [*create_map_blocks(result), *map_tables]),
        create_scenario_section(result),
        methods.create_warnings_section(result.notes),
        *sections,
    ]
    report_sections += training_sections or create_training_sections(
        model,
        data,
        result.validation,
        result.comparison,
        result.tables_by_kind.get(TableKind.INTERVAL_COVERAGE),
    )
    excluded_tables = _create_table_blocks(result, TableKind.EXCLUDED_SAMPLES)
    report_sections += [
        create_samples_section(data, extra_blocks=excluded_tables),
        methods.create_methods_section(
            methods.describe_map_methods(result), seed=model.seed, notes=result.notes
        ),
    ]
    subtitle_items = [
        format_sample_count(data),
        format_count(len(model.predictors), "predictor"),
        f"model {model.name}",
        methods.describe_map_grid(next(iter(result.rasters.values())).grid),
    ]
    title = title or f"Map of {format_label_with_units(model.target.name, model.target.units)}"
    write_report(
        path, title, summarize_map(result), report_sections, subtitle=" · ".join(subtitle_items)
    )


def create_training_sections(
    model: Model,
    data: TrainingData,
    validation: "Validation | None",
    comparison: "Comparison | None",
    coverage: pd.DataFrame | None,
) -> list[Section]:
    """Create and render the sections on validation and the model, which need no raster.

    `coverage` is the measured coverage of the prediction intervals.
    """
    sections = create_comparison_sections(comparison) if comparison else []
    if validation:
        caption = TableKind.INTERVAL_COVERAGE.value
        tables = (
            [] if coverage is None else [TableBlock(coverage, caption, has_uniform_decimals=True)]
        )
        sections += create_validation_sections(validation, accuracy_blocks=tables)
    sections += create_model_sections(model, data, validation.importance if validation else None)
    render_figures(sections)
    return sections


def _create_table_blocks(result: MapResult, *kinds: TableKind) -> list[ReportBlock]:
    """Return a block for each table of `result` that has one of `kinds`."""
    return [
        create_zone_table(table)
        if kind is TableKind.ZONES
        else TableBlock(table.rename(columns={"area_km2": "km²"}), kind.value)
        for kind, table in result.tables_by_kind.items()
        if kind in kinds
    ]


def write_comparison_report(
    path: PathLike, comparison: "Comparison", *, seed: int | None = None, notes: Sequence[str] = ()
) -> None:
    """Write the report of a comparison, including the best model's full validation.

    Parameters
    ----------
    path : path-like
        The HTML file to write.
    comparison : Comparison
        The validated models.
    seed : int, optional
        The random seed, for the methods section.
    notes : sequence of str, optional
        The messages that the run logged.
    """
    data = comparison.data
    best_validation = comparison.validations[comparison.best]
    sections = [*create_comparison_sections(comparison), methods.create_warnings_section(notes)]
    for section in create_validation_sections(best_validation):
        sections.append(Section(f"{section.title} of {comparison.best}", section.blocks))
    sections.append(create_samples_section(data))
    paragraph = (
        f"{methods.describe_training_data(data)} We compared "
        f"{format_list(comparison.validations)} on the same folds, and {comparison.best} scored "
        f"best. {methods.describe_validation(best_validation)}"
    )
    sections.append(methods.create_methods_section(paragraph, seed=seed, notes=notes))
    title = f"Models of {format_label_with_units(data.target.name, data.target.units)}"
    subtitle = f"{format_sample_count(data)} · {format_count(len(data.predictors), 'predictor')}"
    write_report(path, title, summarize_comparison(comparison), sections, subtitle=subtitle)
