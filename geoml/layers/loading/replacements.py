"""The layers with which a scenario replaces a model's predictors."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from geoml.config.groups.ensembles import EnsembleOptions
from geoml.config.ranges import IntegerRange
from geoml.config.source_syntax import (
    BIOCLIM_FUNCTIONS,
    FileSource,
    FunctionCall,
    LayerSource,
    list_file_sources,
    map_file_sources,
    parse_period,
    parse_source,
)
from geoml.core.variables import Predictor
from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.io.discovery import LayerInput
from geoml.layers.backends.mosaic import MosaicLayer
from geoml.layers.backends.raster import RasterBand
from geoml.layers.base import Layer, LayerBase
from geoml.layers.cube import Cube, convert_to_layer
from geoml.layers.derived.bias_correction import correct_bias
from geoml.layers.derived.seasonal import SEASONAL_STATISTICS
from geoml.layers.loading.resolver import SourceResolver
from geoml.layers.loading.variable_names import normalize_variable_name
from geoml.layers.stack import Stack
from geoml.utils.messages import log_info

DEFAULT_PERIOD_LENGTH = 30
"""The number of years at the end of a scenario's series that are averaged."""

_AVERAGING_FUNCTIONS = (*SEASONAL_STATISTICS, "minimum", "maximum", "normal", *BIOCLIM_FUNCTIONS)
"""The functions whose period is the time that they describe, and not a baseline."""


class ReplacementBuilder:
    """Matches a scenario's layers to predictors by name, and derives other predictors from them.

    Parameters
    ----------
    inputs : sequence of LayerInput
        The scenario's sources. An unnamed one is a file, a directory or a glob.
    predictors : sequence of Predictor
    stack : Stack
        The baseline, matched to `predictors`.
    options : EnsembleOptions
    ignored_words : sequence of str
        Words that are not part of a layer's name, such as the name of a climate model.

    Attributes
    ----------
    items : dict of str to LayerBase
        The scenario's layers and cubes that a predictor uses, by normalized name.

    Raises
    ------
    InputError
        If a file cannot be opened, or two layers are the same variable.
    """

    def __init__(
        self,
        inputs: Sequence[LayerInput],
        predictors: Sequence[Predictor],
        stack: Stack,
        options: EnsembleOptions,
        ignored_words: Sequence[str] = (),
    ) -> None:
        self._ignored_words = ignored_words
        self._stack = stack
        self._options = options
        self._predictors = {predictor.name: predictor for predictor in predictors}
        self._recipes = {
            predictor.name: recipe
            for predictor in predictors
            if predictor.recipe
            and isinstance(recipe := parse_source(predictor.recipe), FunctionCall)
        }
        self._keys = {normalize_variable_name(name) for name in self._predictors} | {
            get_argument_key(file)
            for recipe in self._recipes.values()
            for file in list_file_sources(recipe)
        }
        self._layers: dict[str, Layer | None] = {}
        self._unmatched_items: list[LayerBase] = []
        self.items: dict[str, LayerBase] = {}
        # The bioclimatic variables of one resolver share their monthly normals.
        self._recipe_resolver = SourceResolver()
        resolver = SourceResolver()
        for layer_input in inputs:
            self._add_items(resolver, layer_input.source, layer_input.name)

    def check_unmatched_layers(self, baseline_names: Collection[str]) -> None:
        """Raise `InputError` for a layer that matches nothing, unless it is a known surplus.

        Surplus are the layers in `baseline_names`, the bioclimatic variables, and the further
        series of a file that has a match.
        """
        known_keys = {*BIOCLIM_FUNCTIONS, *map(normalize_variable_name, baseline_names)}
        used_files = {file for item in self.items.values() for file in item.files}
        for item in self._unmatched_items:
            is_surplus = self._normalize(item.variable.name) in known_keys or (
                isinstance(item, Cube) and not used_files.isdisjoint(item.files)
            )
            if not is_surplus or not self.items:
                name = item.variable.name
                raise InputError(
                    f'The layer "{name}" ({format_list(item.files, 1)}) matches no predictor. '
                    f"{format_suggestion(name, self._predictors)} Narrow the pattern, or name the "
                    f"layer, as in {format_option('scenarios', 'NAME=PATTERN')}."
                )

    def build_layers(self) -> dict[str, Layer]:
        """Return the replacement of each predictor that the scenario changes, by its name."""
        layers = {name: layer for name in self._predictors if (layer := self._build_layer(name))}
        if not self.items.keys().isdisjoint(BIOCLIM_FUNCTIONS):
            for name in self._predictors:
                if name not in layers and normalize_variable_name(name) in BIOCLIM_FUNCTIONS:
                    raise InputError(
                        f'It has bioclimatic variables, but no layer for "{name}". Add that layer.'
                    )
        return layers

    def _normalize(self, name: str) -> str:
        return normalize_variable_name(name, self._ignored_words)

    def _add_items(self, resolver: SourceResolver, source: Any, name: str | None) -> None:
        """Register the layers of a source under the first of their names that a predictor uses."""
        if name:
            item = resolver.open_item(source).with_variable(name=name)
            if (named_key := normalize_variable_name(name)) in self._keys:
                self._register_item(named_key, item)
            else:
                self._unmatched_items.append(item)
            return
        items = resolver.open_items(source)
        item_counts = Counter(item.files[0] for item in items)
        merged_paths = set()
        for item in items:
            path = item.files[0]
            keys = [
                normalize_variable_name(item.variable.name),
                self._normalize(item.variable.name),
            ]
            file_key = self._normalize(FileSource(path).stem)
            if (
                isinstance(item, RasterBand)
                and item_counts[path] == len(BIOCLIM_FUNCTIONS)
                and file_key.startswith("bio")
                and keys[1] not in BIOCLIM_FUNCTIONS
            ):
                item = item.with_variable(name=BIOCLIM_FUNCTIONS[item.band_number - 1])
                keys.append(item.variable.name)
            if key := next((key for key in keys if key in self._keys), None):
                self._register_item(key, item)
            elif file_key in self._keys and item_counts[path] == 1:
                self._register_item(file_key, item)
            elif file_key in self._keys and isinstance(item, RasterBand):
                if path not in merged_paths:  # the bands are time steps
                    merged_paths.add(path)
                    file = dataclasses.replace(source, path=path)
                    self._register_item(file_key, resolver.open_item(file))
            else:
                self._unmatched_items.append(item)

    def _register_item(self, key: str, item: LayerBase) -> None:
        if key in self.items:
            files = " and ".join(dict.fromkeys(self.items[key].files[:1] + item.files[:1]))
            raise InputError(
                f'Two layers are "{key}" ({files}). Narrow the pattern, or add a placeholder for '
                "the part of the path that differs."
            )
        self.items[key] = item

    def _build_layer(self, name: str) -> Layer | None:
        """Return the replacement of a predictor, or None if the scenario does not change it."""
        if name in self._layers:
            return self._layers[name]
        self._layers[name] = None  # a recipe may have an argument with the predictor's own name
        key = normalize_variable_name(name)
        item = self.items.get(key)
        baseline = self._stack.layers[name]
        recipe = self._recipes.get(name)
        if item and recipe and key in map(get_argument_key, list_file_sources(recipe)):
            # A static layer cannot be the argument where the baseline has a series.
            item = None if isinstance(item, Cube) or not _list_cubes(baseline) else item
        layer, reference = None, None
        if item:
            layer = convert_to_layer(item)
        elif recipe:
            layer, reference = self._derive_layer(name, recipe)
        if layer:
            layer = layer.with_variable(name=name, recipe=self._predictors[name].recipe)
            layer = correct_bias(layer, baseline, self._options.bias_correction, reference)
        self._layers[name] = layer
        return layer

    def _derive_layer(self, name: str, recipe: LayerSource) -> tuple[Layer | None, Layer | None]:
        """Evaluate a recipe for the scenario's period and, if the series has it, for its own."""
        arguments: dict[FileSource, LayerBase | None] = {}
        for file in list_file_sources(recipe):
            layer = self._build_layer(file.path) if file.path in self._predictors else None
            arguments[file] = layer or self.items.get(get_argument_key(file))
        if not any(arguments.values()):
            return None, None
        items = {
            get_argument_key(file): item or self._find_baseline_argument(name, file)
            for file, item in arguments.items()
        }
        resolver = self._recipe_resolver
        resolver.named_sources.update(items)
        source = map_file_sources(
            recipe, lambda file: FileSource(get_argument_key(file), (), file.conditions)
        )
        cubes = [cube for item in items.values() for cube in _list_cubes(item)]
        observed_dates = [cube.dates for cube in _list_cubes(self._stack.layers[name])]
        observed_years = [int(y) for d in observed_dates if not d.is_climatology for y in d.year]
        if observed_years:
            source = _add_default_periods(source, (min(observed_years), max(observed_years)))
        periods = _list_averaged_periods(source)
        if not cubes or not periods:
            return resolver.open_layer(source), None
        if any(cube.dates.is_climatology for cube in cubes):
            return resolver.open_layer(_replace_periods(source, None)), None
        first_year = max(int(cube.dates.year[0]) for cube in cubes)
        last_year = min(int(cube.dates.year[-1]) for cube in cubes)
        period = self._options.scenario_period
        if not period and last_year <= max([periods[0][-1], *observed_years]):
            return resolver.open_layer(source), None
        # A normal of the whole observed record would reach far back into the scenario.
        year_count = min(len(periods[0]), DEFAULT_PERIOD_LENGTH)
        period = period or IntegerRange(max(first_year, last_year - year_count + 1), last_year)
        log_info(f'Under a scenario, "{name}" is that of {period[0]}-{period[1]}.')
        has_reference = all(first_year <= p[0] and p[-1] <= last_year for p in periods)
        reference = resolver.open_layer(source) if has_reference else None
        return resolver.open_layer(_replace_periods(source, period)), reference

    def _find_baseline_argument(self, name: str, file: FileSource) -> Layer:
        """Return the baseline's layer for an argument that the scenario does not replace."""
        key = get_argument_key(file)
        # The innermost match is the argument before any conversion of its units or classes.
        candidates = [self._stack.layers.get(file.path), *_iter_inputs(self._stack.layers[name])]
        matches = [c for c in candidates if c and normalize_variable_name(c.variable.name) == key]
        if not matches or not isinstance(layer := matches[-1], Layer):
            raise InputError(
                f'"{name}" is derived as {self._recipes[name]}, but there is no layer for "{key}". '
                f"Add it to the scenario, with its name, as in {key}=SOURCE."
            )
        return layer


def get_argument_key(file: FileSource) -> str:
    """Return the normalized name of a recipe's argument: its variable, or else its file's stem."""
    if file.parts:
        selector = file.parts[-1]
        name = f"{file.stem}_{selector}" if selector.isdecimal() else selector
    else:
        # The dot of a layer name such as "wc2.1_10m_bio_1" does not start an extension.
        name = file.stem if file.suffix[1:].isalnum() and file.suffix[1].isalpha() else file.name
    return normalize_variable_name(name)


def _iter_inputs(item: Any) -> Iterator[LayerBase]:
    """Yield a layer, then the layers and cubes that it is computed from, depth first."""
    if isinstance(item, LayerBase):
        yield item
        if not isinstance(item, Cube | MosaicLayer):
            yield from _iter_inputs(vars(item))
    elif isinstance(item, list | tuple | dict):
        for element in item.values() if isinstance(item, dict) else item:
            yield from _iter_inputs(element)


def _list_cubes(item: LayerBase) -> list[Cube]:
    """Return the time series that `item` is, or is computed from."""
    return [cube for cube in _iter_inputs(item) if isinstance(cube, Cube)]


def _list_averaged_periods(source: LayerSource) -> list[range]:
    """Return the periods that a recipe averages over, apart from the baselines of anomalies."""
    if not isinstance(source, FunctionCall):
        return []
    arguments = source.arguments[:1] if source.function == "anomaly" else source.arguments
    periods = [period for argument in arguments for period in _list_averaged_periods(argument)]
    if source.function in _AVERAGING_FUNCTIONS:
        periods += filter(None, (parse_period(str(argument)) for argument in arguments))
    return periods


def _add_default_periods(source: LayerSource, period: tuple[int, int]) -> LayerSource:
    """Give `period` to each function that would otherwise average over its entire series."""
    if not isinstance(source, FunctionCall):
        return source
    arguments = tuple(_add_default_periods(argument, period) for argument in source.arguments)
    if source.function in ("normal", *BIOCLIM_FUNCTIONS) and not parse_period(str(arguments[-1])):
        arguments += (FileSource("{}-{}".format(*period)),)
    return dataclasses.replace(source, arguments=arguments)


def _replace_periods(source: LayerSource, period: tuple[int, int] | None) -> LayerSource:
    """Replace the periods of `_list_averaged_periods` with `period`, or remove them for None."""
    if not isinstance(source, FunctionCall):
        return source
    arguments: list[LayerSource] = []
    for index, argument in enumerate(source.arguments):
        if source.function == "anomaly" and index:
            arguments.append(argument)
        elif source.function not in _AVERAGING_FUNCTIONS or not parse_period(str(argument)):
            arguments.append(_replace_periods(argument, period))
        elif period:
            arguments.append(FileSource("{}-{}".format(*period)))
    return dataclasses.replace(source, arguments=tuple(arguments))
