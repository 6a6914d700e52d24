"""The bands that show where a model extrapolates beyond its training data."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from geoml.core.band import DEFAULT_SCENARIO, LIMIT_TAG, Band, RasterKind, RasterSpec
from geoml.core.variables import UNKNOWN_CLASS
from geoml.fitted.model import Model
from geoml.mapping.tile import Tile

_IN_RANGE_COLOR = "#ececec"
_MAPPED_COUNT_KEY = "{}: mapped cells"
_OUT_OF_RANGE_COUNT_KEY = "{}: cells out of range"


def create_applicability_bands(model: Model) -> tuple[Band, Band]:
    """Return the bands of `compute_applicability`.

    Zonal statistics identify the "inside" band in a file as the one after the `LIMIT_TAG` band.
    """
    tags = {LIMIT_TAG: repr(model.max_dissimilarity)}
    return Band("dissimilarity", tags=tags), Band("inside", "inside")


def compute_applicability(model: Model, values: NDArray) -> NDArray:
    """Return (2, n_cells): the dissimilarity index, and 1 inside the area of applicability or 0.

    A cell with an unknown class is never inside.
    """
    function = model.auxiliary_functions["dissimilarity"]
    dissimilarity = model.evaluate(values, function=function, fill_unknown=True)[0]
    is_inside = (dissimilarity <= model.max_dissimilarity) & ~model.get_unknown_class_mask(values)
    return np.array([dissimilarity, np.where(np.isnan(dissimilarity), dissimilarity, is_inside)])


def create_out_of_range_band(model: Model) -> Band:
    """Return the band of `compute_out_of_range`."""
    classes = dict(enumerate(["all in range", *model.predictor_names]))
    return Band("out of range", "class", classes=classes, colors={0: _IN_RANGE_COLOR})


def compute_out_of_range(model: Model, values: NDArray) -> NDArray:
    """Return (1, n_cells): the predictor, from 1, that most exceeds the range of the samples.

    The excess is relative to that range, and infinite for an unknown class. The result is 0 where
    every predictor is in range.
    """
    max_excess = np.zeros(values.shape[1], np.float32)
    codes = np.zeros_like(max_excess)
    # `values` may have rows of coordinates after the predictors.
    for code, (predictor, row) in enumerate(zip(model.predictors, values, strict=False), 1):
        # Few cells are out of range, so only they are processed.
        if predictor.kind == "class":
            cells = np.flatnonzero(row == UNKNOWN_CLASS)
            excess = np.full(len(cells), np.inf, np.float32)
        elif not predictor.quantiles:  # An input of a process model has no training range.
            continue
        else:
            minimum, maximum = np.array(predictor.quantiles, row.dtype)[[0, -1]]
            cells = np.flatnonzero((row < minimum) | (row > maximum))
            excess = np.maximum(minimum - row[cells], row[cells] - maximum)
            excess /= maximum - minimum or 1
        is_larger = excess > max_excess[cells]
        codes[cells[is_larger]] = code
        max_excess[cells[is_larger]] = excess[is_larger]
    codes[np.isnan(values).any(axis=0)] = np.nan
    return codes[None]


def count_extrapolated_cells(
    tile: Tile, specs: Sequence[RasterSpec], maps: Mapping[str, NDArray]
) -> None:
    """Count the out-of-range cells of each scenario, and the negative cells of each prediction."""
    for spec in specs:
        values = maps[spec.filename]
        if spec.kind == RasterKind.OUT_OF_RANGE and spec.scenario:
            tile.add_count(
                _MAPPED_COUNT_KEY.format(spec.scenario), int(np.count_nonzero(values >= 0))
            )
            tile.add_count(
                _OUT_OF_RANGE_COUNT_KEY.format(spec.scenario), int(np.count_nonzero(values > 0))
            )
        is_baseline = spec.kind == RasterKind.PREDICTION and spec.scenario is None
        if is_baseline and (count := int(np.count_nonzero(values < 0))):
            tile.add_count(_get_negative_count_key(spec.target), count)


def _get_negative_count_key(target: str | None) -> str:
    return "negative cells" if target is None else f"{target}: negative cells"


def get_negative_cell_count(tallies: Mapping[str, int], target: str | None = None) -> int:
    """Return the number of cells, over all years, in which the baseline prediction is below 0.

    Parameters
    ----------
    tallies : mapping of str to int
        The `RasterWriteResult.tallies` of a run.
    target : str, optional
        The target, for a multi-target run.

    Returns
    -------
    int
    """
    return tallies.get(_get_negative_count_key(target), 0)


def get_scenario_out_of_range_fraction(
    tallies: Mapping[str, int], scenario: str = DEFAULT_SCENARIO
) -> float | None:
    """Return the fraction of a scenario's cells in which a predictor exceeds its training range.

    Parameters
    ----------
    tallies : mapping of str to int
        The `RasterWriteResult.tallies` of a run.
    scenario : str
        The name of the scenario.

    Returns
    -------
    float or None
        Over all years. None if the run mapped no cell of the scenario.
    """
    cell_count = tallies.get(_MAPPED_COUNT_KEY.format(scenario))
    if not cell_count:
        return None
    return tallies.get(_OUT_OF_RANGE_COUNT_KEY.format(scenario), 0) / cell_count


def describe_scenario_range(tallies: Mapping[str, int]) -> str | None:
    """State the result of `get_scenario_out_of_range_fraction` for a summary.

    Parameters
    ----------
    tallies : mapping of str to int
        The `RasterWriteResult.tallies` of a run.

    Returns
    -------
    str or None
        One sentence, or None if the run had no scenario.
    """
    if (fraction := get_scenario_out_of_range_fraction(tallies)) is None:
        return None
    percent = "under 0.1%" if 0 < fraction < 0.001 else f"{round(100 * fraction, 1):g}%"
    return (
        f"Under the scenario, {percent} of the cells have a predictor beyond the range of the "
        "samples."
    )
