"""Totals with errors, on simulated samples and on the grisons inventory."""

import shutil
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import ndimage, stats

import geoml
from geoml.errors import InputError
from geoml.utils.messages import capture_messages
from helpers.layers import NORTH, UTM, WEST, write_raster

HEAT = np.arange(1600, dtype="float32").reshape(40, 40) / 80 + 10
TRUTH = 3 * HEAT + np.random.default_rng(0).normal(0, 2, HEAT.shape)
HALVES = [shapely.box(WEST + x, NORTH - 400, WEST + x + 200, NORTH) for x in (0, 200, 9000)]
ZONES = gpd.GeoDataFrame({"name": ["west", "east", "far"]}, geometry=HALVES, crs=UTM)
OPTIONS = {"folds": "kfold:5", "workers": 1, "crs": UTM}


@pytest.fixture(scope="module")
def samples():
    rows, columns = np.divmod(np.random.default_rng(1).choice(1600, 100, replace=False), 40)
    stock, is_north = TRUTH[rows, columns], rows < 10
    return pd.DataFrame(
        {
            "x": WEST + 5 + 10 * columns,
            "y": NORTH - 5 - 10 * rows,
            "heat_value": HEAT[rows, columns],
            "stock": stock,
            "cover": np.array(["bare", "grass", "wood"])[np.digitize(stock, [45, 70])],
            "oak": (stock > 70).astype(int),
            "part": np.where(is_north, "north", "south"),
            "stratum_size": np.where(is_north, 400, 1200),
        }
    )


@pytest.fixture(scope="module")
def heat(tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("totals") / "heat.tif", HEAT)


@pytest.fixture(scope="module")
def result(samples, heat):
    ZONES.to_file(heat.parent / "zones.gpkg")
    options = {
        "model": "linear",
        "units": "t/ha",
        "zones": heat.parent / "zones.gpkg",
        "exceed": 60,
    }
    return geoml.make_map(samples, heat, heat.parent / "out", target="stock", **options, **OPTIONS)


def test_zone_totals_have_errors(result, samples):
    west, east, far = pd.read_csv(result.folder / "zonal.csv").to_dict("records")
    assert west["sample_count"] == (samples["x"] < WEST + 200).sum() == 100 - east["sample_count"]
    assert west["total_lower"] < TRUTH[:, :20].mean() * 8 < west["total_upper"]
    # The error of the intercept is 2 / sqrt(100); independent cells would give 2 / sqrt(800).
    assert 0.17 < west["mean_se"] < 0.45
    assert west["total_se"] == pytest.approx(8 * west["mean_se"], rel=1e-4)
    assert west["expected_ha_above:60"] == pytest.approx(4, abs=0.2)
    assert np.isnan(far["total_se"])
    with zipfile.ZipFile(result.folder / "map.qgz") as archive:
        assert b'attr="mean"' in archive.read("map.qgs")
    assert "total_se" in gpd.read_file(result.folder / "zone_outlines.gpkg")


def test_zone_errors_of_the_default_model_have_the_true_size(tmp_path):
    """Errors that rest on the trees' training residuals are 1.5 times too small."""
    rows, columns = np.divmod(np.arange(100), 10)
    west, north = WEST + 40 * columns, NORTH - 40 * rows
    zones = gpd.GeoDataFrame(geometry=shapely.box(west, north - 40, west + 40, north), crs=UTM)
    scores = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        fields = ndimage.gaussian_filter(rng.normal(size=(4, 40, 40)), (0, 2.5, 2.5), mode="wrap")
        fields /= fields.std()
        truth = np.abs(fields[0]) + fields[1] * fields[2] + fields[3] + rng.normal(0, 0.3, (40, 40))
        layers = [
            write_raster(tmp_path / f"{seed}_{i}.tif", fields[i].astype("f4")) for i in range(3)
        ]
        rows, columns = np.divmod(rng.choice(1600, 150, replace=False), 40)
        table = {
            "x": WEST + 5 + 10 * columns,
            "y": NORTH - 5 - 10 * rows,
            "z": truth[rows, columns],
        }
        output = tmp_path / str(seed)
        geoml.make_map(pd.DataFrame(table), layers, output, target="z", krige="yes", **OPTIONS)
        totals = geoml.zonal(output / "prediction.tif", zones)
        expected = truth.reshape(10, 4, 10, 4).mean(axis=(1, 3)).ravel()
        scores.append((totals["mean"] - expected) / totals["mean_se"])
    assert 0.75 < np.sqrt(np.mean(np.square(scores))) < 1.2


def test_whole_area_is_in_the_report_and_from_zonal(result):
    total = result.tables["Whole area"].iloc[1]
    actual = geoml.zonal(result.folder / "prediction.tif", exceed=75).iloc[0]
    assert list(actual[["total", "total_se", "total_upper"]]) == pytest.approx(
        list(total[["estimate", "standard_error", "upper"]]), rel=1e-3
    )
    assert actual["expected_ha_above:75"] == pytest.approx(4, abs=0.3)
    assert f"total stock {total['estimate']:.0f} t (" in (result.folder / "report.html").read_text(
        "utf-8"
    )


def test_design_gives_the_regression_estimator(result, samples):
    path = result.folder / "prediction.tif"
    line = np.polyfit(samples["heat_value"], samples["stock"], 1)
    residuals = samples["stock"] - np.polyval(line, samples["heat_value"])
    actual = geoml.zonal(path, ZONES, design="random", level=0.95).iloc[0]
    west = residuals[samples["x"] < WEST + 200]
    assert actual["mean"] == pytest.approx(
        np.polyval(line, HEAT[:, :20].mean()) + west.mean(), rel=1e-5
    )
    margin = 8 * stats.t.ppf(0.975, len(west) - 1) * west.sem()
    assert actual["total_upper"] - actual["total"] == pytest.approx(margin, rel=1e-3)
    errors = residuals.groupby(samples["part"]).sem() * [0.25, 0.75]
    actual = geoml.zonal(path, design="strata:part").iloc[0]
    assert actual["mean_se"] == pytest.approx(np.hypot(*errors), rel=1e-3)
    with pytest.raises(InputError, match="must be a positive number"):
        geoml.zonal(path, design="weights:part")


def test_map_without_its_companion_says_why(result, tmp_path):
    path = shutil.copy(result.folder / "prediction.tif", tmp_path)
    with capture_messages() as messages:
        assert geoml.zonal(path)["total_se"].isna().all()
    assert any("private-samples is not beside" in message for message in messages)
    (tmp_path / "prediction.tif.private-samples").write_text("truncated")
    with pytest.raises(InputError, match="is damaged"):
        geoml.zonal(path, design="random")


@pytest.mark.parametrize(
    ("target", "label", "model"), [("cover", "wood", "auto"), ("oak", "present", "glm")]
)
def test_areas_follow_from_probabilities(samples, heat, tmp_path, target, label, model):
    result = geoml.make_map(samples, heat, tmp_path, target=target, model=model, **OPTIONS)
    actual = geoml.zonal(tmp_path / "prediction.tif").iloc[0]
    area, error = actual[[f"expected_ha:{label}", f"expected_ha_se:{label}"]]
    assert abs(area - (TRUTH > 70).mean() * 16) < 3 * error < 3
    assert result.tables["Whole area"]["estimate"].iloc[-1] == pytest.approx(area, rel=1e-2)


def test_each_target_has_zone_errors_with_its_shared_error(samples, heat, result, tmp_path):
    table = samples.assign(wood=samples["stock"], wood_shared_se=0.1 * samples["stock"])
    options = OPTIONS | {"model": "kriging", "zones": heat.parent / "zones.gpkg"}
    zones = geoml.make_map(table, heat, tmp_path, target="stock,wood", **options).tables["Zones"]
    stock, wood = zones[zones["name"] == "west"].to_dict("records")
    assert wood["mean_se"] == pytest.approx(np.hypot(stock["mean_se"], 0.1 * wood["mean"]))


def test_map_equals_forestinventory(reference, tmp_path):
    plots = pd.read_csv(reference / "surveys/grisons.csv").query("phase_id_2p == 2")
    layers = {}
    for name, mean in {"mean": 11.39, "stddev": 8.84, "max": 32.68, "q75": 18.03}.items():
        # The second row mirrors the plots about the published mean.
        values = np.array([plots[name], 2 * mean - plots[name]], "float32")
        layers[f"lidar_{name}"] = write_raster(tmp_path / f"{name}.tif", values)
    table = pd.DataFrame(
        {"x": WEST + 5 + 10 * np.arange(67), "y": NORTH - 5, "tvol": plots["tvol"]}
    )
    options = OPTIONS | {"target": "tvol", "model": "linear", "design": "random"}
    actual = geoml.make_map(table, layers, tmp_path / "out", **options).tables["Whole area"].iloc[0]
    assert actual["estimate"] == pytest.approx(376.7426, abs=1e-4)
    assert actual["standard_error"] ** 2 == pytest.approx(202.5602, abs=1e-4)


def test_report_omits_redundant_zone_columns_and_parameters(samples, heat, result, tmp_path):
    options = OPTIONS | {"model": "linear", "zones": heat.parent / "zones.gpkg"}
    geoml.make_map(samples, heat, tmp_path, **options | {"target": "stock", "transform": "sqrt"})
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    header = report.partition("zonal.csv has more columns")[2].partition("</tr>")[0]
    assert "total_upper" in header
    assert ">max<" not in header
    assert "kind=sqrt" not in report
