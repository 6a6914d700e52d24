"""A Processing script that runs many algorithms in one ``qgis_process``, to save its start-up time.

Each line of input is a JSON request: the name of a function of this module, and its keywords.
A line of output that starts with "REPLY " is the function's result. One that starts with
"COMMAND " asks the test to run geoml in its own process, and to answer with the error or null.
"""

import json
import sys
import traceback
from unittest import mock

from processing.gui.Postprocessing import handleAlgorithmResults
from qgis.core import (
    QgsApplication,
    QgsLayerTree,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingParameterRasterDestination,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)


class Feedback(QgsProcessingFeedback):
    """Records errors, and cancels the run at the first message that equals `cancel_message`."""

    def __init__(self, cancel_message=None):
        super().__init__()
        self.errors, self.cancel_message = [], cancel_message

    def reportError(self, error, fatalError=False):
        self.errors.append(error)

    def pushInfo(self, message):
        if message == self.cancel_message:
            self.cancel()


def send_message(kind, content):
    print(f"\n{kind} {json.dumps(content, default=str)}", file=sys.__stdout__, flush=True)


def delegate_command(arguments, working_directory, feedback):
    send_message("COMMAND", arguments)
    return json.loads(sys.stdin.readline())


def describe_tree(node):
    if QgsLayerTree.isGroup(node):
        return {"name": node.name(), "children": [describe_tree(item) for item in node.children()]}
    layer = node.layer()
    renderer = layer.renderer()
    return {
        "name": node.name(),
        "is_valid": layer.isValid(),
        "is_visible": node.isVisible(),
        "renderer": renderer.type() if renderer else None,
        "is_temporal": layer.temporalProperties().isActive(),
    }


def clear_project():
    QgsProject.instance().clear()


def add_layer(source, name, provider, subset=None, selected_ids=()):
    """Add a layer to the project, and return its identifier."""
    layer = (QgsRasterLayer if provider == "gdal" else QgsVectorLayer)(source, name, provider)
    assert layer.isValid(), source
    if subset:
        layer.setSubsetString(subset)
    if selected_ids:
        layer.selectByIds(selected_ids)
    return QgsProject.instance().addMapLayer(layer).id()


def convert_choices_to_indices(algorithm, values):
    for name, value in values.items():
        parameter = algorithm.parameterDefinition(name)
        if parameter.type() == "enum" and parameter.allowMultiple():
            values[name] = [parameter.options().index(choice) for choice in value]


def run_algorithm(name, values, selected=None, platform=sys.platform):
    """Run an algorithm and load its results, as its dialog does."""
    project = QgsProject.instance()
    algorithm = QgsApplication.processingRegistry().createAlgorithmById(f"geoml:{name}")
    context, feedback = QgsProcessingContext(), Feedback()
    context.setProject(project)
    assert set(values) <= {parameter.name() for parameter in algorithm.parameterDefinitions()}
    convert_choices_to_indices(algorithm, values)
    if selected:
        values[selected] = QgsProcessingFeatureSourceDefinition(values[selected], True)
    if isinstance(algorithm.parameterDefinition("OUTPUT"), QgsProcessingParameterRasterDestination):
        values["OUTPUT"] = QgsProcessingOutputLayerDefinition(values["OUTPUT"], project)
    is_valid, message = algorithm.checkParameterValues(values, context)
    assert is_valid, message
    with (
        mock.patch("geoml_processing.algorithms.run_geoml", delegate_command),
        mock.patch("geoml_processing.algorithms.sys", mock.Mock(platform=platform)),
    ):
        outputs, is_successful = algorithm.run(values, context, feedback)
    if is_successful:
        handleAlgorithmResults(algorithm, context, feedback, parameters=outputs)
    return {
        "outputs": outputs,
        "error": "\n".join(feedback.errors),
        "tree": describe_tree(project.layerTreeRoot())["children"],
        "layer_count": project.count(),
        "layer_ids": [node.layerId() for node in project.layerTreeRoot().findLayers()],
    }


def read_dialog_arguments(name, values):
    """Return the command-line arguments for an algorithm's widgets, with `values` entered."""
    from geoml_processing.arguments import ArgumentBuilder
    from qgis.gui import QgsGui, QgsProcessingGui

    algorithm = QgsApplication.processingRegistry().createAlgorithmById(f"geoml:{name}")
    convert_choices_to_indices(algorithm, values)
    context = QgsProcessingContext()
    context.setProject(QgsProject.instance())
    for parameter in algorithm.parameterDefinitions():
        wrapper = QgsGui.processingGuiRegistry().createParameterWidgetWrapper(
            parameter, QgsProcessingGui.WidgetType.Standard
        )
        widget = wrapper.createWrappedWidget(context)
        if is_set := parameter.name() in values:
            wrapper.setParameterValue(values[parameter.name()], context)
        value = values[parameter.name()] = wrapper.parameterValue()
        assert not is_set or parameter.checkValueIsAcceptable(value, context), parameter.name()
        widget.deleteLater()
    return ArgumentBuilder(algorithm, algorithm._schema, values, context).build_arguments()


def cancel_command(command, cancel_message):
    """Run `command` in place of geoml, cancel it when it prints a message, and return the error."""
    from geoml_processing import process

    settings = {"command": command, "environment": {}}
    with mock.patch.object(process, "json", mock.Mock(loads=lambda content: settings)):
        return process.run_geoml([], "", Feedback(cancel_message))


class Driver(QgsProcessingAlgorithm):
    def name(self):
        return "driver"

    def displayName(self):
        return "driver"

    def createInstance(self):
        return Driver()

    def initAlgorithm(self, configuration=None):
        pass

    def processAlgorithm(self, values, context, feedback):
        while line := sys.stdin.readline():
            request = json.loads(line)
            try:
                send_message("REPLY", globals()[request.pop("function")](**request))
            except Exception:
                send_message("FAILURE", traceback.format_exc())
        return {}
