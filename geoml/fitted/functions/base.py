"""The base class of fitted functions, and the functions that combine other functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray


class FittedFunction(ABC):
    """A fitted function: a frozen dataclass of arrays, JSON values and other fitted functions.

    The model file stores the `type_tag` and each dataclass field by name, or by the field's
    ``stored_as`` metadata, so both are part of the file format. An instance is shared between
    threads and must not be mutated by a call.

    Attributes
    ----------
    type_tag : str
        Identifier of the class in the model file. A class without one cannot be saved.
    """

    type_tag: ClassVar[str]

    @abstractmethod
    def __call__(self, values: NDArray) -> NDArray:
        """Evaluate the function. The result for a cell must not depend on the other cells.

        Parameters
        ----------
        values : ndarray of shape (n_predictors, n_cells)
            float32 from tiles or float64 from tables, never NaN. A categorical predictor holds
            its class index or `UNKNOWN_CLASS`. In a tile, adjacent cells are spatially close.

        Returns
        -------
        ndarray of shape (n_outputs, n_cells)
            One output for regression; one probability per class for classification and presence.
        """

    def validate(self, predictor_count: int) -> None:  # noqa: B027
        """Check that arrays loaded from a file cannot make a kernel read out of bounds.

        Parameters
        ----------
        predictor_count : int
            Number of rows in the values that the function will be called with.

        Raises
        ------
        ValueError
            If the fields are inconsistent with each other or with `predictor_count`.
        """


def check_predictor_indices(name: str, indices: NDArray, predictor_count: int) -> None:
    """Raise ValueError unless all `indices` of the field `name` are in [0, `predictor_count`)."""
    is_valid = np.isin(indices, np.arange(predictor_count))
    if not is_valid.all():
        raise ValueError(
            f"{name} must be in [0, {predictor_count}), got {np.asarray(indices)[~is_valid][0]}"
        )


def check_shape(name: str, array: NDArray, expected_shape: tuple[int, ...]) -> None:
    """Raise ValueError unless the `array` of the field `name` has `expected_shape`."""
    if array.shape != expected_shape:
        raise ValueError(f"{name} must have shape {expected_shape}, got {array.shape}")


def _apply_softmax(scores: NDArray) -> NDArray:
    """Convert (n_classes, n_cells) scores to probabilities."""
    exponentials = scores - scores.max(axis=0)
    np.exp(exponentials, out=exponentials)
    exponentials /= exponentials.sum(axis=0)
    return exponentials


def _apply_logistic(scores: NDArray) -> NDArray:
    """Apply the logistic function through tanh, which cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * scores)


def _prepend_complement(probability: NDArray) -> NDArray:
    """Convert a (1, n_cells) probability of presence to probabilities of absence and presence."""
    return np.concatenate([1 - probability, probability])


INVERSE_LINKS: dict[str, Callable[[NDArray], NDArray]] = {
    "identity": lambda scores: scores,
    "exp": np.exp,
    "square": lambda scores: np.square(np.maximum(scores, 0)),
    "softmax": _apply_softmax,
    "logistic": lambda scores: _prepend_complement(_apply_logistic(scores)),
    "cloglog": lambda scores: _prepend_complement(-np.expm1(-np.exp(np.minimum(scores, 50)))),
}
"""Inverse link functions by name. The last two map one score to P(absence) and P(presence)."""


@dataclass(frozen=True, eq=False)
class ConstantFunction(FittedFunction):
    """A function with the same outputs for every cell.

    Attributes
    ----------
    outputs : ndarray of shape (n_outputs,)
        The value of each output.
    """

    type_tag: ClassVar[str] = "constant"

    outputs: NDArray

    def __call__(self, values: NDArray) -> NDArray:
        return np.repeat(self.outputs[:, None], values.shape[1], axis=1)


@dataclass(frozen=True, eq=False)
class InverseLink(FittedFunction):
    """``scale * inverse_link(inner(values)) + offset``.

    Attributes
    ----------
    inner : FittedFunction
        Computes the scores on the link scale.
    link_name : str
        A key of `INVERSE_LINKS`.
    scale, offset : float
        Affine transform applied after the inverse link.
    """

    type_tag: ClassVar[str] = "link"

    inner: FittedFunction
    link_name: str = field(metadata={"stored_as": "function"})
    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, values: NDArray) -> NDArray:
        outputs = INVERSE_LINKS[self.link_name](self.inner(values))
        if (self.scale, self.offset) == (1, 0):
            return outputs
        return self.scale * outputs + self.offset

    def validate(self, predictor_count: int) -> None:
        if self.link_name not in INVERSE_LINKS:
            raise ValueError(
                f"link_name must be one of {list(INVERSE_LINKS)}, got {self.link_name!r}"
            )
        self.inner.validate(predictor_count)


@dataclass(frozen=True, eq=False)
class WeightedSum(FittedFunction):
    """A weighted sum of functions that have the same outputs.

    Attributes
    ----------
    members : tuple of FittedFunction
        The summands.
    weights : ndarray of shape (n_members,)
        The weight of each member.
    """

    type_tag: ClassVar[str] = "sum"

    members: tuple[FittedFunction, ...]
    weights: NDArray

    def __call__(self, values: NDArray) -> NDArray:
        total = float(self.weights[0]) * self.members[0](values)
        for member, weight in zip(self.members[1:], self.weights[1:], strict=True):
            total = total + float(weight) * member(values)
        return total

    def validate(self, predictor_count: int) -> None:
        for member in self.members:
            member.validate(predictor_count)


@dataclass(frozen=True, eq=False)
class PredictorSubset(FittedFunction):
    """A function that was fitted to a subset of the predictors.

    Attributes
    ----------
    inner : FittedFunction
        The function of the selected predictors.
    predictor_indices : ndarray of shape (n_selected,)
        The rows of the values that are passed to `inner`.
    """

    type_tag: ClassVar[str] = "subset"

    inner: FittedFunction
    predictor_indices: NDArray = field(metadata={"stored_as": "predictors"})

    def __call__(self, values: NDArray) -> NDArray:
        return self.inner(values[self.predictor_indices])

    def validate(self, predictor_count: int) -> None:
        check_predictor_indices("subset predictor_indices", self.predictor_indices, predictor_count)
        self.inner.validate(len(self.predictor_indices))
