"""Allometric equations: a power law, and the taper and volume system of Fang et al. (2000)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geoml.fitted.functions.base import FittedFunction
from geoml.utils.caching import cached_property

CROSS_SECTION_FACTOR = np.pi / 40_000
"""Converts a squared diameter in cm² to a cross-sectional area in m²."""


@dataclass(frozen=True, eq=False)
class PowerLaw(FittedFunction):
    """``factor * prod(values ** powers)``. A negative predictor value gives NaN.

    Attributes
    ----------
    factor : float
        The multiplicative constant.
    powers : ndarray of shape (n_predictors,)
        The exponent of each predictor.
    """

    type_tag: ClassVar[str] = "power"

    factor: float
    powers: NDArray

    def __call__(self, values: NDArray) -> NDArray:
        product = np.full(values.shape[1], self.factor)
        with np.errstate(divide="ignore", invalid="ignore"):
            for sizes, power in zip(values, self.powers, strict=True):
                product *= np.where(sizes >= 0, sizes, np.nan) ** power
        return product[None]

    def validate(self, predictor_count: int) -> None:
        if np.shape(self.powers) != (predictor_count,):
            raise ValueError(
                f"powers must have shape {(predictor_count,)}, got {np.shape(self.powers)}"
            )


@dataclass(frozen=True)
class FangSystem(FittedFunction):
    """The compatible taper and volume system of Fang, Borders and Bailey (2000).

    The stem has three segments, and its profile integrates to ``a0 · D^a1 · H^a2`` m³, where D is
    the diameter at breast height in cm and H the tree height in m. As a fitted function, it maps
    D, H and a height above ground to the diameter at that height. The arguments of each method
    broadcast against each other.

    Attributes
    ----------
    a0, a1, a2 : float
        Coefficients of the volume equation.
    b1, b2, b3 : float
        The form factor of each segment times `CROSS_SECTION_FACTOR`.
    p1, p2 : float
        Relative heights at which the segments join.
    stump : float
        Stump height in m, which is the default of each method's `stump`.
    """

    type_tag: ClassVar[str] = "fang"

    a0: float = 5e-5
    a1: float = 1.9
    a2: float = 1.0
    b1: float = 1.2e-5
    b2: float = 3.5e-5
    b3: float = 3e-5
    p1: float = 0.07
    p2: float = 0.65
    stump: float = 0.0

    def __call__(self, values: NDArray) -> NDArray:
        dbh, height, section_height = np.where(values >= 0, values, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.diameter(dbh, height, section_height)[None]

    def validate(self, predictor_count: int) -> None:
        if predictor_count != 3:
            raise ValueError(
                "a taper function requires 3 predictors (diameter, tree height and section "
                f"height), got {predictor_count}"
            )

    def volume(self, dbh: ArrayLike, height: ArrayLike) -> NDArray:
        """Compute the stem volume from the stump to the tip.

        Parameters
        ----------
        dbh : array_like
            Diameter at breast height in cm.
        height : array_like
            Tree height in m.

        Returns
        -------
        ndarray
            Volume in m³.
        """
        return self.a0 * np.power(dbh, self.a1) * np.power(height, self.a2)

    def diameter(
        self, dbh: ArrayLike, height: ArrayLike, at: ArrayLike, stump: ArrayLike | None = None
    ) -> NDArray:
        """Compute the stem diameter at a height above ground.

        Parameters
        ----------
        dbh : array_like
            Diameter at breast height in cm.
        height : array_like
            Tree height in m.
        at : array_like
            Height above ground in m.
        stump : array_like, optional
            Stump height in m.

        Returns
        -------
        ndarray
            Diameter in cm; 0 above the tip.
        """
        return self.scale_profile(np.divide(at, height), self.compute_scale(dbh, height, stump))

    def height_at(
        self, dbh: ArrayLike, height: ArrayLike, diameter: ArrayLike, stump: ArrayLike | None = None
    ) -> NDArray:
        """Compute the height at which the stem has a diameter.

        Parameters
        ----------
        dbh : array_like
            Diameter at breast height in cm.
        height : array_like
            Tree height in m.
        diameter : array_like
            Stem diameter in cm.
        stump : array_like, optional
            Stump height in m.

        Returns
        -------
        ndarray
            Height above ground in m; the stump height if the entire stem is thinner.
        """
        unscaled_area = (
            CROSS_SECTION_FACTOR * np.square(diameter) / self.compute_scale(dbh, height, stump)
        )
        joins, powers, factors, _ = self._segments
        join_areas = self._compute_areas(joins)
        segment = (unscaled_area < join_areas[0]).astype(int) + (unscaled_area < join_areas[1])
        relative_height = 1 - (unscaled_area / factors[segment]) ** (1 / (powers[segment] - 1))
        return np.maximum(relative_height * height, self._get_stump_height(stump))

    def merchantable_volume(
        self, dbh: ArrayLike, height: ArrayLike, top: ArrayLike, stump: ArrayLike | None = None
    ) -> NDArray:
        """Compute the volume from the stump up to a top diameter.

        Parameters
        ----------
        dbh : array_like
            Diameter at breast height in cm.
        height : array_like
            Tree height in m.
        top : array_like
            Top diameter in cm.
        stump : array_like, optional
            Stump height in m.

        Returns
        -------
        ndarray
            Volume in m³.
        """
        return self.volume_below(dbh, height, self.height_at(dbh, height, top, stump), stump)

    def volume_below(
        self, dbh: ArrayLike, height: ArrayLike, at: ArrayLike, stump: ArrayLike | None = None
    ) -> NDArray:
        """Compute the volume from the stump up to a height above ground.

        Parameters
        ----------
        dbh : array_like
            Diameter at breast height in cm.
        height : array_like
            Tree height in m.
        at : array_like
            Height above ground in m.
        stump : array_like, optional
            Stump height in m.

        Returns
        -------
        ndarray
            Volume in m³.
        """
        integral_above = self._integrate_to_tip(np.divide(at, height))
        total_integral = self._integrate_from_stump(height, stump)
        return self.volume(dbh, height) * np.maximum(1 - integral_above / total_integral, 0)

    def compute_scale(self, dbh: ArrayLike, height: ArrayLike, stump: ArrayLike | None) -> NDArray:
        """Return the factor, in m², that makes the profile integrate to the stem volume."""
        return self.volume(dbh, height) / height / self._integrate_from_stump(height, stump)

    def scale_profile(self, relative_height: NDArray, scale: NDArray) -> NDArray:
        """Return the diameter in cm at a fraction of the height, given `compute_scale`."""
        return np.sqrt(self._compute_areas(relative_height) * scale / CROSS_SECTION_FACTOR)

    def _get_stump_height(self, stump: ArrayLike | None) -> ArrayLike:
        """Return `stump`, or the fitted stump height if it is None."""
        return self.stump if stump is None else stump

    @cached_property
    def _segments(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The joins, and each segment's power, factor and constant of integration."""
        joins = np.array([self.p1, self.p2])
        powers = CROSS_SECTION_FACTOR / np.array([self.b1, self.b2, self.b3])
        factors = np.cumprod([1, *(1 - joins) ** -np.diff(powers)])
        integrals_below, integrals_above = (
            factors[segments] * (1 - joins) ** powers[segments] / powers[segments]
            for segments in ([0, 1], [1, 2])
        )
        # The constants make the integral continuous at the joins.
        steps = integrals_above - integrals_below
        return joins, powers, factors, np.array([steps.sum(), steps[1], 0])

    def _compute_areas(self, relative_height: NDArray) -> NDArray:
        """Return the unscaled cross-section at `relative_height`."""
        joins, powers, factors, _ = self._segments
        segment = np.searchsorted(joins, relative_height)
        return factors[segment] * np.maximum(1 - relative_height, 0) ** (powers - 1)[segment]

    def _integrate_to_tip(self, relative_height: NDArray) -> NDArray:
        """Return the integral of the unscaled profile from `relative_height` to the tip."""
        joins, powers, _, constants = self._segments
        segment = np.searchsorted(joins, relative_height)
        tip_distance = np.maximum(1 - relative_height, 0)
        areas = self._compute_areas(relative_height)
        return areas * tip_distance / powers[segment] + constants[segment]

    def _integrate_from_stump(self, height: ArrayLike, stump: ArrayLike | None) -> NDArray:
        """Return the integral of the unscaled profile from the stump to the tip."""
        return self._integrate_to_tip(np.divide(self._get_stump_height(stump), height))
