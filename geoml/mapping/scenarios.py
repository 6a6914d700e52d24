"""Scenarios: the same model applied to a stack in which some layers are replaced."""

from collections.abc import Mapping, Sequence
from functools import partial

from geoml.config.groups.ensembles import EnsembleOptions
from geoml.config.groups.inputs import MatchOptions, SourceValue
from geoml.config.ranges import IntegerRange
from geoml.config.source_syntax import list_file_sources, parse_source
from geoml.core.band import DEFAULT_SCENARIO
from geoml.core.variables import Predictor
from geoml.errors import InputError, format_option, format_suggestion
from geoml.io.discovery import parse_layer_inputs
from geoml.layers.base import Layer
from geoml.layers.derived.bias_correction import correct_bias
from geoml.layers.loading.matching import match_predictors
from geoml.layers.loading.replacements import ReplacementBuilder, get_argument_key
from geoml.layers.loading.variable_names import normalize_variable_name
from geoml.layers.stack import LayerInputs, Stack

Scenarios = Mapping[str, Mapping[str, str]]
"""For each scenario name, the name of the stack layer that replaces each changed predictor."""


def add_scenario_layers(
    stack: Stack,
    predictors: Sequence[Predictor],
    sources: Mapping[str, SourceValue] | None,
    trust: Sequence[str] = (),
    bias_correction: str = "auto",
    period: IntegerRange | None = None,
) -> tuple[Stack, Scenarios]:
    """Add the layers of a scenario to a stack.

    A predictor that is derived from a replaced one, as slope is from altitude, is derived again.

    Parameters
    ----------
    stack : Stack
        A stack that is matched to `predictors`.
    predictors : sequence of Predictor
        The model's predictors.
    sources : mapping or None
        The replacement source by the name of a predictor, or of a series that one is derived from.
    trust : sequence of str
        The predictors whose replacements are not checked against the samples.
    bias_correction : {"auto", "delta", "none"}
        The treatment of a time series; see `correct_bias`.
    period : IntegerRange, optional
        The years of the normals that are derived from a replaced series.

    Returns
    -------
    stack : Stack
        The stack with the replacement layers appended.
    scenarios : Scenarios
        The replacements under `DEFAULT_SCENARIO`, or an empty mapping if there are none.

    Raises
    ------
    InputError
        If `sources` has a name that is neither a predictor nor the input of one.
    """
    if not sources:
        return stack, {}
    predictor_names = [predictor.name for predictor in predictors]
    arguments = {
        p.name: list_file_sources(parse_source(p.recipe)) if p.recipe else [] for p in predictors
    }
    argument_keys = {get_argument_key(file) for files in arguments.values() for file in files}
    for name in sources:
        if name not in predictor_names and normalize_variable_name(name) not in argument_keys:
            raise InputError(
                f'{format_option("scenario")} replaces "{name}", which is not a predictor. '
                f"{format_suggestion(name, predictor_names)} Write it as NAME=SOURCE."
            )
    layers = {}

    def match_layer(predictor: Predictor, inputs: LayerInputs, method: str) -> Layer:
        options = MatchOptions(like=stack.grid, trust=tuple(set(trust) & {predictor.name}))
        correct = partial(correct_bias, observed=stack.layers[predictor.name], method=method)
        matched = match_predictors([predictor], inputs, options, adjust_layer=correct)
        return matched.layers[predictor.name]

    for predictor in predictors:
        input_names = [file.path for file in arguments[predictor.name]]
        if predictor.name in sources:
            input_names = [predictor.name]
        if input_names and all(name in sources and name in predictor_names for name in input_names):
            inputs = {name: sources[name] for name in input_names}
            layers[predictor.name] = match_layer(predictor, inputs, bias_correction)
    # The other derived predictors mix replaced and unchanged layers, or summarize a series.
    remaining = [p for p in predictors if p.name not in layers]
    files = [file for predictor in remaining for file in arguments[predictor.name]]
    keys, paths = set(map(get_argument_key, files)), {file.path for file in files}
    # A derived predictor can have the name of the series that it summarizes.
    argument_sources = {
        name: source
        for name, source in {**layers, **sources}.items()
        if name in paths or (normalize_variable_name(name) in keys and not arguments.get(name))
    }
    if argument_sources:
        options = EnsembleOptions(bias_correction=bias_correction, scenario_period=period)
        builder = ReplacementBuilder(
            parse_layer_inputs(argument_sources), remaining, stack, options
        )
        for name, layer in builder.build_layers().items():
            layers[name] = match_layer(predictors[predictor_names.index(name)], [layer], "none")
    replacements = {n: f"{n} ({DEFAULT_SCENARIO})" for n in predictor_names if n in layers}
    renamed_layers = [layers[old].with_variable(name=new) for old, new in replacements.items()]
    return stack.with_layers(*renamed_layers), {DEFAULT_SCENARIO: replacements}
