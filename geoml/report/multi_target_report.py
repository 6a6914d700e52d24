"""The report of a multi-target run, such as one over the species of a table."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from geoml.core.band import DEFAULT_SCENARIO, RasterKind, WrittenRaster
from geoml.errors import format_list
from geoml.io.styles.colors import create_ramp
from geoml.mapping.products.areas import ClassArea
from geoml.report.components.blocks import (
    DetailsBlock,
    FigureBlock,
    ReportBlock,
    Section,
    TableBlock,
)
from geoml.report.components.formatting import format_count
from geoml.report.components.html import write_report
from geoml.report.components.plot_style import HALF_WIDTH
from geoml.report.figures.maps import plot_raster, plot_raster_gallery
from geoml.report.sections.maps import create_map_blocks, create_zone_table
from geoml.report.sections.scenarios import create_scenario_section
from geoml.report.text import presence_methods
from geoml.report.text.methods import (
    create_methods_section,
    create_warnings_section,
    describe_applicable_fraction,
    describe_map_grid,
)
from geoml.report.text.scores import rename_metric_columns
from geoml.report.text.summary import UNPROVEN, grade_targets, summarize_targets
from geoml.results import TableKind, TargetsResult
from geoml.utils.filesystem import PathLike
from geoml.validation.scoring.background import get_secondary_metrics
from geoml.validation.scoring.metrics import METRICS

_MAX_GALLERY_MAP_COUNT = 48
_MAX_SEPARATE_MAP_COUNT = 12


def write_multi_target_report(path: PathLike, result: TargetsResult) -> None:
    """Write the summary map, each target's best model and map, and the model comparison.

    Parameters
    ----------
    path : path-like
        The HTML file to write.
    result : TargetsResult
        The run, with or without rasters. Any rasters must exist at their recorded paths.
    """
    tables = [
        _create_area_table(result.class_areas)
        if kind is TableKind.AREAS
        else create_zone_table(table)
        if kind is TableKind.ZONES
        else TableBlock(table, kind.value)
        for kind, table in result.tables_by_kind.items()
        if kind is not TableKind.RANGE_CHANGE  # the section on scenarios summarizes it
    ]
    skipped_table = pd.DataFrame(result.skipped.items(), columns=["target", "reason"])
    sections = [
        Section("Map", create_map_blocks(result)),
        create_scenario_section(result),
        create_warnings_section(result.notes),
        Section("Best models", [create_best_model_table(result)]),
        Section("Comparison", _create_score_tables(result)),
        Section("Each target", [*_create_target_maps(result), *tables]),
        Section("Skipped", [TableBlock(skipped_table)] if result.skipped else []),
        create_methods_section(_describe_methods(result), seed=result.seed, notes=result.notes),
    ]
    subject = "Maps" if result.rasters else "Models"
    title = f"{subject} of {format_count(len(result.comparisons), 'target')}"
    write_report(path, title, summarize_targets(result), sections)


def _create_area_table(areas: Sequence[ClassArea]) -> TableBlock:
    """Pivot class areas to one row per target, year and named scenario."""
    rows = []
    for area in areas:
        scenario = None if area.scenario == DEFAULT_SCENARIO else area.scenario
        parts = [str(part) for part in (area.target, area.year, scenario) if part is not None]
        rows.append((" ".join(parts), area.label, area.area_km2))
    table = pd.DataFrame(rows, columns=["target", "class", "area_km2"])
    return TableBlock(
        table.pivot_table("area_km2", "target", "class", sort=False),
        "Areas in km², at each target's threshold.",
        has_uniform_decimals=True,
    )


def create_best_model_table(result: TargetsResult) -> TableBlock:
    """Return a table of each target's best model, with its grade and scores."""
    table = result.best
    table.insert(2, "verdict", list(grade_targets(result).values()))
    tasks = {comparison.data.target.task for comparison in result.comparisons.values()}
    if "presence" in tasks:
        table.insert(1, "presences", result.table["presences"])
    return TableBlock(
        rename_metric_columns(table), "Scores on held-out samples.", has_uniform_decimals=True
    )


def _create_score_tables(result: TargetsResult) -> list[ReportBlock]:
    """Return a target × model table per metric. All but the first are collapsed."""
    if all(len(comparison.candidates) <= 1 for comparison in result.comparisons.values()):
        return []
    scores_by_metric: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for target, comparison in result.comparisons.items():
        for metric in (comparison.metric, *get_secondary_metrics(comparison.data)):
            scores_by_metric[metric][target] = {
                label: validation.score(metric)
                for label, validation in comparison.validations.items()
            }
    blocks: list[ReportBlock] = []
    for metric, scores_by_target in scores_by_metric.items():
        index = pd.Index(scores_by_target, name="target")
        scores = pd.DataFrame(list(scores_by_target.values()), index).dropna(how="all")
        title = f"{METRICS[metric].title} by target and model"
        table = TableBlock(
            scores,
            f"{title}. The best of each row is bold.",
            has_uniform_decimals=True,
            bold_columns=list((METRICS[metric].direction * scores).idxmax(axis=1)),
        )
        blocks.append(DetailsBlock(title, [table]) if blocks else table)
    return blocks


def _create_target_maps(result: TargetsResult) -> list[ReportBlock]:
    """Return one gallery of the probability maps, and a figure for each other target."""
    probability_rasters = {}
    other_rasters = {}
    for target in result.models:
        raster = result.get_raster(RasterKind.PREDICTION, target=target)
        if raster is None:
            continue
        if raster.bands[0].role == "probability":
            probability_rasters[target] = raster
        else:
            other_rasters[target] = raster
    blocks: list[ReportBlock] = []
    if probability_rasters:
        blocks.append(_create_gallery(probability_rasters, grade_targets(result)))
    for target, raster in list(other_rasters.items())[:_MAX_SEPARATE_MAP_COUNT]:
        caption = f"{target}, by {result.models[target].name}."
        blocks.append(plot_raster(raster, len(raster.bands), caption=caption, width=HALF_WIDTH))
    return blocks


def _create_gallery(rasters: dict[str, WrittenRaster], grades: dict[str, str]) -> FigureBlock:
    """Plot probability maps, keyed by target, on one color ramp."""
    displayed_rasters = {
        f"? {target}" if grades.get(target) == UNPROVEN else target: raster
        for target, raster in list(rasters.items())[:_MAX_GALLERY_MAP_COUNT]
    }
    caption = "Each target's map, by its best model."
    if UNPROVEN in grades.values():
        caption += " A ? marks an unproven one."
    if len(displayed_rasters) < len(rasters):
        caption += (
            f" The first {len(displayed_rasters)} of {len(rasters)} are shown; map.qgz has all."
        )
    statistics = [raster.statistics[-1] for raster in displayed_rasters.values()]
    ramp = create_ramp("probability", statistics)
    figure = plot_raster_gallery(displayed_rasters, ramp, "probability or suitability")
    return FigureBlock(figure, caption)


def _describe_methods(result: TargetsResult) -> str:
    """Return the methods paragraph."""
    comparisons = list(result.comparisons.values())
    data = max((comparison.data for comparison in comparisons), key=len)
    labels = dict.fromkeys(label for comparison in comparisons for label in comparison.validations)
    metrics = dict.fromkeys(METRICS[comparison.metric].title for comparison in comparisons)
    schemes = dict.fromkeys(comparison.folds.scheme for comparison in comparisons)
    predictor_names = format_list((predictor.name for predictor in data.predictors), 30)
    text = (
        f"We modelled {format_count(len(comparisons), 'target')} from up to "
        f"{format_count(len(data), 'sample')} and "
        f"{format_count(len(data.predictors), 'predictor')} ({predictor_names}). For each, we "
        f"compared the models {format_list(labels)} on the same folds "
        f"({format_list(schemes, 3)}), and ranked them by held-out {format_list(metrics)}."
    )
    if result.rasters:
        grid = next(iter(result.rasters.values())).grid
        text += f" The best was fitted to all samples and applied to {describe_map_grid(grid)}."
    presence_text = presence_methods.describe_presence_targets(item.data for item in comparisons)
    sentences = [
        text,
        presence_text,
        *map(presence_methods.describe_features, result.models.values()),
        *describe_applicable_fraction(result.applicable_share),
        presence_methods.ODMAP_SENTENCE if presence_text and result.rasters else "",
    ]
    return presence_methods.join_sentences(sentences)
