"""The error distributions of generalized linear and additive models.

Scores (linear predictors) and responses have shape (n_rows, n_outputs). Only the multinomial has
more than one output.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from geoml.errors import InputError, format_option, format_suggestion
from geoml.fitted.functions.base import FittedFunction, InverseLink
from geoml.fitted.functions.linear import FunctionChain
from geoml.models.base.arrays import TrainingArrays
from geoml.models.linear.basis import build_linear_function, build_power_basis


@dataclass(frozen=True)
class Family:
    """An error distribution and its link function.

    Attributes
    ----------
    name : str
        The value of the ``family`` parameter.
    link, inverse_link : callable
        Map the expected response to the score, and the score to the expected response.
    loss : callable
        ``loss(scores, y)`` is the negative log-likelihood at dispersion 1, up to a constant.
    gradient, curvature : callable
        ``f(mean, y)`` is the first and the second derivative of the loss with respect to the score.
    has_dispersion : bool
        Whether the dispersion is estimated.
    """

    name: str
    link: Callable[[NDArray], NDArray]
    inverse_link: Callable[[NDArray], NDArray]
    loss: Callable[[NDArray, NDArray], NDArray]
    curvature: Callable[[NDArray, NDArray], NDArray]
    gradient: Callable[[NDArray, NDArray], NDArray] = lambda mean, y: mean - y
    has_dispersion: bool = False

    def compute_null_scores(self, y: NDArray, weights: NDArray) -> NDArray:
        """Return the (n_outputs,) scores of the intercept-only model."""
        mean = weights @ y / weights.sum()
        if self.name in ("binomial", "multinomial"):
            mean = np.clip(mean, 1e-9, 1 - 1e-9)
        return self.link(np.maximum(mean, 1e-9) if self.name == "poisson" else mean)

    def compute_deviance(self, scores: NDArray, y: NDArray, weights: NDArray) -> float:
        """Return twice the weighted loss in excess of that of the saturated model."""
        if self.name == "gaussian":
            saturated_loss = np.zeros_like(y)
        elif self.name == "gamma":
            saturated_loss = 1 + np.log(y)
        else:
            remainder = {"poisson": y, "binomial": special.entr(1 - y)}.get(self.name, 0)
            saturated_loss = special.entr(y) + remainder
        return max(2 * float(weights @ (self.loss(scores, y) - saturated_loss).sum(axis=1)), 0.0)

    def compute_log_likelihood(self, scores: NDArray, y: NDArray, weights: NDArray) -> float:
        """Return the log-likelihood, at the dispersion that R's `logLik` uses."""
        loss = self.loss(scores, y)
        dispersion = max(self.compute_deviance(scores, y, weights) / weights.sum(), 1e-300)
        if self.name == "gaussian":
            loss = loss / dispersion + np.log(2 * np.pi * dispersion) / 2
        elif self.name == "gamma":
            shape = 1 / dispersion
            loss = shape * (loss - np.log(shape * y)) + np.log(y) + special.gammaln(shape)
        elif self.name == "poisson":
            loss = loss + special.gammaln(y + 1)
        return -float(weights @ loss.sum(axis=1))


def _compute_clipped_exp(scores: NDArray) -> NDArray:
    """Return ``exp(scores)`` without overflow or underflow."""
    return np.exp(np.clip(scores, -300, 300))


def _compute_cross_entropy(scores: NDArray, y: NDArray) -> NDArray:
    """Return ``-y * log(softmax(scores))`` without overflow."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    return y * (np.log(np.exp(shifted).sum(axis=1, keepdims=True)) - shifted)


GAUSSIAN = Family(
    "gaussian",
    link=lambda mean: mean,
    inverse_link=lambda scores: scores,
    loss=lambda scores, y: (scores - y) ** 2 / 2,
    curvature=lambda mean, y: np.ones_like(mean),
    has_dispersion=True,
)
BINOMIAL = Family(
    "binomial",
    link=special.logit,
    inverse_link=special.expit,
    loss=lambda scores, y: np.log1p(np.exp(-np.abs(scores))) + scores.clip(0) - y * scores,
    curvature=lambda mean, y: mean * (1 - mean),
)
POISSON = Family(
    "poisson",
    link=np.log,
    inverse_link=_compute_clipped_exp,
    loss=lambda scores, y: _compute_clipped_exp(scores) - y * scores,
    curvature=lambda mean, y: mean,
)
GAMMA = Family(
    "gamma",
    link=np.log,
    inverse_link=_compute_clipped_exp,
    loss=lambda scores, y: y * _compute_clipped_exp(-scores) + scores,
    curvature=lambda mean, y: y / mean,
    gradient=lambda mean, y: 1 - y / mean,
    has_dispersion=True,
)
MULTINOMIAL = Family(
    "multinomial",
    link=lambda mean: np.log(mean) - np.log(mean).mean(),
    inverse_link=lambda scores: special.softmax(scores, axis=1),
    loss=_compute_cross_entropy,
    curvature=BINOMIAL.curvature,
)

# Each family, a description of its domain, and the test for that domain.
_NUMERIC_FAMILIES: dict[str, tuple[Family, str, Callable[[NDArray], NDArray]]] = {
    "gaussian": (GAUSSIAN, "numbers", np.isfinite),
    "poisson": (POISSON, "values of 0 or more", lambda y: y >= 0),
    "gamma": (GAMMA, "values above 0", lambda y: y > 0),
    "binomial": (BINOMIAL, "proportions from 0 to 1", lambda y: (y >= 0) & (y <= 1)),
}


def build_numeric_response(family_name: str, y: NDArray) -> tuple[Family, NDArray]:
    """Return the named family, and the numeric target `y` as an (n_rows, 1) response.

    Raises
    ------
    InputError
        If the family does not exist, or `y` has values outside its domain.
    """
    if str(family_name).lower() not in _NUMERIC_FAMILIES:
        suggestion = format_suggestion(str(family_name), _NUMERIC_FAMILIES)
        raise InputError(f'There is no family "{family_name}" for a numeric target. {suggestion}')
    family, domain, is_in_domain = _NUMERIC_FAMILIES[family_name.lower()]
    if (invalid := y[~is_in_domain(y)]).size:
        raise InputError(
            f"The {family.name} family needs {domain}, but the target has {invalid.size} others, "
            f"such as {invalid[0]:g}. Choose another family, or correct those samples."
        )
    return family, y[:, None]


def build_class_response(
    y: NDArray, class_count: int, family_name: str = "auto"
) -> tuple[Family, NDArray]:
    """Return the family for `class_count` classes, and the class indices `y` as its response.

    The response is one 0/1 column for two classes, and otherwise one indicator per class.

    Raises
    ------
    InputError
        If `family_name` is not valid for this number of classes.
    """
    valid_names = ["auto", "multinomial"]
    if class_count <= 2:
        valid_names.append("binomial")
    if str(family_name).lower() not in valid_names:
        raise InputError(
            f'The family "{family_name}" is not valid for a target of {class_count} classes. Omit '
            f"the family, or pass {format_option('task', 'regression')} if the target contains "
            "counts or measurements."
        )
    if class_count == 2:
        return BINOMIAL, y[:, None].astype(float)
    return MULTINOMIAL, np.asfortranarray(np.eye(class_count)[y])


def reorder_by_class_index(arrays: TrainingArrays, coefficients: NDArray) -> tuple[NDArray, Family]:
    """Reorder coefficients from the order of ``arrays.classes`` to that of the class indices.

    Parameters
    ----------
    arrays : TrainingArrays
        The records of a classification.
    coefficients : ndarray of shape (n_terms, n_scores)
        The first term is the intercept. Two classes may share one score, that of the second.

    Returns
    -------
    coefficients : ndarray of shape (n_terms, n_outputs)
        One column for a target of two classes, and otherwise one per class.
    family : Family
        The binomial or the multinomial, respectively.
    """
    assert arrays.classes is not None
    reordered = np.zeros((len(coefficients), arrays.output_count))
    reordered[0] = -1e4  # A class without records gets probability 0.
    reordered[0, arrays.classes] = 0
    reordered[:, arrays.classes[-coefficients.shape[1] :]] = coefficients
    if arrays.output_count == 2:
        return reordered[:, 1:] - reordered[:, :1], BINOMIAL
    return reordered, MULTINOMIAL


def apply_inverse_link(
    scores: FittedFunction, family: Family, *, is_classifier: bool
) -> FittedFunction:
    """Wrap a function of scores so that it returns the expected value or class probabilities."""
    if family is GAUSSIAN:
        return scores
    if family is BINOMIAL and not is_classifier:
        # The logistic link has two outputs, and the expected proportion is the second.
        second_output = build_linear_function(
            [build_power_basis(0, []), build_power_basis(0, [1])], np.array([[0.0], [1.0]])
        )
        return FunctionChain(InverseLink(scores, "logistic"), second_output, 2)
    link_name = {"binomial": "logistic", "multinomial": "softmax"}.get(family.name, "exp")
    return InverseLink(scores, link_name)
