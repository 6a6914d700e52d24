"""The table of site-years, and the report sections that are particular to growth maps."""

import pandas as pd

from geoml.core.band import DEFAULT_SCENARIO
from geoml.fitted.functions.vslite import LIMITING_FACTORS, VSLiteFunction
from geoml.io.styles.qml import create_shared_ramps
from geoml.mapping.execution.engine import RasterWriteResult
from geoml.models.meta.training_subset import TrainingSubset
from geoml.report.components.blocks import FigureBlock, ReportBlock, Section, TextBlock
from geoml.report.components.formatting import format_label_with_units
from geoml.report.components.plot_style import HALF_WIDTH
from geoml.report.figures.maps import plot_raster
from geoml.rings.growth_models.limiting_factor import LimitingRasterKind
from geoml.rings.growth_models.products import GrowthRasterKind
from geoml.rings.workflows.figures import plot_yearly_series
from geoml.validation.result import Validation

_Captions = dict[tuple[str, str | None], str]
"""Captions by raster kind and scenario."""

_PERIOD_CAPTIONS: _Captions = {
    (GrowthRasterKind.PERIOD_MEANS, None): "Mean growth in the last period.",
    (GrowthRasterKind.PERIOD_CHANGE, None): "The last period against the first.",
    (GrowthRasterKind.PERIOD_MEANS, DEFAULT_SCENARIO): "Mean growth under the scenario.",
    (GrowthRasterKind.PERIOD_INSIDE, DEFAULT_SCENARIO): (
        "The share of the scenario's years that are like the training years."
    ),
}
_LIMIT_CAPTIONS: _Captions = {
    (LimitingRasterKind.LIMITING_FACTOR, None): "The limiting factor in the last year.",
    (LimitingRasterKind.MOISTURE_LIMITED, None): (
        "The share of the last period's years in which moisture limits growth."
    ),
    (LimitingRasterKind.LIMITING_FACTOR, DEFAULT_SCENARIO): (
        "The limiting factor in the scenario's last year."
    ),
    (LimitingRasterKind.MOISTURE_LIMITED, DEFAULT_SCENARIO): (
        "The share of the scenario's years in which moisture limits growth."
    ),
}


def build_site_year_table(validation: Validation, vslite: VSLiteFunction | None) -> pd.DataFrame:
    """Tabulate the samples with their predictors, in the form that ``geoml predict`` accepts."""
    data = validation.data
    attributes = pd.DataFrame(data.table).drop(columns=["geometry", *data.X], errors="ignore")
    table = attributes.reset_index(drop=True).join(data.X.reset_index(drop=True))
    if data.xy is not None:
        table.insert(1, "x", data.xy[:, 0])
        table.insert(2, "y", data.xy[:, 1])
    if vslite:
        codes = vslite.compute_limiting_factor(TrainingSubset.from_training_data(data).values)
        table["limiting_factor"] = [LIMITING_FACTORS[int(code)] for code in codes]
    return table.assign(held_out=validation.outputs[0])


def create_growth_sections(
    write_result: RasterWriteResult, site_years: pd.DataFrame, validation: Validation
) -> list[Section]:
    """Create the section on years and periods and, with VS-Lite, that on the limiting factor."""
    target = validation.data.target
    means = site_years.groupby("year")[[target.name, "held_out"]].mean()
    series = {"Observed": means[target.name], "Predicted while held out": means["held_out"]}
    figure = plot_yearly_series(series, format_label_with_units(target.name, target.units))
    blocks = [
        FigureBlock(figure, "The mean of the sites."),
        *_plot_rasters(write_result, _PERIOD_CAPTIONS),
    ]
    sections = [Section("Through the years", blocks)]
    if figures := _plot_rasters(write_result, _LIMIT_CAPTIONS):
        shares = site_years["limiting_factor"].value_counts(normalize=True)
        text = (
            f"In VS-Lite, moisture limits growth in {shares.get('moisture', 0):.0%} of the "
            f"site-years and temperature in {shares.get('temperature', 0):.0%}. The limiting "
            "factor is the one with the lower response in the months that are warm enough for "
            "growth. It follows from the calibrated thresholds, and is not validated."
        )
        sections.append(Section("Limiting factor", [TextBlock(text), *figures]))
    return sections


def _plot_rasters(write_result: RasterWriteResult, captions: _Captions) -> list[ReportBlock]:
    """Plot the last band of each raster in `captions` that was written."""
    rasters = {
        caption: raster
        for (kind, scenario), caption in captions.items()
        if (raster := write_result.get_raster(kind, scenario=scenario))
    }
    ramps = create_shared_ramps(list(rasters.values()))
    return [
        plot_raster(raster, len(raster.bands), caption=caption, width=HALF_WIDTH, ramp=ramp)
        for (caption, raster), (*_, ramp) in zip(rasters.items(), ramps, strict=True)
    ]
