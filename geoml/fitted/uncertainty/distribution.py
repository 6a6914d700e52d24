"""The predictive distribution of a numeric target, from which all its uncertainty is derived."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geoml.errors import InputError, format_option
from geoml.fitted.functions.base import INVERSE_LINKS, FittedFunction, check_shape
from geoml.fitted.functions.spatial import find_spatial_function
from geoml.fitted.uncertainty.bootstrap import BootstrapInterval
from geoml.fitted.uncertainty.interval import LINK_NAME_BY_TRANSFORM, apply_target_transform
from geoml.fitted.uncertainty.limits import NO_LIMITS, ClippedFunction, Limits

if TYPE_CHECKING:
    from geoml.fitted.model import Model

NORMAL_SCORES = np.linspace(-4, 4, 161)
"""The standard normal quantiles at `KNOT_PROBABILITIES`."""

KNOT_PROBABILITIES = np.array([NormalDist().cdf(score) for score in NORMAL_SCORES])
"""The probabilities at which quantiles are tabulated. They are part of the file format."""

_QUADRATURE_STRIDE = 4
_CHUNK_SIZE = 2**15  # cells whose inputs fit in the CPU cache


@dataclass(frozen=True, eq=False, kw_only=True)
class CellDistribution:
    """The distribution of a new observation in each of some cells.

    The observation is ``inverse_transform(center + scale * Z)``, clipped to the limits.

    Attributes
    ----------
    prediction : ndarray of shape (n_cells,)
        In the target's units. Its transform is the center. Every result is NaN where it is NaN.
    scale : ndarray of shape (n_cells,)
        Positive, on the transformed scale.
    standard_quantiles : ndarray of shape (n_knots,)
        The ascending quantiles of Z at `KNOT_PROBABILITIES`.
    transform : {"log", "sqrt", None}
    limits : tuple of float
        The minimum and the maximum, in the target's units.
    is_nonnegative : bool
        Whether 0 is also a minimum wherever the prediction is not negative.
    """

    prediction: NDArray
    scale: NDArray
    standard_quantiles: NDArray
    transform: str | None = None
    limits: Limits = NO_LIMITS
    is_nonnegative: bool = False

    @property
    def _minimum(self) -> NDArray | float:
        if not self.is_nonnegative and not self.transform:
            return self.limits[0]
        return np.where(self.prediction >= 0, max(self.limits[0], 0), self.limits[0])

    def _unstandardize(self, scores: NDArray) -> NDArray:
        """Convert values of Z, which broadcast with the cells, to the target's units."""
        values = apply_target_transform(self.prediction, self.transform) + scores * self.scale
        with np.errstate(over="ignore"):
            values = INVERSE_LINKS[LINK_NAME_BY_TRANSFORM[self.transform]](values)
        return values.clip(self._minimum, self.limits[1], out=values)

    def compute_quantiles(self, probabilities: ArrayLike) -> NDArray:
        """Compute quantiles.

        Parameters
        ----------
        probabilities : array-like of shape (n_quantiles,) or (n_quantiles, n_cells)

        Returns
        -------
        ndarray of shape (n_quantiles, n_cells)
            In the target's units.
        """
        scores = np.interp(
            np.asarray(probabilities, float), KNOT_PROBABILITIES, self.standard_quantiles
        )
        return self._unstandardize(scores[:, None] if scores.ndim == 1 else scores)

    def compute_interval(self, level: float) -> NDArray:
        """Return the (2, n_cells) bounds of the central interval of probability `level`."""
        return self.compute_quantiles([(1 - level) / 2, (1 + level) / 2])

    def compute_cdf(self, values: ArrayLike) -> NDArray:
        """Compute the probability that an observation is at most `values`.

        Parameters
        ----------
        values : float or array-like of shape (n_cells,)
            In the target's units.

        Returns
        -------
        ndarray of shape (n_cells,)
        """
        values = np.asarray(values, float)
        center = apply_target_transform(self.prediction, self.transform)
        scores = (apply_target_transform(values, self.transform) - center) / self.scale
        probabilities = np.interp(scores, self.standard_quantiles, KNOT_PROBABILITIES, 0, 1)
        probabilities = np.where(values < self._minimum, 0, probabilities)
        probabilities = np.where(values >= self.limits[1], 1, probabilities)
        return np.where(np.isnan(self.prediction), np.nan, probabilities)

    def compute_exceedance(self, threshold: float) -> NDArray:
        """Return the (n_cells,) probability that an observation is above `threshold`."""
        return 1 - self.compute_cdf(threshold)

    def compute_standard_deviation(self) -> NDArray:
        """Return the (n_cells,) standard deviation, in the target's units."""
        mean, mean_square = np.zeros((2, len(self.prediction)))
        weights = np.exp(-0.5 * NORMAL_SCORES[::_QUADRATURE_STRIDE] ** 2)
        scores = self.standard_quantiles[::_QUADRATURE_STRIDE]
        for score, weight in zip(scores, weights / weights.sum(), strict=True):
            deviations = self._unstandardize(score) - self.prediction
            mean += weight * deviations
            mean_square += weight * deviations**2
        return np.sqrt(np.maximum(mean_square - mean**2, 0))

    def compute_crps(self, observed: NDArray) -> NDArray:
        """Compute the continuous ranked probability score, as the integral of the quantile loss.

        Parameters
        ----------
        observed : ndarray of shape (n_cells,)

        Returns
        -------
        ndarray of shape (n_cells,)
            In the target's units.
        """
        weights = np.exp(-0.5 * NORMAL_SCORES**2)
        crps = np.zeros(len(observed))
        knots = self.standard_quantiles, KNOT_PROBABILITIES, weights / weights.sum()
        for score, probability, weight in zip(*knots, strict=True):
            errors = observed - self._unstandardize(score)
            crps += 2 * weight * errors * (probability - (errors < 0))
        return crps


@dataclass(frozen=True, eq=False)
class PredictiveDistribution(FittedFunction):
    """The distribution of a new observation. A call gives the bounds of its central interval.

    The scale of a cell is ``spread * (max(prediction, 0) + prediction_offset) **
    prediction_exponent * kriging_variance ** variance_exponent``.

    Attributes
    ----------
    center : FittedFunction
        The model's function, which gives the prediction and any kriging variance.
    spread : FittedFunction
        A function of the first `predictor_count` rows of the values followed by the prediction.
    predictor_count : int
    standard_quantiles : ndarray of shape (n_knots,)
        The smoothed quantiles of a residual divided by its scale, at `KNOT_PROBABILITIES`.
    level : float
        The probability of the central interval.
    prediction_offset, prediction_exponent, variance_exponent : float
        The parameters of the scale. An exponent of 0 omits its factor.
    transform : {"log", "sqrt", None}
        The scale on which residuals are added.
    is_nonnegative : bool
        Whether no sample was negative.
    """

    type_tag: ClassVar[str] = "distribution"

    center: FittedFunction
    spread: FittedFunction
    predictor_count: int
    standard_quantiles: NDArray
    level: float
    prediction_offset: float = 1.0
    prediction_exponent: float = 0.0
    variance_exponent: float = 0.0
    transform: str | None = None
    is_nonnegative: bool = False

    def __call__(self, values: NDArray) -> NDArray:
        return self.compute_bounds(self.center(values), values)

    def compute_bounds(self, prediction: NDArray, values: NDArray) -> NDArray:
        """Compute the (2, n_cells) central interval. See `PredictionInterval.compute_bounds`."""
        prediction = prediction.ravel()
        cells = self.create_cells(prediction, self.compute_scale(prediction, values))
        return cells.compute_interval(self.level)

    def compute_scale(self, prediction: NDArray, values: NDArray) -> NDArray:
        """Return the (n_cells,) scale, given the (n_cells,) `prediction` for the same `values`."""
        scale = np.empty(len(prediction))
        for start in range(0, len(scale), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            rows = [values[: self.predictor_count, chunk], prediction[None, chunk]]
            scale[chunk] = self.spread(np.concatenate(rows, dtype=values.dtype))[0]
        if self.prediction_exponent:
            scale *= (prediction.clip(0) + self.prediction_offset) ** self.prediction_exponent
        if self.variance_exponent and (spatial := find_spatial_function(self.center)):
            scale *= spatial.compute_variance(values) ** self.variance_exponent
        return scale

    def create_cells(
        self, prediction: NDArray, scale: NDArray, limits: Limits = NO_LIMITS
    ) -> CellDistribution:
        """Return the distribution of cells with an (n_cells,) `prediction` and `scale`."""
        return CellDistribution(
            prediction=prediction.astype(float),
            scale=scale,
            standard_quantiles=self.standard_quantiles,
            transform=self.transform,
            limits=limits,
            is_nonnegative=self.is_nonnegative,
        )

    def validate(self, predictor_count: int) -> None:
        check_shape("standard_quantiles", self.standard_quantiles, NORMAL_SCORES.shape)
        exponents = self.prediction_exponent, self.variance_exponent
        is_valid = (
            self.transform in LINK_NAME_BY_TRANSFORM
            and 0 <= self.predictor_count <= predictor_count
            and 0 < self.level < 1
            and self.prediction_offset > 0
            and all(map(math.isfinite, exponents))
            and (np.diff(self.standard_quantiles) >= 0).all()
        )
        if not is_valid:
            raise ValueError(
                "a distribution requires ascending quantiles and parameters in range, got "
                f"transform {self.transform!r}, predictor_count {self.predictor_count}, level "
                f"{self.level}, prediction_offset {self.prediction_offset}, exponents {exponents}"
            )
        self.center.validate(predictor_count)
        self.spread.validate(self.predictor_count + 1)


def find_distribution(
    interval: FittedFunction | None,
) -> PredictiveDistribution | BootstrapInterval | None:
    """Find the distribution behind a model's interval function.

    Parameters
    ----------
    interval : FittedFunction or None
        The model's auxiliary function "interval".

    Returns
    -------
    PredictiveDistribution, BootstrapInterval or None
        None if there is no interval, or it stores only its two bounds.
    """
    inner = interval.inner if isinstance(interval, ClippedFunction) else interval
    return inner if isinstance(inner, PredictiveDistribution | BootstrapInterval) else None


def require_distribution(
    model: "Model", subject: str
) -> PredictiveDistribution | BootstrapInterval:
    """Return the distribution of `model`, or raise an `InputError` that starts with `subject`."""
    interval = model.auxiliary_functions.get("interval")
    if distribution := find_distribution(interval):
        return distribution
    if model.target.task != "regression":
        cause = f'the task of "{model.target.name}" is {model.target.task}. Omit the option.'
    elif interval is None:
        cause = (
            f'model "{model.name}" was fitted without enough validation to calibrate one. Fit it '
            f"again, with 5 or more samples tested by {format_option('folds')}."
        )
    else:
        cause = (
            f'model "{model.name}" is from an earlier version of geoml, which stored only its '
            f"interval. Fit it again, or use {format_option('interval')}."
        )
    raise InputError(f"{subject} requires the predictive distribution of a number, but {cause}")


def compute_cell_distribution(
    model: "Model", prediction: NDArray, values: NDArray
) -> CellDistribution:
    """Compute the distribution of a new observation in each cell.

    Parameters
    ----------
    model : Model
    prediction : ndarray of shape (1, n_cells) or (n_cells,)
        The result of ``model.evaluate(values)``, with NaN for missing cells.
    values : ndarray of shape (n_inputs, n_cells)

    Returns
    -------
    CellDistribution

    Raises
    ------
    InputError
        If the model has no predictive distribution.
    """
    distribution = require_distribution(model, "This output")
    interval = model.auxiliary_functions["interval"]
    limits = interval.limits if isinstance(interval, ClippedFunction) else NO_LIMITS
    prediction = prediction.ravel()
    is_valid = np.isfinite(prediction)
    scale = np.full(len(prediction), np.nan)
    if is_valid.any():
        valid_values = values if is_valid.all() else values.compress(is_valid, axis=1)
        scale[is_valid] = distribution.compute_scale(prediction[is_valid], valid_values)
    if isinstance(distribution, BootstrapInterval):
        return CellDistribution(
            prediction=prediction, scale=scale, standard_quantiles=NORMAL_SCORES, limits=limits
        )
    return distribution.create_cells(prediction, scale, limits)
