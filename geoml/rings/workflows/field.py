"""The reconstruction of climate in every cell of a grid from a network of chronologies."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from geoml.core.band import WrittenRaster, find_raster
from geoml.core.variables import Target
from geoml.errors import InputError, format_option
from geoml.mapping.execution.engine import write_maps
from geoml.report.components.formatting import format_count, format_label_with_units, format_percent
from geoml.rings.chronologies.misdating import get_dating_faults
from geoml.rings.chronologies.sites import SiteNetwork, build_site_network
from geoml.rings.climate.field_products import FieldRasterKind
from geoml.rings.climate.series import ClimateInputs
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.reconstruction.error_model import describe_errors
from geoml.rings.reconstruction.field.design import build_field_design
from geoml.rings.reconstruction.field.product import CELL_COUNT_KEY, FieldReconstruction
from geoml.rings.reconstruction.field.regional import (
    RegionalSums,
    build_regional_series,
    exceeds_chance,
    verify_regional_series,
)
from geoml.rings.reconstruction.season_search import describe_search
from geoml.rings.reconstruction.verification import describe_verification, format_verification_table
from geoml.rings.workflows.inputs import select_climate_variable
from geoml.rings.workflows.results import rebase_rasters, render_result_html
from geoml.utils.filesystem import PathLike, stage_directory, write_csv
from geoml.utils.messages import log_warning
from geoml.validation.splitting.folds import Folds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CAPTIONS = {
    FieldRasterKind.RE: "RE in held-out years: above 0, the rings beat the training years' mean.",
    FieldRasterKind.CE: "CE in held-out years: above 0, the rings beat those years' own mean.",
    FieldRasterKind.FIRST_YEAR: "The first year in which each cell has skill.",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FieldResult:
    """A reconstruction on a grid, as returned by `reconstruct` for a network of sites.

    Attributes
    ----------
    target : Target
    rasters : dict of str to WrittenRaster
        "reconstruction.tif" and "rmse.tif" have one band per year, and are nodata where there is no
        skill. "re.tif", "ce.tif" and "first_year.tif" have one band.
    network : SiteNetwork
        The chronologies and their locations.
    folds : Folds
        The splits of the calibration years.
    cell_count : int
        The number of cells with a complete climate record.
    regional : pandas.DataFrame
        The area-weighted mean of those in reach of a site, by year: `prediction`, `lower`, `upper`,
        `observed` and the standard `error`. `map_mean` is the mean of the cells that are mapped in
        that year, and `area_fraction` is their share of the region.
    verification : pandas.DataFrame
        The scores of the regional mean of a fit to each half of the years, on the other half.
    season : str or None
        The season that a search chose.
    search_p_value : float or None
        Its p-value, adjusted for the search.
    misdated_series : dict
        The diagnosis of each series that fails the crossdating check, by site.
    """

    target: Target
    rasters: dict[str, WrittenRaster]
    network: SiteNetwork
    folds: Folds
    cell_count: int
    regional: pd.DataFrame
    verification: pd.DataFrame
    season: str | None
    search_p_value: float | None
    misdated_series: dict[str, dict[str, str]]

    def get_raster(self, kind: FieldRasterKind) -> WrittenRaster:
        """Return the raster of `kind`."""
        raster = find_raster(self.rasters.values(), kind)
        assert raster is not None
        return raster

    @property
    def skillful_cell_count(self) -> int:
        """The number of cells that are reconstructed in at least one year."""
        return self.get_raster(FieldRasterKind.FIRST_YEAR).statistics[0].count

    @property
    def has_skill(self) -> bool:
        """Whether more cells pass the skill tests than chance can explain, and any search does."""
        fraction = self.skillful_cell_count / max(self.cell_count, 1)
        return bool(exceeds_chance(fraction, self.search_p_value))

    @property
    def summary_lines(self) -> list[str]:
        """Sentences that describe the extent and the validation of the reconstruction."""
        years = [band.year for band in self.get_raster(FieldRasterKind.RECONSTRUCTION).bands]
        fraction = self.skillful_cell_count / max(self.cell_count, 1)
        cells = (
            f"{self.skillful_cell_count:,} of the {format_count(self.cell_count, 'cell')} "
            f"({format_percent(fraction)})"
        )
        headline = f"{self.target.name} is reconstructed in {cells}, for {years[0]} to {years[-1]}."
        if not self.has_skill:
            headline = f"Do not rely on these maps: {cells} pass the tests, which chance can do."
        scheme = self.folds.description
        if self.season and self.search_p_value:
            scheme += f" {describe_search(self.season, self.search_p_value)}"
        year_count = self.regional["prediction"].count()
        return [
            headline,
            "A cell is mapped in a year only if the chronologies of that year give it an RE and a "
            "CE above 0, and a significant r, in held-out years.",
            f"The regional mean has skill in {format_count(year_count, 'year')}. "
            f"{describe_verification(self.verification)}",
            scheme,
        ]

    @property
    def json_payload(self) -> dict[str, object]:
        """The keys and values of the ``--json`` output."""
        return {
            "cells": self.cell_count,
            "skilful_cells": self.skillful_cell_count,
            "rasters": list(self.rasters),
            "has_skill": self.has_skill,
            "verification": self.verification,
            "season": self.season,
            "search_p": self.search_p_value,
            "misdated_series": self.misdated_series,
        }

    def plot(self) -> "Figure":
        """Plot the map of the coefficient of efficiency (CE)."""
        from geoml.report.figures.maps import plot_raster

        return plot_raster(self.get_raster(FieldRasterKind.CE)).figure

    def _repr_html_(self) -> str:
        return render_result_html(self.summary_lines, None, self.plot())

    def __repr__(self) -> str:
        return "\n".join(self.summary_lines)


def reconstruct_field(
    sites: dict[str, pd.DataFrame],
    climate: ClimateInputs,
    output: PathLike | None,
    inputs: list[PathLike],
    options: ReconstructOptions,
    notes: list[str],
) -> FieldResult:
    """Write the yearly maps, their skill scores, the regional mean and the report.

    Parameters
    ----------
    sites : dict of str to pandas.DataFrame
        The chronology of each site, indexed by year.
    climate : ClimateInputs
        With at least one grid.
    output : path or None
        The output directory. None raises `InputError`.
    inputs : list of path
        Files that the outputs must not replace.
    options : ReconstructOptions
    notes : list of str
        The captured messages of the run, for the report.

    Returns
    -------
    FieldResult
    """
    options.reject_unused("a grid", "models", "param", "tune", "min_eps")
    if output is None:
        raise InputError(
            f"A network of sites produces maps. Specify a directory with {format_option('output')}."
        )
    grid = select_climate_variable(climate.grids, options)
    network = build_site_network(sites, options, grid.to_stack())
    design, stack, folds = build_field_design(sites, network, grid, options)
    with stage_directory(output, inputs) as directory:
        write_result = write_maps(stack, FieldReconstruction(design), directory, options)
        sums = RegionalSums.from_tallies(design, write_result.tallies)
        result = FieldResult(
            target=design.target,
            rasters=write_result.rasters,
            network=network,
            folds=folds,
            cell_count=write_result.tallies[CELL_COUNT_KEY],
            regional=build_regional_series(design, sums, options.level),
            verification=verify_regional_series(design, sums),
            season=design.seasons[-1] if options.is_search else None,
            search_p_value=design.search_p_value,
            misdated_series=get_dating_faults(sites),
        )
        if not result.has_skill:
            log_warning(result.summary_lines[0])
        _write_outputs(result, directory, options, notes)
    return replace(result, rasters=rebase_rasters(result.rasters, output))


def _build_score_table(result: FieldResult) -> pd.DataFrame:
    """Summarize RE and CE over all cells."""
    rows = []
    for kind in (FieldRasterKind.RE, FieldRasterKind.CE):
        statistics = result.get_raster(kind).statistics[0]
        rows.append(
            {
                "target": result.target.name,
                "model": "point-by-point",
                "scheme": result.folds.scheme,
                "metric": kind.value,
                "value": statistics.mean,
                "minimum": statistics.minimum,
                "maximum": statistics.maximum,
                "cells": statistics.count,
            }
        )
    return pd.DataFrame(rows)


def _write_outputs(
    result: FieldResult, directory: Path, options: ReconstructOptions, notes: list[str]
) -> None:
    from geoml.qgis.project import write_project
    from geoml.report.components.blocks import FigureBlock, ReportBlock, Section, TableBlock
    from geoml.report.components.html import write_report
    from geoml.report.components.plot_style import HALF_WIDTH
    from geoml.report.figures.maps import plot_raster
    from geoml.report.text.methods import create_methods_section
    from geoml.rings.reconstruction.field.netcdf import write_field_netcdf
    from geoml.rings.reconstruction.figures import plot_reconstruction

    write_csv(_build_score_table(result), directory / "scores.csv")
    write_csv(result.regional.reset_index(), directory / "regional_mean.csv")
    write_csv(result.verification, directory / "verification.csv")
    target = result.target
    write_field_netcdf(
        result.rasters.values(), result.regional, target, directory / "reconstruction.nc"
    )
    write_project(directory / "map.qgz", list(result.rasters.values()))
    blocks = [
        plot_raster(result.get_raster(kind), caption=caption, width=HALF_WIDTH)
        for kind, caption in _CAPTIONS.items()
        if result.get_raster(kind).statistics[0].count
    ]
    reconstruction = result.get_raster(FieldRasterKind.RECONSTRUCTION)
    cell_counts = pd.Series(
        [statistics.count for statistics in reconstruction.statistics],
        [band.year for band in reconstruction.bands],
    )
    if cell_counts.any():
        band_number = int(cell_counts.argmax()) + 1
        caption = "The first of the years with the most cells."
        blocks.append(plot_raster(reconstruction, band_number, caption=caption, width=HALF_WIDTH))
    label = format_label_with_units(target.name, target.units)
    mapped_percent = 100 * result.regional["area_fraction"]
    regional_blocks: list[ReportBlock] = [
        FigureBlock(
            plot_reconstruction(result.regional, label, mapped_percent, "Mapped, %"),
            f"Weighted by area, with the {format_percent(options.level)} interval.",
        ),
        TableBlock(
            format_verification_table(result.verification),
            "Split calibration and verification. RE and CE above 0 show skill.",
        ),
    ]
    methods = (
        f"In each cell, those of the {result.network.series.shape[1]} chronologies within "
        f"{options.reach} were averaged with weights of r·|r|, and {target.name} was regressed on "
        "that average (point-by-point regression, after Cook and others 1999). Weights and "
        "regressions were fitted inside each training fold, and anew for each set of chronologies "
        f"that reaches back to a year. {result.folds.description} "
        f"{describe_errors(options.scale_variance)}"
    )
    sections = [
        Section("Regional mean", regional_blocks),
        Section("Skill", blocks),
        create_methods_section(methods, seed=options.seed, notes=notes),
    ]
    write_report(
        directory / "report.html", f"Reconstruction of {label}", result.summary_lines, sections
    )
