"""The fit of a predictive distribution to the out-of-fold residuals of any regression model.

The scale of a residual is modeled by the kriging variance, the prediction and a small forest.
Quantiles of the residuals, each divided by its scale, then give the shape. This is normalized
conformal prediction (Lei et al. 2018), at every probability.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree
from scipy.special import ndtri

from geoml.fitted.functions.base import ConstantFunction, FittedFunction, InverseLink
from geoml.fitted.functions.spatial import SpatialFunction
from geoml.fitted.uncertainty.distribution import (
    NORMAL_SCORES,
    CellDistribution,
    PredictiveDistribution,
)
from geoml.fitted.uncertainty.interval import apply_target_transform
from geoml.models.base.arrays import TrainingArrays
from geoml.models.base.protocol import get_base_estimator
from geoml.models.ensemble.auto import Auto
from geoml.models.meta.training_subset import TrainingSubset
from geoml.models.meta.transformed import Transformed
from geoml.models.trees.builders.batch import TreeFit
from geoml.models.trees.builders.histogram_trees import HistogramParams, fit_histogram_trees
from geoml.stats.partition import pad_to_3d
from geoml.validation.imputation import impute_censored_rows
from geoml.validation.record import ValidationRecord
from geoml.validation.splitting.spatial import get_metric_coordinates

MIN_SAMPLE_COUNT = 5

_MIN_SAMPLES_FOR_VARIABLE_WIDTH = 40
_PREDICTION_EXPONENTS = np.linspace(0, 1.5, 16)
_SMOOTHING_KNOT_COUNT = 3
_SPREAD_TREE_COUNT = 24
_SPREAD_BIN_COUNT = 255
_NEAR_SAMPLE_COUNT = 1000  # enough for the mean kriging variance to within about 1%
# The kriging variance of `auto` omits the error of its trend. In simulations the true error was
# this much above it next to the samples, and grew with this power of it.
_AUTO_NEAR_ERROR_RATIO = 1.07
_AUTO_VARIANCE_EXPONENT = 0.9
_EXPONENT_PENALTY = 0.01


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutDistribution:
    """The distribution at each tested sample, from the residuals of the other inner folds.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        Indices into the samples.
    observed, weights : ndarray of shape (n_rows,)
        The target, in which a censored value is a random draw, and the frequency weights.
    standard_scores : ndarray of shape (n_rows,)
        Each residual divided by its scale.
    folds : list of tuple
        The indices into `rows` of each inner fold, and their `CellDistribution`.
    """

    rows: NDArray
    observed: NDArray
    weights: NDArray
    standard_scores: NDArray
    folds: list[tuple[NDArray, CellDistribution]]

    def compute_quantiles(self, probabilities: list[float] | NDArray) -> NDArray:
        """Return the (n_quantiles, n_rows) quantiles, in the target's units."""
        quantiles = np.empty((len(probabilities), len(self.rows)))
        for indices, cells in self.folds:
            quantiles[:, indices] = cells.compute_quantiles(probabilities)
        return quantiles

    def compute_crps(self) -> NDArray:
        """Return the (n_rows,) continuous ranked probability score, in the target's units."""
        crps = np.empty(len(self.rows))
        for indices, cells in self.folds:
            crps[indices] = cells.compute_crps(self.observed[indices])
        return crps

    def measure_calibration(self, probabilities: NDArray) -> NDArray:
        """Return the fraction of samples below the quantile of each of `probabilities`.

        A sample on a limit, where the distribution has a point mass, is spread over that mass.
        """
        lower, upper = np.empty((2, len(self.rows)))
        for indices, cells in self.folds:
            lower[indices] = cells.compute_cdf(np.nextafter(self.observed[indices], -np.inf))
            upper[indices] = cells.compute_cdf(self.observed[indices])
        fractions = (probabilities[:, None] - lower) / np.maximum(upper - lower, 1e-12)
        return np.average(fractions.clip(0, 1), axis=1, weights=self.weights)


def fit_distribution(
    validation: ValidationRecord, spatial: SpatialFunction | None
) -> tuple[PredictiveDistribution, HeldOutDistribution]:
    """Fit the predictive distribution of a numeric target.

    Parameters
    ----------
    validation : ValidationRecord
        With at least `MIN_SAMPLE_COUNT` tested samples.
    spatial : SpatialFunction or None
        The spatial term of the final fit.

    Returns
    -------
    distribution : PredictiveDistribution
        The caller replaces its `center` by the function of the final fit, and sets its `level`.
    held_out : HeldOutDistribution
    """
    data, seed = validation.data, validation.seed
    estimator = validation.estimator
    transform = estimator.kind if isinstance(estimator, Transformed) else None
    rows = np.flatnonzero(~np.isnan(validation.outputs[0]))
    predicted = validation.outputs[0, rows]
    samples = impute_censored_rows(
        TrainingSubset.from_training_data(data), data.censoring_bounds, estimator, draw_seed=seed
    )
    observed, weights = samples.y[rows], samples.frequencies[rows]
    residuals = apply_target_transform(observed, transform) - apply_target_transform(
        predicted, transform
    )
    factors = np.ones(len(rows))
    variance_exponent = 0.0
    if spatial is not None:
        points = pad_to_3d(get_metric_coordinates(data))
        values = np.concatenate([samples.values, points.T])
        site_indices = KDTree(spatial.kriging.points).query(points)[1]
        variances = _compute_held_out_variances(validation, spatial, values, site_indices)[rows]
        near_variance = _compute_near_variance(spatial, values, site_indices)
        is_auto = isinstance(get_base_estimator(estimator), Auto)
        variance_exponent = _fit_variance_exponent(
            residuals, variances, weights, near_variance, is_auto=is_auto
        )
        factors *= variances**variance_exponent
    is_nonnegative = bool(data.y.min() >= 0)
    offset = 0.1 * float(np.average(np.abs(samples.y), weights=data.weights)) or 1.0
    prediction_exponent = 0.0
    if is_nonnegative and not transform and len(rows) >= _MIN_SAMPLES_FOR_VARIABLE_WIDTH:
        magnitudes = predicted.clip(0) + offset
        prediction_exponent = _fit_prediction_exponent(residuals / factors, magnitudes, weights)
        factors *= magnitudes**prediction_exponent
    # The predictors are renamed by index, so that none can collide with the new column.
    table = data.X.iloc[rows].set_axis(map(str, range(data.X.shape[1])), axis=1)
    sizes = TrainingSubset.from_table(
        table.assign(prediction=predicted),
        np.abs(residuals) / factors,
        weights=None if data.weights is None else weights / weights.mean(),
        groups=validation.folds.groups[rows],
    )
    inner_folds = [(test, train.index) for test, train, _ in sizes.make_inner_folds(seed)]
    spread, expected_sizes = _fit_spread(sizes, inner_folds, seed)
    scale = factors * expected_sizes
    scores = residuals / scale
    distribution = PredictiveDistribution(
        center=ConstantFunction(np.zeros(1)),
        spread=spread,
        predictor_count=data.X.shape[1],
        standard_quantiles=tabulate_quantiles(scores, weights),
        level=0.9,
        prediction_offset=offset,
        prediction_exponent=prediction_exponent,
        variance_exponent=variance_exponent,
        transform=transform,
        is_nonnegative=is_nonnegative,
    )
    folds = []
    for test, train in inner_folds:
        cells = distribution.create_cells(predicted[test], scale[test], validation.limits)
        quantiles = tabulate_quantiles(scores[train], weights[train])
        folds.append((test, replace(cells, standard_quantiles=quantiles)))
    return distribution, HeldOutDistribution(
        rows=rows, observed=observed, weights=weights, standard_scores=scores, folds=folds
    )


def _select_sites(spatial: SpatialFunction, mask: NDArray) -> SpatialFunction:
    """Return `spatial` with only the sites of the (n_sites,) `mask`."""
    return replace(
        spatial,
        kriging=spatial.kriging.select_samples(mask),
        drift_kriging=spatial.drift_kriging and spatial.drift_kriging.select_samples(mask),
    )


def _compute_held_out_variances(
    validation: ValidationRecord, spatial: SpatialFunction, values: NDArray, site_indices: NDArray
) -> NDArray:
    """Return each sample's mean kriging variance from the training rows of its splits."""
    totals, test_counts = np.zeros((2, values.shape[1]))
    for split in validation.folds.splits:
        mask = np.zeros(len(spatial.kriging.points), bool)
        mask[site_indices[split.train]] = True
        totals[split.test] += _select_sites(spatial, mask).compute_variance(values[:, split.test])
        test_counts[split.test] += 1
    return totals / np.maximum(test_counts, 1)


def _compute_near_variance(
    spatial: SpatialFunction, values: NDArray, site_indices: NDArray
) -> float:
    """Return the geometric mean kriging variance at samples, when a tenth of them is left out."""
    labels = np.random.default_rng(0).permutation(len(spatial.kriging.points)) % 10
    variances = [
        _select_sites(spatial, labels != label).compute_variance(
            values[:, labels[site_indices] == label]
        )
        for label in range(min(math.ceil(10 * _NEAR_SAMPLE_COUNT / len(labels)), 10))
    ]
    return float(np.exp(np.log(np.concatenate(variances)).mean()))


def _fit_variance_exponent(
    residuals: NDArray, variances: NDArray, weights: NDArray, near_variance: float, *, is_auto: bool
) -> float:
    """Return the power of the kriging variance to which the scale is proportional.

    Spatial folds test only far from the samples. Next to them the variance is itself an estimate
    of the squared error, so the power joins these two points on logarithmic axes. Where the points
    nearly coincide, a penalty keeps it at its prior value.
    """
    prior, near_ratio = (_AUTO_VARIANCE_EXPONENT, _AUTO_NEAR_ERROR_RATIO) if is_auto else (0.5, 1)
    log_ratio = np.average(np.log(variances / near_variance), weights=weights)
    error_ratio = np.sqrt(np.average(residuals**2 / variances, weights=weights)) / near_ratio
    excess = np.log(max(error_ratio, 1e-6)) + (0.5 - prior) * log_ratio
    exponent = prior + log_ratio * excess / (log_ratio**2 + _EXPONENT_PENALTY)
    return float(np.clip(exponent, 0.4, 1.5))


def _fit_prediction_exponent(residuals: NDArray, magnitudes: NDArray, weights: NDArray) -> float:
    """Return the power of `magnitudes` that maximizes the Laplace likelihood, if AIC favors it."""
    if not residuals.any():
        return 0.0
    logs = np.log(magnitudes)
    logs -= np.average(logs, weights=weights)
    sizes = np.abs(residuals) * np.exp(-_PREDICTION_EXPONENTS[:, None] * logs)
    losses = len(logs) * np.log(np.average(sizes, axis=1, weights=weights))
    return float(_PREDICTION_EXPONENTS[np.argmin(losses + (_PREDICTION_EXPONENTS > 0))])


def _fit_spread(
    sizes: TrainingSubset, folds: list[tuple[NDArray, NDArray]], seed: int
) -> tuple[FittedFunction, NDArray]:
    """Return a function of the absolute residuals, and its values in the (test, train) `folds`."""
    sample_count = len(sizes)
    mean_size = float(np.average(sizes.y, weights=sizes.weights)) or 1.0
    spread: FittedFunction = ConstantFunction(np.array([mean_size]))
    expected_sizes = np.full(sample_count, mean_size)
    if sample_count < _MIN_SAMPLES_FOR_VARIABLE_WIDTH:
        return spread, expected_sizes
    class_counts = [
        len(dtype.categories) if dtype == "category" else 0 for dtype in sizes.table.dtypes
    ]
    arrays = TrainingArrays.from_rows(sizes.values, sizes.y, sizes.weights, class_counts)
    binned = arrays.bin_predictors(_SPREAD_BIN_COUNT)
    params = HistogramParams(
        learning_rate=1 / _SPREAD_TREE_COUNT,
        max_depth=5,
        # Half-samples without replacement vary like bootstrap samples, at half the size.
        min_leaf=max(10, sample_count // 40) // 2,
        sample_fraction=min(1.0, 5000 / sample_count) / 2,
        mtry=math.ceil(len(class_counts) / 2),
        penalty=0.0,
        is_boosted=False,
    )

    def fit_forest(rows: NDArray) -> TreeFit:
        weights = arrays.weights * np.isin(arrays.source_rows, rows, kind="table")
        subset = replace(arrays, weights=weights)
        return fit_histogram_trees(subset, binned, _SPREAD_TREE_COUNT, params, seed)

    deviations = np.zeros(sample_count)
    for test, train in folds:
        is_test = np.isin(arrays.source_rows, test, kind="table")
        deviations[arrays.source_rows[is_test]] = fit_forest(train).outputs[0, is_test] - mean_size
    # Shrink the forest towards the mean, by the regression slope of the sizes on its predictions.
    weighted = sizes.frequencies * deviations
    slope = float(np.clip(weighted @ (sizes.y - mean_size) / (weighted @ deviations or 1), 0, 0.95))
    if slope:
        forest = fit_forest(arrays.source_rows).build_function()
        spread = InverseLink(forest, "identity", scale=slope, offset=(1 - slope) * mean_size)
    return spread, expected_sizes + slope * deviations


def tabulate_quantiles(scores: NDArray, weights: NDArray) -> NDArray:
    """Estimate the quantiles of a new score.

    The i-th of n sorted scores has the conformal probability i / (n + 1). Beyond the extreme
    scores the tails are normal. Smoothing against the normal scores leaves a normal distribution
    unchanged, and removes the individual values.

    Parameters
    ----------
    scores, weights : ndarray of shape (n_scores,)

    Returns
    -------
    ndarray of shape (n_knots,)
        The ascending quantiles at `KNOT_PROBABILITIES`.
    """
    order = np.argsort(scores)
    relative_weights = weights[order] / weights.mean()
    positions = ndtri((relative_weights.cumsum() - relative_weights / 2 + 0.5) / (len(scores) + 1))
    tail_slope = np.sqrt(np.average(scores**2, weights=weights))
    quantiles = np.interp(NORMAL_SCORES, positions, scores[order])
    quantiles += tail_slope * (NORMAL_SCORES - NORMAL_SCORES.clip(positions[0], positions[-1]))
    linear_part = tail_slope * NORMAL_SCORES
    smoothed = gaussian_filter1d(quantiles - linear_part, _SMOOTHING_KNOT_COUNT, mode="nearest")
    return np.maximum.accumulate(smoothed + linear_part)
