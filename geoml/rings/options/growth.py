"""Options of `geoml rings growth`."""

import numbers
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geoml.config.base import get_option_specs, option, reuse_option
from geoml.config.commands import PredictOptions
from geoml.config.converters import (
    Choice,
    Converter,
    ListOf,
    Names,
    Number,
    Text,
    create_value_error,
    split_items,
)
from geoml.config.groups.ensembles import EnsembleOptions
from geoml.config.groups.inputs import MatchOptions, TrainingOptions
from geoml.config.groups.modeling import FoldOptions, ModelOptions
from geoml.config.groups.outputs import OutputOptions
from geoml.config.ranges import IntegerRange, RangeConverter
from geoml.config.values.modeling import ModelChoice
from geoml.config.values.paths import resolve_layers, serialize_layers
from geoml.config.values.patterns import SourcePattern
from geoml.errors import InputError, format_option
from geoml.rings.options.chronology import DetrendOptions
from geoml.rings.options.growth_indices import BasalAreaOptions
from geoml.rings.options.reading import ReadOptions
from geoml.rings.options.sites import SEASON, NetworkOptions


class _ClimateConverter(Converter):
    """Climate sources, which text separates with commas, or climate as xarray objects."""

    is_repeatable = True
    input_type = "Any"

    def parse(self, value: object, name: str, base_directory: str = "") -> object:
        if isinstance(value, numbers.Number):
            raise create_value_error(name, "climate files", value)
        if base_directory and isinstance(value, str | list | dict):  # from a run file
            return tuple(resolve_layers(value, base_directory)) or None
        if isinstance(value, list | tuple):
            return (
                tuple(
                    source
                    for item in value
                    for source in (split_items(item) if _is_source_list(item) else (item,))
                )
                or None
            )
        return (split_items(value) or None) if isinstance(value, str | os.PathLike) else value

    def serialize(self, value: Any, base_directory: str) -> object:
        return serialize_layers(value, base_directory)


def _is_source_list(item: object) -> bool:
    return isinstance(item, str) and not Path(item).exists()


@dataclass(frozen=True, kw_only=True)
class GrowthOptions(
    NetworkOptions, BasalAreaOptions, OutputOptions, MatchOptions, FoldOptions, ModelOptions
):
    """What the growth model is fitted to, and what is mapped."""

    target: str = option(
        "rwi",
        Choice("rwi", "bai"),
        "rwi, the ring-width index, or bai, the basal area increment.",
        metavar="WHAT",
    )
    reference_diameter: float | None = option(
        None,
        Number(0, closed="neither"),
        "For bai: the stem diameter in cm that is mapped. Default: the median.",
        metavar="CM",
    )
    model: ModelChoice = reuse_option(
        ModelOptions,
        "model",
        default=None,
        help="The method, such as linear, forest, vslite, or hybrid for the weighted mean of the "
        "last two. Default: hybrid with temperature and precipitation, otherwise forest.",
    )
    growing_season: str | None = option(
        None,
        SEASON,
        "Months that VS-Lite sums growth over. Default: psep-aug, or pmar-feb in the south.",
        metavar="A-B",
    )
    seasons: Names = option(
        (),
        ListOf(SEASON),
        "Default: the previous autumn to the summer, and their total of rain.",
        metavar="A-B,C-D",
    )
    baseline: IntegerRange | None = option(
        None, RangeConverter(), "Years of the climate's normals. Default: all.", metavar="A-B"
    )
    columns: Names = reuse_option(
        TrainingOptions, "columns", help="Predictors from the table of sites."
    )
    species: str | None = option(
        None,
        Text("the name of a species"),
        "Use the sites' species as a predictor, and map this one.",
        metavar="NAME",
    )
    periods: tuple[IntegerRange, ...] = option(
        (),
        ListOf(RangeConverter()),
        "Means to map. Change is from the first. Default: early and late.",
        metavar="A-B,C-D",
    )
    scenario: Any = option(
        None, _ClimateConverter(), "Also map this other climate.", metavar="FILE,FILE"
    )
    scenarios: tuple[SourcePattern, ...] = reuse_option(EnsembleOptions, "scenarios")
    scenario_period: IntegerRange | None = reuse_option(EnsembleOptions, "scenario_period")
    bias_correction: str = reuse_option(EnsembleOptions, "bias_correction")
    applicability: bool = reuse_option(
        PredictOptions,
        "applicability",
        default=True,
        help="Map where each year is like the training years.",
    )
    interval: bool = reuse_option(
        PredictOptions, "interval", help="Also map each year's prediction interval."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("reference_diameter", "diameters", "pith_distances"):
            if self.target != "bai" and getattr(self, name) is not None:
                raise InputError(
                    f"{format_option(name)} is used only by {format_option('target', 'bai')}. "
                    "Add that, or omit it."
                )
        for name, spec in get_option_specs(DetrendOptions).items():
            is_index_option = name not in (*get_option_specs(ReadOptions), "min_length")
            if self.target == "bai" and is_index_option and getattr(self, name) != spec.default:
                raise InputError(
                    f"{format_option(name)} applies to an index, and not to "
                    f"{format_option('target', 'bai')}. Omit it."
                )
