"""NetCDF files at paths that are not ASCII."""

import pickle

import numpy as np
import pytest
import xarray as xr

from geoml.io.netcdf.files import open_netcdf_dataset, open_netcdf_file, write_netcdf_dataset


@pytest.mark.parametrize("name", ["ascii", "José", "数据 č"])
def test_file_round_trips_and_is_reopened_after_pickling(tmp_path, name):
    (tmp_path / name).mkdir()
    path = tmp_path / name / f"{name}.nc"
    write_netcdf_dataset(xr.Dataset({"a": ("x", [1.5, 2.5])}), path, {"a": {"dtype": "float32"}})
    with open_netcdf_file(path, "a") as file:
        file["a"][1] = 4
    with open_netcdf_dataset(path) as dataset:
        pickled = pickle.dumps(dataset)
    with pickle.loads(pickled) as dataset:
        assert dataset["a"].dtype == np.float32
        assert dataset["a"].values.tolist() == [1.5, 4]
        assert path.samefile(dataset["a"].encoding["source"])
    assert list(path.parent.iterdir()) == [path]


def test_stack_is_written_and_read_in_a_non_ascii_directory(tmp_path, landscape, cli):
    path = tmp_path / "José" / "stack.nc"
    cli("stack", *landscape.layers, "-o", path)
    assert "EPSG:" in cli("info", path).out
