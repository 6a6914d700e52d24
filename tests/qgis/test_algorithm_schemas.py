import re
from dataclasses import dataclass, replace

import pytest

from geoml.config.base import Options, get_option_specs, option
from geoml.config.converters import Boolean, Choice, Integer
from geoml.config.source_syntax import BIOCLIM_FUNCTIONS
from geoml.config.values.files import TABLE
from geoml.layers.derived.arithmetic import OPERATIONS
from geoml.layers.derived.registry import LAYER_FUNCTIONS
from geoml.qgis.algorithm_schemas import create_algorithm_schemas
from geoml.qgis.derived_predictors import DERIVATIONS
from geoml_cli.declarations import list_analysis_commands
from geoml_cli.main import build_app

COMMANDS = {command.name: command for command in list_analysis_commands()}
SCHEMAS = {schema.name: schema for schema in create_algorithm_schemas(list(COMMANDS.values()))}


def test_every_command_has_an_algorithm():
    app = build_app()
    names = {command.name for command in app.registered_commands}
    for group in app.registered_groups:
        commands = group.typer_instance.registered_commands
        names |= {f"{group.name}_{item.name or item.callback.__name__}" for item in commands}
    assert names - set(SCHEMAS) == {"qgis_install"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_a_parameter(name):
    flags = {parameter.flag for parameter in SCHEMAS[name.replace(" ", "_")].parameters}
    assert {"--" + key.replace("_", "-") for key in COMMANDS[name].options} <= flags


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_parameters_are_distinct_and_fields_have_a_table(schema):
    widgets = {parameter.identifier: parameter.widget for parameter in schema.parameters}
    assert len(widgets) == len(schema.parameters)
    assert len({parameter.label for parameter in schema.parameters}) == len(widgets)
    assert not set(widgets) & set(schema.output_files)
    for parameter in schema.parameters:
        if parameter.widget == "field":
            assert widgets[parameter.parent] in ("table", "vector", "polygons")


def test_map_and_predict_keep_their_released_parameters():
    shared = {"LAYERS": "predictors", "EXTRA": "words"}
    released = {
        "map": {
            "SAMPLES": "table",
            "TARGET": "field",
            "MODEL": "choice",
            "OUTPUT": "output_directory",
        },
        "predict": {"MODEL": "file", "OUTPUT": "output_raster"},
    }
    for name, expected in released.items():
        parameters = SCHEMAS[name].parameters
        assert {**shared, **expected}.items() <= {
            p.identifier: p.widget for p in parameters
        }.items()
        assert {p.identifier for p in parameters if p.is_required} <= set(expected)


def test_new_command_needs_no_layout():
    @dataclass(frozen=True, kw_only=True)
    class NewOptions(Options):
        window_years: int = option(3, Integer(1, 9), "Years.")
        side: str = option("left", Choice("left", "right"), "Side.")
        robust: bool = option(False, Boolean(), "Robust.")
        ages: str | None = option(None, TABLE, "Ages.")

    options = dict(get_option_specs(NewOptions))
    command = replace(COMMANDS["rings read"], name="rings smooth", options=options)
    schema = create_algorithm_schemas([command, COMMANDS["stack"]])[0]
    assert (schema.name, schema.title, schema.group) == ("rings_smooth", "Smooth", "Tree rings")
    assert {
        "File": "file",
        "Output file": "output_file",
        "Window years": "integer",
        "Side": "choice",
        "Robust": "boolean",
        "Ages": "table",
    }.items() <= {item.label: item.widget for item in schema.parameters}.items()


def test_every_layer_function_has_a_dialog():
    functions = set()
    for derivation in DERIVATIONS.values():
        functions.update(re.findall(r"(\w+)\(", derivation.template.source))
        for parameter in derivation.parameters:
            if f"{{{parameter.identifier}}}(" in derivation.template.source:
                functions.update(choice.removesuffix("_mean") for choice in parameter.choices)
    # Arithmetic is QGIS's raster calculator, and bioclim gives all of bio1 to bio19.
    assert functions == set(LAYER_FUNCTIONS) - {*OPERATIONS, *BIOCLIM_FUNCTIONS}
