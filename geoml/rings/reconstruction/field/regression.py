"""Point-by-point regression of many cells on their nearby chronologies (Cook et al. 1999)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geoml.rings.climate.windows import MIN_YEAR_COUNT


@dataclass(frozen=True)
class Regression:
    """The regression of each cell on the weighted average of some sites.

    Attributes
    ----------
    intercept, slope : ndarray of shape (n_fits, n_cells)
    composite : ndarray of shape (n_fits, n_cells, n_years)
        That average, in the calibration years.
    site_weights : ndarray of shape (n_fits, n_cells, n_sites)
    """

    intercept: NDArray
    slope: NDArray
    composite: NDArray
    site_weights: NDArray

    def compute_site_coefficients(self) -> NDArray:
        """Return the (n_cells, n_sites) coefficients of the last fit, for years with every site."""
        weights = self.site_weights[-1]
        weight_sums = np.maximum(np.abs(weights).sum(axis=1), 1e-30)
        return weights * (self.slope[-1] / weight_sums)[:, None]


class CellCalibration:
    """The site weights of a batch of cells, r·|r|, fitted to each set of training years.

    Parameters
    ----------
    observed : ndarray of shape (n_fits, n_cells, n_years)
        The climate of each fit in the calibration years.
    scores : ndarray of shape (n_sites, n_years)
    is_in_radius : ndarray of bool, shape (n_cells, n_sites)
    training_masks : ndarray of bool, shape (n_fits, n_years)
    is_scaled : bool
        Whether a fit gets the variance of the climate instead of the least squared error.
    """

    def __init__(
        self,
        *,
        observed: NDArray,
        scores: NDArray,
        is_in_radius: NDArray,
        training_masks: NDArray,
        is_scaled: bool,
    ) -> None:
        self.observed = observed
        self.scores = scores
        self.is_scaled = is_scaled
        self.year_weights = (training_masks / training_masks.sum(axis=1, keepdims=True))[:, :, None]
        self.means = (observed @ self.year_weights)[..., 0]
        self.anomalies = (observed - self.means[:, :, None]) * training_masks[:, None]
        self.variances = (self.anomalies**2 @ self.year_weights)[..., 0]
        is_valid = ~np.isnan(scores) & training_masks[:, None]
        counts = np.maximum(is_valid.sum(axis=2, keepdims=True), 1)
        filled = np.where(is_valid, scores, 0)
        centered = np.where(is_valid, filled - filled.sum(axis=2, keepdims=True) / counts, 0)
        squared_norms = (self.anomalies**2 @ is_valid.mT) * (centered**2).sum(axis=2)[:, None]
        r = self.anomalies @ centered.mT / np.sqrt(np.maximum(squared_norms, 1e-30))
        self.site_weights = r * np.abs(r) * is_in_radius * (counts.mT >= MIN_YEAR_COUNT // 2)

    def fit_regression(self, site_mask: NDArray) -> Regression:
        """Regress the climate on the weighted average of the sites in `site_mask`."""
        weights = self.site_weights[:, :, site_mask]
        composite = _compute_composite(weights, self.scores[site_mask])
        mean = (composite @ self.year_weights)[..., 0]
        variance = (composite**2 @ self.year_weights)[..., 0] - mean**2
        variance = np.where(variance > 1e-12, variance, np.inf)
        slope = ((composite * self.anomalies) @ self.year_weights)[..., 0] / variance
        if self.is_scaled:
            slope = np.sign(slope) * np.sqrt(self.variances / variance)
        return Regression(self.means - slope * mean, slope, composite, weights)


def _compute_composite(weights: NDArray, scores: NDArray) -> NDArray:
    """Compute each year's weighted average of the sites with a value, or 0 if there is none."""
    is_valid = ~np.isnan(scores)
    weight_sums = np.abs(weights) @ (is_valid[:, :1] if is_valid.all() else is_valid)
    return weights @ np.nan_to_num(scores) / np.maximum(weight_sums, 1e-30)
