"""The tables, models, QGIS project and report in the output directory of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pandas as pd

from geoml.config.commands import MapOptions
from geoml.core.band import RasterKind
from geoml.fitted.model import Model
from geoml.io.tables.reader import TableSource, read_table
from geoml.mapping.ensembles.range_change import RANGE_CHANGE_FILENAME, build_range_change_table
from geoml.mapping.execution.engine import RasterWriteResult
from geoml.mapping.products.areas import ClassArea
from geoml.qgis.project import write_project
from geoml.qgis.samples_layer import write_samples_layer
from geoml.report.components.blocks import Section
from geoml.report.map_report import (
    create_training_sections,
    write_comparison_report,
    write_map_report,
)
from geoml.report.text.odmap import build_odmap_table
from geoml.results import MapResult, TableKind, TargetsResult
from geoml.samples.targets.target_set import collect_drop_reasons
from geoml.samples.training_data import TrainingData
from geoml.utils.filesystem import make_file_stems, write_csv
from geoml.utils.messages import log_warning
from geoml.validation.comparison import Comparison
from geoml.workflows.steps.output_directory import OutputDirectory
from geoml.workflows.steps.totals import write_zonal_table, write_zones_layer
from geoml.workflows.steps.training import TrainingResult

_Result = TypeVar("_Result", MapResult, TargetsResult)

_EXCLUDED_TABLE_COLUMN_COUNT = 8


def write_comparison_outputs(
    directory: OutputDirectory,
    comparison: Comparison,
    samples: TableSource,
    seed: int,
    notes: Sequence[str],
) -> None:
    """Write the scores, predictions, dropped samples and report of a single-target comparison."""
    write_csv(comparison.scores, directory.staging / "scores.csv")
    write_csv(comparison.predictions, directory.staging / "predictions.csv")
    _write_dropped_samples(directory, comparison.data, samples)
    write_comparison_report(directory.staging / "report.html", comparison, seed=seed, notes=notes)


def prepare_report(result: TrainingResult) -> list[Section]:
    """Return the report's sections that need no raster. It may run while they are written."""
    validation = result.validation if result.comparison else None
    data = result.validation.data
    return create_training_sections(
        result.model, data, validation, result.comparison, result.coverage
    )


def write_map_outputs(
    directory: OutputDirectory,
    training_result: TrainingResult,
    write_result: RasterWriteResult,
    class_areas: Sequence[ClassArea],
    samples: TableSource,
    options: MapOptions,
    notes: Sequence[str],
    sections: Sequence[Section] = (),
    *,
    totals: pd.DataFrame | None = None,
    title: str | None = None,
    training_sections: Sequence[Section] = (),
) -> MapResult:
    """Write the files that accompany the rasters of one target.

    Parameters
    ----------
    directory : OutputDirectory
        The output directory. The rasters are in its staging directory.
    training_result : TrainingResult
        The model and its validation.
    write_result : RasterWriteResult
        The rasters.
    class_areas : sequence of ClassArea
        The rows of areas.csv. If it is empty, that file is not written.
    samples : TableSource
        The input table, from which dropped.csv takes its rows.
    options : MapOptions
        The options of the run.
    notes : sequence of str
        The captured messages. It is read after the last message is logged.
    sections : sequence of Section
        Additional report sections.
    totals : DataFrame, optional
        The estimates for the whole area.
    title : str, optional
        The title of the report. The default names the target.
    training_sections : sequence of Section, optional
        The result of `prepare_report`.

    Returns
    -------
    MapResult
        The result, with paths in the final directory.
    """
    staging = directory.staging
    validation = training_result.validation
    comparison = training_result.comparison
    coverage = training_result.coverage
    data = validation.data
    tables = _write_area_tables(directory, write_result, class_areas, options, totals)
    if coverage is not None:
        tables[TableKind.INTERVAL_COVERAGE] = coverage
    write_csv((comparison or validation).scores, staging / "scores.csv")
    if (excluded_rows := _write_dropped_samples(directory, data, samples)) is not None:
        tables[TableKind.EXCLUDED_SAMPLES] = excluded_rows
    save_model_or_warn(training_result.model, staging, "model.geoml")
    samples_path = None if data.xy is None else staging / "samples.gpkg"
    if samples_path:
        write_samples_layer(samples_path, data if comparison is None else validation)
    result = MapResult(
        folder=directory.final,
        model=training_result.model,
        data=data,
        validation=None if comparison is None else validation,
        comparison=comparison,
        rasters=write_result.rasters,
        applicable_share=_compute_applicable_fraction(write_result),
        interval_coverage=None if coverage is None else float(coverage["coverage"].iloc[0]),
        tallies=write_result.tallies,
        tables_by_kind=tables,
        class_areas=tuple(class_areas),
        notes=tuple(notes),
    )
    _write_qgis_project(staging, write_result, samples_path, options, tables)
    _write_odmap_table(staging, result, {data.target.name: training_result}, options)
    write_map_report(staging / "report.html", result, sections, title, training_sections)
    return _rebase_raster_paths(result, directory.final)


def write_multi_target_comparison_outputs(
    directory: OutputDirectory, result: TargetsResult, samples: TableSource
) -> None:
    """Write the tables and the report of several targets."""
    from geoml.report.multi_target_report import write_multi_target_report

    staging = directory.staging
    write_csv(result.scores, staging / "scores.csv")
    write_csv(result.table, staging / "methods.csv")
    predictions = {name: comparison.predictions for name, comparison in result.comparisons.items()}
    table = pd.concat(predictions, names=["target"]).reset_index(level="target")
    write_csv(table, staging / "predictions.csv")
    dropped = collect_drop_reasons({name: item.data for name, item in result.comparisons.items()})
    if len(dropped):
        rows = _select_dropped_rows(dropped["reason"], samples)
        rows.insert(2, "targets", dropped["targets"].to_numpy(), allow_duplicates=True)
        write_csv(rows, staging / "dropped.csv")
    if result.skipped:
        skipped = pd.DataFrame(result.skipped.items(), columns=["target", "reason"])
        write_csv(skipped, staging / "skipped.csv")
    write_multi_target_report(staging / "report.html", result)


def write_multi_target_map_outputs(
    directory: OutputDirectory,
    training_results: Mapping[str, TrainingResult],
    skipped: dict[str, str],
    write_result: RasterWriteResult,
    class_areas: Sequence[ClassArea],
    samples: TableSource,
    options: MapOptions,
    notes: Sequence[str],
    *,
    totals: pd.DataFrame | None = None,
) -> TargetsResult:
    """Write the files that accompany the rasters of several targets; see `write_map_outputs`."""
    staging = directory.staging
    for name, stem in make_file_stems(training_results).items():
        save_model_or_warn(training_results[name].model, staging, f"models/{stem}.geoml")
    tables = _write_area_tables(directory, write_result, class_areas, options, totals)
    result = TargetsResult(
        folder=directory.final,
        comparisons={name: r.comparison for name, r in training_results.items() if r.comparison},
        skipped=skipped,
        seed=options.seed,
        models={name: r.model for name, r in training_results.items()},
        rasters=write_result.rasters,
        tallies=write_result.tallies,
        applicable_share=_compute_applicable_fraction(write_result),
        tables_by_kind=tables,
        class_areas=tuple(class_areas),
        notes=tuple(notes),
    )
    data = max((r.validation.data for r in training_results.values()), key=len)
    samples_path = None if data.xy is None else staging / "samples.gpkg"
    if samples_path:
        write_samples_layer(samples_path, data)
    _write_qgis_project(staging, write_result, samples_path, options, tables)
    _write_odmap_table(staging, result, training_results, options)
    write_multi_target_comparison_outputs(directory, result, samples)
    return _rebase_raster_paths(result, directory.final)


def save_model_or_warn(model: Model, directory: Path, filename: str) -> None:
    """Save a model, or log a warning if a model file cannot store it.

    Parameters
    ----------
    model : Model
        The model.
    directory : Path
        The directory to write in.
    filename : str
        The path relative to `directory`. The warning names it.
    """
    if model.is_savable:
        model.save(directory / filename)
    else:
        log_warning(
            f'{filename} is not written: model "{model.name}" runs the code of an external '
            "estimator, which a model file cannot store."
        )


def _write_qgis_project(
    staging: Path,
    write_result: RasterWriteResult,
    samples_path: Path | None,
    options: MapOptions,
    tables: Mapping[TableKind, pd.DataFrame],
) -> None:
    """Write map.qgz, and a copy of the zones so that the directory can be moved alone."""
    rasters = list(write_result.rasters.values())
    zones = zone_style = None
    if (table := tables.get(TableKind.ZONES)) is not None:
        zones, zone_style = write_zones_layer(staging / "zone_outlines.gpkg", table, options)
    write_project(staging / "map.qgz", rasters, samples_path, zones, zone_style)


def _write_odmap_table(
    staging: Path,
    result: MapResult | TargetsResult,
    training_results: Mapping[str, TrainingResult],
    options: MapOptions,
) -> None:
    """Write odmap.csv if the run has a presence target."""
    fits = {name: (item.model, item.validation) for name, item in training_results.items()}
    if (table := build_odmap_table(result, fits, options)) is not None:
        write_csv(table, staging / "odmap.csv")


def _select_dropped_rows(reasons: pd.Series, samples: TableSource) -> pd.DataFrame:
    """Return the rows of `samples` in the index of `reasons`, with their number and reason."""
    table = pd.DataFrame(read_table(samples)).select_dtypes(exclude="geometry")
    rows = table.reindex(reasons.index)
    rows.insert(0, "dropped because", reasons.to_numpy(), allow_duplicates=True)
    rows.insert(0, "sample", reasons.index + 1, allow_duplicates=True)
    return rows


def _write_dropped_samples(
    directory: OutputDirectory, data: TrainingData, samples: TableSource
) -> pd.DataFrame | None:
    """Write dropped.csv, and return the rows that an exclusion rule dropped, if there are any."""
    if data.dropped.empty:
        return None
    rows = _select_dropped_rows(data.dropped, samples)
    write_csv(rows, directory.staging / "dropped.csv")
    excluded_rows = rows[data.is_excluded]
    return excluded_rows.iloc[:, :_EXCLUDED_TABLE_COLUMN_COUNT] if len(excluded_rows) else None


def _write_area_tables(
    directory: OutputDirectory,
    write_result: RasterWriteResult,
    class_areas: Sequence[ClassArea],
    options: MapOptions,
    totals: pd.DataFrame | None,
) -> dict[TableKind, pd.DataFrame]:
    """Write areas.csv and zonal.csv where they apply, and return their tables."""
    tables = {} if totals is None else {TableKind.TOTALS: totals}
    if class_areas:
        rows = [(area.band_name, area.label, area.area_km2) for area in class_areas]
        tables[TableKind.AREAS] = pd.DataFrame(rows, columns=["map", "class", "area_km2"])
        write_csv(tables[TableKind.AREAS], directory.staging / "areas.csv")
    range_change = build_range_change_table(write_result.rasters.values(), write_result.tallies)
    if range_change is not None:
        tables[TableKind.RANGE_CHANGE] = range_change
        write_csv(range_change, directory.staging / RANGE_CHANGE_FILENAME)
    if options.zones is not None:
        tables[TableKind.ZONES] = write_zonal_table(write_result, options, directory.staging)
    return tables


def _compute_applicable_fraction(write_result: RasterWriteResult) -> float | None:
    """Return the fraction of valid cells inside the area of applicability, over all years."""
    if (raster := write_result.get_raster(RasterKind.APPLICABILITY)) is None:
        return None
    pairs = zip(raster.bands, raster.statistics, strict=True)
    masks = [statistics for band, statistics in pairs if band.role == "inside" and statistics.count]
    cell_count = sum(mask.count for mask in masks)
    return sum(mask.mean * mask.count for mask in masks) / cell_count if cell_count else None


def _rebase_raster_paths(result: _Result, directory: Path) -> _Result:
    """Return `result` with its raster paths in `directory`."""
    rasters = {
        filename: replace(raster, path=directory / filename)
        for filename, raster in result.rasters.items()
    }
    return replace(result, rasters=rasters)
