"""The growth workflow: fit tree growth to climate over sites and years, and map each year."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import geopandas as gpd

from geoml.config.commands import MapOptions
from geoml.config.groups.inputs import MatchOptions
from geoml.config.run_file import RunConfig, warn_version_change, write_run_file
from geoml.config.signatures import expose_options
from geoml.core.variables import Predictor, Variable
from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.io.tables.reader import find_column, parse_labels
from geoml.layers.base import ConstantLayer, Layer
from geoml.layers.loading.matching import match_predictors
from geoml.layers.loading.stack_builder import open_stack
from geoml.layers.stack import Stack
from geoml.mapping.ensembles.stacking import stack_members
from geoml.results import MapResult
from geoml.rings.chronologies.misdating import get_dating_faults
from geoml.rings.chronologies.proxies import ChronologySource, read_network_tables
from geoml.rings.chronologies.sites import SiteNetwork, build_site_network
from geoml.rings.climate.series import ClimateInputs, ClimateSource, read_climate
from geoml.rings.climate.windows import MIN_YEAR_COUNT
from geoml.rings.growth_models.basal_area import BAI_UNITS, read_adjusted_increments
from geoml.rings.growth_models.predictors import (
    Period,
    build_anomaly_layers,
    build_normal_layers,
    build_seasonal_layers,
    drop_redundant_temperatures,
    get_common_years,
)
from geoml.rings.growth_models.rasters import (
    list_reference_years,
    select_time_spans,
    write_growth_rasters,
)
from geoml.rings.growth_models.scenario import (
    build_ensemble_layers,
    build_scenario_layers,
    read_scenario,
)
from geoml.rings.growth_models.training import (
    append_process_inputs,
    is_process_model,
    select_model,
    train_process_model,
)
from geoml.rings.growth_models.vslite_inputs import GrowingSeason, VSLiteInputs, find_driving_grids
from geoml.rings.keywords import GrowthKeywords
from geoml.rings.options.growth import GrowthOptions
from geoml.rings.workflows.growth_report import build_site_year_table, create_growth_sections
from geoml.rings.workflows.inputs import list_input_files
from geoml.samples.prepare import prepare_training_data
from geoml.utils.filesystem import PathLike, write_csv
from geoml.utils.messages import capture_messages, log_info, log_warning
from geoml.workflows.steps.output_directory import open_output_directory
from geoml.workflows.steps.outputs import write_map_outputs
from geoml.workflows.steps.rasters import select_sampled_layers
from geoml.workflows.steps.training import train_model

_MIN_BAI_SITE_COUNT = 3


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GrowthResult(MapResult):
    """The result of `growth`, with all attributes of `MapResult`.

    Attributes
    ----------
    misdated_series : dict
        By site, the diagnosis of each series that fails the crossdating check.
    """

    misdated_series: dict[str, dict[str, str]]


@expose_options(GrowthOptions)
def growth(
    chronologies: ChronologySource,
    layers: ClimateSource,
    output: PathLike,
    **options: Unpack[GrowthKeywords],
) -> GrowthResult:
    """Fit a model of tree growth on climate, and map growth for each year.

    Parameters
    ----------
    chronologies : path, pandas.DataFrame, pandas.Series or Chronology, or a list or dict of them
        One or more sites: ring widths, ``.crn`` files, a directory or glob of them, or a table.
    layers : path or xarray object, or a list or dict of them
        Monthly or daily climate grids, whose seasonal anomalies are the predictors, and any other
        layers.
    output : path
        A directory for the rasters, the model, the scores and the report.
    **options
        The options of ``geoml rings growth``. `sites` (a table of coordinates) or `at` (longitude
        and latitude) locates the sites, and `scenario` is another climate to map. Its bias is
        estimated from at least 20 observed years, unless `bias_correction` is "none".
        `scenarios` is a pattern of such climates, as in ``"future/{gcm}_{ssp}/*.nc"``.
        `target` is "rwi", the ring-width index, or "bai", the basal area increment. `model` may
        be "vslite", a process model, or "hybrid", its weighted mean with a forest.

    Returns
    -------
    GrowthResult
        The model, its validation and the rasters, which have one band per year or period.

    Raises
    ------
    InputError
        If `layers` has no monthly or daily grid, or under 10 years in common with the chronologies.

    Examples
    --------
    >>> result = geoml.rings.growth(
    ...     "rings", "climate.nc", "growth", sites="ring_sites.csv"
    ... )  # doctest: +SKIP
    """
    run = RunConfig(
        command="rings growth",
        samples=chronologies,
        layers=layers,
        output=Path(output),
        options=GrowthOptions.from_mapping(options),
    )
    return run_growth(run)


def run_growth(run: RunConfig) -> GrowthResult:
    """Run the whole pipeline: climate, site-years, validation, model, rasters and report."""
    chronologies, config = run.samples, run.options
    with capture_messages() as notes:
        warn_version_change(run)
        climate = read_climate(run.layers)
        scenario = read_scenario(config)
        if not climate.grids or climate.stations or climate.yearly_tables:
            raise InputError(
                "Growth maps require a grid of monthly or daily climate, such as cru.nc, and "
                "accept no climate table. Pass the grid after the chronologies."
            )
        climate = dataclasses.replace(climate, grids=drop_redundant_temperatures(climate.grids))
        config = config.replace(model=select_model(climate.grids, config))
        network, config, misdated_series = _read_network(chronologies, climate, config)

        seasons = build_seasonal_layers(climate.grids, config.seasons, network.is_southern)
        baseline, vslite_inputs = _prepare_baseline(climate, seasons, network, config)
        map_options = _build_map_options(config, network)
        stack = _build_stack(climate, seasons, baseline, network, vslite_inputs, config)
        scenario_layers = build_scenario_layers(
            scenario, climate.grids, baseline, network.is_southern, config, vslite_inputs
        )
        member_layers = build_ensemble_layers(
            climate.grids, baseline, network.is_southern, config, vslite_inputs
        )
        spans = select_time_spans(stack, scenario_layers, config)

        samples = _build_site_year_samples(network, stack, map_options.columns, config)
        sampled_stack = select_sampled_layers(stack, map_options)
        data = prepare_training_data(samples, sampled_stack, config.target, map_options)
        if config.target == "bai":
            data = dataclasses.replace(
                data, target=dataclasses.replace(data.target, units=BAI_UNITS)
            )
        if vslite_inputs:
            data = append_process_inputs(data, vslite_inputs)
        stacks = [_match_stack(data.predictors, stack, list(stack.variables), config)]
        for member, replacements in member_layers.items():
            with member.label_errors():
                changed = [p for p in data.predictors if p.name in replacements]
                member_stack = Stack(stack.grid, replacements.values())
                member_layers[member] = _match_stack(changed, member_stack, [], config).layers
        names = [predictor.name for predictor in data.predictors]
        mapped_stack, members = stack_members(
            stacks[0], member_layers, names, list_reference_years(spans[0]), config.scenario_period
        )
        if scenario_layers:
            unchanged_names = [name for name in stack.variables if name not in scenario_layers]
            stack = Stack(stack.grid, (stack.layers | scenario_layers).values(), stack.mask)
            stack = _match_stack(data.predictors, stack, unchanged_names, config)
            stacks.append(stack)

        inputs = [
            *list_input_files(chronologies, climate, config),
            *stack.files,
            *mapped_stack.files,
            run.file,
        ]
        with open_output_directory(
            run.output, samples, stacks[0], map_options, *inputs
        ) as directory:
            write_run_file(dataclasses.replace(run, options=config), directory.staging)
            vslite = None
            if vslite_inputs:
                training_result, vslite = train_process_model(
                    data,
                    sampled_stack,
                    map_options,
                    mapped_stack=stacks[0],
                    months=vslite_inputs.season.months,
                    is_relative=config.target == "rwi",
                )
            else:
                training_result = train_model(
                    data, sampled_stack, map_options, mapped_stack=stacks[0]
                )
            write_result = write_growth_rasters(
                training_result.model,
                vslite,
                [mapped_stack, *stacks[1:]],
                spans,
                members,
                directory.staging,
                config,
            )
            site_years = build_site_year_table(training_result.validation, vslite)
            write_csv(site_years, directory.staging / "site_years.csv")
            sections = create_growth_sections(write_result, site_years, training_result.validation)
            result = write_map_outputs(
                directory,
                training_result,
                write_result,
                [],
                samples,
                map_options,
                notes,
                sections,
                title=_format_title(config, spans[0].years),
            )
    return GrowthResult(**vars(result), misdated_series=misdated_series)


def _read_network(
    chronologies: ChronologySource, climate: ClimateInputs, options: GrowthOptions
) -> tuple[SiteNetwork, GrowthOptions, dict[str, dict[str, str]]]:
    """Return the sites' targets, `options` with any default diameter, and the misdated series."""
    if options.target == "bai":
        years = set(climate.grids[0].cube.dates.year.tolist())
        tables, diameter = read_adjusted_increments(chronologies, years, options)
        options = options.replace(reference_diameter=diameter)
    else:
        tables = read_network_tables(chronologies, options)
    network = build_site_network(tables, options, climate.grids[0].to_stack())
    if options.target == "bai" and len(network.sites) < _MIN_BAI_SITE_COUNT:
        log_warning(
            f"With under {_MIN_BAI_SITE_COUNT} sites, differences in growth between places cannot "
            "be validated. The maps show good and bad years, and not where trees grow fastest."
        )
    return network, options, get_dating_faults(tables)


def _prepare_baseline(
    climate: ClimateInputs, seasons: dict[str, Layer], network: SiteNetwork, options: GrowthOptions
) -> tuple[Period, VSLiteInputs | None]:
    """Return the years of the normals, and the inputs of VS-Lite if the model contains it."""
    years = get_common_years(seasons)
    if not is_process_model(options.model):
        return options.baseline or (years[0], years[-1]), None
    driving_grids = find_driving_grids(climate.grids)
    season = GrowingSeason.parse(options.growing_season, network.is_southern)
    season_years = season.list_years(driving_grids)
    baseline = options.baseline or (
        max(years[0], season_years[0]),
        min(years[-1], season_years[-1]),
    )
    return baseline, VSLiteInputs(driving_grids, season, baseline)


def _format_title(options: GrowthOptions, years: Sequence[int]) -> str:
    """Return the title of the report."""
    quantity = options.proxy[0] if options.proxy else "ring-width index"
    if options.target == "bai":
        quantity = f"basal area increment at a diameter of {options.reference_diameter:g} cm"
    period = f"{years[0]}–{years[-1]}" if len(years) > 1 else years[0]
    species = f" of {options.species}" if options.species else ""
    return f"Tree growth{species}, {period}: {quantity}"


def _build_map_options(options: GrowthOptions, network: SiteNetwork) -> MapOptions:
    """Copy the options that have the same meaning for ``geoml map``."""
    excluded_names = ("crs", "x", "y", "time", "scenario", "scenarios", "species", "columns")
    values = {
        field.name: getattr(options, field.name)
        for field in dataclasses.fields(MapOptions)
        if field.name not in excluded_names and hasattr(options, field.name)
    }
    species = ("species",) if options.species else ()
    values["categorical"] += species
    columns = tuple(dict.fromkeys(options.columns + species))
    if (options.target == "bai" or is_process_model(options.model)) and network.series.min(
        axis=None
    ) >= 0:
        values["range"] = (0, float("inf"))
    return MapOptions(**values, columns=columns, time="year", task="regression")


def _build_stack(
    climate: ClimateInputs,
    seasons: dict[str, Layer],
    baseline: Period,
    network: SiteNetwork,
    vslite_inputs: VSLiteInputs | None,
    options: GrowthOptions,
) -> Stack:
    """Build the predictors: anomalies, normals for several sites, species and other layers."""
    layers = build_anomaly_layers(seasons, seasons, baseline)
    log_info(
        f"The predictors {format_list(layers, 30)} are anomalies from {baseline[0]}-{baseline[1]}."
    )
    if network.is_southern:
        log_info(
            "Each band is labelled by the year in which its growth year ends: the ring's year + 1."
        )
    if network.series.shape[1] > 1:
        layers |= build_normal_layers(climate.grids, baseline)
    if vslite_inputs:
        layers |= vslite_inputs.layers
    if options.species:
        column = find_column(network.sites, "species", "The table of sites")
        labels = {s.casefold(): s for s in parse_labels(network.sites, column, "").dropna()}
        if (label := labels.get(options.species.casefold())) is None:
            raise InputError(
                f'No site has the species "{options.species}". '
                f"{format_suggestion(options.species, labels.values())}"
            )
        layers[column] = ConstantLayer(Variable(column, "class", labels={0: label}), 0)
    other_sources = [
        {layer.name: layer.source} if layer.name else layer.source for layer in climate.other_layers
    ]
    return open_stack([layers, *other_sources], options)


def _build_site_year_samples(
    network: SiteNetwork, stack: Stack, site_columns: Sequence[str], options: GrowthOptions
) -> gpd.GeoDataFrame:
    """Build one sample for each site and year that has both an index and climate."""
    series = network.series.loc[slice(*options.period or (None, None))]
    values = series.rename_axis(index="ring_year", columns="site").unstack().dropna()
    table = values.rename(options.target).reset_index()
    table.insert(1, "year", table["ring_year"] + (1 if network.is_southern else 0))
    table = table[table["year"].isin(stack.years or ())]
    year_count = table["year"].nunique()
    if year_count < MIN_YEAR_COUNT:
        raise InputError(
            f"The rings and the climate share {year_count} years, but {MIN_YEAR_COUNT} are "
            f"required. Check the years, and any {format_option('period')}."
        )
    sites = network.sites.drop(columns=list(table), errors="ignore")
    columns = [find_column(sites, name, "The table of sites") for name in site_columns]
    table = table.join(sites[[*columns, "geometry"]], on="site").reset_index(drop=True)
    if not network.is_southern:
        table = table.drop(columns="ring_year")
    return gpd.GeoDataFrame(table, crs=sites.crs)


def _match_stack(
    predictors: Sequence[Predictor],
    stack: Stack,
    unchanged_names: Sequence[str],
    options: GrowthOptions,
) -> Stack:
    """Match `stack` to `predictors`, without checking the layers that the samples came from."""
    sampled_names = [name for name in unchanged_names if name not in options.columns]
    # The inputs of VS-Lite derive from the same variables as the seasons, which are checked.
    process_names = [p.name for p in predictors if p.kind == "number" and not p.quantiles]
    trust = (*sampled_names, *process_names, *options.trust)
    return match_predictors(predictors, stack, MatchOptions(trust=trust))
