"""The layer functions that compute climate indices from their parsed arguments."""

from collections.abc import Sequence

from geoml.config.source_syntax import BIOCLIM_FUNCTIONS, NUMBER_PATTERN, LayerSource
from geoml.errors import InputError
from geoml.layers.base import Layer
from geoml.layers.cube import Cube
from geoml.layers.derived.arguments import Resolver, parse_period_argument
from geoml.layers.derived.climate.bioclim import BioclimCalculator, BioclimLayer
from geoml.layers.derived.climate.drought import DroughtIndexCube
from geoml.layers.derived.climate.evapotranspiration import (
    DegreeDayCube,
    EvapotranspirationCube,
    MeanTemperatureCube,
)
from geoml.layers.derived.climate.inputs import ClimateInputCube
from geoml.layers.derived.climate.soil_moisture import SoilMoistureCube

SERIES_FUNCTIONS = ("pet", "spi", "spei", "degree_days", "mean_temperature", "soil_moisture")
"""The functions whose result is a monthly or daily series."""

_MAX_SCALE = 72  # months


def build_bioclim(name: str, resolver: Resolver, *arguments: LayerSource) -> Layer:
    """Build the variable `name` from TMIN, TMAX, PREC and an optional period."""
    if name not in BIOCLIM_FUNCTIONS:
        raise InputError('bioclim gives 19 layers. Select one, as in "bio1(TMIN,TMAX,PREC)".')

    def create_calculator() -> BioclimCalculator:
        inputs = _open_temperatures(resolver, arguments[:2]) + _open_water(resolver, arguments[2:3])
        return BioclimCalculator(inputs, _parse_optional_period(arguments[3:]))

    calculator = resolver.get_or_create(("bioclim", arguments), create_calculator)
    return BioclimLayer(calculator, BIOCLIM_FUNCTIONS.index(name))


def build_pet(resolver: Resolver, *temperatures: LayerSource) -> Cube:
    """Build potential evapotranspiration from TMEAN, or from TMIN and TMAX."""
    return EvapotranspirationCube(_open_temperatures(resolver, temperatures))


def build_mean_temperature(resolver: Resolver, *temperatures: LayerSource) -> Cube:
    """Build the monthly mean temperature in °C from TMEAN, or from TMIN and TMAX."""
    return MeanTemperatureCube(_open_temperatures(resolver, temperatures))


def build_soil_moisture(resolver: Resolver, *arguments: LayerSource) -> Cube:
    """Build soil moisture from TMEAN, PREC and an optional period of the heat index."""
    (temperature,) = _open_temperatures(resolver, arguments[:1])
    (precipitation,) = _open_water(resolver, arguments[1:2])
    return SoilMoistureCube(temperature, precipitation, _parse_optional_period(arguments[2:]))


def build_degree_days(resolver: Resolver, *arguments: LayerSource) -> Cube:
    """Build degree days from TMEAN, or TMIN and TMAX, and a base temperature."""
    if not NUMBER_PATTERN.fullmatch(base := str(arguments[-1])):
        raise InputError(
            f'The base of degree_days must be a number of °C, such as 5, got "{base}".'
        )
    return DegreeDayCube(_open_temperatures(resolver, arguments[:-1], keep_days=True), float(base))


def build_spi(resolver: Resolver, *arguments: LayerSource) -> Cube:
    """Build SPI from PREC, a scale and an optional calibration period."""
    return _build_drought_index(resolver, arguments[:1], arguments[1:])


def build_spei(resolver: Resolver, *arguments: LayerSource) -> Cube:
    """Build SPEI from PREC, PET, a scale and an optional calibration period."""
    return _build_drought_index(resolver, arguments[:2], arguments[2:])


def _build_drought_index(
    resolver: Resolver, sources: Sequence[LayerSource], settings: Sequence[LayerSource]
) -> Cube:
    scale = str(settings[0])
    if not scale.isdecimal() or not 1 <= int(scale) <= _MAX_SCALE:
        raise InputError(
            f'The scale of a drought index must be 1 to {_MAX_SCALE} months, got "{scale}". Write '
            'it like "spi(PREC,3)" or "spei(PREC,PET,3)".'
        )
    period = _parse_optional_period(settings[1:])
    return DroughtIndexCube(_open_water(resolver, sources), int(scale), period)


def _parse_optional_period(arguments: Sequence[LayerSource]) -> range | None:
    return parse_period_argument(arguments[0]) if arguments else None


def _open_water(resolver: Resolver, sources: Sequence[LayerSource]) -> list[Cube]:
    return [ClimateInputCube(resolver.open_cube(source), "water") for source in sources]


def _open_temperatures(
    resolver: Resolver, sources: Sequence[LayerSource], *, keep_days: bool = False
) -> list[Cube]:
    """Open a mean temperature, or a minimum and a maximum. Hourly data give daily extremes."""
    statistics = ("mean",) if len(sources) == 1 else ("min", "max")
    return [
        ClimateInputCube(
            resolver.open_cube(source).prepare_statistic(statistic),
            "temperature",
            keep_days=keep_days,
        )
        for source, statistic in zip(sources, statistics, strict=True)
    ]
