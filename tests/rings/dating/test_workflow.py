import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geoml
from helpers.dating import replace_ring, simulate_widths


def test_correlations_equal_dplr_and_the_clean_file_has_no_flag(reference):
    directory = reference / "dendro/crossdating"
    result = geoml.rings.crossdate(reference / "dendro/tucson/co021.rwl")
    expected = pd.read_csv(directory / "co021_interseries.csv")
    np.testing.assert_allclose(result.series["correlation"], expected["res.cor"], atol=1e-9)
    table = pd.read_csv(directory / "co021_segments.csv", dtype={"series": str})
    expected = table.melt("series", var_name="years").dropna().set_index(["series", "years"])
    segments = result.segments
    years = segments["first_year"].astype(str) + "." + segments["last_year"].astype(str)
    actual = segments.set_index(["series", years])["correlation"].reindex(expected.index)
    np.testing.assert_allclose(actual, expected["value"], atol=1e-9)
    assert result.failed_series == []
    assert not result.series["flagged_segments"].any()


def test_every_shifted_series_of_co021_is_found(reference):
    series = geoml.rings.crossdate(reference / "dendro/crossdating/co021_misdated.csv").series
    is_shifted = np.arange(35) % 3 == 0
    assert series["best_shift"].tolist() == is_shifted.astype(int).tolist()
    assert series["flagged_segments"][is_shifted].all()


def test_omitted_absent_rings_of_co021_are_located(reference):
    widths = geoml.rings.read(reference / "dendro/tucson/co021.rwl")
    expected = {}
    for name in widths.columns[::4]:
        interior = widths[name].dropna().iloc[60:-40]
        expected[name] = interior.idxmin()
        widths[name] = replace_ring(widths[name], expected[name], 0)
    errors = geoml.rings.crossdate(widths).ring_errors
    assert errors["series"].tolist() == list(expected)
    assert (errors["kind"] == "missing").all()
    distances = abs(errors["year"] - list(expected.values()))
    assert distances.median() == 0
    assert (distances <= 2).mean() > 0.8
    assert distances.max() <= 10


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(-10, 10))
def test_best_shift_restores_the_dates(seed, error):
    widths = simulate_widths(seed, year_count=100)
    widths["s2"] = widths["s2"].shift(error)
    result = geoml.rings.crossdate(widths)
    assert result.series["best_shift"].tolist() == [0, 0, -error] + [0] * 9
    assert (result.segments.query("series == 's2'")["best_shift"] == -error).all()


def test_misdated_series_in_the_master_do_not_flag_a_correct_segment():
    widths = simulate_widths(series_count=9, correlation=0.95)
    widths.iloc[:, :4] = widths.iloc[:, :4].shift(-1)
    widths.iloc[:100, 7:] = np.nan
    result = geoml.rings.crossdate(widths)
    segments = result.segments[~result.segments["series"].isin(result.failed_series)]
    assert result.failed_series == ["s0", "s1", "s2", "s3"]
    assert (segments.query("p <= 0.05")["best_shift"] == -1).any()
    assert (segments.query("p <= 0.05")["flag"] == "").all()


def test_max_shift_limits_the_search():
    widths = simulate_widths()
    widths["s0"] = widths["s0"].shift(-30)
    row = geoml.rings.crossdate(widths).series.iloc[0]
    assert row["status"] == "unmatched"
    assert pd.isna(row["best_shift"])
    assert geoml.rings.crossdate(widths, max_shift=100).series["best_shift"][0] == 30


@pytest.mark.parametrize("keep", ["first", "last"])
@pytest.mark.parametrize(("kind", "ring_count"), [("missing", 0), ("false", 2)])
def test_a_deleted_or_split_ring_is_located(kind, ring_count, keep):
    widths = simulate_widths(series_count=45, correlation=0.9)
    years = list(range(1850, 1950, 5))
    for name, year in zip(widths, years, strict=False):
        widths[name] = replace_ring(widths[name], year, ring_count, keep)
    result = geoml.rings.crossdate(widths)
    errors = result.ring_errors
    assert errors["series"].tolist() == result.failed_series == list(widths)[:20]
    assert set(errors["kind"]) == {kind}
    distances = errors["year"] - years
    assert distances.mode().tolist() == [0]
    assert (abs(distances) <= 2).mean() >= 0.8
    assert ((errors["earliest"] <= years) & (errors["latest"] >= years)).mean() >= 0.85
    assert set(result.series["best_shift"][:20]) == {0 if keep == "last" else 1 - ring_count}


def test_errors_that_cancel_are_both_found():
    widths = simulate_widths(correlation=0.9)
    widths["s0"] = replace_ring(replace_ring(widths["s0"], 1870, 0), 1930, 2)
    errors = geoml.rings.crossdate(widths).ring_errors
    assert errors["kind"].tolist() == ["missing", "false"]
    np.testing.assert_allclose(errors["year"], [1870, 1930], atol=3, rtol=0)


def test_segments_cover_both_ends_and_short_series():
    widths = simulate_widths(year_count=120)
    widths.loc[:1965, "s1"] = np.nan
    segments = geoml.rings.crossdate(widths, segment=40).segments
    first, *inner, last = segments.query("series == 's0'")["first_year"]
    assert first < 1890
    assert (inner, last) == ([1900, 1920, 1940, 1960], 1961)
    assert segments.query("series == 's1'")["last_year"].tolist() == [2000]


@pytest.mark.parametrize("kind", ["widths", "chronology", "column"])
def test_floating_series_are_dated_by_a_master(kind, tmp_path):
    widths = simulate_widths(series_count=15, year_count=400)
    master, options = widths.iloc[:, 3:], {}
    if kind == "chronology":
        master = geoml.rings.chronology(master).table
    elif kind == "column":
        master = pd.DataFrame({"mean": master.mean(axis=1), "std": master.index % 7})
        options = {"master_column": "mean"}
    rings = {
        "beam": widths.loc[1701:1780, "s0"],
        "post": replace_ring(widths.loc[1801:1950, "s1"], 1880, 0),
        "unrelated": simulate_widths(seed=1, year_count=90)["s0"],
    }
    floating = pd.DataFrame({name: pd.Series(series.to_numpy()) for name, series in rings.items()})
    floating.index = pd.RangeIndex(1, 150, name="year")
    result = geoml.rings.crossdate(floating, tmp_path / "dating", master=master, **options)
    assert result.series["status"].tolist() == ["shifted", "ring error", "unmatched"]
    assert result.series["best_shift"].tolist() == [1700, 1801, pd.NA]
    assert (
        result.ring_errors["earliest"].item() <= 1880 <= result.ring_errors["latest"].item() < 1895
    )
    assert result.series["flagged_segments"][0] == 0
    dated = pd.read_csv(tmp_path / "dating/dated.csv", index_col="year")
    assert dated.to_dict() == {"beam": rings["beam"].to_dict()}


def test_a_master_confirms_dated_series_and_may_match_none(tmp_path):
    widths = simulate_widths()
    result = geoml.rings.crossdate(widths[["s0"]], master=widths.iloc[:, 1:])
    assert result.series["status"].tolist() == ["dated"]
    early = widths[["s0"]].set_axis(widths.index - 500)
    result = geoml.rings.crossdate(early, tmp_path, master=widths, max_shift=10)
    assert result.series["status"].tolist() == ["unmatched"]
    assert not (tmp_path / "dated.csv").exists()


def test_invalid_inputs_are_explained():
    widths = simulate_widths()
    for table in (widths[["s0"]], widths.tail(15)):
        with pytest.raises(geoml.InputError, match=r"no two varying series with 20 years.*master="):
            geoml.rings.crossdate(table)
    with pytest.raises(geoml.InputError, match="the master has under 20 years"):
        geoml.rings.crossdate(widths, master=widths.tail(15))
    with pytest.raises(geoml.InputError, match="used only with master="):
        geoml.rings.crossdate(widths, master_column="std")


def test_the_command_writes_tables_and_a_report(cli, tmp_path):
    widths = simulate_widths().rename(columns={"s0": "<b>&$x$"})
    widths.iloc[:, 0] = widths.iloc[:, 0].shift(1)
    widths["s1"] = replace_ring(widths["s1"], 1900, 0)
    widths.to_csv(tmp_path / "widths.csv")
    output = tmp_path / "dating"
    payload = json.loads(
        cli("rings", "crossdate", tmp_path / "widths.csv", "-o", output, "--json").out
    )
    assert payload["failed_series"] == ["<b>&$x$", "s1"]
    series = pd.read_csv(output / "series.csv")
    assert series["best_shift"].tolist() == [-1] + [0] * 11
    flags = pd.read_csv(output / "segments.csv").groupby("series", sort=False)["flag"].count()
    assert series["flagged_segments"].tolist() == flags.tolist()
    report = (output / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;&amp;$x$" in report
    assert "<b>&" not in report
    assert "missing ring near" in report
