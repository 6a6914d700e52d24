"""``geoml qgis``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from geoml_cli.common import CommandResult, command

app = typer.Typer(help="Use geoml from QGIS.\n\nExample: geoml qgis install")


@app.command("install")
@command()
def install(
    profile: Annotated[
        Path | None,
        typer.Option(help="A QGIS profile's directory. Default: all of yours.", metavar="DIR"),
    ] = None,
    **options: Any,
) -> CommandResult:
    """Add the commands of geoml to the Processing toolbox of QGIS.

    Example: geoml qgis install
    """
    from geoml.qgis.install import install_plugin
    from geoml_cli.declarations import list_analysis_commands

    directories = install_plugin(list_analysis_commands(), profile)
    lines = [f"Installed in {directory}" for directory in directories]
    lines.append("Restart QGIS, then look under Processing > Toolbox > geoml.")
    return CommandResult("\n".join(lines), {"installed": directories})
