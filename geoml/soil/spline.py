"""The equal-area quadratic spline of Bishop, McBratney and Laslett (1999)."""

import numpy as np
from numpy.typing import NDArray


def integrate_spline(
    tops: NDArray, bottoms: NDArray, values: NDArray, depths: NDArray, smoothing: float
) -> NDArray:
    """Fit the spline to each profile, and integrate it from the top of the first horizon.

    The spline f minimizes ``mean((values - horizon means of f)²) + smoothing · ∫ f'²``. Its slope
    is linear within a horizon, constant across a gap, and 0 at both ends of the profile.

    Parameters
    ----------
    tops, bottoms : ndarray of shape (..., n_horizons)
        Depths in cm, in ascending order and without overlaps.
    values : ndarray of shape (..., n_horizons)
        The measured mean of each horizon.
    depths : ndarray of shape (..., n_depths)
        The upper limits of the integrals, in cm, from the first top to the last bottom.
    smoothing : float
        Lambda. With 0, the spline has exactly the measured mean in each horizon.

    Returns
    -------
    ndarray
        In the units of `values` times cm, with the shape of `depths`.
    """
    thicknesses = bottoms - tops
    penalty = values.shape[-1] * smoothing
    # Adjacent horizon means differ by a tridiagonal matrix times the slopes between the horizons.
    diagonal = (thicknesses[..., :-1] + thicknesses[..., 1:]) / 3
    diagonal = diagonal + tops[..., 1:] - bottoms[..., :-1] + 2 * penalty
    matrix = diagonal[..., None] * np.eye(diagonal.shape[-1])
    rows = np.arange(diagonal.shape[-1] - 1)
    matrix[..., rows, rows + 1] = matrix[..., rows + 1, rows] = thicknesses[..., 1:-1] / 6 - penalty
    slopes = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    slopes[..., 1:-1] = np.linalg.solve(matrix, np.diff(values)[..., None])[..., 0]
    surface_value = values[..., :1] + slopes[..., 1:2] * (penalty - thicknesses[..., :1] / 6)

    # The segments alternate between horizons and gaps. A gap may have a width of 0.
    knots = np.stack([tops, bottoms], axis=-1).reshape(*tops.shape[:-1], 1, -1)
    knot_slopes = np.repeat(slopes, 2, axis=-1)[..., None, 1:-1]
    widths = np.diff(knots)
    curvatures = np.diff(knot_slopes) / np.where(widths > 0, widths, 1)
    increments = widths * (knot_slopes[..., :-1] + knot_slopes[..., 1:]) / 2
    start_values = surface_value[..., None] + increments.cumsum(axis=-1) - increments
    offsets = np.clip(depths[..., None] - knots[..., :-1], 0, widths)
    mean_values = start_values + offsets * (knot_slopes[..., :-1] / 2 + offsets * curvatures / 6)
    return (offsets * mean_values).sum(axis=-1)
