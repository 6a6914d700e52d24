"""The base class of the members of `auto` that are linear in a design matrix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction
from geoml.models.base.arrays import TrainingArrays
from geoml.models.linear.families import (
    apply_inverse_link,
    build_class_response,
    build_numeric_response,
    reorder_by_class_index,
)
from geoml.models.linear.likelihood import Likelihood, PenalizedFit
from geoml.stats.partition import factorize


def build_likelihood(arrays: TrainingArrays, design: NDArray) -> Likelihood:
    """Build the Gaussian, binomial or multinomial likelihood of an (n_records, n) `design`."""
    if arrays.classes is None:
        family, y = build_numeric_response("gaussian", arrays.y)
    else:
        family, y = build_class_response(factorize(arrays.y), len(arrays.classes))
    return Likelihood(design, y, arrays.weights, family)


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalizedMember(ABC):
    """A fit with one ridge penalty per group of design columns.

    Attributes
    ----------
    arrays : TrainingArrays
    likelihood : Likelihood
        The design matrix and the response of all records.
    groups, variances : ndarray
        The group of each column and its initial prior variance, as `fit_penalized` takes them.
    fit : PenalizedFit
        The selected penalties, and the coefficients on all records.
    """

    arrays: TrainingArrays
    likelihood: Likelihood
    groups: NDArray
    variances: NDArray
    fit: PenalizedFit

    @abstractmethod
    def _build_scores(self, coefficients: NDArray) -> FittedFunction:
        """Build the function of the predictors that equals ``design @ coefficients``."""

    def refit_subset(self, mask: NDArray, penalty_factors: tuple[float, ...]) -> list[NDArray]:
        """Return the coefficients on the records in `mask`, for each penalty factor."""
        likelihood = self.likelihood.select_rows(mask)
        blocks = self.fit.hessian_blocks * mask.mean()
        # The start is the null model, as the full fit has seen the test records.
        coefficients = likelihood.compute_null_coefficients()
        fits = []
        for factor in reversed(penalty_factors):
            penalty = self._scale_penalty(factor)
            coefficients = likelihood.minimize_approximately(penalty, coefficients, blocks)
            fits.append(coefficients)
        return fits[::-1]

    def refit_all(self, penalty_factor: float) -> NDArray:
        """Return the coefficients on all records, with the penalties times `penalty_factor`."""
        return self.likelihood.minimize_approximately(
            self._scale_penalty(penalty_factor), self.fit.coefficients, self.fit.hessian_blocks
        )

    def predict_records(self, coefficients: NDArray) -> NDArray:
        """Return the (n_outputs, n_records) outputs of `build_function` at all records."""
        means = self.likelihood.family.inverse_link(self.likelihood.compute_scores(coefficients))
        return self.arrays.expand_outputs(means).T

    def _scale_penalty(self, factor: float) -> NDArray:
        """Multiply every penalty but that of the intercept by `factor`."""
        return np.append(self.fit.penalty[0], factor * self.fit.penalty[1:])

    def build_function(self, coefficients: NDArray) -> FittedFunction:
        """Convert coefficients to a fitted function whose outputs are in class index order."""
        family = self.likelihood.family
        is_classifier = self.arrays.classes is not None
        if is_classifier:
            coefficients, family = reorder_by_class_index(self.arrays, coefficients)
        scores = self._build_scores(coefficients)
        return apply_inverse_link(scores, family, is_classifier=is_classifier)
