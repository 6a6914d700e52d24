"""The Processing algorithm that runs a geoml command."""

from __future__ import annotations

import html
import re
import sys
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputFile,
    QgsProcessingOutputHtml,
    QgsProcessingOutputRasterLayer,
    QgsProcessingUtils,
)
from qgis.PyQt.QtCore import QThread

from .arguments import ArgumentBuilder
from .parameters import create_parameter
from .process import run_geoml
from .results import read_modification_times, remove_result_group, schedule_loading
from .schema import AlgorithmSchema, ParameterSchema

ParameterValues = dict[str, Any]

_OUTPUT_TYPES = {".html": QgsProcessingOutputHtml, ".tif": QgsProcessingOutputRasterLayer}


class CommandAlgorithm(QgsProcessingAlgorithm):
    """The algorithm that `schema` describes."""

    def __init__(self, schema: AlgorithmSchema) -> None:
        super().__init__()
        self._schema = schema
        self._arguments: list[str] = []
        self._extra_arguments: list[str] = []

    def createInstance(self) -> CommandAlgorithm:
        return CommandAlgorithm(self._schema)

    def name(self) -> str:
        return self._schema.name

    def displayName(self) -> str:
        return self._schema.title

    def group(self) -> str:
        return self._schema.group

    def groupId(self) -> str:
        return self._schema.group.lower().replace(" ", "_")

    def tags(self) -> list[str]:
        return self._schema.command

    def shortHelpString(self) -> str:
        paragraphs = [html.escape(text, quote=False) for text in self._schema.help.split("\n\n")]
        paragraphs += [
            f"<b>{html.escape(item.label, quote=False)}</b>: {html.escape(item.help, quote=False)}"
            for item in self._schema.parameters
            if item.help and not item.is_advanced
        ]
        return "".join(f"<p>{text}</p>" for text in paragraphs)

    def initAlgorithm(self, configuration: ParameterValues | None = None) -> None:
        for parameter in self._schema.parameters:
            self.addParameter(create_parameter(parameter))
        for identifier, filename in self._schema.output_files.items():
            output_type = _OUTPUT_TYPES.get(Path(filename).suffix, QgsProcessingOutputFile)
            self.addOutput(output_type(identifier, identifier.replace("_", " ").capitalize()))

    def prepareAlgorithm(
        self,
        values: ParameterValues,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> bool:
        builder = ArgumentBuilder(self, self._schema, values, context)
        self._arguments = builder.build_arguments()
        self._extra_arguments = builder.read_extra_arguments()
        project = context.project()
        # Windows cannot replace a file that a layer has open.
        if sys.platform == "win32" and project and project.thread() == QThread.currentThread():
            for parameter in self._list_outputs():
                if text := self.parameterAsString(values, parameter.identifier, context):
                    remove_result_group(project, Path(text).absolute())
        return True

    def processAlgorithm(
        self,
        values: ParameterValues,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> ParameterValues:
        arguments = [*self._schema.command, *self._arguments]
        paths = {}
        is_loading = self.parameterAsBoolean(values, "LOAD_RESULTS", context)
        for parameter in self._list_outputs():
            if parameter.widget == "output_raster":
                text = self.parameterAsOutputLayer(values, parameter.identifier, context)
                # This kind of parameter has its own checkbox for loading.
                layers_to_load = context.layersToLoadOnCompletion()
                is_loading = layers_to_load.pop(text, None) is not None
                if is_loading:
                    context.setLayersToLoadOnCompletion(layers_to_load)
            else:
                text = self.parameterAsFileOutput(values, parameter.identifier, context)
            if text:
                path = paths[parameter.identifier] = Path(text).absolute()
                arguments.append(f"{parameter.flag}={path}" if parameter.flag else str(path))
        output = paths.get("OUTPUT")
        times_before = read_modification_times(output) if output else {}
        # The extra arguments are last, so that they override the same options in the dialog.
        self._run_command([*arguments, *self._extra_arguments], context, feedback)
        if output:
            for identifier, filename in self._schema.output_files.items():
                if (output / filename).exists():
                    paths[identifier] = output / filename
            if is_loading:
                times = read_modification_times(output)
                files = [file for file, time in times.items() if time != times_before.get(file)]
                schedule_loading(
                    output, files, self._format_title(output, values, context), context
                )
        return {identifier: str(path) for identifier, path in paths.items()}

    def _list_outputs(self) -> list[ParameterSchema]:
        return [item for item in self._schema.parameters if item.widget.startswith("output")]

    def _run_command(
        self, arguments: list[str], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        """Run geoml. An error names the parameter of each option that its message mentions."""
        working_directory = context.project().homePath() if context.project() else ""
        message = run_geoml(arguments, working_directory, feedback)
        if message is None:
            return
        parameters = {item.flag: item for item in reversed(self._schema.parameters)}
        for flag in dict.fromkeys(re.findall(r"--[a-z][a-z0-9-]*", message)):
            if parameter := parameters.get(flag):
                section = ", under Advanced Parameters" if parameter.is_advanced else ""
                message += f'\n{flag} is "{parameter.label}"{section}.'
        raise QgsProcessingException(message)

    def _format_title(
        self, output: Path, values: ParameterValues, context: QgsProcessingContext
    ) -> str:
        """Return the name of the group of results: the title, and the target or the output."""
        is_temporary = Path(QgsProcessingUtils.tempFolder()) in output.parents
        subject = "" if is_temporary else output.stem
        if self.parameterDefinition("TARGET"):
            subject = subject or self.parameterAsString(values, "TARGET", context)
        return f"{self._schema.title}: {subject}" if subject else self._schema.title
