"""Scaling of a reconstruction to the mean and variance of the observations."""

from dataclasses import replace
from typing import Any

from geoml.models.meta.base import MetaEstimator, add_summary_note
from geoml.models.meta.training_subset import TrainingSubset


class VarianceScaled(MetaEstimator):
    """Give the fitted values the mean and variance of the target (Esper et al. 2005).

    Regression shrinks its predictions toward the mean, by the factor r. The estimator is fitted
    again to a target that is stretched by the inverse factor, so that its coefficients, its tree
    and its model file are those of the scaled predictions.

    Parameters
    ----------
    estimator : estimator
        A regressor whose predictions follow a linear change of the target.

    Attributes
    ----------
    factor_ : float
        The ratio of the standard deviations, or 1 if the fitted values are constant.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def _fit_inner(self, subset: TrainingSubset, use_feature_names: bool) -> list[str]:
        y = subset.y
        fitted = subset.predict(subset.fit(self.estimator))[0]
        self.factor_ = float(y.std() / fitted.std()) if fitted.std() > 1e-4 * y.std() else 1.0
        stretched = replace(subset, y=y.mean() + self.factor_ * (y - fitted.mean()))
        self.estimator_ = stretched.fit(self.estimator, use_feature_names=use_feature_names)
        return []

    def _extend_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        return add_summary_note(
            summary,
            f"Departures from the mean are multiplied by {self.factor_:.3g}, to match the variance "
            "of the observations.",
        )
