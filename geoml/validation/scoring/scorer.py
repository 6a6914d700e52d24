"""Conversion of the predictions of the splits to rows of scores.csv."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, stdtrit

from geoml.models.meta.transformed import TRANSFORMS
from geoml.samples.training_data import TrainingData
from geoml.stats.hypothesis_tests import compute_durbin_watson, compute_paired_t_test
from geoml.stats.partition import factorize
from geoml.utils.caching import cached_property
from geoml.validation.map_slice import MapSlice
from geoml.validation.scoring.background import adapt_scores_to_background
from geoml.validation.scoring.diagnostics import compute_information_criteria, compute_morans_i
from geoml.validation.scoring.inputs import FoldPredictions, MetricInputs
from geoml.validation.scoring.metrics import FIT_METRICS, METRICS, compute_metrics
from geoml.validation.splitting.spatial import get_metric_coordinates

_RESAMPLE_COUNT = 400
_MAX_RESAMPLED_REPEATS = 10
_MAX_WEIGHTS_PER_BATCH = 500_000

ScoreEntry = dict[str, Any]
"""One row of scores.csv, by column name."""

PooledPredictions = tuple[NDArray, MetricInputs]
"""Sample indices, and the observations and predictions at them."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores predictions of a set of samples.

    Attributes
    ----------
    data : TrainingData
    groups : ndarray of shape (n_samples,)
        The units that confidence intervals resample.
    seed : int
    transform : str or None
        A key of `TRANSFORMS` to score on that scale, or None for the target's original scale.
    crossed_groups : ndarray of shape (n_samples,), or None
        A second factor, which confidence intervals resample independently of `groups`.
    map_slice : MapSlice or None
        If set, numeric observations are moved to its constants.
    crps : ndarray of shape (n_samples,), or None
        The score of each tested sample's predictive distribution.
    """

    data: TrainingData
    groups: NDArray
    seed: int
    transform: str | None = None
    crossed_groups: NDArray | None = None
    map_slice: MapSlice | None = None
    crps: NDArray | None = None

    @cached_property
    def weights(self) -> NDArray:
        """Each sample's frequency weight."""
        return np.ones(len(self.data)) if self.data.weights is None else self.data.weights

    @cached_property
    def output_order(self) -> NDArray:
        """Output indices in tie-breaking order: by first appearance, and not by class name."""
        target = self.data.target
        if target.task != "classification":
            return np.arange(2 if target.task == "presence" else 1)
        class_indices = dict.fromkeys([*self.data.y.tolist(), *range(len(target.classes))])
        return np.array(list(class_indices), int)

    @cached_property
    def observed(self) -> NDArray:
        """The target on this scorer's scale, or the classes as indices into `output_order`."""
        y = self.data.y
        if self.data.target.task != "regression":
            return np.argsort(self.output_order)[y.astype(int)]
        y = TRANSFORMS[self.transform][0](y) if self.transform else y.astype(float)
        return self.map_slice.remove_trend(y) if self.map_slice else y

    def argsort_rows(self, rows: NDArray) -> NDArray:
        """Return the permutation that sorts sample indices by year, if any, and then by index."""
        years = self.data.years
        return np.lexsort((rows,) if years is None else (rows, years[rows]))

    def pool_folds(self, folds: Sequence[FoldPredictions]) -> PooledPredictions:
        """Concatenate predictions, in the order of `argsort_rows`."""
        rows = np.concatenate([fold.rows for fold in folds])
        outputs = np.concatenate([self._get_outputs(fold) for fold in folds], axis=1)
        references = np.repeat(
            [fold.transformed_reference if self.transform else fold.reference for fold in folds],
            [len(fold.rows) for fold in folds],
        )
        order = self.argsort_rows(rows)
        rows = rows[order]
        return rows, MetricInputs(
            observed=self.observed[rows],
            outputs=outputs[self.output_order][:, order],
            weights=self.weights[None, rows],
            reference=references[order],
            crps=None if self.crps is None else self.crps[rows],
        )

    def pool_repeats(self, folds: Sequence[FoldPredictions]) -> list[PooledPredictions]:
        """Pool the predictions of each repeat."""
        repeats = itertools.groupby(folds, lambda fold: fold.repeat)
        return [self.pool_folds(list(repeat_folds)) for _, repeat_folds in repeats]

    def score_folds(self, folds: Sequence[FoldPredictions]) -> list[dict[str, float]]:
        """Score each split separately."""
        fold_scores = (self._compute_metrics(self.pool_folds([fold])[1]) for fold in folds)
        return [{name: float(value[0]) for name, value in scores.items()} for scores in fold_scores]

    def build_metric_entries(
        self, folds: Sequence[FoldPredictions], fold_scores: Sequence[Mapping[str, float]] = ()
    ) -> list[ScoreEntry]:
        """Average the pooled score of each repeat, and add confidence intervals."""
        repeats = self.pool_repeats(folds)
        repeat_scores = [self._compute_metrics(inputs) for _, inputs in repeats]
        intervals = self._bootstrap_intervals(repeats[:_MAX_RESAMPLED_REPEATS])
        tested_rows = np.unique(np.concatenate([rows for rows, _ in repeats]))
        entries = []
        for name in repeat_scores[0]:
            values = np.array([scores[name][0] for scores in repeat_scores])
            entry = self._build_entry(name, _average_finite(values), tested_rows)
            if name in intervals:
                # The interval is of the resampled repeats only, so move it to the mean of all.
                shift = entry["value"] - _average_finite(values[:_MAX_RESAMPLED_REPEATS])
                lower, upper = intervals[name] + shift
                entry["lower"] = np.minimum(lower, entry["value"])
                entry["upper"] = np.maximum(upper, entry["value"])
            fold_values = np.array([scores[name] for scores in fold_scores])
            is_defined = np.isfinite(fold_values)
            if is_defined.sum() > 1:
                entry["fold_mean"] = fold_values[is_defined].mean()
                entry["fold_sd"] = fold_values[is_defined].std(ddof=1)
            if not is_defined.all() and not entry["note"]:
                entry["note"] = (
                    f"no value in {(~is_defined).sum()} of {len(fold_values)} folds: "
                    + METRICS[name].undefined_reason
                )
            entries.append(entry)
        return entries

    def build_residual_entries(self, folds: Sequence[FoldPredictions]) -> list[ScoreEntry]:
        """Test the samples' mean residuals for bias, and for serial and spatial autocorrelation."""
        data = self.data
        if data.target.task == "classification":
            return []
        rows, inputs = self.pool_folds(folds)
        sample_labels = factorize(rows)
        residuals = np.bincount(sample_labels, inputs.residuals) / np.bincount(sample_labels)
        rows = rows[np.unique(sample_labels, return_index=True)[1]]
        weights = self.weights[rows]
        statistics = {}
        if data.target.task == "regression":
            statistics["t"], statistics["t_p"] = compute_paired_t_test(residuals, weights)
            statistics["durbin_watson"] = compute_durbin_watson(residuals, weights)
        if data.xy is not None:
            points = get_metric_coordinates(data)[rows]
            statistics["moran"], statistics["moran_p"] = compute_morans_i(
                points, residuals, weights
            )
        return [self._build_entry(name, value, rows) for name, value in statistics.items()]

    def build_fit_entries(
        self,
        training: FoldPredictions | None,
        parameter_count: int | None,
        *,
        has_relative_output: bool = False,
    ) -> list[ScoreEntry]:
        """Compute the information criteria of a fit, from its predictions of its training rows."""
        task = self.data.target.task
        if training is None or parameter_count is None:
            all_rows = np.arange(len(self.data))
            return [
                self._build_entry(name, np.nan, all_rows)
                for name, metric in FIT_METRICS.items()
                if task in metric.tasks
            ]
        rows, inputs = self.pool_folds([training])
        criteria = compute_information_criteria(
            inputs, task, parameter_count, has_relative_output=has_relative_output
        )
        return [
            self._build_entry(name, value, rows, "" if np.isfinite(value) else "the fit is exact")
            for name, value in criteria.items()
        ]

    def build_632plus_entries(
        self, folds: Sequence[FoldPredictions], training: FoldPredictions
    ) -> list[ScoreEntry]:
        """Compute the .632+ estimates, which lie between the training and out-of-bag errors."""
        task = self.data.target.task
        rows, out_of_bag = self.pool_folds(folds)
        # Each sample counts once, however many draws left it out.
        out_of_bag = replace(out_of_bag, weights=out_of_bag.weights / np.bincount(rows)[rows])
        _, in_sample = self.pool_folds([training])
        estimates: dict[str, float] = {}
        if task != "classification":
            covariance = in_sample.compute_covariance(in_sample.observed, in_sample.outputs[-1])
            no_information_mse = in_sample.mse + 2 * covariance
            mse = _estimate_632plus(
                in_sample.mse.item(), out_of_bag.mse.item(), no_information_mse.item()
            )
            estimates = {"brier": mse} if task == "presence" else {"mse": mse, "rmse": np.sqrt(mse)}
        if task != "regression" and not self.data.has_background:
            fractions = in_sample.confusion[0] / in_sample.total_weight
            estimates["accuracy"] = 1 - _estimate_632plus(
                _compute_error_rate(in_sample),
                _compute_error_rate(out_of_bag),
                float(1 - fractions.sum(axis=0) @ fractions.sum(axis=1)),
            )
        return [
            self._build_entry(f"{name}_632plus", value, training.rows)
            for name, value in estimates.items()
        ]

    def format_metric_name(self, name: str) -> str:
        """Return the name of a metric on this scorer's scale, such as ``rmse_log``."""
        return f"{name}_{self.transform}" if self.transform else name

    def _get_outputs(self, fold: FoldPredictions) -> NDArray:
        """Return a fold's predictions on this scorer's scale."""
        if self.transform and fold.transformed_outputs is not None:
            return fold.transformed_outputs
        return fold.outputs

    def _compute_metrics(self, inputs: MetricInputs) -> dict[str, NDArray]:
        return adapt_scores_to_background(compute_metrics(inputs, self.data.target.task), self.data)

    def _build_entry(self, name: str, value: float, rows: NDArray, note: str = "") -> ScoreEntry:
        """Create an entry. If `value` is not finite, its note gives the reason."""
        if not np.isfinite(value):
            value = np.nan
            note = note or METRICS[name].undefined_reason or "the rows have no weight"
        return {
            "metric": self.format_metric_name(name),
            "value": float(value),
            "n": self.weights[rows].sum(),
            "note": note,
        }

    def _bootstrap_intervals(self, repeats: Sequence[PooledPredictions]) -> dict[str, NDArray]:
        """Return 95% confidence limits by metric, from a bootstrap of `groups`.

        With few groups the percentiles are widened to match Student's t (Hesterberg 2015).
        """
        tested_rows = np.unique(np.concatenate([rows for rows, _ in repeats]))
        units = np.zeros(len(self.data), int)
        units[tested_rows] = factorize(self.groups[tested_rows])
        if units.max() < 2:  # fewer than 3 groups: resample rows instead
            units[tested_rows] = np.arange(len(tested_rows))
        unit_count = units.max() + 1
        if unit_count < 3:
            return {}
        factors = [units]
        if self.crossed_groups is not None:  # the pigeonhole bootstrap (Owen 2007)
            factors.append(np.zeros_like(units))
            factors[1][tested_rows] = factorize(self.crossed_groups[tested_rows])
        rng = np.random.default_rng(self.seed)
        row_count = max(len(rows) for rows, _ in repeats)
        is_small = row_count * len(repeats) < 20_000
        resample_count = _RESAMPLE_COUNT if is_small else _RESAMPLE_COUNT // 2
        batch_size = min(resample_count, max(1, _MAX_WEIGHTS_PER_BATCH // row_count))
        batches: dict[str, list[NDArray]] = {}
        for start in range(0, resample_count, batch_size):
            count = min(batch_size, resample_count - start)
            draws = [(_draw_counts(rng, count, labels.max() + 1), labels) for labels in factors]
            repeat_scores = [
                self._compute_metrics(
                    replace(
                        inputs,
                        weights=math.prod(
                            (counts.take(labels[rows], axis=1) for counts, labels in draws),
                            start=inputs.weights,
                        ),
                    )
                )
                for rows, inputs in repeats
            ]
            for name in repeat_scores[0]:
                mean = _average_finite([scores[name] for scores in repeat_scores])
                batches.setdefault(name, []).append(mean)
        tail = ndtr(np.sqrt(unit_count / (unit_count - 1)) * stdtrit(unit_count - 1, 0.025))
        resampled_scores = {name: np.concatenate(values) for name, values in batches.items()}
        return {
            name: np.quantile(values[np.isfinite(values)], [tail, 1 - tail])
            for name, values in resampled_scores.items()
            if np.isfinite(values).mean() > 0.5
        }


def _draw_counts(rng: np.random.Generator, resample_count: int, unit_count: int) -> NDArray:
    """Return how often each unit is drawn, with shape (resample_count, unit_count)."""
    draws = rng.integers(unit_count, size=(resample_count, unit_count))
    return np.array([np.bincount(draw, minlength=unit_count) for draw in draws], float)


def _compute_error_rate(inputs: MetricInputs) -> float:
    """Return the misclassified fraction, for inputs with one weighting."""
    return float(1 - np.trace(inputs.confusion[0]) / inputs.total_weight[0])


def _estimate_632plus(
    training_error: float, out_of_bag_error: float, no_information_error: float
) -> float:
    """Weight the out-of-bag error by the relative overfitting rate (Efron and Tibshirani 1997)."""
    excess = min(out_of_bag_error, no_information_error) - training_error
    overfitting_rate = excess / (no_information_error - training_error) if excess > 0 else 0.0
    correction = excess * 0.368 * 0.632 * overfitting_rate / (1 - 0.368 * overfitting_rate)
    return 0.368 * training_error + 0.632 * out_of_bag_error + correction


def _average_finite(values: ArrayLike) -> Any:
    """Average the finite values along the first axis. A 1-D input gives a scalar."""
    array = np.array(values, float)
    is_finite = np.isfinite(array)
    with np.errstate(invalid="ignore"):
        return np.where(is_finite, array, 0).sum(axis=0) / is_finite.sum(axis=0)
