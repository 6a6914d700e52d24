"""A coarse record of a training layer, with which a later layer is compared at the same locations.

The record is the grid of the layers and the means of a regular lattice of patches on it. It does
not depend on the samples.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.windows import Window

from geoml.core.grid import Grid
from geoml.core.variables import Predictor, Variable
from geoml.layers.base import Layer
from geoml.layers.stack import Stack

_PATCHES_PER_AXIS = 4
_MAX_PATCH_SIDE = 8  # cells


def add_fingerprint(
    variable: Variable, stack: Stack, known_patches: Mapping[Window, NDArray]
) -> Variable:
    """Record the fingerprint of a training layer.

    Parameters
    ----------
    variable : Variable
        A variable of `stack`.
    stack : Stack
        The training layers.
    known_patches : mapping of Window to ndarray of shape (n_layers, height, width)
        The values of `stack` in those of `iter_patches` that have been read already.

    Returns
    -------
    Variable
        A `Predictor` with a fingerprint for a numeric raster, and otherwise `variable`.
    """
    layer, grid = stack.layers[variable.name], stack.grid
    if variable.kind != "number" or layer.grid is None:
        return variable
    index = list(stack.layers).index(variable.name)
    means = (
        _compute_mean(known_patches[window][index])
        if window in known_patches
        else _read_mean(layer, grid, window)
        for window in iter_patches(grid)
    )
    fingerprint: dict[str, Any] = {
        "crs": grid.crs.wkt,
        "transform": tuple(map(float, grid.transform[:6])),
        "shape": tuple(map(int, grid.shape)),
        "means": tuple(means),
    }
    return replace(Predictor(**vars(variable)), fingerprint=fingerprint)


def read_paired_means(layer: Layer, predictor: Predictor) -> tuple[NDArray, NDArray]:
    """Read a layer in the patches of a predictor's fingerprint.

    Parameters
    ----------
    layer : Layer
    predictor : Predictor

    Returns
    -------
    layer_means, training_means : ndarray of shape (n_patches,)
        For the patches in which both have values. Reading stops at a nonzero mean that is
        unchanged, since the units are then the same.
    """
    pairs = []
    if (record := predictor.fingerprint) and layer.grid is not None:
        grid = Grid(CRS.from_wkt(record["crs"]), Affine(*record["transform"]), record["shape"])
        for window, training_mean in zip(iter_patches(grid), record["means"], strict=False):
            if training_mean is None or (mean := _read_mean(layer, grid, window)) is None:
                continue
            if abs(mean - training_mean) < 1e-3 * abs(training_mean):
                return np.empty(0), np.empty(0)
            pairs.append((mean, training_mean))
    layer_means, training_means = np.reshape(pairs, (-1, 2)).T
    return layer_means, training_means


def iter_patches(grid: Grid) -> Iterator[Window]:
    """Yield the windows of the lattice. Stored fingerprints depend on their sizes and order."""
    height, width = (min(_MAX_PATCH_SIDE, -(-size // _PATCHES_PER_AXIS)) for size in grid.shape)
    fractions = (np.arange(_PATCHES_PER_AXIS) + 0.5) / _PATCHES_PER_AXIS
    for row, column in itertools.product(fractions, repeat=2):
        top, left = int(row * (grid.shape[0] - height)), int(column * (grid.shape[1] - width))
        yield Window(left, top, width, height)


def _read_mean(layer: Layer, grid: Grid, window: Window) -> float | None:
    """Return the mean of a window in the layer's first year, or None if it has no value."""
    return _compute_mean(layer.read(grid, window, layer.years[0] if layer.years else None))


def _compute_mean(values: NDArray) -> float | None:
    values = values[np.isfinite(values)]
    return float(values.mean(dtype=np.float64)) if values.size else None
