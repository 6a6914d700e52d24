"""Convert each profile's horizons to standard depth intervals, and list what is irregular."""

from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.soil.horizons import Horizons
from geoml.soil.options import ProfileOptions
from geoml.soil.spline import integrate_spline

_MAX_BATCH_SIZE = 100_000  # elements in the arrays of one call of `integrate_spline`


class ProblemKind(StrEnum):
    """The irregularities of a profile."""

    GAP = "gap"
    OVERLAP = "overlap"
    SHALLOW = "shallow"
    NO_SURFACE = "no surface horizon"
    NO_VALUES = "no values"
    INVALID_DEPTHS = "invalid depths"


_Problem = tuple[int, ProblemKind, float, float]
"""A profile index, a kind of problem, and its top and bottom in cm."""


class _Measurements(NamedTuple):
    """The horizons that have a value of one property, sorted by profile and then by top."""

    profile_indices: NDArray
    tops: NDArray
    bottoms: NDArray
    values: NDArray


def compute_interval_means(
    horizons: Horizons, properties: Mapping[str, NDArray], options: ProfileOptions
) -> tuple[dict[str, NDArray], NDArray, pd.DataFrame]:
    """Average each property's spline over the intervals of ``options.depths``.

    Parameters
    ----------
    horizons : Horizons
    properties : mapping of str to ndarray of shape (n_horizons,)
        The measurements by name, with NaN for missing.
    options : ProfileOptions

    Returns
    -------
    means : dict of str to ndarray of shape (n_profiles, n_intervals)
        NaN where the measurements do not span the soil of the interval.
    thicknesses : ndarray of shape (n_profiles, n_intervals)
        The soil in each interval in cm, which is less than the interval only above rock.
    problems : pandas.DataFrame
        The columns ``profile``, ``problem``, ``top_cm``, ``bottom_cm`` and ``properties``.
    """
    intervals = np.array(options.depths)
    profile_count = len(horizons.profiles)
    rock_depths = np.full(profile_count, np.inf)
    if options.shallow == "rock":
        # A horizon without a bottom is open-ended, so the depth of the rock is unknown.
        bottoms = np.where(np.isfinite(horizons.bottoms), horizons.bottoms, np.inf)
        rock_depths = pd.Series(bottoms).groupby(horizons.profile_indices).max().to_numpy()
    soil_intervals = np.minimum(intervals, rock_depths[:, None, None])
    order = np.lexsort((horizons.tops, horizons.profile_indices))
    positions = [x[order] for x in (horizons.profile_indices, horizons.tops, horizons.bottoms)]
    is_valid = ((horizons.bottoms > horizons.tops) & (horizons.bottoms > 0))[order]
    names_by_problem: dict[_Problem, list[str]] = defaultdict(list)
    for index, top, bottom in zip(*(x[~is_valid] for x in positions), strict=True):
        names_by_problem[index, ProblemKind.INVALID_DEPTHS, top, bottom] = list(properties)
    means = {}
    for name, values in properties.items():
        is_measured = is_valid & ~np.isnan(values[order])
        measurements = _Measurements(*(x[is_measured] for x in (*positions, values[order])))
        problems = _find_problems(measurements, profile_count, intervals.min(), intervals.max())
        for problem in dict.fromkeys(problems):
            names_by_problem[problem].append(name)
        means[name] = _average_splines(measurements, soil_intervals, options.smoothing)
        if not (values < 0).any():  # The spline can overshoot below a sharp decrease.
            means[name] = np.maximum(means[name], 0)
    profile_names = horizons.profile_names.tolist()
    problem_rows = []
    for (index, kind, top, bottom), names in sorted(
        names_by_problem.items(), key=lambda item: item[0][0]
    ):
        label = "all" if len(names) == len(properties) > 1 else "; ".join(names)
        problem_rows.append((profile_names[index], kind.value, top, bottom, label))
    columns = ["profile", "problem", "top_cm", "bottom_cm", "properties"]
    return means, np.diff(soil_intervals)[..., 0], pd.DataFrame(problem_rows, columns=columns)


def _find_problems(
    measurements: _Measurements, profile_count: int, min_depth: float, max_depth: float
) -> list[_Problem]:
    """List the problems from `min_depth` to `max_depth`, in each profile from the top down."""
    indices, tops, bottoms, _ = measurements
    is_first, is_last = np.diff(indices, prepend=-1) != 0, np.diff(indices, append=-1) != 0
    reached_depths = pd.Series(bottoms).groupby(indices).cummax().to_numpy()
    previous_depths = np.where(is_first, np.nan, np.roll(reached_depths, 1))
    # Each horizon has a depth range for each kind. It is a problem unless it is empty or NaN.
    ranges = {
        ProblemKind.NO_SURFACE: (np.where(is_first, min_depth, np.nan), tops),
        ProblemKind.GAP: (previous_depths, tops),
        ProblemKind.OVERLAP: (tops, np.minimum(bottoms, previous_depths)),
        ProblemKind.SHALLOW: (reached_depths, np.where(is_last, max_depth, np.nan)),
    }
    starts, ends = np.transpose(list(ranges.values()), (1, 2, 0))
    is_problem = np.maximum(starts, min_depth) < np.minimum(ends, max_depth)
    rows, columns = np.nonzero(is_problem)
    kinds = np.array(list(ranges), object)[columns]
    empty_indices = np.setdiff1d(np.arange(profile_count), indices)
    return [
        *zip(indices[rows], kinds, starts[is_problem], ends[is_problem], strict=True),
        *((index, ProblemKind.NO_VALUES, min_depth, max_depth) for index in empty_indices),
    ]


def _average_splines(measurements: _Measurements, intervals: NDArray, smoothing: float) -> NDArray:
    """Return the mean in each of the (n_profiles, n_intervals, 2) `intervals` that is spanned."""
    profile_indices, *columns = _merge_overlaps(measurements)
    indices, first_rows, counts = np.unique(profile_indices, return_index=True, return_counts=True)
    means = np.full(intervals.shape[:2], np.nan)
    for count in np.unique(counts):  # Profiles with equally many horizons are solved together.
        group = np.flatnonzero(counts == count)
        batch_count = 1 + len(group) * count * (count + 4 * intervals.shape[1]) // _MAX_BATCH_SIZE
        for batch in np.array_split(group, min(batch_count, len(group))):
            rows = first_rows[batch, None] + np.arange(count)
            tops, bottoms, values = (column[rows] for column in columns)
            starts, ends = limits = np.moveaxis(intervals[indices[batch]], -1, 0)
            upper, lower = integrate_spline(tops, bottoms, values, limits, smoothing)
            is_spanned = (starts >= tops[:, :1]) & (ends <= bottoms[:, -1:]) & (ends > starts)
            means[indices[batch]] = (lower - upper) / np.where(is_spanned, ends - starts, np.nan)
    return means


def _merge_overlaps(measurements: _Measurements) -> _Measurements:
    """Split the horizons of a profile with overlaps at every boundary, and average the values."""
    indices, *columns = measurements
    is_overlapping = (np.diff(indices) == 0) & (measurements.tops[1:] < measurements.bottoms[:-1])
    merged_indices = np.unique(indices[1:][is_overlapping])
    is_retained = ~np.isin(indices, merged_indices)
    parts = [[column[is_retained] for column in measurements]]
    for index in merged_indices:
        rows = slice(*np.searchsorted(indices, [index, index + 1]))
        tops, bottoms, values = (column[rows] for column in columns)
        boundaries = np.union1d(tops, bottoms)
        is_covering = (tops <= boundaries[:-1, None]) & (bottoms >= boundaries[1:, None])
        covered = np.flatnonzero(is_covering.any(axis=1))
        means = is_covering[covered] @ values / is_covering[covered].sum(axis=1)
        parts.append(
            [np.full(len(means), index), boundaries[covered], boundaries[covered + 1], means]
        )
    merged = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    order = np.argsort(merged[0], kind="stable")
    return _Measurements(*(column[order] for column in merged))
