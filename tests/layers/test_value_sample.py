import numpy as np
from rasterio.crs import CRS

from geoml.core.grid import Grid
from geoml.layers.value_sample import sample_grid_values
from helpers.mapping import TRANSFORM


def test_sampling_of_a_layer_with_an_empty_center_stops_at_sufficient_values():
    grid, windows = Grid(CRS.from_epsg(32633), TRANSFORM, (2000, 2000)), []

    def read_window(window):
        windows.append(window)
        return np.full((window.height, window.width), 7.0 if window.col_off > 1500 else np.nan)

    assert set(sample_grid_values(read_window, grid, lambda _: True)) == {7}
    assert len(windows) == 6
    windows.clear()
    assert sample_grid_values(read_window, grid, lambda _: False).size == 5 * 48**2
    assert len(windows) == 26
