"""Adapters for external estimators: encoding of categorical predictors, and fitted functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier

from geoml.core.variables import UNKNOWN_CLASS, Predictor
from geoml.fitted.functions.base import FittedFunction
from geoml.fitted.functions.encoding import ColumnSpec, Encoding
from geoml.models.base.protocol import GeomlEstimator, is_pipeline

_PROBE_ROW_COUNT = 512
_RELATIVE_TOLERANCE = 1e-5
# Matched by name, because several optional libraries define these encoders.
_LOOKUP_ENCODER_NAMES = {"OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}


class DummyEncoder(TransformerMixin, BaseEstimator):
    """Replaces each text or category column with one 0/1 column per class, by first appearance."""

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Record the classes of each categorical column of `X`."""
        self.levels_ = {
            name: column.unique().tolist() for name, column in X.items() if column.dtype.kind == "O"
        }
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return numeric columns only. A class that `fit` did not record is 0 in every column."""
        columns = {}
        for name, column in X.items():
            if name not in self.levels_:
                columns[name] = column
            for index, level in enumerate(self.levels_.get(name, ())):
                columns[f"{name}={index}"] = (column == level).astype(np.float64)
        return pd.DataFrame(columns)


def add_categorical_encoder(estimator: BaseEstimator) -> BaseEstimator:
    """Add dummy encoding to an estimator that would reject classes or treat them as numeric.

    Parameters
    ----------
    estimator : estimator
        An unfitted estimator with scikit-learn's protocol.

    Returns
    -------
    estimator
        `estimator` itself if it is built in, supports categorical predictors or contains an
        encoder. Otherwise a pipeline of `DummyEncoder` and `estimator`.
    """
    components = [estimator, *estimator.get_params().values()]
    if any(map(_supports_categorical, components)):
        return estimator
    from sklearn.pipeline import Pipeline  # slow to import

    return Pipeline([("dummies", DummyEncoder()), ("model", estimator)])


def _supports_categorical(component: object) -> bool:
    """Return whether an estimator, or one of its parameter values, handles categorical columns."""
    return (
        isinstance(component, GeomlEstimator)
        or type(component).__module__.partition(".")[0] == "lightgbm"
        or type(component).__name__.endswith("Encoder")
        or getattr(component, "enable_categorical", False)
        or getattr(component, "categorical_features", None) is not None
    )


def _build_table(values: NDArray, predictors: Sequence[Predictor]) -> pd.DataFrame:
    """Convert (n_predictors, n_rows) `values` to a table with the columns used in fitting."""
    return pd.DataFrame(
        {
            predictor.name: pd.Categorical.from_codes(row.astype(int), pd.Index(predictor.classes))
            if predictor.kind == "class"
            else row.astype(np.float64)
            for predictor, row in zip(predictors, values, strict=True)
        }
    )


@dataclass(frozen=True, eq=False)
class EstimatorFunction(FittedFunction):
    """Calls the prediction method of a fitted estimator. A model file cannot store it.

    Attributes
    ----------
    estimator : estimator
        A fitted estimator. A classifier without ``predict_proba`` gives probabilities of 0 or 1.
    predictors : tuple of Predictor
        The columns that it was fitted to.
    """

    estimator: Any
    predictors: tuple[Predictor, ...]

    def __call__(self, values: NDArray) -> NDArray:
        table = _build_table(values, self.predictors)
        if not hasattr(self.estimator, "classes_") and not is_classifier(self.estimator):
            return np.asarray(self.estimator.predict(table), np.float64).reshape(1, -1)
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(table), np.float64).T
        return np.equal.outer(self.estimator.classes_, self.estimator.predict(table)).astype(float)


@dataclass(frozen=True, eq=False)
class TransformerFunction(FittedFunction):
    """Applies fitted transformers, then a function of their output. A model file cannot store it.

    Attributes
    ----------
    steps : tuple of transformers
        Fitted transformers, in order of application.
    predictors : tuple of Predictor
        The columns that the first step was fitted to.
    inner : callable
        A function of the (n_columns, n_cells) transformed values. Default: the identity.
    """

    steps: tuple[Any, ...]
    predictors: tuple[Predictor, ...]
    inner: Callable[[NDArray], NDArray] = np.asarray

    def __call__(self, values: NDArray) -> NDArray:
        table: Any = _build_table(values, self.predictors)
        for step in self.steps:
            table = step.transform(table)
        if hasattr(table, "toarray"):
            table = table.toarray()
        elif isinstance(table, pd.DataFrame):
            table = table.apply(
                lambda column: column.cat.codes if column.dtype == "category" else column
            )
        return self.inner(np.ascontiguousarray(np.asarray(table, np.float64).T))


def get_fitted_function(
    estimator: BaseEstimator, predictors: Sequence[Predictor]
) -> FittedFunction:
    """Return the fitted function that evaluates an estimator.

    An external tree ensemble is converted to a `TreeEnsemble`, which is faster and can be saved,
    but only if that reproduces the estimator's predictions at 512 points in the training ranges.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    predictors : sequence of Predictor
        The columns that it was fitted to.

    Returns
    -------
    FittedFunction
    """
    if isinstance(estimator, GeomlEstimator):
        return estimator.function_
    fallback = EstimatorFunction(estimator, tuple(predictors))
    try:
        return _convert_to_trees(fallback) or fallback
    except (AttributeError, LookupError, TypeError, ValueError):
        # The conversion reads private arrays of other libraries, which a new release may change.
        return fallback


def _convert_to_trees(function: EstimatorFunction) -> FittedFunction | None:
    """Return a tree function with the same predictions as `function`, or None."""
    from geoml.models.external.tree_import import read_ensemble

    *steps, final_estimator = _list_steps(function.estimator)
    ensemble = read_ensemble(final_estimator)
    if ensemble is None:
        return None
    has_only_encoders = all(map(_is_lookup_encoder, steps))
    # scikit-learn's histogram boosting encodes and reorders categorical columns internally.
    if getattr(final_estimator, "_preprocessor", None) is not None:
        steps.append(final_estimator._preprocessor)
    transformer = TransformerFunction(tuple(steps), function.predictors)
    probe_values = _draw_probe_values(function.predictors)
    expected = function(probe_values)
    encoding = _infer_encoding(transformer, probe_values) if has_only_encoders else None
    inputs = probe_values if encoding else transformer(probe_values)
    input_encoding = encoding or Encoding.from_columns(
        [(column, None) for column in range(len(inputs))]
    )
    tolerance = _RELATIVE_TOLERANCE * np.abs(expected).max()
    for candidate in ensemble.iter_candidates(input_encoding, inputs, expected):
        if np.allclose(candidate(inputs), expected, rtol=0, atol=tolerance):
            return candidate if encoding else replace(transformer, inner=candidate)
    return None


def _list_steps(estimator: Any) -> list[Any]:
    """List the transformers and the final estimator inside pipelines and parameter searches."""
    if is_pipeline(estimator):
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        return [inner_step for step in steps for inner_step in _list_steps(step)]
    if hasattr(estimator, "best_estimator_"):
        return _list_steps(estimator.best_estimator_)
    return [estimator]


def _is_lookup_encoder(step: Any) -> bool:
    """Return whether a transformer only encodes classes and passes numeric columns through."""
    from sklearn.compose import ColumnTransformer  # slow to import

    if isinstance(step, ColumnTransformer):
        children = [child for _, child, _ in step.transformers] + [step.remainder]
        return all(isinstance(child, str) or _is_lookup_encoder(child) for child in children)
    return isinstance(step, DummyEncoder) or type(step).__name__ in _LOOKUP_ENCODER_NAMES


def _draw_probe_values(predictors: Sequence[Predictor]) -> NDArray:
    """Draw (n_predictors, n_rows) values from the training ranges, at float32 precision."""
    rng = np.random.default_rng(0)
    rows = [
        rng.integers(len(predictor.classes), size=_PROBE_ROW_COUNT)
        if predictor.kind == "class"
        else np.quantile(predictor.quantiles, rng.random(_PROBE_ROW_COUNT))
        for predictor in predictors
    ]
    return np.array(rows, np.float32).astype(np.float64)


def _infer_encoding(transformer: TransformerFunction, probe_values: NDArray) -> Encoding | None:
    """Return the encoding that computes the same columns as `transformer`, or None."""
    transformed = transformer(probe_values)
    specs: dict[int, ColumnSpec] = {}
    for row, predictor in enumerate(transformer.predictors):
        if predictor.kind == "number":
            copies = np.flatnonzero((transformed == probe_values[row]).all(axis=1))
            specs |= dict.fromkeys(copies, (row, None))
            continue
        # Vary only this predictor; the columns that change are its lookups.
        class_values = probe_values[:, :1].repeat(len(predictor.classes) + 1, axis=1)
        class_values[row] = [*range(len(predictor.classes)), UNKNOWN_CLASS]
        try:
            tables = transformer(class_values)
        except ValueError:
            # The encoder raises on unknown classes. With `fill_unknown`, they get the first class.
            tables = np.pad(transformer(class_values[:, :-1]), [(0, 0), (0, 1)], "wrap")
        tables = np.nan_to_num(tables, nan=UNKNOWN_CLASS)
        for column in np.flatnonzero(np.ptp(tables, axis=1)):
            specs[int(column)] = (row, tables[column])
    if len(specs) < len(transformed):
        return None
    return Encoding.from_columns([specs[column] for column in range(len(transformed))])
