"""The map figures of a run, with their captions."""

from dataclasses import dataclass

import pandas as pd

from geoml.core.band import RasterKind, WrittenRaster
from geoml.fitted.model import Model
from geoml.io.styles.colors import ColorRamp
from geoml.io.styles.qml import create_shared_ramps
from geoml.report.components.blocks import FigureBlock, ReportBlock, TableBlock
from geoml.report.components.formatting import (
    format_label_with_units,
    format_number,
    format_percent,
)
from geoml.report.components.plot_style import HALF_WIDTH
from geoml.report.figures.maps import plot_raster
from geoml.report.text.out_of_fold import describe_mapped_quantity
from geoml.results import MapResult, TableKind, TargetsResult


@dataclass(frozen=True)
class _MapLabels:
    """A secondary map's caption and legend title. The default title is the band's name."""

    caption: str
    title: str | None = None


# The secondary maps, in display order. Workflows plot other raster kinds in their own sections.
_BASELINE_MAPS = {
    RasterKind.PREDICTION: _MapLabels("The first year."),
    RasterKind.PROBABILITY: _MapLabels(
        "The probability of the mapped class. Where it is low, others come close."
    ),
    RasterKind.PRESENCE: _MapLabels("The map as present or absent.", "range"),
    RasterKind.INTERVAL: _MapLabels("The width of the prediction interval.", "interval width"),
    RasterKind.EXCEEDANCE: _MapLabels("The probability that a new sample is above the threshold."),
    RasterKind.APPLICABILITY: _MapLabels("How unlike the samples each cell is."),
    RasterKind.OUT_OF_RANGE: _MapLabels(
        "The predictor that is furthest beyond the range of the samples."
    ),
    RasterKind.MESS: _MapLabels("MESS. Below 0, a predictor is beyond the range of the samples."),
    RasterKind.MOST_DISSIMILAR: _MapLabels("The predictor with the lowest similarity in MESS."),
}
_SCENARIO_MAPS = {
    RasterKind.PREDICTION: _MapLabels("The prediction under the scenario.", "scenario"),
    RasterKind.CHANGE: _MapLabels(
        "The scenario against the present. It is no surer than the scenario's own map.", "change"
    ),
    RasterKind.GAIN_LOSS: _MapLabels("Presence under the scenario against the present.", "range"),
    RasterKind.APPLICABILITY: _MapLabels("How unlike the samples each cell is under the scenario."),
    RasterKind.OUT_OF_RANGE: _MapLabels(
        "The predictor that is furthest beyond the range of the samples under the scenario."
    ),
    RasterKind.MESS: _MapLabels("MESS under the scenario. Below 0, the climate is novel.", "MESS"),
    RasterKind.MOST_DISSIMILAR: _MapLabels(
        "The predictor with the lowest similarity under the scenario.", "most dissimilar"
    ),
}


def plot_main_map(result: MapResult | TargetsResult) -> FigureBlock:
    """Plot the baseline prediction, of the last year if there are several, with the samples.

    Raises
    ------
    ValueError
        If `result` has no prediction raster other than those of individual targets.
    """
    raster = result.get_raster(RasterKind.PREDICTION)
    if raster is None:
        raise ValueError(f"result has no summary prediction raster: {result!r}.")
    year = raster.bands[-1].year
    band_number = _find_first_band(raster, year)
    data = result.data if isinstance(result, MapResult) else None
    has_several_years = raster.bands[0].year != year
    return plot_raster(
        raster,
        band_number,
        data,
        caption="The last year. The QGIS project has every year." if has_several_years else "",
        overlay=_find_applicability_overlay(result, raster, year),
        ramp=_get_shared_ramp(result, raster, band_number),
        title=describe_mapped_quantity(data) if data and year is None else None,
    )


def create_map_blocks(result: MapResult | TargetsResult) -> list[ReportBlock]:
    """Plot the main map, then the secondary maps of the baseline and of each scenario."""
    blocks: list[ReportBlock] = []
    if result.get_raster(RasterKind.PREDICTION) is not None:
        blocks.append(plot_main_map(result))
    scenarios = [name for name in result.scenarios if name not in result.ensemble_groups]
    for scenario in (None, *scenarios):
        for kind, labels in (_BASELINE_MAPS if scenario is None else _SCENARIO_MAPS).items():
            raster = result.get_raster(kind, scenario=scenario)
            if raster is not None and not _is_redundant(raster):
                blocks.append(_plot_secondary_map(result, raster, labels))
    return blocks


def _plot_secondary_map(
    result: MapResult | TargetsResult, raster: WrittenRaster, labels: _MapLabels
) -> FigureBlock:
    """Plot one band of `raster` at half width."""
    band_number = _select_band(raster)
    band = raster.bands[band_number - 1]
    title = f"{labels.title} {band.year or ''}".strip() if labels.title else band.name
    caption = labels.caption
    if isinstance(result, MapResult):
        caption += _describe_threshold(raster.kind, result.model)
    if raster.scenario is not None and len(result.scenarios) > 1:
        caption += f" The scenario is {raster.scenario}."
    return plot_raster(
        raster,
        band_number,
        caption=caption,
        width=HALF_WIDTH,
        overlay=_find_applicability_overlay(result, raster, band.year),
        ramp=_get_shared_ramp(result, raster, band_number),
        title=format_label_with_units(title, band.units),
        # An interval's lower bound is the band before its upper bound.
        subtracted_band=band_number - 1 if raster.kind == RasterKind.INTERVAL else None,
    )


def _is_baseline_prediction(raster: WrittenRaster) -> bool:
    """Return whether `raster` is the prediction without a scenario."""
    return raster.kind == RasterKind.PREDICTION and raster.scenario is None


def _is_redundant(raster: WrittenRaster) -> bool:
    """Return whether a secondary map would repeat the main map or flag no out-of-range cell."""
    if _is_baseline_prediction(raster):
        return raster.bands[0].year == raster.bands[-1].year
    if raster.kind == RasterKind.OUT_OF_RANGE:
        return not any(statistics.maximum > 0 for statistics in raster.statistics)
    return False


def _select_band(raster: WrittenRaster) -> int:
    """Return the 1-based number of the band that a secondary map displays."""
    if raster.kind in (RasterKind.PROBABILITY, RasterKind.INTERVAL):
        return len(raster.bands)  # the last year's confidence or upper bound
    if _is_baseline_prediction(raster):
        return 1  # the main map displays the last year
    return _find_first_band(raster, raster.bands[-1].year)


def _find_first_band(raster: WrittenRaster, year: int | None) -> int:
    """Return the 1-based number of the first band of `year`."""
    return next(number for number, band in enumerate(raster.bands, 1) if band.year == year)


def _get_shared_ramp(
    result: MapResult | TargetsResult, raster: WrittenRaster, band_number: int
) -> ColorRamp:
    """Return the color ramp that a band has in the run's QGIS project."""
    rasters = list(result.rasters.values())
    raster_index = next(index for index, other in enumerate(rasters) if other is raster)
    return create_shared_ramps(rasters)[raster_index][band_number - 1]


def _find_applicability_overlay(
    result: MapResult | TargetsResult, raster: WrittenRaster, year: int | None
) -> tuple[WrittenRaster, int] | None:
    """Return the applicability raster and "inside" band number that mask a prediction raster."""
    if raster.kind != RasterKind.PREDICTION:
        return None
    if applicability := result.get_raster(RasterKind.APPLICABILITY, scenario=raster.scenario):
        for number, band in enumerate(applicability.bands, 1):
            if band.role == "inside" and band.year == year:
                return applicability, number
    return None


def _describe_threshold(kind: str, model: Model) -> str:
    """Return a caption suffix with the threshold or level behind a kind of raster, if any."""
    if kind == RasterKind.PRESENCE and model.threshold is not None:
        return f" The threshold is {format_number(model.threshold, 2)}."
    if kind == RasterKind.INTERVAL and model.interval_level is not None:
        return f" It should hold {format_percent(model.interval_level)} of new samples."
    if kind == RasterKind.APPLICABILITY and model.max_dissimilarity is not None:
        return f" The model applies up to {format_number(model.max_dissimilarity, 2)}."
    return ""


def create_zone_table(table: pd.DataFrame) -> TableBlock:
    """Create the table of zones, with few enough columns for the intervals to fit on the page."""
    omitted_columns = ["min", "max"]
    if "band" in table and table["band"].nunique() == 1:
        omitted_columns.append("band")
    if "nodata_share" in table and not table["nodata_share"].any():
        omitted_columns.append("nodata_share")
    caption = f"{TableKind.ZONES.value}. zonal.csv has more columns."
    return TableBlock(table.drop(columns=omitted_columns, errors="ignore"), caption)
