"""The area of applicability: the cells that resemble the samples on which a map was validated.

After Meyer and Pebesma (2021), Methods in Ecology and Evolution 12, 1620-1633.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from geoml.core.variables import Predictor
from geoml.fitted.functions.nearest import LANE_COUNT, NearestSampleDistance, partition_into_leaves

_MAX_PAIRWISE_SAMPLES = 3000  # more samples would change the mean distance by under 1%
_BATCH_SIZE = 64


def fit_applicability(
    values: NDArray,
    predictors: Sequence[Predictor],
    splits: Iterable[tuple[NDArray, NDArray]],
    importance: Mapping[str, float] | None = None,
    training_rows: NDArray | slice = slice(None),
) -> tuple[NearestSampleDistance, float]:
    """Fit the dissimilarity index and its threshold.

    The index is the distance to the nearest sample divided by the mean distance between samples,
    with predictors standardized and weighted by importance. The threshold is the upper whisker of
    the index of the held-out samples, so the validation's scores apply to the cells below it.

    Parameters
    ----------
    values : ndarray of shape (n_predictors, n_samples)
        The samples' predictor values, with class indices for categorical predictors.
    predictors : sequence of Predictor
    splits : iterable of (ndarray, ndarray)
        The training and test indices of the validation.
    importance : mapping of str to float, optional
        Weights by predictor name. Equal weights are used if none is above zero.
    training_rows : ndarray or slice
        The samples that the final model was fitted to. By default, all.

    Returns
    -------
    index : NearestSampleDistance
        Computes the dissimilarity index, which has no unit.
    threshold : float
        The largest index inside the area of applicability.
    """
    importance = importance or {}
    weights = np.array([max(importance.get(predictor.name, 0.0), 0.0) for predictor in predictors])
    index = _fit_scaling(values, predictors, weights if weights.any() else weights + 1)
    points = index.encode_points(values)
    mean_distance = _compute_mean_distance(points, len(index.numeric_indices)) or 1.0
    index = replace(
        index,
        scale=index.scale / np.float32(mean_distance),
        squared_dummies=index.squared_dummies / np.float32(mean_distance**2),
    )
    points = index.encode_points(values)
    dissimilarity = np.full(values.shape[1], np.nan)
    # One order, in which similar points are adjacent, gives the leaves of every fold.
    ranks = np.argsort(KDTree(points.T, LANE_COUNT).indices)
    for train, test in splits:
        new_rows = test[np.isnan(dissimilarity[test])]  # only a sample's first test counts
        if len(new_rows):
            new_rows = new_rows[np.argsort(ranks[new_rows])]
            rows = np.pad(train[np.argsort(ranks[train])], (0, -len(train) % LANE_COUNT), "edge")
            leaves = points[:, rows.reshape(-1, LANE_COUNT)].transpose(1, 0, 2).copy()
            dissimilarity[new_rows] = replace(index, leaves=leaves)(values[:, new_rows])[0]
    lower_quartile, upper_quartile, maximum = np.nanquantile(dissimilarity, [0.25, 0.75, 1])
    threshold = min(upper_quartile + 1.5 * (upper_quartile - lower_quartile), maximum)
    return replace(index, leaves=partition_into_leaves(points[:, training_rows])), float(threshold)


def _fit_scaling(
    values: NDArray, predictors: Sequence[Predictor], weights: NDArray
) -> NearestSampleDistance:
    """Return a distance function, still without samples, for standardized weighted predictors."""
    sample_count = values.shape[1]
    numeric = np.flatnonzero([predictor.kind == "number" for predictor in predictors])
    categorical = np.flatnonzero([predictor.kind == "class" for predictor in predictors])
    deviations = values[numeric].std(axis=1, ddof=1)
    is_variable = np.ptp(values[numeric], axis=1) > 0
    scale = np.divide(weights[numeric], deviations, out=np.zeros(len(numeric)), where=is_variable)
    max_class_count = max(len(predictor.classes) for predictor in predictors)
    squared_dummies = np.zeros((len(categorical), max_class_count + 1))
    for row, predictor_index in zip(squared_dummies, categorical, strict=True):
        counts = np.bincount(values[predictor_index].astype(int), minlength=len(row))
        # A class with no samples, or with all of them, is as distant as a class with one sample.
        counts = np.clip(counts, 1, sample_count - 1)
        numerator = weights[predictor_index] ** 2 * sample_count * (sample_count - 1)
        row[:] = numerator / (counts * (sample_count - counts))  # weight² over the dummy's variance
    return NearestSampleDistance(
        numeric_indices=numeric,
        center=values[numeric].mean(axis=1).astype("f4"),
        scale=scale.astype("f4"),
        categorical_indices=categorical,
        squared_dummies=squared_dummies.astype("f4"),
        leaves=np.empty(0),
    )


def _compute_mean_distance(points: NDArray, numeric_count: int) -> float:
    """Return the mean pairwise distance between the columns of a result of `encode_points`."""
    if points.shape[1] > _MAX_PAIRWISE_SAMPLES:
        rng = np.random.default_rng(0)
        points = points[:, rng.choice(points.shape[1], _MAX_PAIRWISE_SAMPLES, replace=False)]
    point_count = points.shape[1]
    total_distance = 0.0
    for start in range(0, point_count, _BATCH_SIZE):
        batch, others = points[:, start : start + _BATCH_SIZE], points[:, start:]
        squares = cdist(batch[:numeric_count].T, others[:numeric_count].T, "sqeuclidean")
        squares = squares.astype(np.float32)
        # Each categorical predictor has two rows: the class index and its squared dummy value.
        for row in range(numeric_count, len(points), 2):
            is_other_class = batch[row, :, None] != others[row]
            squares += is_other_class * (batch[row + 1, :, None] + others[row + 1])
        totals = np.sqrt(squares).sum(axis=0).astype(float)
        # A pair with a point of a later batch stands for both of its orders.
        total_distance += totals.sum() + totals[_BATCH_SIZE:].sum()
    return total_distance / (point_count * (point_count - 1))
