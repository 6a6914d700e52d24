"""The climate predictors of a growth model: seasonal anomalies and long-term normals."""

from collections.abc import Mapping, Sequence

from geoml.errors import InputError, format_list
from geoml.layers.base import Layer
from geoml.layers.derived.seasonal import AnomalyLayer, ClimateNormalLayer, LaggedLayer
from geoml.rings.climate.growth_year import GrowthYear
from geoml.rings.climate.series import GriddedClimateVariable
from geoml.utils.messages import log_info

Period = tuple[int, int]
"""A first and a last year, inclusive."""

DEFAULT_SEASONS = {
    False: ("psep-pnov", "dec-feb", "mar-may", "jun-aug"),
    True: ("pmar-pmay", "jun-aug", "sep-nov", "dec-feb"),
}
"""The previous autumn, the winter, the spring and the summer, keyed by `is_southern`."""

WATER_YEAR = {False: "psep-aug", True: "pmar-feb"}
"""The union of `DEFAULT_SEASONS`. Soil stores water, so precipitation is also summed over it."""

MEAN_TEMPERATURE_NAMES = ("tmp", "tas", "tg", "tavg", "tmean", "t2m", "temp", "temperature")
MIN_TEMPERATURE_NAMES = ("tmn", "tasmin", "tn", "tmin")
MAX_TEMPERATURE_NAMES = ("tmx", "tasmax", "tx", "tmax")


def drop_redundant_temperatures(
    grids: Sequence[GriddedClimateVariable],
) -> list[GriddedClimateVariable]:
    """Drop minimum and maximum temperatures if the mean is present, unless explicitly selected.

    They are nearly collinear, and a few dozen years cannot support three copies of each season.
    """
    if not any(grid.name.lower() in MEAN_TEMPERATURE_NAMES for grid in grids):
        return list(grids)
    redundant_names = [
        grid.name
        for grid in grids
        if grid.name.lower() in MIN_TEMPERATURE_NAMES + MAX_TEMPERATURE_NAMES
        and not grid.is_explicit
    ]
    if redundant_names:
        log_info(
            f"{format_list(redundant_names)} follow the mean, so are used only if named, as in "
            f"FILE:{redundant_names[0]}."
        )
    return [grid for grid in grids if grid.name not in redundant_names]


def build_seasonal_layers(
    grids: Sequence[GriddedClimateVariable],
    seasons: Sequence[str],
    is_southern: bool,
    statistic: str | None = None,
) -> dict[str, Layer]:
    """Build a yearly layer for each variable and season.

    Parameters
    ----------
    grids : sequence of GriddedClimateVariable
    seasons : sequence of str
        If empty, `DEFAULT_SEASONS`, and for precipitation also `WATER_YEAR`.
    is_southern : bool
        Whether the growth year starts in July.
    statistic : {"mean", "sum"}, optional
        By default, that of each variable.

    Returns
    -------
    dict of str to Layer
        Named like "tmp_jun_aug", and labeled by the year in which the growth year ends.
    """
    end_year_offset = 1 if is_southern else 0  # from the ring year
    layers = {}
    for grid in grids:
        growth_year = GrowthYear(is_southern, grid.is_daily)
        default_seasons = list(DEFAULT_SEASONS[is_southern])
        if (statistic or grid.statistic) == "sum":
            default_seasons.append(WATER_YEAR[is_southern])
        for season in seasons or default_seasons:
            window = growth_year.parse_window(season)
            calendar_season, year_offset = growth_year.to_calendar_season(window)
            layer = grid.build_seasonal_layer(calendar_season, statistic)
            if lag := end_year_offset - year_offset:
                expression = f"previous({layer.variable.recipe},{lag})"
                layer = LaggedLayer(layer, lag).with_variable(recipe=expression)
            layers[f"{grid.name}_{season.lower().replace('-', '_')}"] = layer
    return layers


def get_common_years(layers: Mapping[str, Layer]) -> list[int]:
    """Return the years that all `layers` have, or raise `InputError` if there is none."""
    years = sorted(set.intersection(*(set(layer.years or ()) for layer in layers.values())))
    if not years:
        raise InputError("No year has every season of every climate variable. Use longer records.")
    return years


def build_anomaly_layers(
    layers: Mapping[str, Layer], reference_layers: Mapping[str, Layer], baseline: Period
) -> dict[str, Layer]:
    """Subtract from each layer the `baseline` mean of the same name in `reference_layers`.

    A ring-width index has a mean of 1 at every site, so it responds to anomalies, not to levels.
    """
    first, last = baseline
    return {
        name: AnomalyLayer(
            layer, ClimateNormalLayer(reference_layers[name], range(first, last + 1))
        ).with_variable(recipe=f"anomaly({layer.variable.recipe},{first}-{last})")
        for name, layer in layers.items()
    }


def build_normal_layers(
    grids: Sequence[GriddedClimateVariable], baseline: Period
) -> dict[str, Layer]:
    """Build the annual normal of each variable, which distinguishes dry or cold sites."""
    layers: dict[str, Layer] = {}
    for grid in grids:
        annual_layer = grid.build_seasonal_layer("jan-dec")
        years = [year for year in annual_layer.years or () if baseline[0] <= year <= baseline[1]]
        if years:
            expression = f"normal({annual_layer.variable.recipe},{years[0]}-{years[-1]})"
            normal = ClimateNormalLayer(annual_layer, range(years[0], years[-1] + 1))
            layers[f"{grid.name}_normal"] = normal.with_variable(recipe=expression)
    return layers
