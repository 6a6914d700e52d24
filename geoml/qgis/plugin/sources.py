"""From QGIS layers to the layer sources of geoml's command line."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsFeatureIterator,
    QgsMapLayer,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsVectorFileWriter,
    QgsVectorLayer,
)

ORIGINAL_NAME_PROPERTY = "geoml/original_name"
"""The custom property that holds the name under which the plugin loaded a layer."""

_SINGLE_LAYER_SUFFIXES = (".shp", ".geojson", ".fgb", ".csv", ".tsv")
_MULTI_LAYER_SUFFIXES = (".gpkg", ".xlsx", ".ods")
_NETCDF_VARIABLE = re.compile(r'(?i)NETCDF:"(.+)":/?([^:]+)')


@dataclass(frozen=True)
class LayerFile:
    """The file of a layer.

    Attributes
    ----------
    path : str
        An absolute path, or an address that GDAL resolves.
    member : str or None
        The layer, worksheet or variable in the file.
    """

    path: str
    member: str | None = None

    def format(self, *, is_quoted: bool = False) -> str:
        """Return the source. Quotes protect a path from the syntax of functions and fields."""
        quote = ('"' if "'" in self.path else "'") if is_quoted else ""
        return f"{quote}{self.path}{quote}" + (f":{self.member}" if self.member else "")


def locate_raster(layer: QgsRasterLayer) -> LayerFile:
    """Return the file of a raster layer, or raise if geoml would not read what QGIS displays."""
    if layer.providerType() != "gdal":
        raise QgsProcessingException(f"{layer.name()} is not a raster file. Export it first.")
    if layer.dataProvider().crs() != layer.crs():
        raise QgsProcessingException(
            f"{layer.name()} has a CRS in this project that its file lacks. Export it first."
        )
    match = _NETCDF_VARIABLE.fullmatch(layer.source())
    path, variable = match.groups() if match else (layer.source(), None)
    return LayerFile(make_absolute(path), variable)


def make_absolute(path: str) -> str:
    """Return an existing path as absolute. An address or a glob is unchanged."""
    return str(Path(path).absolute()) if os.path.exists(path) else path  # noqa: PTH110


def locate_vector(layer: QgsVectorLayer) -> LayerFile | None:
    """Return the file of a vector layer, or None if the layer must be exported."""
    provider = layer.dataProvider()
    if (
        layer.providerType() != "ogr"
        or layer.subsetString()
        or layer.isModified()
        or layer.fields().names() != provider.fields().names()  # joined or virtual fields
        or layer.crs() != provider.crs()
    ):
        return None
    registry = QgsProviderRegistry.instance()
    uri = registry.decodeUri("ogr", layer.source())
    path = Path(uri["path"]).absolute()
    if not path.is_file() or any(map(uri.get, ("vsiPrefix", "geometryType", "openOptions"))):
        return None
    if path.suffix.lower() in _SINGLE_LAYER_SUFFIXES:
        return LayerFile(str(path))
    if path.suffix.lower() not in _MULTI_LAYER_SUFFIXES:
        return None
    member = uri.get("layerName")
    if not member:
        sublayers = registry.providerMetadata("ogr").querySublayers(str(path))
        names = {sublayer.layerNumber(): sublayer.name() for sublayer in sublayers}
        member = names.get(uri.get("layerId") or 0)
    # The source syntax cannot quote a member's name.
    is_plain_name = member and re.fullmatch(r"\w[\w .-]*", member)
    return LayerFile(str(path), member) if is_plain_name else None


def export_features(
    layer: QgsVectorLayer, features: QgsFeatureIterator, context: QgsProcessingContext
) -> LayerFile:
    """Write `features` of `layer` to a temporary file, which messages call by the layer's name."""
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName = "GPKG" if layer.isSpatial() else "CSV"
    options.fileEncoding = "UTF-8"
    if layer.isSpatial():
        # By default a field named "fid" is the primary key, and its repeated values are rejected.
        options.layerOptions = ["FID=geoml_row_id"]
        options.layerName = "features"
    stem = re.sub(r"\W+", "_", get_source_name(layer))[:50]
    path = QgsProcessingUtils.generateTempFilename(
        f"{stem or 'layer'}.{options.driverName.lower()}"
    )
    writer = QgsVectorFileWriter.create(
        path, layer.fields(), layer.wkbType(), layer.crs(), context.transformContext(), options
    )
    if writer.errorMessage() or not all(writer.addFeature(feature) for feature in features):
        raise QgsProcessingException(f"{layer.name()} cannot be exported: {writer.errorMessage()}")
    del writer  # closes the file
    return LayerFile(path, "features" if layer.isSpatial() else None)


def format_predictor(layer: QgsRasterLayer) -> str:
    """Return the source of a raster, prefixed with ``NAME=`` if the user renamed its layer."""
    file = locate_raster(layer)
    path = Path(file.path)
    default_names = (
        *(path.name, path.stem, path.name.partition(".")[0]),
        layer.customProperty(ORIGINAL_NAME_PROPERTY),
    )
    name = get_source_name(layer)
    is_renamed = layer.name() not in default_names and name != file.member
    if is_renamed and path.exists() and layer.bandCount() == 1:
        return prepend_name(name, file.format(is_quoted=bool(file.member)))
    return file.format(is_quoted=bool(file.member))


def get_source_name(layer: QgsMapLayer) -> str:
    """Return the name of a layer, without the "FILE — " that QGIS puts before a sublayer's."""
    match = _NETCDF_VARIABLE.fullmatch(layer.source())
    if match and Path(match[1]).stem in layer.name():
        return match[2]
    return layer.name().rpartition(" — ")[2]


def prepend_name(name: str, source: str) -> str:
    """Return ``NAME=SOURCE``, without the characters of `name` that the syntax would interpret."""
    name = re.sub(r" *[=/\\:()\[\]?*<>!]+", "_", name).strip("_").lstrip("- ")
    return f"{name}={source}" if name else source
