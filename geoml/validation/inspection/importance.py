"""Out-of-fold permutation importance: the increase in error when a predictor is randomized."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.models.base.estimator import BuiltinEstimator
from geoml.models.base.protocol import unwrap_estimator
from geoml.models.meta.training_subset import TrainingSubset
from geoml.samples.training_data import TrainingData
from geoml.validation.scoring.inputs import MetricInputs
from geoml.validation.scoring.metrics import compute_auc

_MAX_BATCH_VALUE_COUNT = 1_000_000


def evaluate_permutations(
    fitted: Any, samples: TrainingSubset, test: NDArray, seed: int, *, is_presence: bool
) -> tuple[NDArray, NDArray]:
    """Evaluate the rows `test` unchanged, and then with each predictor randomized several times.

    The first result is the (n_outputs, n_test_rows) unchanged predictions. The second has shape
    (1 + n_predictors, n_permutations, n_test_rows), and holds squared errors, or probabilities of
    presence.

    Replacement values are drawn from all samples, and not from the test fold alone: a spatial fold
    covers little of a predictor's range, and a fold of one sample has no other value.
    """
    permutation_count = min(math.ceil(3000 / len(samples)), 10)
    copies = samples.take(np.tile(test, permutation_count))
    rng = np.random.default_rng([seed, int(test[0])])
    probabilities = samples.frequencies / samples.frequencies.sum()
    source_rows = rng.choice(len(samples), len(copies), p=probabilities)
    is_builtin = isinstance(unwrap_estimator(fitted), BuiltinEstimator)

    def evaluate_columns(columns: NDArray) -> tuple[NDArray, NDArray]:
        """Evaluate one copy per randomized column, where -1 is none. The copies share kriging."""
        batch = copies.take(np.tile(np.arange(len(copies)), len(columns)))
        blocks = np.split(batch.values, len(columns), axis=1)
        for block, column in zip(blocks, columns.tolist(), strict=True):
            if column < 0:
                continue
            block[column] = samples.values[column, source_rows]
            if not is_builtin:  # other estimators read the DataFrame, which is slower to modify
                table = batch.X
                table.isetitem(column, samples.table.iloc[source_rows, column].array)
                batch = replace(batch, table=table, index=np.arange(len(table)))
        outputs = batch.predict(fitted)
        errors = outputs[1] if is_presence else batch.compute_losses(outputs)
        return outputs[:, : len(test)].copy(), errors

    columns = np.arange(-1, len(samples.columns))
    batch_size = max(_MAX_BATCH_VALUE_COUNT // copies.values.size, 1) if is_builtin else 1
    batches = np.split(columns, range(batch_size, len(columns), batch_size))
    outputs, errors = zip(*map(evaluate_columns, batches), strict=True)
    return outputs[0], np.concatenate(errors).reshape(len(columns), permutation_count, -1)


def build_importance_table(
    data: TrainingData, folds: list[tuple[NDArray, NDArray]]
) -> pd.DataFrame:
    """Rank the predictors, from each fold's test indices and errors of `evaluate_permutations`.

    ``increase`` is the increase in mean squared error, in the Brier score for classification, or
    in 1 - AUC for presence, whose outputs against background points are not probabilities. ``sd``
    is its standard deviation between folds. ``importance`` and each class's column are scaled to a
    maximum of 1.
    """
    rows = np.concatenate([test for test, _ in folds])
    outputs = np.concatenate([fold_outputs for _, fold_outputs in folds], axis=2)
    fold_increases = np.array([_compute_error_increase(data, *fold) for fold in folds])
    fold_increases = fold_increases[~np.isnan(fold_increases[:, 0])]
    increase = _compute_error_increase(data, rows, outputs)
    table = {
        "predictor": list(data.X.columns),
        "importance": _normalize_increase(increase),
        "increase": increase,
        "sd": fold_increases.std(axis=0, ddof=1) if len(fold_increases) > 1 else np.nan,
    }
    if data.target.task == "classification":
        for index, name in enumerate(data.target.classes):
            is_in_class = data.y[rows] == index
            class_increase = _compute_error_increase(
                data, rows[is_in_class], outputs[..., is_in_class]
            )
            table[f"class:{name}"] = _normalize_increase(class_increase)
    order = np.argsort(-increase, kind="stable")
    return pd.DataFrame(table).take(order).reset_index(drop=True)


def _compute_error_increase(data: TrainingData, rows: NDArray, outputs: NDArray) -> NDArray:
    """Return each predictor's increase in error on `rows`, or NaN if the error is undefined."""
    y = data.y[rows]
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    is_presence = data.target.task == "presence"
    if not weights.any() or (is_presence and np.ptp(y) == 0):
        return np.full(len(outputs) - 1, np.nan)
    if is_presence:
        aucs = [
            compute_auc(
                MetricInputs(
                    observed=y.astype(int),
                    outputs=np.array([1 - probability, probability]),
                    weights=weights[None],
                    reference=y,  # unused by the AUC
                )
            )
            for probability in outputs.reshape(-1, len(rows))
        ]
        errors = 1 - np.reshape(aucs, outputs.shape[:2]).mean(axis=1)
    else:
        errors = np.average(outputs.mean(axis=1), axis=1, weights=weights)
    is_unchanged = np.isclose(errors[1:], errors[0], rtol=1e-10, atol=0)
    return np.where(is_unchanged, 0, errors[1:] - errors[0])


def _normalize_increase(increase: NDArray) -> NDArray:
    """Scale to [0, 1]. Negative and NaN values become 0."""
    nonnegative = np.fmax(increase, 0)
    return nonnegative / (nonnegative.max() or 1)
