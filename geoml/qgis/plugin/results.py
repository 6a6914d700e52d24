"""Loading of a run's files into the current project, as one styled group."""

from __future__ import annotations

import zipfile
from pathlib import Path

import qgis.utils
from qgis.core import (
    QgsDateTimeRange,
    QgsInterval,
    QgsLayerDefinition,
    QgsLayerTreeGroup,
    QgsMapLayer,
    QgsPathResolver,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProject,
    QgsRasterLayer,
    QgsReadWriteContext,
    QgsTemporalNavigationObject,
    QgsUnitTypes,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QDateTime, Qt
from qgis.PyQt.QtXml import QDomDocument

from .sources import ORIGINAL_NAME_PROPERTY

_OUTPUT_PROPERTY = "geoml/output"
_RASTER_SUFFIXES = (".tif", ".tiff")
_LAYER_SUFFIXES = (*_RASTER_SUFFIXES, ".gpkg", ".csv")

# QGIS owns the C++ half of a post-processor, and calls it only while its Python half exists.
_pending_loaders: set[_GroupLoader] = set()


def read_modification_times(output: Path) -> dict[Path, int]:
    """Return the time of each file in the directory `output`, or named after the file `output`."""
    directory, prefix = (output, "") if output.is_dir() else (output.parent, output.stem)
    files = sorted(directory.iterdir()) if directory.is_dir() else []
    return {file: file.stat().st_mtime_ns for file in files if file.name.startswith(prefix)}


def schedule_loading(
    output: Path, files: list[Path], title: str, context: QgsProcessingContext
) -> None:
    """Make QGIS load the `files` of `output` as the group `title` when the algorithm completes."""
    layer_files = [file for file in files if file.suffix.lower() in _LAYER_SUFFIXES]
    if not layer_files or not context.project():
        return
    layer_files.sort(key=lambda file: (file != output, _LAYER_SUFFIXES.index(file.suffix.lower())))
    project_file = next((file for file in files if file.suffix == ".qgz"), None)
    loader = _GroupLoader(output, layer_files, project_file, title)
    _pending_loaders.add(loader)
    # QGIS calls a post-processor in the main thread, but only for a layer that it has loaded.
    placeholder = QgsVectorLayer("None", title, "memory")
    context.temporaryLayerStore().addMapLayer(placeholder)
    details = QgsProcessingContext.LayerDetails(title, context.project(), "OUTPUT")
    context.addLayerToLoadOnCompletion(placeholder.id(), details)
    context.layerToLoadOnCompletionDetails(placeholder.id()).setPostProcessor(loader)


def remove_result_group(project: QgsProject, output: Path) -> None:
    """Remove the layers that an earlier run loaded from `output`, and their group."""
    layers = project.mapLayers().values()
    project.removeMapLayers([layer.id() for layer in layers if _is_from(layer, output)])
    root = project.layerTreeRoot()
    for group in root.findGroups():
        if _is_from(group, output) and not any(node.layer() for node in group.findLayers()):
            root.removeChildNode(group)


def _is_from(item: QgsMapLayer | QgsLayerTreeGroup, output: Path) -> bool:
    return item.customProperty(_OUTPUT_PROPERTY) == str(output)


class _GroupLoader(QgsProcessingLayerPostProcessorInterface):
    """Replaces a placeholder layer by the layers of the run's project, or else of its files."""

    def __init__(
        self, output: Path, layer_files: list[Path], project_file: Path | None, title: str
    ) -> None:
        super().__init__()
        self._output = output
        self._layer_files = layer_files
        self._project_file = project_file
        self._title = title

    def postProcessLayer(
        self, layer: QgsMapLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        _pending_loaders.discard(self)
        project = context.project()
        project.removeMapLayer(layer.id())
        remove_result_group(project, self._output)
        group = project.layerTreeRoot().insertGroup(0, self._title)
        group.setCustomProperty(_OUTPUT_PROPERTY, str(self._output))
        if self._project_file:
            _import_project(self._project_file, project, group, feedback)
        else:
            for index, file in enumerate(self._layer_files):
                new_layer = project.addMapLayer(_open_layer(file, self._title), False)
                if new_layer:
                    group.addLayer(new_layer).setItemVisibilityChecked(index == 0)
        for node in group.findLayers():
            node.layer().setCustomProperty(_OUTPUT_PROPERTY, str(self._output))
            node.layer().setCustomProperty(ORIGINAL_NAME_PROPERTY, node.layer().name())
        _enable_temporal_controller([node.layer() for node in group.findLayers()])


def _enable_temporal_controller(layers: list[QgsMapLayer]) -> None:
    """Step through the years of the rasters in `layers`, which otherwise are all drawn at once."""
    years = [
        layer.temporalProperties().fixedTemporalRange().begin().date().year()
        for layer in layers
        if isinstance(layer, QgsRasterLayer) and layer.temporalProperties().isActive()
    ]
    if not years or qgis.utils.iface is None:
        return
    first, last = (
        QDateTime.fromString(text, Qt.DateFormat.ISODate)
        for text in (f"{min(years):04}-01-01T00:00:00Z", f"{max(years):04}-12-31T23:59:59Z")
    )
    controller = qgis.utils.iface.mapCanvas().temporalController()
    controller.setNavigationMode(QgsTemporalNavigationObject.NavigationMode.Animated)
    controller.setTemporalExtents(QgsDateTimeRange(first, last))
    controller.setFrameDuration(QgsInterval(1, QgsUnitTypes.TemporalUnit.TemporalYears))
    controller.setCurrentFrameNumber(0)


def _import_project(
    file: Path, project: QgsProject, group: QgsLayerTreeGroup, feedback: QgsProcessingFeedback
) -> None:
    """Add the layer tree of the project `file` to `group`, with new layer identifiers."""
    document = QDomDocument()
    with zipfile.ZipFile(file) as archive:
        document.setContent(archive.read(f"{file.stem}.qgs"))
    context = QgsReadWriteContext()
    context.setPathResolver(QgsPathResolver(str(file)))
    context.setProjectTranslator(project)
    is_loaded, message = QgsLayerDefinition.loadLayerDefinition(document, project, group, context)
    if not is_loaded:
        feedback.reportError(f"The layers of {file} could not be loaded: {message}")


def _open_layer(file: Path, title: str) -> QgsMapLayer:
    """Open `file` with its default style. A raster of one band is named after the band."""
    name = file.stem.replace("OUTPUT", title)  # the stem of a temporary output
    if file.suffix.lower() not in _RASTER_SUFFIXES:
        return QgsVectorLayer(str(file), name, "ogr")
    layer = QgsRasterLayer(str(file), name, "gdal")
    if layer.bandCount() == 1:
        layer.setName(layer.bandName(1).partition(": ")[2] or name)
    return layer
