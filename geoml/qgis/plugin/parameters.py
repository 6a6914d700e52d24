"""Processing parameters from their schemas. Enum members are scoped, as Qt6 requires."""

from __future__ import annotations

import html

from qgis.core import (
    QgsProcessing,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterCrs,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterMapLayer,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterPoint,
    QgsProcessingParameterRasterDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
)

from .schema import ParameterSchema

_MAX_CHECKBOX_COUNT = 12
_SOURCE_TYPES = {
    "table": QgsProcessing.SourceType.TypeVector,
    "vector": QgsProcessing.SourceType.TypeVectorAnyGeometry,
    "polygons": QgsProcessing.SourceType.TypeVectorPolygon,
    "raster": QgsProcessing.SourceType.TypeRaster,
    "predictors": QgsProcessing.SourceType.TypeRaster,
    "file": QgsProcessing.SourceType.TypeFile,
}
_PARAMETER_TYPES = {
    "boolean": QgsProcessingParameterBoolean,
    "crs": QgsProcessingParameterCrs,
    "extent": QgsProcessingParameterExtent,
    "point": QgsProcessingParameterPoint,
    "raster": QgsProcessingParameterRasterLayer,
    "output_raster": QgsProcessingParameterRasterDestination,
    "output_directory": QgsProcessingParameterFolderDestination,
}


def create_parameter(schema: ParameterSchema) -> QgsProcessingParameterDefinition:
    """Return the Processing parameter that `schema` describes."""
    parameter = _create_typed_parameter(schema)
    parameter.setDefaultValue(schema.default)
    parameter.setHelp(html.escape(schema.help, quote=False))
    flags = QgsProcessingParameterDefinition.Flag
    if not schema.is_required and schema.default is None:
        parameter.setFlags(parameter.flags() | flags.FlagOptional)
    if schema.is_advanced:
        parameter.setFlags(parameter.flags() | flags.FlagAdvanced)
    return parameter


def _create_typed_parameter(schema: ParameterSchema) -> QgsProcessingParameterDefinition:
    """Return a parameter of the class that has the widget of `schema`."""
    names, widget = (schema.identifier, schema.label), schema.widget
    if schema.is_multiple and widget in _SOURCE_TYPES:
        return QgsProcessingParameterMultipleLayers(
            *names, _SOURCE_TYPES[widget], optional=not schema.is_required
        )
    if widget in _PARAMETER_TYPES:
        return _PARAMETER_TYPES[widget](*names)
    if widget in ("table", "vector", "polygons"):
        return QgsProcessingParameterFeatureSource(*names, [_SOURCE_TYPES[widget]])
    if widget == "layer":
        types = [_SOURCE_TYPES["raster"], _SOURCE_TYPES["polygons"]]
        return QgsProcessingParameterMapLayer(*names, types=types)
    if widget == "field":
        return QgsProcessingParameterField(
            *names, parentLayerParameterName=schema.parent, allowMultiple=schema.is_multiple
        )
    if widget == "choice":
        return _create_enum_parameter(schema)
    if widget == "file":
        return QgsProcessingParameterFile(*names, fileFilter=schema.file_filter)
    if widget == "directory":
        return QgsProcessingParameterFile(*names, QgsProcessingParameterFile.Behavior.Folder)
    if widget == "output_file":
        return QgsProcessingParameterFileDestination(
            *names, schema.file_filter, createByDefault=schema.is_required
        )
    if widget in ("integer", "number"):
        return _create_number_parameter(schema)
    parameter = QgsProcessingParameterString(*names, multiLine=widget == "lines")
    if schema.choices:
        parameter.setMetadata({"widget_wrapper": {"value_hints": schema.choices}})
    return parameter


def _create_enum_parameter(schema: ParameterSchema) -> QgsProcessingParameterEnum:
    """Return a choice. Several values are indices: QGIS's widget cannot list them as strings."""
    parameter = QgsProcessingParameterEnum(schema.identifier, schema.label, schema.choices)
    parameter.setAllowMultiple(schema.is_multiple)
    parameter.setUsesStaticStrings(not schema.is_multiple)
    if schema.is_multiple and len(schema.choices) <= _MAX_CHECKBOX_COUNT:
        parameter.setMetadata({"widget_wrapper": {"useCheckBoxes": True, "columns": 4}})
    return parameter


def _create_number_parameter(schema: ParameterSchema) -> QgsProcessingParameterNumber:
    types = QgsProcessingParameterNumber.Type
    number_type = types.Integer if schema.widget == "integer" else types.Double
    parameter = QgsProcessingParameterNumber(schema.identifier, schema.label, number_type)
    if schema.minimum is not None:
        parameter.setMinimum(schema.minimum)
    if schema.maximum is not None:
        parameter.setMaximum(schema.maximum)
    return parameter
