"""Opening and parsing of the arguments of layer functions."""

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Protocol, TypeVar

from geoml.config.source_syntax import LayerSource, parse_period
from geoml.config.values.sizes import parse_length
from geoml.core.geodesy import compute_cell_size
from geoml.core.grid import Grid
from geoml.errors import InputError
from geoml.layers.base import Layer, LayerBase
from geoml.layers.cube import Cube

if TYPE_CHECKING:
    import geopandas as gpd

_Shared = TypeVar("_Shared")


class Resolver(Protocol):
    """Opens the arguments of a layer function. `SourceResolver` implements it."""

    def open_item(self, source: LayerSource) -> LayerBase: ...
    def open_layer(self, source: LayerSource) -> Layer: ...
    def open_cube(self, source: LayerSource) -> Cube: ...
    def get_or_create(self, key: Hashable, create: Callable[[], _Shared]) -> _Shared: ...
    def is_vector(self, source: LayerSource) -> bool: ...
    def open_attribute(self, source: LayerSource, *, use_nearest: bool = False) -> Layer: ...
    def open_features(
        self, source: LayerSource
    ) -> tuple["gpd.GeoDataFrame", tuple[str, ...], tuple[str, ...]]: ...


def open_numeric_layer(resolver: Resolver, source: LayerSource) -> Layer:
    """Open a layer, and raise `InputError` if it is categorical."""
    layer = resolver.open_layer(source)
    if layer.variable.kind == "class":
        raise InputError(
            f"{source} must be numeric, but is categorical. For the fraction of a class within a "
            f'radius, write "cover({source}[class=NAME],500)".'
        )
    return layer


def parse_radius(argument: LayerSource) -> float:
    """Parse a radius, in meters."""
    return parse_length(str(argument), "A radius", allow_degrees=False).value


def parse_period_argument(argument: LayerSource) -> range:
    """Parse a range of years, and raise `InputError` if it is malformed."""
    if not (period := parse_period(str(argument))):
        raise InputError(f'"{argument}" is not a period. Write it like 1981-2010.')
    return period


def select_finest_grid(grids: Iterable[Grid]) -> Grid:
    """Return the first of the grids whose cells have the smallest area on the ground."""
    distinct_grids = list(dict.fromkeys(grids))
    if len(distinct_grids) == 1:
        return distinct_grids[0]
    areas = [width * height for width, height in map(compute_cell_size, distinct_grids)]
    # The tolerance keeps the choice among grids of one resolution independent of their extents.
    return next(
        g for g, area in zip(distinct_grids, areas, strict=True) if area < 1.05 * min(areas)
    )
