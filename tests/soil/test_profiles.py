import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geoml
from geoml.errors import InputError
from geoml.soil.spline import integrate_spline

STOCK = {"concentration": "value", "concentration_units": "g/kg", "bulk_density": 1.0}


def create_horizons(rows):
    return pd.DataFrame(rows, columns=["pit", "top", "bottom", "value"])


def convert_horizons(horizons, output=None, **options):
    defaults = {"profile": "pit", "top": "top", "bottom": "bottom", "depths": "0,30"}
    return geoml.soil_profiles(horizons, output, **defaults | options)


def test_spline_matches_mpspline2():
    rows = [("a", 10 * i, 10 * i + 10, value) for i, value in enumerate([5.4, 5.3, 5.6, 7.0])]
    table = convert_horizons(create_horizons(rows), depths=[0, 10]).table
    assert table["value_0_10cm"][0] == pytest.approx(5.39387657998405, abs=1e-13)


def test_spline_with_gap_matches_numerical_minimizer():
    tops, bottoms, values = np.array([[0, 8, 30], [8, 20, 50], [30.0, 12, 7]])
    centers = np.arange(500) / 10 + 0.05
    averaging = (centers > tops[:, None]) & (centers < bottoms[:, None])
    averaging = averaging / averaging.sum(axis=1, keepdims=True)
    differences = np.diff(np.eye(500), axis=0)
    hessian = averaging.T @ averaging / 3 + 0.5 * differences.T @ differences * 10
    expected = np.linalg.solve(hessian, averaging.T @ values / 3).cumsum()[49::50] / 10
    actual = integrate_spline(tops, bottoms, values, np.arange(5.0, 51, 5), 0.5)
    np.testing.assert_allclose(actual, expected, 1e-4)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 60), st.floats(0, 99)), min_size=1))
def test_unsmoothed_spline_retains_horizon_means(horizons):
    gaps, thicknesses, values = np.array(horizons).T
    bottoms = (gaps + thicknesses).cumsum()
    tops = bottoms - thicknesses
    integrals = integrate_spline(tops, bottoms, values, np.array([tops, bottoms]), 0)
    np.testing.assert_allclose((integrals[1] - integrals[0]) / thicknesses, values, atol=1e-7)


@pytest.mark.parametrize("shallow", ["skip", "rock"])
def test_profile_does_not_depend_on_the_other_profiles(shallow, monkeypatch):
    monkeypatch.setattr("geoml.soil.intervals._MAX_BATCH_SIZE", 60)
    rng = np.random.default_rng(0)
    rows = [
        (f"p{pit}", top and top + rng.choice([0, 0, 3, -4]), top + 15, rng.random())
        for pit in range(12)
        for top in range(0, 15 * rng.integers(1, 5), 15)
    ]
    horizons = create_horizons(rows)
    options = {"depths": "0,10,50", "shallow": shallow, "properties": "value"}
    combined = convert_horizons(horizons, **options)
    results = [convert_horizons(rows, **options) for _, rows in horizons.groupby("pit", sort=False)]
    assert set(combined.problems["problem"]) == {"gap", "overlap", "shallow"}
    for name in ("table", "problems"):
        expected = [row for result in results for row in getattr(result, name).to_numpy()]
        np.testing.assert_equal(
            getattr(combined, name).to_numpy().tolist(), list(map(list, expected))
        )


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"c": 50, "bd": 1500, "cf": 10}, {"concentration_units": "g/kg"}),
        ({"C (%)": 5, "bd": 1.5, "cf_fraction": 0.1}, {}),
        ({"c_mg_kg": 50_000, "bd": 1.5, "cf": 10}, {}),
    ],
)
def test_stock_matches_gsif_in_any_units(columns, options):
    horizons = pd.DataFrame([{"pit": 1, "top": 0, "bottom": 30, **columns}])
    options = options | dict(zip(["concentration", "bulk_density", "coarse"], columns, strict=True))
    table = convert_horizons(horizons, stock_units="kg/m2", **options).table
    assert table["stock_kg_m2_0_30cm"][0] == pytest.approx(20.25)
    assert convert_horizons(horizons, **options).table.iloc[0, -1] == pytest.approx(202.5)


def test_stocks_match_edgeroi_reference(reference):
    table = convert_horizons(
        pd.read_csv(reference / "soil_profiles/edgeroi_ed079.csv").assign(pit="ed079"),
        top="upper_limit",
        bottom="lower_limit",
        depths="0-30,0-100",
        concentration="carbon_content",
        concentration_units="g/kg",
        bulk_density="bulk_density",
        coarse="CF",
        stock_units="kg/m2",
    ).table
    assert table.filter(like="stock").round(1).iloc[0].tolist() == [2.9, 6.5]


def test_irregular_profiles_are_listed_and_never_extrapolated():
    horizons = create_horizons(
        [
            *[("gap", 20, 40, 4), ("gap", 0, 10, 4)],
            *[("overlap", 0, 20, 2), ("overlap", 10, 30, 8)],
            *[("shallow", 0, 20, 5), ("buried", 5, 40, 5), ("empty", 0, 40, np.nan)],
            *[("litter", -4, 0, 400), ("litter", 0, 30, 3)],
        ]
    )
    result = convert_horizons(horizons, **STOCK)
    expected = np.array([4, 5, np.nan, np.nan, np.nan, 3])
    np.testing.assert_allclose(result.table["value_0_30cm"], expected)
    np.testing.assert_allclose(result.table["stock_t_ha_0_30cm"], 3 * expected)
    assert result.problems.iloc[:, :4].to_numpy().tolist() == [
        ["gap", "gap", 10, 20],
        ["overlap", "overlap", 10, 20],
        ["shallow", "shallow", 20, 30],
        ["buried", "no surface horizon", 0, 5],
        ["empty", "no values", 0, 30],
        ["litter", "invalid depths", -4, 0],
    ]


def test_stock_ends_at_rock():
    horizons = create_horizons([("a", 0, 20, 5)])
    options = {"shallow": "rock", "depths": "0,30,60", "properties": "value"}
    table = convert_horizons(horizons, **STOCK, **options).table
    np.testing.assert_allclose(table.iloc[0, 1:].astype(float), [5, np.nan, 10, 0])


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"top": "bottom", "bottom": "top"}, "increase downward"),
        ({"top": [0, 0.1], "bottom": [0.1, 0.4]}, {}, "depth_units"),
        ({"lon": [1, 2], "lat": 1}, {}, 'several values of "lon"'),
        ({}, {"concentration": "value", "bulk_density": 1.3}, "concentration_units"),
        ({}, {"concentration": "value"}, "needs both"),
        ({"cf": 0.2}, STOCK | {"coarse": "cf"}, "cf_fraction"),
        ({"bd": [1.2, 12]}, STOCK | {"bulk_density": "bd"}, "row 2: a bulk density"),
        ({}, {"depths": "30,0"}, "ascending"),
        ({}, {"depths": "50,60"}, "no profile spans"),
    ],
)
def test_ambiguous_input_raises(columns, options, message):
    horizons = create_horizons([("a", 0, 10, 5), ("a", 10, 40, 3)]).assign(**columns)
    with pytest.raises(InputError, match=message):
        convert_horizons(horizons, **options)


def test_geometry_is_retained_and_meters_are_converted(tmp_path):
    horizons = create_horizons([("a", 0, 0.1, 6), ("a", 0.1, 0.3, 3)])
    horizons = gpd.GeoDataFrame(horizons, geometry=gpd.points_from_xy([7, 7], [8, 8], crs=32633))
    convert_horizons(horizons, tmp_path / "pits.gpkg", depth_units="m", smoothing=0)
    table = gpd.read_file(tmp_path / "pits.gpkg")
    assert (table.crs, table.geometry.x[0]) == (32633, 7)
    assert table["value_0_30cm"][0] == pytest.approx(4)


def test_output_gives_a_map_per_depth(cli, sample, tmp_path):
    columns = ["--profile", "pit", "--top", "top_cm", "--bottom", "bottom_cm"]
    table = tmp_path / "depths.csv"
    cli("soil", "profiles", sample / "horizons.csv", *columns, "--depths", "0,15,30", "-o", table)
    assert "gap" in set(pd.read_csv(tmp_path / "depths_problems.csv")["problem"])
    options = {"target": "carbon_*", "model": "linear", "folds": "kfold:2", "resolution": 600}
    result = geoml.make_map(table, sample / "altitude.tif", tmp_path / "maps", **options)
    assert list(result.models) == ["carbon_g_kg_0_15cm", "carbon_g_kg_15_30cm"]
    assert all(model.scores["r2"] > 0.4 for model in result.models.values())
