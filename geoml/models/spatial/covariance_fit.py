"""Estimation of a spatial covariance by marginal likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from geoml.fitted.functions.covariance import Covariance
from geoml.models.spatial.vecchia import ConditioningSets

_NEIGHBOR_COUNT = 15
_MAX_SET_COUNT = 768
_MAX_PRIOR_DEVIATIONS = 5.0
_MAX_ITERATION_COUNT = 25
_MAX_STEP_LENGTH = 1.5  # in prior standard deviations
_DIFFERENCE_STEP = 1e-5
_TOLERANCE_PER_SET = 1.3e-4  # of the log-posterior, whose sampling error is far larger


@dataclass(frozen=True, eq=False)
class CovarianceFit:
    """A fitted covariance.

    Attributes
    ----------
    covariance : Covariance
    log_likelihood_gain : float
        The log-likelihood in excess of that of uncorrelated values.
    deviations : ndarray of shape (n_parameters,)
        The parameters, in prior standard deviations from the prior mean.
    """

    covariance: Covariance
    log_likelihood_gain: float
    deviations: NDArray


class _Evaluation(NamedTuple):
    """The loss of a covariance, and the intermediate results that its gradient needs.

    Attributes
    ----------
    loss : float
    weights : ndarray of shape (n_sets, set_size)
    coefficients : ndarray of shape (n_terms, n_columns)
        The posterior mean of the trend.
    errors : ndarray of shape (n_sets, n_columns)
        The whitened residuals.
    gains : ndarray of shape (n_sets, n_terms)
        The whitened design times the posterior covariance of the coefficients.
    """

    loss: float
    weights: NDArray
    coefficients: NDArray
    errors: NDArray
    gains: NDArray


@dataclass(frozen=True, eq=False)
class SpatialLikelihood:
    """The likelihood of values at sites, with the coefficients of a trend integrated out.

    Attributes
    ----------
    sets : ConditioningSets
    values : ndarray of shape (n_sites, n_columns)
        The columns are independent, and have the same covariance.
    design : ndarray of shape (n_sites, n_terms)
        The terms of the trend, whose coefficients have standard normal priors.
    """

    sets: ConditioningSets
    values: NDArray
    design: NDArray

    def compute_uncorrelated_loss(self, variance: float) -> float:
        """Return the least loss of a pure nugget that is at most about `variance`."""
        rows = self.sets.indices[:, -1]
        values, design = self.values[rows], self.design[rows]
        eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
        eigenvalues = eigenvalues.clip(0)
        projections = np.square(eigenvectors.T @ (design.T @ values)).sum(axis=1)
        nuggets = variance * np.exp(np.arange(-12, 1, 0.01))
        totals = eigenvalues + nuggets[:, None]
        squares = (np.square(values).sum() - (projections / totals).sum(axis=1)) / nuggets
        log_determinants = (len(rows) - len(eigenvalues)) * np.log(nuggets) + np.log(totals).sum(1)
        return float((squares + values.shape[1] * log_determinants).min()) / 2

    def _evaluate_covariance(self, covariance: Covariance) -> _Evaluation:
        weights = self.sets.solve_weights(covariance)
        whitening = self.sets.build_whitening(weights)
        values, design = whitening @ self.values, whitening @ self.design
        gram = design.T @ design
        gram.flat[:: len(gram) + 1] += 1 + 1e-13 * gram.trace()
        inverse = np.linalg.inv(gram)
        coefficients = inverse @ (design.T @ values)
        errors = values - design @ coefficients
        log_determinant = np.linalg.slogdet(gram)[1] - 2 * np.log(weights[:, -1]).sum()
        squares = np.square(errors).sum() + np.square(coefficients).sum()
        loss = float(squares + values.shape[1] * log_determinant) / 2
        return _Evaluation(loss, weights, coefficients, errors, design @ inverse)

    def _differentiate_loss(
        self, evaluation: _Evaluation, weight_derivatives: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return the gradient and the Fisher information of the parameters.

        `weight_derivatives` has shape (n_sets, n_parameters, set_size).
        """
        indices, column_count = self.sets.indices, self.values.shape[1]
        residuals = (self.values - self.design @ evaluation.coefficients)[indices]
        error_derivatives = weight_derivatives @ residuals
        log_derivatives = weight_derivatives[:, :, -1] / evaluation.weights[:, -1:]
        leverages = np.array(
            [np.einsum("st,st->s", self.design[sites], evaluation.gains) for sites in indices.T]
        )
        gradient = np.einsum("spc,sc->p", error_derivatives, evaluation.errors)
        gradient += column_count * np.einsum("spi,is->p", weight_derivatives, leverages)
        gradient -= column_count * log_derivatives.sum(axis=0)
        # Each set is a normal distribution, whose mean and variance depend on the parameters.
        mean_derivatives = (
            error_derivatives - log_derivatives[..., None] * evaluation.errors[:, None]
        )
        information = np.tensordot(mean_derivatives, mean_derivatives, ([0, 2], [0, 2]))
        return gradient, information + 2 * column_count * log_derivatives.T @ log_derivatives

    def maximize_posterior(
        self,
        build_covariance: Callable[[NDArray], Covariance],
        initial: NDArray,
        tolerance: float = 1e-4,
    ) -> tuple[NDArray, float]:
        """Find the most probable parameters by Fisher scoring, under standard normal priors.

        Parameters
        ----------
        build_covariance : callable
            A function of the (n_parameters,) parameters.
        initial : ndarray of shape (n_parameters,)
        tolerance : float
            The search ends with a step that is predicted to gain less log-density than this.

        Returns
        -------
        parameters : ndarray of shape (n_parameters,)
        loss : float
            Their negative log-likelihood, up to a constant.
        """
        point, identity = initial, np.eye(len(initial))
        evaluation = self._evaluate_covariance(build_covariance(point))
        for _ in range(_MAX_ITERATION_COUNT):
            shifted_weights = [
                self.sets.solve_weights(build_covariance(shifted))
                for shifted in point + _DIFFERENCE_STEP * identity
            ]
            differences = np.stack(shifted_weights, axis=1) - evaluation.weights[:, None]
            gradient, hessian = self._differentiate_loss(evaluation, differences / _DIFFERENCE_STEP)
            gradient, hessian = gradient + point, hessian + identity
            is_free = (np.abs(point) < _MAX_PRIOR_DEVIATIONS) | (point * gradient > 0)
            step = np.zeros(len(point))
            step[is_free] = -np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
            is_last = -step @ gradient < 2 * tolerance
            step /= max(np.abs(step).max() / _MAX_STEP_LENGTH, 1)
            objective = evaluation.loss + point @ point / 2
            for _ in range(6):
                trial = (point + step).clip(-_MAX_PRIOR_DEVIATIONS, _MAX_PRIOR_DEVIATIONS)
                candidate = self._evaluate_covariance(build_covariance(trial))
                change = candidate.loss + trial @ trial / 2 - objective
                if change <= 0.1 * min((trial - point) @ gradient, 0):
                    point, evaluation = trial, candidate
                    break
                step /= 2
            if is_last or point is not trial:
                break
        return point, evaluation.loss


def select_likelihood_sets(
    points: NDArray, seed: int, all_sets: ConditioningSets | None = None
) -> ConditioningSets:
    """Return the sets from which a covariance is estimated, whose number is limited.

    Parameters
    ----------
    points : ndarray of shape (n_sites, 3)
        At least two distinct locations, in meters.
    seed : int
        Seed of the order of the sites.
    all_sets : ConditioningSets, optional
        The sets of all `points` for the same `seed`, which save the search for neighbors.

    Returns
    -------
    ConditioningSets
    """
    if all_sets:
        return all_sets.select_sets(_MAX_SET_COUNT, _NEIGHBOR_COUNT)
    return ConditioningSets.from_points(points, _NEIGHBOR_COUNT, seed, _MAX_SET_COUNT)


def measure_sample_spacing(points: NDArray) -> tuple[float, float]:
    """Measure the scales at which distinct points can show spatial correlation.

    Parameters
    ----------
    points : ndarray of shape (n_points, 3)
        At least two, in meters.

    Returns
    -------
    spacing, spread : float
        The median distance to the nearest point, and the root mean square distance from the mean.
    """
    queries = points[:: 1 + len(points) // 2000]
    spacing = float(np.median(KDTree(points).query(queries, [2])[0]))
    return spacing, float(np.sqrt(points.var(axis=0).sum()))


def fit_residual_covariance(
    sets: ConditioningSets,
    residuals: NDArray,
    *,
    design: NDArray | None = None,
    initial: CovarianceFit | None = None,
    is_preliminary: bool = False,
) -> CovarianceFit:
    """Fit a nugget, a short isotropic structure and a long anisotropic one.

    The parameters have weak log-normal priors, which follow the variance of the residuals and the
    spacing of the points.

    Parameters
    ----------
    sets : ConditioningSets
        The result of `select_likelihood_sets`.
    residuals : ndarray of shape (n_sites, n_columns)
        Values of mean zero. The columns share the covariance.
    design : ndarray of shape (n_sites, n_terms), optional
        The terms of a trend in `residuals`, scaled so that its coefficients have variance 1.
    initial : CovarianceFit, optional
        A fit to the same points, from which the search starts.
    is_preliminary : bool
        Whether a rough search is enough.

    Returns
    -------
    CovarianceFit
    """
    points = sets.points
    variance = float(np.mean(residuals**2)) or 1.0
    spacing, spread = measure_sample_spacing(points)
    # The anisotropy is in the plane of the points, which is tilted if they are geocentric.
    centered = points - points.mean(axis=0)
    plane = np.linalg.eigh(centered.T @ centered)[1][:, 1:]
    long_range = spread * 0.25
    short_range = min(spacing * 1.5, long_range)
    prior_means = np.log([*variance * np.array([0.2, 0.15, 0.15]), short_range, long_range, 1, 1])
    prior_scales = np.array([1.2, 1.2, 1.2, 1, 1, 0.3, 0.3])
    shapes = ("matern 3/2", "matern 3/2")

    def build_covariance(deviations: NDArray) -> Covariance:
        logs = prior_means + prior_scales * deviations
        nugget, *sills, short, long = np.exp(logs[:5])
        # The exponential of a traceless symmetric matrix stretches one direction and keeps areas.
        a, b = logs[5:]
        norm = np.hypot(a, b) + 1e-12
        stretch = (np.cosh(norm) - 1) * np.eye(2) + np.sinh(norm) / norm * np.array(
            [[a, b], [b, -a]]
        )
        transforms = np.array([np.eye(3) / short, (np.eye(3) + plane @ stretch @ plane.T) / long])
        return Covariance(shapes, np.array(sills), transforms, float(nugget))

    likelihood = SpatialLikelihood(
        sets=sets,
        values=np.ascontiguousarray(residuals),
        design=np.zeros((len(points), 1)) if design is None else np.ascontiguousarray(design),
    )
    start = np.zeros(len(prior_means)) if initial is None else initial.deviations
    tolerance = _TOLERANCE_PER_SET * len(sets.indices) * (10 if is_preliminary else 1)
    deviations, loss = likelihood.maximize_posterior(build_covariance, start, tolerance)
    gain = likelihood.compute_uncorrelated_loss(variance) - loss
    return CovarianceFit(build_covariance(deviations), gain, deviations)
