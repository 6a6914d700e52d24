import json

import numpy as np
import pandas as pd
import pytest

import geoml


@pytest.fixture
def widths():
    """Four series of 1 mm rings. Three decrease in 2005, and all increase in 2012."""
    table = pd.DataFrame(1.0, pd.RangeIndex(2000, 2013, name="year"), list("abcd"))
    table.loc[2005] = [0.6, 0.5, 0.0, 0.9]
    table.loc[2006:2009, "b"] = 0.75
    table.loc[2012] = 1.6
    return table


def test_pointer_years_equal_pointres(reference):
    directory = reference / "dendro/resilience"
    expected = pd.read_csv(directory / "s033_pointer_rgc.csv", index_col="year")
    table = geoml.rings.pointer(directory / "s033_widths.csv")
    assert table.index.tolist() == expected.index.tolist()
    # One change is exactly +60% and one exactly -40%. Rounding error excludes them in pointRes.
    expected.loc[1890, "perc.pos"] = 100 * 5 / 14
    expected.loc[1970, "perc.neg"] = 100 * 12 / 20
    np.testing.assert_allclose(table, expected, atol=0.00501)  # rounded to two decimals


def test_resilience_equals_pointres(reference):
    directory = reference / "dendro/resilience"
    table = geoml.rings.resilience(directory / "s033_widths.csv", years="1878-2013")
    stems = ["resist", "recov", "resil", "rel.resil"]
    for column, stem in zip(table.columns[2:], stems, strict=True):
        expected = pd.read_csv(directory / f"s033_{stem}.csv", index_col="year")
        actual = table.pivot(index="year", columns="series", values=column)
        np.testing.assert_allclose(actual.loc[expected.index], expected, atol=1e-9)


def test_thresholds_are_inclusive(widths):
    table = geoml.rings.pointer(widths)
    assert table.query("pointer != 0")["pointer"].to_dict() == {2005: -1, 2012: 1}
    assert table.loc[2005, ["depth", "percent_negative", "mean_change"]].tolist() == [4, 75, -50]
    for options in ({"decrease": 41}, {"agreement": 76}, {"min_depth": 5}):
        assert geoml.rings.pointer(widths, **options).loc[2005, "pointer"] == 0


def test_resilience_defaults_to_the_negative_pointer_years(widths):
    table = geoml.rings.resilience(widths).set_index("series")
    assert table.loc["b"].tolist() == [2005, 0.5, 1.5, 0.75, 0.25]
    np.testing.assert_array_equal(table.loc["c"], [2005, 0, np.nan, 1, 1])


def test_periods_and_basal_area_change_the_ratios(widths):
    row = geoml.rings.resilience(widths, years=2005, before=1, after=5).iloc[1]
    assert row["resilience"] == pytest.approx(0.8)
    row = geoml.rings.resilience(widths, years=2005, before=1, bai=True).iloc[1]
    assert row["resistance"] == pytest.approx((5.5**2 - 5**2) / (5**2 - 4**2))


def test_invalid_inputs_are_explained(widths):
    with pytest.raises(geoml.InputError, match=r"no ring in 1976\. Its years are 2000 to 2012"):
        geoml.rings.resilience(widths, years=1976)
    with pytest.raises(geoml.InputError, match="no negative pointer year"):
        geoml.rings.resilience(widths[["d"]])
    with pytest.raises(geoml.InputError, match="no series with 21 consecutive rings"):
        geoml.rings.pointer(widths, before=20)
    with pytest.raises(geoml.InputError, match="used only with bai=True"):
        geoml.rings.pointer(widths, diameters=widths)


def test_the_commands_report_years_and_means(cli, widths, tmp_path):
    path = tmp_path / "widths.csv"
    widths.to_csv(path)
    assert (
        "Negative pointer years: 2005."
        in cli("rings", "pointer", path, "-o", tmp_path / "p.csv").out
    )
    output = cli("rings", "resilience", path, "-o", tmp_path / "r.csv", "--json").out
    assert json.loads(output)["means"][0]["resistance"] == pytest.approx(0.5)
    assert len(pd.read_csv(tmp_path / "r.csv")) == 4
