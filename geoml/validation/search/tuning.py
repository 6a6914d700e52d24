"""Parameter tuning by validation inside the training rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone

from geoml.errors import InputError
from geoml.models.base.protocol import is_meta_estimator
from geoml.models.meta.base import MetaEstimator, add_summary_note, add_summary_table
from geoml.models.meta.training_subset import TrainingSubset
from geoml.validation.search.criteria import compute_search_loss

SearchSpace = Sequence[Mapping[str, Any]] | Mapping[str, Sequence[Any]]


class Tuned(MetaEstimator):
    """Evaluate parameter sets on inner folds, and fit with the set of lowest squared error.

    For a categorical target that error is the Brier score, and for maxent the negative log
    likelihood of the presences. Because this is an estimator, tuning is nested inside any outer
    validation.

    Parameters
    ----------
    estimator : estimator
    space : list of dict, or dict of list, optional
        Parameter sets, or values by parameter name to evaluate in every combination. By default,
        the result of the estimator's ``get_search_space``.
    fixed : tuple of str
        Names of parameters that keep their current values.
    random_state : int or None
        Seeds the inner folds.

    Attributes
    ----------
    best_params_ : dict
        The selected parameter set.
    candidate_losses_ : list of (dict, float)
        Each parameter set that could be fitted, with its inner error. Empty if there was only one.
    """

    def __init__(
        self,
        estimator: Any,
        space: SearchSpace | None = None,
        *,
        fixed: tuple[str, ...] = (),
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.space = space
        self.fixed = fixed
        self.random_state = random_state

    def _list_candidates(self, subset: TrainingSubset) -> list[dict[str, Any]]:
        """Return the distinct parameter sets, without the `fixed` parameters."""
        from sklearn.model_selection import ParameterGrid  # slow to import

        space = self.space
        if space is None:
            space = self.estimator.get_search_space(subset.X, subset.y)
        candidates: list[dict[str, Any]] = []
        for params in ParameterGrid(space) if isinstance(space, Mapping) else space:
            free_params = {key: value for key, value in params.items() if key not in self.fixed}
            if free_params not in candidates:
                candidates.append(free_params)
        return candidates or [{}]

    def _fit_inner(self, subset: TrainingSubset, use_feature_names: bool) -> list[str]:
        candidates = self._list_candidates(subset)
        estimators = [clone(self.estimator).set_params(**params) for params in candidates]
        best_index = 0
        self.candidate_losses_ = []
        self.out_of_fold_ = None
        if len(candidates) > 1:
            folds = subset.make_inner_folds(self.random_state)
            losses = np.full(len(candidates), np.inf)
            outputs = {}
            for index, estimator in enumerate(estimators):
                # A candidate that cannot be fitted keeps an infinite loss. If all do, the final
                # fit raises the error.
                with suppress(InputError, np.linalg.LinAlgError):
                    outputs[index] = subset.predict_out_of_fold(estimator, folds)
                    losses[index] = np.fmin(
                        compute_search_loss(estimator, subset, folds, outputs[index]), np.inf
                    )
            # The first of the candidates that tie up to rounding is selected.
            best_index = int(np.argmax(losses <= losses.min() * (1 + 1e-9)))
            self.candidate_losses_ = [
                (params, loss)
                for params, loss in zip(candidates, losses, strict=True)
                if loss < np.inf
            ]
            self.out_of_fold_ = outputs.get(best_index)
        self.best_params_ = candidates[best_index]
        self.estimator_ = subset.fit(estimators[best_index], use_feature_names=use_feature_names)
        return [_format_params(self.best_params_)] if self.candidate_losses_ else []

    def _extend_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        if not self.candidate_losses_:
            return summary
        rows = [
            {"settings": _format_params(params), "inner_error": float(loss)}
            for params, loss in self.candidate_losses_
        ]
        summary = add_summary_table(summary, "Settings tried", rows)
        return add_summary_note(summary, f"Tuning chose {_format_params(self.best_params_)}.")


def get_tuned_params(fitted: Any) -> dict[str, Any]:
    """Return the parameters that any `Tuned` inside `fitted` selected, as JSON scalars by name."""
    params: dict[str, Any] = {}
    while is_meta_estimator(fitted):
        if isinstance(fitted, Tuned):
            params |= fitted.best_params_
        fitted = fitted.estimator_
    json_scalar = str | int | float | np.number | None
    return {
        key.rpartition("__")[2]: value if isinstance(value, json_scalar) else str(value)
        for key, value in params.items()
    }


def _format_params(params: Mapping[str, Any]) -> str:
    """Format a parameter set as ``key=value`` pairs."""
    return ", ".join(f"{key}={value}" for key, value in params.items()) or "the defaults"
