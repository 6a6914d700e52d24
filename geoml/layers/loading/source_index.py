"""Lookup of predictors, and of the files in their recipes, among the inputs of a prediction."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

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
from geoml.core.variables import Predictor, Variable
from geoml.errors import InputError, format_list
from geoml.io.discovery import (
    LayerInput,
    expand_file_source,
    is_directory_or_glob,
    parse_layer_inputs,
)
from geoml.io.vector import is_vector_file
from geoml.layers.base import ConstantLayer, LayerBase
from geoml.layers.cube import Cube
from geoml.layers.derived.expressions import format_expression
from geoml.layers.loading.resolver import SourceResolver
from geoml.layers.loading.stack_builder import check_unique_names
from geoml.layers.loading.variable_names import normalize_variable_name
from geoml.layers.stack import LayerInputs
from geoml.utils.messages import log_info, log_warning


class _IndexEntry(NamedTuple):
    """An available layer: its name, its input, and its index among the items of that input."""

    name: str
    layer_input: LayerInput
    item_index: int = 0


class SourceIndex:
    """An index of the supplied layers by name.

    Rasters are opened immediately, to read their names. Other sources are opened on demand.
    """

    def __init__(self, layers: LayerInputs, predictors: Sequence[Predictor]) -> None:
        self._named_sources: dict[str, Any] = {}
        self._resolver = SourceResolver(self._named_sources)
        self._inputs: list[LayerInput] = []
        self._entries: list[_IndexEntry] = []
        classes_by_name = {
            predictor.name.casefold(): predictor.classes
            for predictor in predictors
            if predictor.kind == "class"
        }
        for layer_input in parse_layer_inputs(layers):
            classes = classes_by_name.get((layer_input.name or "").casefold(), ())
            self._add_input(_resolve_class_constant(layer_input, classes))

    def find_layer(self, predictor: Predictor) -> LayerBase | None:
        """Return a predictor's layer, as supplied or rebuilt from its recipe, or None."""
        entry = self._find_by_name(predictor.name)
        recipe = parse_source(predictor.recipe) if predictor.recipe else None
        if entry and not (recipe and self._is_recipe_argument(entry, recipe)):
            item = self._open_entry(entry)
            if (
                recipe
                and item.variable.recipe
                and _get_recipe_signature(item.variable.recipe)
                != _get_recipe_signature(str(recipe))
            ):
                log_warning(
                    f'"{predictor.name}" is {item.variable.recipe}, but was fitted as {recipe}.'
                )
            return item
        if recipe is None:
            return None
        files = list_file_sources(recipe)
        is_only_file = len(files) == 1
        explicit_input = entry.layer_input if entry and is_only_file else None
        variables = [file.parts[-1:] for file in files]
        replacements = {
            file: self._find_replacement(
                file, explicit_input, variables.count(file.parts[-1:]) == 1
            )
            for file in files
        }
        if None in replacements.values():
            return None
        source = map_file_sources(recipe, lambda file: replacements[file] or file)
        if format_expression(source) != str(recipe):
            log_info(f'"{predictor.name}" is made as {source}.')
        return self._resolver.open_item(source).with_variable(recipe=predictor.recipe)

    def create_missing_layers_error(self, predictors: Sequence[Predictor]) -> InputError:
        """Return the error that lists the missing `predictors` and shows how to supply one."""
        descriptions = [
            f'"{predictor.name}"'
            + (f" (derived as {predictor.recipe})" if predictor.recipe else "")
            for predictor in predictors
        ]
        first = predictors[0]
        example = f"{first.name}=FILE, or {first.name}=VALUE for a constant"
        if first.recipe:
            stem = list_file_sources(parse_source(first.recipe))[0].stem
            example = f"{stem}=FILE, or in full as {first.name}=SOURCE"
        available_names = format_list(entry.name for entry in self._entries) or "none"
        return InputError(
            f"The model needs {format_list(descriptions)}. The available layers are: "
            f"{available_names}. Layers are matched by name; pass one as {example}."
        )

    def _add_input(self, layer_input: LayerInput) -> None:
        """Register an input and the names of its layers."""
        source = layer_input.source
        self._inputs.append(layer_input)
        if isinstance(source, FileSource) and is_directory_or_glob(source):
            files = expand_file_source(source)
            vector_files = [file for file in files if is_vector_file(file)]
            if not layer_input.name:
                self._inputs += [LayerInput(None, file) for file in vector_files]
            if len(vector_files) == len(files):
                return
        if isinstance(source, FunctionCall) or self._resolver.is_vector(source):
            name = layer_input.name or (source.stem if isinstance(source, FileSource) else None)
            name = name or self._resolver.open_item(source).variable.name
            self._entries.append(_IndexEntry(name, layer_input))
            if not isinstance(source, FileSource):
                self._named_sources[name] = source
            return
        for item_index, item in enumerate(self._resolver.open_items(source, layer_input.name)):
            self._entries.append(_IndexEntry(item.variable.name, layer_input, item_index))
            self._named_sources[item.variable.name] = item

    def _open_entry(self, entry: _IndexEntry) -> LayerBase:
        """Open the layer or cube of an entry."""
        items = self._resolver.open_items(entry.layer_input.source, entry.layer_input.name)
        return items[entry.item_index]

    def _find_by_name(self, name: str) -> _IndexEntry | None:
        """Return the entry that matches `name`, ignoring case and the spelling of bio1, or None.

        An explicit ``name=SOURCE`` takes precedence over a name read from the file.
        """
        matches = [entry for entry in self._entries if entry.name.casefold() == name.casefold()]
        matches = [entry for entry in matches if entry.layer_input.name] or matches
        if len(matches) > 1:
            check_unique_names([self._open_entry(entry) for entry in matches])
        return matches[0] if matches else self._find_by_spelling(name)

    def _find_by_spelling(self, name: str) -> _IndexEntry | None:
        """Return the only entry that is the bioclimatic variable `name`, in any spelling."""
        if (key := normalize_variable_name(name)) not in BIOCLIM_FUNCTIONS:
            return None
        matches = [entry for entry in self._entries if normalize_variable_name(entry.name) == key]
        return matches[0] if len(matches) == 1 else None

    def _is_recipe_argument(self, entry: _IndexEntry, recipe: LayerSource) -> bool:
        """Return whether an entry with a predictor's name is its recipe's input, not its result."""
        source = entry.layer_input.source
        if isinstance(source, FunctionCall):
            return False
        if self._resolver.is_vector(source):
            has_selection = isinstance(source, FileSource) and bool(source.parts)
            return isinstance(recipe, FunctionCall) or not has_selection
        item = self._open_entry(entry)
        return isinstance(item, Cube) and not item.dates.has_one_step_per_year

    def _find_replacement(
        self, file: FileSource, explicit_input: LayerInput | None, is_variable_unique: bool
    ) -> FileSource | None:
        """Return the supplied source that replaces a file of a recipe, or None."""
        aliases = file.stem.casefold(), file.path.casefold()
        candidates = (
            [explicit_input] if explicit_input else self._find_inputs(file, is_variable_unique)
        )
        if not candidates:
            name = next((name for name in self._named_sources if name.casefold() in aliases), None)
            if not name and not file.parts and (entry := self._find_by_spelling(file.path)):
                name = entry.name
            return dataclasses.replace(file, path=name) if name else None
        if len({str(candidate.source) for candidate in candidates}) > 1:
            sources = format_list(candidate.source for candidate in candidates)
            raise InputError(
                f"{file} could be any of {sources}. Select one, as in {file.stem}=SOURCE."
            )
        candidate = candidates[0]
        if isinstance(candidate.source, FileSource):
            return self._merge_selection(candidate.source, file)
        # An object in memory is referred to by its name.
        name = next(entry.name for entry in self._entries if entry.layer_input is candidate)
        if not candidate.name and file.parts and file.parts[-1] in self._named_sources:
            name = file.parts[-1]
        return dataclasses.replace(file, path=name)

    def _find_inputs(self, file: FileSource, is_variable_unique: bool) -> list[LayerInput]:
        """Return the inputs that match a file by name, else by file name, else by variable."""
        stem = file.stem.casefold()
        name_matches = [
            layer_input
            for layer_input in self._inputs
            if (layer_input.name or "").casefold() in (stem, file.path.casefold())
        ]
        stem_matches = [
            layer_input
            for layer_input in self._inputs
            if isinstance(layer_input.source, FileSource)
            and layer_input.source.stem.casefold() == stem
        ]
        suffix_matches = [match for match in stem_matches if match.source.suffix == file.suffix]
        matches = name_matches or suffix_matches or stem_matches
        if not matches and file.parts and is_variable_unique:
            # For instance, the variable "tmp" in the file of another climate.
            variable_name = file.parts[-1].casefold()
            return [
                entry.layer_input
                for entry in self._entries
                if entry.name.casefold() == variable_name
            ]
        return matches

    def _merge_selection(self, file: FileSource, recipe_file: FileSource) -> FileSource:
        """Complete a supplied file with the recipe's field, variable and conditions."""
        explicit_keys = {condition.key for condition in file.conditions}
        conditions = file.conditions + tuple(
            condition for condition in recipe_file.conditions if condition.key not in explicit_keys
        )
        parts = file.parts or recipe_file.parts
        if self._resolver.is_vector(file):
            if 0 < len(file.parts) < len(recipe_file.parts):
                # The input selects the vector layer, and the recipe selects the field.
                parts = (*file.parts[:1], *recipe_file.parts[1:])
        elif (
            not file.parts
            and not recipe_file.conditions
            and len(items := self._resolver.open_items(file)) == 1
        ):
            name = items[0].variable.name.casefold()
            if parts and parts[-1].casefold() != name:
                log_warning(f'{file} has no "{parts[-1]}", so its only layer, "{name}", is used.')
            parts = ()
        return FileSource(file.path, parts, conditions)


def _resolve_class_constant(layer_input: LayerInput, classes: Sequence[str]) -> LayerInput:
    """Interpret ``soil=loam`` as a constant layer if ``loam`` is one of `classes`."""
    source = layer_input.source
    text = source.path.casefold() if isinstance(source, FileSource) else None
    for label in classes:
        if label.casefold() == text:
            variable = Variable("", "class", labels={0: label})
            return LayerInput(layer_input.name, ConstantLayer(variable, 0))
    return layer_input


def _get_recipe_signature(recipe: str) -> str:
    """Return a recipe without its files and periods, which may differ at prediction."""

    def format_signature(source: LayerSource) -> str:
        if isinstance(source, FileSource):
            return "" if parse_period(source.path) else source.path.lower()
        return f"{source.function}({''.join(map(format_signature, source.arguments))})"

    return format_signature(map_file_sources(parse_source(recipe), lambda file: FileSource("")))
