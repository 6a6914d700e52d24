"""The years and periods that a growth model is mapped for, and the writing of those maps."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from geoml.core.band import DEFAULT_SCENARIO, RasterKind
from geoml.errors import InputError, format_option
from geoml.fitted.functions.vslite import VSLiteFunction
from geoml.fitted.model import Model
from geoml.layers.base import Layer
from geoml.layers.loading.stack_builder import open_stack
from geoml.layers.stack import Stack
from geoml.mapping.ensembles.product import EnsembleProduct
from geoml.mapping.ensembles.stacking import StackedMember
from geoml.mapping.execution.engine import RasterWriteResult, write_maps
from geoml.mapping.products.single_target import ModelProduct, OutputKey, select_outputs
from geoml.mapping.tile import TileProduct
from geoml.rings.growth_models.limiting_factor import EnsembleLimitProduct, LimitingFactorProduct
from geoml.rings.growth_models.predictors import Period, get_common_years
from geoml.rings.growth_models.products import REFERENCE_LAYER, GrowthProduct, GrowthRasterKind
from geoml.rings.options.growth import GrowthOptions
from geoml.utils.messages import quiet
from geoml.workflows.predict import warn_missing_cells

_DEFAULT_PERIOD_LENGTH = 30  # years


class TimeSpan(NamedTuple):
    """The years to map for one climate, and the periods to average them over."""

    years: tuple[int, ...]
    periods: tuple[Period, ...]


def select_time_spans(
    stack: Stack, scenario_layers: dict[str, Layer], options: GrowthOptions
) -> list[TimeSpan]:
    """Return the time span of the observed climate, followed by that of any scenario."""
    available_years = [list(stack.years or ())]
    if scenario_layers:
        available_years.append(get_common_years(scenario_layers))
    all_years = sorted({year for years in available_years for year in years})
    requested_years = set(options.select_years(all_years) or ())
    # Observed years select the past maps only, so that they do not cut off the scenario's future.
    has_scenario_years = not requested_years <= set(available_years[0])
    spans = []
    for years, is_selected in zip(available_years, (True, has_scenario_years), strict=False):
        selected_years = [year for year in years if is_selected and year in requested_years]
        mapped_years = tuple(selected_years or years)
        periods = [
            (first, last)
            for first, last in options.periods
            if set(range(first, last + 1)) <= set(mapped_years)
        ]
        has_scenario = bool(scenario_layers or options.scenarios)
        periods = periods or _get_default_periods(mapped_years, has_scenario=has_scenario)
        spans.append(TimeSpan(mapped_years, tuple(dict.fromkeys(periods))))
    for first, last in options.periods:
        if not any((first, last) in span.periods for span in spans):
            ranges = " and ".join(f"{span.years[0]}-{span.years[-1]}" for span in spans)
            raise InputError(
                f"{format_option('periods')} contains {first}-{last}, but the mapped years are "
                f"{ranges}. Each period must lie within the mapped years."
            )
    return spans


def list_reference_years(span: TimeSpan) -> tuple[int, ...]:
    """Return the mapped years of the first period, which the change of an ensemble is from."""
    first, last = span.periods[0]
    return tuple(year for year in span.years if first <= year <= last)


def _get_default_periods(years: Sequence[int], *, has_scenario: bool) -> list[Period]:
    """Return the last 30 years, and without a scenario also the first 30, at most half each."""
    if has_scenario:
        return [(years[-min(_DEFAULT_PERIOD_LENGTH, len(years))], years[-1])]
    length = min(_DEFAULT_PERIOD_LENGTH, max(len(years) // 2, 1))
    return [(years[0], years[length - 1]), (years[-length], years[-1])]


def write_growth_rasters(
    model: Model,
    vslite: VSLiteFunction | None,
    stacks: list[Stack],
    spans: list[TimeSpan],
    members: Sequence[StackedMember],
    directory: Path,
    options: GrowthOptions,
) -> RasterWriteResult:
    """Map the observed climate (index 0 of `stacks` and `spans`), and any scenario (index 1)."""
    keys = select_outputs(
        model,
        applicability=options.applicability,
        interval=options.interval,
        has_ensemble=bool(members) or len(spans) > 1,
    )

    def create_yearly_product(span: TimeSpan, scenario: str | None) -> ModelProduct:
        filenames = {key: f"{OutputKey(key.kind, scenario).label}.tif" for key in keys}
        arguments = model, filenames, span.years, options.fill_unknown
        if vslite is None:
            return ModelProduct(*arguments)
        filename = f"{scenario}_limiting_factor.tif" if scenario else "limiting_factor.tif"
        return LimitingFactorProduct(*arguments, vslite=vslite, limiting_filename=filename)

    yearly_product = create_yearly_product(spans[0], None)
    product: TileProduct = GrowthProduct(yearly_product=yearly_product, periods=spans[0].periods)
    if members:
        product = EnsembleProduct(product, yearly_product, members, list_reference_years(spans[0]))
        if isinstance(yearly_product, LimitingFactorProduct):
            product = EnsembleLimitProduct(product, yearly_product, members)
    write_result = write_maps(stacks[0], product, directory, options)
    warn_missing_cells(write_result, options.fill_unknown)
    if len(spans) == 1:
        return write_result

    # The scenario has its own years, so it is a separate pass that reads the reference mean.
    means = write_result.get_raster(GrowthRasterKind.PERIOD_MEANS)
    assert means is not None
    with quiet():
        reference_layer, *_ = open_stack(means.path).layers.values()
    stack = stacks[1].with_layers(reference_layer.with_variable(name=REFERENCE_LAYER))
    keys.append(OutputKey(RasterKind.OUT_OF_RANGE))
    product = GrowthProduct(
        yearly_product=create_yearly_product(spans[1], DEFAULT_SCENARIO),
        periods=spans[1].periods,
        scenario=DEFAULT_SCENARIO,
        reference_period=spans[0].periods[0],
    )
    scenario_result = write_maps(stack, product, directory, options)
    # Counters that both passes have describe the observed climate.
    tallies = scenario_result.tallies | write_result.tallies
    return RasterWriteResult(write_result.rasters | scenario_result.rasters, tallies)
