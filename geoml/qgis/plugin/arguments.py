"""From the values of an algorithm's parameters to the arguments of its command.

The arguments reach geoml as a list, with no shell. A value that is unset, or equals its default,
adds no argument.
"""

from __future__ import annotations

import itertools
import shlex
import string
from typing import Any, NamedTuple

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsFeatureRequest,
    QgsMapLayer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeatureSourceDefinition,
    QgsRasterLayer,
)

from .schema import AlgorithmSchema, ParameterSchema, PredictorTemplate
from .sources import (
    LayerFile,
    export_features,
    format_predictor,
    get_source_name,
    locate_raster,
    locate_vector,
    make_absolute,
    prepend_name,
)

_LAYER_WIDGETS = ("table", "vector", "polygons", "raster", "layer")


class _TemplateValue(NamedTuple):
    """What replaces a field in the source, and in the name, of a `PredictorTemplate`."""

    source: str
    name: str


class ArgumentBuilder:
    """Reads the input parameters of one run. It must be used in the thread that owns the layers."""

    def __init__(
        self,
        algorithm: QgsProcessingAlgorithm,
        schema: AlgorithmSchema,
        values: dict[str, Any],
        context: QgsProcessingContext,
    ) -> None:
        self._algorithm = algorithm
        self._templates = schema.templates
        self._parameters = {parameter.identifier: parameter for parameter in schema.parameters}
        self._values = values
        self._context = context

    def build_arguments(self) -> list[str]:
        """Return the positional arguments and the options, except those of outputs."""
        inputs = [item for item in self._parameters.values() if "output" not in item.widget]
        arguments = []
        positional = (item for item in inputs if item.position is not None)
        for parameter in sorted(positional, key=lambda item: item.position or 0):
            other = self._parameters.get(parameter.alternative or "")
            if other and self._is_set(other) == self._is_set(parameter):
                raise QgsProcessingException(f'Set one of "{parameter.label}" and "{other.label}".')
            arguments += self._read_texts(parameter)
        for template in self._templates:
            arguments += self._expand_template(template)
        for flag in dict.fromkeys(item.flag for item in inputs if item.flag):
            arguments += self._format_option(flag, [item for item in inputs if item.flag == flag])
        return arguments

    def read_extra_arguments(self) -> list[str]:
        """Return the arguments that the user typed as on the command line."""
        return self._read_texts(self._parameters["EXTRA"])

    def _call(self, method: str, parameter: ParameterSchema, *arguments: Any) -> Any:
        """Return the result of the algorithm's ``parameterAs<method>``."""
        read = getattr(self._algorithm, f"parameterAs{method}")
        return read(self._values, parameter.identifier, self._context, *arguments)

    def _format_option(self, flag: str, parameters: list[ParameterSchema]) -> list[str]:
        """Return the arguments for the values of the `parameters` that share `flag`."""
        first = parameters[0]
        if first.widget == "boolean":
            is_enabled = self._call("Boolean", first)
            if is_enabled == first.default:
                return []
            return [flag if is_enabled else f"--no-{flag[2:]}"]
        texts = list(dict.fromkeys(text for item in parameters for text in self._read_texts(item)))
        if not texts or (texts == _format_default(first) and not first.is_required):
            return []
        return [f"{flag}={text}" for text in (texts if first.is_repeatable else [",".join(texts)])]

    def _read_texts(self, parameter: ParameterSchema) -> list[str]:
        """Return the values of `parameter` in geoml's syntax. The list is empty if it is unset."""
        widget = parameter.widget
        if not self._is_set(parameter):
            return _format_default(parameter)
        if widget == "predictors":
            return [format_predictor(layer) for layer in self._call("LayerList", parameter)]
        if widget in _LAYER_WIDGETS:
            # The reader of tables takes a path literally, and the reader of layers parses it.
            return [
                file.format(is_quoted=widget != "table" and bool(file.member))
                for _, file in self._read_layers(parameter)
            ]
        if widget in ("file", "directory"):
            is_list = parameter.is_multiple
            paths = (
                self._call("FileList", parameter) if is_list else [self._call("File", parameter)]
            )
            return [make_absolute(path) for path in paths if path]
        if widget == "field":
            if parameter.is_multiple:
                return self._call("Fields", parameter)
        elif widget == "choice" and parameter.is_multiple:
            return [parameter.choices[index] for index in self._call("Enums", parameter)]
        elif widget in ("integer", "number"):
            return [
                _format_scalar(self._call("Int" if widget == "integer" else "Double", parameter))
            ]
        elif widget == "crs":
            return _format_crs(self._call("Crs", parameter))
        elif widget == "extent":
            box = self._call("Extent", parameter, self._find_grid_crs(parameter))
            return [f"{box.xMinimum()},{box.yMinimum()},{box.xMaximum()},{box.yMaximum()}"]
        elif widget == "point":
            crs = self._call("Crs", self._parameters["CRS"]) if "CRS" in self._parameters else None
            is_geographic = crs is None or not crs.isValid()
            crs = QgsCoordinateReferenceSystem("EPSG:4326") if is_geographic else crs
            point = self._call("Point", parameter, crs)
            return [f"{point.x():.8f},{point.y():.8f}"]
        text = self._call("String", parameter)
        if widget == "words":
            return _split_words(text)
        return [line for line in (text.splitlines() if widget == "lines" else [text]) if line]

    def _is_set(self, parameter: ParameterSchema) -> bool:
        value: Any = self._values.get(parameter.identifier)
        is_null = getattr(value, "isNull", lambda: False)()
        return not (value is None or is_null or (isinstance(value, (str, list)) and not value))

    def _read_layers(self, parameter: ParameterSchema) -> list[tuple[QgsMapLayer, LayerFile]]:
        """Return the layers of `parameter` with their files, exporting those that have none."""
        if not self._is_set(parameter):
            return []
        if parameter.is_multiple:
            return [(layer, self._locate(layer)) for layer in self._call("LayerList", parameter)]
        value = self._values[parameter.identifier]
        is_definition = isinstance(value, QgsProcessingFeatureSourceDefinition)
        values = {parameter.identifier: value.source if is_definition else value}
        method = {"raster": "RasterLayer", "layer": "Layer"}.get(parameter.widget, "VectorLayer")
        read = getattr(self._algorithm, f"parameterAs{method}")
        layer = read(values, parameter.identifier, self._context)
        if layer is None:
            raise QgsProcessingException(f'The layer of "{parameter.label}" cannot be opened.')
        if is_definition:
            # It may have a selection, a feature limit or a filter.
            source = self._call("Source", parameter)
            flag = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks  # geoml repairs
            features = source.getFeatures(QgsFeatureRequest(), flag)
            return [(layer, export_features(layer, features, self._context))]
        return [(layer, self._locate(layer))]

    def _locate(self, layer: QgsMapLayer) -> LayerFile:
        """Return the file of `layer`, or of a temporary copy."""
        if isinstance(layer, QgsRasterLayer):
            return locate_raster(layer)
        return locate_vector(layer) or export_features(layer, layer.getFeatures(), self._context)

    def _find_grid_crs(self, extent: ParameterSchema) -> QgsCoordinateReferenceSystem:
        """Return the CRS of the output grid, to which the value of `extent` is transformed."""
        predictors = [
            item
            for item in self._parameters.values()
            if item.widget in ("raster", "predictors", "file") and self._is_set(item)
            if not item.flag and (item.widget != "file" or item.is_multiple)
        ]
        like = self._parameters["LIKE"]
        # The CRS of a file is unknown, and is represented by the invalid CRS.
        systems = [
            layer.crs() if layer else QgsCoordinateReferenceSystem()
            for item in ([like] if self._is_set(like) else predictors)
            for layer in ([None] if item.widget == "file" else self._call("LayerList", item))
        ]
        if systems and systems[0].isValid() and all(crs == systems[0] for crs in systems):
            return systems[0]
        if self._call("ExtentCrs", extent).isValid():
            raise QgsProcessingException(
                f'"{extent.label}" needs the CRS of the grid, and the predictors are not raster '
                f'layers in one CRS. Also choose a raster as "{like.label}".'
            )
        return QgsCoordinateReferenceSystem()

    def _expand_template(self, template: PredictorTemplate) -> list[str]:
        """Return a derived predictor for each combination of the values of the parameters."""
        fields = dict.fromkeys(item[1] for item in string.Formatter().parse(template.source))
        parameters = [self._parameters[identifier] for identifier in fields if identifier]
        chosen = [item for item in parameters if self._is_set(item)]
        if not chosen:
            return []
        alternatives = []
        for parameter in parameters:
            values = self._read_template_values(parameter)
            if not values and not parameter.prefix:
                raise QgsProcessingException(
                    f'"{chosen[0].label}" is set, but "{parameter.label}" is not.'
                )
            alternatives.append(values or [_TemplateValue("", "")])
        identifiers = [parameter.identifier for parameter in parameters]
        sources = []
        for combination in itertools.product(*alternatives):
            pairs = list(zip(identifiers, combination))  # noqa: B905
            source = template.source.format_map({key: value.source for key, value in pairs})
            name = template.name.format_map({key: value.name for key, value in pairs})
            sources.append(prepend_name(name, source))
        return sources

    def _read_template_values(self, parameter: ParameterSchema) -> list[_TemplateValue]:
        if parameter.widget not in _LAYER_WIDGETS:
            texts = self._read_texts(parameter)
            return [_TemplateValue(parameter.prefix + text, text) for text in texts]
        return [
            _TemplateValue(parameter.prefix + file.format(is_quoted=True), get_source_name(layer))
            for layer, file in self._read_layers(parameter)
        ]


def _format_default(parameter: ParameterSchema) -> list[str]:
    return [] if parameter.default is None else [_format_scalar(parameter.default)]


def _format_scalar(value: object) -> str:
    """Return a value as text. A whole number has no decimals, whatever its type."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _format_crs(crs: QgsCoordinateReferenceSystem) -> list[str]:
    """Return the code or the WKT of a valid `crs`. The code of a custom CRS is private to QGIS."""
    if not crs.isValid():
        return []
    return [crs.authid() if crs.authid().startswith("EPSG:") else crs.toWkt()]


def _split_words(text: str) -> list[str]:
    """Split `text` as a shell does, but preserve the backslashes of Windows paths."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.escape = ""
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:
        raise QgsProcessingException(f"A quote is not closed in: {text}") from None
