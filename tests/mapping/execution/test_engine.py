import numpy as np
import pytest
import rasterio
from rasterio.enums import Resampling

from geoml.config.groups.inputs import LayerOptions
from geoml.errors import InputError
from geoml.layers.loading.stack_builder import open_stack
from geoml.mapping.execution import resources
from helpers.mapping import (
    create_random_field,
    create_stack,
    open_numeric_stack,
    read_bands,
    write_float_raster,
    write_product,
)


def test_file_bytes_are_independent_of_tile_size_and_workers(tmp_path, monkeypatch):
    stack = create_stack(tmp_path, create_random_field((1301, 1077)))
    contents = []
    for tile_sizes, workers in [((512,), 1), ((512,), 3), ((256,), 2), ((1024,), 2)]:
        monkeypatch.setattr(resources, "TILE_SIZES", tile_sizes)
        monkeypatch.setattr(resources, "_MAX_TILE_BYTES", 1e9)
        write_product(stack, tmp_path, workers=workers)
        contents.append((tmp_path / "map.tif").read_bytes())
    assert len(set(contents)) == 1


def test_preview_skips_the_strips_between_its_rows(tmp_path):
    values = create_random_field((11, 1501))
    path = write_float_raster(tmp_path / "layer.tif", values, tiled=False, blockysize=1)
    stack = open_numeric_stack(path)
    with rasterio.open(path) as file:
        offset = int(file.get_tag_item("BLOCK_OFFSET_0_4", "TIFF", 1))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(100))
    write_product(stack, tmp_path, preview=True)
    expected = np.pad(values, [(0, 1), (0, 3)], "edge")[2::4, 2::4]
    np.testing.assert_array_equal(read_bands(tmp_path / "map.tif")[0], expected)
    with pytest.raises(InputError, match="damaged"):
        write_product(stack, tmp_path)


def test_large_preview_reads_overviews_of_numbers_but_not_of_classes(tmp_path):
    values = np.random.default_rng(0).integers(1, 4, (16, 2400))
    path = write_float_raster(tmp_path / "layer.tif", values)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([8], Resampling.average)
    write_product(open_numeric_stack(path), tmp_path, preview=True)
    means = values.reshape(2, 8, 300, 8).mean(axis=(1, 3))
    np.testing.assert_allclose(read_bands(tmp_path / "map.tif")[0], means, rtol=1e-6)
    write_product(open_stack([path], LayerOptions(categorical=["layer"])), tmp_path, preview=True)
    np.testing.assert_array_equal(read_bands(tmp_path / "map.tif")[0], values[4::8, 4::8])


def test_preview_contains_cells_of_the_full_map(tmp_path):
    values = create_random_field((1101, 1500))
    write_product(create_stack(tmp_path, values), tmp_path, preview=True)
    expected = np.pad(values, [(0, 3), (0, 0)], "edge")[2::4, 2::4]
    np.testing.assert_array_equal(read_bands(tmp_path / "map.tif")[0], expected)
    with rasterio.open(tmp_path / "map.tif") as file:
        assert (file.res, file.transform.c, file.transform.f) == ((120, 120), 500_000, 5_000_000)
