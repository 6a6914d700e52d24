"""The outputs of complete runs, opened in QGIS."""

import geopandas
import numpy as np
import pytest
import rasterio

import geoml
from helpers.report import PREDICTOR, SPECIAL_CHARACTER_NAMES, TARGET

KINDS = ["numbers", "classes", "presence", "many"]
RENDERERS = {"class": "paletted", "inside": "paletted"}


def read_expected_value(path, point, band=1):
    with rasterio.open(path) as source:
        value = next(source.sample([point], band, masked=True))[0]
        return pytest.approx(value * source.scales[band - 1] + source.offsets[band - 1])


@pytest.mark.parametrize("kind", KINDS)
def test_every_raster_opens_styled(qgis, runs, sample, kind):
    result = runs(kind)
    point = runs("classes").data.xy[0]
    assert set(result.folder.rglob("*.tif")) == {r.path for r in result.rasters.values()}
    for raster in result.rasters.values():
        displayed, band = qgis(raster.path, [point]), raster.bands[0]
        assert displayed["renderer"] == RENDERERS.get(band.role, "singlebandpseudocolor"), (
            raster.path
        )
        assert displayed["crs"] == "EPSG:32616"
        assert displayed["values"] == [read_expected_value(raster.path, point)]
        assert displayed["rendered_colors"] != ["#ff00ff"]
        if band.role == "class":
            assert displayed["legend"] == list(band.classes.values())
        else:
            assert all(
                end.endswith(band.units or "") and "nan" not in end for end in displayed["ends"]
            )


@pytest.mark.parametrize("kind", KINDS)
def test_project_contains_every_band_and_shows_only_the_map(qgis, runs, kind):
    result = runs(kind)
    point = runs("classes").data.xy[0]
    displayed = qgis(result.folder / "map.qgz", [point])
    rasters = [layer for layer in displayed["layers"] if "band" in layer]
    assert len(rasters) == sum(len(raster.bands) for raster in result.rasters.values())
    assert {layer["crs"] for layer in [displayed, *displayed["layers"]]} == {"EPSG:32616"}
    visible_layers = [layer for layer in displayed["layers"] if layer["visible"]]
    assert [layer["group"] for layer in visible_layers] == ["Samples", "Applicability", "Map"]
    assert visible_layers[-1]["values"] == [
        read_expected_value(result.folder / "prediction.tif", point)
    ]


def test_special_characters_in_names_are_preserved(qgis, runs):
    layers = qgis(runs("numbers").folder / "map.qgz")["layers"]
    assert layers[-1]["name"] == f"{TARGET} (<t/ha>)"
    assert PREDICTOR in next(layer for layer in layers if layer["name"] == "out of range")["legend"]
    assert set(qgis(runs("classes").folder / "prediction.tif")["legend"]) <= set(
        SPECIAL_CHARACTER_NAMES
    )


def test_scenario_shares_the_ramp_of_the_baseline(qgis, runs):
    ranges = {
        layer["name"]: layer.get("range")
        for layer in qgis(runs("numbers").folder / "map.qgz")["layers"]
    }
    assert ranges[f"{TARGET} scenario (<t/ha>)"] == ranges[f"{TARGET} (<t/ha>)"]


def test_samples_with_positive_residuals_are_red(qgis, runs):
    path = runs("numbers").folder / "samples.gpkg"
    displayed, residuals = qgis(path), geopandas.read_file(path, layer="samples")["residual"]
    assert (displayed["renderer"], displayed["field"]) == ("graduatedSymbol", "residual")
    assert displayed["crs"] == "EPSG:32616"
    assert None not in displayed["symbols"]
    assert displayed["symbols"][residuals.argmax()] == "#b2182b"
    assert displayed["symbols"][residuals.argmin()] == "#2166ac"


@pytest.mark.parametrize("kind", KINDS)
def test_every_sample_has_a_symbol_in_every_style(qgis, runs, kind):
    layers = qgis(runs(kind).folder / "map.qgz")["layers"]
    styles = {layer["field"]: layer for layer in layers if layer["group"] == "Samples"}
    assert all(None not in layer["symbols"] for layer in styles.values())
    if kind != "many":
        assert styles["fold"]["legend"] == ["fold 1", "fold 2", "fold 3", "fold 4"]
        assert len(set(styles["fold"]["symbols"])) == 4


def test_samples_layer_contains_predictions_and_input_columns(runs):
    result = runs("numbers")
    points = geopandas.read_file(result.folder / "samples.gpkg", layer="samples")
    predictions = result.validation.predictions
    for column in ("observed", "predicted", "residual", "fold"):
        np.testing.assert_allclose(points[column], predictions[column])
    assert set(points["fold_2"]) == {"the user's own"}
    assert list(points[TARGET]) == list(points["observed"])
    np.testing.assert_allclose(points.to_crs(4326).geometry.x, points["lon"])


def test_int16_raster_is_displayed_in_band_units(qgis, runs, sample, tmp_path):
    result, path = runs("numbers"), tmp_path / "small.tif"
    layers = {PREDICTOR: sample / "altitude.tif", "cover": sample / "landcover.tif"}
    layers["temperature"] = sample / "temperature.tif"
    geoml.predict(result.model, layers, path, resolution=600, int16=True)
    points = result.data.xy[:5]
    full, small = qgis(result.folder / "prediction.tif", points), qgis(path, points)
    assert small["values"] == pytest.approx(full["values"], abs=0.05)
    assert small["ends"] == full["ends"]


def test_raster_calculator_reproduces_a_glm(qgis, sample, tmp_path):
    layers = {"höhe": tmp_path / "a.tif", "land cover": tmp_path / "c.tif"}
    for file, name in zip(layers.values(), ["altitude.tif", "landcover.tif"], strict=True):
        stack = geoml.stack([sample / name], like=sample / "altitude.tif", resolution=600)
        stack[name.removesuffix(".tif")].rio.to_raster(file)
    options = {"target": "oak", "model": "glm", "folds": "none", "categorical": "land cover"}
    model = geoml.fit(sample / "plots.csv", layers, **options)
    geoml.predict(model, layers, tmp_path / "predicted.tif")
    layer_paths = {name: str(file) for name, file in layers.items()}
    qgis(tmp_path / "calculated.tif", expression=model.summary["expression"], layers=layer_paths)
    with (
        rasterio.open(tmp_path / "predicted.tif") as expected,
        rasterio.open(tmp_path / "calculated.tif") as calculated,
    ):
        assert np.isfinite(expected.read()).mean() > 0.9
        np.testing.assert_allclose(
            calculated.read(masked=True).filled(np.nan), expected.read(), 1e-4, 1e-5
        )


def test_growth_maps_and_samples_follow_the_temporal_controller(qgis, sample, tmp_path, cli):
    inputs = [sample / "rings", sample / "climate.nc", "--sites", sample / "ring_sites.csv"]
    options = ["--model", "linear", "--folds", "years:3", "--years", "2019-2020"]
    cli("rings", "growth", *inputs, *options, "-o", tmp_path)
    site = geopandas.read_file(tmp_path / "samples.gpkg", layer="samples").geometry[0].coords[0]
    displayed = qgis(tmp_path / "map.qgz", [site], year=2020)
    years = [layer for layer in displayed["layers"] if layer["visible"] and layer["group"] == "rwi"]
    assert [layer["year"] for layer in years] == [2019, 2020]
    for layer in years:
        assert (layer["renderer"], layer["range"]) == ("singlebandpseudocolor", years[0]["range"])
        assert layer["values"] == [
            read_expected_value(tmp_path / "prediction.tif", site, layer["band"])
        ]
    assert displayed["rendered_colors"][0] in displayed["layers"][0]["symbols"]
    assert qgis(tmp_path / "map.qgz", [site], year=2050)["rendered_colors"] == ["#ff00ff"]


def test_field_correlation_opens_styled(qgis, sample, tmp_path, cli):
    inputs = [sample / "rings" / "ash.rwl", f"{sample / 'climate.nc'}:tmp", "--at", "-84.37,36.69"]
    cli("rings", "response", *inputs, "-o", tmp_path)
    layer = qgis(tmp_path / "map.qgz", [(-84.37, 36.69)])["layers"][0]
    assert (layer["crs"], layer["range"]) == ("EPSG:4326", [-1, 1])
    assert layer["values"] == [
        read_expected_value(next(tmp_path.glob("field*.tif")), (-84.37, 36.69))
    ]
