"""The descriptions of the algorithms, which the installer writes and the plugin reads."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

SCHEMA_FILENAME = "algorithms.json"

Widget = Literal[
    "boolean",
    "integer",
    "number",
    "choice",
    "text",
    "words",
    "lines",
    "field",
    "crs",
    "extent",
    "point",
    "table",
    "vector",
    "polygons",
    "raster",
    "predictors",
    "layer",
    "file",
    "directory",
    "output_file",
    "output_raster",
    "output_directory",
]
"""How a value is entered. "words" and "lines" are texts that hold several values."""


@dataclass(frozen=True)
class ParameterSchema:
    """A parameter of an algorithm.

    Attributes
    ----------
    choices : list of str
        The values of a choice. For a text, the values that the dialog offers.
    flag : str or None
        The option that takes the values. The values of parameters with one flag are joined.
    position : int or None
        The index of the positional argument that takes the values.
    is_repeatable : bool
        Whether each value has its own flag, instead of all being joined by commas.
    parent : str or None
        For a field, the identifier of the parameter that supplies its table.
    alternative : str or None
        The identifier of another parameter. Exactly one of the two must be set.
    prefix : str
        Precedes the value in the template of a derived predictor, unless the value is unset.
    """

    identifier: str
    label: str
    widget: Widget
    help: str = ""
    default: Any = None
    choices: list[str] = field(default_factory=list)
    minimum: float | None = None
    maximum: float | None = None
    is_required: bool = False
    is_advanced: bool = False
    is_multiple: bool = False
    is_repeatable: bool = False
    flag: str | None = None
    position: int | None = None
    parent: str | None = None
    file_filter: str = ""
    alternative: str | None = None
    prefix: str = ""


@dataclass(frozen=True)
class PredictorTemplate:
    """Format strings of derived predictors, whose fields are the identifiers of parameters.

    Each combination of the parameters' values gives one predictor.

    Attributes
    ----------
    source : str
        The layer source. A layer is replaced by its file.
    name : str
        The predictor's name, or empty for geoml's default. A layer is replaced by its name.
    """

    source: str
    name: str = ""


@dataclass(frozen=True)
class AlgorithmSchema:
    """An algorithm.

    Attributes
    ----------
    command : list of str
        The words of the geoml command, such as ``["rings", "growth"]``.
    help : str
        Plain text, with a blank line between paragraphs.
    output_files : dict
        The path of each named output, relative to the output directory.
    """

    name: str
    title: str
    group: str
    help: str
    command: list[str]
    parameters: list[ParameterSchema]
    templates: list[PredictorTemplate] = field(default_factory=list)
    output_files: dict[str, str] = field(default_factory=dict)


def read_algorithm_schemas() -> list[AlgorithmSchema]:
    """Return the algorithms that ``geoml qgis install`` recorded."""
    records = json.loads(Path(__file__).with_name(SCHEMA_FILENAME).read_bytes())
    for record in records:
        record["parameters"] = [ParameterSchema(**item) for item in record["parameters"]]
        record["templates"] = [PredictorTemplate(**item) for item in record["templates"]]
    return [AlgorithmSchema(**record) for record in records]
