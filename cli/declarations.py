"""The declarations of all commands, for a front end that is generated from them."""

from collections.abc import Iterator
from typing import Any, get_type_hints

import typer.main

from geoml.config.base import get_option_specs
from geoml.qgis.algorithm_schemas import ArgumentDeclaration, CommandDeclaration
from geoml_cli.main import build_app

_CONSOLE_SWITCHES = ("as_json", "quiet")


def list_analysis_commands() -> list[CommandDeclaration]:
    """Return every command except those of ``geoml qgis``."""
    commands = vars(typer.main.get_command(build_app()))["commands"]
    return [
        declaration
        for name, command in commands.items()
        if name != "qgis"
        for declaration in _describe_commands(name, command)
    ]


def _describe_commands(name: str, command: Any) -> Iterator[CommandDeclaration]:
    """Yield the declaration of a Typer command, or those of a group's subcommands."""
    if subcommands := getattr(command, "commands", None):
        for subcommand_name, subcommand in subcommands.items():
            yield from _describe_commands(f"{name} {subcommand_name}", subcommand)
        return
    options = dict(get_option_specs(command.callback.option_group))
    annotations = get_type_hints(command.callback)
    arguments = [
        ArgumentDeclaration(
            name=parameter.name,
            help=parameter.help or "",
            flag=parameter.opts[0] if parameter.param_type_name == "option" else None,
            metavar=parameter.metavar,
            is_integer=annotations[parameter.name] is int,
            is_required=parameter.required,
            is_variadic=parameter.nargs == -1,
        )
        for parameter in command.params
        if parameter.name not in (*options, *_CONSOLE_SWITCHES)
    ]
    description = command.help.partition("Example:")[0].strip()
    yield CommandDeclaration(name=name, help=description, arguments=arguments, options=options)
