"""The fields of a model from which samples can be recovered, and their substitutes.

A field is per sample if it declares ``field(metadata={"per_sample": True})`` or is listed in
`PER_SAMPLE_FIELDS`. Its value is stored in the model's companion file.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from numpy.typing import NDArray

from geoml.errors import InputError, format_option
from geoml.fitted.functions.base import FittedFunction
from geoml.utils.filesystem import PathLike
from geoml.utils.ownership import PRIVATE_SAMPLES_SUFFIX


def round_quantiles(quantiles: Sequence[float]) -> tuple[float, ...]:
    """Round ascending quantiles, since one exact value of a layer can identify a cell.

    Each step is a power of ten of at most a fifth of the distance to the nearest distinct
    quantile. The minimum is rounded down and the maximum up, so the range still has every sample.
    """
    rounded = []
    for value in quantiles:
        gap = min((abs(other - value) for other in quantiles if other != value), default=0)
        if gap and math.isfinite(gap):
            decimals = -math.floor(math.log10(gap / 5))
            nearest, step = round(value, decimals), 10.0**-decimals
            if value == quantiles[0] and nearest > value:
                nearest = round(nearest - step, decimals)
            elif value == quantiles[-1] and nearest < value:
                nearest = round(nearest + step, decimals)
            value = nearest
        rounded.append(value)
    return tuple(rounded)


PER_SAMPLE_FIELDS = {
    "nearest": ("leaves",),
    "kriging": ("points", "residuals", "noise"),
    "predictor": ("quantiles",),
}
"""The stored keys of per-sample fields, by type tag."""

PUBLIC_SUBSTITUTES: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("predictor", "quantiles"): round_quantiles
}
"""By type tag and stored key, computes the value that is used without the companion file."""


def is_per_sample_field(type_tag: str, key: str, field: "dataclasses.Field[Any]") -> bool:
    """Return whether `field`, which is stored as `key` of `type_tag`, is per sample."""
    return field.metadata.get("per_sample", False) or key in PER_SAMPLE_FIELDS.get(type_tag, ())


@dataclass(frozen=True, eq=False)
class MissingSamples(FittedFunction):
    """The placeholder of a function whose per-sample fields are in an absent companion file.

    Any use of it raises `InputError`.

    Attributes
    ----------
    companion_path : str
        The path at which the companion file was expected.
    is_applicability : bool
        Whether the function is the dissimilarity index, and not a spatial term.
    """

    companion_path: str
    is_applicability: bool

    def raise_error(self) -> NoReturn:
        """Raise `InputError` with the cause and the remedy."""
        if self.is_applicability:
            user = "The area of applicability"
            options = f"{format_option('applicability')} and {format_option('scenario')}"
            alternative = f"or omit {options}"
        else:
            user = "The model's spatial term"
            alternative = f"or omit the term with {format_option('krige', 'no')}"
        raise InputError(
            f"{user} needs the samples, which are in the companion file {self.companion_path}, "
            f"and that file is missing. Copy it beside the model, fit again, {alternative}."
        )

    def __call__(self, values: NDArray) -> NDArray:
        self.raise_error()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.raise_error()


def get_companion_path(path: PathLike) -> Path:
    """Return the path of the file with the private samples of the model or map at `path`."""
    return Path(path).with_name(Path(path).name + PRIVATE_SAMPLES_SUFFIX)
