"""`geoml rings`: from ring widths to chronologies, climate response, reconstructions and maps."""

from pathlib import Path
from typing import Annotated, Any

import typer

from geoml.rings.options.chronology import ChronologyOptions
from geoml.rings.options.crossdating import CrossdateOptions
from geoml.rings.options.growth import GrowthOptions
from geoml.rings.options.growth_indices import BasalAreaOptions, PointerOptions, ResilienceOptions
from geoml.rings.options.reading import ReadOptions
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.options.response import ResponseOptions
from geoml_cli.common import CommandResult, OutputDirectoryOption, OutputFileOption, command

app = typer.Typer(
    help="Tree rings and climate.\n\nExample: geoml rings chronology site.rwl -o site.csv"
)

WidthsArgument = Annotated[
    Path, typer.Argument(help="A Tucson file, or a table by year.", show_default=False)
]

ChronologiesArgument = Annotated[
    str,
    typer.Argument(
        help="Ring widths (.rwl), a .crn or a table by year. For many sites: a directory, a quoted "
        "glob or one table.",
        show_default=False,
    ),
]
_CLIMATE_HELP = "Station tables or grids: FILE, FILE:variable or name=FILE."


@app.command()
@command(ReadOptions)
def read(file: WidthsArgument, output: OutputFileOption, **options: Any) -> CommandResult:
    """Convert a Tucson .rwl or .crn file to a table: `year`, and a column for each series, in mm.

    The output may also be a Tucson file: .rwl for widths, or .crn for a chronology.

    Example: geoml rings read site.rwl -o widths.csv
    """
    from geoml import rings

    series = rings.read(file, output, **options)
    first, last = series.index[0], series.index[-1]
    payload = {"series": list(series), "first_year": first, "last_year": last, "output": output}
    return CommandResult(f"Wrote {output}: {series.shape[1]:,} series, {first} to {last}.", payload)


@app.command()
@command(CrossdateOptions)
def crossdate(file: WidthsArgument, output: OutputDirectoryOption, **options: Any) -> CommandResult:
    """Find misdated series and missing or false rings, or date floating series with --master.

    Example: geoml rings crossdate site.rwl -o dating
    """
    from geoml import rings

    result = rings.crossdate(file, output, **options)
    payload = {
        "failed_series": result.failed_series,
        "series": result.series,
        "ring_errors": result.ring_errors,
        "output": output,
    }
    return CommandResult(f"{result}\n\nReport: {output / 'report.html'}", payload)


@app.command()
@command(ChronologyOptions)
def chronology(file: WidthsArgument, output: OutputFileOption, **options: Any) -> CommandResult:
    """Detrend a site's ring widths and average them, with sample depth, rbar and EPS.

    The output is a .csv table or a Tucson .crn file.

    Example: geoml rings chronology site.rwl --detrend negexp -o site.csv
    """
    from geoml import rings

    site = rings.chronology(file, output, **options)
    return CommandResult(f"{site}\nWrote {output}.", {**site.statistics, "output": output})


@app.command()
@command(BasalAreaOptions)
def bai(file: WidthsArgument, output: OutputFileOption, **options: Any) -> CommandResult:
    """Convert ring widths to basal area increments: `year`, and a column for each series, in mm².

    Example: geoml rings bai site.rwl --diameters diameters.csv -o bai.csv
    """
    from geoml import rings

    series = rings.bai(file, output, **options)
    first, last = series.index[0], series.index[-1]
    payload = {"series": list(series), "first_year": first, "last_year": last, "output": output}
    text = f"Wrote {output}: {series.shape[1]:,} series, {first} to {last}, in mm² a year."
    return CommandResult(text, payload)


@app.command()
@command(PointerOptions)
def pointer(file: WidthsArgument, output: OutputFileOption, **options: Any) -> CommandResult:
    """Find pointer years, in which most series grew much less or much more than before.

    Example: geoml rings pointer site.rwl -o pointer.csv
    """
    from geoml import rings

    signs = rings.pointer(file, output, **options)["pointer"]
    years = {
        "negative": signs.index[signs < 0].tolist(),
        "positive": signs.index[signs > 0].tolist(),
    }
    lines = [
        f"{kind.capitalize()} pointer years: {', '.join(map(str, values)) or 'none'}."
        for kind, values in years.items()
    ]
    return CommandResult("\n".join([*lines, f"Wrote {output}."]), {**years, "output": output})


@app.command()
@command(ResilienceOptions)
def resilience(file: WidthsArgument, output: OutputFileOption, **options: Any) -> CommandResult:
    """Compute each series' resistance, recovery and resilience in years of disturbance.

    Example: geoml rings resilience site.rwl --years "1976,2003" -o resilience.csv
    """
    from geoml import rings
    from geoml.report.components.formatting import format_table

    table = rings.resilience(file, output, **options)
    columns = {name: "count" if name == "series" else "mean" for name in table.columns[1:]}
    means = table.groupby("year").agg(columns).reset_index()
    text = format_table(means.astype({"year": str}), has_uniform_decimals=True)
    payload = {"means": means, "output": output}
    return CommandResult(f"Means of the series:\n{text}\nWrote {output}.", payload)


@app.command()
@command(ResponseOptions)
def response(
    chronology: ChronologiesArgument,
    climate: Annotated[list[str], typer.Argument(help=_CLIMATE_HELP, show_default=False)],
    output: OutputDirectoryOption,
    **options: Any,
) -> CommandResult:
    """Find the months or days of climate that a chronology follows, and map the correlation.

    For many sites, with --sites, it maps each site's response.

    Example: geoml rings response site.rwl cru.nc --at "14.5,46.05" -o response
    """
    from geoml.rings.workflows import response as rings_response

    result = rings_response.response(chronology, climate, output, **options)
    payload = {
        "best": result.best,
        "rasters": list(result.rasters),
        "misdated_series": result.misdated_series,
        "output": output,
    }
    return CommandResult(f"{result}\n\nReport: {output / 'report.html'}", payload)


@app.command()
@command(ReconstructOptions)
def reconstruct(
    chronology: ChronologiesArgument,
    output: OutputDirectoryOption,
    climate: Annotated[
        list[str] | None,
        typer.Argument(help=f"{_CLIMATE_HELP} Or a table by year.", show_default=False),
    ] = None,
    **options: Any,
) -> CommandResult:
    """Compare methods, and reconstruct past climate with the best: at a site, or in every cell.

    Several chronologies give one nested series or, with a grid and --sites, a map for each year.

    Example: geoml rings reconstruct site.rwl station.csv --target tmp --season jun-aug -o past
    """
    from geoml.rings.workflows import reconstruction

    result = reconstruction.reconstruct(chronology, climate, output, **options)
    payload = {**result.json_payload, "output": output}
    return CommandResult(f"{result}\n\nReport: {output / 'report.html'}", payload)


@app.command()
@command(GrowthOptions)
def growth(
    chronologies: ChronologiesArgument,
    layers: Annotated[
        list[str],
        typer.Argument(
            help="Monthly or daily climate grids, and any other layers.", show_default=False
        ),
    ],
    output: OutputDirectoryOption,
    **options: Any,
) -> CommandResult:
    """Fit ring-width index or basal area increment to climate, and map it for each year.

    Example: geoml rings growth rings cru.nc dem.tif --sites sites.csv -o growth
    """
    from geoml.rings.workflows import growth as rings_growth
    from geoml_cli.results import summarize_result

    result = rings_growth.growth(chronologies, layers, output, **options)
    summary = summarize_result(result, output)
    return CommandResult(
        summary.text, {**summary.payload, "misdated_series": result.misdated_series}
    )
