"""What all commands share: flags made from option groups, --quiet and --json."""

import contextlib
import dataclasses
import functools
import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from geoml.config.base import Options, OptionSpec, get_group_title, get_option_specs
from geoml.errors import use_front_end
from geoml.utils import messages

SamplesArgument = Annotated[
    Path, typer.Argument(help="A table or vector file.", show_default=False)
]
LayersArgument = Annotated[
    list[str] | None,
    typer.Argument(help="Files, globs, directories or name=SOURCE.", show_default=False),
]
TargetOption = Annotated[
    str | None,
    typer.Option(
        help="The column to predict, or many: A,B or a pattern like 'sp*'.", metavar="COL"
    ),
]
OutputFileOption = Annotated[
    Path, typer.Option("--output", "-o", help="File to write.", metavar="FILE")
]
OutputDirectoryOption = Annotated[
    Path, typer.Option("--output", "-o", help="Directory to write in.", metavar="DIR")
]

# The Python type and the default metavar of each kind of parameter that Typer converts.
_FLAG_TYPES: dict[str, tuple[Any, str]] = {
    "boolean": (bool, ""),
    "integer": (int | None, "N"),
    "number": (float | None, "N"),
}


@dataclasses.dataclass(frozen=True)
class CommandResult:
    """What a command prints: `text` by default, and `payload` with --json."""

    text: str
    payload: Mapping[str, Any]


def command(
    group: type[Options] = Options,
) -> Callable[[Callable[..., CommandResult]], Callable[..., None]]:
    """Make a decorator that turns a function with ``**options`` into a Typer command.

    Each option of `group` becomes a flag, and reaches `options` if the user typed it. The
    function's docstring is the help, and ends with a paragraph that starts "Example:".
    """
    specs = get_option_specs(group)

    def decorate(function: Callable[..., CommandResult]) -> Callable[..., None]:
        @functools.wraps(function)
        def run_command(
            *, context: typer.Context, as_json: bool, quiet: bool, **values: Any
        ) -> None:
            for name in specs:
                source = context.get_parameter_source(name)
                if source is None or source.name == "DEFAULT":
                    del values[name]
            with (
                messages.quiet() if quiet else contextlib.nullcontext(),
                messages.capture_messages(),
                use_front_end("cli"),
            ):
                result = function(**{name: _expand_home(value) for name, value in values.items()})
            if as_json:
                print(json.dumps(_convert_to_json(result.payload), indent=2))
            elif result.text and not quiet:
                print(result.text)

        parameters = [
            _create_parameter("context", inspect.Parameter.empty, typer.Context),
            *(
                parameter.replace(kind=parameter.KEYWORD_ONLY)
                for parameter in inspect.signature(function).parameters.values()
                if parameter.kind != parameter.VAR_KEYWORD
            ),
            *(_create_flag(name, spec, group) for name, spec in specs.items()),
            _create_switch("as_json", "--json", "Print the result as JSON."),
            _create_switch("quiet", "--quiet", "Print only warnings and errors."),
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {item.name: item.annotation for item in parameters}
        run_command.option_group = group  # type: ignore[attr-defined]
        return run_command

    return decorate


def _expand_home(value: Any) -> Any:
    """Expand a leading ``~`` in an argument. Windows shells pass it on as it is."""
    if isinstance(value, list):
        return [_expand_home(item) for item in value]
    if isinstance(value, str | Path) and re.match(r"~([/\\]|$)", str(value)):
        return type(value)(f"{Path.home()}{str(value)[1:]}")
    return value


def _create_flag(name: str, spec: OptionSpec, group: type[Options]) -> inspect.Parameter:
    value_type, metavar = _FLAG_TYPES.get(spec.converter.kind, (str | None, "TEXT"))
    if spec.converter.is_repeatable:
        value_type = list[str] | None
    default = spec.default if isinstance(spec.default, str | int | float) else None
    flag = name.replace("_", "-")
    option = typer.Option(
        f"--{flag}/--no-{flag}" if default is True else f"--{flag}",
        help=spec.help,
        metavar=spec.metavar or metavar,
        show_default=default not in (None, False),
        rich_help_panel=get_group_title(group, name),
    )
    return _create_parameter(name, default, Annotated[value_type, option])


def _create_switch(name: str, flag: str, help: str) -> inspect.Parameter:
    return _create_parameter(
        name, False, Annotated[bool, typer.Option(flag, help=help, metavar="")]
    )


def _create_parameter(name: str, default: object, annotation: object) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _convert_to_json(value: Any) -> Any:
    """Return strict JSON values: tables as records, and null for NaN."""
    if hasattr(value, "columns"):
        return _convert_to_json(value.to_dict("records"))
    if hasattr(value, "items"):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return None if str(value) in ("<NA>", "NaT") else str(value)
