"""The small multiples and the range change of scenario ensembles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from geoml.core.band import RasterKind, WrittenRaster
from geoml.io.styles.colors import create_ramp
from geoml.mapping.ensembles.range_change import RANGE_CHANGE_FILENAME, build_range_change_table
from geoml.mapping.ensembles.summaries import EnsembleKind
from geoml.report.components.blocks import (
    DetailsBlock,
    FigureBlock,
    ReportBlock,
    Section,
    TableBlock,
)
from geoml.report.components.formatting import format_label_with_units
from geoml.report.figures.maps import plot_band_gallery
from geoml.results import MapResult, TargetsResult

_MAX_PANEL_COUNT = 48
_MESS_COLOR_BOUND = 10  # novel climate is often just below 0, which a ramp to 100 would hide
_AGREEMENT_CAPTIONS = {
    "probability": "The fraction of the members that predict presence.",
    "class": "The fraction of the members that predict the ensemble's class.",
    "value": "The fraction of the members whose change has the sign of the mean change.",
}
_RANGE_COLUMNS = {
    "present_km2": "present",
    "loss_km2": "loss",
    "gain_km2": "gain",
    "stable_km2": "stable (no dispersal)",
    "full_dispersal_km2": "full dispersal",
    "novel_km2": "in novel climate",
}

_Panels = Mapping[str, tuple[WrittenRaster, int]]


def create_scenario_section(result: MapResult | TargetsResult) -> Section:
    """Return the section on a run's ensemble, which has no blocks if there is none."""
    groups = result.ensemble_groups
    rasters = [raster for raster in result.rasters.values() if raster.scenario in groups]
    shared_rasters = [raster for raster in rasters if raster.target is None]
    blocks = _create_summary_blocks(result, shared_rasters)
    target_changes = {
        f"{raster.target} {raster.scenario}": (raster, 1)
        for raster in sorted(rasters, key=lambda raster: raster.target or "")
        if raster.target and raster.kind == RasterKind.CHANGE
    }
    blocks += _create_target_blocks(target_changes)
    mess_panels = {
        band.name.removeprefix(f"{band.series} "): (raster, number)
        for raster in shared_rasters
        if raster.kind == RasterKind.MESS
        for number, band in enumerate(raster.bands, 1)
    }
    caption = "MESS under each member. Below 0, a predictor is beyond the range of the samples."
    blocks += _plot_panels(mess_panels, "MESS", caption, _count_members(rasters))
    if (table := build_range_change_table(rasters, result.tallies)) is not None:
        means = table.groupby(["species", "group"])[list(_RANGE_COLUMNS)].mean()
        caption = f"The range in km², as the mean of the members. {RANGE_CHANGE_FILENAME} has each."
        means = means.dropna(axis=1, how="all").rename(columns=_RANGE_COLUMNS)
        blocks.append(TableBlock(means.reset_index(), caption))
    return Section("Scenarios", blocks)


def _count_members(rasters: Sequence[WrittenRaster]) -> int:
    """Return the number of members in each group."""
    return len({r.spec.member for r in rasters if r.scenario == rasters[0].scenario} - {None})


def _create_summary_blocks(
    result: MapResult | TargetsResult, rasters: Sequence[WrittenRaster]
) -> list[ReportBlock]:
    """Plot the means, changes, agreement and members of the only target, or of the richness."""

    def select_panels(kind: str) -> _Panels:
        return {str(r.scenario): (r, 1) for r in rasters if r.kind == kind and not r.spec.member}

    if not (means := select_panels(RasterKind.PREDICTION)):
        return []
    band = next(iter(means.values()))[0].bands[0]
    title = format_label_with_units(band.series or band.name, band.units)
    present = result.get_raster(RasterKind.PREDICTION)
    if present and present.bands[0].year is None:
        means = {"present": (present, 1), **means}
    blocks = [
        *_plot_panels(means, title, "The mean of each scenario's members."),
        *_plot_panels(select_panels(RasterKind.CHANGE), "change", "The mean against the present."),
    ]
    if agreement := select_panels(EnsembleKind.AGREEMENT):
        members = {f"{r.scenario} {r.spec.member}": (r, 1) for r in rasters if r.spec.member}
        blocks += _plot_panels(agreement, "agreement", _AGREEMENT_CAPTIONS[band.role])
        blocks += _plot_panels(members, title, "Each member.", _count_members(rasters))
    return blocks


def _create_target_blocks(changes: _Panels) -> list[ReportBlock]:
    """Plot the change in one collapsed figure per target."""
    panels_by_target: dict[str, dict[str, tuple[WrittenRaster, int]]] = {}
    for label, (raster, number) in list(changes.items())[:_MAX_PANEL_COUNT]:
        panels_by_target.setdefault(str(raster.target), {})[label] = raster, number
    blocks = [
        block
        for target, panels in panels_by_target.items()
        for block in _plot_panels(panels, "change", f"{target}: the mean against the present.")
    ]
    title = "The change of each target"
    if len(changes) > _MAX_PANEL_COUNT:
        title = f"The change of the first {len(panels_by_target)} targets"
    return [DetailsBlock(title, blocks)] if blocks else []


def _plot_panels(
    panels: _Panels, title: str, caption: str, row_length: int | None = None
) -> list[ReportBlock]:
    """Return one figure of bands that share a legend, or none if `panels` is empty."""
    if not panels:
        return []
    if len(panels) > _MAX_PANEL_COUNT:
        caption += f" These are the first {_MAX_PANEL_COUNT} of {len(panels)}."
        panels = dict(list(panels.items())[:_MAX_PANEL_COUNT])
    raster, number = next(iter(panels.values()))
    statistics = [raster.statistics[number - 1] for raster, number in panels.values()]
    ramp = create_ramp(raster.bands[number - 1].role, statistics)
    if raster.kind == RasterKind.MESS:
        bound = min(ramp.high, _MESS_COLOR_BOUND)
        ramp = replace(ramp, low=-bound, high=bound)
    column_count = row_length if row_length and 3 <= row_length <= 6 else None
    return [FigureBlock(plot_band_gallery(panels, ramp, title, column_count), caption)]
