"""The rasters of several targets, and their summary, in one pass over the stack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from geoml.core.band import Band, RasterKind, RasterSpec
from geoml.core.variables import UNKNOWN_CLASS, Predictor, Target
from geoml.fitted.model import Model
from geoml.mapping.products.prediction import (
    convert_to_band_values,
    create_prediction_bands,
    label_scenario_bands,
    repeat_bands_by_year,
)
from geoml.mapping.products.single_target import (
    CellPredictions,
    ModelProduct,
    OutputKey,
    compute_by_year,
)
from geoml.mapping.tile import Tile

_EXPECTED_RICHNESS_BANDS = (
    Band("richness", units="expected species"),
    Band("species over their threshold"),
)
_SPECIES_COUNT_BANDS = (Band("richness", units="species"),)


def merge_predictors(models: Sequence[Model]) -> tuple[Predictor, ...]:
    """Describe the predictors of a stack that serves several models.

    Parameters
    ----------
    models : sequence of Model
        Models with the same predictor names, in the same order.

    Returns
    -------
    tuple of Predictor
        The predictors of the model with the most samples, with the classes of all models.
    """
    largest_model = max(models, key=lambda model: model.sample_count)
    merged = []
    for index, predictor in enumerate(largest_model.predictors):
        labels = (label for model in models for label in model.predictors[index].classes)
        merged.append(replace(predictor, classes=tuple(dict.fromkeys(labels))))
    return tuple(merged)


def create_class_index_maps(model: Model, merged: Sequence[Predictor]) -> dict[int, NDArray]:
    """Create the `ModelProduct.class_index_maps` of one model.

    Parameters
    ----------
    model : Model
        The model.
    merged : sequence of Predictor
        The result of `merge_predictors`, to which the stack is matched.

    Returns
    -------
    dict of int to ndarray of shape (n_merged_classes + 1,)
        A lookup table for each predictor whose classes differ from the merged ones.
    """
    index_maps = {}
    for row, (predictor, merged_predictor) in enumerate(zip(model.predictors, merged, strict=True)):
        if predictor.classes != merged_predictor.classes:
            index_by_label = {label: index for index, label in enumerate(predictor.classes)}
            indices = [index_by_label.get(c, UNKNOWN_CLASS) for c in merged_predictor.classes]
            # UNKNOWN_CLASS is -1, so it indexes the last element.
            index_maps[row] = np.array([*indices, UNKNOWN_CLASS])
    return index_maps


@dataclass(frozen=True)
class MultiTargetProduct:
    """The `TileProduct` of several models.

    If all targets are presence targets, the first raster summarizes them: as species richness, or
    as the most probable class.

    Attributes
    ----------
    members : tuple of ModelProduct
        The rasters of each target.
    shared : ModelProduct
        The rasters that all targets share: the area of applicability.
    class_column : str or None
        The column whose classes are the targets, if they are the classes of one column.
    has_relative_output : bool
        Whether any model predicts relative suitability. A sum of those is meaningless, so
        richness is then only the count of species at or above their thresholds.
    """

    members: tuple[ModelProduct, ...]
    shared: ModelProduct
    class_column: str | None = None
    has_relative_output: bool = False

    @property
    def raster_specs(self) -> list[RasterSpec]:
        """The summary rasters, then the shared ones, then those of each target."""
        specs = self._create_summary_specs()
        for product in (self.shared, *self.members):
            specs += product.raster_specs
        return specs

    def _create_summary_specs(self) -> list[RasterSpec]:
        """Return the summary of the baseline, and the summary and change of each scenario."""
        if any(member.model.target.task != "presence" for member in self.members):
            return []
        if self.class_column:
            bands = create_prediction_bands(self._create_class_target())[0]
        else:
            bands = _SPECIES_COUNT_BANDS if self.has_relative_output else _EXPECTED_RICHNESS_BANDS
        outputs = {OutputKey(RasterKind.PREDICTION): bands}
        for scenario in self.shared.scenarios:
            outputs[OutputKey(RasterKind.PREDICTION, scenario)] = label_scenario_bands(
                bands, scenario
            )
            if not self.class_column:
                change_band = Band("richness change", "change", bands[0].units)
                outputs[OutputKey(RasterKind.CHANGE, scenario)] = (change_band,)
        return [
            RasterSpec(
                kind=key.kind,
                filename=f"{key.label}.tif",
                bands=repeat_bands_by_year(output_bands, self.shared.years),
                scenario=key.scenario,
                target_name=self.class_column,
            )
            for key, output_bands in outputs.items()
        ]

    def create_summary_target(self) -> Target | None:
        """Describe the richness or the most probable class, or return None if there is neither."""
        if any(member.model.target.task != "presence" for member in self.members):
            return None
        if self.class_column:
            return self._create_class_target()
        return Target(
            "richness", "regression", units=self._create_summary_specs()[0].bands[0].units
        )

    def _create_class_target(self) -> Target:
        """Return the classification target whose classes are the members' targets."""
        names = tuple(member.model.target.name for member in self.members)
        return Target(self.class_column or "", "classification", classes=names)

    def __call__(self, tile: Tile) -> Mapping[str, NDArray]:
        summary_specs = self._create_summary_specs()
        return compute_by_year(
            self,
            tile,
            self.shared.years,
            lambda year: self._compute_year(tile, year, summary_specs),
        )

    def _compute_year(
        self, tile: Tile, year: int | None, summary_specs: Sequence[RasterSpec]
    ) -> dict[str, NDArray]:
        """Return the (n_bands, n_cells) values of one year by file name."""
        maps = self.shared.compute_outputs(self.shared.read_cells(tile, year))
        predictions = [
            member.read_cells(tile, year, count_unknown=False) for member in self.members
        ]
        for member, member_predictions in zip(self.members, predictions, strict=True):
            maps.update(member.compute_outputs(member_predictions))
        summaries = {}
        # A change raster follows the two summaries that it subtracts.
        for spec in summary_specs:
            if spec.kind == RasterKind.PREDICTION:
                cells = [by_scenario[spec.scenario] for by_scenario in predictions]
                maps[spec.filename] = summaries[spec.scenario] = self._summarize_targets(cells)
            else:
                maps[spec.filename] = summaries[spec.scenario][:1] - summaries[None][:1]
        return maps

    def _summarize_targets(self, predictions: Sequence[CellPredictions]) -> NDArray:
        """Return the most probable class or the richness bands, given one item per target."""
        probabilities = np.concatenate([cells.prediction for cells in predictions])
        if self.class_column:
            return convert_to_band_values(self._create_class_target(), probabilities)[0]
        species_count = np.sum([cells.presence[0] for cells in predictions], axis=0)
        if self.has_relative_output:
            return np.array([species_count])
        return np.array([probabilities.sum(axis=0), species_count])


def list_target_products(product: ModelProduct | MultiTargetProduct) -> Sequence[ModelProduct]:
    """Return the product of each target."""
    return product.members if isinstance(product, MultiTargetProduct) else [product]
