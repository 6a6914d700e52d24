"""Prediction intervals for any regression model, and their measured coverage."""

from dataclasses import replace

import numpy as np
import pandas as pd

from geoml.errors import InputError, format_option
from geoml.fitted.functions.spatial import find_spatial_function
from geoml.fitted.model import Model
from geoml.fitted.uncertainty.distribution import PredictiveDistribution
from geoml.validation.calibration import MIN_SAMPLE_COUNT, fit_distribution
from geoml.validation.result import Validation

_MIN_SAMPLES_FOR_TERCILES = 60
_TERCILE_NAMES = ("narrowest third", "middle third", "widest third")


def calibrate_interval(
    validation: Validation, model: Model, level: float = 0.9
) -> PredictiveDistribution:
    """Calibrate the predictive distribution of a model. Calling it gives the interval.

    Parameters
    ----------
    validation : Validation
        Supplies the out-of-fold residuals.
    model : Model
        The model that was validated, fitted to its final training data.
    level : float
        The fraction of new observations that the interval should contain, in (0, 1).

    Returns
    -------
    PredictiveDistribution

    Raises
    ------
    InputError
        If the target is not numeric, `level` is out of range, or under 5 samples were tested.
    """
    _check_calibration_inputs(validation, level)
    spatial = find_spatial_function(model.function)
    validated = validation.spatial_function
    # The spatial terms differ if `model` was fitted without the rows of a test file.
    is_same_term = (spatial and spatial.kriging) is (validated and validated.kriging)
    distribution, _ = (
        validation.calibration if is_same_term else fit_distribution(validation, spatial)
    )
    return replace(distribution, center=model.function, level=level)


def measure_coverage(validation: Validation, level: float = 0.9) -> pd.DataFrame:
    """Measure the intervals' coverage on samples that were not used to calibrate them.

    Parameters
    ----------
    validation, level
        As for `calibrate_interval`, which also lists the errors.

    Returns
    -------
    DataFrame
        One row for all samples and, from 60 samples, one per tercile of interval width. The
        columns are ``samples``, ``n``, ``level``, the fractions ``coverage``, ``below`` and
        ``above``, and the mean ``width`` in the target's units.
    """
    _check_calibration_inputs(validation, level)
    held_out = validation.held_out_distribution
    assert held_out is not None
    mask = validation.map_slice.mask[held_out.rows] if validation.map_slice else slice(None)
    bounds = held_out.compute_quantiles([(1 - level) / 2, (1 + level) / 2])[:, mask]
    y, frequencies = held_out.observed[mask], held_out.weights[mask]
    widths = bounds[1] - bounds[0]
    subsets = {"all": np.arange(len(y))}
    if len(y) >= _MIN_SAMPLES_FOR_TERCILES:
        terciles = np.array_split(np.argsort(widths, kind="stable"), 3)
        subsets.update(zip(_TERCILE_NAMES, terciles, strict=True))
    measurements = np.array([y < bounds[0], y > bounds[1], widths])
    rows = []
    for name, indices in subsets.items():
        weights = frequencies[indices]
        below, above, mean_width = np.average(measurements[:, indices], axis=1, weights=weights)
        rows.append((name, weights.sum(), level, 1 - below - above, below, above, mean_width))
    return pd.DataFrame(
        rows, columns=["samples", "n", "level", "coverage", "below", "above", "width"]
    )


def _check_calibration_inputs(validation: Validation, level: float) -> None:
    """Raise the errors of `calibrate_interval`."""
    data = validation.data
    if data.target.task != "regression":
        raise InputError(
            f'Intervals need a numeric target, and the task of "{data.target.name}" is '
            f"{data.target.task}."
        )
    if not 0 < level < 1:
        raise InputError(
            f"{format_option('level')} must be a fraction in (0, 1), such as 0.9, got {level:g}."
        )
    tested_rows = np.flatnonzero(~np.isnan(validation.outputs[0]))
    if len(tested_rows) < MIN_SAMPLE_COUNT:
        raise InputError(
            f"Intervals need {MIN_SAMPLE_COUNT} or more validated samples, and "
            f"{format_option('folds', validation.folds.scheme)} tests {len(tested_rows)}."
        )
