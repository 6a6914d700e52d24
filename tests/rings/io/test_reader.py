import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geoml
from geoml.errors import InputError
from helpers.rings import format_tucson_lines, write_lines

WIDTHS = list(range(101, 126))
LINES = format_tucson_lines("AB01", 1897, WIDTHS)
HEADER = [
    "AB     1 A place                                             PSME",
    "AB     2 Somewhere    Fir                120M +4832-12328          1897 1921",
    "AB     3 A. Person",
]
CRN = [
    "REAMSS18189990  09990  09990  09990  09990  09990  09990  09990  0 748  31142  4",
    "REAMSS18201164  51088 109990  09990  09990  09990  09990  09990  09990  09990  0",
]


def read_lines(directory, lines, name="site.rwl", **options):
    return geoml.rings.read(write_lines(directory, lines, name), **options)


def assert_expected_widths(series):
    assert series.dropna().to_dict() == {y: w / 100 for y, w in enumerate(WIDTHS, 1897)}


def test_archived_widths_match_reference(reference):
    expected = pd.read_csv(reference / "dendro/expected/rwl_series.csv", dtype={"series": str})
    assert expected["file"].nunique() == 10
    for file, rows in expected.groupby("file"):
        widths = geoml.rings.read(reference / "dendro/tucson" / file)
        assert sorted(widths) == sorted(rows["series"])
        for row in rows.itertuples():
            actual = widths[row.series].dropna()
            assert (actual.index[0], actual.index[-1]) == (row.first_year, row.last_year)
            assert (len(actual), (actual == 0).sum()) == (row.n, row.n_zero)
            ends_and_sum = row.first_mm, row.last_mm, row.sum_mm
            assert (actual.iloc[0], actual.iloc[-1], actual.sum()) == pytest.approx(ends_and_sum)


def test_archived_chronologies_match_reference(reference):
    expected = pd.read_csv(reference / "dendro/expected/crn_series.csv")
    assert expected["file"].nunique() == 3
    for row in expected.itertuples():
        table = geoml.rings.read(reference / "dendro/tucson" / row.file)
        actual = table[row.chronology].dropna()
        assert (actual.index[0], actual.index[-1], len(actual)) == (
            row.first_year,
            row.last_year,
            row.n,
        )
        assert (actual.iloc[0], actual.iloc[-1], actual.sum()) == pytest.approx(
            (row.first, row.last, row.sum)
        )
        assert table[f"{row.chronology}_depth"].sum() == row.depth_sum


@settings(max_examples=150)
@given(
    name=st.sampled_from(["A", "641114", "EGL101A", "AB 13", "NT01N.S"]),
    first_year=st.one_of(st.integers(-1030, -980), st.integers(-25, 5), st.integers(985, 2000)),
    widths=st.lists(st.integers(0, 998) | st.integers(1000, 30_000), min_size=12, max_size=40),
    marker=st.sampled_from([999, -9999]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from([[], HEADER, ["# a comment"], ["Oaks by the lake", ""]]),
)
def test_tucson_file_round_trips(tmp_path, name, first_year, widths, marker, newline, header):
    path = write_lines(
        tmp_path, header + format_tucson_lines(name, first_year, widths, marker), newline=newline
    )
    units_per_mm = 100 if marker == 999 else 1000
    assert geoml.rings.read(path)[name].to_dict() == {
        year: width / units_per_mm for year, width in enumerate(widths, first_year)
    }


@settings(max_examples=300)
@given(
    line_index=st.integers(1, 2),
    offset=st.integers(8, 71),
    deleted_count=st.integers(0, 7),
    inserted_text=st.text("07 -x\t", max_size=2),
)
def test_corrupted_line_raises_or_shifts_no_other_ring(
    tmp_path, line_index, offset, deleted_count, inserted_text
):
    lines = list(LINES)
    lines[line_index] = (
        lines[line_index][:offset] + inserted_text + lines[line_index][offset + deleted_count :]
    )
    try:
        widths = read_lines(tmp_path, lines)["AB01"].dropna()
    except InputError as error:
        assert "site.rwl, line" in str(error)
    else:
        assert (widths != (widths.index - 1897 + 101) / 100).sum() <= 2


@pytest.mark.parametrize(
    "lines",
    [
        ["\t".join(line.split()) for line in LINES],
        [" ".join(line.split()) for line in LINES],
        [f"{line:<72} SITE" for line in LINES],
        [*LINES[:-1], LINES[-1] + "     0" * 7],
        [LINES[0] + "     0" * 7, *LINES[1:]],
        [*LINES[:-1], LINES[-1].replace("   999", "  999")],
        [LINES[0], LINES[1].replace("   105", "  105"), *LINES[2:]],
        ["\ufeff" + LINES[0], *LINES[1:], "", "\x1a"],
        LINES + LINES,
    ],
    ids=[
        "tabs",
        "spaces",
        "site",
        "padding",
        "first",
        "marker",
        "shifted",
        "control characters",
        "duplicated",
    ],
)
def test_nonstandard_layouts_give_same_widths(tmp_path, lines):
    widths = read_lines(tmp_path, lines)
    assert list(widths) == ["AB01"]
    assert_expected_widths(widths["AB01"])


@pytest.mark.parametrize("name", ["LONGSERIES01", "LONGSERIES01 ", "123456789 ", "den1001m"])
def test_long_series_id_is_parsed(tmp_path, name):
    assert_expected_widths(read_lines(tmp_path, [name + line[8:] for line in LINES])[name.strip()])


@pytest.mark.parametrize(
    "record",
    [
        "AB      2 Norway      Scots pine        1250M  6130 1045     __    1897 1921",
        "AB_LONGS 2 Norway     Scots pine        1250  6130  1045  1897  1921",
        "AB 2 Norway       Scots pine          2560M  2010-09942    __    1897 1921",
        "Q 2QP0AA              EUROPEAN OAK      0175M 05516 00326      1897 1921",
    ],
)
@pytest.mark.parametrize("line_index", [0, 2, 4])
def test_header_is_recognized_by_content(tmp_path, record, line_index):
    lines = [*LINES[:line_index], HEADER[0], record, HEADER[2], *LINES[line_index:]]
    widths = read_lines(tmp_path, lines)
    assert list(widths) == ["AB01"]
    assert_expected_widths(widths["AB01"])


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        ([*LINES, "some words"], "line 5: text without widths"),
        ([LINES[0], LINES[2], LINES[1], LINES[3]], "line 3: AB01 has lines out of order"),
        ([LINES[0], *LINES[2:], LINES[1]], "line 2: AB01 has lines out of order"),
        ([line[:12] + line[13:] for line in LINES], "line 1, 2, 3, 4: widths are out of"),
        ([*LINES[:3], "AB01    1920   124  125   999"], "line 4: widths are out of"),
        ([*LINES[:2], LINES[2] + "\\", LINES[3]], "line 3: widths are out of"),
    ],
)
@pytest.mark.parametrize("name", ["AB01    ", "AB01ABCD"])
def test_irregular_lines_are_read_and_named(tmp_path, capsys, lines, warning, name):
    widths = read_lines(tmp_path, [line.replace("AB01    ", name) for line in lines])
    assert_expected_widths(widths[name.strip()])
    assert warning.replace("AB01", name.strip()) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            ["A       1897    70    80", "A       1900    90   999"],
            {1897: 0.7, 1898: 0.8, 1900: 0.9},
        ),
        (["A       1990 40200100500 30100 -9999"], {1990: 40.2, 1991: 100.5, 1992: 30.1}),
        (["A       1990   296   451-9999"], {1990: 0.296, 1991: 0.451}),
        (
            [
                "A       1479    10",
                "A       1488" + "    -8" * 8 + "    20    30",
                "A       1490   999",
            ],
            {1479: 0.1, 1488: 0.2, 1489: 0.3},
        ),
    ],
    ids=["short first line", "six digits", "joined marker", "padded line"],
)
def test_irregular_fields_keep_their_years(tmp_path, lines, expected):
    assert read_lines(tmp_path, lines)["A"].dropna().to_dict() == expected


def test_irregular_archive_files_are_read_unless_ambiguous(reference):
    tables, errors = {}, []
    for path in sorted((reference / "dendro/tucson_irregular").glob("*.rwl")):
        try:
            tables[path.stem] = geoml.rings.read(path)
        except InputError as error:
            errors.append(str(error).partition(":")[0])
    assert errors == ["newz030.rwl, line 148", "wa023.rwl, line 264"] and len(tables) == 131
    # The expected values are copied from the irregular lines.
    for file, series, year, width in [
        ("ak224", "HI43N", 1879, 0.209),
        ("co691", "wpk061", 1484, 0.143),
        ("germ037", "FRE09A", 1996, 0.076),
        ("mexi025e", "CIA03AEW", 1741, 0.102),
        ("mng045", "ULL2019X", 674, 0.029),
        ("swit157x", "553362", 1979, 0.98),
    ]:
        assert tables[file].loc[year, series] == width


@pytest.mark.parametrize(
    ("first_year", "widths", "warning"),
    [
        (2980, [110, 120], "AB01 run into the future, up to 2981"),
        (1980, [7000, 7500, 8000], "median width of up to 75 mm"),
        (1980, [110, 15_000, 120], "AB01 in 1981 (150 mm)"),
    ],
)
def test_implausible_values_are_named(tmp_path, capsys, first_year, widths, warning):
    table = read_lines(tmp_path, format_tucson_lines("AB01", first_year, widths))
    assert warning in capsys.readouterr().err
    table.to_csv(tmp_path / "table.csv")
    geoml.rings.read(tmp_path / "table.csv")
    assert warning in capsys.readouterr().err
    read_lines(tmp_path, LINES)
    assert "Warning" not in capsys.readouterr().err


def test_encoding_option_decodes_series_ids(tmp_path):
    path = tmp_path / "site.rwl"
    path.write_bytes("\n".join(LINES).replace("AB01", "ДУБ1").encode("cp1251"))
    assert_expected_widths(geoml.rings.read(path, encoding="cp1251")["ДУБ1"])


def test_noaa_template_is_read(tmp_path):
    comments = [
        "# Site, with commas; and more",
        "## A_raw\ttotal ring width,,,millimeter,,,,,N,",
    ] * 80
    rows = ["age_CE\tA_raw\tB_raw", "1900\t1.5\tNaN", "1901\t0.999\t2.25"]
    widths = read_lines(tmp_path, comments + rows, "site-rwl-noaa.txt")
    assert list(widths) == ["A_raw", "B_raw"] and list(widths.index) == [1900, 1901]
    np.testing.assert_array_equal(widths, [[1.5, np.nan], [0.999, 2.25]])


def test_value_999_is_a_width_only_in_thousandths(tmp_path, capsys):
    lines = format_tucson_lines("FINE", 1908, [5, 999, 999, 7], -9999) + format_tucson_lines(
        "COARSE", 1908, [5, 999, 999, 7]
    )
    widths = read_lines(tmp_path, lines)
    np.testing.assert_array_equal(widths["FINE"], [0.005, 0.999, 0.999, 0.007])
    np.testing.assert_array_equal(widths["COARSE"], [0.05, np.nan, np.nan, 0.07])
    assert "999 in 1909, 1910" in capsys.readouterr().err


def test_gaps_are_nan_and_absent_rings_are_zero(tmp_path, capsys):
    lines = format_tucson_lines("A", 1900, [1, -999, 0]) + format_tucson_lines("A", 1905, [4])
    np.testing.assert_array_equal(
        read_lines(tmp_path, lines)["A"], [0.01, np.nan, 0, np.nan, np.nan, 0.04]
    )
    widths = read_lines(tmp_path, [LINES[0], *LINES[2:]])["AB01"]
    assert widths.loc[1900:1909].isna().all() and widths[1910] == 1.14
    assert "line 2: AB01 skips years" in capsys.readouterr().err


def test_overlapping_duplicate_id_becomes_separate_series(tmp_path, capsys):
    widths = read_lines(tmp_path, LINES + format_tucson_lines("AB01", 1920, [7, 8, 9]))
    assert_expected_widths(widths["AB01"])
    assert widths["AB01_2"].dropna().to_dict() == {1920: 0.07, 1921: 0.08, 1922: 0.09}
    assert "overlap" in capsys.readouterr().err


def test_series_without_marker_requires_precision(tmp_path):
    lines = [*LINES[:-1], LINES[-1].removesuffix("   999")]
    with pytest.raises(InputError, match=r"line 4.*precision="):
        read_lines(tmp_path, lines)
    assert_expected_widths(read_lines(tmp_path, lines, precision=0.01)["AB01"])


# Mostly cases from fuzzing, in which a lenient parser would assign rings to the wrong years.
@pytest.mark.parametrize(
    ("lines", "line_number"),
    [
        ([LINES[0], LINES[1][:-6], *LINES[2:]], 3),
        ([LINES[0].replace("102", "1O2"), *LINES[1:]], 1),
        ([*LINES[:2], LINES[2].replace("1910", "1900"), LINES[3]], 3),
        ([*LINES[:2], LINES[2].replace("   115", "    5   115"), LINES[3]], 3),
        (["641110  1020     0   896   999641111   991   773  1401   999"], 1),
        ([LINES[0].replace("102", "1O2") + "   SITE", *LINES[1:]], 1),
        ([*LINES, "AB01    1930   124   125"], 5),
        ([*LINES[:3], "AB01    4920   124   125   999"], 4),
        ([*LINES[:3], "AB01    1920   1 4   125   999"], 4),
        (["AB01    1897   1 01   102     0", *LINES[1:]], 2),
        ([LINES[0] + LINES[1], *LINES[2:]], 1),
        ([HEADER[2] + LINES[0], *LINES[1:]], 1),
        (["641110  1020     0   896 -9999641111   991   773  1401 -9999"], 1),
        ([*LINES, "ABCDEFGH0001 1900   400   599   999"], 5),
        ([*LINES, "AB02    1907   1 95     0 -9999"], 5),
        (["ABCDEF1-1015    12 -9999"], 1),
        ([*LINES, "AB02    19"], 5),
    ],
)
def test_ambiguous_line_raises_with_line_number(tmp_path, lines, line_number):
    with pytest.raises(InputError, match=f"site.rwl, line {line_number}:"):
        read_lines(tmp_path, lines)


@pytest.mark.parametrize("name", ["site.crn", "site.txt"])
def test_crn_file_gives_index_and_depth(tmp_path, name):
    statistics = "REAMSS   4  .512  .203  .171   1.03    4.14"
    table = read_lines(tmp_path, [*HEADER, *CRN, statistics], name)
    assert table["std"].to_dict() == {1818: 0.748, 1819: 1.142, 1820: 1.164, 1821: 1.088}
    assert table["std_depth"].tolist() == [3, 4, 5, 10]


def test_crn_file_with_several_chronologies_keeps_their_names(tmp_path):
    lines = [f"{line}  {kind}" for kind in ("STD", "RES") for line in CRN]
    assert list(read_lines(tmp_path, lines, "a.crn")) == ["std", "std_depth", "res", "res_depth"]


@pytest.mark.parametrize(
    ("lines", "line_number"),
    [
        ([*CRN, CRN[1]], 3),
        ([CRN[0], CRN[1].replace("1820", "1830")], 2),
        ([CRN[0].replace("1818", "1819"), CRN[1]], 1),
        ([CRN[0], CRN[1].replace("1088", "10 8")], 2),
        ([HEADER[2] + CRN[0], CRN[1]], 1),
    ],
)
def test_ambiguous_crn_line_raises_with_line_number(tmp_path, lines, line_number):
    with pytest.raises(InputError, match=f"line {line_number}:"):
        read_lines(tmp_path, lines, "site.crn")


@pytest.mark.parametrize(
    "lines",
    [
        ["year,007,B", "1900,1.5,", "1902,0,2.25"],
        ["Oak cores", "", "Year;007;B", "1902;0;2,25", "1900;1,5;NA"],
        ['"","007","B"', '"1900",1.5,-999', '"1902",0,2.25'],
        ["year,007,B,remarks", "1900,1.5,,frost", "1902,0,2.25,"],
        ["series,year,width", "007,1900,1.5", "007,1902,0", "B,1902,2.25"],
    ],
    ids=["wide", "semicolons", "row names", "remarks", "long"],
)
def test_table_layouts_give_same_widths(tmp_path, lines):
    widths = read_lines(tmp_path, lines, "site.csv")
    assert list(widths) == ["007", "B"] and list(widths.index) == [1900, 1901, 1902]
    np.testing.assert_array_equal(widths, [[1.5, np.nan], [np.nan, np.nan], [0, 2.25]])


def test_precision_scales_workbook_widths(tmp_path):
    pd.DataFrame({"year": range(1897, 1922), "A": WIDTHS}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    assert_expected_widths(geoml.rings.read(tmp_path / "a.xlsx", precision=0.01)["A"])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["year,A", "1900,1", "1900,2"], "line 3: the year 1900 is duplicated"),
        (["year,A", "1900,1", "1901,x"], 'line 3: "x"'),
        (["year,A", "1900,1", "190100,2"], "mistyped year"),
        (["ring,A", "1900,1"], "time="),
    ],
)
def test_invalid_table_raises(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read_lines(tmp_path, lines, "site.csv")


def test_read_command_writes_widths_in_millimeters(tmp_path, cli):
    source = write_lines(tmp_path, HEADER + LINES)
    assert "1897" in cli("rings", "read", source, "-o", tmp_path / "widths.csv").out
    assert_expected_widths(pd.read_csv(tmp_path / "widths.csv", index_col="year")["AB01"])
    assert "is an input" in cli("rings", "read", source, "-o", source, status=2).err
    assert "no such file" in cli("rings", "read", "none.rwl", "-o", "a.csv", status=2).err
    assert (
        "no ring widths"
        in cli("rings", "read", write_lines(tmp_path, HEADER), "-o", "a.csv", status=2).err
    )


def test_long_table_with_further_columns_reads_its_widths():
    table = pd.DataFrame(
        {"series": ["a", "a", "b"], "year": [2000, 2001, 2001], "age": 7, "width": [1.5, 2.0, 0.5]}
    )
    assert geoml.rings.read(table).loc[2001].to_dict() == {"a": 2.0, "b": 0.5}
