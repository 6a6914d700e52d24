"""Conditioned Latin hypercube sampling (Minasny and McBratney 2006), by point exchange."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.survey.sampling.spacing import Spacing

_SWEEP_COUNT = 8
_PROPOSAL_COUNT = 1_000


def select_hypercube(
    values: NDArray,
    existing_values: NDArray,
    is_categorical: Sequence[bool],
    count: int,
    spacing: Spacing,
    rng: np.random.Generator,
) -> NDArray:
    """Select candidates that reproduce the layers' distributions and rank correlations.

    With n new and existing samples, a numeric layer has n quantile bins, and a categorical layer
    has a bin per class. The objective is the sum of the squared errors of the bin counts, plus n
    times that of the rank correlations. Each sweep replaces every point by the best of a random
    batch of candidates, if that is no worse.

    Parameters
    ----------
    values : ndarray of shape (n_candidates, n_layers)
        An area-proportional sample of cells.
    existing_values : ndarray of shape (n_existing, n_layers)
    is_categorical : sequence of bool, of length n_layers
    count : int
    spacing : Spacing
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int, shape (count,)
        Indices of candidates.
    """
    candidate_count = len(values)
    sample_count = count + len(existing_values)
    values = np.concatenate([values, existing_values])
    bins = _assign_bins(values, candidate_count, is_categorical, sample_count)
    bin_count = bins.max() + 1
    bin_fractions = np.bincount(bins[:candidate_count].ravel(), None, bin_count) / candidate_count
    bin_counts = np.bincount(bins[candidate_count:].ravel(), None, bin_count)

    ranks = pd.DataFrame(values[:, ~np.array(is_categorical)]).rank().to_numpy(float)
    scores = ranks - ranks[:candidate_count].mean(axis=0)
    scores /= np.maximum(scores[:candidate_count].std(axis=0), 1)
    correlations = scores[:candidate_count].T @ scores[:candidate_count] / candidate_count
    products = scores[candidate_count:].T @ scores[candidate_count:]
    fourth_powers = np.square(np.square(scores).sum(axis=1))

    def update_sums(index: int, sign: int) -> None:
        bin_counts[bins[index]] += sign
        products[:] += sign * np.outer(scores[index], scores[index])

    selected: list[int] = []
    for _ in range(count):
        selected.append(int(rng.choice(spacing.list_available(len(selected)))))
        spacing.add(selected[-1])
        update_sums(selected[-1], 1)
    for slot in np.tile(np.arange(count), _SWEEP_COUNT):
        spacing.remove(selected[slot])
        update_sums(selected[slot], -1)
        proposals = rng.integers(candidate_count, size=_PROPOSAL_COUNT)
        proposals = np.append(proposals[spacing.conflict_counts[proposals] == 0], selected[slot])
        # The increase of the objective when a proposal is added, up to a constant.
        proposed_bins, proposed_scores = bins[proposals], scores[proposals]
        bin_errors = bin_counts[proposed_bins] - sample_count * bin_fractions[proposed_bins]
        correlation_errors = products / sample_count - correlations
        costs = 2 * bin_errors.sum(axis=1) + fourth_powers[proposals] / sample_count
        costs += 2 * (proposed_scores @ correlation_errors * proposed_scores).sum(axis=1)
        selected[slot] = int(proposals[costs.argmin()])
        spacing.add(selected[slot])
        update_sums(selected[slot], 1)
    return np.array(selected)


def _assign_bins(
    values: NDArray, candidate_count: int, is_categorical: Sequence[bool], quantile_count: int
) -> NDArray:
    """Return (n_rows, n_layers) bin indices. No two layers share an index."""
    bins = np.empty(values.shape, int)
    offset = 0
    for index, column in enumerate(values.T):
        labels = column
        if not is_categorical[index]:
            ranks = np.searchsorted(np.sort(column[:candidate_count]), column)
            labels = np.minimum(ranks * quantile_count // candidate_count, quantile_count - 1)
        bins[:, index] = offset + np.unique(labels, return_inverse=True)[1]
        offset = bins[:, index].max() + 1
    return bins
