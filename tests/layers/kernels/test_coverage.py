"""Covered fractions of cells, against Shapely's intersections."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.windows import Window

from geoml.layers.kernels.coverage import compute_coverage

WINDOW = Window(2, 3, 7, 5)


def rasterize_fractions(polygons):
    indices, rows, columns, fractions = compute_coverage(np.array(polygons), WINDOW)
    result = np.zeros((len(polygons), WINDOW.height, WINDOW.width))
    result[indices, rows - WINDOW.row_off, columns - WINDOW.col_off] = fractions
    return result


@given(st.integers(0, 10_000), st.sampled_from([0, 1, 9]))
def test_fractions_equal_the_areas_of_intersections(seed, decimals):
    rng = np.random.default_rng(seed)
    rings = shapely.polygons(rng.uniform(-3, 13, (3, 9, 2)).round(decimals))
    polygons = shapely.make_valid(rings)  # with holes, several parts and stray lines
    rows, columns = np.mgrid[3:8, 2:9]
    cells = shapely.box(columns, rows, columns + 1, rows + 1)
    expected = shapely.area(shapely.intersection(polygons[:, None, None], cells))
    np.testing.assert_allclose(rasterize_fractions(polygons), expected, atol=2e-9)


def test_rounding_error_along_a_cell_edge_covers_no_cell():
    fractions = rasterize_fractions([shapely.box(4 - 1e-12, 4, 5 + 1e-12, 5 + 1e-12)])
    assert np.argwhere(fractions).tolist() == [[0, 1, 2]]


def test_polygon_far_smaller_than_a_cell_keeps_its_area():
    fractions = rasterize_fractions([shapely.box(4.5, 4.5, 4.50001, 4.50001)])
    assert fractions[0, 1, 2] == pytest.approx(1e-10, rel=1e-6, abs=0)


def test_both_loops_of_a_self_intersecting_ring_are_covered():
    ring = shapely.Polygon([(2, 3), (6, 7), (6, 3), (2, 7)])
    assert rasterize_fractions([ring]).sum() == pytest.approx(8)
