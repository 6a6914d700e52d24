"""The Processing algorithms, generated from the declarations of commands and options."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from geoml.config.base import OptionSpec
from geoml.config.converters import COLUMN, Choice, ListOf, Number
from geoml.config.values.files import (
    OutputFileConverter,
    ScenarioConverter,
    SourceConverter,
    TableConverter,
)
from geoml.config.values.modeling import ModelConverter, ModelsConverter, ParamsConverter
from geoml.config.values.sampling import CrsConverter
from geoml.config.values.sizes import BoundsConverter
from geoml.models.registry import BASELINE_MODEL, MODELS
from geoml.qgis.derived_predictors import DERIVATIONS, INLINE_DERIVATIONS, Derivation
from geoml.qgis.dialog_layouts import (
    CSV_FILTER,
    DERIVED_GROUP,
    FILE_FILTERS,
    GROUPS_BY_COMMAND,
    LAYOUTS,
    SUGGESTED_VALUES,
    TABLE_PREDICTION_OPTIONS,
    WIDGETS,
    DialogLayout,
)
from geoml.qgis.labels import LABELS
from geoml.qgis.plugin.schema import AlgorithmSchema, ParameterSchema, Widget

_WIDGETS_BY_CONVERTER: dict[type, Widget] = {
    TableConverter: "table",
    SourceConverter: "layer",
    ScenarioConverter: "predictors",
    OutputFileConverter: "output_file",
    CrsConverter: "crs",
    BoundsConverter: "extent",
    ParamsConverter: "words",
    ModelConverter: "choice",
    ModelsConverter: "choice",
}
_EXTRA = ParameterSchema(
    "EXTRA",
    "Further layers and options",
    "words",
    "As on the command line, such as --folds group:site. They override the dialog. Put quotes "
    "around an argument with a space. Relative paths start from the project's directory.",
    is_advanced=True,
)
_LOAD_RESULTS = ParameterSchema(
    "LOAD_RESULTS", "Add the results to the project", "boolean", default=True, is_advanced=True
)


@dataclass(frozen=True, kw_only=True)
class ArgumentDeclaration:
    """A positional argument of a command, or an option that belongs to no option group.

    Attributes
    ----------
    flag : str or None
        None for a positional argument.
    metavar : str or None
        The placeholder in command-line help, such as "COL" or "DIR".
    """

    name: str
    help: str
    flag: str | None
    metavar: str | None
    is_integer: bool
    is_required: bool
    is_variadic: bool


@dataclass(frozen=True, kw_only=True)
class CommandDeclaration:
    """A command. `name` has a space before a subcommand, as in "rings growth"."""

    name: str
    help: str
    arguments: Sequence[ArgumentDeclaration]
    options: dict[str, OptionSpec]


def create_algorithm_schemas(commands: Sequence[CommandDeclaration]) -> list[AlgorithmSchema]:
    """Describe an algorithm for each command, and for each family of derived predictors.

    Parameters
    ----------
    commands : sequence of CommandDeclaration
        They must include ``stack``, which computes the derived predictors.

    Returns
    -------
    list of AlgorithmSchema
    """
    schemas = {command.name: _create_command_schema(command) for command in commands}
    derived_schemas = [
        _create_derivation_schema(name, derivation, schemas["stack"])
        for name, derivation in DERIVATIONS.items()
    ]
    table_schemas = [
        _create_table_prediction_schema(item) for item in commands if item.name == "predict"
    ]
    return [*schemas.values(), *table_schemas, *derived_schemas]


def _create_table_prediction_schema(predict: CommandDeclaration) -> AlgorithmSchema:
    """Return the second algorithm of ``predict``, whose input and output are tables."""
    model, layers, output = predict.arguments
    table = replace(
        layers, name="samples", help="It has a field for each predictor.", is_variadic=False
    )
    variant = replace(
        predict,
        name="predict table",
        help="Apply a saved model to the rows of a table or the features of a layer.",
        arguments=[model, table, output],
        options={name: predict.options[name] for name in TABLE_PREDICTION_OPTIONS},
    )
    return replace(_create_command_schema(variant), command=["predict"])


def _create_command_schema(command: CommandDeclaration) -> AlgorithmSchema:
    words = command.name.split()
    layout = LAYOUTS.get(command.name) or DialogLayout(
        words[-1].capitalize(), GROUPS_BY_COMMAND.get(words[0], "Other")
    )
    parameters = _create_argument_parameters(command, layout)
    options = {name: _create_option(name, spec, layout) for name, spec in command.options.items()}
    has_predictors = any(argument.name == "layers" for argument in command.arguments)
    derivations = INLINE_DERIVATIONS if has_predictors else []
    parameters += [parameter for derivation in derivations for parameter in derivation.parameters]
    for name in layout.main_options.split():
        parameters.append(replace(options.pop(name), is_advanced=False))
    parameters += sorted(options.values(), key=lambda parameter: parameter.label.casefold())
    parameters.append(_EXTRA)
    output = next((item.widget for item in parameters if item.identifier == "OUTPUT"), None)
    if output in ("output_file", "output_directory"):
        parameters.append(_LOAD_RESULTS)
    report = {"REPORT": "report.html"} if output == "output_directory" else {}
    return AlgorithmSchema(
        name="_".join(words),
        title=layout.title,
        group=layout.group,
        help=f"{layout.help or command.help}\n\n{layout.note}".strip(),
        command=words,
        parameters=parameters,
        templates=[derivation.template for derivation in derivations],
        output_files={**layout.output_files, **report},
    )


def _create_derivation_schema(
    name: str, derivation: Derivation, stack: AlgorithmSchema
) -> AlgorithmSchema:
    """Return the algorithm that stacks the predictors of `derivation`."""
    stack_parameters = {parameter.identifier: parameter for parameter in stack.parameters}
    parameters = [replace(item, is_required=not item.prefix) for item in derivation.parameters]
    parameters += [
        replace(stack_parameters[identifier], is_advanced=derivation.has_grid)
        for identifier in ("LIKE", "RESOLUTION")
    ]
    parameters += [stack_parameters[identifier] for identifier in ("BOUNDS", "MASK", "EXTRA")]
    parameters.append(replace(stack_parameters["OUTPUT"], widget="output_raster", help=""))
    grid_help = "" if derivation.has_grid else " Choose a raster for the grid, or a cell size."
    return replace(
        stack,
        name=f"derive_{name}",
        title=derivation.title,
        group=DERIVED_GROUP,
        help=f"{derivation.help}{grid_help}\n\nThe result can be a predictor in any algorithm.",
        parameters=parameters,
        templates=[derivation.template],
    )


def _get_label(name: str, layout: DialogLayout) -> str:
    return layout.labels.get(name) or LABELS.get(name) or name.replace("_", " ").capitalize()


def _create_argument_parameters(
    command: CommandDeclaration, layout: DialogLayout
) -> list[ParameterSchema]:
    """Return the parameters of a command's arguments. A field follows its table."""
    parameters: list[ParameterSchema] = []
    for index, argument in enumerate(command.arguments):
        parameter = _create_argument(argument, index, layout)
        if argument.name == "layers":
            parameters += _create_predictor_parameters(parameter, layout)
        elif argument.name in ("chronology", "chronologies"):
            file = replace(parameter, is_required=False, help="A .rwl, a .crn or a table by year.")
            label = "Or a directory of them, for many sites"
            directory = replace(file, identifier="SITE_DIRECTORY", label=label, widget="directory")
            parameters += [
                replace(file, alternative=directory.identifier),
                replace(directory, help=""),
            ]
        elif argument.name == "target" and not argument.is_required:
            target = replace(parameter, help="Leave it empty for records of one species.")
            parameters.insert(1, target)
            label = "More fields to map"
            more_targets = replace(target, identifier="MORE_TARGETS", label=label, help="")
            parameters.append(replace(more_targets, is_multiple=True, is_advanced=True))
        else:
            parameters.append(parameter)
    return parameters


def _create_argument(
    argument: ArgumentDeclaration, index: int, layout: DialogLayout
) -> ParameterSchema:
    name = argument.name
    parent = layout.field_tables.get(name, layout.table) if argument.metavar == "COL" else None
    widget: Widget
    if name == "output":
        widget = "output_directory" if argument.metavar == "DIR" else "output_file"
    elif argument.flag is None or argument.metavar == "FILE":
        widget = WIDGETS.get(name, "file")
    elif parent:
        widget = "field"
    else:
        widget = "integer" if argument.is_integer else "text"
    widget = layout.widgets.get(name, widget)
    parameter = ParameterSchema(
        name.upper(),
        _get_label(name, layout),
        widget,
        argument.help,
        default=layout.defaults.get(name),
        minimum=1 if widget == "integer" else None,
        is_required=argument.is_required,
        is_multiple=argument.is_variadic,
        flag=argument.flag,
        position=None if argument.flag else index,
        parent=parent and parent.upper(),
        file_filter=FILE_FILTERS.get(name, ""),
    )
    if not widget.startswith("output"):
        # The help of a list of files describes the source syntax, which the widget replaces.
        return replace(parameter, help="") if argument.is_variadic else parameter
    default_label = "Output directory" if widget == "output_directory" else "Output file"
    return replace(
        parameter,
        identifier="OUTPUT",
        label=layout.labels.get(name, default_label),
        help="",
        is_required=True,
        file_filter=layout.output_filter,
    )


def _create_predictor_parameters(
    layers: ParameterSchema, layout: DialogLayout
) -> list[ParameterSchema]:
    """Return a list of raster layers and a list of files for the argument `layers`."""
    layers = replace(layers, is_required=False)
    files = replace(
        layers,
        identifier="FILES",
        label=_get_label("files", layout),
        help="Every band or variable of these files is used.",
        is_advanced="files" not in layout.labels,
    )
    help = "A raster of one band that you rename in the Layers panel takes that name."
    return [files, replace(layers, widget="predictors", help=help)]


def _create_option(name: str, spec: OptionSpec, layout: DialogLayout) -> ParameterSchema:
    """Return the advanced parameter of an option."""
    converter = spec.converter
    is_list = isinstance(converter, ListOf | ModelsConverter) or converter.is_repeatable
    default = spec.default if isinstance(spec.default, str | int | float) else None
    parent = layout.field_tables.get(name, layout.table if converter == COLUMN else None)
    widget = "field" if parent else _select_widget(name, spec)
    attributes: dict[str, Any] = {}
    if isinstance(converter, Number):
        attributes = {"minimum": converter.minimum, "maximum": converter.maximum}
    elif isinstance(converter, Choice):
        attributes = {"choices": list(converter.choices)}
    elif widget == "choice":
        attributes = {
            "choices": [model for model in (*layout.models, *MODELS) if model != BASELINE_MODEL]
        }
    elif name in SUGGESTED_VALUES:
        attributes = {
            "choices": list(dict.fromkeys(filter(None, [default, *SUGGESTED_VALUES[name]])))
        }
    return ParameterSchema(
        name.upper(),
        _get_label(name, layout),
        layout.widgets.get(name, widget),
        spec.help,
        default,
        is_advanced=True,
        is_multiple=is_list,
        is_repeatable=converter.is_repeatable,
        flag="--" + name.replace("_", "-"),
        parent=parent and parent.upper(),
        file_filter=FILE_FILTERS.get(name, CSV_FILTER if widget == "output_file" else ""),
        **attributes,
    )


def _select_widget(name: str, spec: OptionSpec) -> Widget:
    """Return the widget for the converter of an option."""
    converter = spec.converter
    if isinstance(converter, ListOf) and converter.item_converter.kind == "file":
        return "file"
    if converter.kind == "file" and name in WIDGETS:
        return WIDGETS[name]
    if widget := _WIDGETS_BY_CONVERTER.get(type(converter)):
        return widget
    if spec.metavar == "LON,LAT":
        return "point"
    return "lines" if converter.is_repeatable else converter.kind
