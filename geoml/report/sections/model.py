"""The report sections on the predictors, the fitted model and the training samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from geoml.errors import format_list
from geoml.fitted.model import Model
from geoml.report.components.blocks import (
    DetailsBlock,
    FigureBlock,
    ReportBlock,
    Section,
    TableBlock,
    TextBlock,
)
from geoml.report.components.formatting import format_label_with_units
from geoml.report.figures.predictors import MAX_BAR_COUNT, plot_importance, plot_response_curves
from geoml.report.figures.tree import plot_tree
from geoml.report.figures.variogram import plot_variogram
from geoml.report.text.model import (
    create_predictor_table,
    create_summary_blocks,
    describe_model_type,
    format_model_params,
)
from geoml.report.text.out_of_fold import describe_dropped_samples, get_class_names
from geoml.samples.training_data import TrainingData
from geoml.validation.inspection.collinearity import compute_collinearity
from geoml.validation.inspection.response_curves import compute_response_curves

_MAX_CURVE_COUNT = 6


def create_model_sections(
    model: Model,
    data: TrainingData,
    importance: pd.DataFrame | None = None,
) -> list[Section]:
    """Create the sections "Predictors" and "Model".

    Parameters
    ----------
    model : Model
        The fitted model.
    data : TrainingData
        Its training samples, over which the response curves are averaged.
    importance : pandas.DataFrame, optional
        `Validation.importance`, most important predictor first. It orders the response curves.

    Returns
    -------
    list of Section
        The importance, response curves and predictor tables, then the tree or equation.
    """
    description = f"The model is {describe_model_type(model)}"
    if params := format_model_params(model):
        description += f", with {params}"
    model_blocks: list[ReportBlock] = [TextBlock(f"{description}.")]
    if tree := model.summary.get("tree"):
        model_blocks.append(plot_tree(tree, model.target))
    if "variogram" in model.summary:
        caption = (
            "How the residuals that are kriged differ with distance. Larger dots have more pairs."
        )
        model_blocks.append(FigureBlock(plot_variogram(model), caption))
    model_section = Section("Model", model_blocks + create_summary_blocks(model))
    if not model.predictors:
        return [model_section]
    return [_create_predictor_section(model, data, importance), model_section]


def _create_predictor_section(
    model: Model, data: TrainingData, importance: pd.DataFrame | None
) -> Section:
    """Create the section of the importance, the response curves and the predictor tables."""
    predictor_blocks: list[ReportBlock] = []
    names = model.predictor_names
    tables = [TableBlock(create_predictor_table(model))]
    if importance is not None:
        names = list(importance["predictor"])
        if len(names) > 1:
            predictor_blocks.append(_create_importance_figure(importance))
        tables.append(TableBlock(importance, "Importance, from the rise in held-out error"))
    predictor_blocks.append(_create_response_figure(model, data, names))
    if len(names) > 1:
        collinearity = compute_collinearity(data).replace("", None).dropna(axis=1, how="all")
        caption = "Collinearity. Predictors with a VIF above 10 stand in for each other."
        tables.append(TableBlock(collinearity, caption))
    predictor_blocks.append(DetailsBlock("The predictors in tables", tables))
    return Section("Predictors", predictor_blocks)


def _create_importance_figure(importance: pd.DataFrame) -> FigureBlock:
    """Return the captioned bar chart of permutation importance."""
    caption = "How much worse held-out samples are predicted when a predictor is shuffled."
    if len(importance) > MAX_BAR_COUNT:
        bar_count = int(np.clip((importance["importance"] > 0).sum(), 2, MAX_BAR_COUNT))
        caption += f" The first {bar_count} of {len(importance)} are shown."
        importance = importance.head(bar_count)
    return FigureBlock(plot_importance(importance), caption)


def _create_response_figure(model: Model, data: TrainingData, names: Sequence[str]) -> FigureBlock:
    """Return the captioned response curves of the first predictors in `names`."""
    caption = "The mean prediction as one predictor changes and the others stay as sampled."
    if model.target.task != "classification":
        caption += " Shading spans the middle 80% of the samples."
    if len(names) > _MAX_CURVE_COUNT:
        caption += f" The first {_MAX_CURVE_COUNT} of {len(names)} predictors are shown."
    names = names[:_MAX_CURVE_COUNT]
    curves = compute_response_curves(model, data, names=names)
    probability_label = "Suitability" if data.has_background else "Probability"
    return FigureBlock(plot_response_curves(curves, model, names, probability_label), caption)


def create_samples_section(
    data: TrainingData, *, extra_blocks: Sequence[ReportBlock] = ()
) -> Section:
    """Create the section "Samples".

    Parameters
    ----------
    data : TrainingData
        The training samples.
    extra_blocks : sequence of ReportBlock, optional
        Appended to the section.

    Returns
    -------
    Section
        The sample count, the distribution of the target, and the dropped rows by reason.
    """
    target = data.target
    blocks: list[ReportBlock] = [TextBlock(describe_dropped_samples(data))]
    if target.task == "regression":
        values = [*np.quantile(data.y, [0, 0.5, 1]), data.y.mean(), data.y.std(ddof=1)]
        table = pd.DataFrame([values], columns=["minimum", "median", "maximum", "mean", "SD"])
        blocks.append(TableBlock(table, format_label_with_units(target.name, target.units)))
    else:
        names = get_class_names(data)
        counts = np.bincount(data.y.astype(int), minlength=len(names))
        items = (f"{name} {count:,}" for name, count in zip(names, counts, strict=True))
        blocks.append(TextBlock(f"Samples by {target.name}: {format_list(items, 60)}."))
    dropped = data.dropped
    if len(dropped):
        reason_rows = [
            (reason, len(rows), format_list(rows.index + 1, 30))
            for reason, rows in dropped.groupby(dropped, sort=False)
        ]
        table = pd.DataFrame(reason_rows, columns=["reason", "samples", "rows"])
        blocks.append(TableBlock(table, "Dropped samples. Row 1 is the first row of data."))
    return Section("Samples", [*blocks, *extra_blocks])
