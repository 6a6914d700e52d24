"""The layer functions as parameters of dialogs, for users who do not know the source syntax."""

from dataclasses import dataclass, replace

from geoml.layers.derived.seasonal import SEASONAL_STATISTICS
from geoml.layers.derived.terrain import TERRAIN_MEASURES
from geoml.qgis.plugin.schema import ParameterSchema, PredictorTemplate, Widget


@dataclass(frozen=True)
class Derivation:
    """A family of derived predictors. Each is an algorithm that runs ``geoml stack``.

    Attributes
    ----------
    title, help : str
        Those of the algorithm.
    template : PredictorTemplate
    parameters : tuple of ParameterSchema
        The fields of `template`. One with a prefix is optional.
    """

    title: str
    help: str
    template: PredictorTemplate
    parameters: tuple[ParameterSchema, ...]

    @property
    def has_grid(self) -> bool:
        """Whether an input is a raster, which supplies the default grid."""
        return any(parameter.widget == "raster" for parameter in self.parameters)


def _create_choice(
    identifier: str, label: str, choices: list[str], default: str | None = None, help: str = ""
) -> ParameterSchema:
    """Return a choice of one value, or of several if there is no `default`."""
    return ParameterSchema(
        identifier, label, "choice", help, default, choices, is_multiple=default is None
    )


def _create_raster(identifier: str, label: str, prefix: str = "") -> ParameterSchema:
    return ParameterSchema(identifier, label, "raster", prefix=prefix)


def _create_number(
    identifier: str, label: str, widget: Widget, default: float, minimum: float | None
) -> ParameterSchema:
    return ParameterSchema(identifier, label, widget, default=default, minimum=minimum)


_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_SEASON = (
    _create_choice("FIRST_MONTH", "First month", _MONTHS, "jan"),
    _create_choice("LAST_MONTH", "Last month", _MONTHS, "dec"),
)
_PERIOD = ParameterSchema(
    "PERIOD",
    "Average over these years, such as 1981-2010",
    "text",
    "Without it, the result has a band for each year.",
    prefix=",",
)
_SEASON_ARGUMENTS = "{FIRST_MONTH}-{LAST_MONTH}{PERIOD}"
_SEASON_NAME = "{FIRST_MONTH}_{LAST_MONTH}"
_SERIES_HELP = "A series is a monthly or daily raster, such as a variable of a NetCDF file."
_ELEVATION = _create_raster("ELEVATION", "Elevation, for terrain predictors")
_RASTER = _create_raster("RASTER", "Raster")
_YEARLY_RASTER = _create_raster("RASTER", "Raster with a band for each year")
_FEATURES = ParameterSchema("FEATURES", "Features", "vector")
_RADIUS = _create_number("RADIUS", "Radius in metres", "number", 500, 0)
_PRECIPITATION = _create_raster("PRECIPITATION", "Precipitation series")
_TEMPERATURES = (
    _create_raster("TEMPERATURE", "Mean or minimum temperature series"),
    _create_raster("MAXIMUM_TEMPERATURE", "Maximum temperature series, with the minimum", ","),
)
_DROUGHT_WINDOW = (
    _create_number("MONTH_COUNT", "Months in the window", "integer", 3, 1),
    _create_choice("LAST_MONTH", "Last month of the window", _MONTHS, "aug"),
)

DERIVATIONS = {
    "terrain": Derivation(
        "Terrain",
        "Slope and other measures of an elevation raster.",
        PredictorTemplate("{TERRAIN}({ELEVATION})"),
        (
            _ELEVATION,
            _create_choice(
                "TERRAIN",
                "Terrain predictors",
                [*TERRAIN_MEASURES, "aspect", "catchment", "twi", "solar", "latitude"],
                help="tpi is the height above the neighbours, twi the wetness index, and solar the "
                "potential radiation. Prefer northness and eastness to aspect in a model.",
            ),
        ),
    ),
    "solar": Derivation(
        "Solar radiation in a season",
        "The mean potential radiation on the slope, in MJ/m² a day.",
        PredictorTemplate("solar({ELEVATION},{FIRST_MONTH}-{LAST_MONTH})", f"solar_{_SEASON_NAME}"),
        (replace(_ELEVATION, label="Elevation"), *_SEASON),
    ),
    "distance": Derivation(
        "Distance to features",
        "The metres from each cell to the nearest feature of each layer.",
        PredictorTemplate("distance({DISTANCE_TO})", "distance_{DISTANCE_TO}"),
        (ParameterSchema("DISTANCE_TO", "Distance to these layers", "vector", is_multiple=True),),
    ),
    "polygons": Derivation(
        "Fields of polygons",
        "The fields of the polygon at the centre of each cell.",
        PredictorTemplate("{POLYGONS}:{POLYGON_FIELDS}", "{POLYGON_FIELDS}"),
        (
            ParameterSchema("POLYGONS", "Polygons, such as a soil map", "polygons"),
            ParameterSchema(
                "POLYGON_FIELDS",
                "Fields of the polygons to use as predictors",
                "field",
                is_multiple=True,
                parent="POLYGONS",
            ),
        ),
    ),
    "nearest": Derivation(
        "Field of the nearest feature",
        "A field of the feature that is nearest to each cell.",
        PredictorTemplate("nearest({FEATURES}:{FIELD})", "nearest_{FIELD}"),
        (_FEATURES, ParameterSchema("FIELD", "Field", "field", parent="FEATURES")),
    ),
    "density": Derivation(
        "Density or cover of features",
        "density is the points, or kilometres of line, per km² within the radius. cover is the "
        "fraction of that circle under polygons.",
        PredictorTemplate("{MEASURE}({FEATURES},{RADIUS})", "{MEASURE}_{FEATURES}_{RADIUS}"),
        (_FEATURES, _create_choice("MEASURE", "Measure", ["density", "cover"], "density"), _RADIUS),
    ),
    "class_cover": Derivation(
        "Cover of a class",
        "The fraction of the cells within the radius that have the class.",
        PredictorTemplate('cover({RASTER}[class="{CLASS}"],{RADIUS})', "cover_{CLASS}_{RADIUS}"),
        (_RASTER, ParameterSchema("CLASS", "Name or code of the class", "text"), _RADIUS),
    ),
    "focal": Derivation(
        "Focal statistics",
        "Statistics of the cells within the radius. tpi is a cell's value minus their mean.",
        PredictorTemplate("{STATISTICS}({RASTER},{RADIUS})", "{STATISTICS}_{RASTER}_{RADIUS}"),
        (
            _RASTER,
            _create_choice(
                "STATISTICS",
                "Statistics",
                ["focal_mean", "focal_sd", "focal_min", "focal_max", "tpi"],
            ),
            _RADIUS,
        ),
    ),
    "seasonal": Derivation(
        "Seasonal mean, sum or extreme",
        f"A statistic of some months of each year. {_SERIES_HELP}",
        PredictorTemplate(
            f"{{STATISTIC}}({{SERIES}},{_SEASON_ARGUMENTS})",
            f"{{SERIES}}_{{STATISTIC}}_{_SEASON_NAME}",
        ),
        (
            _create_raster("SERIES", "Series"),
            _create_choice("STATISTIC", "Statistic", list(SEASONAL_STATISTICS), "mean"),
            *_SEASON,
            _PERIOD,
        ),
    ),
    "anomaly": Derivation(
        "Normal or anomaly",
        "normal is the mean of the baseline years, and anomaly each year minus that mean.",
        PredictorTemplate("{MEASURE}({RASTER},{BASELINE})"),
        (
            _YEARLY_RASTER,
            _create_choice("MEASURE", "Measure", ["anomaly", "normal"], "anomaly"),
            ParameterSchema("BASELINE", "Baseline years", "text", default="1981-2010"),
        ),
    ),
    "previous": Derivation(
        "Value of a previous year",
        "For each year, the value of some years before.",
        PredictorTemplate("previous({RASTER},{LAG})"),
        (_YEARLY_RASTER, _create_number("LAG", "Lag in years", "integer", 1, 1)),
    ),
    "bioclim": Derivation(
        "Bioclimatic variables",
        f"The 19 variables bio1 to bio19. {_SERIES_HELP}",
        PredictorTemplate(
            "bioclim({MINIMUM_TEMPERATURE},{MAXIMUM_TEMPERATURE},{PRECIPITATION}{PERIOD})"
        ),
        (
            _create_raster("MINIMUM_TEMPERATURE", "Minimum temperature series"),
            _create_raster("MAXIMUM_TEMPERATURE", "Maximum temperature series"),
            _PRECIPITATION,
            replace(_PERIOD, help="Default: all years."),
        ),
    ),
    "pet": Derivation(
        "Potential evapotranspiration",
        "The season's total in mm: by Thornthwaite from the mean temperature, or by Hargreaves "
        f"from the minimum and the maximum. {_SERIES_HELP}",
        PredictorTemplate(
            f"sum(pet({{TEMPERATURE}}{{MAXIMUM_TEMPERATURE}}),{_SEASON_ARGUMENTS})",
            f"pet_{_SEASON_NAME}",
        ),
        (*_TEMPERATURES, *_SEASON, _PERIOD),
    ),
    "degree_days": Derivation(
        "Degree days",
        f"The season's degree days above the base temperature. {_SERIES_HELP}",
        PredictorTemplate(
            f"sum(degree_days({{TEMPERATURE}}{{MAXIMUM_TEMPERATURE}},{{BASE}}),{_SEASON_ARGUMENTS})",
            f"degree_days_{_SEASON_NAME}",
        ),
        (
            *_TEMPERATURES,
            _create_number("BASE", "Base in °C", "number", 5, None),
            *_SEASON,
            _PERIOD,
        ),
    ),
    "mean_temperature": Derivation(
        "Mean temperature",
        f"The season's mean in °C, also from the minimum and the maximum. {_SERIES_HELP}",
        PredictorTemplate(
            f"mean(mean_temperature({{TEMPERATURE}}{{MAXIMUM_TEMPERATURE}}),{_SEASON_ARGUMENTS})",
            f"temperature_{_SEASON_NAME}",
        ),
        (*_TEMPERATURES, *_SEASON, _PERIOD),
    ),
    "soil_moisture": Derivation(
        "Soil moisture",
        f"The season's mean soil moisture, from a monthly water balance. {_SERIES_HELP}",
        PredictorTemplate(
            f"mean(soil_moisture({{TEMPERATURE}},{{PRECIPITATION}}),{_SEASON_ARGUMENTS})",
            f"soil_moisture_{_SEASON_NAME}",
        ),
        (
            _create_raster("TEMPERATURE", "Mean temperature series"),
            _PRECIPITATION,
            *_SEASON,
            _PERIOD,
        ),
    ),
    "spi": Derivation(
        "Drought index SPI",
        f"The standardized precipitation index of each year. {_SERIES_HELP}",
        PredictorTemplate(
            "mean(spi({PRECIPITATION},{MONTH_COUNT}),{LAST_MONTH})", "spi{MONTH_COUNT}_{LAST_MONTH}"
        ),
        (_PRECIPITATION, *_DROUGHT_WINDOW),
    ),
    "spei": Derivation(
        "Drought index SPEI",
        f"The standardized index of precipitation minus evapotranspiration. {_SERIES_HELP}",
        PredictorTemplate(
            "mean(spei({PRECIPITATION},pet({TEMPERATURE}{MAXIMUM_TEMPERATURE}),{MONTH_COUNT}),"
            "{LAST_MONTH})",
            "spei{MONTH_COUNT}_{LAST_MONTH}",
        ),
        (_PRECIPITATION, *_TEMPERATURES, *_DROUGHT_WINDOW),
    ),
}
"""The derivations, by the name of their algorithm without its prefix."""

INLINE_DERIVATIONS = [DERIVATIONS[name] for name in ("terrain", "distance", "polygons")]
"""The derivations that every dialog with predictors also has."""
