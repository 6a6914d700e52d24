"""The tile products that add the limiting factor of VS-Lite to a model's rasters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from geoml.core.band import Band, RasterSpec
from geoml.fitted.functions.vslite import LIMITING_FACTORS, VSLiteFunction
from geoml.mapping.ensembles.stacking import StackedMember
from geoml.mapping.products.prediction import repeat_bands_by_year
from geoml.mapping.products.single_target import ModelProduct, ScenarioPredictions
from geoml.mapping.tile import Tile, TileProduct
from geoml.utils.filesystem import make_file_stems

_COLORS = ("#e6e3da", "#225ea8", "#d1701c")  # in the order of `LIMITING_FACTORS`


class LimitingRasterKind(StrEnum):
    """The `RasterSpec.kind` of the yearly classes, and of their summary over periods."""

    LIMITING_FACTOR = "limiting_factor"
    MOISTURE_LIMITED = "moisture_limited"


def convert_to_moisture_indicator(codes: NDArray) -> NDArray:
    """Return 1 where the limiting factor is moisture, 0 for the other codes, and NaN for NaN."""
    return np.where(np.isnan(codes), codes, codes == LIMITING_FACTORS.index("moisture"))


def create_moisture_band(label: str) -> Band:
    """Return the band of the fraction of years in which moisture is the limiting factor."""
    name = "share limited by moisture"
    return Band(f"{name} {label}", "probability", series=name)


@dataclass(frozen=True, kw_only=True)
class LimitingFactorProduct(ModelProduct):
    """The rasters of a model, and the limiting factor in each year.

    Attributes
    ----------
    vslite : VSLiteFunction
        A function of the model's predictors.
    limiting_filename : str
    """

    vslite: VSLiteFunction
    limiting_filename: str

    @property
    def raster_specs(self) -> list[RasterSpec]:
        """The rasters of the model, then the limiting factor."""
        band = Band(
            "limiting factor",
            "class",
            classes=dict(enumerate(LIMITING_FACTORS)),
            colors=dict(enumerate(_COLORS)),
        )
        bands = repeat_bands_by_year([band], self.years)
        spec = RasterSpec(LimitingRasterKind.LIMITING_FACTOR, self.limiting_filename, bands)
        return [*super().raster_specs, spec]

    def compute_outputs(self, predictions: ScenarioPredictions) -> dict[str, NDArray]:
        codes = self.vslite.compute_limiting_factor(predictions[None].values)
        return super().compute_outputs(predictions) | {self.limiting_filename: codes[None]}


class EnsembleLimitProduct:
    """Adds to an ensemble's rasters the fraction of each member's years that moisture limits.

    Parameters
    ----------
    ensemble : TileProduct
    product : LimitingFactorProduct
    members : sequence of StackedMember
    """

    def __init__(
        self,
        ensemble: TileProduct,
        product: LimitingFactorProduct,
        members: Sequence[StackedMember],
    ) -> None:
        self._ensemble = ensemble
        self._product = product
        self._groups: list[tuple[RasterSpec, list[StackedMember]]] = []
        for group, stem in make_file_stems(dict.fromkeys(m.group for m in members)).items():
            group_members = [member for member in members if member.group == group]
            spec = RasterSpec(
                LimitingRasterKind.MOISTURE_LIMITED,
                f"scenarios/{stem}/moisture_limited.tif",
                tuple(create_moisture_band(f"{group} {member.name}") for member in group_members),
                scenario=group,
            )
            self._groups.append((spec, group_members))

    @property
    def raster_specs(self) -> list[RasterSpec]:
        """The rasters of the ensemble, then one for each group with a band per member."""
        return [*self._ensemble.raster_specs, *(spec for spec, _ in self._groups)]

    def __call__(self, tile: Tile) -> Mapping[str, NDArray]:
        maps = dict(self._ensemble(tile))
        for spec, members in self._groups:
            maps[spec.filename] = np.array([self._compute_fraction(tile, m) for m in members])
        return maps

    def _compute_fraction(self, tile: Tile, member: StackedMember) -> NDArray:
        names = [member.layer_names.get(name, name) for name in self._product.model.predictor_names]
        years = member.years or (None,)
        total = np.zeros(tile.size)
        for year in years:
            values = tile.read(names, year, require_all=True)
            total += convert_to_moisture_indicator(
                self._product.vslite.compute_limiting_factor(values)
            )
        return total / len(years)
