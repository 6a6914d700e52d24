"""What the declarations do not say about a dialog: its title, labels and main parameters.

Every entry is optional. A command or option without one gets a label from its name, and a widget
from its converter.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from geoml.qgis.plugin.schema import Widget

CSV_FILTER = "CSV files (*.csv)"
_MODEL_FILTER = "geoml models (*.geoml)"
_WIDTHS_FILTER = f"{CSV_FILTER};;Tucson ring widths (*.rwl)"
_GEOPACKAGE_FILTER = "GeoPackage files (*.gpkg)"
_TABLE_FILTER = f"{CSV_FILTER};;{_GEOPACKAGE_FILTER}"


@dataclass(frozen=True)
class DialogLayout:
    """The presentation of a command.

    Attributes
    ----------
    title, group : str
        The entry in the toolbox.
    main_options : str
        The options that are not advanced, in the dialog's order, with spaces between them.
    table : str or None
        The argument whose fields the column options offer.
    field_tables : mapping
        The table of each option that names fields of another table, or a list of fields.
    widgets, labels : mapping
        Replacements for the widgets and labels of arguments and options.
    defaults : mapping
        The initial values of required arguments.
    models : tuple of str
        The command's own models, besides those of the registry.
    help, note : str
        A replacement for the command's help, and a paragraph that follows it.
    output_filter : str
        The formats of an output file. The first is the default.
    output_files : mapping
        Files in the output directory, besides the report, by the identifier of their output.
    """

    title: str
    group: str
    main_options: str = ""
    table: str | None = None
    field_tables: Mapping[str, str] = field(default_factory=dict)
    widgets: Mapping[str, Widget] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, int] = field(default_factory=dict)
    models: tuple[str, ...] = ()
    help: str = ""
    note: str = ""
    output_filter: str = CSV_FILTER
    output_files: Mapping[str, str] = field(default_factory=dict)


_MAPPING, _SURVEY, _FIELD_DATA, _RINGS = (
    "Mapping",
    "Survey",
    "Soil, trees and species",
    "Tree rings",
)
DERIVED_GROUP = "Predictors"
GROUPS_BY_COMMAND = {"rings": _RINGS, "soil": _FIELD_DATA, "trees": _FIELD_DATA}
"""The group of a subcommand without a layout."""

_SAMPLE_FIELDS = {"columns": "samples"}
_SITE_FIELDS = dict.fromkeys(("x", "y", "columns"), "sites")
_STEM_FIELDS = {
    **dict.fromkeys(("plot", "tree"), "trees"),
    **dict.fromkeys(("section_height", "section_diameter"), "sections"),
}
_STEM_NOTE = "Fields with the usual names, such as dbh_cm and height_m, need not be chosen."
_STEM_LABELS = {
    "trees": "Trees",
    "plot": "Plot fields",
    "units": "Units of diameter, height, volume",
}
_RING_LABELS = {"file": "Ring widths", "crs": "CRS of the sites"}

LAYOUTS = {
    "map": DialogLayout(
        "Map",
        _MAPPING,
        "model units background zones",
        "samples",
        _SAMPLE_FIELDS,
        output_files={"PREDICTION": "prediction.tif", "MODEL_FILE": "model.geoml"},
    ),
    "compare": DialogLayout("Compare models", _MAPPING, "models folds", "samples", _SAMPLE_FIELDS),
    "fit": DialogLayout(
        "Fit a model",
        _MAPPING,
        "model",
        "samples",
        _SAMPLE_FIELDS,
        labels={"output": "Model file"},
        output_filter=_MODEL_FILTER,
    ),
    "predict": DialogLayout(
        "Predict",
        _MAPPING,
        "interval applicability",
        widgets={"model": "file", "output": "output_raster"},
        labels={"model": "Model file", "output": "Prediction"},
        help="Apply a saved model to predictors, such as those of another area or a future "
        "climate. They are matched to the model's predictors by name.",
    ),
    "predict table": DialogLayout(
        "Predict for a table",
        _MAPPING,
        "interval applicability",
        "samples",
        labels={"model": "Model file", "samples": "Table"},
        output_filter=_TABLE_FILTER,
    ),
    "zonal": DialogLayout(
        "Totals by zone",
        _MAPPING,
        "by",
        field_tables={"by": "zones"},
        widgets={"map": "raster"},
        labels={"zones": "Zones", "applicability": "Raster of the area of applicability"},
        output_filter=_TABLE_FILTER,
    ),
    "run": DialogLayout("Repeat a run file", _MAPPING, labels={"file": "Run file"}),
    "demo": DialogLayout("Demo", _MAPPING, widgets={"directory": "output_directory"}),
    "info": DialogLayout("Describe a file", DERIVED_GROUP),
    "stack": DialogLayout(
        "Stack predictors",
        DERIVED_GROUP,
        "like resolution",
        output_filter="GeoTIFF files (*.tif);;NetCDF files (*.nc)",
    ),
    "sample": DialogLayout(
        "Sample predictors at points",
        DERIVED_GROUP,
        "radius",
        "samples",
        output_filter=f"{_GEOPACKAGE_FILTER};;{CSV_FILTER}",
    ),
    "assess": DialogLayout(
        "Assess a map",
        _SURVEY,
        "strata",
        "reference",
        widgets={"layer": "raster", "interval": "raster"},
        labels={
            "layer": "Map",
            "target": "Observed field",
            "interval": "Raster of interval bounds",
            "strata": "Strata of the sample",
        },
    ),
    "design": DialogLayout(
        "Design a sample",
        _SURVEY,
        "method mask min_distance existing",
        "existing",
        labels={"strata": "Predictor that defines the strata"},
        defaults={"count": 50},
        output_filter=f"{_GEOPACKAGE_FILTER};;{CSV_FILTER};;GPX files (*.gpx)",
    ),
    "indicators": DialogLayout(
        "Indicator species",
        _FIELD_DATA,
        "scale",
        "species",
        {"group": "sites", "ignore": "species"},
        labels={"trees": "Number of trees in the forest"},
    ),
    "soil profiles": DialogLayout(
        "Soil profiles",
        _FIELD_DATA,
        "profile top bottom depths concentration bulk_density coarse",
        "horizons",
        dict.fromkeys(("profile", "properties"), "horizons"),
        labels={"top": "Upper depth field", "bottom": "Lower depth field"},
        output_filter=_TABLE_FILTER,
    ),
    "trees volume": DialogLayout(
        "Stem volume and biomass",
        _FIELD_DATA,
        "diameter height volume species equation plots empty_plots area",
        "trees",
        _STEM_FIELDS,
        note=_STEM_NOTE,
        labels={**_STEM_LABELS, "species": "Species field", "model": "Model, or saved model file"},
    ),
    "trees taper": DialogLayout(
        "Stem taper",
        _FIELD_DATA,
        "diameter height top",
        "trees",
        _STEM_FIELDS,
        note=_STEM_NOTE,
        labels={**_STEM_LABELS, "top": "Top diameter in cm", "at": "Heights for diameters, in m"},
    ),
    "rings read": DialogLayout(
        "Convert ring widths",
        _RINGS,
        labels=_RING_LABELS,
        output_filter=f"{_WIDTHS_FILTER};;Tucson chronologies (*.crn)",
    ),
    "rings crossdate": DialogLayout(
        "Crossdate", _RINGS, "master segment", widgets={"master": "file"}, labels=_RING_LABELS
    ),
    "rings chronology": DialogLayout(
        "Chronology",
        _RINGS,
        "detrend wavelength",
        labels=_RING_LABELS,
        output_filter=f"{CSV_FILTER};;Tucson chronologies (*.crn)",
    ),
    "rings bai": DialogLayout(
        "Basal area increment", _RINGS, "diameters pith_distances", labels=_RING_LABELS
    ),
    "rings pointer": DialogLayout(
        "Pointer years", _RINGS, "decrease increase agreement", labels=_RING_LABELS
    ),
    "rings resilience": DialogLayout(
        "Resilience",
        _RINGS,
        "years before after",
        labels={**_RING_LABELS, "years": "Years of disturbance"},
    ),
    "rings response": DialogLayout(
        "Climate response", _RINGS, "at sites detrend", None, _SITE_FIELDS, labels=_RING_LABELS
    ),
    "rings reconstruct": DialogLayout(
        "Reconstruct climate",
        _RINGS,
        "target season at sites models",
        field_tables=_SITE_FIELDS,
        labels={**_RING_LABELS, "target": "Climate variable, such as tmp"},
    ),
    "rings growth": DialogLayout(
        "Map growth",
        _RINGS,
        "sites target model years",
        field_tables=_SITE_FIELDS,
        widgets={"scenario": "file"},
        labels={
            **_RING_LABELS,
            "files": "Climate files",
            "layers": "Other predictors",
            "scenario": "Climate files of a scenario",
            "species": "Species to map",
            "target": "Measure of growth",
        },
        models=("hybrid", "vslite"),
        output_files={"PREDICTION": "prediction.tif"},
    ),
}
"""The layouts by command."""

WIDGETS: dict[str, Widget] = {
    **dict.fromkeys(("samples", "reference", "species", "sites"), "table"),
    **dict.fromkeys(("horizons", "trees", "sections"), "table"),
    **dict.fromkeys(("zones", "countries"), "polygons"),
    **dict.fromkeys(("like", "applicability"), "raster"),
}
"""The widgets of the arguments and options that name a file, by their names."""

FILE_FILTERS = {"model": _MODEL_FILTER, "indices": _WIDTHS_FILTER}
"""The formats of the arguments and options that name a file, by their names."""

TABLE_PREDICTION_OPTIONS = (
    *("interval", "applicability", "presence", "quantiles", "exceed", "krige", "fill_unknown"),
    *("crs", "x", "y", "time", "trust", "encoding"),
)
"""The options of ``predict`` that apply to a table."""

SUGGESTED_VALUES = {
    "folds": ["auto", "kfold:5", "kfold:10", "kfold:10x10", "blocks:5", "knndm:5", "loo", "none"],
    "background": ["uniform", "buffer:10km", "buffer:50km", "buffer:200km", "group", "zeros"],
    "select": ["forward", "aic", "bic", "vif:5", "vif:10"],
}
"""The drop-down lists of options that also take other texts."""
