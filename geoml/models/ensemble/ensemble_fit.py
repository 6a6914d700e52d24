"""The fit of `auto`: its members in the inner folds, their weights, and the spatial term."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, WeightedSum
from geoml.fitted.functions.local_kriging import LocalKriging
from geoml.fitted.functions.spatial import add_spatial_term
from geoml.models.base.arrays import TrainingArrays
from geoml.models.ensemble.linear_kernel import LinearKernel
from geoml.models.ensemble.penalized_member import PenalizedMember
from geoml.models.ensemble.spatial_stacking import (
    estimate_missing_fraction,
    krige_test_records,
    select_term_factor,
)
from geoml.models.ensemble.stacking import fit_stacking_weights
from geoml.models.ensemble.tree_members import TREE_MEMBERS, TreeMembers
from geoml.models.spatial.covariance_fit import (
    CovarianceFit,
    fit_residual_covariance,
    select_likelihood_sets,
)
from geoml.models.spatial.gaussian_process import GaussianProcess
from geoml.models.spatial.sites import Sites
from geoml.utils.parallel import map_in_threads

# The penalty factors of the members "smooth" and "stiff smooth", or of the two linear kernels.
_PENALTY_FACTORS = (1.0, 8.0)
_TREE_PRIORS = dict.fromkeys(TREE_MEMBERS, 0.25)
_SURFACE_PRIORS = _TREE_PRIORS | {"smooth": 0.4, "stiff smooth": 0.1}
_KERNEL_PRIORS = dict.fromkeys(TREE_MEMBERS, 0.05) | {
    "linear kernel": 0.8,
    "stiff linear kernel": 0.1,
}
_SPATIAL_PRIOR = 0.8  # the total prior weight of the members with a spatial term
_MIN_MEMBER_WEIGHT = 0.03
_MIN_LOG_LIKELIHOOD_GAIN = 1.0
_MAX_INNER_ROW_COUNT = 8000


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleFit:
    """A fitted ensemble.

    Attributes
    ----------
    trend : FittedFunction
        The weighted members, as a function of the predictors.
    kriging : LocalKriging or None
        The spatial term.
    members : list of dict
        Each member's name, weight and loss in the inner folds.
    out_of_fold : ndarray of shape (n_outputs, n_records) or None
        The weighted predictions of the inner folds.
    """

    trend: FittedFunction
    kriging: LocalKriging | None
    members: list[dict[str, Any]]
    out_of_fold: NDArray | None


class _Term(NamedTuple):
    """A member of the final fit, with its (n_outputs, n_records) outputs."""

    function: FittedFunction
    outputs: NDArray
    weight: float


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleFitter:
    """Fits the members to all records and in the inner folds, and weights them.

    Attributes
    ----------
    arrays : TrainingArrays
    test_masks : list of ndarray of bool, shape (n_records,)
        The inner folds. It is empty if all records are in one group.
    trees : TreeMembers
    surface : PenalizedMember or None
        The member that is not a tree ensemble.
    points : ndarray of shape (n_records, 3) or None
        The locations in meters, if a spatial term is allowed.
    is_spatial_term_required : bool
        Whether the term is fitted even if the likelihood shows no spatial correlation.
    seed, thread_count : int
    """

    arrays: TrainingArrays
    test_masks: list[NDArray]
    trees: TreeMembers
    surface: PenalizedMember | None
    points: NDArray | None
    is_spatial_term_required: bool
    seed: int
    thread_count: int

    def fit(self) -> EnsembleFit:
        """Fit the ensemble, with a spatial term if the residuals are spatially correlated."""
        surface = self.surface
        sites = None if self.points is None else Sites.from_rows(self.points, self.arrays.weights)
        if sites and surface and self.arrays.classes is None:
            process = GaussianProcess.from_likelihood(
                surface.likelihood, sites, surface.groups, surface.variances, self.seed
            )
            if self._is_correlated(process.covariance_fit):
                return self._fit_with_process(surface, process)
            sites = None
        fold_outputs = self._fit_folds(self.trees)
        predictions = self._select_test_outputs(fold_outputs)
        weights, members, out_of_fold = self._fit_weights(self._get_priors(), predictions)
        tree_weights, surface_weights = np.split(weights, [len(TREE_MEMBERS)])
        terms = self._fit_trees(self.trees, tree_weights)
        if surface and surface_weights.any():
            coefficients = self._refit_surface(surface_weights)
            terms.append(_make_surface_term(surface, coefficients, surface_weights.sum()))
        fit = EnsembleFit(
            trend=_sum_functions(terms), kriging=None, members=members, out_of_fold=out_of_fold
        )
        if sites is None:
            return fit
        fold_trends = [np.tensordot(weights, outputs, 1) for outputs in fold_outputs]
        trend = sum(term.weight * term.outputs for term in terms)
        return self._add_kriged_residuals(fit, sites, np.array([trend, *fold_trends]))

    @property
    def _observed(self) -> NDArray:
        """The (n_outputs, n_records) target, or its class indicators."""
        return self.arrays.expand_outputs(self.arrays.targets).T

    def _get_priors(self) -> dict[str, float]:
        """Return the prior weight of each member without a spatial term."""
        if self.surface is None:
            return _TREE_PRIORS
        return _KERNEL_PRIORS if isinstance(self.surface, LinearKernel) else _SURFACE_PRIORS

    def _is_correlated(self, fit: CovarianceFit) -> bool:
        return self.is_spatial_term_required or fit.log_likelihood_gain > _MIN_LOG_LIKELIHOOD_GAIN

    def _fit_folds(self, trees: TreeMembers) -> list[NDArray]:
        """Return each inner fold's (n_members, n_outputs, n_records) outputs, without position."""
        rng = np.random.default_rng(self.seed)
        train_masks = [
            ~mask & (rng.random(len(mask)) * (~mask).sum() < _MAX_INNER_ROW_COUNT)
            for mask in self.test_masks
        ]

        def fit_fold(mask: NDArray) -> NDArray:
            outputs = [trees.fit_member(name, mask).outputs for name in TREE_MEMBERS]
            if self.surface:
                coefficients = self.surface.refit_subset(mask, _PENALTY_FACTORS)
                outputs += map(self.surface.predict_records, coefficients)
            return np.array(outputs)

        return map_in_threads(fit_fold, train_masks, self.thread_count)

    def _fit_trees(self, trees: TreeMembers, weights: NDArray) -> list[_Term]:
        """Fit the tree members whose weight is above 0 to all records."""

        def fit_term(index: int) -> _Term:
            fit = trees.fit_member(TREE_MEMBERS[index])
            return _Term(fit.build_function(), fit.outputs, weights[index])

        return map_in_threads(fit_term, np.flatnonzero(weights).tolist(), self.thread_count)

    def _refit_surface(self, weights: NDArray) -> NDArray:
        """Replace the two surfaces by one, at the weighted geometric mean of their penalties."""
        assert self.surface is not None
        factor = np.exp(np.average(np.log(_PENALTY_FACTORS), 0, weights + 1e-100))
        return self.surface.refit_all(float(factor))

    def _select_test_outputs(self, fold_outputs: list[NDArray]) -> NDArray:
        """Return the (n_members, n_outputs, n_records) out-of-fold predictions."""
        predictions = np.empty((len(self._get_priors()), *self._observed.shape))
        for outputs, mask in zip(fold_outputs, self.test_masks, strict=True):
            predictions[:, :, mask] = outputs[:, :, mask]
        return predictions

    def _fit_weights(
        self, priors: dict[str, float], predictions: NDArray
    ) -> tuple[NDArray, list[dict[str, Any]], NDArray | None]:
        """Return the members' weights, their description, and their weighted `predictions`."""
        weights = np.array(list(priors.values()))
        weights /= weights.sum()
        members: list[dict[str, Any]] = [{"member": name} for name in priors]
        out_of_fold = None
        if self.test_masks:
            observed = self._observed
            weights = fit_stacking_weights(predictions, observed, self.arrays.weights, weights)
            weights[weights < _MIN_MEMBER_WEIGHT] = 0
            weights /= weights.sum()
            out_of_fold = np.tensordot(weights, predictions, 1).clip(observed.min(), observed.max())
            # The Brier score of two classes counts only one of the two probabilities.
            squares = ((predictions - observed) ** 2).sum(axis=1) / (2 if len(observed) == 2 else 1)
            for row, loss in zip(members, np.average(squares, 1, self.arrays.weights), strict=True):
                row["inner_mse" if self.arrays.classes is None else "inner_brier"] = float(loss)
        for row, weight in zip(members, weights.tolist(), strict=True):
            row["weight"] = weight
        return weights, members, out_of_fold

    def _fit_with_process(self, surface: PenalizedMember, process: GaussianProcess) -> EnsembleFit:
        """Fit a number with three more members: the process, and the trees with kriged residuals.

        Kriging is linear, so the terms of the three members add up to one.
        """
        arrays, design = self.arrays, surface.likelihood.design
        covariance = process.covariance_fit.covariance
        sites = process.decorrelation.sites
        coefficients = process.compute_coefficients()
        process_trend = design @ coefficients[:, 0]
        # Trees would otherwise imitate the spatial pattern with whichever predictors are smooth.
        offsets = process.decorrelation.predict_leave_one_out(arrays.y - process_trend)
        trees = self.trees.subtract_offsets(offsets)
        fold_outputs = self._fit_folds(trees)
        tree_count = len(TREE_MEMBERS)

        def krige_fold(index: int) -> NDArray:
            mask = self.test_masks[index]
            fold_trend = design @ process.compute_coefficients(~mask)[:, 0]
            trends = np.vstack([fold_outputs[index][:tree_count, 0], fold_trend])
            term = krige_test_records(sites, covariance, arrays.y - trends, mask)
            return np.vstack([trends[:, mask] + term, term[-1]])

        kriged, far_term = np.zeros((tree_count + 1, 1, len(arrays))), np.zeros(len(arrays))
        kriged_folds = map_in_threads(krige_fold, range(len(fold_outputs)), self.thread_count)
        for outputs, mask in zip(kriged_folds, self.test_masks, strict=True):
            kriged[:, 0, mask], far_term[mask] = outputs[:-1], outputs[-1]
        plain_priors = self._get_priors()
        priors = {name: (1 - _SPATIAL_PRIOR) * prior for name, prior in plain_priors.items()}
        priors |= {f"{name}, kriged": _SPATIAL_PRIOR * plain_priors[name] for name in TREE_MEMBERS}
        priors["Gaussian process"] = 1 - sum(priors.values())
        predictions = np.concatenate([self._select_test_outputs(fold_outputs), kriged])
        weights, members, out_of_fold = self._fit_weights(priors, predictions)
        tree_weights, surface_weights, kriged_weights = np.split(
            weights, [tree_count, -len(kriged)]
        )
        total_weights = tree_weights + kriged_weights[:-1]
        terms = self._fit_trees(trees, total_weights)
        residuals = kriged_weights[-1] * (arrays.y - process_trend)
        for term, weight in zip(terms, kriged_weights[:-1][total_weights > 0], strict=True):
            residuals += weight * (arrays.y - term.outputs[0])
        # The surfaces and the trend of the process have one design, so they are merged.
        linear_weights = np.array([surface_weights.sum(), kriged_weights[-1]])
        if linear_weights.any():
            merged = np.average(
                [self._refit_surface(surface_weights), coefficients], 0, linear_weights
            )
            terms.append(_make_surface_term(surface, merged, linear_weights.sum()))
        fraction = estimate_missing_fraction(
            kriged_weights.sum(),
            far=(arrays.y - kriged[-1, 0] + far_term, far_term),
            near=(arrays.y - process_trend, offsets),
            weights=arrays.weights,
        )
        is_kriged = kriged_weights.any()
        if is_kriged and fraction * weights[: len(plain_priors)].sum() >= _MIN_MEMBER_WEIGHT:
            trend = sum(term.weight * term.outputs[0] for term in terms)
            residuals += fraction * (arrays.y - trend - residuals)
            members = _append_member(members, "kriged residuals of the other members", fraction)
        return EnsembleFit(
            trend=_sum_functions(terms),
            kriging=sites.build_kriging(residuals[:, None], covariance) if is_kriged else None,
            members=members,
            out_of_fold=out_of_fold,
        )

    def _add_kriged_residuals(self, fit: EnsembleFit, sites: Sites, trends: NDArray) -> EnsembleFit:
        """Add the kriged residuals of the whole ensemble, times a factor from the inner folds.

        `trends` has the (n_outputs, n_records) outputs of `fit`, and then those of each fold.
        """
        if fit.out_of_fold is None:
            return fit
        arrays, observed = self.arrays, self._observed
        errors = observed - fit.out_of_fold
        if arrays.classes is not None:  # The residuals of two classes differ only in sign.
            errors = errors[arrays.classes[-arrays.targets.shape[1] :]]
        covariance_fit = fit_residual_covariance(
            select_likelihood_sets(sites.points, self.seed), sites.average_rows(errors.T)
        )
        if not self._is_correlated(covariance_fit):
            return fit
        covariance = covariance_fit.covariance
        residuals, *fold_residuals = observed - trends
        term = np.empty(observed.shape)
        for values, mask in zip(fold_residuals, self.test_masks, strict=True):
            term[:, mask] = krige_test_records(sites, covariance, values, mask)
        factor = select_term_factor(fit.out_of_fold, term, observed, arrays.weights)
        if not factor:
            return fit
        return replace(
            fit,
            kriging=sites.build_kriging(factor * residuals.T, covariance),
            members=_append_member(fit.members, "kriged residuals", factor),
            out_of_fold=add_spatial_term(fit.out_of_fold, factor * term),
        )


def _append_member(members: list[dict[str, Any]], name: str, weight: float) -> list[dict[str, Any]]:
    return [*members, dict.fromkeys(members[0]) | {"member": name, "weight": weight}]


def _make_surface_term(surface: PenalizedMember, coefficients: NDArray, weight: float) -> _Term:
    function = surface.build_function(coefficients)
    return _Term(function, surface.predict_records(coefficients), weight)


def _sum_functions(terms: list[_Term]) -> WeightedSum:
    functions, _, weights = zip(*terms, strict=True)
    return WeightedSum(functions, np.array(weights))
