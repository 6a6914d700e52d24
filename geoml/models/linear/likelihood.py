"""Penalized likelihood fits, with penalties selected by marginal likelihood."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from geoml.models.linear.families import BINOMIAL, GAUSSIAN, MULTINOMIAL, Family
from geoml.utils.caching import cached_property

_CHUNK_ROW_COUNT = 2048
_LOSS_TOLERANCE = 1e-4  # the predicted decrease per output at which L-BFGS stops
_HISTORY_LENGTH = 8
_PENALTY_TOLERANCE = 0.03  # the relative change of all penalties at which their search stops


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The likelihood of a generalized linear model, with methods that maximize it.

    Coefficients have shape (n_columns, n_outputs). A penalty has shape (n_columns,) and adds
    ``penalty * coefficients**2 / 2`` to the loss.

    Attributes
    ----------
    design : ndarray of shape (n_rows, n_columns)
        The design matrix. Its first column is ones.
    y : ndarray of shape (n_rows, n_outputs)
        The response.
    weights : ndarray of shape (n_rows,)
        Frequency weights.
    family : Family
        The error distribution.
    """

    design: NDArray
    y: NDArray
    weights: NDArray
    family: Family

    def select_rows(self, rows: NDArray) -> "Likelihood":
        """Return the likelihood of the rows that an index array or a mask selects."""
        y = np.asfortranarray(self.y[rows])
        return Likelihood(self.design[rows], y, self.weights[rows], self.family)

    def compute_null_coefficients(self) -> NDArray:
        """Return the coefficients of the intercept-only model."""
        coefficients = np.zeros((self.design.shape[1], self.y.shape[1]))
        coefficients[0] = self.family.compute_null_scores(self.y, self.weights)
        return coefficients

    def compute_scores(self, coefficients: NDArray) -> NDArray:
        """Return ``design @ coefficients`` in Fortran order, where sums over outputs are fast."""
        return np.asfortranarray(self.design @ coefficients)

    def compute_deviance(self, coefficients: NDArray) -> float:
        """Return the deviance at `coefficients`."""
        return self.family.compute_deviance(self.compute_scores(coefficients), self.y, self.weights)

    def compute_objective(
        self, coefficients: NDArray, penalty: NDArray
    ) -> tuple[float, NDArray, NDArray]:
        """Return the penalized loss, its gradient and the fitted means."""
        scores = self.compute_scores(coefficients)
        mean = self.family.inverse_link(scores)
        penalty_gradient = penalty[:, None] * coefficients
        loss = (self.weights @ self.family.loss(scores, self.y)).sum()
        gradient = self.design.T @ (self.weights[:, None] * self.family.gradient(mean, self.y))
        return loss + (penalty_gradient * coefficients).sum() / 2, gradient + penalty_gradient, mean

    def compute_gram_matrix(self, row_factors: NDArray) -> NDArray:
        """Return ``design.T @ diag(weights * row_factors) @ design``."""
        weighted = self.design * np.sqrt(self.weights * row_factors)[:, None]
        return weighted.T @ weighted

    @cached_property
    def _gram_matrix(self) -> NDArray:
        if (self.weights == 1).all():
            return self.design.T @ self.design
        return self.compute_gram_matrix(np.ones(1))

    def compute_hessian_blocks(self, mean: NDArray) -> NDArray:
        """Return the (n_outputs, n_columns, n_columns) diagonal blocks of the loss's Hessian."""
        if self.family is GAUSSIAN:
            return self._gram_matrix[None]
        curvatures = self.family.curvature(mean, self.y)
        return np.array([self.compute_gram_matrix(column) for column in curvatures.T])

    def compute_hessian(self, mean: NDArray, penalty: NDArray) -> NDArray:
        """Return the full penalized Hessian, with the coefficients grouped by output."""
        column_count, output_count = self.design.shape[1], self.y.shape[1]
        if output_count == 1:
            return self.compute_hessian_blocks(mean)[0] + np.diag(penalty)
        # The softmax is invariant to adding one function to every class. This term selects the
        # solution whose coefficients sum to 0 over the classes.
        hessian = np.kron(np.ones((output_count, output_count)), np.eye(column_count))
        for output in range(output_count):
            block = slice(output * column_count, (output + 1) * column_count)
            hessian[block, block] += self.compute_gram_matrix(mean[:, output]) + np.diag(penalty)
        weighted_mean = mean * np.sqrt(self.weights)[:, None]
        for start in range(0, len(mean), _CHUNK_ROW_COUNT):
            rows = slice(start, start + _CHUNK_ROW_COUNT)
            products = weighted_mean[rows, :, None] * self.design[rows, None]
            products = products.reshape(-1, len(hessian))
            hessian -= products.T @ products
        return hessian

    def minimize_by_newton(
        self, penalty: NDArray, initial: NDArray | None = None, tolerance: float = 1e-7
    ) -> tuple[NDArray, bool]:
        """Minimize the objective by Newton's method with step halving.

        Returns
        -------
        coefficients : ndarray of shape (n_columns, n_outputs)
        has_converged : bool
            Whether the last step changed no score by more than `tolerance`. It is False under
            complete separation, where the loss converges while the scores diverge.
        """
        coefficients = self.compute_null_coefficients() if initial is None else initial
        loss, gradient, mean = self.compute_objective(coefficients, penalty)
        for _ in range(60):
            hessian = self.compute_hessian(mean, penalty)
            hessian[np.diag_indices_from(hessian)] += 1e-13 * hessian.diagonal().max() + 1e-300
            step = np.linalg.solve(hessian, gradient.T.ravel()).reshape(gradient.shape[::-1]).T
            if self.family is GAUSSIAN:
                return coefficients - step, True
            max_score_change = np.abs(self.design @ step).max()
            if max_score_change < tolerance:
                return coefficients - step, True
            if (step * gradient).sum() < 1e-9 and max_score_change > 0.1:
                break
            for _ in range(30):
                candidate = self.compute_objective(coefficients - step, penalty)
                if candidate[0] <= loss + 1e-12 * abs(loss):
                    break
                step /= 2
            coefficients = coefficients - step
            loss, gradient, mean = candidate
        return coefficients, False

    def minimize_approximately(
        self,
        penalty: NDArray,
        initial: NDArray | None = None,
        hessian_blocks: NDArray | None = None,
        max_iterations: int = 60,
    ) -> NDArray:
        """Return coefficients that are precise enough for prediction.

        Probabilities are fitted by L-BFGS, which avoids the Hessian of every step and so is fast
        with many classes. It is preconditioned by `hessian_blocks`, which may be a rough estimate
        of `compute_hessian_blocks`. Other families are fitted by Newton's method.
        """
        if self.family not in (BINOMIAL, MULTINOMIAL):
            return self.minimize_by_newton(penalty, initial, tolerance=0.02)[0]
        coefficients = self.compute_null_coefficients() if initial is None else initial
        loss, gradient, mean = self.compute_objective(coefficients, penalty)
        if hessian_blocks is None:
            curvatures = np.average(self.family.curvature(mean, self.y), 0, self.weights)
            hessian_blocks = curvatures[:, None, None] * self._gram_matrix
        factors = _invert_cholesky_factors(hessian_blocks, penalty)
        history: list[tuple[NDArray, NDArray]] = []
        for _ in range(max_iterations):
            step = _compute_lbfgs_step(gradient, factors, history[-_HISTORY_LENGTH:])
            decrease = -np.vdot(step, gradient)
            if decrease < 2 * _LOSS_TOLERANCE * len(factors):
                return coefficients + step
            for _ in range(30):
                candidate = self.compute_objective(coefficients + step, penalty)
                if candidate[0] <= loss - 1e-4 * decrease:
                    break
                step, decrease = step / 3, decrease / 3
            if np.vdot(step, candidate[1] - gradient) > 0:
                history.append((step, candidate[1] - gradient))
            coefficients = coefficients + step
            loss, gradient, _ = candidate
        return coefficients


def _invert_cholesky_factors(blocks: NDArray, penalty: NDArray) -> NDArray:
    """Return for each of the Hessian's `blocks` the ``F`` whose ``F.T @ F`` is its inverse."""
    factors = blocks.copy()
    for factor in factors:
        factor.flat[:: len(factor) + 1] += penalty + 1e-13 * factor.diagonal().max() + 1e-300
        # The transpose is in Fortran order, so LAPACK works in place.
        lapack.dpotrf(factor.T, overwrite_a=True)
        lapack.dtrtri(factor.T, overwrite_c=True)
    return factors


def _solve_blocks(factors: NDArray, columns: NDArray) -> NDArray:
    """Solve each block's system for its column, given `_invert_cholesky_factors`."""
    return np.array([f @ column @ f for f, column in zip(factors, columns.T, strict=True)]).T


def _compute_lbfgs_step(
    gradient: NDArray, factors: NDArray, history: list[tuple[NDArray, NDArray]]
) -> NDArray:
    """Apply the two-loop recursion (Nocedal 1980) to past steps and changes of the gradient."""

    def precondition(columns: NDArray) -> NDArray:
        if len(factors) == 1:
            return _solve_blocks(factors, columns)
        # The softmax is invariant to the mean over the classes, which therefore stays 0.
        solved = _solve_blocks(factors, columns - columns.mean(axis=1, keepdims=True))
        return solved - solved.mean(axis=1, keepdims=True)

    direction = -gradient
    multipliers = []
    for step, change in reversed(history):
        multipliers.append(np.vdot(step, direction) / np.vdot(step, change))
        direction = direction - multipliers[-1] * change
    direction = precondition(direction)
    if history:
        step, change = history[-1]
        direction *= np.vdot(step, change) / np.vdot(change, precondition(change))
    for step, change in history:
        direction += step * (multipliers.pop() - np.vdot(change, direction) / np.vdot(step, change))
    return direction


@dataclass(frozen=True, eq=False)
class PenalizedFit:
    """The result of `fit_penalized`.

    Attributes
    ----------
    coefficients : ndarray of shape (n_columns, n_outputs)
    penalty, degrees_of_freedom : ndarray of shape (n_columns,)
        The ridge penalty and the effective degrees of freedom of each column.
    hessian_blocks : ndarray of shape (n_outputs, n_columns, n_columns)
        The result of `Likelihood.compute_hessian_blocks` near `coefficients`.
    """

    coefficients: NDArray
    penalty: NDArray
    degrees_of_freedom: NDArray
    hessian_blocks: NDArray


def fit_penalized(
    likelihood: Likelihood,
    groups: NDArray,
    initial_variances: NDArray,
    penalty_factor: float = 1,
    *,
    start: PenalizedFit | None = None,
    is_preliminary: bool = False,
) -> PenalizedFit:
    """Fit with one ridge penalty per group of columns, selected by marginal likelihood.

    The coefficients of a group have a common normal prior, whose variance follows the fixed-point
    iteration of MacKay (1992), applied to splines by Wood and Fasiolo (2017). Half a
    pseudo-observation at the initial variance stabilizes it on small tables.

    Parameters
    ----------
    likelihood : Likelihood
        The design matrix and the response.
    groups : ndarray of shape (n_columns - 1,)
        The group index of each column after the intercept.
    initial_variances : ndarray of shape (n_groups,)
        The initial prior variances, for a response whose scores vary by about 1.
    penalty_factor : float
        Multiplies the selected penalties for the final fit.
    start : PenalizedFit, optional
        A similar fit of the leading columns, from which the search starts.
    is_preliminary : bool
        Whether a rough search is enough.

    Returns
    -------
    PenalizedFit
    """
    family = likelihood.family
    total_weight = likelihood.weights.sum()
    output_count = likelihood.y.shape[1]
    group_count = len(initial_variances)
    coefficients = likelihood.compute_null_coefficients()
    dispersion = score_variance = 1.0
    if family.has_dispersion:
        dispersion = max(likelihood.compute_deviance(coefficients) / total_weight, 1e-100)
        score_variance = dispersion if family is GAUSSIAN else 1.0
    # A small penalty keeps the intercept of a class without rows finite.
    intercept_penalty = 0.0 if family.has_dispersion else 1e-6
    min_dispersion = 1e-9 * dispersion
    variances = initial_variances * score_variance
    penalty = np.append(intercept_penalty, dispersion / variances[groups])
    if start:
        penalty[: len(start.penalty)] = start.penalty
        coefficients[: len(start.penalty)] = start.coefficients
    round_count = 1 if family is GAUSSIAN else 6 if output_count == 1 else 3
    if is_preliminary or start:
        round_count = math.ceil(round_count / 2)
    tolerance = _PENALTY_TOLERANCE * (5 if is_preliminary else 1)
    blocks = None
    # The outer loop refits the coefficients. The inner loop updates the penalties on a quadratic
    # approximation of the loss, which is exact for the Gaussian.
    for _ in range(round_count):
        coefficients = likelihood.minimize_approximately(penalty, coefficients, blocks)
        _, gradient, mean = likelihood.compute_objective(coefficients, 0 * penalty)
        deviance = likelihood.compute_deviance(coefficients)
        blocks = likelihood.compute_hessian_blocks(mean)
        previous_penalty = penalty
        for _ in range(25 if family is GAUSSIAN else 3):
            factors = _invert_cholesky_factors(blocks, penalty)
            penalized_gradient = gradient + penalty[:, None] * coefficients
            step = -_solve_blocks(factors, penalized_gradient)
            degrees_of_freedom = _compute_degrees_of_freedom(factors, penalty)
            # The steps of the classes are computed independently, so their sum overshoots.
            updated = coefficients + step / (1 if output_count == 1 else 2)
            sums_of_squares = np.bincount(groups, (updated[1:] ** 2).sum(axis=1), group_count)
            group_degrees = np.bincount(groups, degrees_of_freedom[1:], group_count)
            variances = np.minimum(
                (sums_of_squares + initial_variances * score_variance / 2) / (group_degrees + 0.5),
                100 * score_variance,
            )
            if family.has_dispersion:
                change = 2 * gradient[:, 0] @ step[:, 0] + step[:, 0] @ blocks[0] @ step[:, 0]
                residual_degrees = max(total_weight - degrees_of_freedom.sum(), 0.5)
                dispersion = max((deviance + change) / residual_degrees, min_dispersion)
            last_penalty = penalty
            penalty = np.append(intercept_penalty, dispersion / variances[groups])
            if (np.abs(penalty - last_penalty) <= tolerance * penalty).all():
                break
        if np.allclose(penalty, previous_penalty, rtol=0.2):
            break
    penalty[1:] *= penalty_factor
    assert blocks is not None
    factors = _invert_cholesky_factors(blocks, penalty)
    return PenalizedFit(
        coefficients=likelihood.minimize_approximately(penalty, coefficients, blocks),
        penalty=penalty,
        degrees_of_freedom=_compute_degrees_of_freedom(factors, penalty),
        hessian_blocks=blocks,
    )


def _compute_degrees_of_freedom(factors: NDArray, penalty: NDArray) -> NDArray:
    """Return each column's effective degrees of freedom, summed over the outputs."""
    return (1 - penalty * np.einsum("kij,kij->kj", factors, factors)).clip(0).sum(axis=0)
