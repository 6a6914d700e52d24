"""Later steps reuse the tiles that the extraction has read, with unchanged results."""

import geopandas as gpd
import numpy as np
import pytest
import rioxarray  # noqa: F401 (registers the accessor)
import xarray as xr

from geoml.layers.loading.fingerprint import add_fingerprint
from geoml.layers.loading.stack_builder import open_stack
from geoml.layers.stack import Stack
from geoml.samples.extraction import extract_layer_values
from geoml.samples.tile_record import get_tile_record
from geoml.validation.splitting import area_sampling


@pytest.mark.parametrize("sampled_width", [530, 256])
@pytest.mark.parametrize("max_cell_count", [10**6, 10])
def test_recorded_tiles_equal_direct_reads(monkeypatch, sampled_width, max_cell_count):
    monkeypatch.setattr(area_sampling, "_MAX_FULL_READ_CELLS", max_cell_count)
    monkeypatch.setattr(area_sampling, "_PATCH_SIZE", 10)
    rng = np.random.default_rng(0)
    values = np.where(rng.random((2, 680, 690)) < 0.2, np.nan, rng.random((2, 680, 690)))
    coordinates = {"x": 5e5 + np.arange(690.0), "y": 5e6 - np.arange(680.0)}
    bands = {"second": (("y", "x"), values[0]), "first": (("y", "x"), values[1])}
    stack = open_stack(xr.Dataset(bands, coordinates).rio.write_crs(32632))
    unread_stack = Stack(stack.grid, stack.layers.values())
    rows, columns = rng.integers(680, size=400), rng.integers(sampled_width, size=400)
    points = gpd.GeoSeries.from_xy(coordinates["x"][columns], coordinates["y"][rows], crs=32632)
    extracted = extract_layer_values(stack, points)[["second", "first"]]
    np.testing.assert_allclose(extracted, values[:, rows, columns].T, rtol=1e-6)

    known_patches = get_tile_record(stack).get_patches()
    assert 0 < len(known_patches) < 16
    for variable in stack.variables.values():
        expected = add_fingerprint(variable, unread_stack, {}).fingerprint
        assert add_fingerprint(variable, stack, known_patches).fingerprint == expected
    np.testing.assert_array_equal(
        area_sampling.sample_stack_points(stack), area_sampling.sample_stack_points(unread_stack)
    )
