"""A function of the predictors plus a spatial term, and the kriging variance of that sum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction

if TYPE_CHECKING:  # A model without a spatial term does not load the kernels.
    from geoml.fitted.functions.covariance import Covariance
    from geoml.fitted.functions.local_kriging import LocalKriging

UNKNOWN_POSITION = 1e15
"""The coordinate, on every axis, of a cell that is to be predicted as if far from all samples."""

_MIN_PROBABILITY_FRACTION = 0.1
_CHUNK_SIZE = 2**16


def add_spatial_term(trend: NDArray, term: NDArray) -> NDArray:
    """Add a spatial term to a number, or to class probabilities.

    Parameters
    ----------
    trend, term : ndarray of shape (n_outputs, n_cells)
        Several outputs are probabilities. Each keeps at least a tenth of its value, and their
        sum stays 1.

    Returns
    -------
    ndarray of shape (n_outputs, n_cells)
    """
    if len(trend) == 1:
        return trend + term
    probabilities = trend + term
    for row, trend_row in zip(probabilities, trend, strict=True):
        np.maximum(row, _MIN_PROBABILITY_FRACTION * trend_row, out=row)
    probabilities /= probabilities.sum(axis=0)
    return probabilities


@dataclass(frozen=True, eq=False)
class SpatialFunction(FittedFunction):
    """A trend plus kriged residuals. It takes the predictors, then three coordinates in meters.

    Attributes
    ----------
    trend : FittedFunction
        A function of the predictors.
    kriging : LocalKriging
        The spatial term, as `add_spatial_term` takes it.
    covariance : Covariance
        That of `kriging`. It is repeated here because it holds nothing per sample.
    bounds : tuple of float, optional
        The minimum and maximum to which the sum is clipped.
    drift : FittedFunction, optional
        For universal kriging, the basis functions of the trend, transformed so that the errors of
        their coefficients are independent with variance 1.
    drift_kriging : LocalKriging, optional
        Kriges the values of `drift` at the samples.
    """

    type_tag: ClassVar[str] = "spatial"

    trend: FittedFunction
    kriging: "LocalKriging"
    covariance: "Covariance"
    bounds: tuple[float, float] | None = None
    drift: FittedFunction | None = None
    drift_kriging: "LocalKriging | None" = None

    def __call__(self, values: NDArray) -> NDArray:
        # In chunks, the intermediate arrays of an ensemble stay in the CPU cache.
        starts = range(0, max(values.shape[1], 1), _CHUNK_SIZE)
        chunks = (np.ascontiguousarray(values[:-3, i : i + _CHUNK_SIZE]) for i in starts)
        trends = list(map(self.trend, chunks))
        return self.add_term(np.concatenate(trends, axis=1), values[-3:])

    def add_term(self, trend: NDArray, points: NDArray) -> NDArray:
        """Return the (n_outputs, n_cells) `trend` plus the term at the (3, n_cells) `points`."""
        term = _evaluate_located(self.kriging, points, np.zeros(trend.shape))
        outputs = add_spatial_term(trend, term)
        return outputs if self.bounds is None else outputs.clip(*self.bounds)

    def compute_variance(self, values: NDArray) -> NDArray:
        """Compute the kriging variance of a new observation.

        Parameters
        ----------
        values : ndarray of shape (n_predictors + 3, n_cells)

        Returns
        -------
        ndarray of shape (n_cells,)
            It includes the nugget and, if there is a `drift`, the error of the trend.
        """
        points = values[-3:]
        variance = np.full(points.shape[1], self.covariance.sill + self.covariance.nugget)
        _evaluate_located(lambda located: self.kriging.compute_variance(located), points, variance)
        if self.drift is not None and self.drift_kriging is not None:
            drift = self.drift(values[:-3])
            drift = drift - _evaluate_located(self.drift_kriging, points, np.zeros(drift.shape))
            variance += np.square(drift).sum(axis=0)
        return variance

    def validate(self, predictor_count: int) -> None:
        for function in (self.trend, self.drift):
            if function is not None:
                function.validate(predictor_count - 3)
        for function in (self.kriging, self.covariance, self.drift_kriging):
            if function is not None:
                function.validate(min(predictor_count, 3))


def find_spatial_function(function: FittedFunction | None) -> SpatialFunction | None:
    """Find the spatial function inside a back-transform or limits.

    Parameters
    ----------
    function : FittedFunction
        The function of a model.

    Returns
    -------
    SpatialFunction or None
        None if the model has no spatial term with a variance.
    """
    while function is not None and not isinstance(function, SpatialFunction):
        function = getattr(function, "inner", None)
    return function


def _evaluate_located(
    function: Callable[[NDArray], NDArray], points: NDArray, outputs: NDArray
) -> NDArray:
    """Overwrite and return `outputs` with `function` of the `points` whose position is known."""
    is_located = points[0] < UNKNOWN_POSITION / 2
    if is_located.all():
        outputs[...] = function(points)
    elif is_located.any():
        outputs[..., is_located] = function(points[:, is_located])
    return outputs
