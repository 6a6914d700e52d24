from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

import geoml
from geoml.errors import InputError
from geoml.fitted.functions.allometry import CROSS_SECTION_FACTOR, FangSystem
from geoml.forestry.inventory import read_trees
from geoml.forestry.options import TreeOptions
from geoml.forestry.stems import read_sections
from geoml.forestry.taper import fang

TRUE_SYSTEM = FangSystem(6e-5, 1.85, 1.02, 0.9e-5, 3.8e-5, 2.7e-5, 0.09, 0.58, stump=0.2)
FORM_COEFFICIENTS = st.floats(0.5e-5, 5e-5)
SYSTEMS = st.builds(
    FangSystem,
    b1=FORM_COEFFICIENTS,
    b2=FORM_COEFFICIENTS,
    b3=FORM_COEFFICIENTS,
    p1=st.floats(0.04, 0.25),
    p2=st.floats(0.4, 0.9),
)


def compute_published_diameter(system, D, H, h, s):
    """Evaluate the system with the formulas and symbols of the literature."""
    a0, a1, a2, b1, b2, b3, p1, p2, _ = astuple(system)
    q = h / H
    i1, i2 = p1 <= q <= p2, q > p2
    beta = b3 if i2 else b2 if i1 else b1
    alpha1 = (1 - p1) ** ((b2 - b1) * CROSS_SECTION_FACTOR / (b1 * b2))
    alpha2 = (1 - p2) ** ((b3 - b2) * CROSS_SECTION_FACTOR / (b2 * b3))
    r0, r1, r2 = (
        (1 - s / H) ** (CROSS_SECTION_FACTOR / b1),
        (1 - p1) ** (CROSS_SECTION_FACTOR / b1),
        (1 - p2) ** (CROSS_SECTION_FACTOR / b2),
    )
    denominator = b1 * (r0 - r1) + b2 * (r1 - alpha1 * r2) + b3 * alpha1 * r2
    c2 = a0 * D**a1 * H ** (a2 - CROSS_SECTION_FACTOR / b1) / denominator
    height_term = H ** ((CROSS_SECTION_FACTOR - b1) / b1) * (1 - q) ** (
        (CROSS_SECTION_FACTOR - beta) / beta
    )
    return (c2 * height_term * alpha1 ** (i1 + i2) * alpha2**i2) ** 0.5


def simulate_stems(tree_count, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    dbh = rng.uniform(12, 60, tree_count)
    height = 1.3 + 30 * (1 - np.exp(-0.05 * dbh)) * rng.uniform(0.8, 1.2, tree_count)
    volume_factors = 1 + 2 * noise * rng.normal(size=tree_count)
    volume = TRUE_SYSTEM.a0 * dbh**TRUE_SYSTEM.a1 * height**TRUE_SYSTEM.a2 * volume_factors
    trees = pd.DataFrame(
        {"tree": range(tree_count), "dbh": dbh, "height": height, "volume": volume}
    )
    rows = [
        (
            n,
            section_height,
            compute_published_diameter(TRUE_SYSTEM, dbh[n], height[n], section_height, 0.2)
            * volume_factors[n] ** 0.5,
        )
        for n in range(tree_count)
        for section_height in [0.2, 0.7, *np.arange(1.3, height[n], 1.5)]
    ]
    sections = pd.DataFrame(rows, columns=["tree", "section_height", "diameter"])
    sections["diameter"] *= 1 + noise * rng.normal(size=len(sections))
    return trees, sections


def read_stems(trees, sections, **options):
    config = TreeOptions(**options)
    return read_sections(sections, read_trees(trees, config), config)


@given(SYSTEMS, st.floats(8, 80), st.floats(10, 40), st.floats(0.02, 0.99))
def test_profile_matches_published_equations_and_integrates_to_volume(
    system, dbh, height, relative_height
):
    system, section_height = replace(system, stump=0.15), relative_height * height
    diameter = system.diameter(dbh, height, section_height)
    assert diameter == pytest.approx(
        compute_published_diameter(system, dbh, height, section_height, 0.15), 1e-9
    )
    assert system.height_at(dbh, height, diameter) == pytest.approx(section_height, 1e-8)

    def integrate_profile(top):
        join_heights = [system.p1 * height, system.p2 * height]
        return quad(
            lambda h: CROSS_SECTION_FACTOR * system.diameter(dbh, height, h) ** 2,
            0.15,
            top,
            points=join_heights,
        )[0]

    assert integrate_profile(height) == pytest.approx(
        system.a0 * dbh**system.a1 * height**system.a2, 1e-7
    )
    assert integrate_profile(section_height) == pytest.approx(
        system.merchantable_volume(dbh, height, diameter), 1e-7
    )


def test_stem_below_top_diameter_has_no_merchantable_volume():
    assert TRUE_SYSTEM.merchantable_volume(8, 10, 30) == 0
    assert TRUE_SYSTEM.merchantable_volume(8, 10, 0) == pytest.approx(TRUE_SYSTEM.volume(8, 10))
    assert TRUE_SYSTEM.diameter(8, 10, 11) == 0


def test_exact_sections_recover_coefficients():
    result = fang.fit_fang(read_stems(*simulate_stems(12))).system
    np.testing.assert_allclose(astuple(result), astuple(TRUE_SYSTEM), 1e-5)


def test_standard_errors_match_sampling_variation():
    fits = [fang.fit_fang(read_stems(*simulate_stems(40, 0.02, seed))) for seed in range(12)]
    estimates, errors = (
        np.array([[row[key] for row in fit.coefficients] for fit in fits])
        for key in ("estimate", "se")
    )
    z = (estimates - astuple(TRUE_SYSTEM)[:8]) / errors
    assert 0.7 < z.std() < 1.5
    assert np.abs(z.mean(axis=0)).max() < 1.2


def test_missing_volume_is_integrated_from_sections():
    # Smalian's formula is exact for a paraboloid, whose volume is half that of its cylinder.
    trees = pd.DataFrame({"tree": ["whole", "butt only"], "dbh": 29, "height": 20})
    section_height = np.array([20, 0, 3, 11, 0, 1, 2])
    names = np.repeat(trees["tree"].to_numpy(), [4, 3])
    sections = pd.DataFrame(
        {"tree": names, "h": section_height, "d": 30 * np.sqrt(1 - section_height / 20)}
    )
    np.testing.assert_allclose(
        read_stems(trees, sections).volume, [CROSS_SECTION_FACTOR * 30**2 * 20 / 2, np.nan]
    )


def test_diameter_column_consistent_with_volumes_is_selected():
    trees, sections = simulate_stems(8)
    bark_sections = sections.rename(columns={"diameter": "dib"}).assign(
        dob=sections["diameter"] * 1.08
    )
    np.testing.assert_array_equal(
        read_stems(trees, bark_sections).section_diameters, bark_sections["dib"]
    )
    requested = read_stems(trees, bark_sections, section_diameter="dob")
    np.testing.assert_array_equal(requested.section_diameters, bark_sections["dob"])


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda s: s.assign(diameter=s.diameter * 10), "same units"),
        (lambda s: s.assign(section_height=s.section_height * 3.28), "same units"),
        (lambda s: s.assign(section_height=1.5), "above the ground"),
        (lambda s: s.assign(tree=s.tree + 1), 'has no tree "8"'),
        (lambda s: s.rename(columns={"tree": "number"}), "tree="),
        (lambda s: s.assign(diameter=s.diameter.mask(s.index == 3, 900)), "row 4: a section 900"),
    ],
)
def test_inconsistent_sections_raise(modify, message):
    trees, sections = simulate_stems(8)
    with pytest.raises(InputError, match=message):
        read_stems(trees, modify(sections))


def test_fits_exclude_all_measurements_of_test_trees(monkeypatch):
    fit_fang, fit_subset = fang.fit_fang, fang.FangRegressor.fit_subset
    diameters_by_fit, fitted_diameters = {}, []

    def record_fit(stems):
        assert set(stems.dbh) not in diameters_by_fit.values()  # no set of trees is fitted twice
        diameters_by_fit[fit := fit_fang(stems)] = set(stems.dbh)
        return fit

    def record_estimator(estimator, subset, **options):
        fitted_diameters.append(diameters_by_fit[fit_subset(estimator, subset, **options).fit_])
        return estimator

    monkeypatch.setattr(fang, "fit_fang", record_fit)
    monkeypatch.setattr(fang.FangRegressor, "fit_subset", record_estimator)
    result = geoml.stem_taper(*simulate_stems(12, 0.02), folds="kfold:2", workers=1)
    for validation, fitted in (
        (result.diameters, fitted_diameters[:2]),
        (result.volumes, fitted_diameters[2:4]),
    ):
        for split, dbh in zip(validation.folds.splits, fitted, strict=True):
            assert len(dbh) == 6
            assert not dbh & set(validation.data.X["dbh"].iloc[split.test])


def test_command_writes_predictions_model_and_report(cli, tmp_path):
    for name, table in zip(("trees", "sections"), simulate_stems(12), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    files, output_directory = (tmp_path / "trees.csv", tmp_path / "sections.csv"), tmp_path / "out"
    cli(
        "trees",
        "taper",
        *files,
        "--top",
        10,
        "--at",
        "5",
        "--folds",
        "kfold:2",
        "-o",
        output_directory,
    )
    trees = pd.read_csv(output_directory / "tree_volumes.csv")
    sizes = trees["dbh"].to_numpy(), trees["height"].to_numpy()
    for column, expected in {
        "predicted_volume_m3": trees["volume"],
        "merchantable_height_m": TRUE_SYSTEM.height_at(*sizes, 10),
        "merchantable_volume_m3": TRUE_SYSTEM.merchantable_volume(*sizes, 10),
        "diameter_at_5m_cm": TRUE_SYSTEM.diameter(*sizes, 5),
    }.items():
        np.testing.assert_allclose(trees[column], expected, 1e-4)
    reloaded_predictions = geoml.load_model(output_directory / "model.geoml").predict(
        trees.assign(section_height_m=5)
    )
    np.testing.assert_allclose(reloaded_predictions, trees["diameter_at_5m_cm"], 1e-6)
    assert set(pd.read_csv(output_directory / "scores.csv")["target"]) == {"diameter", "volume"}
    assert "Errors along the stem" in (output_directory / "report.html").read_text("utf-8")


def test_sweetgum_is_predicted_accurately(reference):
    result = geoml.stem_taper(reference / "sweetgum/trees.csv", reference / "sweetgum/sections.csv")
    assert result.diameters.score("r2") > 0.95
    assert result.volumes.score("r2") > 0.97
    assert result.coefficients["se"].notna().all()
