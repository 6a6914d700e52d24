"""Describing a model, a layer or a table: ``geoml info``."""

import os
from typing import Any

import pandas as pd

from geoml.config.groups.encoding import use_encoding
from geoml.fitted.archive import is_model_file
from geoml.fitted.model import Model, load_model
from geoml.io.tables.reader import is_table, read_table
from geoml.layers.loading.describe import describe_layer, describe_predictor
from geoml.report.components.formatting import format_table
from geoml.report.text.model import format_model
from geoml.utils.filesystem import PathLike


def info(source: PathLike, *, encoding: str | None = None) -> dict[str, Any]:
    """Describe a file as geoml reads it.

    Parameters
    ----------
    source : path
        A model file, a layer source or a table.
    encoding : str, optional
        The encoding of a table that is not Unicode, such as cp1251.

    Returns
    -------
    dict
        What ``geoml info --json`` prints.
    """
    with use_encoding(encoding):
        return describe_file(source)[1]


def describe_file(source: PathLike) -> tuple[str, dict[str, Any]]:
    """Return the description of a model, layer or table, as text and as a dict."""
    if is_model_file(source):
        model = load_model(source)
        return format_model(model), {"kind": "model", **describe_model(model)}
    if is_table(source):
        description = _describe_table(read_table(source))
    else:
        description = describe_layer(os.fspath(source))
    lines = [_format_entry(key, value) for key, value in description.items() if value is not None]
    return "\n".join(lines), description


def describe_model(model: Model) -> dict[str, Any]:
    """Return a model's metadata, without its arrays, under the keys of the ``--json`` output."""
    return {
        "model": model.name,
        "target": model.target.name,
        "task": model.target.task,
        "units": model.target.units,
        "classes": model.target.classes,
        "predictors": [describe_predictor(predictor) for predictor in model.predictors],
        "samples": model.sample_count,
        "params": model.params,
        "transform": model.transform,
        "seed": model.seed,
        "validation": model.validation,
        "scores": model.scores,
        "threshold": model.threshold,
        "applicable_up_to": model.max_dissimilarity,
        "interval_level": model.interval_level,
        **model.summary,
    }


def _describe_table(table: pd.DataFrame) -> dict[str, Any]:
    columns = [_describe_column(values) for _, values in table.items()]
    return {"kind": "table", "rows": len(table), "columns": columns}


def _describe_column(values: pd.Series) -> dict[str, Any]:
    valid_values = values.dropna()
    is_numeric = values.dtype.kind in "iuf"
    other_content = "geometry" if values.dtype.name == "geometry" else "text"
    description = {
        "column": values.name,
        "holds": "numbers" if is_numeric else other_content,
        "missing": len(values) - len(valid_values),
        "distinct": valid_values.nunique(),
    }
    if is_numeric and len(valid_values):
        description |= {"min": float(valid_values.min()), "max": float(valid_values.max())}
    return description


def _format_float(value: float) -> str:
    """Format `value` with at most six significant digits, or all of its integer digits."""
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:z.6g}"


def _format_entry(key: str, value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        table = pd.DataFrame(value).dropna(axis=1, how="all")
        # Each row has its own scale, so the floats are formatted separately, without padding.
        floats = table.select_dtypes("float").map(_format_float, na_action="ignore")
        return f"\n{format_table(table.assign(**floats))}"
    if isinstance(value, list | tuple):
        value = ", ".join(
            f"{item:.10g}" if isinstance(item, float) else str(item) for item in value
        )
    return f"{key.replace('_', ' ').capitalize()}: {value}"
