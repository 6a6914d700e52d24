"""The tile product that adds the rasters of an ensemble to those of a baseline."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from geoml.config.commands import MapOptions, PredictOptions
from geoml.core.band import RasterKind, RasterSpec
from geoml.core.variables import Target
from geoml.layers.stack import Stack
from geoml.mapping.ensembles.range_change import count_range_change
from geoml.mapping.ensembles.stacking import (
    MemberLayers,
    StackedMember,
    build_member_layers,
    match_member_layers,
    stack_members,
)
from geoml.mapping.ensembles.summaries import EnsembleQuantity
from geoml.mapping.products import similarity
from geoml.mapping.products.multi_target import (
    MultiTargetProduct,
    list_target_products,
    merge_predictors,
)
from geoml.mapping.products.prediction import label_scenario_bands
from geoml.mapping.products.single_target import ModelProduct, OutputKey
from geoml.mapping.tile import Tile, TileProduct
from geoml.utils.filesystem import make_file_stems
from geoml.utils.messages import log_info


def add_ensemble(
    stack: Stack,
    product: ModelProduct | MultiTargetProduct,
    options: MapOptions | PredictOptions,
    member_layers: MemberLayers | None = None,
) -> tuple[Stack, TileProduct]:
    """Extend a stack and its product by the ensemble in ``options.scenarios``, if there is one.

    Parameters
    ----------
    stack : Stack
        The baseline, matched to the predictors of `product`.
    product : ModelProduct or MultiTargetProduct
    options : MapOptions or PredictOptions
    member_layers : MemberLayers, optional
        The result of `build_member_layers`. By default, this function calls it.

    Returns
    -------
    stack : Stack
    product : TileProduct
    """
    if not options.scenarios:
        return stack, product
    targets = list_target_products(product)
    predictors = merge_predictors([target.model for target in targets])
    if member_layers is None:
        member_layers = build_member_layers(stack, predictors, options)
    layers = match_member_layers(member_layers, stack, predictors, options)
    names = [predictor.name for predictor in predictors]
    stack, members = stack_members(stack, layers, names, targets[0].years, options.scenario_period)
    return stack, EnsembleProduct(product, product, members)


class EnsembleProduct:
    """A `TileProduct` with the rasters of a baseline, and ``scenarios/GROUP/`` for each group.

    Each member's layers are read once per tile, for all targets.

    Parameters
    ----------
    baseline : TileProduct
        The product of the present. Its rasters include those of `models`.
    models : ModelProduct or MultiTargetProduct
        The models, and the file names of their present predictions.
    members : sequence of StackedMember
    reference_years : sequence of int, optional
        The mapped years whose mean prediction is the present. By default, all.

    Raises
    ------
    InputError
        If the companion file of the model, which has the samples for MESS, is missing.
    """

    def __init__(
        self,
        baseline: TileProduct,
        models: ModelProduct | MultiTargetProduct,
        members: Sequence[StackedMember],
        reference_years: Sequence[int] | None = None,
    ) -> None:
        self._baseline = baseline
        self._targets = list_target_products(models)
        self._reference_years = reference_years
        self._shared = models.shared if isinstance(models, MultiTargetProduct) else models
        self._has_similarity = similarity.has_similarity(self._shared.model)
        if self._has_similarity:
            similarity.get_similarity_function(self._shared.model)
        elif "similarity" not in self._shared.model.auxiliary_functions:
            log_info("MESS is not mapped: the model lacks its samples. Fit it with geoml fit.")
        stems = make_file_stems(target.target for target in self._targets if target.target)
        self._quantities = [
            EnsembleQuantity(
                target=target.model.target,
                threshold=target.model.threshold,
                spec_target=target.target,
                filename_prefix=f"maps/{stems[target.target]}." if target.target else "",
            )
            for target in self._targets
        ]
        self._has_relative_output = False
        self._summary: Target | None = None
        if isinstance(models, MultiTargetProduct) and (summary := models.create_summary_target()):
            self._summary = summary
            self._has_relative_output = models.has_relative_output
            self._quantities.append(EnsembleQuantity(target=summary))
        self._members_by_group: dict[str, list[StackedMember]] = {}
        for member in members:
            self._members_by_group.setdefault(member.group, []).append(member)
        self._quantity_specs: dict[str, list[list[RasterSpec]]] = {}
        self._similarity_specs: dict[str, list[RasterSpec]] = {}
        for group, stem in make_file_stems(self._members_by_group).items():
            self._add_group_specs(group, f"scenarios/{stem}")

    def _add_group_specs(self, group: str, directory: str) -> None:
        names = [member.name for member in self._members_by_group[group]]
        self._quantity_specs[group] = [
            quantity.create_specs(group, directory, names) for quantity in self._quantities
        ]
        bands_by_kind = {
            RasterKind.MESS: similarity.MESS_BAND,
            RasterKind.MOST_DISSIMILAR: similarity.create_most_dissimilar_band(self._shared.model),
        }
        self._similarity_specs[group] = [
            RasterSpec(
                kind=kind,
                filename=f"{directory}/{kind}.tif",
                bands=tuple(label_scenario_bands([band], f"{group} {name}")[0] for name in names),
                scenario=group,
            )
            for kind, band in bands_by_kind.items()
            if self._has_similarity
        ]

    @property
    def raster_specs(self) -> list[RasterSpec]:
        """The rasters of the baseline, then those of each group."""
        specs = list(self._baseline.raster_specs)
        for group, quantity_specs in self._quantity_specs.items():
            specs += [spec for one_quantity in quantity_specs for spec in one_quantity]
            specs += self._similarity_specs[group]
        return specs

    def __call__(self, tile: Tile) -> Mapping[str, NDArray]:
        maps = dict(self._baseline(tile))
        present = self._append_summary([self._get_present(t, maps) for t in self._targets])
        cell_areas = tile.compute_cell_areas()
        for group, members in self._members_by_group.items():
            member_outputs, similarities = zip(
                *(self._evaluate_member(tile, member) for member in members), strict=True
            )
            mess = None
            if self._has_similarity:
                mess, most_dissimilar = np.stack(similarities, axis=1)
                mess_spec, most_dissimilar_spec = self._similarity_specs[group]
                maps |= {mess_spec.filename: mess, most_dissimilar_spec.filename: most_dissimilar}
            has_range = False
            for index, quantity in enumerate(self._quantities):
                specs = self._quantity_specs[group][index]
                outputs = np.array([outputs[index] for outputs in member_outputs])
                maps.update(quantity.compute_maps(specs, outputs, present[index]))
                if (threshold := quantity.threshold) is None:
                    continue
                has_range = True
                for row, spec in enumerate(specs[-len(members) :]):
                    member_mess = None if mess is None else mess[row]
                    count_range_change(
                        tile,
                        spec,
                        present[index][0],
                        outputs[row, 0],
                        threshold,
                        member_mess,
                        cell_areas,
                    )
                if mess is not None:
                    is_present = outputs[:, 0] >= threshold
                    similarity.count_novel_area(tile, group, mess, is_present, cell_areas)
            if mess is not None and not has_range:
                similarity.count_novel_area(tile, group, mess, np.isfinite(mess), cell_areas)
        return maps

    def _get_present(self, target: ModelProduct, maps: Mapping[str, NDArray]) -> NDArray:
        """Return a target's (n_outputs, n_cells) mean outputs from the baseline's rasters."""
        is_classification = target.model.target.task == "classification"
        kind = RasterKind.PROBABILITY if is_classification else RasterKind.PREDICTION
        values = maps[target.filenames[OutputKey(kind)]]
        if target.years:
            values = values.reshape(len(target.years), -1, values.shape[1])
            is_reference = np.isin(target.years, self._reference_years or target.years)
            values = values[is_reference].mean(axis=0, dtype=np.float64)
        # The last band of a probability raster is the confidence.
        return (values[:-1] if is_classification else values).astype(np.float32, copy=False)

    def _evaluate_member(
        self, tile: Tile, member: StackedMember
    ) -> tuple[list[NDArray], NDArray | None]:
        """Return each quantity's mean outputs, and the similarity of the mean predictor values."""

        def read_values(product: ModelProduct, year: int | None) -> NDArray:
            names = [member.layer_names.get(name, name) for name in product.model.predictor_names]
            return tile.read(names, year, require_all=True)

        years = member.years or (None,)
        totals = [np.zeros(1)] * len(self._targets)
        value_total = np.zeros(1)
        for year in years:
            value_total = value_total + read_values(self._shared, year)
            for index, target in enumerate(self._targets):
                model = target.model
                values = read_values(target, year)
                values = model.append_cell_coordinates(values, tile.stack.grid, tile.window)
                values = target.create_predictions(values).values
                outputs = model.evaluate(values, fill_unknown=target.fill_unknown)
                is_classification = model.target.task == "classification"
                totals[index] = totals[index] + (outputs if is_classification else outputs[-1:])
        means = self._append_summary([(total / len(years)).astype(np.float32) for total in totals])
        if not self._has_similarity:
            return means, None
        mean_values = (value_total / len(years)).astype(np.float32)
        return means, similarity.compute_similarity(self._shared.model, mean_values)

    def _append_summary(self, outputs: list[NDArray]) -> list[NDArray]:
        """Append the richness or the class probabilities to the outputs of the targets."""
        if self._summary is None:
            return outputs
        probabilities = np.concatenate(outputs)
        if self._summary.task == "classification":
            return [*outputs, probabilities]
        if self._has_relative_output:
            thresholds = np.array([[t.model.threshold] for t in self._targets], np.float32)
            probabilities = np.heaviside(probabilities - thresholds, 1)
        return [*outputs, probabilities.sum(axis=0, keepdims=True)]
