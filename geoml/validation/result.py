"""The result of validating one model."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from geoml.errors import InputError, format_suggestion
from geoml.fitted.functions.spatial import SpatialFunction
from geoml.fitted.model import Model
from geoml.fitted.uncertainty.distribution import PredictiveDistribution
from geoml.fitted.uncertainty.limits import apply_limits
from geoml.models.base.protocol import GeomlEstimator, get_base_estimator, is_meta_estimator
from geoml.models.fitting import build_model
from geoml.models.linear.raster_expression import clip_raster_expression
from geoml.models.meta.transformed import Transformed
from geoml.models.registry import find_model_spec
from geoml.models.spatial.regression_kriging import Kriged
from geoml.samples.training_data import TrainingData
from geoml.utils.caching import cached_property
from geoml.utils.display import DisplayMixin
from geoml.validation.calibration import MIN_SAMPLE_COUNT, HeldOutDistribution, fit_distribution
from geoml.validation.fold_runner import get_coefficients
from geoml.validation.inspection.importance import build_importance_table
from geoml.validation.record import ValidationRecord
from geoml.validation.score_table import OUT_OF_FOLD, build_score_table
from geoml.validation.scoring import metrics
from geoml.validation.scoring.inputs import FoldPredictions
from geoml.validation.scoring.thresholds import compute_thresholds, select_threshold
from geoml.validation.search.tuning import get_tuned_params
from geoml.validation.skill import has_skill


def _find_kriged(estimator: Any, inner_attribute: str) -> Any:
    """Return the `Kriged` among meta-estimators that are nested by `inner_attribute`, or None."""
    while is_meta_estimator(estimator):
        if isinstance(estimator, Kriged):
            return estimator
        estimator = getattr(estimator, inner_attribute)
    return None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(ValidationRecord, DisplayMixin):
    """A model's out-of-fold predictions, and the tables that are computed from them on demand.

    See `ValidationRecord` for the fields.
    """

    def to_model(self, fitted: Any = None, data: TrainingData | None = None) -> Model:
        """Build a `Model` that carries these scores, limits and threshold, and the tuned values.

        Parameters
        ----------
        fitted : estimator, optional
            By default, `fitted_estimator`.
        data : TrainingData, optional
            The samples that `fitted` was fitted to. By default, all samples.

        Returns
        -------
        Model
        """
        fitted = self.fitted_estimator if fitted is None else fitted
        model = build_model(fitted, data or self.data, name=self.name, seed=self.seed)
        out_of_fold = self.scores[self.scores["rows"] == OUT_OF_FOLD].dropna(subset="value")
        scores = dict(zip(out_of_fold["metric"], out_of_fold["value"].tolist(), strict=True))
        spec = find_model_spec(self.estimator)
        summary: dict[str, Any] = model.summary | {"description": spec and spec.description}
        if "statistics" in summary and len(np.unique(self.folds.groups)) < len(self.data):
            # Rows of one group are both in and out of a bag, so the out-of-bag error is too low.
            statistics = summary["statistics"].items()
            summary["statistics"] = {key: value for key, value in statistics if key != "oob_error"}
        if np.isfinite(self.limits).any():
            summary["range"] = [limit if np.isfinite(limit) else None for limit in self.limits]
            if expression := summary.get("expression"):
                summary["expression"] = clip_raster_expression(expression, *self.limits)
        return replace(
            model,
            function=apply_limits(model.function, self.limits),
            params=model.params | get_tuned_params(fitted),
            summary=summary,
            scores=scores,
            validation=self.folds.description,
            threshold=self.threshold,
        )

    @property
    def spatial_function(self) -> SpatialFunction | None:
        """The spatial term of `fitted_estimator`, which is fitted only if it can have one."""
        if not _find_kriged(self.estimator, "estimator"):
            return None
        return _find_kriged(self.fitted_estimator, "estimator_").spatial_function_

    @cached_property
    def calibration(self) -> tuple[PredictiveDistribution, HeldOutDistribution]:
        """The result of `fit_distribution` for `spatial_function`."""
        return fit_distribution(self, self.spatial_function)

    @property
    def held_out_distribution(self) -> HeldOutDistribution | None:
        """The predictive distribution at the tested samples, if 5 or more numbers were tested."""
        tested_count = np.isfinite(self.outputs[0]).sum()
        if self.data.target.task != "regression" or tested_count < MIN_SAMPLE_COUNT:
            return None
        return self.calibration[1]

    @property
    def scored_distribution(self) -> HeldOutDistribution | None:
        """`held_out_distribution`, unless bootstrap replicates give the model's distribution."""
        base = get_base_estimator(self.estimator)
        has_replicates = isinstance(base, GeomlEstimator) and base.get_params().get("bootstrap")
        is_wrapped = isinstance(self.estimator, Transformed | Kriged)
        return None if has_replicates and not is_wrapped else self.held_out_distribution

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The table of scores.csv, with the out-of-fold scores first."""
        return build_score_table(self, self.scored_distribution)

    def score(self, metric: str, rows: str | None = None) -> float:
        """Return one score.

        Parameters
        ----------
        metric : str
            A name such as ``"rmse"`` or ``"rmse_log"``.
        rows : {"out of fold", "hold-out", "verification", "training"}, optional
            By default, the first set of rows in `scores` that has the metric.

        Returns
        -------
        float
            NaN if the metric is undefined or was not computed.

        Raises
        ------
        InputError
            If `metric` is not the name of a metric.
        """
        table = self.scores if rows is None else self.scores[self.scores["rows"] == rows]
        values = table["value"][table["metric"] == metric]
        if not len(values) and metric not in metrics.METRICS:
            raise InputError(
                f'There is no metric "{metric}". {format_suggestion(metric, self.scores["metric"])}'
            )
        return float(values.iloc[0]) if len(values) else np.nan

    @cached_property
    def has_skill(self) -> bool:
        """Whether the model performs clearly better than chance."""
        return has_skill(self, self.scores)

    def _number_folds(self) -> list[tuple[int, int]]:
        """Return each scored split's repeat and its fold within that repeat, both from 1."""
        fold_counts: Counter[int] = Counter()
        numbers = []
        for result in self.fold_results:
            repeat = result.test.repeat
            fold_counts[repeat] += 1
            if result.scored:
                numbers.append((repeat + 1, fold_counts[repeat]))
        return numbers

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row per test of a sample. Repeat 0 is the hold-out before the other splits."""
        data = self.data
        folds, numbers = self.test_predictions, self._number_folds()
        if self.holdout_result and self.holdout_result.scored:
            folds = [self.holdout_result.scored, *folds]
            numbers = [(0, 0), *numbers]
        if not folds:  # an empty fold gives the empty table its columns
            folds = [FoldPredictions(rows=np.arange(0), outputs=self.outputs[:, :0])]
            numbers = [(0, 0)]
        fold_sizes = [len(fold.rows) for fold in folds]
        rows = np.concatenate([fold.rows for fold in folds])
        outputs = np.concatenate([fold.outputs for fold in folds], axis=1)
        repeat_numbers, fold_numbers = np.repeat(numbers, fold_sizes, axis=0).T
        table = {
            "model": self.name,
            "row": data.table.index[rows],
            "repeat": repeat_numbers,
            "fold": fold_numbers,
        }
        if data.target.task == "classification":
            names = np.array(data.target.classes, object)
            order = self.scorer.output_order
            table["observed"] = names[data.y[rows].astype(int)]
            table["predicted"] = names[order[outputs[order].argmax(axis=0)]]
            table |= {f"p:{name}": values for name, values in zip(names, outputs, strict=True)}
        else:
            table["observed"] = observed = self.scorer.observed[rows]
            table["predicted"] = outputs[-1]
            table["residual"] = outputs[-1] - observed
        if data.target.task == "presence":
            thresholds = np.repeat([fold.reference for fold in folds], fold_sizes)
            table["present"] = (outputs[1] >= thresholds).astype(int)
        if self.standard_errors is not None:
            table["se"] = self.standard_errors[rows]
        return pd.DataFrame(table).take(np.lexsort((rows, repeat_numbers))).reset_index(drop=True)

    @cached_property
    def thresholds(self) -> dict[str, float] | None:
        """For presence, the standard thresholds for a map, from all out-of-fold predictions."""
        if self.data.target.task != "presence":
            return None
        samples = self._samples
        probability = self.outputs[1]
        if np.isnan(probability).mean() > 0.5:
            probability = samples.predict_out_of_sample(self.fitted_estimator, self.seed)[1]
        is_tested = ~np.isnan(probability)
        return compute_thresholds(
            samples.y[is_tested], probability[is_tested], samples.frequencies[is_tested]
        )

    @property
    def threshold(self) -> float | None:
        """For presence, the threshold that the run's rule selects. No score is measured at it."""
        rule = self.data.presence_settings.threshold_rule
        return select_threshold(self.thresholds, rule) if self.thresholds else None

    @cached_property
    def confusion(self) -> pd.DataFrame | None:
        """Counts of observed (index) by predicted (columns) class, averaged over the repeats.

        Presence is predicted at each training fold's threshold.
        """
        target = self.data.target
        if target.task == "regression" or not self.fold_results:
            return None
        is_presence = target.task == "presence"
        matrices = [
            (inputs.confusion_at_threshold if is_presence else inputs.confusion)[0]
            for _, inputs in self.scorer.pool_repeats(self.test_predictions)
        ]
        counts = np.mean(matrices, axis=0)
        inverse_order = np.argsort(self.scorer.output_order)
        names = ["absent", "present"] if is_presence else list(target.classes)
        return pd.DataFrame(
            counts[np.ix_(inverse_order, inverse_order)].astype(
                float if (counts % 1).any() else int
            ),
            index=pd.Index(names, name="observed"),
            columns=pd.Index(names, name="predicted"),
        )

    @property
    def class_scores(self) -> pd.DataFrame | None:
        """Each class's count, accuracy (its recall), precision and F1."""
        if (confusion := self.confusion) is None:
            return None
        counts = confusion.to_numpy()[None]
        return pd.DataFrame(
            {
                "class": confusion.index,
                "n": counts[0].sum(axis=1),
                "accuracy": metrics.compute_recall(counts)[0],
                "precision": metrics.compute_precision(counts)[0],
                "f1": metrics.compute_f1(counts)[0],
            }
        )

    @cached_property
    def importance(self) -> pd.DataFrame | None:
        """Out-of-fold permutation importance, if it was measured."""
        folds = [
            (result.test.rows, result.permutation_outputs)
            for result in self.fold_results
            if result.permutation_outputs is not None
        ]
        return build_importance_table(self.data, folds) if folds else None

    @property
    def choices(self) -> pd.DataFrame | None:
        """What tuning, selection and kriging chose, and in what fraction of the folds."""
        counts = Counter(choice for result in self.fold_results for choice in result.choices)
        fractions = [
            (choice, count / len(self.fold_results)) for choice, count in counts.most_common()
        ]
        return pd.DataFrame(fractions, columns=["choice", "share"]) if fractions else None

    @cached_property
    def coefficient_statistics(self) -> pd.DataFrame | None:
        """After the bootstrap or the jackknife, each coefficient's bias and standard error."""
        replicates = pd.DataFrame(
            [result.coefficients or {} for result in self.fold_results], dtype=float
        )
        if replicates.empty:
            return None
        coefficients = self.holdout_result.coefficients if self.holdout_result else None
        estimates = pd.Series(coefficients or get_coefficients(self.fitted_estimator), dtype=float)
        replicates = replicates.reindex(columns=estimates.index)
        bias = replicates.mean() - estimates
        standard_error = replicates.std()
        if self.folds.kind == "jackknife":
            replicate_count = len(replicates)
            bias *= replicate_count - 1
            standard_error *= (replicate_count - 1) / np.sqrt(replicate_count)
        table = pd.DataFrame({"estimate": estimates, "bias": bias, "se": standard_error})
        return table.rename_axis("term").reset_index()

    def __repr__(self) -> str:
        names = metrics.HEADLINE_METRICS[self.data.target.task][:2] if self.fold_results else ()
        scores = "".join(f", {name} {self.score(name):.3g}" for name in names)
        return f"<validation of {self.name}: {self.folds.scheme}{scores}>"
