"""The predictors of a growth model under another climate."""

from collections.abc import Sequence

from geoml.errors import InputError, format_list, format_option
from geoml.layers.base import Layer
from geoml.layers.derived.bias_correction import BiasCorrectedLayer, check_overlap
from geoml.mapping.ensembles.members import Member, find_members
from geoml.rings.climate.series import ClimateInputs, GriddedClimateVariable, read_climate
from geoml.rings.growth_models.predictors import (
    Period,
    build_anomaly_layers,
    build_seasonal_layers,
)
from geoml.rings.growth_models.vslite_inputs import VSLiteInputs
from geoml.rings.options.growth import GrowthOptions
from geoml.utils.messages import log_info


def read_scenario(options: GrowthOptions) -> ClimateInputs | None:
    """Open the climate in ``options.scenario``, or return None if there is none."""
    if options.scenario is None:
        return None
    remedy = (
        f"{format_option('scenario')} takes one source for each variable; make a run for each "
        "scenario."
    )
    return read_climate(options.scenario, duplicate_remedy=remedy)


def build_ensemble_layers(
    observed_grids: Sequence[GriddedClimateVariable],
    baseline: Period,
    is_southern: bool,
    options: GrowthOptions,
    vslite_inputs: VSLiteInputs | None,
) -> dict[Member, dict[str, Layer]]:
    """Apply `build_scenario_layers` to each member of ``options.scenarios``."""
    remedy = f"Narrow {format_option('scenarios')}, or add a placeholder for what differs."
    member_layers = {}
    for member in find_members(options.scenarios):
        with member.label_errors():
            sources = [
                {item.name: str(item.source)} if item.name else str(item.source)
                for item in member.inputs
            ]
            climate = read_climate(sources, duplicate_remedy=remedy)
            member_layers[member] = build_scenario_layers(
                climate,
                observed_grids,
                baseline,
                is_southern,
                options,
                vslite_inputs,
                is_member=True,
            )
    return member_layers


def build_scenario_layers(
    scenario: ClimateInputs | None,
    observed_grids: Sequence[GriddedClimateVariable],
    baseline: Period,
    is_southern: bool,
    options: GrowthOptions,
    vslite_inputs: VSLiteInputs | None,
    *,
    is_member: bool = False,
) -> dict[str, Layer]:
    """Build the seasonal anomalies of a scenario from the observed baseline.

    Parameters
    ----------
    scenario : ClimateInputs or None
    observed_grids : sequence of GriddedClimateVariable
        The variables that the model is fitted to.
    baseline : Period
        The years of the observed normals.
    is_southern : bool
        Whether the growth year starts in July.
    options : GrowthOptions
        Supplies `seasons` and `bias_correction`.
    vslite_inputs : VSLiteInputs or None
        The observed inputs of VS-Lite, if the model has them. The scenario's are then included.
    is_member : bool
        Whether `scenario` belongs to an ensemble, for the error messages.

    Returns
    -------
    dict of str to Layer
        By predictor name. Empty without a scenario.

    Raises
    ------
    InputError
        If the scenario lacks a variable, or its bias cannot be estimated.
    """
    if scenario is None:
        return {}
    grids = {grid.name: grid for grid in scenario.grids}
    if missing_names := [grid.name for grid in observed_grids if grid.name not in grids]:
        option = "scenarios" if is_member else "scenario"
        example = (
            "tmp=future/{gcm}_{ssp}.nc:tas" if is_member else "tmp=future.nc:tas,pre=future.nc:pr"
        )
        raise InputError(
            f"{format_option(option)} has no variable for {format_list(missing_names, 4)}. "
            "It must have every climate variable under the same name, as in "
            f"{format_option(option, example)}."
        )
    anomalies: dict[str, Layer] = {}
    for observed_grid in observed_grids:
        grid = grids[observed_grid.name]
        statistic = observed_grid.statistic
        observed = build_seasonal_layers([observed_grid], options.seasons, is_southern)
        layers = build_seasonal_layers([grid], options.seasons, is_southern, statistic)
        if options.bias_correction == "none":
            log_info(f'The scenario\'s "{grid.name}" is not corrected for bias.')
        else:
            first, last = _find_overlap(grid, observed_grid, options)
            is_ratio = statistic == "sum"
            layers = {
                name: BiasCorrectedLayer(layer, observed[name], is_ratio=is_ratio)
                for name, layer in layers.items()
            }
            log_info(
                f'The scenario\'s "{grid.name}" is corrected in each cell and season by its '
                f"{'ratio to' if is_ratio else 'difference from'} the observed mean of "
                f"{first}-{last}."
            )
        anomalies |= build_anomaly_layers(layers, observed, baseline)
    if vslite_inputs:
        is_corrected = options.bias_correction != "none"
        anomalies |= vslite_inputs.build_scenario_layers(scenario.grids, is_corrected=is_corrected)
    return {name: layer.with_variable(name=name) for name, layer in anomalies.items()}


def _find_overlap(
    grid: GriddedClimateVariable, observed_grid: GriddedClimateVariable, options: GrowthOptions
) -> Period:
    """Return the first and last common year, after checking that they can identify a bias."""
    years, observed_years = (set(g.cube.dates.year.tolist()) for g in (grid, observed_grid))
    check_overlap(grid.name, years, observed_years)
    if options.bias_correction == "auto" and years <= observed_years:
        raise InputError(
            f'The scenario\'s "{grid.name}" has only years that are observed, so its mean '
            "difference from the observations may be a bias or the intended change. Pass "
            f"{format_option('bias_correction', 'none')} to keep the difference, or "
            f"{format_option('bias_correction', 'delta')} to remove it."
        )
    return min(years & observed_years), max(years & observed_years)
