"""The tile product of a growth model: its yearly maps, and their means over periods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from geoml.core.band import Band, RasterKind, RasterSpec
from geoml.mapping.products.extrapolation import count_extrapolated_cells
from geoml.mapping.products.similarity import count_scenario_novel_areas
from geoml.mapping.products.single_target import ModelProduct, OutputKey
from geoml.mapping.tile import Tile
from geoml.rings.growth_models.limiting_factor import (
    LimitingFactorProduct,
    LimitingRasterKind,
    convert_to_moisture_indicator,
    create_moisture_band,
)
from geoml.rings.growth_models.predictors import Period

REFERENCE_LAYER = "reference mean"
"""The layer of a scenario's stack that holds the mean prediction of the reference period."""


class GrowthRasterKind(StrEnum):
    """The `RasterSpec.kind` of each raster with one band per period."""

    PERIOD_MEANS = "period_means"
    PERIOD_CHANGE = "period_change"
    PERIOD_INSIDE = "period_inside"


@dataclass(frozen=True, kw_only=True)
class GrowthProduct:
    """Adds means over periods to the yearly maps of a model.

    A mean is nodata unless every mapped year of its period has a value.

    Attributes
    ----------
    yearly_product : ModelProduct
    periods : tuple of Period
    scenario : str or None
        The scenario whose climate the stack holds, or None for the observed climate.
    reference_period : Period or None
        The period of `REFERENCE_LAYER`, which change is relative to. If None, change is relative to
        the first of `periods`.
    """

    yearly_product: ModelProduct
    periods: tuple[Period, ...]
    scenario: str | None = None
    reference_period: Period | None = None

    @property
    def raster_specs(self) -> Sequence[RasterSpec]:
        """The yearly rasters, then their summaries over periods."""
        specs = [*self.yearly_product.raster_specs, *filter(None, self._create_period_specs())]
        if isinstance(self.yearly_product, LimitingFactorProduct):
            specs.append(self._create_moisture_spec())
        target_name = self.yearly_product.model.target.name
        return [replace(spec, scenario=self.scenario, target_name=target_name) for spec in specs]

    def __call__(self, tile: Tile) -> Mapping[str, NDArray]:
        maps = dict(self.yearly_product(tile))
        filenames = self.yearly_product.filenames
        means_spec, change_spec, inside_spec = self._create_period_specs()
        means = self._compute_period_means(maps[filenames[OutputKey(RasterKind.PREDICTION)]])
        maps[means_spec.filename] = means
        if change_spec and self.reference_period:
            maps[change_spec.filename] = means - tile.read([REFERENCE_LAYER])
        elif change_spec:
            maps[change_spec.filename] = means[1:] - means[0]
        if inside_spec:
            # Each year has two bands: the dissimilarity, and whether the cell is inside.
            is_inside = maps[filenames[OutputKey(RasterKind.APPLICABILITY)]][1::2]
            maps[inside_spec.filename] = self._compute_period_means(is_inside)
        if isinstance(self.yearly_product, LimitingFactorProduct):
            is_limited = convert_to_moisture_indicator(maps[self.yearly_product.limiting_filename])
            maps[self._create_moisture_spec().filename] = self._compute_period_means(is_limited)
        if self.scenario:  # the specs of `yearly_product` do not name the scenario
            count_extrapolated_cells(tile, self.raster_specs, maps)
            count_scenario_novel_areas(tile, self.raster_specs, maps)
        return maps

    def _create_period_specs(self) -> tuple[RasterSpec, RasterSpec | None, RasterSpec | None]:
        """Return the specs of the means, the change and the fraction inside, or None if omitted."""
        target = self.yearly_product.model.target
        name, units = target.name, target.units
        prefix = self.scenario or "period"
        labels = [f"{first}-{last}" for first, last in self.periods]
        bands = tuple(
            Band(f"mean {name} {label}", units=units, series=f"mean {name}") for label in labels
        )
        means_spec = RasterSpec(GrowthRasterKind.PERIOD_MEANS, f"{prefix}_means.tif", bands)

        reference_label = "{}-{}".format(*self.reference_period or self.periods[0])
        bands = tuple(
            Band(f"{name} {label} less {reference_label}", "change", units)
            for label in (labels if self.reference_period else labels[1:])
        )
        change_spec = None
        if bands and self.scenario:
            change_spec = RasterSpec(RasterKind.CHANGE, "change.tif", bands)
        elif bands:
            change_spec = RasterSpec(GrowthRasterKind.PERIOD_CHANGE, "period_change.tif", bands)

        inside_spec = None
        if OutputKey(RasterKind.APPLICABILITY) in self.yearly_product.filenames:
            bands = tuple(Band(f"share inside {label}", "probability") for label in labels)
            inside_spec = RasterSpec(GrowthRasterKind.PERIOD_INSIDE, f"{prefix}_inside.tif", bands)
        return means_spec, change_spec, inside_spec

    def _create_moisture_spec(self) -> RasterSpec:
        """Return the spec of the fraction of each period's years that moisture limits."""
        bands = tuple(create_moisture_band(f"{first}-{last}") for first, last in self.periods)
        filename = f"{self.scenario or 'period'}_moisture_limited.tif"
        return RasterSpec(LimitingRasterKind.MOISTURE_LIMITED, filename, bands)

    def _compute_period_means(self, bands: NDArray) -> NDArray:
        """Average `bands` of shape (n_years, n_cells) to shape (n_periods, n_cells)."""
        half_open_periods = np.array(self.periods) + np.array([0, 1])
        ranges = np.searchsorted(self.yearly_product.years or (), half_open_periods)
        return np.array([bands[start:stop].mean(axis=0, dtype=float) for start, stop in ranges])
