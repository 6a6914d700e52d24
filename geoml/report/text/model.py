"""Describe a fitted model, from its metadata and `Model.summary`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from geoml.core.variables import Target
from geoml.fitted.model import Model
from geoml.models.registry import MODELS
from geoml.report.components.blocks import (
    CodeBlock,
    DetailsBlock,
    FigureBlock,
    ListBlock,
    ReportBlock,
    TableBlock,
    TextBlock,
)
from geoml.report.components.formatting import (
    format_count,
    format_label_with_units,
    format_number,
    format_percent,
    format_table,
)
from geoml.report.text.scores import get_score_title
from geoml.validation.scoring.metrics import HEADLINE_METRICS

TreeSummaryNode = Mapping[str, Any]
"""A node of ``Model.summary["tree"]``, with "n", "value", "condition", "equation", "children"."""

_MAX_TREE_LINE_COUNT = 400
_HIDDEN_PARAM_SUFFIXES = ("random_state", "n_jobs")
_ABBREVIATIONS = {
    "aic": "AIC",
    "bic": "BIC",
    "brier": "Brier",
    "mse": "MSE",
    "oob": "out-of-bag",
    "r2": "R²",
    "rmse": "RMSE",
    "sd": "SD",
    "se": "SE",
}


def format_model(model: Model) -> str:
    """Describe a model for a terminal.

    Parameters
    ----------
    model : Model
        The fitted model.

    Returns
    -------
    str
        Its target, predictors and scores, and its coefficients or tree.
    """
    return format_blocks([*create_overview_blocks(model), *create_summary_blocks(model)])


def format_blocks(blocks: Sequence[ReportBlock]) -> str:
    """Format report blocks for a terminal.

    Parameters
    ----------
    blocks : sequence of ReportBlock
        The content. Figures are omitted.

    Returns
    -------
    str
        The blocks, separated by blank lines.
    """
    paragraphs = []
    for block in blocks:
        match block:
            case TextBlock(text) | CodeBlock(text):
                paragraphs.append(text)
            case ListBlock(items):
                paragraphs.append("\n".join(f"- {item}" for item in items))
            case TableBlock(frame, caption, digits, has_uniform_decimals):
                table = format_table(frame, digits, has_uniform_decimals=has_uniform_decimals)
                paragraphs.append(f"{caption}\n{table}".strip("\n"))
            case DetailsBlock(title, nested_blocks):
                paragraphs.append(f"{title}\n{format_blocks(nested_blocks)}")
            case FigureBlock():
                continue
    return "\n\n".join(paragraphs)


def describe_model_type(model: Model) -> str:
    """Return a model's label with its description, such as "forest (a random forest)".

    Parameters
    ----------
    model : Model
        The fitted model. If its summary has no "description", as in a file of format version 1,
        its label is looked up as a registry key.

    Returns
    -------
    str
        The label alone if the model is not built in.
    """
    spec = MODELS.get(model.name)
    description = model.summary.get("description", spec and spec.description)
    return f"{model.name} ({description})" if description else model.name


def format_model_limits(model: Model) -> str:
    """Format the limits of the predictions, such as "at least 0", or return "" without any."""
    limits = zip(("at least", "at most"), model.summary.get("range", ()), strict=False)
    return " and ".join(f"{relation} {limit:g}" for relation, limit in limits if limit is not None)


def format_model_params(model: Model) -> str:
    """Format the estimator's parameters as "key=value" items.

    Seeds and thread counts are omitted, as is the target's transform, which is stated separately.
    """
    return ", ".join(
        f"{key}={value}"
        for key, value in model.params.items()
        if value is not None
        and not key.endswith(_HIDDEN_PARAM_SUFFIXES)
        and (key, value) != ("kind", model.transform)
    )


def create_overview_blocks(model: Model) -> list[ReportBlock]:
    """Describe a model's target, parameters, predictors and scores.

    Parameters
    ----------
    model : Model
        The fitted model.

    Returns
    -------
    list of ReportBlock
        A list of metadata, the predictor table and, for a validated model, the score table.
    """
    target = model.target
    items = [
        f"Model: {describe_model_type(model)}",
        f"Target: {format_label_with_units(target.name, target.units)}, {target.task}",
    ]
    if target.task == "classification":
        items.append(f"Classes: {', '.join(target.classes)}")
    if model.transform:
        items.append(f"Transform: {model.transform}, undone in predictions")
    if limits := format_model_limits(model):
        items.append(f"Range: predictions and intervals are {limits}")
    if params := format_model_params(model):
        items.append(f"Settings: {params}")
    items.append(f"Fitted to {format_count(model.sample_count, 'sample')} with seed {model.seed}")
    if model.threshold is not None:
        items.append(f"Present from a probability of {format_number(model.threshold)}")
    blocks: list[ReportBlock] = [ListBlock(items)]
    if model.predictors:
        blocks.append(TableBlock(create_predictor_table(model), "Predictors"))
    score_rows = [
        (get_score_title(metric), model.scores[metric])
        for metric in (*HEADLINE_METRICS[target.task], "r2_log", "r2_sqrt")
        if metric in model.scores
    ]
    if score_rows:
        table = pd.DataFrame(score_rows, columns=["score", "value"])
        blocks.append(TableBlock(table, f"On held-out samples. {model.validation}".strip()))
    return blocks


def create_predictor_table(model: Model) -> pd.DataFrame:
    """Return each predictor's kind, units, training range or classes, and expression."""
    rows = []
    for predictor in model.predictors:
        values = ", ".join(predictor.classes)
        if predictor.quantiles:
            values = f"{predictor.quantiles[0]:.5g} to {predictor.quantiles[-1]:.5g}"
        rows.append((predictor.name, predictor.kind, predictor.units, values, predictor.recipe))
    table = pd.DataFrame(rows, columns=["name", "kind", "units", "sampled values", "made by"])
    return table.dropna(axis=1, how="all")


def create_summary_blocks(model: Model) -> list[ReportBlock]:
    """Return blocks for the equation, coefficients, tables and tree in `model.summary`."""
    summary = model.summary
    target = model.target
    blocks: list[ReportBlock] = []
    if model.transform and {"equation", "coefficients", "tree"} & set(summary):
        blocks.append(TextBlock(f"Values below are those of {model.transform}({target.name})."))
    blocks += map(TextBlock, summary.get("notes", ()))
    if equation := summary.get("equation"):
        blocks.append(CodeBlock(equation))
    if coefficients := summary.get("coefficients"):
        table = _create_summary_table(coefficients, target)
        blocks.append(TableBlock(table, "Coefficients", digits=4))
    for title, rows in summary.get("tables", {}).items():
        caption = title[:1].upper() + title[1:]
        blocks.append(TableBlock(_create_summary_table(rows, target), caption))
    if statistics := summary.get("statistics"):
        names = [_format_summary_key(key) for key in statistics]
        values = pd.Series(list(statistics.values()), dtype=object)
        blocks.append(TableBlock(pd.DataFrame({"statistic": names, "value": values}), digits=4))
    if tree := summary.get("tree"):
        blocks.append(DetailsBlock("The tree as text", [CodeBlock(format_tree(tree, target))]))
    if expression := summary.get("expression"):
        blocks.append(DetailsBlock("For the QGIS raster calculator", [CodeBlock(expression)]))
    return blocks


def _format_summary_key(key: str) -> str:
    """Format a key such as "oob_rmse" as a heading such as "out-of-bag RMSE"."""
    return " ".join(_ABBREVIATIONS.get(token, token) for token in key.replace("_", " ").split())


def _create_summary_table(rows: Sequence[Mapping[str, Any]], target: Target) -> pd.DataFrame:
    """Convert summary rows to a table, with class names in place of class indices."""
    table = pd.DataFrame(rows).dropna(axis=1, how="all")
    if target.task == "classification" and "class" in table and table["class"].dtype.kind == "i":
        table["class"] = [target.classes[index] for index in table["class"]]
    leading_columns = ["class"] if "class" in table and "term" in table else []
    table = table[[*leading_columns, *table.columns.drop(leading_columns)]]
    return table.rename(columns=_format_summary_key)


def iterate_tree_nodes(
    node: TreeSummaryNode, depth: int = 0
) -> Iterator[tuple[TreeSummaryNode, int]]:
    """Yield `node` and its descendants in preorder, each with its depth."""
    yield node, depth
    for child in node.get("children") or ():
        yield from iterate_tree_nodes(child, depth + 1)


def format_node_value(node: TreeSummaryNode, target: Target, *, is_compact: bool = False) -> str:
    """Format a node's sample count and prediction. `is_compact` abbreviates it for a figure."""
    value = node["value"]
    count_text = f"n = {node['n']:,.0f}"
    if target.task == "classification":
        class_name = target.classes[value.index(max(value))]
        return f"{count_text}, class {class_name} ({format_percent(max(value))})"
    if target.task == "presence":
        probability = value[-1] if isinstance(value, list) else value
        return f"{count_text}, {'p' if is_compact else 'probability'} {probability:.2f}"
    return f"{count_text}, mean {format_number(value, 3 if is_compact else 4)}"


def format_tree(tree: TreeSummaryNode, target: Target) -> str:
    """Format a tree as one indented line per node, omitting the deep levels of a large tree."""
    nodes = list(iterate_tree_nodes(tree))
    depths = sorted(depth for _, depth in nodes)
    if len(nodes) <= _MAX_TREE_LINE_COUNT:
        max_depth = depths[-1]
    else:
        max_depth = max(1, depths[_MAX_TREE_LINE_COUNT] - 1)
    lines = [
        "|   " * depth
        + f"{node.get('condition') or 'all samples'}: {format_node_value(node, target)}"
        + (f"; {node['equation']}" if node.get("equation") else "")
        for node, depth in nodes
        if depth <= max_depth
    ]
    if len(lines) < len(nodes):
        lines.append(f"Not shown: {format_count(len(nodes) - len(lines), 'deeper node')}.")
    return "\n".join(lines)
