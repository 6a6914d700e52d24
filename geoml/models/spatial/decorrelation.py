"""Transforms of rows with spatially correlated errors, for generalized least squares."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from geoml.fitted.functions.covariance import Covariance
from geoml.models.spatial.sites import Sites, get_noise_variance
from geoml.models.spatial.vecchia import ConditioningSets

NEIGHBOR_COUNT = 20
"""The size of the conditioning sets that `Decorrelation` takes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Decorrelation:
    """A table whose errors are made independent, with variance 1, by Vecchia's approximation.

    Attributes
    ----------
    table : ndarray of shape (n_rows, n_columns)
        The rows have the errors that `covariance` describes.
    sites : Sites
    sets : ConditioningSets
        One for every site.
    covariance : Covariance
    weights : ndarray of shape (n_sites, set_size)
        The result of `ConditioningSets.solve_weights`.
    site_rows : ndarray of shape (n_sites, n_columns)
        The decorrelated means of the sites, in the order of `sets`.
    """

    table: NDArray
    sites: Sites
    sets: ConditioningSets
    covariance: Covariance
    weights: NDArray
    site_rows: NDArray

    @classmethod
    def from_table(
        cls, table: NDArray, sites: Sites, sets: ConditioningSets, covariance: Covariance
    ) -> Self:
        """Decorrelate the means of the sites."""
        weights = sets.solve_weights(covariance)
        site_rows = _whiten_means(table, sites, sets, weights)
        return cls(
            table=table,
            sites=sites,
            sets=sets,
            covariance=covariance,
            weights=weights,
            site_rows=site_rows,
        )

    def compute_rows(self, mask: NDArray | None = None) -> NDArray:
        """Return the decorrelated rows of the table, or those that use only the rows in `mask`.

        There is a row per site, followed by the rows of `append_deviations`.
        """
        if mask is None:
            return append_deviations(self.site_rows, self.table, self.sites, self.covariance)
        indices = self.sets.indices
        # The appended value is that of the padding, whose index is -1.
        is_member_retained = np.append(self.sites.find_sites(mask), False)[indices]
        is_changed = np.append(self.sites.find_sites(~mask), False)[indices].any(axis=1)
        is_recomputed = is_changed & is_member_retained[:, -1]
        sets = replace(self.sets, indices=np.where(is_member_retained, indices, -1)[is_recomputed])
        weights = sets.solve_weights(self.covariance)
        changed_rows = _whiten_means(self.table, self.sites, sets, weights, mask)
        rows = np.vstack([self.site_rows[~is_changed], changed_rows])
        if len(rows) == np.count_nonzero(mask):
            return rows
        sites = self.sites.select_rows(mask)
        return append_deviations(rows, self.table[mask], sites, self.covariance)

    def predict_leave_one_out(self, residuals: NDArray) -> NDArray:
        """Krige (n_rows,) `residuals` at each row, from all other sites (Dubrule 1983)."""
        whitening = self.sets.build_whitening(self.weights)
        means = self.sites.average_rows(residuals)
        precisions = np.bincount(whitening.indices, whitening.data**2, len(means))
        return (means - whitening.T @ (whitening @ means) / precisions)[self.sites.labels]


def _whiten_means(
    table: NDArray,
    sites: Sites,
    sets: ConditioningSets,
    weights: NDArray,
    mask: NDArray | None = None,
) -> NDArray:
    """Apply the `weights` of `sets` to the sites' means of the rows of `table` in `mask`."""
    if len(sites) < len(table):
        return sets.build_whitening(weights) @ sites.average_rows(table, mask)
    # With one row per site, reordering the indices saves a copy of the table.
    indices = np.argsort(sites.labels)[sets.indices]
    return replace(sets, indices=indices).build_whitening(weights) @ table


def decorrelate_exactly(table: NDArray, sites: Sites, covariance: Covariance) -> NDArray:
    """Return the equivalent of `Decorrelation.compute_rows`, from the full covariance matrix."""
    matrix = covariance.compute_matrix(sites.points, sites.points)
    matrix.flat[:: len(sites) + 1] += get_noise_variance(covariance)
    rows = solve_triangular(np.linalg.cholesky(matrix), sites.average_rows(table), lower=True)
    return append_deviations(rows, table, sites, covariance)


def append_deviations(
    site_rows: NDArray, table: NDArray, sites: Sites, covariance: Covariance
) -> NDArray:
    """Append the scaled deviations of the rows of `table` that differ from their site's mean.

    Such rows are observations at several depths or in several years.
    """
    if len(sites) == len(table):
        return site_rows
    deviations = table - sites.average_rows(table)[sites.labels]
    deviations *= np.sqrt(sites.weights / get_noise_variance(covariance))[:, None]
    varies = (np.abs(deviations) > 1e-9 * np.abs(site_rows).max(axis=0)).any(axis=1)
    return np.vstack([site_rows, deviations[varies]])
