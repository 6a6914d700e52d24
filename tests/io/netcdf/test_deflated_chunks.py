import netCDF4
import numpy as np
import pytest

import geoml
from geoml.errors import InputError
from geoml.io.netcdf.deflated_chunks import find_deflated_chunks
from geoml.layers.backends import arrays
from helpers.rings import make_climate_grid

SHAPE = (7, 9, 11)


def write_variable(path, dtype="i2", step_count=7, **storage):
    values = np.random.default_rng(0).uniform(-100, 100, SHAPE).astype(dtype)
    with netCDF4.Dataset(path, "w") as dataset:
        for name, size in zip("tyx", SHAPE, strict=True):
            dataset.createDimension(name, size)
        endian = "big" if dtype.startswith(">") else "native"
        variable = dataset.createVariable(
            "v", dtype, ("t", "y", "x"), chunksizes=(2, 4, 5), endian=endian, **storage
        )
        variable[:step_count] = values[:step_count]
    return values


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("dtype", ["i1", "i2", ">i2", "f4", ">f8"])
def test_windows_equal_the_written_values(tmp_path, dtype, shuffle):
    values = write_variable(tmp_path / "a.nc", dtype, compression="zlib", shuffle=shuffle)
    chunks = find_deflated_chunks(str(tmp_path / "a.nc"), "v", SHAPE)
    for slices in (np.s_[0:7, 0:9, 0:11], np.s_[3:4, 3:9, 4:6]):
        np.testing.assert_array_equal(chunks.read(slices), values[slices])


@pytest.mark.parametrize(
    "storage",
    [{}, {"compression": "zlib", "fletcher32": True}, {"compression": "zlib", "step_count": 2}],
)
def test_other_storage_is_left_to_the_library(tmp_path, storage):
    write_variable(tmp_path / "a.nc", **storage)
    assert find_deflated_chunks(str(tmp_path / "a.nc"), "v", SHAPE) is None


def test_sums_of_packed_codes_equal_those_of_decoded_steps(tmp_path, monkeypatch):
    path = tmp_path / "grid.nc"
    grid = make_climate_grid(np.random.default_rng(0), year_count=3).sortby("lat")
    grid["tmp"][18, 1, 2] = np.nan
    packing = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -32768}
    grid.to_netcdf(path, encoding={"tmp": packing})
    expected = geoml.stack({"summer": f"mean({path}:tmp,jun-aug)"})["summer"].to_numpy()
    monkeypatch.setattr(arrays, "_MIN_TABLE_WINDOW_SIZE", 0)
    monkeypatch.setattr(arrays, "_MIN_TABLE_VARIABLE_SIZE", 0)
    actual = geoml.stack({"summer": f"mean({path}:tmp,jun-aug)"})["summer"].to_numpy()
    np.testing.assert_array_equal(actual, expected)
    assert np.isnan(actual).sum() == 1


def test_layer_is_read_from_chunks_and_damage_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MIN_DIRECT_READ_SIZE", 0)
    path = tmp_path / "grid.nc"
    grid = make_climate_grid(np.random.default_rng(0), year_count=3).sortby("lat")
    grid.to_netcdf(path, encoding={"tmp": {"zlib": True, "chunksizes": (5, 3, 3)}})
    actual = geoml.stack({"july": f"mean({path}:tmp,jul)"})["july"].to_numpy()
    np.testing.assert_array_equal(actual, grid["tmp"][6::12, ::-1])

    offset = find_deflated_chunks(str(path), "tmp", grid["tmp"].shape).extents[1, 0, 0, 0]
    content = bytearray(path.read_bytes())
    content[offset + 10 : offset + 30] = bytes(20)
    (tmp_path / "damaged.nc").write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        geoml.stack({"july": f"mean({tmp_path}/damaged.nc:tmp,jul)"}).load()
