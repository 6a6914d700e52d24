"""``geoml run``."""

from pathlib import Path
from typing import Annotated

import typer

import geoml
from geoml_cli.common import CommandResult, command
from geoml_cli.results import summarize_result


@command()
def main(
    file: Annotated[Path, typer.Argument(help="A run file.", show_default=False)],
) -> CommandResult:
    """Make the map that a TOML file describes. `geoml map` and `rings growth` leave one.

    Example: geoml run result/run.toml
    """
    result = geoml.run(file)
    return summarize_result(result, result.folder or file.parent)
