import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import geoml
from geoml.errors import InputError

FIRST_YEARS = st.sampled_from([-9990, -1012, -1000, -999, -13, 0, 990, 1989]) | st.integers(
    -3000, 1990
)


def make_table(columns, first_year):
    table = pd.DataFrame({name: pd.Series(values, dtype=float) for name, values in columns.items()})
    return table.set_axis(pd.RangeIndex(first_year, first_year + len(table), name="year"))


def convert_table(table, name):
    with tempfile.TemporaryDirectory() as directory:
        geoml.rings.read(table, Path(directory, name))
        return geoml.rings.read(Path(directory, name))


def generate_values(integers):
    return st.tuples(integers, st.lists(integers | st.none(), max_size=25), integers).map(
        lambda parts: [parts[0], *parts[1], parts[2]]
    )


@given(
    st.dictionaries(
        st.from_regex(r"[0-9AB][0-9AB_.-]{0,5}[0-9AB]", fullmatch=True),
        generate_values(st.sampled_from([0, 999, 9990]) | st.integers(0, 9999)),
        min_size=1,
        max_size=3,
    ),
    FIRST_YEARS,
    st.sampled_from([100, 1000]),
)
def test_rwl_round_trip_is_exact(columns, first_year, scale):
    widths = make_table(columns, first_year) / scale
    pd.testing.assert_frame_equal(convert_table(widths, "site.rwl"), widths, atol=1e-9, rtol=0)


@given(generate_values(st.integers(-998, 9989)), FIRST_YEARS, st.integers(1, 999))
def test_crn_round_trip_is_exact(indices, first_year, depth):
    table = make_table({"std": indices}, first_year) / 1000
    table["std_depth"] = np.where(table["std"].isna(), np.nan, depth)
    pd.testing.assert_frame_equal(convert_table(table, "123456.crn"), table, atol=1e-9, rtol=0)


def test_rwl_has_the_standard_columns(tmp_path):
    widths = make_table({"OAK01A": [1.2, None, 0, 0.35], "OAK02LNG": [None, 10, 0.5, None]}, 1987)
    geoml.rings.read(widths, tmp_path / "oak.rwl")
    lines = (tmp_path / "oak.rwl").read_text("ascii").splitlines()
    assert [line[:9] for line in lines[:3]] == ["OAK    1 ", "OAK    2 ", "OAK    3 "]
    assert lines[1][67:76] == "1987 1990"
    assert lines[3:] == [
        "OAK01A  1987   120  -999     0",
        "OAK01A  1990    35   999",
        "OAK02LNG1988  1000    50",
        "OAK02LNG1990   999",
    ]


def test_width_of_9_99_mm_switches_to_thousandths(tmp_path):
    geoml.rings.read(make_table({"A": [1, 9.99]}, -1002), tmp_path / "a.rwl")
    lines = (tmp_path / "a.rwl").read_text("ascii").splitlines()
    assert lines[3:] == ["A      -1002  1000  9990", "A      -1000 -9999"]


def test_invalid_ids_are_replaced_and_listed(tmp_path, capsys):
    names = ["north_plot_01a", "south_plot_01a", "hplot01a", "Črna #2", "дуб"]
    widths = make_table({name: [index + 1] for index, name in enumerate(names)}, 1990)
    geoml.rings.read(widths, tmp_path / "a.rwl")
    ids = pd.read_csv(tmp_path / "a.ids.csv", index_col="id")["series"]
    assert {"hplot01a", "Crna2"} <= set(ids.index) and ids.index.str.len().max() == 8
    pd.testing.assert_frame_equal(geoml.rings.read(tmp_path / "a.rwl").rename(columns=ids), widths)
    assert "a.ids.csv" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "first_year", "name", "message"),
    [
        ([1, -2], 1990, "a.rwl", "A is -2 in 1991"),
        ([100], 1990, "a.rwl", "A is 100 in 1990"),
        ([1], -12000, "a.rwl", "got -12000"),
        ([1], 1990, "a.crn", "holds a chronology"),
        ([1], 1990, "a.txt", "must end in .csv or .rwl or .crn"),
    ],
)
def test_values_outside_the_format_are_rejected(tmp_path, values, first_year, name, message):
    with pytest.raises(InputError, match=message):
        geoml.rings.read(make_table({"A": values}, first_year), tmp_path / name)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize(("column", "flags"), [("std", []), ("res", ["--residual"])])
def test_chronology_command_writes_crn_and_rwl(sample, tmp_path, cli, column, flags):
    source, crn, rwl = sample / "rings/ash.rwl", tmp_path / "ash.crn", tmp_path / "indices.rwl"
    cli("rings", "chronology", source, "-o", crn, "--indices", rwl, *flags)
    expected = geoml.rings.chronology(source)
    table = expected.table.dropna(subset=column)
    actual = geoml.rings.read(crn)
    assert list(actual) == [column, f"{column}_depth"] and actual.index[0] == table.index[0]
    np.testing.assert_allclose(actual, table[[column, "depth"]], atol=5e-4)
    np.testing.assert_allclose(geoml.rings.read(rwl), expected.indices, atol=5e-4)


def test_rejected_indices_leave_no_chronology_file(tmp_path):
    values = make_table({"A": [-24, -25]}, 1990)
    with pytest.raises(InputError, match="holds only 0 to"):
        geoml.rings.chronology(
            values, tmp_path / "a.csv", detrend="none", indices=tmp_path / "a.rwl"
        )
    assert not (tmp_path / "a.csv").exists()


@pytest.mark.parametrize("name", ["flomaton.crn", "cana209.rwl"])
def test_rewritten_itrdb_file_equals_the_original(reference, tmp_path, name):
    source = reference / "dendro/tucson" / name
    geoml.rings.read(source, tmp_path / name)
    expected, actual = (path.read_text("ascii").splitlines() for path in (source, tmp_path / name))
    assert [line[:57].rstrip() for line in actual[:3]] == [
        line[:57].rstrip() for line in expected[:3]
    ]
    assert [line[6:] for line in actual[3:]] == [line[6:].rstrip() for line in expected[3:]]
