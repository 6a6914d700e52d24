"""Exposing a group's options as the keywords of a Python function."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar, cast

from geoml.config.base import Options, OptionSpec, get_option_specs
from geoml.config.groups.encoding import EncodingOptions, use_encoding
from geoml.utils.ownership import run_command

_Function = TypeVar("_Function", bound=Callable[..., Any])
# A docstring is reStructuredText, in which an asterisk outside a literal starts emphasis.
_QUOTED_GLOB = r"""(["'])\S*\*\S*\1"""


class _Annotation(str):
    """Annotation text that `help` prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def format_input_type(spec: OptionSpec) -> str:
    """Return the annotation of the raw values that an option accepts."""
    input_type = spec.converter.input_type
    if spec.default is None and input_type != "Any" and not input_type.endswith("| None"):
        return f"{input_type} | None"
    return input_type


def _apply_encoding_option(function: _Function) -> _Function:
    """Wrap `function` so that it runs in the context of its ``encoding`` keyword."""

    @functools.wraps(function)
    def call_with_encoding(*args: Any, **options: Any) -> Any:
        with use_encoding(options.get("encoding")):
            return function(*args, **options)

    return cast(_Function, call_with_encoding)


def expose_options(
    group: type[Options], command: str | None = None
) -> Callable[[_Function], _Function]:
    """Make a decorator that shows a function's ``**options`` to `help` and to notebooks.

    It lists each option of `group` in the signature and the docstring. Editors and type checkers
    read the generated `TypedDict` in the function's annotation instead. If `group` has the
    ``encoding`` option, that applies to every file that the function reads.

    The function runs as a command, so that `publish_files` protects its inputs and the existing
    files at its outputs. `command` is the name that manifests store. It defaults to the function's
    name, and must never change.
    """

    def decorate(function: _Function) -> _Function:
        if issubclass(group, EncodingOptions):
            function = _apply_encoding_option(function)
        function = run_command(command or function.__name__)(function)
        signature = inspect.signature(function)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        lines = ["Other Parameters", "----------------"]
        for name, spec in get_option_specs(group).items():
            annotation = _Annotation(format_input_type(spec))
            parameters.append(
                inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=spec.default,
                    annotation=annotation,
                )
            )
            lines.append(f"{name} : {annotation}, default {spec.default!r}")
            description = re.sub(_QUOTED_GLOB, r"``\g<0>``", spec.help)
            lines.append(textwrap.indent(textwrap.fill(description, 92), "    "))
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", *lines])
        return function

    return decorate
