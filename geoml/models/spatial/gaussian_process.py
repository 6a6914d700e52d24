"""A penalized linear trend and a spatial covariance, fitted jointly as one Gaussian process."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from geoml.models.linear.families import GAUSSIAN
from geoml.models.linear.likelihood import Likelihood, PenalizedFit, fit_penalized
from geoml.models.spatial.covariance_fit import (
    CovarianceFit,
    fit_residual_covariance,
    select_likelihood_sets,
)
from geoml.models.spatial.decorrelation import NEIGHBOR_COUNT, Decorrelation
from geoml.models.spatial.sites import Sites
from geoml.models.spatial.vecchia import ConditioningSets

_MAX_COMPONENT_COUNT = 32


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """A trend with normal priors on its coefficients, plus spatially correlated errors.

    The covariance is estimated with the trend integrated out, and the trend by generalized least
    squares. Neither is fitted first, so neither takes the variation that belongs to the other.

    Attributes
    ----------
    decorrelation : Decorrelation
        Of the design matrix and, in the last column, the response minus `mean`.
    mean : float
    covariance_fit : CovarianceFit
    fit : PenalizedFit
        The penalties for errors of variance 1, and the coefficients for the centered response.
    """

    decorrelation: Decorrelation
    mean: float
    covariance_fit: CovarianceFit
    fit: PenalizedFit

    @classmethod
    def from_likelihood(
        cls, likelihood: Likelihood, sites: Sites, groups: NDArray, variances: NDArray, seed: int
    ) -> Self:
        """Alternate between the covariance and the priors of the trend.

        `groups` and `variances` are as in `fit_penalized`.
        """
        mean = float(np.average(likelihood.y[:, 0], weights=likelihood.weights))
        table = np.hstack([likelihood.design, likelihood.y - mean])
        target_variance = float(np.average(table[:, -1] ** 2, weights=likelihood.weights))
        means = sites.average_rows(table)
        design, y = means[:, :-1], means[:, -1:]
        gram = design.T @ design
        sets = ConditioningSets.from_points(sites.points, NEIGHBOR_COUNT, seed)
        likelihood_sets = select_likelihood_sets(sites.points, seed, sets)
        prior_variances = target_variance * np.append(4, variances[groups])
        # The minor components of the trend start from a ridge fit.
        penalty = np.append(0, 1 / variances[groups])
        coefficients = likelihood.minimize_by_newton(penalty)[0]
        coefficients[0] -= mean
        covariance_fit = fit = None
        for is_preliminary in (True, False):
            components, offset = _extract_components(design, gram, prior_variances, coefficients)
            covariance_fit = fit_residual_covariance(
                likelihood_sets,
                y - offset,
                design=components,
                initial=covariance_fit,
                is_preliminary=is_preliminary,
            )
            decorrelation = Decorrelation.from_table(table, sites, sets, covariance_fit.covariance)
            whitened = _build_likelihood(decorrelation.compute_rows())
            # `fit_penalized` takes the priors relative to the variance of its response.
            null_variance = whitened.compute_deviance(whitened.compute_null_coefficients())
            ratio = target_variance * len(whitened.y) / max(null_variance, 1e-100)
            fit = fit_penalized(
                whitened, groups, variances * ratio, start=fit, is_preliminary=is_preliminary
            )
            coefficients = fit.coefficients
            prior_variances[1:] = 1 / fit.penalty[1:]
        assert covariance_fit is not None and fit is not None
        return cls(decorrelation, mean, covariance_fit, fit)

    def compute_coefficients(self, mask: NDArray | None = None) -> NDArray:
        """Return the trend's (n_columns, 1) coefficients on the rows in `mask`, or on all rows."""
        coefficients = self.fit.coefficients.copy()
        if mask is not None:
            whitened = _build_likelihood(self.decorrelation.compute_rows(mask))
            coefficients = whitened.minimize_by_newton(self.fit.penalty)[0]
        coefficients[0] += self.mean
        return coefficients


def _build_likelihood(rows: NDArray) -> Likelihood:
    """Return the likelihood of decorrelated `rows`, whose last column is the response."""
    return Likelihood(rows[:, :-1], rows[:, -1:], np.ones(len(rows)), GAUSSIAN)


def _extract_components(
    design: NDArray, gram: NDArray, prior_variances: NDArray, coefficients: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the trend's components of largest prior variance, and the fitted sum of the others."""
    scales = np.sqrt(prior_variances)
    eigenvectors = np.linalg.eigh(gram * np.outer(scales, scales))[1]
    minor, major = np.split(eigenvectors, [max(len(scales) - _MAX_COMPONENT_COUNT, 0)], axis=1)
    minor_coefficients = scales[:, None] * (minor @ (minor.T @ (coefficients / scales[:, None])))
    return design @ (scales[:, None] * major), design @ minor_coefficients
