import json

import numpy as np
import pandas as pd
import pytest

import geoml
from geoml.errors import InputError
from helpers.rings import (
    compute_season_mean,
    generate_red_noise,
    make_climate_grid,
    make_monthly_table,
    read_named_bands,
)

FAST_OPTIONS = {"models": "linear", "folds": "oldest:10%+kfold:5"}
MODELS_BY_PAPER_NAME = {
    "MLR": "linear",
    "ANN": "brnn",
    "MT": "m5",
    "BMT": "bagged-m5",
    "RF": "forest",
}


def test_albanian_scores_match_weka_and_r(reference):
    directory = reference / "dendro"
    result = geoml.rings.reconstruct(
        directory / "tables/albania.csv",
        directory / "tables/albania_folds.csv",
        target="T_Jun_Jul",
        folds="oldest:7+column:" + ",".join(f"rep{n}" for n in range(1, 11)),
        tune=False,
        param={"brnn.neurons": 1, "pruned": False},
        workers=1,
    )
    assert result.model.predictor_names == ["TRW"]
    actual = result.methods.set_index(["rows", "model"])
    scores = pd.read_csv(directory / "expected/cv/scores.csv").set_index(
        ["table", "test", "method"]
    )
    expected = pd.read_csv(directory / "expected/cv/albania_predictions.csv").sort_values(
        ["rep", "year"]
    )
    for method, name in MODELS_BY_PAPER_NAME.items():
        is_deterministic = name in ("linear", "m5")
        pooled = scores.loc[("albania", "cv_pooled", method), "RMSE"]
        assert actual.loc[("out of fold", name), "rmse"] == pytest.approx(
            pooled, abs=1e-5 if is_deterministic else 0.01
        )
        if is_deterministic:
            predicted = result.comparison.validations[name].predictions["predicted"]
            np.testing.assert_allclose(predicted, expected[method], atol=1e-5)
            holdout = scores.loc[("albania", "holdout", method), ["r", "RE", "CE", "RMSE", "RRSE"]]
            np.testing.assert_allclose(actual.loc[("hold-out", name)], holdout, atol=1e-4)


def test_reconstruct_command_recovers_sample_summers(sample, tmp_path, cli):
    arguments = [
        "rings",
        "reconstruct",
        sample / "rings/cove.rwl",
        sample / "station.csv",
        "-o",
        tmp_path,
    ]
    assert "--target" in cli(*arguments, status=2).err
    assert "--season" in cli(*arguments, "--target", "tmp", status=2).err
    option_arguments = [
        "--target",
        "tmp",
        "--season",
        "jun-aug",
        "--folds",
        "oldest:10%+kfold:3",
        "--json",
    ]
    payload = json.loads(cli(*arguments, *option_arguments, "--param", "trees=10").out)
    assert {row["model"] for row in payload["methods"]} == set(
        MODELS_BY_PAPER_NAME.values()
    ) and payload["has_skill"]
    table = pd.read_csv(tmp_path / "reconstruction.csv", index_col="year")
    truth = pd.read_csv(sample / "truth_summer.csv", index_col="year")["summer"]
    np.testing.assert_allclose(table.loc[1951:, "observed"], truth.loc[1951:], atol=0.006)
    past = table.loc[:1950].query("weak_eps == 0").join(truth)
    assert len(past) > 80 and past["prediction"].corr(past["summer"]) > 0.7
    # Detrending removes the lower mean of the early years.
    removed_trend = truth.loc[1951:].mean() - past["summer"].mean()
    assert (past["prediction"] - past["summer"]).mean() == pytest.approx(removed_trend, abs=0.1)
    assert (
        0.85 < (past["summer"] + removed_trend).between(past["lower"], past["upper"]).mean() < 0.97
    )
    assert table["weak_eps"].iloc[0] == 1
    holdout = pd.read_csv(tmp_path / "predictions.csv").query("repeat == 0")
    assert set(holdout["year"]) == set(range(1951, 1958))
    assert "model tree" in (tmp_path / "report.html").read_text("utf-8") or payload["best"] == "m5"


def test_reconstruction_from_several_proxies_flags_out_of_range_years():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((80, 2)), pd.RangeIndex(1921, 2001, name="year"), ["a", "b"])
    table.loc[[1921, 1922, 1923]] = [[0.5, 0.5], [0.5, 1.5], [np.nan, 0.5]]
    truth = 10 + 2 * table["a"] - table["b"]
    result = geoml.rings.reconstruct(table, truth.loc[1951:].rename("T"), **FAST_OPTIONS).table
    np.testing.assert_allclose(result["prediction"], truth, atol=1e-6)
    assert result["outside_range"].iloc[:2].tolist() == [0, 1] and result["weak_eps"].isna().all()


def test_southern_ring_matches_summer_starting_in_its_year():
    months = make_monthly_table(np.random.default_rng(1))
    summer = (months["Dec"] + months["Jan"].shift(-1) + months["Feb"].shift(-1)) / 3
    result = geoml.rings.reconstruct(
        summer.rename("rwi"), months, season="dec-feb", at=(172, -43), **FAST_OPTIONS
    )
    np.testing.assert_allclose(result.table["observed"], summer.dropna())


def test_noise_reconstruction_warns_of_no_skill(capsys):
    table = make_monthly_table(np.random.default_rng(2))
    result = geoml.rings.reconstruct(table[["Jan", "Jul"]], target="Jul", **FAST_OPTIONS)
    assert not result.json_payload["has_skill"] and "Do not rely" in capsys.readouterr().err
    with pytest.raises(InputError, match="mask= has no effect"):
        geoml.rings.reconstruct(table, target="Jul", mask="a.gpkg")


def reconstruct_test_field(directory, is_northern=True, **options):
    """Reconstruct from two sites that track their cells' summers, the second from 1941."""
    rng = np.random.default_rng(3)
    grid = make_climate_grid(rng, 1921, 80, is_northern)
    grid.sel(time=slice("1961", None)).to_netcdf(directory / "grid.nc")
    summers = compute_season_mean(grid["tmp"], [6, 7, 8] if is_northern else [12, 1, 2])
    rings = pd.DataFrame(
        {"a": summers[:, 1, 1].to_series(), "b": -summers[:, 2, 3].to_series().loc[1941:]}
    )
    sites = pd.DataFrame({"site": ["B", "A"], "lon": [13.5, 11.5], "lat": grid.lat[[2, 1]]})
    rings += 0.1 * rng.normal(size=rings.shape)
    season = "jun-aug" if is_northern else "dec-feb"
    result = geoml.rings.reconstruct(
        rings, f"{directory}/grid.nc:tmp", directory / "out", sites=sites, season=season, **options
    )
    return result, summers


@pytest.mark.parametrize("is_northern", [True, False])
def test_field_is_reconstructed_only_in_cells_and_years_with_skill(tmp_path, is_northern):
    result, summers = reconstruct_test_field(tmp_path, is_northern)
    maps = np.array(list(read_named_bands(tmp_path / "out/reconstruction.tif").values()))
    assert result.rasters["reconstruction.tif"].bands[0].year == (1921 if is_northern else 1922)
    assert np.abs(maps[:40, 1, 1] - summers[:40, 1, 1]).mean() < 0.12
    assert np.abs(maps[20:40, 2, 3] - summers[20:40, 2, 3]).mean() < 0.12
    assert (
        np.isnan(maps[:20, 2, 3]).all()
        and result.skillful_cell_count <= 3
        and result.cell_count == 20
    )
    (re,), (ce,) = (
        read_named_bands(tmp_path / f"out/{name}.tif").values() for name in ("re", "ce")
    )
    assert min(re[1, 1], ce[1, 1], re[2, 3], ce[2, 3]) > 0.9 and np.median(ce) < 0
    assert np.isnan(maps[:, (re <= 0) | (ce <= 0)]).all()


def test_cell_with_one_site_matches_linear_regression(tmp_path):
    result, summers = reconstruct_test_field(
        tmp_path, reach="50km", folds="oldest:50%", years="1930"
    )
    x, y = result.network.series["a"], summers[:, 1, 1].to_series().loc[1961:]
    (reconstruction,), (re,), (ce,) = (
        read_named_bands(tmp_path / f"out/{n}.tif").values() for n in ("reconstruction", "re", "ce")
    )
    assert reconstruction[1, 1] == pytest.approx(
        np.polyval(np.polyfit(x[y.index], y, 1), x[1930]), abs=1e-4
    )
    train, test = y.loc[1981:], y.loc[:1980]
    sse = ((np.polyval(np.polyfit(x[train.index], train, 1), x[test.index]) - test) ** 2).sum()
    expected = [
        1 - sse / ((test - reference_years.mean()) ** 2).sum() for reference_years in (train, test)
    ]
    assert [re[1, 1], ce[1, 1]] == pytest.approx(expected, abs=1e-4)
    assert np.isfinite(re).sum() == 2


def test_noise_network_has_almost_no_skillful_cells(tmp_path):
    rng = np.random.default_rng(4)
    grid = make_climate_grid(rng, shape=(20, 20))
    rings = pd.DataFrame(
        {f"s{i}": generate_red_noise(rng, 60, 0.5) for i in range(12)},
        pd.RangeIndex(1941, 2001, name="year"),
    )
    sites = pd.DataFrame({"site": list(rings), "lon": 20, "lat": 35})
    result = geoml.rings.reconstruct(
        rings, grid["tmp"], tmp_path, sites=sites, season="jul", reach="3000km"
    )
    assert (
        result.skillful_cell_count <= 0.05 * result.cell_count
        and "Do not rely" in result.summary_lines[0]
    )


@pytest.mark.parametrize(
    ("label", "model", "has_tree_section"), [("tree", "m5", True), ("m5", "cart", False)]
)
def test_model_tree_section_depends_on_estimator_not_label(
    tmp_path, label, model, has_tree_section
):
    rng = np.random.default_rng(5)
    table = pd.DataFrame({"rwi": rng.uniform(-2, 2, 80)}, pd.RangeIndex(1921, 2001, name="year"))
    table["tmp"] = np.sin(2 * table["rwi"]) + 0.01 * rng.normal(size=80)
    result = geoml.rings.reconstruct(
        table,
        output=tmp_path,
        target="tmp",
        models={"gam": "gam", label: model},
        folds="kfold:3",
        tune=False,
    )
    assert result.comparison.best == "gam"
    assert ("The model tree" in (tmp_path / "report.html").read_text("utf-8")) == has_tree_section


@pytest.mark.parametrize(
    "folds", ["column:block", "oldest:10%+group:block", "group:block:2", "edge:10%:a+column:block"]
)
def test_fold_label_column_is_not_a_proxy(folds):
    rng = np.random.default_rng(6)
    years = pd.RangeIndex(1941, 2001, name="year")
    table = pd.DataFrame(rng.normal(size=(60, 2)), years, ["a", "tmp"]).assign(block=years % 3)
    result = geoml.rings.reconstruct(table, target="tmp", models="linear", folds=folds)
    assert result.model.predictor_names == ["a"]


def test_linear_model_is_least_squares():
    temperature, noise = np.random.default_rng(1).normal(size=(2, 50))
    index = 1 + 0.1 * (temperature + 1.3 * noise)
    table = pd.DataFrame({"year": range(1951, 2001), "std": index, "tmp": temperature})
    result = geoml.rings.reconstruct(table, target="tmp", models=["linear"], folds="kfold:5")
    expected = np.polyval(np.polyfit(index, temperature, 1), index)
    np.testing.assert_allclose(result.table["prediction"], expected, atol=1e-4)
