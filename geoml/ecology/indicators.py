"""Select indicator species by IndVal and by a random forest, and compare the selections."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.ecology.forest_importance import compute_forest_importance, compute_proximity_axes
from geoml.ecology.indval import compute_indval
from geoml.ecology.options import MAX_PERMUTATIONS, IndicatorOptions
from geoml.errors import format_option
from geoml.models.trees.forest import ForestClassifier
from geoml.samples.targets.community import Community
from geoml.samples.training_data import TrainingData
from geoml.stats.hypothesis_tests import adjust_p_values_fdr, adjust_p_values_holm
from geoml.utils.messages import log_info, log_warning
from geoml.validation.cross_validation import validate_estimator
from geoml.validation.result import Validation
from geoml.validation.splitting.factory import make_folds

MAX_PROXIMITY_SITE_COUNT = 2000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Indicators:
    """The result of `geoml.indicators`.

    Attributes
    ----------
    indval : pandas.DataFrame
        A row per species and group, with ``specificity``, ``fidelity``, ``indval`` and ``is_max``.
        The row of a species' largest value has ``p`` and ``p_adjusted``, and is ``selected`` if
        it is significant.
    importance : pandas.DataFrame
        A row per species and group, with the forest's ``importance``, its ``sign`` and
        ``selected``. A forest without skill selects nothing.
    agreement : pandas.DataFrame
        A row per group and one for all groups, with the indicator counts by each method and both.
    proximity : pandas.DataFrame
        The sites on the first two axes of a classical scaling of the forest's proximities.
    validation : Validation
        The cross-validation of the forest, with its scores and confusion matrix.
    permutations : int
        The number of permutations in the test of IndVal.
    """

    indval: pd.DataFrame
    importance: pd.DataFrame
    agreement: pd.DataFrame
    proximity: pd.DataFrame
    validation: Validation
    permutations: int

    @property
    def confusion(self) -> pd.DataFrame:
        """The counts of held-out sites by observed and predicted group."""
        return self.validation.confusion

    @property
    def selected(self) -> pd.DataFrame:
        """The indicators that either method selects, by group and then by descending IndVal."""
        by_indval = self.indval["selected"]
        by_forest = self.importance["selected"]
        table = self.indval[["group", "species", "indval", "p_adjusted"]].assign(
            importance=self.importance["importance"],
            indicator=np.where(by_indval | (self.importance["sign"] > 0), "positive", "negative"),
            method=np.select([by_indval & by_forest, by_indval], ["both", "IndVal"], "forest"),
        )
        order = np.lexsort([-table["indval"], pd.factorize(table["group"])[0]])
        return table.iloc[order][(by_indval | by_forest).iloc[order]].reset_index(drop=True)

    def _repr_html_(self) -> str:
        return self.selected.to_html(index=False, float_format="{:.3f}".format, na_rep="")

    def __repr__(self) -> str:
        data = self.validation.data
        count = self.selected["species"].nunique()
        return f"<{count} indicators of {data.target.name} among {len(data.predictors)} species>"


def find_indicators(community: Community, options: IndicatorOptions) -> Indicators:
    """Select indicator species by IndVal and by a random forest."""
    data = community.data
    seed = options.seed
    thread_count = options.thread_count
    abundances = data.X.to_numpy(np.float64)
    folds = make_folds(data, options.folds, seed=seed)
    permutation_count = _resolve_permutation_count(abundances.shape[1], options)
    indval = _build_indval_table(data, permutation_count, options)

    forest = ForestClassifier(options.trees, min_split=2, random_state=seed)
    validation = validate_estimator(
        forest, data, folds, name="forest", seed=seed, thread_count=thread_count
    )
    result = compute_forest_importance(
        abundances, data.y, options.trees, seed=seed, thread_count=thread_count
    )
    is_selected = result.exceeds_shadows & (result.sign != 0) & validation.has_skill
    importance = _build_long_table(
        data, importance=result.value, sign=result.sign, selected=is_selected
    )
    return Indicators(
        indval=indval,
        importance=importance,
        agreement=compute_agreement(indval, importance),
        proximity=_build_proximity_table(community, validation.fitted_estimator, seed),
        validation=validation,
        permutations=permutation_count,
    )


def _resolve_permutation_count(species_count: int, options: IndicatorOptions) -> int:
    """Return the number of permutations, and warn if it is too small for `options.alpha`."""
    count = options.permutations or min(max(9999, 100 * species_count), MAX_PERMUTATIONS)
    if species_count / (count + 1) > options.alpha:
        recommended_count = min(round(5 * species_count / options.alpha), MAX_PERMUTATIONS)
        log_warning(
            f"With {count:,} permutations and {species_count:,} species, a lone indicator cannot "
            f"reach a corrected p of {options.alpha:g}. "
            f"Pass {format_option('permutations', recommended_count)}."
        )
    return count


def _build_indval_table(
    data: TrainingData, permutation_count: int, options: IndicatorOptions
) -> pd.DataFrame:
    """Compute IndVal, adjust its p-values, and return the table `Indicators.indval`."""
    result = compute_indval(
        data.X.to_numpy(np.float64),
        data.y,
        permutation_count,
        seed=options.seed,
        thread_count=options.thread_count,
    )
    adjust = adjust_p_values_holm if options.correction == "holm" else adjust_p_values_fdr
    adjusted_p = adjust(result.p)
    # The first group wins a tie, whatever the rounding errors.
    is_near_max = result.value >= result.value.max(axis=1, keepdims=True) * (1 - 1e-9)
    is_max = is_near_max.argmax(axis=1)[:, None] == np.arange(result.value.shape[1])
    return _build_long_table(
        data,
        specificity=result.specificity,
        fidelity=result.fidelity,
        indval=result.value,
        is_max=is_max,
        p=np.where(is_max, result.p[:, None], np.nan),
        p_adjusted=np.where(is_max, adjusted_p[:, None], np.nan),
        selected=is_max & (adjusted_p[:, None] <= options.alpha),
    )


def _build_proximity_table(
    community: Community, forest: ForestClassifier, seed: int
) -> pd.DataFrame:
    """Return the table `Indicators.proximity`, for a random subset if there are many sites."""
    data = community.data
    rows = np.arange(len(data))
    if len(rows) > MAX_PROXIMITY_SITE_COUNT:
        log_info(f"The proximity plot shows a random {MAX_PROXIMITY_SITE_COUNT:,} of the sites.")
        rows = np.sort(np.random.default_rng(seed).permutation(rows)[:MAX_PROXIMITY_SITE_COUNT])
    axes = compute_proximity_axes(forest.oob_proximities(rows))
    return pd.DataFrame(
        {
            "site": community.site_names[rows],
            "group": np.array(data.target.classes, object)[data.y[rows]],
            "axis_1": axes[:, 0],
            "axis_2": axes[:, 1],
        }
    )


def _build_long_table(data: TrainingData, **columns: NDArray) -> pd.DataFrame:
    """Convert (n_species, n_groups) arrays to a table with a row per pair, ordered by group."""
    pairs = pd.MultiIndex.from_product([data.target.classes, data.X], names=["group", "species"])
    table = pairs.to_frame(index=False)[["species", "group"]]
    return table.assign(**{name: values.T.ravel() for name, values in columns.items()})


def compute_agreement(indval: pd.DataFrame, importance: pd.DataFrame) -> pd.DataFrame:
    """Compare the selections of the two methods, by group and over all groups.

    IndVal selects only positive indicators, so ``both`` and ``jaccard`` use the forest's positive
    ones. ``rank_correlation`` is Spearman's, between the indicator value and the signed importance.
    """
    selections = pd.DataFrame(
        {
            "indval": indval["selected"],
            "forest_positive": importance["selected"] & (importance["sign"] > 0),
            "forest_negative": importance["selected"] & (importance["sign"] < 0),
        }
    )
    selections["both"] = selections["indval"] & selections["forest_positive"]
    signed_importance = importance["importance"].clip(lower=0) * importance["sign"]
    scores = pd.DataFrame({"indval": indval["indval"], "forest": signed_importance})
    group_indices = [
        *indval.groupby("group", sort=False).groups.items(),
        ("(all)", selections.index),
    ]
    rows = []
    for group, index in group_indices:
        counts = selections.loc[index].sum()
        union_count = counts["indval"] + counts["forest_positive"] - counts["both"]
        rows.append(
            {
                "group": group,
                **counts,
                "jaccard": counts["both"] / union_count if union_count else np.nan,
                "rank_correlation": scores.loc[index].corr("spearman").iloc[0, 1],
            }
        )
    return pd.DataFrame(rows)
