from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import geoml
from geoml.errors import InputError
from geoml.rings.chronologies.proxies import read_sites
from geoml.rings.options.sites import SiteOptions


def make_year_table(columns, first_year=1801):
    table = pd.DataFrame(columns)
    return table.set_axis(pd.RangeIndex(first_year, first_year + len(table), name="year"))


@pytest.fixture(scope="module")
def co021(reference):
    def read_expected(name):
        return pd.read_csv(reference / f"dendro/expected/dplr/co021_{name}.csv", index_col=0)

    return geoml.rings.read(reference / "dendro/tucson/co021.rwl"), read_expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("spline", {}),
        ("spline32", {"wavelength": 32}),
        ("modnegexp", {"detrend": "negexp"}),
        ("mean", {"detrend": "mean"}),
        ("rcs", {"detrend": "rcs"}),
    ],
)
def test_indices_match_dplr(co021, name, options):
    widths, read_expected = co021
    site = geoml.rings.chronology(widths, **options)
    np.testing.assert_allclose(site.indices, read_expected(f"rwi_{name}"), atol=1e-4, rtol=0)
    if name == "modnegexp":
        curve_types = {"NegativeExponential": "negexp", "Line": "line", "Mean": "mean"}
        assert (
            site.curves.tolist()
            == read_expected("modnegexp_curves")["curve"].map(curve_types).tolist()
        )


def test_chronologies_match_dplr(co021):
    widths, read_expected = co021
    biweight_table, mean_table = (
        geoml.rings.chronology(widths, average=a).table for a in ("biweight", "mean")
    )
    actual = np.column_stack([mean_table["std"], biweight_table[["std", "res", "depth"]]])
    np.testing.assert_allclose(actual, read_expected("chron"), atol=1e-6)


@pytest.mark.parametrize(
    ("row", "options"),
    [(0, {}), (1, {"correlation": "pearson"}), (2, {"correlation": "pearson", "tree_id": 5})],
)
def test_rbar_and_eps_match_dplr(co021, row, options):
    widths, read_expected = co021
    actual = geoml.rings.chronology(widths, **options).statistics
    assert [actual[name] for name in ("trees", "rbar", "eps", "snr")] == pytest.approx(
        read_expected("rwi_stats").iloc[row][["n.trees", "rbar.eff", "eps", "snr"]].tolist(),
        abs=1e-6,
    )


def test_negative_exponential_falls_back_to_line_then_mean():
    ages = np.arange(100)
    widths = {"A": 2 * np.exp(-ages / 25) + 0.5, "B": 3 - (ages / 70) ** 2, "C": 1 + ages / 100}
    site = geoml.rings.chronology(make_year_table(widths), detrend="negexp")
    assert site.curves.tolist() == ["negexp", "line", "mean"]
    np.testing.assert_allclose(site.indices["A"], 1, atol=1e-6)


def test_regional_curve_preserves_trend_and_uses_pith_offsets(tmp_path):
    trend = np.linspace(0.8, 1.2, 300)
    widths = make_year_table({f"T{i}": np.full(300, np.nan) for i in range(21)})
    offsets = {name: 1 + 7 * (i % 3) for i, name in enumerate(widths)}
    for i, offset in enumerate(offsets.values()):
        curve = 3 - (np.arange(100) + offset) / 50
        widths.iloc[10 * i : 10 * i + 100, i] = curve * trend[10 * i : 10 * i + 100]
    pd.Series(offsets, name="age").rename_axis("series").to_csv(tmp_path / "pith.csv")
    rcs_index = geoml.rings.chronology(widths, detrend="rcs", pith=tmp_path / "pith.csv").table[
        "std"
    ]
    spline_index = geoml.rings.chronology(widths).table["std"]
    assert rcs_index.iloc[-50:].mean() - rcs_index.iloc[:50].mean() > 0.2
    assert abs(spline_index.iloc[-50:].mean() - spline_index.iloc[:50].mean()) < 0.02
    with pytest.raises(InputError, match="no row for X"):
        geoml.rings.chronology(widths.assign(X=1.0), detrend="rcs", pith=tmp_path / "pith.csv")


@pytest.mark.parametrize("correlation", ["spearman", "pearson"])
def test_rbar_matches_pandas_with_ties_and_missing_values(correlation):
    rng = np.random.default_rng(1)
    common_signal = rng.normal(size=120)
    widths = make_year_table(
        {f"T{i}": (9 + common_signal + rng.normal(size=120)).round(1) for i in range(6)}
    )
    widths.iloc[:45, 0] = widths.iloc[70:, 1] = widths.iloc[[50, 90], 2] = np.nan
    site = geoml.rings.chronology(widths, detrend="none", correlation=correlation)

    def compute_rbar(table):
        matrix = table.corr(correlation, min_periods=30)
        return np.nanmean([matrix.loc[pair] for pair in combinations(table, 2)])

    assert site.statistics["rbar"] == pytest.approx(compute_rbar(widths))
    for year in range(1830, 1896, 5):
        window_rbar = compute_rbar(widths.loc[year - 25 : year + 24])
        tree_count = widths.loc[year].count()
        eps = tree_count * window_rbar / (1 + (tree_count - 1) * window_rbar)
        assert site.table.loc[year, ["rbar", "eps"]].tolist() == pytest.approx([window_rbar, eps])


def test_tree_id_groups_cores_of_one_tree(sample):
    cores, trees = (geoml.rings.chronology(sample / "rings/ash.rwl", tree_id=n) for n in (None, 5))
    assert (cores.statistics["trees"], trees.statistics["trees"]) == (20, 10)
    assert trees.statistics["eps"] < cores.statistics["eps"]
    assert trees.table["eps"].iloc[0] < 0.85 or np.isnan(trees.table["eps"].iloc[0])


def test_chronology_accepts_short_and_constant_series():
    widths = make_year_table(
        {"A": [1, 2, 0, np.nan, np.nan], "B": [2.0] * 5, "C": [np.nan] * 4 + [3]}
    )
    for method in ("spline", "negexp", "mean", "rcs"):
        site = geoml.rings.chronology(widths, detrend=method)
        assert site.table["std"].notna().all() and np.isnan(site.statistics["eps"])


def test_chronology_command_joins_and_standardizes_proxies(sample, tmp_path, cli):
    (tmp_path / "isotopes.csv").write_text("Year,d13C\n2019,-26\n2020,-25\n2021,-24\n")
    arguments = ["rings", "chronology", sample / "rings/ash.rwl", "-o", tmp_path / "ash.csv"]
    result = cli(
        *arguments,
        "--join",
        tmp_path / "isotopes.csv",
        "--zscore",
        "d13c",
        "--indices",
        tmp_path / "i.csv",
    )
    table = pd.read_csv(tmp_path / "ash.csv", index_col="year")
    assert list(table) == ["std", "res", "depth", "rbar", "eps", "d13C"] and "EPS" in result.out
    assert table["d13C"].dropna().to_dict() == {2019: -1, 2020: 0, 2021: 1}
    assert table.loc[2020:, "depth"].tolist() == [20, 0]
    assert pd.read_csv(tmp_path / "i.csv").shape[1] == 21
    assert 'Did you mean "spline"' in cli(*arguments, "--detrend", "splin", status=2).err


def test_detrending_rejects_negative_values():
    with pytest.raises(InputError, match=r'-25 in 1802.*detrend="none"'):
        geoml.rings.chronology(make_year_table({"A": [-24.0, -25.0]}))


def test_summary_lists_the_recent_run_of_strong_eps():
    rng = np.random.default_rng(0)
    widths = np.exp(0.2 * (rng.normal(size=(400, 1)) + rng.normal(size=(400, 14))))
    widths[200:300, 2:] = np.nan
    result = geoml.rings.chronology(pd.DataFrame(widths, pd.RangeIndex(1601, 2001, name="year")))
    assert (result.statistics["strong_from"], result.statistics["strong_to"]) == (1601, 1800)
    assert "from 1601 to 1800 and from 1901 to 2000." in repr(result)


def make_misdated_widths(seed):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=121)
    return make_year_table(
        {
            f"S{seed}T{i}": np.exp(0.3 * signal[int(i == 0) :][:120] + 0.1 * rng.normal(size=120))
            for i in range(8)
        }
    )


def test_chronology_names_misdated_series(capsys):
    result = geoml.rings.chronology(make_misdated_widths(0))
    assert result.statistics["misdated_series"] == ["S0T0"]
    assert "S0T0 (shift by +1 year)" in capsys.readouterr().err
    assert "crossdating check fails for 1 of" in repr(result)


def test_network_gets_one_warning_about_misdated_series(tmp_path, capsys):
    for seed in range(3):
        widths = make_misdated_widths(seed)
        geoml.rings.read(widths.iloc[:, seed // 2 :], tmp_path / f"site{seed}.rwl")
    read_sites({f"site{i}": tmp_path / f"site{i}.rwl" for i in range(3)}, SiteOptions())
    messages = capsys.readouterr().err
    assert messages.count("Warning") == 1
    assert "2 series of 2 sites:\n  site0: S0T0\n  site1: S1T0\n" in messages


def test_summary_states_a_tree_count_only_if_cores_are_grouped():
    widths = make_misdated_widths(0).set_axis([t + c for t in "ABCD" for c in "12"], axis=1)
    assert repr(geoml.rings.chronology(widths)).startswith("8 series, each counted as a tree")
    assert repr(geoml.rings.chronology(widths, tree_id=1)).startswith("8 series of 4 trees")
