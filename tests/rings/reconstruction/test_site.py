"""Verification, scaling, nests, errors and the search for a season, at one location."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import geoml
from helpers.rings import generate_red_noise, make_monthly_table

OPTIONS = {"models": "linear", "folds": "kfold:5", "tune": False, "workers": 1}
YEARS = pd.RangeIndex(1801, 2001, name="year")


def simulate_proxies(seed, proxy_count=1):
    rng = np.random.default_rng(seed)
    truth = pd.Series(15 + rng.normal(size=200), YEARS, name="tmp")
    noise = pd.DataFrame(rng.normal(size=(200, proxy_count)), YEARS, list("abc")[:proxy_count])
    return noise.add(truth, axis=0), truth


def predict_by_least_squares(proxies, observed):
    design = proxies.assign(intercept=1.0)
    return design @ np.linalg.lstsq(design.loc[observed.index], observed)[0]


def test_split_verification_matches_its_definitions():
    proxies, truth = simulate_proxies(0)
    table = geoml.rings.reconstruct(proxies, truth.loc[1941:], **OPTIONS).verification
    early, late = truth.loc[1941:1970], truth.loc[1971:]
    assert table["calibration"].tolist() == ["1941-1970", "1971-2000"]
    for (_, row), train, test in zip(table.iterrows(), (early, late), (late, early), strict=True):
        fitted = predict_by_least_squares(proxies, train)
        predicted = fitted[test.index]
        errors, residuals = predicted - test, fitted[train.index] - train
        agreement_count = ((predicted > train.mean()) == (test > train.mean())).sum()
        expected = {
            "calibration_r": train.corr(fitted),
            "calibration_durbin_watson": (residuals.diff() ** 2).sum() / (residuals**2).sum(),
            "r": test.corr(predicted),
            "re": 1 - (errors**2).sum() / ((test - train.mean()) ** 2).sum(),
            "ce": 1 - (errors**2).sum() / ((test - test.mean()) ** 2).sum(),
            "sign_agreements": agreement_count,
            "sign_disagreements": 30 - agreement_count,
            "sign_p": binomtest(agreement_count, 30, alternative="greater").pvalue,
            "durbin_watson": (errors.diff() ** 2).sum() / (errors**2).sum(),
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)


def test_variance_scaling_holds_in_the_series_the_folds_and_the_model_file(tmp_path):
    proxies, truth = simulate_proxies(1)
    x, y = proxies["a"], truth.loc[1941:]

    def scale(years):
        return y[years].mean() + (x - x[years].mean()) * y[years].std() / x[years].std()

    options = OPTIONS | {"folds": "oldest:50%"}
    result = geoml.rings.reconstruct(proxies, y, tmp_path, scale_variance=True, **options)
    np.testing.assert_allclose(result.table["prediction"], scale(y.index), atol=1e-4)
    held_out = result.comparison.validations["linear"].predictions["predicted"]
    np.testing.assert_allclose(held_out, scale(y.index[30:]).loc[1941:1970], atol=1e-4)
    model = geoml.load_model(tmp_path / "model.geoml")
    np.testing.assert_allclose(model.evaluate(proxies.to_numpy().T)[0], scale(y.index), atol=1e-4)


@pytest.mark.parametrize("is_one_table", [True, False])
def test_each_year_is_predicted_from_the_proxies_that_cover_it(is_one_table):
    proxies, truth = simulate_proxies(2, 3)
    proxies.loc[:1850, "b"] = proxies.loc[:1900, "c"] = proxies.loc[1991:, "c"] = np.nan
    source = proxies if is_one_table else {n: proxies[n].dropna().rename("std") for n in proxies}
    result = geoml.rings.reconstruct(source, truth.loc[1921:], **OPTIONS)
    assert result.nests["proxies"].tolist() == ["a, b, c", "a, b", "a"]
    assert result.verification["nest"].tolist() == [1, 1, 2, 2, 3, 3]
    table = result.table
    for names, years in [("abc", [1901, 1990]), ("ab", [1851, 1900, 2000]), ("a", [1801, 1850])]:
        expected = predict_by_least_squares(proxies[list(names)], truth.loc[1921:1990])
        np.testing.assert_allclose(table["prediction"][years], expected[years], atol=1e-4)
    # The true errors of 1, 2 and 3 such proxies are 1/√2, 1/√3 and 1/2.
    errors = table["error"][[1850, 1900, 1901]]
    assert errors.is_monotonic_decreasing
    np.testing.assert_allclose(errors, np.array([2, 3, 4]) ** -0.5, rtol=0.25)


def test_chronology_that_misses_the_climate_is_left_out(capsys):
    proxies, truth = simulate_proxies(3, 2)
    source = {"living": proxies["a"], "subfossil": proxies["b"].loc[:1900]}
    result = geoml.rings.reconstruct(source, truth.loc[1941:], **OPTIONS)
    assert result.model.predictor_names == ["living"] and "subfossil" in capsys.readouterr().err


def test_intervals_cover_autocorrelated_errors_at_any_sample_depth():
    rng = np.random.default_rng(4)
    depth = np.repeat([2, 20], 100)
    is_covered, widths = [], []
    for _ in range(20):
        truth = pd.Series(rng.normal(size=200), YEARS, name="tmp")
        index = truth + np.sqrt(0.2 + 2.5 / depth) * generate_red_noise(rng, 200, 0.6)
        chronology = pd.DataFrame({"std": index, "depth": depth})
        table = geoml.rings.reconstruct(chronology, truth.loc[1951:], **OPTIONS).table
        is_covered.append(truth.between(table["lower"], table["upper"]))
        widths.append(table["upper"] - table["lower"])
    assert 0.86 < np.mean(is_covered, axis=0)[:150].mean() < 0.94
    assert 0.86 < np.mean(is_covered, axis=0)[:100].mean() < 0.94
    assert np.mean(widths, axis=0)[99] > 1.5 * np.mean(widths, axis=0)[100]


def test_search_finds_the_season_and_matches_naming_it(tmp_path, cli):
    rng = np.random.default_rng(5)
    months = make_monthly_table(rng)
    index = months[["Jun", "Jul"]].mean(axis=1) + 0.1 * rng.normal(size=60)
    index.rename("std").rename_axis("year").to_csv(tmp_path / "site.csv")
    months.to_csv(tmp_path / "tmp.csv")
    files = [tmp_path / "site.csv", tmp_path / "tmp.csv"]
    arguments = ["--season", "search", "--models", "linear", "--json", "-o", tmp_path / "out"]
    payload = json.loads(cli("rings", "reconstruct", *files, *arguments).out)
    assert payload["season"] == "jun-jul" and payload["has_skill"] and payload["search_p"] < 0.01
    named = geoml.rings.reconstruct(*files, season="jun-jul", period="1942-2000", **OPTIONS)
    table = pd.read_csv(tmp_path / "out/reconstruction.csv")
    np.testing.assert_allclose(table["prediction"], named.table["prediction"], atol=1e-4)
    assert pd.read_csv(tmp_path / "out/verification.csv")["season"].tolist() == ["jun-jul"] * 2


def test_search_in_noise_shows_no_skill():
    rng = np.random.default_rng(6)
    searched_scores, named_scores, half_scores = [], [], []
    for _ in range(4):
        months = make_monthly_table(rng)
        index = pd.Series(rng.normal(size=60), months.index, name="std")
        searched = geoml.rings.reconstruct(index, months, season="search", **OPTIONS)
        named = geoml.rings.reconstruct(index, months, season=searched.season, **OPTIONS)
        assert not searched.json_payload["has_skill"]
        searched_scores.append(searched.methods["re"][0])
        named_scores.append(named.methods["re"][0])
        half_scores += searched.verification["re"].tolist()
    assert max(np.mean(searched_scores), np.mean(half_scores)) < 0 < np.mean(named_scores)


def test_held_out_years_do_not_influence_the_season():
    months = make_monthly_table(np.random.default_rng(7))
    anomalies = months - months.mean()
    index = pd.concat([5 * anomalies["Mar"].loc[:1970], anomalies["Aug"].loc[1971:]]).rename("std")
    options = OPTIONS | {"folds": "oldest:29"}
    result = geoml.rings.reconstruct(index, months, season="search", **options)
    assert result.season == "mar"
    assert set(result.comparison.predictions["season"]) == {"aug"}
    assert result.verification["season"].tolist() == ["mar", "aug"]
