"""The bound on the rounding of rasters, against full precision."""

import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

import geoml
from geoml.io.cog.encoding import round_mantissas
from geoml.mapping.products.rounding import round_dissimilarity, round_interval
from helpers.mapping import TRANSFORM, create_random_field, read_bands, write_float_raster


@given(
    st.lists(st.floats(width=32), min_size=1), st.floats(0, 2.0**100, width=32) | st.just(np.inf)
)
def test_rounded_mantissas_are_within_both_bounds(numbers, max_error):
    values = np.array(numbers, np.float32)
    rounded = round_mantissas(values, 0.01, max_error)
    is_finite = np.isfinite(values)
    np.testing.assert_array_equal(rounded[~is_finite], values[~is_finite])
    values, rounded = values[is_finite].astype(float), rounded[is_finite].astype(float)
    assert (np.abs(rounded - values) <= np.minimum(0.01 * np.abs(values), max_error)).all()


@pytest.mark.parametrize("offset", [0, -3, 1e5])
def test_rounded_interval_contains_prediction_and_respects_limits(offset):
    rng = np.random.default_rng(0)
    limits = offset + 0.1, offset + 9.9
    prediction = (offset + rng.uniform(0, 10, 5000)).clip(*limits).astype(np.float32)
    margins = rng.exponential(1, (2, 5000)) ** 3 * [[-1], [1]]
    exact = (prediction + margins).clip(*limits).astype(np.float32)
    bounds = exact.copy()
    round_interval(bounds, prediction, limits)
    assert (bounds != exact).mean() > 0.2
    assert (np.abs(bounds - exact) <= 0.01 * (exact[1] - exact[0])).all()
    assert ((bounds[0] <= prediction) & (prediction <= bounds[1])).all()
    assert (bounds.min(), bounds.max()) == tuple(np.float32(limits))
    is_on_limit = np.isin(exact, np.float32(limits))
    np.testing.assert_array_equal(bounds[is_on_limit], exact[is_on_limit])


def test_rounded_dissimilarity_stays_on_its_side_of_the_limit():
    exact = np.linspace(0, 1, 5000, dtype=np.float32)
    index = exact.copy()
    round_dissimilarity(index, 0.603)
    assert len(np.unique(index)) < 600
    np.testing.assert_array_equal(index <= 0.603, exact <= 0.603)


def test_default_rasters_are_smaller_and_within_their_recorded_bounds(tmp_path):
    values = create_random_field((260, 270))
    layer = write_float_raster(tmp_path / "layer.tif", values)
    rows, columns = np.nonzero(~np.isnan(values[:15, :15]))
    x, y = rasterio.transform.xy(TRANSFORM, rows, columns)
    target = 3 * values[rows, columns] + np.random.default_rng(1).normal(0, 9, len(rows))
    samples = pd.DataFrame({"x": x, "y": y, "mass": target})
    model = geoml.fit(samples, layer, target="mass", model="linear", folds="kfold:3")
    options = {"interval": True, "applicability": True}
    geoml.predict(model, layer, tmp_path / "rounded.tif", **options)
    geoml.predict(model, layer, tmp_path / "exact.tif", full_precision=True, **options)
    geoml.predict(model, layer, tmp_path / "quantiles.tif", quantiles=[0.05], **options)

    def read_pair(suffix, level=None):
        return (
            read_bands(tmp_path / f"{stem}{suffix}.tif", level) for stem in ("rounded", "exact")
        )

    table = geoml.predict(model, pd.DataFrame({"layer": values[rows, columns]}), **options)
    np.testing.assert_array_equal(*read_pair(""))
    rounded, exact = read_pair("_interval")
    np.testing.assert_allclose(exact[:, rows, columns].T, table[["lower", "upper"]], rtol=1e-6)
    np.testing.assert_array_equal(read_bands(tmp_path / "quantiles_interval.tif"), exact)
    np.testing.assert_allclose(rounded, exact, rtol=0.01)
    assert np.nanmax(np.abs(rounded - exact) / (exact[1] - exact[0])) <= 0.01
    rounded, exact = read_pair("_applicability")
    np.testing.assert_allclose(rounded, exact, rtol=0.01)
    rounded, exact = read_pair("", level=0)
    assert 0 < np.nanmax(np.abs(rounded - exact)) <= 0.002 * (np.nanmax(exact) - np.nanmin(exact))
    paths = [tmp_path / f"{stem}_interval.tif" for stem in ("rounded", "exact")]
    assert paths[0].stat().st_size < 0.6 * paths[1].stat().st_size
    for path, expected in zip(paths, [("0.01", "0.002"), (None, None)], strict=True):
        with rasterio.open(path) as file:
            tags = file.tags()
        assert (tags.get("GEOML_CELL_TOLERANCE"), tags.get("GEOML_OVERVIEW_TOLERANCE")) == expected
