"""The base class of estimators that wrap another and add a step inside each training fold."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from geoml.core.variables import QUANTILE_LEVELS, Predictor
from geoml.fitted.functions.base import FittedFunction
from geoml.models.base.protocol import (
    GeomlEstimator,
    get_choices,
    get_coordinate_crs,
    get_parameter_count,
    get_summary,
    get_target_transform,
)
from geoml.models.external.adapters import get_fitted_function
from geoml.models.meta.training_subset import TrainingSubset
from geoml.utils.caching import cached_property


class MetaEstimator(MetaEstimatorMixin, GeomlEstimator):
    """An estimator that wraps `estimator`. A subclass implements `_fit_inner`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted inner estimator.
    subset_ : TrainingSubset
        The training rows.
    choices_ : list of str
        Descriptions of what this meta-estimator and those inside it decided.
    """

    estimator: Any
    estimator_: Any

    def _fit_inner(self, subset: TrainingSubset, use_feature_names: bool) -> list[str]:
        """Set `estimator_`, and return descriptions of what was decided."""
        raise NotImplementedError

    def _get_inner_subset(self, subset: TrainingSubset) -> TrainingSubset:
        """Return `subset` with the predictors that the inner estimator takes."""
        return subset

    def _wrap_function(self, inner: FittedFunction) -> FittedFunction:
        """Build the fitted function from that of the inner estimator."""
        return inner

    def _extend_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Build the summary from a copy of that of the inner estimator."""
        return summary

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
        verification: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_predictors)
            The predictors. Text and category columns are categorical.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights.
        groups : array-like of shape (n_samples,), optional
            Rows with equal labels share an inner fold.
        coordinates : array-like of shape (n_samples, 2), optional
            The x and y of each row.
        verification : array-like of bool of shape (n_samples,), optional
            True for the rows that replace the inner folds. The model is fitted to the other rows.

        Returns
        -------
        self
        """
        check_consistent_length(X, y, sample_weight, groups, coordinates, verification)
        table = pd.DataFrame(X).rename(columns=str)
        text_columns = [name for name, column in table.items() if column.dtype.kind == "O"]
        table = table.astype(dict.fromkeys(text_columns, "category"))
        classes, target = np.unique(y, return_inverse=True) if is_classifier(self) else ((), y)
        subset = TrainingSubset.from_table(
            table,
            np.asarray(target, int if len(classes) else float),
            len(classes),
            weights=sample_weight,
            groups=groups,
            coordinates=coordinates,
            verification=verification,
        )
        self.fit_subset(subset, use_feature_names=True)
        if len(classes):
            self.classes_ = np.asarray(classes)
        return self

    def fit_subset(self, subset: TrainingSubset, *, use_feature_names: bool = False) -> Self:
        """Fit the model without validating or converting the inputs.

        Parameters
        ----------
        subset : TrainingSubset
            The training rows.
        use_feature_names : bool
            See `TrainingSubset.fit`.

        Returns
        -------
        self
        """
        self.__dict__.pop("function_", None)  # Clear the cached property of an earlier fit.
        self.subset_ = subset
        self.n_features_in_ = len(subset.columns)
        if subset.class_count:
            self.classes_ = np.unique(subset.training.y)
        self.choices_ = [*self._fit_inner(subset, use_feature_names), *get_choices(self.estimator_)]
        return self

    def predict_subset(self, subset: TrainingSubset) -> NDArray:
        """Return the (n_outputs, n_rows) predictions of `subset`, without validating it."""
        return self._get_inner_subset(subset).predict(self.estimator_)

    def _predict_outputs(self, X: ArrayLike, coordinates: ArrayLike | None) -> NDArray:
        """Encode `X` like the training table, and return (n_outputs, n_samples) predictions."""
        check_is_fitted(self, "estimator_")
        schema = self.subset_.take(np.arange(0)).X
        table = pd.DataFrame(X).rename(columns=str)
        table = table[schema.columns] if isinstance(X, pd.DataFrame) else table
        table = table.set_axis(schema.columns, axis=1)
        if table.isna().any(axis=None):
            raise ValueError("X has missing values.")
        for name, dtype in schema.select_dtypes("category").dtypes.items():
            codes = dtype.categories.get_indexer(table[name])
            table[name] = pd.Categorical.from_codes(codes, dtype=dtype)
        subset = TrainingSubset.from_table(
            table, np.zeros(len(table)), self.subset_.class_count, coordinates=coordinates
        )
        outputs = self.predict_subset(subset)
        return outputs[np.unique(self.subset_.training.y)] if subset.class_count else outputs

    def predict(self, X: ArrayLike, coordinates: ArrayLike | None = None) -> NDArray:
        """Predict the target value or the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_predictors)
        coordinates : array-like of shape (n_samples, 2), optional
            The x and y of each row. Required for kriging.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        outputs = self._predict_outputs(X, coordinates)
        return self.classes_[outputs.argmax(axis=0)] if is_classifier(self) else outputs[0]

    @available_if(is_classifier)
    def predict_proba(self, X: ArrayLike, coordinates: ArrayLike | None = None) -> NDArray:
        """Predict (n_samples, n_classes) probabilities. See `predict` for the parameters."""
        return self._predict_outputs(X, coordinates).T

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R² for a regressor, or the accuracy for a classifier."""
        from sklearn.metrics import accuracy_score, r2_score  # slow to import

        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    @cached_property
    def function_(self) -> FittedFunction:
        """The fitted function. It is built on first use, because the fits in folds need none."""
        predictors = [
            Predictor(str(name), "class", classes=tuple(column.cat.categories))
            if column.dtype == "category"
            else Predictor(str(name), quantiles=tuple(np.quantile(column, QUANTILE_LEVELS)))
            for name, column in self._get_inner_subset(self.subset_).X.items()
        ]
        return self._wrap_function(get_fitted_function(self.estimator_, predictors))

    @property
    def n_parameters_(self) -> int | None:
        """The number of fitted coefficients, or None if the model has no such count."""
        return get_parameter_count(self.estimator_)

    @property
    def transform_(self) -> str | None:
        """The name of the transform of the target, or None."""
        return get_target_transform(self.estimator_)

    @property
    def coordinate_crs_(self) -> str | None:
        """The CRS of the coordinates that the fitted function takes, or None."""
        return get_coordinate_crs(self.estimator_)

    def summary(self) -> dict[str, Any]:
        """Return the inner estimator's summary, extended by this meta-estimator's results."""
        return self._extend_summary(get_summary(self.estimator_))

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)


def add_summary_table(summary: dict[str, Any], title: str, rows: list[dict]) -> dict[str, Any]:
    """Return a copy of `summary` with the table `rows` added under `title`."""
    return {**summary, "tables": {**summary.get("tables", {}), title: rows}}


def add_summary_note(summary: dict[str, Any], note: str) -> dict[str, Any]:
    """Return a copy of `summary` with `note` appended to its notes."""
    return {**summary, "notes": [*summary.get("notes", ()), note]}
