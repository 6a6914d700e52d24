"""`auto` with positions, on wide tables and with background points. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import geoml
from geoml.models import AutoClassifier, AutoRegressor


def simulate_survey(pattern_scale=1.0, seed=0):
    """Return 1,000 rows whose target is twice `heat`, plus a spatial pattern and noise."""
    rng = np.random.default_rng(seed)
    x, y = rng.random((2, 1000)) * 1000
    heat = x / 500 + rng.normal(0, 0.3, 1000)
    pattern = pattern_scale * 2 * np.sin(x / 90) * np.cos(y / 110)
    value = 2 * heat + pattern + rng.normal(0, 0.3, 1000)
    return pd.DataFrame({"x": 5e5 + x, "y": 5e6 + y, "heat": heat, "value": value})


def fit_model(table, **options):
    options = {"param": {"trees": 12}, "folds": "none", "crs": 32632, **options}
    return geoml.fit(table, target="value", columns="heat", **options)


@pytest.fixture(scope="module")
def model():
    return fit_model(simulate_survey()[:250])


def test_position_reduces_error_and_preserves_effect_of_predictor(model):
    train, test = simulate_survey()[:250], simulate_survey()[250:]
    plain = fit_model(train, krige="no")
    assert plain.coordinate_crs is None
    errors = [np.std(item.predict(test) - test["value"]) for item in (model, plain)]
    assert errors[0] < 0.55 * errors[1]
    change = model.predict(test.assign(heat=test["heat"] + 0.2)) - model.predict(test)
    assert change.mean() == pytest.approx(0.4, rel=0.15)


def test_prediction_without_position_equals_that_far_from_samples(model, tmp_path):
    test = simulate_survey()[250:270]
    expected = model.predict(test.assign(y=test["y"] + 2e5), crs=32632)
    assert np.abs(model.predict(test) - expected).max() > 0.5
    np.testing.assert_allclose(model.predict(test[["heat"]]), expected)
    model.save(tmp_path / "m.geoml")
    (tmp_path / "m.geoml.private-samples").unlink()
    public = geoml.predict(tmp_path / "m.geoml", test, krige="no")
    np.testing.assert_allclose(public["prediction"], expected)


def test_dense_samples_of_short_range_pattern_get_whole_spatial_term():
    rng = np.random.default_rng(0)
    points, X = rng.random((2500, 2)) * 1000, rng.normal(size=(2500, 1))
    pattern = (
        np.cos(points @ rng.normal(0, 1 / 16, (2, 60)) + rng.uniform(0, 7, 60)).sum(axis=1) / 5
    )
    y = X[:, 0] + pattern + rng.normal(0, 0.2, 2500)
    fitted = AutoRegressor(trees=6, krige="auto", random_state=0)
    fitted.fit(X[:2000], y[:2000], coordinates=points[:2000])
    term = fitted.predict(X[2000:], points[2000:]) - fitted.predict(X[2000:])
    # The best predictor is calibrated: the regression of the truth on it has a slope of 1.
    assert np.polyfit(term, pattern[2000:], 1)[0] == pytest.approx(1, abs=0.05)


def test_uncorrelated_residuals_rarely_get_spatial_term():
    # The likelihood ratio has false positives, so the test counts them.
    models = [fit_model(simulate_survey(0, seed)[:250]) for seed in range(4)]
    assert sum(model.coordinate_crs is not None for model in models) <= 1


@pytest.mark.parametrize("thresholds", [[2], [1, 3]])
def test_position_reduces_brier_score(thresholds):
    table = simulate_survey()
    X, points = table[["heat"]].to_numpy(), table[["x", "y"]].to_numpy()
    y = np.digitize(table["value"], thresholds)
    fitted = AutoClassifier(trees=12, krige="auto", random_state=0)
    fitted.fit(X[:400], y[:400], coordinates=points[:400])
    located, unlocated = fitted.predict_proba(X[400:], points[400:]), fitted.predict_proba(X[400:])
    np.testing.assert_allclose(located.sum(axis=1), 1)
    assert located.min() >= 0
    observed = np.eye(len(thresholds) + 1)[y[400:]]
    assert np.sum((located - observed) ** 2) < 0.8 * np.sum((unlocated - observed) ** 2)


def test_weak_absorption_peak_is_found_in_spectra():
    rng = np.random.default_rng(0)
    bands = np.linspace(0, 1, 600)
    amounts, is_clay = rng.normal(size=160), rng.random(160) < 0.5
    baselines = rng.normal(size=(160, 3)) @ np.array([bands**0, bands, bands**2])
    peaks = 0.05 * np.outer(amounts, np.exp(-(((bands - 0.4) / 0.02) ** 2)))
    X = pd.DataFrame(baselines + peaks + rng.normal(0, 0.002, (160, 600))).rename(columns=str)
    X = X.assign(soil=np.where(is_clay, "clay", "sand"))
    y = amounts + is_clay
    fitted = AutoRegressor(trees=8, random_state=0).fit(X[:60], y[:60])
    assert fitted.score(X[60:], y[60:]) > 0.9
    classifier = AutoClassifier(trees=8, random_state=0).fit(X[:60], y[:60] > 0.5)
    assert classifier.score(X[60:], y[60:] > 0.5) > 0.8


@pytest.mark.parametrize("name", ["auto", "forest"])
def test_background_gives_balanced_suitability_without_spatial_term(name):
    table = simulate_survey()
    presences = table[np.abs(table["heat"] - 1.5) < 0.2][:20]
    samples = pd.concat([presences.assign(value=1), table[300:].assign(value=0)], ignore_index=True)
    model = fit_model(samples, model=name, background="zeros")
    suitability = model.predict(table)
    is_suitable = np.abs(table["heat"] - 1.5) < 0.2
    assert model.coordinate_crs is None
    assert suitability.between(0, 1).all()
    assert suitability[is_suitable].mean() > 0.5  # the fraction of presences there is about 0.15
    assert roc_auc_score(is_suitable, suitability) > 0.95
    with pytest.raises(geoml.InputError, match="background"):
        fit_model(samples, model=name, background="zeros", krige="yes")
