"""The metrics, and the table `METRICS` of their tasks and directions.

A metric function takes `MetricInputs` and returns one value per weighting, so one call scores all
the resamples of a confidence interval. NaN marks an undefined score.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geoml.core.variables import Task
from geoml.stats.correlation import compute_correlation, divide_or_nan
from geoml.validation.scoring.inputs import MetricInputs

_MIN_PROBABILITY = 1e-15


def compute_efficiency(
    observed: NDArray, predicted: NDArray, reference: NDArray, weights: NDArray | float = 1.0
) -> NDArray:
    """Compute ``1 - SSE / SSE_reference`` along the last axis.

    Parameters
    ----------
    observed, predicted : ndarray of shape (..., n_samples)
    reference : ndarray
        The reference prediction, which broadcasts with `observed`. The training mean gives the
        reduction of error (RE), and the test mean gives the coefficient of efficiency (CE).
    weights : ndarray or float
        Frequency weights.

    Returns
    -------
    ndarray of shape (...)
        NaN where the reference has no error.
    """
    sse = (weights * np.square(observed - predicted)).sum(-1)
    reference_sse = (weights * np.square(observed - reference)).sum(-1)
    return 1 - divide_or_nan(sse, reference_sse)


def _compute_r(inputs: MetricInputs) -> NDArray:
    """Compute Pearson's r for each weighting, from the moments that other metrics share."""
    predicted = inputs.outputs[0]
    deviation_product = np.sqrt(inputs.variance * inputs.compute_covariance(predicted, predicted))
    return divide_or_nan(inputs.compute_covariance(inputs.observed, predicted), deviation_product)


def _compute_r2(inputs: MetricInputs) -> NDArray:
    """Compute ``1 - SSE / SST``."""
    return 1 - divide_or_nan(inputs.mse, inputs.variance)


def _compute_re(inputs: MetricInputs) -> NDArray:
    """Compute the efficiency relative to the training mean."""
    reference_mse = inputs.compute_mean(np.square(inputs.observed - inputs.reference))
    return 1 - divide_or_nan(inputs.mse, reference_mse)


def _compute_de(inputs: MetricInputs) -> NDArray:
    """Compute the efficiency relative to a linear trend of the observations in row order."""
    row_indices = np.arange(len(inputs.observed), dtype=float)
    trend_variance = divide_or_nan(
        inputs.compute_covariance(row_indices, inputs.observed) ** 2,
        inputs.compute_covariance(row_indices, row_indices),
    )
    has_scatter = trend_variance < inputs.variance * (1 - 1e-12)
    return 1 - divide_or_nan(inputs.mse, np.where(has_scatter, inputs.variance - trend_variance, 0))


def _compute_agreement(inputs: MetricInputs) -> NDArray:
    """Compute Willmott's index of agreement."""
    mean = inputs.compute_mean(inputs.observed)[:, None]
    # |a| + |b| equals max(|a + b|, |a - b|), which needs fewer passes over the weightings.
    potential_errors = np.square(inputs.outputs[0] + inputs.observed - 2 * mean)
    np.maximum(potential_errors, inputs.residuals**2, out=potential_errors)
    return 1 - divide_or_nan(inputs.mse, inputs.compute_mean(potential_errors))


def _compute_concordance(inputs: MetricInputs) -> NDArray:
    """Compute Lin's concordance correlation coefficient."""
    twice_covariance = 2 * inputs.compute_covariance(inputs.observed, inputs.outputs[0])
    return divide_or_nan(twice_covariance, twice_covariance + inputs.mse)


def _get_correct_counts(confusion: NDArray) -> NDArray:
    """Return the diagonal of each (n_weightings, observed, predicted) confusion matrix."""
    return confusion.diagonal(axis1=1, axis2=2)


def _compute_accuracy(confusion: NDArray) -> NDArray:
    """Compute the fraction of correct predictions."""
    return divide_or_nan(_get_correct_counts(confusion).sum(axis=1), confusion.sum(axis=(1, 2)))


def _compute_kappa(confusion: NDArray) -> NDArray:
    """Compute Cohen's kappa."""
    marginal_products = (confusion.sum(axis=1) * confusion.sum(axis=2)).sum(axis=1)
    expected_accuracy = divide_or_nan(marginal_products, confusion.sum(axis=(1, 2)) ** 2)
    return divide_or_nan(_compute_accuracy(confusion) - expected_accuracy, 1 - expected_accuracy)


def compute_recall(confusion: NDArray) -> NDArray:
    """Compute the fraction of each observed class that is predicted correctly."""
    return divide_or_nan(_get_correct_counts(confusion), confusion.sum(axis=2))


def compute_precision(confusion: NDArray) -> NDArray:
    """Compute the fraction of each predicted class that is correct."""
    return divide_or_nan(_get_correct_counts(confusion), confusion.sum(axis=1))


def compute_f1(confusion: NDArray) -> NDArray:
    """Compute each class's harmonic mean of recall and precision."""
    marginal_sums = confusion.sum(axis=1) + confusion.sum(axis=2)
    return divide_or_nan(2 * _get_correct_counts(confusion), marginal_sums)


def _average_over_classes(values: NDArray) -> NDArray:
    """Average (n_weightings, n_classes) values over the classes for which they are defined."""
    return divide_or_nan(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))


def _compute_threshold_recall(inputs: MetricInputs) -> NDArray:
    """Compute (n_weightings, 2) specificity and sensitivity at the training fold's threshold."""
    return compute_recall(inputs.confusion_at_threshold)


def compute_log_loss(inputs: MetricInputs) -> NDArray:
    """Compute the mean negative log probability of the observed class."""
    probabilities = inputs.outputs[inputs.observed, np.arange(len(inputs.observed))]
    return inputs.compute_mean(-np.log(np.maximum(probabilities, _MIN_PROBABILITY)))


def compute_auc(inputs: MetricInputs) -> NDArray:
    """Compute the probability that a presence ranks above an absence. A tie counts as half."""
    _, absences, presences = inputs.probability_histogram
    concordant_pairs = (presences * (absences.cumsum(axis=1) - absences / 2)).sum(axis=1)
    return divide_or_nan(concordant_pairs, absences.sum(axis=1) * presences.sum(axis=1))


def _compute_boyce(inputs: MetricInputs) -> NDArray:
    """Compute the continuous Boyce index (Hirzel et al. 2006), with the conventions of ecospat.

    Suitability is rank-correlated with the ratio of presences to all sites, in 100 windows of a
    tenth of its range. A run of windows with an equal ratio counts once.
    """
    from scipy.stats import rankdata  # slow to import, and `geoml info` needs only the titles

    levels, absences, presences = inputs.probability_histogram
    width = np.ptp(levels) / 10
    # The range has 101 steps. ecospat omits the last window, the only one to contain the maximum.
    lower_edges = np.linspace(levels[0], levels[-1] - width, 101)[:-1]
    starts = np.searchsorted(levels, lower_edges)
    stops = np.searchsorted(levels, lower_edges + width * (1 + 1e-9), side="right")

    def sum_by_window(counts: NDArray) -> NDArray:
        cumulative = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
        return cumulative[:, stops] - cumulative[:, starts]

    # Rounding keeps equal ratios tied despite the error of the cumulative sums.
    ratios = divide_or_nan(sum_by_window(presences), sum_by_window(presences + absences)).round(12)
    previous_ratios = np.full(len(ratios), np.nan)
    for window in ratios.T:
        is_repeated = window == previous_ratios
        previous_ratios = np.where(np.isnan(window), previous_ratios, window)
        window[is_repeated] = np.nan
    is_used = ~np.isnan(ratios)
    ranks = np.stack([rankdata(ratios, axis=1, nan_policy="omit"), is_used.cumsum(axis=1)])
    # An unused window gets the mean rank, at which it does not contribute to the correlation.
    mean_rank = (is_used.sum(axis=1, keepdims=True) + 1) / 2
    return compute_correlation(*np.where(is_used, ranks, mean_rank))


@dataclass(frozen=True)
class Metric:
    """The specification of a score.

    Attributes
    ----------
    title : str
        The name in reports.
    tasks : tuple of Task
        The tasks for which it is computed.
    direction : int
        1 if higher is better, -1 if lower is better, and 0 if neither.
    function : callable or None
        Maps `MetricInputs` to an array of shape (n_weightings,). None for statistics of a fit or
        of its residuals, which `Scorer` computes separately.
    undefined_reason : str
        The note in the score table when the value is NaN.
    """

    title: str
    tasks: tuple[Task, ...]
    direction: int
    function: Callable[[MetricInputs], NDArray] | None = None
    undefined_reason: str = ""


_REGRESSION: tuple[Task, ...] = ("regression",)
_PRESENCE: tuple[Task, ...] = ("presence",)
_CATEGORICAL: tuple[Task, ...] = ("classification", "presence")
_ALL_TASKS = _REGRESSION + _CATEGORICAL

_CONSTANT_TARGET = "the observations do not vary"
_CONSTANT_RESIDUALS = "the residuals do not vary"
_SINGLE_CLASS = "only one class is tested"
_MISSING_CLASS = "presences or absences are missing"
_FEW_LOCATIONS = "too few places"
_NO_PARAMETER_COUNT = "the model has no parameter count"

FIT_METRICS: dict[str, Metric] = {
    "parameters": Metric("Parameters", _ALL_TASKS, 0, None, _NO_PARAMETER_COUNT),
    "adj_r2": Metric("Adjusted R²", _REGRESSION, 1, None, _NO_PARAMETER_COUNT),
    "aic": Metric("AIC", _ALL_TASKS, -1, None, _NO_PARAMETER_COUNT),
    "bic": Metric("BIC", _ALL_TASKS, -1, None, _NO_PARAMETER_COUNT),
    "aic_sse": Metric("AIC (SSE form)", _REGRESSION, -1, None, _NO_PARAMETER_COUNT),
    "sbc_sse": Metric("SBC (SSE form)", _REGRESSION, -1, None, _NO_PARAMETER_COUNT),
}
"""The part of `METRICS` that describes a fit to its training rows."""

METRICS: dict[str, Metric] = {
    "rmse": Metric("RMSE", _REGRESSION, -1, lambda inputs: np.sqrt(inputs.mse)),
    "r2": Metric("R²", _REGRESSION, 1, _compute_r2, _CONSTANT_TARGET),
    "mae": Metric(
        "MAE", _REGRESSION, -1, lambda inputs: inputs.compute_mean(np.abs(inputs.residuals))
    ),
    "crps": Metric("CRPS", _REGRESSION, -1, None),
    "bias": Metric("Bias", _REGRESSION, 0, lambda inputs: inputs.compute_mean(inputs.residuals)),
    "r": Metric("r", _REGRESSION, 1, _compute_r, "the observations or predictions do not vary"),
    "mse": Metric("MSE", _REGRESSION, -1, lambda inputs: inputs.mse),
    "sse": Metric("SSE", _REGRESSION, -1, lambda inputs: inputs.mse * inputs.total_weight),
    "rrse": Metric(
        "RRSE", _REGRESSION, -1, lambda inputs: np.sqrt(1 - _compute_r2(inputs)), _CONSTANT_TARGET
    ),
    "re": Metric("RE", _REGRESSION, 1, _compute_re, _CONSTANT_TARGET),
    "ce": Metric("CE", _REGRESSION, 1, _compute_r2, _CONSTANT_TARGET),
    "de": Metric("DE", _REGRESSION, 1, _compute_de, "the observations lie on a line"),
    "d": Metric("Willmott's d", _REGRESSION, 1, _compute_agreement, _CONSTANT_TARGET),
    "ccc": Metric("Concordance", _REGRESSION, 1, _compute_concordance, _CONSTANT_TARGET),
    "auc": Metric("AUC", _PRESENCE, 1, compute_auc, _MISSING_CLASS),
    "tss": Metric(
        "TSS",
        _PRESENCE,
        1,
        lambda inputs: _compute_threshold_recall(inputs).sum(axis=1) - 1,
        _MISSING_CLASS,
    ),
    "sensitivity": Metric(
        "Sensitivity",
        _PRESENCE,
        1,
        lambda inputs: _compute_threshold_recall(inputs)[:, 1],
        _MISSING_CLASS,
    ),
    "specificity": Metric(
        "Specificity",
        _PRESENCE,
        1,
        lambda inputs: _compute_threshold_recall(inputs)[:, 0],
        _MISSING_CLASS,
    ),
    "omission": Metric("Omission rate", _PRESENCE, -1, None, _MISSING_CLASS),
    "brier": Metric("Brier score", _PRESENCE, -1, lambda inputs: inputs.mse),
    "boyce": Metric(
        "Boyce index", _PRESENCE, 1, _compute_boyce, f"{_MISSING_CLASS}, or predictions do not vary"
    ),
    "accuracy": Metric(
        "Accuracy", _CATEGORICAL, 1, lambda inputs: _compute_accuracy(inputs.confusion)
    ),
    "kappa": Metric(
        "Kappa", _CATEGORICAL, 1, lambda inputs: _compute_kappa(inputs.confusion), _SINGLE_CLASS
    ),
    "balanced_accuracy": Metric(
        "Balanced accuracy",
        _CATEGORICAL,
        1,
        lambda inputs: _average_over_classes(compute_recall(inputs.confusion)),
    ),
    "f1": Metric(
        "F1", _CATEGORICAL, 1, lambda inputs: _average_over_classes(compute_f1(inputs.confusion))
    ),
    "log_loss": Metric("Log loss", _CATEGORICAL, -1, compute_log_loss),
    "accuracy_at_threshold": Metric(
        "Accuracy at the threshold",
        _PRESENCE,
        1,
        lambda inputs: _compute_accuracy(inputs.confusion_at_threshold),
    ),
    "kappa_at_threshold": Metric(
        "Kappa at the threshold",
        _PRESENCE,
        1,
        lambda inputs: _compute_kappa(inputs.confusion_at_threshold),
        _SINGLE_CLASS,
    ),
    "t": Metric("Paired t", _REGRESSION, 0, None, _CONSTANT_RESIDUALS),
    "t_p": Metric("p of the paired t", _REGRESSION, 0, None, _CONSTANT_RESIDUALS),
    "durbin_watson": Metric(
        "Durbin-Watson", _REGRESSION, 0, None, "the residuals are too few or 0"
    ),
    "moran": Metric("Moran's I", _REGRESSION + _PRESENCE, 0, None, _FEW_LOCATIONS),
    "moran_p": Metric("p of Moran's I", _REGRESSION + _PRESENCE, 0, None, _FEW_LOCATIONS),
    **FIT_METRICS,
}
"""Every metric by name, in the order of the score table."""

HEADLINE_METRICS: dict[Task, tuple[str, ...]] = {
    "regression": ("rmse", "r2", "mae", "bias"),
    "classification": ("accuracy", "kappa", "balanced_accuracy", "log_loss"),
    "presence": ("auc", "tss", "brier", "accuracy", "kappa"),
}
"""The metrics that summaries show for each task. Models are ranked by the first."""


def compute_metrics(inputs: MetricInputs, task: Task) -> dict[str, NDArray]:
    """Compute every metric of `task` that has a function, with one value per weighting."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        scores = {
            name: metric.function(inputs)
            for name, metric in METRICS.items()
            if metric.function and task in metric.tasks
        }
        return (
            scores if inputs.crps is None else scores | {"crps": inputs.compute_mean(inputs.crps)}
        )


def score(
    observed: NDArray,
    predicted: NDArray,
    task: Task = "regression",
    *,
    weights: NDArray | None = None,
    reference: NDArray | float | None = None,
) -> dict[str, float]:
    """Score predictions from any source.

    Parameters
    ----------
    observed : array-like of shape (n_samples,)
        Numeric values, 0 or 1 for presence, or class indices.
    predicted : array-like of shape (n_samples,) or (n_samples, n_classes)
        Numeric values, the probability of presence, or the probability of each class.
    task : {"regression", "presence", "classification"}
    weights : array-like of shape (n_samples,), optional
        Frequency weights.
    reference : float or array-like of shape (n_samples,), optional
        For regression, the training mean; without it RE equals CE. For presence, the threshold,
        by default 0.5.

    Returns
    -------
    dict of float
        The value of each metric of `task`, or NaN if it is undefined.

    Examples
    --------
    >>> score([1, 2, 3], [1, 2, 6])["mae"]
    1.0
    """
    observed = np.asarray(observed, float if task == "regression" else int)
    outputs = np.atleast_2d(np.asarray(predicted, float).T)
    if task == "presence" and len(outputs) == 1:
        outputs = np.concatenate([1 - outputs, outputs])
    weights = np.ones(len(observed)) if weights is None else np.asarray(weights, float)
    if reference is None:
        reference = np.average(observed, weights=weights) if task == "regression" else 0.5
    inputs = MetricInputs(
        observed=observed,
        outputs=outputs,
        weights=weights[None],
        reference=np.broadcast_to(reference, len(observed)),
    )
    return {name: float(values[0]) for name, values in compute_metrics(inputs, task).items()}
