import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geoml


def make_widths(*values):
    return pd.DataFrame({"year": 2001 + np.arange(len(values)), "A1": values})


def make_sizes(value, name="a1"):
    return pd.DataFrame({"series": [name, "other"], "value": [value, 30]})


def test_increments_equal_dplr(reference):
    directory = reference / "dendro/resilience"
    expected = pd.read_csv(directory / "s033_bai_out.csv", index_col="year")
    np.testing.assert_allclose(geoml.rings.bai(directory / "s033_widths.csv"), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "radii"),
    [
        ({}, [0, 1, 3, 3, 6]),
        ({"pith_distances": make_sizes(10)}, [10, 11, 13, 13, 16]),
        ({"diameters": make_sizes(4)}, [14, 15, 17, 17, 20]),
        ({"diameters": make_sizes(1)}, [0, 1, 3, 3, 6]),  # the core is longer than the radius
    ],
)
def test_an_increment_is_the_area_between_two_circles(options, radii):
    increments = geoml.rings.bai(make_widths(1, 2, 0, 3), **options)
    np.testing.assert_allclose(increments["A1"], np.pi * np.diff(np.square(radii)))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.floats(0, 10), min_size=1, max_size=30))
def test_increments_sum_to_the_basal_area(values):
    assert geoml.rings.bai(make_widths(*values))["A1"].sum() == pytest.approx(
        np.pi * sum(values) ** 2
    )


def test_an_unmeasured_ring_still_adds_to_the_radius():
    increments = geoml.rings.bai(make_widths(2, np.nan, 2))
    np.testing.assert_allclose(increments["A1"], [4 * np.pi, np.nan, 20 * np.pi])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diameters": make_sizes(0.2)}, "Give diameters in cm"),
        ({"diameters": make_sizes(20, "B")}, "has no diameter for A1"),
        ({"diameters": make_sizes(20, "other")}, "must occur once"),
        ({"pith_distances": make_sizes(-1)}, "0 or more"),
        ({"pith_distances": make_sizes(1).assign(age=3)}, "must have two columns"),
        ({"diameters": make_sizes(9), "pith_distances": make_sizes(1)}, "only one of them"),
    ],
)
def test_invalid_sizes_are_explained(options, message):
    with pytest.raises(geoml.InputError, match=message):
        geoml.rings.bai(make_widths(5, 5), **options)


def test_negative_widths_and_chronologies_are_refused():
    with pytest.raises(geoml.InputError, match="A1 is -1 in 2002"):
        geoml.rings.bai(make_widths(1, -1))
    with pytest.raises(geoml.InputError, match="is a chronology"):
        geoml.rings.bai(make_widths(1, 1).rename(columns={"A1": "std"}).assign(depth=5))
