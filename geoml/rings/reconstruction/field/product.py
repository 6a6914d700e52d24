"""The tile product that reconstructs a yearly layer in each cell from nearby chronologies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geoml.core.band import Band, RasterSpec
from geoml.core.geodesy import to_metric_coordinates
from geoml.mapping.tile import Tile
from geoml.rings.climate.field_products import FieldRasterKind
from geoml.rings.reconstruction.error_model import ErrorModel
from geoml.rings.reconstruction.field.design import FieldDesign
from geoml.rings.reconstruction.field.regional import RegionalSums
from geoml.rings.reconstruction.field.regression import CellCalibration, Regression
from geoml.rings.reconstruction.season_search import match_moments
from geoml.stats.correlation import compute_correlation
from geoml.stats.time_series import (
    SIGNIFICANCE_LEVEL,
    compute_correlation_p_value,
    compute_effective_sample_size,
    compute_lag1_autocorrelation,
    standardize_series,
)
from geoml.validation.scoring.metrics import compute_efficiency

CELL_COUNT_KEY = "cells"
"""The key under which `FieldReconstruction` counts the cells with a complete climate record."""

_CELL_BATCH_SIZE = 1024


@dataclass(frozen=True, kw_only=True)
class _SkillScores:
    """Scores on the held-out years, each of shape (n_cells,)."""

    re: NDArray
    ce: NDArray
    has_skill: NDArray


@dataclass(frozen=True, eq=False)
class FieldReconstruction:
    """The maps of a reconstruction. Its tallies hold the `RegionalSums` of the grid.

    Fewer chronologies cover earlier years, so each nest of them is fitted and validated separately.
    """

    design: FieldDesign

    @property
    def raster_specs(self) -> Sequence[RasterSpec]:
        """The reconstruction, RE, CE, the standard error and the first year with skill."""
        target = self.design.target

        def create_yearly_bands(name: str) -> tuple[Band, ...]:
            years = self.design.output_years.tolist()
            return tuple(Band(f"{name} {year}", units=target.units, year=year) for year in years)

        bands_by_kind = {
            FieldRasterKind.RECONSTRUCTION: create_yearly_bands(target.name),
            FieldRasterKind.RE: (Band("RE", "change"),),
            FieldRasterKind.CE: (Band("CE", "change"),),
            FieldRasterKind.RMSE: create_yearly_bands("RMSE"),
            FieldRasterKind.FIRST_YEAR: (Band("first year with skill"),),
        }
        return [
            RasterSpec(kind, f"{kind}.tif", bands, target_name=target.name)
            for kind, bands in bands_by_kind.items()
        ]

    def __call__(self, tile: Tile) -> Mapping[str, NDArray]:
        design = self.design
        specs = self.raster_specs
        maps = {s.filename: np.full((len(s.bands), tile.size), np.nan, np.float32) for s in specs}
        layers = {
            name: np.array([tile.read([name], year)[0] for year in years.tolist()])
            for name, years in design.layer_years.items()
        }
        is_complete = np.all(
            [np.isfinite(values).all(axis=0) for values in layers.values()], axis=0
        )
        valid_cells = np.flatnonzero(is_complete & (np.ptp(layers[design.target.name], axis=0) > 0))
        tile.add_count(CELL_COUNT_KEY, len(valid_cells))
        if not len(valid_cells):
            return maps
        centers = to_metric_coordinates(np.column_stack(tile.compute_cell_centers()), tile.grid.crs)
        areas = tile.compute_cell_areas().astype(float)
        error_model = ErrorModel(design.calibration_years, design.output_years)
        sums = RegionalSums.create(design)
        for offset in range(0, len(valid_cells), _CELL_BATCH_SIZE):
            cells = valid_cells[offset : offset + _CELL_BATCH_SIZE]
            distances = np.linalg.norm(centers[cells, None] - design.site_locations, axis=2)
            is_in_radius = distances <= design.radius
            has_sites = is_in_radius.any(axis=1)
            if has_sites.any():
                cells = cells[has_sites]
                observed = self._select_observations(layers, cells)
                sums.area += areas[cells].sum()
                sums.observed += areas[cells] @ observed
                batch = _CellBatch(design, observed, is_in_radius[has_sites])
                batch.add_half_predictions(sums, areas[cells])
                values_by_kind = batch.reconstruct(error_model, sums, areas[cells])
                for spec in specs:
                    maps[spec.filename][:, cells] = values_by_kind[spec.kind].T
        sums.add_to_tile(tile)
        return maps

    def _select_observations(self, layers: dict[str, NDArray], cells: NDArray) -> NDArray:
        """Return (n_fits, n_cells, n_years) climate, with each season scaled like the target."""
        target_name = self.design.target.name
        target = layers[target_name][:, cells].T.astype(float)
        scaled = {
            name: match_moments(values[:, cells].T.astype(float), target)
            for name, values in layers.items()
            if name != target_name
        }
        return np.array([scaled.get(name, target) for name in self.design.fit_layers])


class _CellBatch:
    """The fits of some cells, to the sites that are near any of them.

    Parameters
    ----------
    design : FieldDesign
    observed : ndarray of shape (n_fits, n_cells, n_calibration_years)
    is_in_radius : ndarray of bool, shape (n_cells, n_sites)
    """

    def __init__(self, design: FieldDesign, observed: NDArray, is_in_radius: NDArray) -> None:
        self.design = design
        self.sites = np.flatnonzero(is_in_radius.any(axis=0))
        self.means = observed[-1].mean(axis=1, keepdims=True)
        self.autocorrelation = compute_lag1_autocorrelation(standardize_series(observed[-1]))
        self.test_observed = observed[design.test_fits, :, design.test_years].T

        def calibrate(fits: slice) -> CellCalibration:
            return CellCalibration(
                observed=observed[fits],
                scores=design.calibration_scores[self.sites],
                is_in_radius=is_in_radius[:, self.sites],
                training_masks=design.training_masks[fits],
                is_scaled=design.is_scaled,
            )

        self.halves = calibrate(slice(2))
        self.calibration = calibrate(slice(2, None))

    def add_half_predictions(self, sums: RegionalSums, areas: NDArray) -> None:
        """Add the predictions of every cell, with or without skill, from each half of the years."""
        fit = self.halves.fit_regression(np.ones(len(self.sites), bool))
        predicted = fit.intercept[..., None] + fit.slope[..., None] * fit.composite
        sums.half_predictions += areas @ predicted

    def reconstruct(
        self, error_model: ErrorModel, sums: RegionalSums, areas: NDArray
    ) -> dict[str, NDArray]:
        """Return (n_cells, n_bands) values by kind of raster, and add the mapped ones to `sums`."""
        design = self.design
        network = self._compute_skill(self.calibration.fit_regression(self.sites >= 0))
        values, errors = np.full((2, len(areas), len(design.output_years)), np.nan)
        observed_anomalies = (self.test_observed - self.means) @ design.test_averaging
        has_value = ~np.isnan(design.output_scores[self.sites].T)
        site_masks, mask_indices = np.unique(has_value, axis=0, return_inverse=True)
        for mask_index, site_mask in enumerate(site_masks):
            fit = self.calibration.fit_regression(site_mask)
            cells = np.flatnonzero(self._compute_skill(fit).has_skill & network.has_skill)
            columns = np.flatnonzero(mask_indices == mask_index)
            sites = self.sites[site_mask]
            coefficients = fit.compute_site_coefficients()[cells]
            predicted = coefficients @ design.output_scores[np.ix_(sites, columns)]
            predicted += fit.intercept[-1, cells, None]
            held_out = self._predict_held_out_anomalies(fit)[cells]
            variances = error_model.compute_variance(observed_anomalies[cells] - held_out, columns)
            variances += coefficients**2 @ design.excess_noise[np.ix_(sites, columns)]
            values[np.ix_(cells, columns)] = predicted
            errors[np.ix_(cells, columns)] = np.sqrt(variances)
            weights = areas[cells]
            nests = np.unique(design.nest_indices[columns])
            sums.mapped_areas[nests] += weights.sum()
            sums.mapped_means[nests] += weights @ self.means[cells, 0]
            sums.held_out_anomalies[nests] += weights @ held_out
            sums.site_coefficients[np.ix_(nests, sites)] += weights @ coefficients
            sums.predictions[columns] += weights @ predicted
        is_valid = ~np.isnan(values)
        first_years = design.output_years[is_valid.argmax(axis=1)]
        return {
            FieldRasterKind.RECONSTRUCTION: values,
            FieldRasterKind.RE: network.re[:, None],
            FieldRasterKind.CE: network.ce[:, None],
            FieldRasterKind.RMSE: errors,
            FieldRasterKind.FIRST_YEAR: np.where(is_valid.any(axis=1), first_years, np.nan)[
                :, None
            ],
        }

    def _predict_held_out_anomalies(self, fit: Regression) -> NDArray:
        """Return (n_cells, n_tested_years) departures from each fit's mean over all years.

        `ErrorModel` adds the error of the mean.
        """
        splits, years = self.design.test_splits, self.design.test_years
        anomalies = fit.composite[splits, :, years] - fit.composite.mean(axis=2)[splits]
        return (fit.slope[splits] * anomalies).T @ self.design.test_averaging

    def _compute_skill(self, fit: Regression) -> _SkillScores:
        """Score the pooled test years. Skill requires RE > 0, CE > 0 and a significant r."""
        splits, years = self.design.test_splits, self.design.test_years
        observed = self.test_observed
        predicted = (fit.intercept[splits] + fit.slope[splits] * fit.composite[splits, :, years]).T
        re = compute_efficiency(observed, predicted, self.calibration.means[splits].T)
        ce = compute_efficiency(observed, predicted, observed.mean(axis=1, keepdims=True))
        size = compute_effective_sample_size(
            len(set(years)),
            self.autocorrelation,
            compute_lag1_autocorrelation(standardize_series(fit.composite[-1])),
        )
        p_values = compute_correlation_p_value(compute_correlation(observed, predicted), size)
        has_skill = (re > 0) & (ce > 0) & (p_values < SIGNIFICANCE_LEVEL)
        return _SkillScores(re=re, ce=ce, has_skill=has_skill)
