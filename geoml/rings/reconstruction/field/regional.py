"""The area-weighted mean of a reconstructed field, with its error and its verification."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.mapping.tile import Tile
from geoml.rings.reconstruction.error_model import ErrorModel, compute_interval
from geoml.rings.reconstruction.field.design import FieldDesign
from geoml.rings.reconstruction.verification import score_verification
from geoml.stats.correlation import divide_or_nan
from geoml.stats.time_series import SIGNIFICANCE_LEVEL
from geoml.validation.scoring.metrics import compute_efficiency

# The fraction of cells that can pass by chance. It exceeds the significance level because climate
# is spatially autocorrelated, so false positives occur in clusters.
_CHANCE_FRACTION = 0.1

# The counters of tiles are integers, so the sums pass through them in fixed point.
_FIXED_POINT_SCALE = 2.0**64


@dataclass(kw_only=True)
class RegionalSums:
    """Sums over cells, each weighted by its area in square meters.

    Attributes
    ----------
    area : ndarray of shape ()
        Of the region: the cells with a complete climate record and a site in reach.
    observed : ndarray of shape (n_fits, n_calibration_years)
        Over the region.
    half_predictions : ndarray of shape (2, n_calibration_years)
        The predictions from each half of the years, over the region.
    mapped_areas, mapped_means : ndarray of shape (n_nests,)
        The area and the calibration mean of the cells that each nest maps. The remaining sums are
        over those cells.
    held_out_anomalies : ndarray of shape (n_nests, n_tested_years)
    site_coefficients : ndarray of shape (n_nests, n_sites)
    predictions : ndarray of shape (n_years,)
    """

    area: NDArray
    observed: NDArray
    half_predictions: NDArray
    mapped_areas: NDArray
    mapped_means: NDArray
    held_out_anomalies: NDArray
    site_coefficients: NDArray
    predictions: NDArray

    @classmethod
    def create(cls, design: FieldDesign) -> Self:
        """Create sums of zero."""
        nest_count = design.nest_indices.max() + 1
        return cls(
            area=np.zeros(()),
            observed=np.zeros(design.training_masks.shape),
            half_predictions=np.zeros((2, len(design.calibration_years))),
            mapped_areas=np.zeros(nest_count),
            mapped_means=np.zeros(nest_count),
            held_out_anomalies=np.zeros((nest_count, design.test_averaging.shape[1])),
            site_coefficients=np.zeros((nest_count, len(design.site_locations))),
            predictions=np.zeros(len(design.output_years)),
        )

    def add_to_tile(self, tile: Tile) -> None:
        """Add the sums to the counters of `tile`."""
        for name, values in vars(self).items():
            for index in np.flatnonzero(values):
                tile.add_count(f"{name} {index}", int(values.flat[index] * _FIXED_POINT_SCALE))

    @classmethod
    def from_tallies(cls, design: FieldDesign, tallies: Mapping[str, int]) -> Self:
        """Read the totals of `add_to_tile` over all tiles."""
        sums = cls.create(design)
        for name, values in vars(sums).items():
            values.flat = [
                tallies.get(f"{name} {index}", 0) / _FIXED_POINT_SCALE
                for index in range(values.size)
            ]
        return sums


def exceeds_chance(mapped_fraction: NDArray | float, search_p_value: float | None) -> NDArray:
    """Test whether more cells have skill than chance explains, after any significant search."""
    is_significant = search_p_value is None or search_p_value < SIGNIFICANCE_LEVEL
    return np.greater(mapped_fraction, _CHANCE_FRACTION) & is_significant


def build_regional_series(design: FieldDesign, sums: RegionalSums, level: float) -> pd.DataFrame:
    """Build `FieldResult.regional`.

    The mapped cells change from year to year, so their mean anomaly is added to the calibration
    mean of the whole region. Its residuals are those of the held-out maps, averaged over the same
    cells, and so include the correlation between the cells' errors.
    """
    nests = design.nest_indices
    observed = divide_or_nan(sums.observed, sums.area)
    region_mean = observed[-1].mean()
    observed_anomalies = observed[design.test_fits, design.test_years] @ design.test_averaging
    observed_anomalies -= region_mean
    held_out = divide_or_nan(sums.held_out_anomalies, sums.mapped_areas[:, None])
    has_skill = compute_efficiency(observed_anomalies, held_out, observed_anomalies.mean()) > 0
    has_skill &= exceeds_chance(divide_or_nan(sums.mapped_areas, sums.area), design.search_p_value)
    map_mean = divide_or_nan(sums.predictions, sums.mapped_areas[nests])
    anomalies = map_mean - divide_or_nan(sums.mapped_means, sums.mapped_areas)[nests]
    prediction = np.where(has_skill[nests], region_mean + anomalies, np.nan)
    error_model = ErrorModel(design.calibration_years, design.output_years)
    variances = np.full(len(nests), np.nan)
    for nest in np.flatnonzero(has_skill):
        columns = np.flatnonzero(nests == nest)
        coefficients = sums.site_coefficients[nest] / sums.mapped_areas[nest]
        variances[columns] = (
            error_model.compute_variance(observed_anomalies - held_out[nest], columns)
            + coefficients**2 @ design.excess_noise[:, columns]
        )
    lower, upper = compute_interval(prediction, np.sqrt(variances), level)
    columns_by_name = {
        "prediction": prediction,
        "lower": lower,
        "upper": upper,
        "observed": pd.Series(observed[-1], design.calibration_years),
        "error": np.sqrt(variances),
        "map_mean": map_mean,
        "area_fraction": divide_or_nan(sums.mapped_areas[nests], sums.area).round(6),
    }
    return pd.DataFrame(columns_by_name, pd.Index(design.output_years, name="year"))


def verify_regional_series(design: FieldDesign, sums: RegionalSums) -> pd.DataFrame:
    """Score the regional mean of a fit to each half of the years on the other half.

    It includes the cells without skill, since those are identified with the help of both halves.
    """
    observed = divide_or_nan(sums.observed[:2], sums.area)
    predicted = divide_or_nan(sums.half_predictions, sums.area)
    table = pd.DataFrame(
        score_verification(design.calibration_years, *arrays)
        for arrays in zip(observed, predicted, design.training_masks[:2], strict=True)
    )
    if design.search_p_value is not None:
        table.insert(0, "season", design.seasons[:2])
    return table
