"""What all cells of a reconstruction share: the chronologies, the years, the folds and seasons."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.core.geodesy import to_metric_coordinates
from geoml.core.variables import Target
from geoml.errors import InputError, format_option
from geoml.layers.base import Layer
from geoml.layers.loading.stack_builder import open_stack
from geoml.layers.stack import Stack
from geoml.report.components.formatting import format_count
from geoml.rings.chronologies.proxies import select_single_proxy
from geoml.rings.chronologies.sites import SiteNetwork
from geoml.rings.climate.growth_year import GrowthYear
from geoml.rings.climate.series import ClimateInputs, GriddedClimateVariable
from geoml.rings.climate.windows import MIN_YEAR_COUNT
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.reconstruction.sample_depth import compute_excess_noise
from geoml.rings.reconstruction.season_search import SeasonSearch, aggregate_candidate_seasons
from geoml.rings.reconstruction.verification import check_has_splits, split_in_halves
from geoml.samples.training_data import TrainingData
from geoml.utils.messages import log_info, quiet
from geoml.validation.splitting.factory import make_folds
from geoml.validation.splitting.folds import Folds


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldDesign:
    """The inputs of the regressions of every cell.

    The fits are, in order: the early half, the late half, each split, and all years.

    Attributes
    ----------
    target : Target
    seasons, fit_layers : tuple of str
        The season of each fit, and the name of its layer. They differ only in a search.
    search_p_value : float or None
    layer_years : dict of str to ndarray of shape (n_calibration_years,)
        The year of each layer in each calibration year.
    calibration_scores : ndarray of shape (n_sites, n_calibration_years)
        The chronologies as z-scores, with NaN for missing years.
    output_years : ndarray of shape (n_years,)
        The years that are reconstructed.
    output_scores, excess_noise : ndarray of shape (n_sites, n_years)
        The z-scores, and the variance that they gain from having few trees.
    nest_indices : ndarray of shape (n_years,)
        Equal for the years that have the same sites.
    training_masks : ndarray of bool, shape (n_fits, n_calibration_years)
    test_splits, test_years : ndarray of shape (n_tests,)
        The index of the split and of the calibration year of each held-out prediction.
    test_averaging : ndarray of shape (n_tests, n_tested_years)
        The matrix that averages the tests of each year.
    site_locations : ndarray of shape (n_sites, 2) or (n_sites, 3)
        In meters, from `to_metric_coordinates`.
    radius : float
        Maximum distance from a cell to its sites, in meters.
    is_scaled : bool
        Whether the fits get the variance of the climate.
    """

    target: Target
    seasons: tuple[str, ...]
    fit_layers: tuple[str, ...]
    search_p_value: float | None
    layer_years: dict[str, NDArray]
    calibration_scores: NDArray
    output_years: NDArray
    output_scores: NDArray
    excess_noise: NDArray
    nest_indices: NDArray
    training_masks: NDArray
    test_splits: NDArray
    test_years: NDArray
    test_averaging: NDArray
    site_locations: NDArray
    radius: float
    is_scaled: bool

    @property
    def calibration_years(self) -> NDArray:
        """The calibration years of the target."""
        return self.layer_years[self.target.name]

    @property
    def test_fits(self) -> NDArray:
        """The index of the fit of each held-out prediction."""
        return self.test_splits + 2


def build_field_design(
    sites: dict[str, pd.DataFrame],
    network: SiteNetwork,
    grid: GriddedClimateVariable,
    options: ReconstructOptions,
) -> tuple[FieldDesign, Stack, Folds]:
    """Standardize the chronologies, split the calibration years, and open each fit's season."""
    if not options.reach.unit:
        raise InputError(
            f'{format_option("reach")} must be in m or km, as in 450km, got "{options.reach}".'
        )
    series = network.series.dropna(how="all")
    statistic = options.statistic or grid.statistic
    growth_year = GrowthYear(network.is_southern, grid.is_daily)

    def build_layer(season: str) -> tuple[Layer, int]:
        """Return the layer of `season`, and its year minus the ring year."""
        calendar_season, offset = growth_year.to_calendar_season(growth_year.parse_window(season))
        return grid.build_seasonal_layer(calendar_season, statistic), offset

    candidates = {}
    if options.is_search:
        candidates = _read_candidate_seasons(network, grid, statistic)
        # The layers of a stack share their years, and some seasons lack the first or the last.
        climate_years = pd.concat(candidates, axis=1).dropna().index
        climate_years = climate_years[1 : len(climate_years) - network.is_southern]
    else:
        layer, year_offset = build_layer(options.season or "")
        climate_years = pd.Index(layer.years or (), dtype=int) - year_offset
    calibration = _select_calibration(series, climate_years, options)
    ring_years = calibration.index.to_numpy()
    folds = _make_year_folds(ring_years + (0 if candidates else year_offset), options)
    splits = [*folds.splits, *filter(None, [folds.holdout])]
    indices = np.arange(len(ring_years))
    training_masks = np.vstack(
        [split_in_halves(len(indices)), *(np.isin(indices, s.train) for s in splits), indices >= 0]
    )
    seasons, p_value = (options.season or "",) * len(training_masks), None
    if candidates:
        search = _build_search(candidates, calibration)
        seasons = tuple(search.select_season(np.flatnonzero(mask)) for mask in training_masks)
        p_value = search.compute_p_value(options.seed)
    layers = {f"{grid.name}_{season}": build_layer(season) for season in reversed(seasons)}
    name, (layer, year_offset) = next(iter(layers.items()))
    log_info(f'The target is the {statistic} of "{grid.name}" over {seasons[-1]}.')
    if year_offset:
        log_info("Each band is labelled by the year in which its season ends.")
    stack = open_stack({name: layer for name, (layer, _) in layers.items()}, options)
    scores = (series[calibration.columns] - calibration.mean()) / calibration.std()
    scores = scores.dropna(how="all")
    years = scores.index + year_offset
    output = scores[years.isin(options.select_years(years.tolist()) or ())]
    noise = {
        site: compute_excess_noise(
            sites[site], select_single_proxy(sites[site], options.proxy, site), calibration.index
        )
        for site in calibration
    }
    test_years = np.concatenate([split.test for split in splits])
    is_test_of_year = test_years[:, None] == np.unique(test_years)
    points = network.sites.geometry[calibration.columns].to_crs(stack.grid.crs)
    design = FieldDesign(
        target=Target(name, "regression", options.units or layer.variable.units),
        seasons=seasons,
        fit_layers=tuple(f"{grid.name}_{season}" for season in seasons),
        search_p_value=p_value,
        layer_years={name: ring_years + offset for name, (_, offset) in layers.items()},
        calibration_scores=scores.reindex(ring_years).to_numpy().T,
        output_years=output.index.to_numpy() + year_offset,
        output_scores=output.to_numpy().T,
        excess_noise=(pd.DataFrame(noise, output.index) / calibration.var()).fillna(0).to_numpy().T,
        nest_indices=np.unique(output.notna(), axis=0, return_inverse=True)[1],
        training_masks=training_masks,
        test_splits=np.repeat(np.arange(len(splits)), [len(split.test) for split in splits]),
        test_years=test_years,
        test_averaging=is_test_of_year / is_test_of_year.sum(axis=0),
        site_locations=to_metric_coordinates(points.get_coordinates().to_numpy(), stack.grid.crs),
        radius=options.reach.value,
        is_scaled=options.scale_variance,
    )
    return design, stack, folds


def _select_calibration(
    series: pd.DataFrame, climate_years: pd.Index, options: ReconstructOptions
) -> pd.DataFrame:
    """Return the calibration years of the chronologies that have enough of them."""
    period = slice(*options.period or (None, None))
    calibration = series[series.index.isin(climate_years)].loc[period]
    if len(calibration) < 2 * MIN_YEAR_COUNT:
        raise InputError(
            f"The rings and the climate share {len(calibration)} years, but a grid requires "
            f"{2 * MIN_YEAR_COUNT}. Check the years, and any {format_option('period')}."
        )
    is_usable = (calibration.count() >= MIN_YEAR_COUNT) & (calibration.std() > 0)
    if not is_usable.any():
        raise InputError(f"No chronology shares {MIN_YEAR_COUNT} years with the climate. Add one.")
    if not is_usable.all():
        dropped_count = int((~is_usable).sum())
        log_info(f"{format_count(dropped_count, 'site')} share too few years with the climate.")
    return calibration.loc[:, is_usable]


def _make_year_folds(years: NDArray, options: ReconstructOptions) -> Folds:
    """Split the calibration years. The training data are a placeholder with one row per year."""
    table = pd.DataFrame({"year": years})
    target = Target("year", "regression")
    data = TrainingData(
        X=table[[]], y=years.astype(float), target=target, predictors=(), table=table, years=years
    )
    folds = make_folds(data, options.folds or "years:5", seed=options.seed)
    check_has_splits(folds)
    log_info(folds.description)
    return folds


def _read_candidate_seasons(
    network: SiteNetwork, grid: GriddedClimateVariable, statistic: str
) -> dict[str, pd.DataFrame]:
    """Return the candidate seasons in the cell of each site that has climate there."""
    candidates = {}
    for site, point in network.sites.geometry.items():
        with contextlib.suppress(InputError), quiet():
            (climate,) = ClimateInputs(grids=[grid]).extract_series(
                point.x, point.y, network.sites.crs
            )
            candidates[site] = aggregate_candidate_seasons(climate, network.is_southern, statistic)
    if not candidates:
        raise _create_search_error(grid.name)
    return candidates


def _build_search(candidates: dict[str, pd.DataFrame], calibration: pd.DataFrame) -> SeasonSearch:
    """Pair each chronology with the climate of its own cell."""
    sites = [site for site in calibration if site in candidates]
    if not sites:
        raise _create_search_error("the climate")
    seasons = [s for s in candidates[sites[0]] if all(s in candidates[site] for site in sites)]
    climate = [candidates[site].loc[calibration.index, seasons].to_numpy().T for site in sites]
    return SeasonSearch(seasons, np.array(climate), calibration[sites].to_numpy().T)


def _create_search_error(climate_name: str) -> InputError:
    return InputError(
        f"No site lies in a cell of {climate_name} with values, so no season can be searched for. "
        f"Name one, as in {format_option('season', 'jun-aug')}."
    )
