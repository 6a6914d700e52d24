"""Fit the system of Fang et al. (2000) to section diameters and tree volumes jointly."""

import functools
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from geoml.errors import InputError
from geoml.fitted.functions.allometry import CROSS_SECTION_FACTOR, FangSystem, PowerLaw
from geoml.forestry.stems import Stems
from geoml.models.allometry import build_coefficient_rows
from geoml.models.base.estimator import BuiltinRegressor
from geoml.models.meta.training_subset import TrainingSubset

COEFFICIENT_NAMES = ("a0", "a1", "a2", "b1", "b2", "b3", "p1", "p2")
MIN_TREE_COUNT = 5
MIN_SECTION_COUNT = 30

# The optimizer works on log(a0) and on the form factors b / CROSS_SECTION_FACTOR, so that all
# parameters have similar magnitudes.
_LOWER_BOUNDS = np.array([-20, 0.5, -1, 0.01, 0.01, 0.01, 0.005, 0.3])
_UPPER_BOUNDS = np.array([0, 4, 3, 0.95, 0.95, 0.95, 0.3, 0.98])
_INITIAL_JOIN_POINTS = ((0.07, 0.65), (0.04, 0.45), (0.12, 0.82))
_MAX_REWEIGHTING_COUNT = 10


@dataclass(frozen=True, eq=False)
class FangFit:
    """A fitted system, with a row of term, estimate, se and p for each coefficient."""

    system: FangSystem
    coefficients: list[dict[str, Any]]


def _build_system(parameters: NDArray, stump: float = 0.0) -> FangSystem:
    """Convert the optimizer's parameter vector to a system."""
    coefficients = [
        np.exp(parameters[0]),
        *parameters[1:3],
        *(CROSS_SECTION_FACTOR * parameters[3:6]),
        *parameters[6:],
    ]
    return FangSystem(*np.array([*coefficients, stump]).tolist())


def fit_fang(stems: Stems) -> FangFit:
    """Fit the section diameters and the tree volumes by iteratively reweighted least squares.

    Each type of residual is divided by its standard deviation, which is estimated alternately
    with the coefficients. The residuals of one tree are correlated, so the standard errors are
    sandwich estimates with the tree as the cluster. They are NaN for a coefficient at a bound.
    """
    section_trees = stems.tree_indices
    sectioned_trees, size_indices = np.unique(section_trees, return_inverse=True)
    volume_trees = np.flatnonzero(stems.volume > 0)
    if len(sectioned_trees) < MIN_TREE_COUNT or len(section_trees) < MIN_SECTION_COUNT:
        raise InputError(
            f"Fang's system requires at least {MIN_SECTION_COUNT} sections of {MIN_TREE_COUNT} "
            f"trees in each fit, got {len(section_trees)} of {len(sectioned_trees)}. Add sections."
        )
    sizes = [size[sectioned_trees] for size in (stems.dbh, stems.height, stems.stump)]
    relative_heights = stems.section_heights / stems.height[section_trees]
    tree_sizes = stems.dbh[volume_trees], stems.height[volume_trees]
    volumes = stems.volume[volume_trees]
    # The residual vector has the diameters (type 0), followed by the volumes (type 1).
    residual_trees = np.concatenate([section_trees, volume_trees])
    residual_types = (np.arange(len(residual_trees)) >= len(section_trees)).astype(int)
    type_counts = np.maximum(np.bincount(residual_types, minlength=2), 1)
    mean_volume = volumes.mean() if len(volumes) else 1
    min_scales = 1e-6 * np.array([stems.section_diameters.mean(), mean_volume])

    def compute_residuals(parameters: NDArray, scales: NDArray) -> NDArray:
        system = _build_system(parameters)
        diameters = system.scale_profile(
            relative_heights, system.compute_scale(*sizes)[size_indices]
        )
        diameter_errors = diameters - stems.section_diameters
        volume_errors = system.volume(*tree_sizes) - volumes
        return np.concatenate([diameter_errors / scales[0], volume_errors / scales[1]])

    def minimize_residuals(
        start: NDArray, scales: NDArray, tolerance: float
    ) -> optimize.OptimizeResult:
        return optimize.least_squares(
            compute_residuals,
            start,
            bounds=(_LOWER_BOUNDS, _UPPER_BOUNDS),
            x_scale="jac",
            ftol=tolerance,
            args=(scales,),
        )

    default = FangSystem()
    form_factors = [b / CROSS_SECTION_FACTOR for b in (default.b1, default.b2, default.b3)]
    start = [np.log(default.a0), default.a1, default.a2, *form_factors]
    scales = min_scales * [5e4, 1e5]  # 5% of the mean diameter and 10% of the mean volume
    # The join points cause local minima, so the search has several starts.
    solutions = [
        minimize_residuals(np.array([*start, *join_points]), scales, 1e-4)
        for join_points in _INITIAL_JOIN_POINTS
    ]
    fit = min(solutions, key=lambda solution: solution.cost)
    for _ in range(_MAX_REWEIGHTING_COUNT):
        scaled_rms = np.sqrt(np.bincount(residual_types, fit.fun**2, 2) / type_counts)
        previous_scales = scales
        scales = np.maximum(scales * scaled_rms, min_scales)
        fit = minimize_residuals(fit.x, scales, 1e-7)
        if np.allclose(scales, previous_scales, rtol=0.005, atol=0):
            break
    system = _build_system(fit.x, float(np.median(stems.stump[sectioned_trees])))
    estimates = np.array(astuple(system)[: len(COEFFICIENT_NAMES)])
    tree_count = len(np.unique(residual_trees))
    scores = np.array([np.bincount(residual_trees, column * fit.fun) for column in fit.jac.T])
    influence = np.linalg.pinv(fit.jac.T @ fit.jac, hermitian=True) @ scores
    standard_errors = np.sqrt(np.square(influence).sum(axis=1) * tree_count / (tree_count - 1))
    # The delta method converts the errors from the optimizer's scale.
    standard_errors[0] *= system.a0
    standard_errors[3:6] *= CROSS_SECTION_FACTOR
    is_at_bound = np.isclose(fit.x, _LOWER_BOUNDS, 1e-3) | np.isclose(fit.x, _UPPER_BOUNDS, 1e-3)
    standard_errors[is_at_bound] = np.nan
    rows = build_coefficient_rows(COEFFICIENT_NAMES, estimates, standard_errors, tree_count - 1)
    return FangFit(system, rows)


TreeFitter = Callable[[tuple[int, ...]], FangFit]
"""Fits the system to the trees at sorted, distinct indices."""


def create_tree_fitter(stems: Stems) -> TreeFitter:
    """Create a fitter of `stems` that fits each set of trees once. Cloned estimators share it."""
    return functools.cache(lambda indices: fit_fang(stems.take(np.array(indices, int))))


class FangRegressor(BuiltinRegressor):
    """Fang's system as an estimator for validation, fitted only to the trees of the training rows.

    Rows with two predictors (diameter and height) are predicted as volumes. Rows that also have a
    section height are predicted as diameters.

    Parameters
    ----------
    fit_trees : TreeFitter
        From `create_tree_fitter`.
    trees : ndarray of int, shape (n_samples,)
        The index of the tree of each row of the validated data.
    """

    def __init__(self, fit_trees: TreeFitter, trees: NDArray) -> None:
        self.fit_trees = fit_trees
        self.trees = trees

    def fit_subset(self, subset: TrainingSubset, *, use_feature_names: bool = False) -> Self:
        """Fit to all measurements of the trees that the training rows of `subset` belong to."""
        subset = subset.training
        self._validate_fit_inputs(subset.X, subset.y, None)
        self.fit_ = self.fit_trees(tuple(np.unique(self.trees[subset.index]).tolist()))
        system = self.fit_.system
        volume_equation = PowerLaw(system.a0, np.array([system.a1, system.a2]))
        self.function_ = system if len(subset.columns) == 3 else volume_equation
        self.n_parameters_ = len(COEFFICIENT_NAMES)
        return self

    def summary(self) -> dict[str, Any]:
        """Return the coefficients and, for a model of volume, the equation as text."""
        system = self.fit_.system
        summary: dict[str, Any] = {"coefficients": self.fit_.coefficients}
        if self.function_ is not system:
            dbh, height, *_ = self._feature_names
            summary["equation"] = (
                f"{system.a0:.6g} * {dbh}^{system.a1:.6g} * {height}^{system.a2:.6g}"
            )
        return summary
