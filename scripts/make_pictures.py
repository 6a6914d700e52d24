"""Draw the picture of each workflow page into docs/images, from the simulated sample.

Run ``python scripts/make_pictures.py [PAGE ...]``. It runs the commands that a page shows, and
takes figures from their reports where they have one, so a picture shows what a user gets.
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import geopandas as gpd
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import geoml
from geoml.report.components.blocks import FigureBlock
from geoml.report.components.plot_style import (
    BLUE,
    GRAY,
    ORANGE,
    create_axes,
    create_panels,
    use_report_style,
)
from geoml_cli.main import run

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
DPI = 90
MAX_FIGURE_HEIGHT = 4.6  # inches
MAIN_MAP_CAPTION = "Greyed cells"


def run_command(command: str, *captions: str) -> list[Figure]:
    """Run a ``geoml`` command line, and return the first figure that starts with each caption."""
    blocks: list[FigureBlock] = []

    def record_block(block: FigureBlock) -> str:
        blocks.append(block)
        return ""

    with mock.patch.object(FigureBlock, "svg", property(record_block)):
        try:
            run(shlex.split(command)[1:])
        except SystemExit as exit_request:
            if exit_request.code:
                raise
    return [
        next(block.figure for block in blocks if block.caption.startswith(caption))
        for caption in captions
    ]


def run_page_command(page: str, output: str, *captions: str) -> list[Figure]:
    """Call `run_command` with the command of docs/`page`.md that writes `output`."""
    text = (DOCS_DIRECTORY / f"{page}.md").read_text("utf-8").replace("\\\n", " ")
    [command] = re.findall(rf"^geoml .* -o {re.escape(output)}$", text, re.MULTILINE)
    return run_command(command, *captions)


def plot_scenarios() -> list[Figure]:
    """Map the sample's oak under three simulated members for each of two pathways."""
    for pathway, warming in {"ssp245": 0.8, "ssp585": 1.8}.items():
        for member, sensitivity in {"A": 0.6, "B": 1.0, "C": 1.4}.items():
            source = f"temperature=(temperature.tif+{warming * sensitivity:.2f})"
            run_command(f"geoml stack {source} -o future/{member}_{pathway}/temperature.tif")
    return run_command(
        "geoml map plots.csv temperature.tif landcover.tif --target oak --model gam "
        "--scenarios future/{gcm}_{ssp}/*.tif -o ensemble",
        "The mean of each scenario",
    )


def plot_soil() -> list[Figure]:
    """Map the carbon stock and the texture."""
    run_page_command("soil", "topsoil.csv")
    return [
        *run_page_command("soil", "carbon", MAIN_MAP_CAPTION),
        *run_page_command("soil", "texture", MAIN_MAP_CAPTION),
    ]


def plot_totals() -> list[Figure]:
    """Plot each district's total with its interval, and the total of the true surface."""
    run_page_command("totals", "biomass")
    zones = gpd.read_file("districts.gpkg")
    totals = pd.read_csv("biomass/zonal.csv")
    truth = geoml.zonal("truth_biomass.tif", "districts.gpkg")
    figure, (map_axes, axes) = create_panels(2, 2, row_height=3.6)
    legend_options = {"label": "Mean biomass (t/ha)"}
    zones.plot(
        totals["mean"], ax=map_axes, cmap="YlGn", ec=GRAY, legend=True, legend_kwds=legend_options
    )
    for name, center in zip(zones["name"], zones.centroid, strict=True):
        label_box = {"fc": "w", "lw": 0, "pad": 1.5}
        map_axes.text(center.x, center.y, name, ha="center", va="center", size=8, bbox=label_box)
    map_axes.set_axis_off()
    lower, upper = (totals[f"total_{end}"] / totals["area_ha"] for end in ("lower", "upper"))
    axes.hlines(totals["name"], lower, upper, label="90% interval")
    axes.plot(totals["mean"], totals["name"], "o", color=BLUE, label="Estimate")
    axes.plot(truth["mean"], truth["name"], "x", color=ORANGE, label="Truth")
    axes.set(xlabel="Mean biomass (t/ha)")
    figure.legend(loc="outside upper right", ncols=3)
    return [figure]


def plot_survey() -> list[Figure]:
    """Plot new points among the existing plots, and an assessment."""
    run_page_command("survey", "next.gpx")
    zones = gpd.read_file("districts.gpkg").to_crs(4326)
    figure, axes = create_axes(height=4)
    zones.boundary.plot(ax=axes, color=GRAY, lw=0.6)
    axes.plot("lon", "lat", ".", data=pd.read_csv("plots.csv"), color=GRAY, ms=3, label="Existing")
    gpd.read_file("next.gpx", layer="waypoints").plot(ax=axes, color=ORANGE, label="New")
    axes.set_axis_off()
    figure.legend(loc="outside upper center", ncols=2)
    return [figure, *run_page_command("survey", "assessment", "The reference samples")]


def plot_crossdating() -> list[Figure]:
    """Crossdate a site after shifting one series, removing a ring and splitting another."""
    widths = geoml.rings.read("rings/cove.rwl")
    shifted, missing, split = (widths[name].dropna() for name in widths.columns[[2, 8, 14]])
    widths[shifted.name] = shifted.shift(-2)
    widths[missing.name] = missing.mask(missing.index <= 1930, missing.shift(1))
    split = split.mask(split.index < 1950, split.shift(-1))
    split.loc[1949:1950] /= 2
    widths[split.name] = split
    return [geoml.rings.crossdate(widths).plot()]


def plot_chronologies() -> list[Figure]:
    """Plot the chronology of a site, and its EPS."""
    run_page_command("chronologies", "cove.csv")
    table = pd.read_csv("cove.csv", index_col="year")
    figure, (axes, eps_axes) = create_panels(
        2, 1, row_height=1.9, sharex=True, height_ratios=[2, 1]
    )
    axes.plot(table["std"], lw=1)
    axes.set(ylabel="Index (std)")
    eps_axes.plot(table["eps"])
    eps_axes.axhline(0.85, color=GRAY, ls="--", lw=0.8)
    eps_axes.set(xlabel="Year", ylabel="EPS")
    return [figure]


PLOTTERS_BY_PAGE: dict[str, Callable[[], list[Figure]]] = {
    "tutorial": lambda: run_page_command("tutorial", "biomass", MAIN_MAP_CAPTION, "Held-out"),
    "maps": lambda: run_page_command("maps", "biomass", "The width of", "How unlike"),
    "scenarios": plot_scenarios,
    "distribution": lambda: run_page_command(
        "distribution", "salamander", MAIN_MAP_CAPTION, "The ROC curve"
    ),
    "soil": plot_soil,
    "totals": plot_totals,
    "survey": plot_survey,
    "forestry": lambda: [
        *run_page_command("forestry", "volume", "The measured trees"),
        *run_page_command("forestry", "stock", MAIN_MAP_CAPTION),
    ],
    "indicators": lambda: run_page_command("indicators", "indicators", "The most important"),
    "crossdating": plot_crossdating,
    "chronologies": plot_chronologies,
    "ring-climate": lambda: run_page_command("ring-climate", "response", "Pearson's r"),
    "reconstruction": lambda: run_page_command("reconstruction", "past", "By "),
    "growth": lambda: run_page_command(
        "growth", "growth", "The first year", "The scenario against", "The mean of the sites"
    ),
}


def render_figure(figure: Figure) -> Image.Image:
    """Render a figure, reduced to `MAX_FIGURE_HEIGHT` with its font sizes unchanged."""
    scale = min(1, MAX_FIGURE_HEIGHT / figure.get_figheight())
    figure.set_size_inches(*(scale * figure.get_size_inches()))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, bbox_inches="tight")
    return Image.open(buffer)


def write_picture(figures: list[Figure], path: Path) -> None:
    """Write `figures`, two in each row, as a palette PNG that is labeled as simulated."""
    label = Figure(figsize=(1, 0.1))
    label.text(0, 0, "Simulated data", color=GRAY, size=8)
    images = [render_figure(figure) for figure in figures]
    rows = [images[index : index + 2] for index in range(0, len(images), 2)]
    rows.append([render_figure(label)])
    heights = [max(image.height for image in row) for row in rows]
    width = max(sum(image.width for image in row) for row in rows)
    picture = Image.new("RGB", (width, sum(heights)), "white")
    for row_index, row in enumerate(rows):
        for index, image in enumerate(row):
            picture.paste(image, (index * row[0].width, sum(heights[:row_index])))
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(path, optimize=True)


def main() -> None:
    """Write the pictures of the pages in the arguments, or of all pages."""
    for page in sys.argv[1:] or PLOTTERS_BY_PAGE:
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.chdir(geoml.copy_sample(directory)),
            use_report_style(),
        ):
            write_picture(PLOTTERS_BY_PAGE[page](), DOCS_DIRECTORY / "images" / f"{page}.png")


if __name__ == "__main__":
    main()
