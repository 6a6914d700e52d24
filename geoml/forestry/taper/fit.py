"""Validate and fit a taper system, and apply it to every tree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.core.variables import Predictor, Target
from geoml.errors import InputError, format_option
from geoml.fitted.functions.allometry import FangSystem
from geoml.fitted.model import Model
from geoml.forestry.inventory import Inventory
from geoml.forestry.options import TaperOptions
from geoml.forestry.stems import Stems
from geoml.forestry.taper.fang import FangRegressor, TreeFitter, create_tree_fitter
from geoml.io.tables.writer import append_columns
from geoml.samples.prepare import subset_training_data
from geoml.samples.training_data import TrainingData
from geoml.utils.messages import log_info, log_warning
from geoml.validation.cross_validation import validate_estimator
from geoml.validation.result import Validation
from geoml.validation.splitting.factory import make_folds

_MIN_PLOT_COUNT = 10
_MIN_VOLUME_COUNT = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Taper:
    """The result of `geoml.stem_taper`.

    Attributes
    ----------
    system : FangSystem
        The fitted system, with the methods ``diameter``, ``height_at``, ``volume``,
        ``volume_below`` and ``merchantable_volume``.
    model : Model
        The same system as a model of the diameter (cm) at a height (m), which can be saved.
    diameters : Validation
        The cross-validation of the section diameters.
    volumes : Validation or None
        The cross-validation of the tree volumes, or None if too few trees have one.
    trees : pandas.DataFrame
        The user's table, with each tree's volume and its merchantable height and volume.
    """

    system: FangSystem
    model: Model
    diameters: Validation
    volumes: Validation | None
    trees: pd.DataFrame

    @property
    def coefficients(self) -> pd.DataFrame:
        """The eight coefficients, with standard errors and p-values."""
        return pd.DataFrame(self.model.summary["coefficients"])

    @property
    def validations(self) -> list[Validation]:
        """The validation of diameters, followed by that of volumes if there is one."""
        return [self.diameters] if self.volumes is None else [self.diameters, self.volumes]

    @property
    def scores(self) -> pd.DataFrame:
        """The table of scores.csv."""
        return pd.concat([validation.scores for validation in self.validations], ignore_index=True)

    def __repr__(self) -> str:
        return f"<Fang's taper: held-out RMSE {self.diameters.score('rmse'):.3g} cm>"


def fit_taper(trees: Inventory, stems: Stems, options: TaperOptions) -> Taper:
    """Cross-validate the system with each tree in one fold, and fit it to all trees."""
    if options.folds.is_none:
        raise InputError(f"A taper is always validated. Omit {format_option('folds', 'none')}.")
    trees = replace(trees, volume=stems.volume)
    sectioned_trees = np.unique(stems.tree_indices)
    # A tree's volume enters a fit only with its sections, so no fit uses any part of a test tree.
    section_data = _build_section_data(trees, stems)
    fit_trees = create_tree_fitter(stems)
    diameters = _validate_system(section_data, fit_trees, stems.tree_indices, options)
    log_info(diameters.folds.description)
    volume_trees = sectioned_trees[trees.is_complete[sectioned_trees]]
    volumes = None
    if len(volume_trees) >= max(_MIN_VOLUME_COUNT, len(sectioned_trees) / 2):
        groups = _get_fold_groups(trees, volume_trees)
        volume_data = replace(trees.to_training_data(volume_trees), groups=groups)
        volumes = _validate_system(volume_data, fit_trees, volume_trees, options)
    model = diameters.to_model()
    system = diameters.fitted_estimator.fit_.system
    if terms := [row["term"] for row in model.summary["coefficients"] if np.isnan(row["se"])]:
        log_warning(
            f"The sections do not settle {', '.join(terms)}. Add some near the butt and the top."
        )
    predictions = _predict_trees(system, trees, stems, options.top, options.at)
    return Taper(
        system=system,
        model=model,
        diameters=diameters,
        volumes=volumes,
        trees=append_columns(trees.table, predictions),
    )


def _get_fold_groups(trees: Inventory, tree_indices: NDArray) -> NDArray:
    """Return plot labels if there are enough plots to make folds, and otherwise tree indices."""
    plot_labels = trees.plot_labels[tree_indices]
    return plot_labels if len(np.unique(plot_labels)) >= _MIN_PLOT_COUNT else tree_indices


def _build_section_data(trees: Inventory, stems: Stems) -> TrainingData:
    """Return training data with a row per section, and its diameter as the target."""
    predictors = (*trees.predictors, Predictor("section_height_m", units="m"))
    values = np.column_stack([trees.sizes.T[stems.tree_indices], stems.section_heights])
    data = TrainingData(
        X=pd.DataFrame(values, columns=[predictor.name for predictor in predictors]),
        y=stems.section_diameters,
        target=Target("diameter", "regression", "cm"),
        predictors=predictors,
        table=trees.table.iloc[stems.tree_indices].set_axis(stems.source_rows),
        groups=_get_fold_groups(trees, stems.tree_indices),
        source=trees.source,
    )
    return subset_training_data(data, np.arange(len(data)))  # This computes the quantiles.


def _validate_system(
    data: TrainingData, fit_trees: TreeFitter, tree_indices: NDArray, options: TaperOptions
) -> Validation:
    """Cross-validate the system on `data`, whose rows belong to the trees `tree_indices`."""
    folds = make_folds(data, options.folds, seed=options.seed)
    estimator = FangRegressor(fit_trees, tree_indices)
    return validate_estimator(
        estimator, data, folds, name="fang", seed=options.seed, thread_count=options.thread_count
    )


def _predict_trees(
    system: FangSystem,
    trees: Inventory,
    stems: Stems,
    top_diameter: float,
    heights: Sequence[float],
) -> dict[str, NDArray]:
    """Return the per-tree output columns, for a top diameter in cm and heights in m."""
    dbh, height = np.where(trees.sizes > 0, trees.sizes, np.nan)
    stump = stems.stump
    columns = {
        "predicted_volume_m3": system.volume(dbh, height),
        "merchantable_height_m": system.height_at(dbh, height, top_diameter, stump),
        "merchantable_volume_m3": system.merchantable_volume(dbh, height, top_diameter, stump),
    }
    for section_height in heights:
        name = f"diameter_at_{section_height:g}m_cm"
        columns[name] = system.diameter(dbh, height, section_height, stump)
    return columns
