import shutil

import numpy as np
import pytest

import geoml
from helpers.workflow import QUICK, QUICK_FLAGS, create_landscape, read_raster, write_raster

RUN_FILE = """\
# My own notes
samples = "plots.csv"
layers = ["heat.tif", "wet=rain.tif", "cover.tif"]
target = "growth"
output = "."
model = "forest"
folds = "kfold:3"
fill-unknown = true

[param]
trees = 10
"""


def test_written_run_file_repeats_the_run_after_a_move(landscape, tmp_path, cli, monkeypatch):
    write_raster(landscape.directory / "warm.tif", landscape.heat + 0.5)
    monkeypatch.chdir(landscape.directory)
    layers = ["heat.tif", landscape.directory / "c*.tif", "steep=slope(rain.tif)"]
    flags = ["--seed", 7, "--scenario", "heat=warm.tif", "--transform", "log", *QUICK_FLAGS]
    cli("map", "plots.csv", *layers, "--target", "growth", *flags, "-o", "out")
    monkeypatch.chdir(tmp_path)
    output_directory = landscape.directory.rename(tmp_path / "moved") / "out"
    filenames = [
        "prediction.tif",
        "interval.tif",
        "change.tif",
        "model.geoml",
        "scores.csv",
        "run.toml",
    ]
    before = {name: (output_directory / name).read_bytes() for name in filenames}
    for name in filenames[:-1]:
        (output_directory / name).unlink()
    cli("run", "moved/out/run.toml")
    assert [
        name for name in filenames if (output_directory / name).read_bytes() != before[name]
    ] == []


def test_user_run_file_is_never_replaced(landscape):
    (landscape.directory / "run.toml").write_text(RUN_FILE, "utf-8-sig")
    assert geoml.run(landscape.directory / "run.toml").model.predictor_names == [
        "cover",
        "heat",
        "wet",
    ]
    geoml.make_map(landscape.samples, landscape.layers, landscape.directory, target="oak", **QUICK)
    assert (landscape.directory / "run.toml").read_text("utf-8-sig") == RUN_FILE
    assert geoml.run(landscape.directory / "repeat.toml").model.target.name == "oak"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("folds", "fold", 'Did you mean "folds"'),
        ("= true", '= "no"', "true or false"),
        ('"growth"', "growth", "line 4"),
        ("samples =", "# samples =", 'lacks "samples"'),
        ("# My own notes", "format = 99", "newer"),
    ],
)
def test_invalid_run_file_raises_with_its_name(landscape, cli, old, new, message):
    (landscape.directory / "job.toml").write_text(RUN_FILE.replace(old, new))
    completed = cli("run", landscape.directory / "job.toml", status=2)
    assert "job.toml" in completed.err
    assert message in completed.err


def test_stored_version_1_run_file_still_runs(request, sample, tmp_path):
    shutil.copytree(sample, tmp_path / "sample")
    shutil.copy(request.config.rootpath / "tests/stored/run-1.toml", tmp_path)
    result = geoml.run(tmp_path / "run-1.toml")
    assert (result.model.name, result.model.transform) == ("linear", "log")
    assert np.nanmin(read_raster(tmp_path / "prediction.tif")) > 0


def test_stored_version_2_run_file_still_runs(request, sample, tmp_path):
    shutil.copytree(sample, tmp_path / "sample")
    shutil.copy(request.config.rootpath / "tests/stored/run-2.toml", tmp_path)
    result = geoml.run(tmp_path / "run-2.toml")
    assert (result.model.name, result.model.target.name) == ("linear", "rwi")
    assert [band.year for band in result.rasters["prediction.tif"].bands] == [2019, 2020]


@pytest.mark.parametrize("name", ["project", "a [1], (b)=c"])
def test_paths_are_relative_to_the_file_and_never_to_the_working_directory(
    tmp_path, monkeypatch, name
):
    project = create_landscape(tmp_path / name)
    monkeypatch.chdir(create_landscape(tmp_path / "decoy", seed=1).directory)
    (project.directory / "job.toml").write_text(
        'samples = "plots.csv"\n'
        'layers = ["h*.tif", "wet=rain.tif", "smooth=focal(wet,300)", "cover.tif"]\n'
        'target = "growth"\nmodel = "linear"\nfolds = "test:plots.csv"\nlike = "heat.tif"\n'
    )
    result = geoml.run(project.directory / "job.toml")
    np.testing.assert_array_equal(
        result.data.X["heat"][:150], project.sample_at_plots(project.heat)
    )
    np.testing.assert_array_equal(result.data.X["wet"][150:], project.sample_at_plots(project.rain))
    expected = read_raster(project.directory / "job/prediction.tif")
    geoml.run(project.directory / "job/run.toml")
    np.testing.assert_array_equal(read_raster(project.directory / "job/prediction.tif"), expected)


def test_file_missing_beside_the_run_file_is_not_taken_from_the_working_directory(
    landscape, tmp_path, monkeypatch
):
    monkeypatch.chdir(landscape.directory)
    shutil.copy(landscape.samples, tmp_path)
    (tmp_path / "job.toml").write_text(
        'samples = "plots.csv"\nlayers = ["slope(heat.tif)"]\ntarget = "growth"\n'
    )
    with pytest.raises(geoml.InputError, match="no such file"):
        geoml.run(tmp_path / "job.toml")
