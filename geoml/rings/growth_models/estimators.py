"""The estimators of VS-Lite, and of its weighted mean with a forest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special
from sklearn.base import clone

from geoml.errors import InputError
from geoml.fitted.functions.base import FittedFunction, PredictorSubset, WeightedSum
from geoml.fitted.functions.vslite import VSLiteFunction
from geoml.layers.derived.climate.evapotranspiration import MID_MONTH_DAYS
from geoml.layers.derived.solar import compute_declination
from geoml.models.base.estimator import BuiltinRegressor
from geoml.models.base.parameters import check_float
from geoml.models.meta.training_subset import TrainingSubset

THRESHOLD_NAMES = ("t1", "t2", "m1", "m2")

# The four-parameter beta priors of Tolwinski-Ward et al. (2013), Climate of the Past 9, 1481-1493.
_LOWER_BOUNDS = np.array([0, 10, 0, 0.1])
_UPPER_BOUNDS = np.array([9, 24, 0.1, 0.5])
_PRIOR_SHAPES = np.array([[9, 3.5, 1.5, 1.5], [5, 3.5, 2.8, 2.5]])
_FIXED_VALUE_LIMITS = ((-20, 50), (-20, 50), (0, 1), (0, 1))
_START_LOGITS = (-1.5, 0.0, 1.5)

_INNER_FOLD_COUNT = 3
_INNER_TREE_COUNT = 50
_PRIOR_WEIGHT = 0.5
_PRIOR_WEIGHT_DEVIATION = 0.2


class VSLiteRegressor(BuiltinRegressor):
    """VS-Lite with one set of thresholds for all rows, at the mode of their posterior density.

    The last ``4 * len(months) + 1`` predictors are its inputs: each month's temperature, then soil
    moisture, then the anomalies of both, and finally the latitude. It ignores the others.

    Parameters
    ----------
    months : sequence of int
        The calendar months of the growing season, from 1.
    is_relative : bool
        Whether the target is an index, which is relative to the normal growth of its site.
    t1, t2, m1, m2 : float, optional
        Fixed thresholds, in °C and as volume fractions. The others are calibrated.
    """

    function_: VSLiteFunction

    def __init__(
        self,
        months: Sequence[int],
        *,
        is_relative: bool = True,
        t1: float | None = None,
        t2: float | None = None,
        m1: float | None = None,
        m2: float | None = None,
    ) -> None:
        self.months = months
        self.is_relative = is_relative
        self.t1 = t1
        self.t2 = t2
        self.m1 = m1
        self.m2 = m2

    @property
    def input_count(self) -> int:
        """The number of trailing predictors that it uses."""
        return 4 * len(self.months) + 1

    def _fit(self, values: NDArray, y: NDArray, weights: NDArray | None) -> FittedFunction:
        lower, upper = self.resolve_bounds()
        is_free = lower < upper
        indices = np.arange(len(values))[-self.input_count :]
        function = VSLiteFunction(
            climate_indices=indices[:-1].reshape(4, -1),
            latitude_index=int(indices[-1]),
            declinations=compute_declination(MID_MONTH_DAYS[np.array(self.months) - 1]),
            thresholds=lower,
            is_relative=self.is_relative,
        )
        climate = function.select_climate(values)
        weights = np.ones(len(y)) if weights is None else weights
        row_count = weights.sum()
        weights = weights / row_count
        y_mean = weights @ y
        centered_y = y - y_mean
        variance = max(weights @ centered_y**2, 1e-300)

        def convert_to_thresholds(logits: NDArray) -> NDArray:
            thresholds = lower.copy()
            thresholds[is_free] += (upper - lower)[is_free] * special.expit(logits)
            return thresholds

        def fit_line(thresholds: NDArray) -> tuple[float, float, float]:
            """Return the intercept, the nonnegative slope and the unexplained fraction."""
            growth = climate.compute_growth(thresholds, is_relative=self.is_relative).astype(float)
            growth_mean = weights @ growth
            growth -= growth_mean
            weighted_growth = weights * growth
            covariance = max(weighted_growth @ centered_y, 0)
            slope = covariance / max(weighted_growth @ growth, 1e-10)
            return y_mean - slope * growth_mean, slope, 1 - slope * covariance / variance

        first_exponents, second_exponents = _PRIOR_SHAPES[:, is_free] - 1

        def compute_loss(logits: NDArray) -> float:
            """Return the negative log posterior, with the line and the noise at their optima."""
            unexplained_fraction = fit_line(convert_to_thresholds(logits))[2]
            log_prior = first_exponents @ special.log_expit(logits)
            log_prior += second_exponents @ special.log_expit(-logits)
            return float(0.5 * row_count * np.log(max(unexplained_fraction, 1e-9)) - log_prior)

        free_count = int(is_free.sum())
        logits = np.zeros(free_count)
        if free_count:
            starts = np.reshape(np.meshgrid(*[_START_LOGITS] * free_count), (free_count, -1)).T
            start = min(starts, key=compute_loss)
            simplex = np.vstack([start, start + 0.75 * np.eye(free_count)])
            settings = {"initial_simplex": simplex, "xatol": 0.02, "fatol": 0.02}
            logits = optimize.minimize(
                compute_loss, start, method="Nelder-Mead", options=settings
            ).x
        thresholds = convert_to_thresholds(logits)
        intercept, slope, _ = fit_line(thresholds)
        self.n_parameters_ = free_count + 2
        return replace(
            function, thresholds=thresholds, intercept=float(intercept), slope=float(slope)
        )

    def resolve_bounds(self) -> tuple[NDArray, NDArray]:
        """Return the lower and upper bounds of the thresholds, which are equal for a fixed one."""
        lower, upper = _LOWER_BOUNDS.copy(), _UPPER_BOUNDS.copy()
        for index, name in enumerate(THRESHOLD_NAMES):
            if getattr(self, name) is not None:
                limits = _FIXED_VALUE_LIMITS[index]
                lower[index] = upper[index] = check_float(self, name, *limits, include_minimum=True)
        for start in (0, 2):
            is_touching = upper[start] == lower[start + 1] and lower[start] < upper[start + 1]
            if upper[start] >= lower[start + 1] and not is_touching:
                first, second = THRESHOLD_NAMES[start : start + 2]
                raise InputError(
                    f"{first} (up to {upper[start]:g}) must be below {second} (from "
                    f"{lower[start + 1]:g}). Set both, with {first} < {second}."
                )
        return lower, upper

    def summary(self) -> dict[str, Any]:
        """Return the table of thresholds, and the line that converts growth to the target."""
        function = self.function_
        meanings = (
            "Temperature at which growth starts (°C)",
            "Temperature above which it does not limit growth (°C)",
            "Soil moisture at which growth starts (volume fraction)",
            "Soil moisture above which it does not limit growth (volume fraction)",
        )
        rows = [
            {"parameter": name, "value": float(value), "meaning": meaning}
            for name, value, meaning in zip(
                THRESHOLD_NAMES, function.thresholds, meanings, strict=True
            )
        ]
        statistics = {"intercept": function.intercept, "slope": function.slope}
        return {"statistics": statistics, "tables": {"Thresholds of VS-Lite": rows}}


class HybridRegressor(BuiltinRegressor):
    """A weighted mean of VS-Lite and of a forest on the predictors that VS-Lite does not use.

    The weight of VS-Lite is estimated from the predictions of both in held-out years, and shrunk
    toward one half, because a few dozen years determine it poorly unless one model is far better.

    Parameters
    ----------
    vslite : VSLiteRegressor
    forest : ForestRegressor
    years : ndarray of shape (n_samples,)
        The year of each row of the training table.

    Attributes
    ----------
    vslite_ : VSLiteRegressor
    vslite_weight_ : float
        From 0 to 1.
    """

    def __init__(self, vslite: VSLiteRegressor, forest: Any, years: NDArray) -> None:
        self.vslite = vslite
        self.forest = forest
        self.years = years

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the entire table that `years` describes. See `BuiltinEstimator.fit`."""
        subset = TrainingSubset.from_table(
            pd.DataFrame(X), np.asarray(y, float), weights=sample_weight
        )
        return self.fit_subset(subset, use_feature_names=True)

    def fit_subset(self, subset: TrainingSubset, *, use_feature_names: bool = False) -> Self:
        """Fit to some rows of the table that `years` describes."""
        subset = subset.training
        if use_feature_names:
            self._validate_fit_inputs(subset.X, subset.y, subset.weights)
        forest_columns = np.arange(len(subset.columns) - self.vslite.input_count)
        self.vslite_ = subset.fit(self.vslite)
        self.vslite_weight_ = self._estimate_weight(subset, forest_columns)
        forest = subset.select_columns(forest_columns).fit(self.forest)
        self.function_ = WeightedSum(
            (self.vslite_.function_, PredictorSubset(forest.function_, forest_columns)),
            np.array([self.vslite_weight_, 1 - self.vslite_weight_]),
        )
        return self

    def _estimate_weight(self, subset: TrainingSubset, forest_columns: NDArray) -> float:
        """Return the posterior mean of the least-squares weight, with errors clustered by year."""
        year_indices = np.unique(self.years[subset.index], return_inverse=True)[1]
        year_count = year_indices.max() + 1
        if year_count < _INNER_FOLD_COUNT:
            return _PRIOR_WEIGHT
        forest = clone(self.forest).set_params(trees=min(self.forest.trees, _INNER_TREE_COUNT))
        predictions = np.empty((2, len(subset)))
        members = ((self.vslite, subset), (forest, subset.select_columns(forest_columns)))
        for fold in range(_INNER_FOLD_COUNT):
            is_test = year_indices % _INNER_FOLD_COUNT == fold
            for row, (estimator, rows) in zip(predictions, members, strict=True):
                fitted = rows.take(np.flatnonzero(~is_test)).fit(estimator)
                row[is_test] = rows.take(np.flatnonzero(is_test)).predict(fitted)[0]
        differences = predictions[0] - predictions[1]
        forest_errors = subset.y - predictions[1]
        weighted_differences = subset.frequencies * differences
        if not (sum_of_squares := weighted_differences @ differences):
            return _PRIOR_WEIGHT
        weight = weighted_differences @ forest_errors / sum_of_squares
        residuals = forest_errors - weight * differences
        year_scores = np.bincount(year_indices, weighted_differences * residuals) / sum_of_squares
        variance = year_scores @ year_scores * year_count / (year_count - 1)
        shrinkage = variance / (variance + _PRIOR_WEIGHT_DEVIATION**2)
        return float(np.clip(weight + shrinkage * (_PRIOR_WEIGHT - weight), 0, 1))

    def summary(self) -> dict[str, Any]:
        """Return the summary of VS-Lite, with its weight."""
        summary = self.vslite_.summary()
        summary["statistics"] = {"vslite_weight": self.vslite_weight_} | summary["statistics"]
        return summary
