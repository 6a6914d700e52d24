"""``geoml soil``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from geoml.soil.options import ProfileOptions
from geoml_cli.common import CommandResult, command

app = typer.Typer(help="Soil horizons to values and stocks at standard depths.")


@app.command()
@command(ProfileOptions)
def profiles(
    horizons: Annotated[Path, typer.Argument(help="A row per horizon.", show_default=False)],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The table to write: .csv or .gpkg.")
    ],
    **options: Any,
) -> CommandResult:
    """Convert horizons to a row per profile, with means and stocks by equal-area splines.

    Example: geoml soil profiles horizons.csv --profile pit --top top_cm --bottom bottom_cm
    --depths "0,30" -o topsoil.csv
    """
    from geoml.report.components.formatting import format_table
    from geoml.soil.workflow import get_problems_path, soil_profiles

    result = soil_profiles(horizons, output, **options)
    problems_path = get_problems_path(output)
    text = (
        f"{format_table(result.summary)}\n\nWrote {len(result.table):,} profiles to {output}, and "
        f"{len(result.problems):,} problems to {problems_path}."
    )
    return CommandResult(
        text, {"output": output, "problems": problems_path, "summary": result.summary}
    )
