"""Every algorithm, run in qgis_process on the sample, and its results loaded in the project."""

import re
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
from rasterio.warp import transform_bounds

import geoml
from geoml.qgis.algorithm_schemas import create_algorithm_schemas
from geoml.workflows.stack import write_stack
from geoml_cli.declarations import list_analysis_commands

SCHEMAS = {schema.name: schema for schema in create_algorithm_schemas(list_analysis_commands())}
FIT = {
    "SAMPLES": "@plots.csv",
    "TARGET": "biomass",
    "LAYERS": ["@temperature.tif"],
    "FOLDS": "kfold:2",
}
RINGS = {"FILE": "@rings/cove.rwl"}
SITE = {"CHRONOLOGY": "@rings/cove.rwl", "CLIMATE": ["@station.csv"]}
TEMPERATURE, PRECIPITATION = 'NETCDF:"@climate.nc":tmp', 'NETCDF:"@climate.nc":pre'
GRID = {"LIKE": "@temperature.tif"}

# The output's name, a layer that it adds to the project, and the inputs. "@" marks a sample file.
COMMAND_CASES = {
    "map": ("out", "biomass", {**FIT, "MODEL": "linear"}),
    "compare": ("out", "scores", {**FIT, "MODELS": ["linear", "glm"]}),
    "fit": ("out.geoml", None, {**FIT, "MODEL": "linear"}),
    "predict": ("out.tif", "biomass", {"MODEL": "@model.geoml", "LAYERS": ["@temperature.tif"]}),
    "predict_table": (
        "out.csv",
        "out",
        {"MODEL": "@model.geoml", "SAMPLES": "@table.csv", "INTERVAL": True},
    ),
    "run": (None, None, {"FILE": "@job.toml"}),
    "demo": ("out", None, {}),
    "info": (None, None, {"FILE": "@plots.csv"}),
    "stack": ("out.tif", "out", {"LAYERS": ["@temperature.tif", "@landcover.tif"], **GRID}),
    "sample": ("out.gpkg", "out", {"SAMPLES": "@plots.csv", "LAYERS": ["@temperature.tif"]}),
    "zonal": ("out.gpkg", "out", {"MAP": "@temperature.tif", "ZONES": "@districts.gpkg"}),
    "assess": (
        "out",
        "scores",
        {"LAYER": "@truth_biomass.tif", "REFERENCE": "@plots.csv", "TARGET": "biomass"},
    ),
    "design": ("out.gpkg", "out", {"LAYERS": ["@temperature.tif"], "COUNT": 20}),
    "indicators": (
        "out",
        "indicators",
        {
            "SPECIES": "@species.csv",
            "SITES": "@plots.csv",
            "GROUP": "forest_type",
            "TREES": 50,
            "PERMUTATIONS": 99,
            "FOLDS": "kfold:2",
        },
    ),
    "soil_profiles": (
        "out.csv",
        "out",
        {
            "HORIZONS": "@horizons.csv",
            "PROFILE": ["pit"],
            "TOP": "top_cm",
            "BOTTOM": "bottom_cm",
            "DEPTHS": "0,30",
        },
    ),
    "trees_volume": ("out", "tree_volumes", {"TREES": "@trees.csv", "NETWORKS": False}),
    "trees_taper": (
        "out",
        "tree_volumes",
        {"TREES": "@trees.csv", "SECTIONS": "@sections.csv", "FOLDS": "kfold:2"},
    ),
    "rings_read": ("out.csv", "out", RINGS),
    "rings_crossdate": ("out", "series", RINGS),
    "rings_chronology": ("out.csv", "out", {**RINGS, "DETREND": "mean"}),
    "rings_bai": ("out.csv", "out", RINGS),
    "rings_pointer": ("out.csv", "out", RINGS),
    "rings_resilience": ("out.csv", "out", {**RINGS, "YEARS": "1976"}),
    "rings_response": (
        "out",
        "response",
        {**SITE, "RESAMPLES": 99, "SPAN": "may-aug", "MOVING": 0},
    ),
    "rings_reconstruct": (
        "out",
        "reconstruction",
        {**SITE, "TARGET": "tmp", "SEASON": "jun-aug", "MODELS": ["linear"], "FOLDS": "kfold:2"},
    ),
    "rings_growth": (
        "out",
        "rwi 2002",
        {
            "SITE_DIRECTORY": "@rings",
            "FILES": ["@climate.nc"],
            "SITES": "@ring_sites.csv",
            "MODEL": "linear",
            "FOLDS": "years:2",
            "YEARS": "2001-2002",
            "PERIOD": "1991-2010",
            "SEASONS": "jun-aug",
            "APPLICABILITY": False,
        },
    ),
}

SUMMER = {"FIRST_MONTH": "jun", "LAST_MONTH": "aug"}
# The same predictor in the source syntax of the manual, and the inputs.
DERIVATION_CASES = {
    "terrain": ("slope(temperature.tif)", {"ELEVATION": "@temperature.tif", "TERRAIN": ["slope"]}),
    "solar": ("solar(temperature.tif,jun-aug)", {"ELEVATION": "@temperature.tif", **SUMMER}),
    "distance": ("distance(roads.gpkg)", {"DISTANCE_TO": ["@roads.gpkg"], **GRID}),
    "polygons": ("soils.gpkg:ph", {"POLYGONS": "@soils.gpkg", "POLYGON_FIELDS": ["ph"], **GRID}),
    "nearest": ("nearest(soils.gpkg:ph)", {"FEATURES": "@soils.gpkg", "FIELD": "ph", **GRID}),
    "density": ("density(roads.gpkg,1km)", {"FEATURES": "@roads.gpkg", "RADIUS": 1000, **GRID}),
    "class_cover": (
        "cover(landcover.tif[class=conifer],500)",
        {"RASTER": "@landcover.tif", "CLASS": "conifer"},
    ),
    "focal": (
        "focal_sd(temperature.tif,2km)",
        {"RASTER": "@temperature.tif", "STATISTICS": ["focal_sd"], "RADIUS": 2000},
    ),
    "seasonal": (
        "mean(climate.nc:tmp,jun-aug,1981-2010)",
        {"SERIES": TEMPERATURE, **SUMMER, "PERIOD": "1981-2010"},
    ),
    "anomaly": ("anomaly(mean(climate.nc:tmp),1981-2010)", {"RASTER": "@yearly.tif"}),
    "previous": ("previous(mean(climate.nc:tmp),2)", {"RASTER": "@yearly.tif", "LAG": 2}),
    "bioclim": (
        "bioclim(climate.nc:tmp,climate.nc:tmp,climate.nc:pre)",
        {
            "MINIMUM_TEMPERATURE": TEMPERATURE,
            "MAXIMUM_TEMPERATURE": TEMPERATURE,
            "PRECIPITATION": PRECIPITATION,
        },
    ),
    "pet": ("sum(pet(climate.nc:tmp),jun-aug)", {"TEMPERATURE": TEMPERATURE, **SUMMER}),
    "degree_days": (
        "sum(degree_days(climate.nc:tmp,10))",
        {"TEMPERATURE": TEMPERATURE, "BASE": 10},
    ),
    "mean_temperature": ("mean(climate.nc:tmp,jun-aug)", {"TEMPERATURE": TEMPERATURE, **SUMMER}),
    "soil_moisture": (
        "mean(soil_moisture(climate.nc:tmp,climate.nc:pre),jun-aug)",
        {"TEMPERATURE": TEMPERATURE, "PRECIPITATION": PRECIPITATION, **SUMMER},
    ),
    "spi": ("mean(spi(climate.nc:pre,6),aug)", {"PRECIPITATION": PRECIPITATION, "MONTH_COUNT": 6}),
    "spei": (
        "mean(spei(climate.nc:pre,pet(climate.nc:tmp),3),aug)",
        {"PRECIPITATION": PRECIPITATION, "TEMPERATURE": TEMPERATURE},
    ),
}


@pytest.fixture(scope="module", autouse=True)
def write_derived_inputs(inputs):
    options = {"target": "biomass", "model": "linear", "folds": "kfold:2"}
    geoml.fit(inputs / "plots.csv", [inputs / "temperature.tif"], inputs / "model.geoml", **options)
    write_stack([f'mean("{inputs / "climate.nc"}":tmp)'], inputs / "yearly.tif")
    (inputs / "table.csv").write_bytes(b"name,temperature\na,11.5\nb,12.5\n")
    trees, sections = (pd.read_csv(inputs / name) for name in ("trees.csv", "sections.csv"))
    sections = sections[sections["tree"].isin(sections["tree"].unique()[:40])]
    sections.to_csv(inputs / "sections.csv", index=False)
    trees[trees["tree"].isin(sections["tree"]) | (trees.index % 20 == 0)].to_csv(
        inputs / "trees.csv", index=False
    )
    (inputs / "job.toml").write_bytes(
        b'samples = "plots.csv"\nlayers = ["temperature.tif"]\ntarget = "biomass"\n'
        b'model = "linear"\nfolds = "none"\noutput = "job"\n'
    )


def resolve_inputs(values, directory):
    """Replace each "@" in `values` by the path of `directory`."""
    if isinstance(values, dict):
        return {key: resolve_inputs(value, directory) for key, value in values.items()}
    if isinstance(values, list):
        return [resolve_inputs(value, directory) for value in values]
    return values.replace("@", f"{directory.as_posix()}/") if isinstance(values, str) else values


def add_series_layers(processing, values):
    """Replace the NetCDF variables in `values` by layers. QGIS 3.22 opens none by its address."""
    return {
        key: processing.call(
            "add_layer", source=value, name=f"climate — {value[-3:]}", provider="gdal"
        )
        if str(value).startswith("NETCDF:")
        else value
        for key, value in values.items()
    }


def list_layers(nodes):
    return [
        layer
        for node in nodes
        for layer in (list_layers(node["children"]) if "children" in node else [node])
    ]


def test_every_algorithm_has_a_case():
    assert set(SCHEMAS) == {*COMMAND_CASES, *(f"derive_{name}" for name in DERIVATION_CASES)}


@pytest.mark.parametrize("name", COMMAND_CASES)
def test_command_runs_and_loads_its_results(processing, inputs, tmp_path, name):
    output_name, layer_name, values = COMMAND_CASES[name]
    values = resolve_inputs(values, inputs)
    if output_name:
        values["OUTPUT"] = tmp_path / output_name
    # The demo takes as long as all other commands together, and has its own tests.
    processing.is_dry_run = name == "demo"
    result = processing.run(name, **values)
    if name == "demo":
        assert processing.arguments == ["demo", str(tmp_path / "out")]
        return
    expected_outputs = {"OUTPUT", *SCHEMAS[name].output_files} if output_name else set()
    assert set(result["outputs"]) == expected_outputs
    assert all(Path(path).exists() for path in result["outputs"].values())
    layers = list_layers(result["tree"])
    assert len(layers) == result["layer_count"]
    assert all(layer["is_valid"] for layer in layers)
    if layer_name:
        assert [group["name"] for group in result["tree"]] == [f"{SCHEMAS[name].title}: out"]
        assert layer_name in [layer["name"] for layer in layers]


@pytest.mark.parametrize("name", DERIVATION_CASES)
def test_derived_predictor_equals_its_source(processing, inputs, tmp_path, monkeypatch, name):
    source, values = DERIVATION_CASES[name]
    values = add_series_layers(processing, resolve_inputs(values, inputs))
    result = processing.run(f"derive_{name}", **values, OUTPUT=tmp_path / "actual.tif")
    assert [layer["renderer"] for layer in result["tree"][0]["children"]] == [
        "singlebandpseudocolor"
    ]
    monkeypatch.chdir(inputs)
    write_stack([source], tmp_path / "expected.tif", like=values.get("LIKE"))
    with (
        rasterio.open(tmp_path / "actual.tif") as actual,
        rasterio.open(tmp_path / "expected.tif") as expected,
    ):
        assert np.isfinite(expected.read()).any()
        np.testing.assert_allclose(actual.read(), expected.read(), rtol=1e-5, atol=1e-5)


def test_map_with_derived_predictors_loads_its_project(processing, inputs, tmp_path):
    seasonal = add_series_layers(
        processing, resolve_inputs(DERIVATION_CASES["seasonal"][1], inputs)
    )
    summer, _ = processing.run("derive_seasonal", **seasonal, OUTPUT=tmp_path / "a.tif")[
        "layer_ids"
    ]
    renamed = processing.call(
        "add_layer", source=inputs / "temperature.tif", name="-t (°C)", provider="gdal"
    )
    values = {
        **FIT,
        **DERIVATION_CASES["polygons"][1],
        **DERIVATION_CASES["distance"][1],
        "ELEVATION": "@altitude.tif",
        "TERRAIN": ["slope", "tpi"],
        "LAYERS": [summer, renamed],
        "MODEL": "linear",
        "ZONES": "@districts.gpkg",
        "OUTPUT": tmp_path / "out",
    }
    values = resolve_inputs(values, inputs)
    result = processing.run("map", **values)
    model = geoml.load_model(result["outputs"]["MODEL_FILE"])
    expected = ["tmp_mean_jun_aug", "t_°C", "slope", "tpi", "distance_roads", "ph"]
    assert {predictor.name for predictor in model.predictors} == set(expected)
    groups = {group["name"]: list_layers([group]) for group in result["tree"][0]["children"]}
    assert list(groups) == ["Samples", "Zones", "Applicability", "More maps", "Map"]
    assert [(layer["renderer"], layer["is_visible"]) for layer in groups["Map"]] == [
        ("singlebandpseudocolor", True)
    ]
    assert groups["Samples"][0]["renderer"] == "graduatedSymbol"
    assert not any(layer["is_visible"] for layer in groups["More maps"])

    predictors = {
        key: values[key]
        for key in (
            "LAYERS",
            "ELEVATION",
            "TERRAIN",
            "DISTANCE_TO",
            "POLYGONS",
            "POLYGON_FIELDS",
            "LIKE",
        )
    }
    predicted = processing.run(
        "predict",
        MODEL=result["outputs"]["MODEL_FILE"],
        **predictors,
        INTERVAL=True,
        OUTPUT=tmp_path / "b.tif",
    )
    assert [layer["is_visible"] for layer in predicted["tree"][0]["children"]] == [True, False]
    with (
        rasterio.open(result["outputs"]["PREDICTION"]) as first,
        rasterio.open(tmp_path / "b.tif") as second,
    ):
        np.testing.assert_array_equal(first.read(), second.read())


@pytest.mark.parametrize(("platform", "group_count"), [("linux", 1), ("win32", 0)])
def test_second_run_replaces_the_group_of_the_first(
    processing, inputs, tmp_path, platform, group_count
):
    values = {"FILE": inputs / "rings" / "cove.rwl", "OUTPUT": tmp_path / "widths.csv"}
    user_layer = processing.call(
        "add_layer", source=inputs / "roads.gpkg", name="roads", provider="ogr"
    )
    for _ in range(2):
        result = processing.call(
            "run_algorithm", name="rings_read", values=values, platform=platform
        )
        assert (len(result["tree"]), result["layer_count"]) == (2, 2)
    # On Windows the files are closed before the run, so even a failed run removes the group.
    values["PRECISION"] = 7
    failed = processing.call("run_algorithm", name="rings_read", values=values, platform=platform)
    assert '--precision is "Unit of the widths in mm", under Advanced' in failed["error"]
    assert len(failed["tree"]) == group_count + 1
    assert user_layer in failed["layer_ids"]


def test_users_own_layer_of_the_output_file_stays(processing, inputs, tmp_path):
    values = {"FILE": inputs / "rings" / "cove.rwl", "OUTPUT": tmp_path / "widths.csv"}
    assert not processing.run("rings_read", **values, LOAD_RESULTS=False)["tree"]
    user_layer = processing.call("add_layer", source=values["OUTPUT"], name="mine", provider="ogr")
    assert user_layer in processing.run("rings_read", **values)["layer_ids"]


@pytest.mark.parametrize(
    ("suffix", "keywords", "expected"),
    [
        ("|layername=plots", {}, [0, 1, 2]),
        ("", {}, [0, 1, 2]),
        ("|layername=other", {}, [3, 4]),
        ("|layername=a, (b)", {}, [5, 6]),
        ("|layername=plots", {"subset": "number > 0"}, [1, 2]),
        ("|layername=plots", {"selected_ids": [1, 3]}, [0, 2]),
    ],
)
def test_geoml_reads_the_features_that_qgis_shows(
    processing, inputs, tmp_path, suffix, keywords, expected
):
    table = pd.read_csv(inputs / "plots.csv")[:7]
    geometry = geopandas.points_from_xy(table["lon"], table["lat"], crs=4326)
    points = geopandas.GeoDataFrame({"number": range(7)}, geometry=geometry)
    for name, rows in {"plots": points[:3], "other": points[3:5], "a, (b)": points[5:]}.items():
        rows.to_file(tmp_path / "plots.gpkg", layer=name, VERSION="1.3")
    source = f"{tmp_path / 'plots.gpkg'}{suffix}"
    layer = processing.call("add_layer", source=source, name="points", provider="ogr", **keywords)
    values = {
        "SAMPLES": layer,
        "LAYERS": [inputs / "temperature.tif"],
        "OUTPUT": tmp_path / "out.csv",
    }
    selected = "SAMPLES" if "selected_ids" in keywords else None
    assert not processing.call("run_algorithm", name="sample", values=values, selected=selected)[
        "error"
    ]
    assert list(pd.read_csv(tmp_path / "out.csv")["number"]) == expected


@pytest.mark.parametrize("geometry", ["xField=lon&yField=lat&crs=EPSG:4326", "geomType=none"])
def test_delimited_text_layer_keeps_every_row(processing, inputs, tmp_path, geometry):
    table = pd.read_csv(inputs / "plots.csv", usecols=["lon", "lat", "biomass"], nrows=4)
    table = table.assign(fid=[1, 1, 2, 2], name="forêt, 森林")
    table.to_csv(tmp_path / "plots.csv", index=False)
    source = f"{(tmp_path / 'plots.csv').as_uri()}?type=csv&{geometry}"
    layer = processing.call("add_layer", source=source, name="a/b: c", provider="delimitedtext")
    output = tmp_path / "out.csv"
    processing.run("sample", SAMPLES=layer, LAYERS=[inputs / "temperature.tif"], OUTPUT=output)
    pd.testing.assert_frame_equal(pd.read_csv(output)[table.columns], table)


def test_extent_is_transformed_to_the_crs_of_the_grid(processing, inputs, tmp_path):
    values = {"LAYERS": [inputs / "altitude.tif"], "BOUNDS": "-84.3,-84.2,36.6,36.65 [EPSG:4326]"}
    processing.run("stack", **values, OUTPUT=tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as raster:
        expected = transform_bounds("EPSG:4326", raster.crs, -84.3, 36.6, -84.2, 36.65)
        assert raster.bounds == pytest.approx(expected, abs=raster.res[0])
    values.update(FILES=[inputs / "climate.nc"], OUTPUT=tmp_path / "b.tif")
    failed = processing.call("run_algorithm", name="stack", values=values)
    assert 'Also choose a raster as "Raster that defines the grid"' in failed["error"]


def test_point_is_transformed_to_longitude_and_latitude(processing, inputs, tmp_path):
    processing.is_dry_run = True
    values = resolve_inputs(SITE, inputs)
    processing.run("rings_response", **values, AT="500000,0 [EPSG:32633]", OUTPUT=tmp_path)
    (point,) = re.findall(r"--at=(\S+),(\S+)", " ".join(processing.arguments))
    assert tuple(map(float, point)) == pytest.approx((15, 0))


def test_values_become_single_arguments(processing, inputs, tmp_path):
    processing.is_dry_run = True
    values = {
        **FIT,
        "MORE_TARGETS": ["age", "biomass"],
        "UNITS": '--model "a b"; $(x) %PATH% {0}',
        "SEED": 7.0,
        "LEVEL": 0.9,
        "TRANSFORM": "sqrt",
        "INT16": True,
        "PREVIEW": False,
        "PARAM": "trees=5 min_leaf=9",
        "CRS": "EPSG:32633",
        "COLUMNS": ["age", "canopy"],
        "SCENARIOS": "a b/{gcm}/*.tif\nc/{gcm}.tif",
        "EXTRA": r'"soil=C:\my data\soils.gpkg:type" --folds kfold:3',
    }
    processing.run("map", **resolve_inputs(values, inputs), OUTPUT=tmp_path)
    assert processing.arguments[:3] == [
        "map",
        str(inputs / "plots.csv"),
        str(inputs / "temperature.tif"),
    ]
    assert processing.arguments[-3:] == [r"soil=C:\my data\soils.gpkg:type", "--folds", "kfold:3"]
    assert set(processing.arguments[3:-3]) == {
        "--target=biomass,age",
        '--units=--model "a b"; $(x) %PATH% {0}',
        *("--seed=7", "--transform=sqrt", "--int16", "--param=trees=5", "--param=min_leaf=9"),
        *("--crs=EPSG:32633", "--columns=age,canopy", "--folds=kfold:2", f"--output={tmp_path}"),
        *("--scenarios=a b/{gcm}/*.tif", "--scenarios=c/{gcm}.tif"),
    }


def test_rings_need_a_file_or_a_directory(processing, inputs, tmp_path):
    values = {"CLIMATE": [inputs / "station.csv"], "OUTPUT": tmp_path}
    failed = processing.call("run_algorithm", name="rings_response", values=values)
    assert 'Set one of "Ring widths or chronology" and' in failed["error"]


def test_half_of_a_derived_predictor_is_an_error(processing, inputs, tmp_path):
    values = {**resolve_inputs(FIT, inputs), "TERRAIN": ["slope"], "OUTPUT": tmp_path}
    failed = processing.call("run_algorithm", name="map", values=values)
    assert '"Terrain predictors" is set, but "Elevation' in failed["error"]


@pytest.mark.parametrize("name", COMMAND_CASES)
def test_untouched_widgets_add_no_arguments(processing, name):
    expected = ["--count=50"] if name == "design" else []
    values = (
        {"SITE_DIRECTORY": "rings.rwl"}
        if "SITE_DIRECTORY" in [item.identifier for item in SCHEMAS[name].parameters]
        else {}
    )
    assert processing.call("read_dialog_arguments", name=name, values=values) == [
        *values.values(),
        *expected,
    ]


def test_widgets_return_the_values_that_were_entered(processing):
    values = {"MODELS": ["glm", "forest"], "MODEL": "gam", "TRANSFORM": "log", "FOLDS": "blocks:5"}
    values.update(RADIUS=0, TUNE=True, CRS="EPSG:3035", BACKGROUND="uniform")
    assert set(processing.call("read_dialog_arguments", name="compare", values=values)) == {
        *("--models=glm,forest", "--model=gam", "--transform=log", "--folds=blocks:5"),
        *("--radius=0", "--tune", "--crs=EPSG:3035", "--background=uniform"),
    }
