"""One stack that holds the baseline's layers and those of every member."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from geoml.config.commands import MapOptions, PredictOptions
from geoml.config.groups.inputs import MatchOptions
from geoml.config.ranges import IntegerRange
from geoml.core.variables import Predictor
from geoml.errors import InputError, format_list, format_option
from geoml.layers.backends.raster import RasterBand
from geoml.layers.base import Layer
from geoml.layers.derived.seasonal import LaggedLayer
from geoml.layers.loading.matching import match_predictors
from geoml.layers.loading.replacements import DEFAULT_PERIOD_LENGTH, ReplacementBuilder
from geoml.layers.stack import Stack
from geoml.mapping.ensembles.members import Member, find_members
from geoml.utils.messages import log_info

# Each may also hold a temporary file, which counts against the reader's reserved descriptors.
_MAX_OPEN_FILE_COUNT = 96

MemberLayers = Mapping[Member, Mapping[str, Layer]]
"""For each member, the replacement of each changed predictor."""


@dataclass(frozen=True, kw_only=True)
class StackedMember:
    """The location of a member's layers in a stack.

    Attributes
    ----------
    group, name : str
    layer_names : mapping of str to str
        The stack layer that replaces each changed predictor.
    years : tuple of int or None
        The years of the stack to average over, or None if every layer is static.
    """

    group: str
    name: str
    layer_names: Mapping[str, str]
    years: tuple[int, ...] | None


def build_member_layers(
    stack: Stack,
    predictors: Sequence[Predictor],
    options: MapOptions | PredictOptions,
    baseline_names: Collection[str] = (),
) -> MemberLayers:
    """Open the members of ``options.scenarios``, and check their layers against the predictors.

    Parameters
    ----------
    stack : Stack
        The baseline, matched to `predictors`.
    predictors : sequence of Predictor
    options : MapOptions or PredictOptions
    baseline_names : collection of str
        The names of further baseline layers. A member's layer of such a name is ignored.

    Returns
    -------
    MemberLayers
        The argument of `match_member_layers`.

    Raises
    ------
    InputError
        If a member or one of its layers is missing, or a layer matches no predictor or differs
        from it in kind, units or scale.
    """
    member_layers = {}
    open_files: set[str] = set()
    for member in find_members(options.scenarios):
        with member.label_errors():
            builder = ReplacementBuilder(
                member.inputs, predictors, stack, options, member.placeholder_values
            )
            builder.check_unmatched_layers(baseline_names)
            for item in builder.items.values():
                if isinstance(item, RasterBand):
                    if len(open_files) < _MAX_OPEN_FILE_COUNT:
                        open_files.add(item.raster.name)
                    elif item.raster.name not in open_files:
                        item.raster.keep_open = False
            member_layers[member] = builder.build_layers()
    match_member_layers(member_layers, stack, predictors, options, check_scales=True)
    _check_same_predictors(member_layers, predictors)
    return member_layers


def match_member_layers(
    member_layers: MemberLayers,
    stack: Stack,
    predictors: Sequence[Predictor],
    options: MapOptions | PredictOptions,
    *,
    check_scales: bool = False,
) -> MemberLayers:
    """Convert the result of `build_member_layers` to the units and classes of `predictors`."""
    matched_layers = dict(member_layers)
    for member, layers in member_layers.items():
        if layers:
            with member.label_errors():
                matched_layers[member] = match_predictors(
                    [predictor for predictor in predictors if predictor.name in layers],
                    Stack(stack.grid, layers.values()),
                    MatchOptions(trust=options.trust),
                    check_scales=check_scales,
                ).layers
    return matched_layers


def _check_same_predictors(member_layers: MemberLayers, predictors: Sequence[Predictor]) -> None:
    """Raise `InputError` unless all members replace the same predictors, and log which."""
    replaced_names = {name: member for member, layers in member_layers.items() for name in layers}
    for member, layers in member_layers.items():
        for name, other in replaced_names.items():
            if name not in layers:
                raise InputError(
                    f'Member "{member.name}" of scenario "{member.group}" has no layer for '
                    f'"{name}", which "{other.name}" of "{other.group}" has. Add it to '
                    f"{member.inputs[0].source.path}."
                )
    if replaced_names:
        unchanged_names = [p.name for p in predictors if p.name not in replaced_names]
        unchanged = f" Unchanged: {format_list(unchanged_names, 30)}." if unchanged_names else ""
        log_info(f"The scenarios replace {format_list(replaced_names, 30)}.{unchanged}")


def stack_members(
    stack: Stack,
    member_layers: MemberLayers,
    predictor_names: Sequence[str],
    mapped_years: tuple[int, ...] | None,
    period: IntegerRange | None,
) -> tuple[Stack, tuple[StackedMember, ...]]:
    """Append the layers of all members to the baseline's stack.

    The yearly layers of a stack must overlap, so those of a member are lagged to end with the
    baseline.

    Parameters
    ----------
    stack : Stack
    member_layers : MemberLayers
    predictor_names : sequence of str
    mapped_years : tuple of int or None
        The baseline's years that the members are compared with.
    period : IntegerRange or None
        The years to average a time series over. The default is its last 30 years, or
        `mapped_years` if it ends no later than the baseline.

    Returns
    -------
    stack : Stack
    members : tuple of StackedMember

    Raises
    ------
    InputError
        If a yearly layer lacks a year of the period.
    """
    new_layers = []
    members = []
    last_year = stack.years[-1] if stack.years else 0
    for index, (member, replacements) in enumerate(member_layers.items()):
        layers = dict(replacements)
        years = mapped_years
        if series_years := Stack(stack.grid, layers.values()).years:
            if period:
                years = tuple(range(period[0], period[1] + 1))
            elif not years or series_years[-1] > last_year:
                years = series_years[-DEFAULT_PERIOD_LENGTH:]
            log_info(f'Scenario "{member.group}" is the mean of {years[0]}-{years[-1]}.')
            lag = last_year - years[-1]
            for name in predictor_names:
                layer = layers.get(name, stack.layers[name])
                if layer.years:
                    with member.label_errors():
                        _check_years(name, layer.years, years)
                    layers[name] = LaggedLayer(layer, lag)
            years = tuple(year + lag for year in years)
        names = {name: f"{name} (member {index + 1})" for name in layers}
        new_layers += [layer.with_variable(name=names[name]) for name, layer in layers.items()]
        members.append(
            StackedMember(group=member.group, name=member.name, layer_names=names, years=years)
        )
    return stack.with_layers(*new_layers), tuple(members)


def _check_years(name: str, available_years: Sequence[int], years: Sequence[int]) -> None:
    """Raise `InputError` unless the layer `name` has all of `years`."""
    if not set(years) <= set(available_years):
        raise InputError(
            f'"{name}" has the years {available_years[0]}-{available_years[-1]}, but the scenario '
            f"needs all of {years[0]}-{years[-1]}. Supply those years, or change "
            f"{format_option('scenario_period')}."
        )
