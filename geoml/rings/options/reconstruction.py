"""Options of `geoml rings reconstruct`."""

from dataclasses import dataclass
from typing import Any

from geoml.config.base import option, reuse_option
from geoml.config.commands import FitOptions
from geoml.config.converters import (
    COLUMN,
    Boolean,
    Choice,
    Number,
)
from geoml.config.fold_spec import FoldSpec
from geoml.config.groups.inputs import MatchOptions, TrainingOptions
from geoml.config.groups.modeling import FoldOptions, ModelOptions
from geoml.config.groups.outputs import OutputOptions
from geoml.config.values.modeling import ModelChoices
from geoml.config.values.sizes import Length, LengthConverter
from geoml.errors import InputError, format_option
from geoml.rings.options.sites import SEASON, NetworkOptions


@dataclass(frozen=True, kw_only=True)
class ReconstructOptions(NetworkOptions, OutputOptions, MatchOptions):
    """What is reconstructed, and how."""

    target: str | None = option(None, COLUMN, "The climate's column or variable.", metavar="NAME")
    season: str | None = option(
        None,
        SEASON,
        "Of monthly or daily climate: jun-jul, psep-aug, or search for the best months.",
        metavar="A-B",
    )
    statistic: str | None = option(
        None,
        Choice("mean", "sum"),
        "mean or sum over the season. Default: sum for precipitation.",
        metavar="HOW",
    )
    units: str | None = reuse_option(TrainingOptions, "units")
    models: ModelChoices = reuse_option(
        FitOptions, "models", help="Default: linear,brnn,m5,bagged-m5,forest."
    )
    param: dict[str, Any] | None = reuse_option(
        ModelOptions, "param", help="A parameter, such as m5.pruned=false."
    )
    tune: bool = reuse_option(ModelOptions, "tune", default=True)
    scale_variance: bool = option(
        False, Boolean(), "Scale to the variance of the observations, which regression shrinks."
    )
    folds: FoldSpec | None = reuse_option(
        FoldOptions,
        "folds",
        default=None,
        help="Default: oldest:10%+kfold:10x10, and years:5 for a grid.",
    )
    level: float = reuse_option(
        FitOptions, "level", help="The fraction of years that an interval should cover."
    )
    min_eps: float = option(0.85, Number(0, 1), "Mark the years whose running EPS is lower.")
    reach: Length = option(
        "450km",
        LengthConverter(allow_degrees=False),
        "For a grid: use chronologies this near a cell.",
        metavar="SIZE",
    )

    @property
    def is_search(self) -> bool:
        """Whether the season is chosen from the data."""
        return (self.season or "").strip().lower() == "search"

    def reject_unused(self, case: str, *names: str) -> None:
        """Raise `InputError` if an option in `names` is set, since `case` would ignore it."""
        defaults = ReconstructOptions()
        for name in names:
            default, value = getattr(defaults, name), getattr(self, name)
            if value is not None if default is None else value != default:
                raise InputError(f"{format_option(name)} has no effect for {case}. Omit it.")
