"""QGIS renderers for the sample points and the zones."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from geoml.core.band import Role
from geoml.io.styles.colors import (
    CORRECT_COLOR,
    INCORRECT_COLOR,
    MAX_COLORED_FOLD_COUNT,
    PRESENCE_COLOR,
    UNTESTED_COLOR,
    create_ramp_from_values,
    get_class_colors,
    parse_hex_color,
)
from geoml.io.styles.qml import create_xml_element
from geoml.report.components.formatting import format_label_with_units
from geoml.report.text.out_of_fold import get_class_names
from geoml.samples.training_data import TrainingData

_Categories = Mapping[Any, tuple[str, str]]
"""The color and the label of each field value."""


def create_sample_styles(results: pd.DataFrame, data: TrainingData) -> dict[str, Element]:
    """Return the renderers of an out-of-fold table by style name, with the default first."""
    target = data.target
    size_mm = float(np.clip(10.5 / len(results) ** 0.25, 0.9, 2.6))
    available = results.dropna(axis=1, how="all")
    styles = {}
    if "residual" in available:
        units = target.units if target.task == "regression" else None
        name = f"{format_label_with_units('Residual', units)}, predicted minus observed"
        styles[name] = create_graduated_renderer(
            "residual", available["residual"], "diverging", size_mm
        )
    if "correct" in available:
        categories = {1: (CORRECT_COLOR, "right"), 0: (INCORRECT_COLOR, "wrong")}
        styles["Predicted right or wrong"] = _create_categorized_renderer(
            "correct", _add_untested_category(categories, available["correct"]), size_mm
        )
    if "fold" in available and (count := int(available["fold"].max())) <= MAX_COLORED_FOLD_COUNT:
        colors = enumerate(get_class_colors(count), 1)
        categories = {fold: (color, f"fold {fold}") for fold, color in colors}
        styles["Fold"] = _create_categorized_renderer(
            "fold", _add_untested_category(categories, available["fold"]), size_mm
        )
    name = format_label_with_units(f"Observed {target.name}", target.units)
    observed_style = {name: _create_observed_renderer(results["observed"], data, size_mm)}
    return observed_style | styles if data.has_background else styles | observed_style


def create_zone_renderer(values: pd.Series) -> Element:
    """Return a renderer that fills polygons by the numeric or text field ``values.name``."""
    field = str(values.name)
    if values.dtype.kind == "f" and values.nunique() > 1:
        return create_graduated_renderer(field, values.dropna(), "value", None)
    labels = sorted(values.dropna().unique())
    pairs = zip(labels, get_class_colors(len(labels)), strict=True)
    categories = {label: (color, str(label)) for label, color in pairs}
    return _create_categorized_renderer(field, categories, None)


def _create_observed_renderer(observed: pd.Series, data: TrainingData, size_mm: float) -> Element:
    """Return the renderer of the target's observed values."""
    target = data.target
    if target.task == "regression":
        return create_graduated_renderer("observed", observed, "value", size_mm)
    categories: _Categories
    if target.task == "presence":
        absent_label, present_label = get_class_names(data)
        categories = {1: (PRESENCE_COLOR, present_label), 0: (CORRECT_COLOR, absent_label)}
    else:
        pairs = zip(get_class_colors(len(target.classes)), target.classes, strict=True)
        categories = {label: (color, label) for color, label in pairs}
    return _create_categorized_renderer("observed", categories, size_mm)


def _add_untested_category(categories: _Categories, column: pd.Series) -> _Categories:
    """Append a category for the missing values of `column`, if it has any."""
    if not column.isna().any():
        return categories
    # In QGIS, the category with an empty value matches everything that no other category matches.
    return {**categories, "": (UNTESTED_COLOR, "not held out")}


def create_graduated_renderer(
    field: str, values: ArrayLike, role: Role, size_mm: float | None
) -> Element:
    """Return a renderer with seven intervals of a numeric field.

    Parameters
    ----------
    field : str
    values : array-like of shape (feature_count,)
        The field's values, which set the intervals unless `role` is "correlation".
    role : Role
        Selects the color ramp.
    size_mm : float or None
        The diameter of the markers, or None for polygons.

    Returns
    -------
    Element
    """
    ramp = create_ramp_from_values(values, role)
    colors = [ramp.colors[index] for index in (0, 1, 3, 4, 5, 7, 8)]
    if role == "diverging":
        # The breaks are multiples of the mean absolute value, rounded to one significant digit.
        unit = float(f"{np.nanmean(np.abs(np.asarray(values, float))) or 1:.1g}")
        breaks = unit * np.array([-2, -1, -0.5, 0.5, 1, 2])
    elif role == "correlation":
        breaks = np.array([-0.6, -0.4, -0.2, 0.2, 0.4, 0.6])
    else:
        decimals = 1 - int(np.floor(np.log10((ramp.high - ramp.low) / 7)))
        breaks = np.linspace(ramp.low, ramp.high, 8)[1:-1].round(decimals)
    texts = [f"{value:z.10g}" for value in breaks]
    inner_labels = [f"{lower} to {upper}" for lower, upper in pairwise(texts)]
    labels = [f"below {texts[0]}", *inner_labels, f"above {texts[-1]}"]
    intervals = pairwise([min(ramp.minimum, breaks[0]), *breaks, max(ramp.maximum, breaks[-1])])
    ranges = (
        create_xml_element(
            "range", lower=lower, upper=upper, label=label, symbol=index, render="true"
        )
        for index, ((lower, upper), label) in enumerate(zip(intervals, labels, strict=True))
    )
    children = create_xml_element("ranges", *ranges), _create_symbols(colors, size_mm)
    return create_xml_element("renderer-v2", *children, type="graduatedSymbol", attr=field)


def _create_categorized_renderer(
    field: str, categories: _Categories, size_mm: float | None
) -> Element:
    """Return a renderer with one symbol per value of `field`."""
    elements = (
        create_xml_element("category", value=value, label=label, symbol=index, render="true")
        for index, (value, (_, label)) in enumerate(categories.items())
    )
    symbols = _create_symbols([color for color, _ in categories.values()], size_mm)
    children = create_xml_element("categories", *elements), symbols
    return create_xml_element("renderer-v2", *children, type="categorizedSymbol", attr=field)


def _create_symbols(colors: Sequence[str], size_mm: float | None) -> Element:
    """Return a ``symbols`` element with a circle for each color, or a fill without `size_mm`."""
    symbols = create_xml_element("symbols")
    for index, color in enumerate(colors):
        properties = {
            "color": ",".join(map(str, parse_hex_color(color))),
            "outline_color": "35,35,35,255",
            "outline_style": "solid" if size_mm and size_mm > 1 else "no",
        }
        if size_mm:
            properties |= {
                "name": "circle",
                "size": f"{size_mm:.2f}",
                "outline_width": f"{size_mm / 14:.2f}",
            }
        options = (
            create_xml_element("Option", name=name, type="QString", value=value)
            for name, value in properties.items()
        )
        layer = create_xml_element("layer", create_xml_element("Option", *options, type="Map"))
        layer.set("class", "SimpleMarker" if size_mm else "SimpleFill")
        symbol_type = "marker" if size_mm else "fill"
        symbols.append(create_xml_element("symbol", layer, type=symbol_type, name=index))
    return symbols
