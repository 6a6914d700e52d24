"""A run replaces only what the same command wrote and nobody changed, and never an input."""

import functools
import importlib
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import pyogrio
import pytest
import rasterio
import shapely

import geoml
from geoml_cli.main import build_app
from helpers.workflow import CRS

FIT = "plots.csv heat.tif rain.tif --target growth --model linear --folds kfold:2"
COMMANDS = {
    "map": f"map {FIT} -o out",
    "run": "run job.toml",
    "compare": f"compare {FIT} -o out",
    "fit": f"fit {FIT} -o out/model.geoml",
    "predict": "predict fitted.geoml heat.tif rain.tif --interval -o out/map.tif",
    "stack": "stack heat.tif rain.tif -o out/stack.nc",
    "sample": "sample plots.csv heat.tif -o out/table.gpkg",
    "zonal": "zonal heat.tif zones.gpkg -o out/zonal.csv",
    "assess": "assess heat.tif plots.csv --target growth -o out",
    "design": "design heat.tif --count 20 -o out/points.gpkg",
    "indicators": "indicators @species.csv @plots.csv --group forest_type --trees 50 -o out",
    "trees volume": "trees volume @trees.csv --sections @sections.csv --no-networks -o out",
    "soil profiles": "soil profiles @horizons.csv --profile pit --top top_cm --bottom bottom_cm "
    "--depths 0,30 -o out/topsoil.csv",
    "trees taper": "trees taper @trees.csv @sections.csv --folds kfold:2 -o out",
    "rings read": "rings read @rings/cove.rwl -o out/widths.csv",
    "rings crossdate": "rings crossdate @rings/cove.rwl -o out",
    "rings bai": "rings bai @rings/cove.rwl -o out/bai.csv",
    "rings pointer": "rings pointer @rings/cove.rwl -o out/pointer.csv",
    "rings resilience": "rings resilience @rings/cove.rwl --years 1976 -o out/resilience.csv",
    "rings chronology": "rings chronology @rings/cove.rwl --indices out/all.csv -o out/site.csv",
    "rings response": "rings response @rings/cove.rwl @station.csv -o out",
    "rings reconstruct": "rings reconstruct @rings/cove.rwl @station.csv --target tmp "
    "--season jun-aug --models linear --folds kfold:2 -o out",
    "rings growth": "rings growth @rings @climate.nc --sites @ring_sites.csv --model linear "
    "--folds years:2 --years 2001-2002 -o out",
    "demo": "demo out",
}


@pytest.fixture(autouse=True)
def input_directory(landscape, monkeypatch):
    monkeypatch.chdir(landscape.directory)
    zones = [shapely.box(500_000, 4_996_000, 504_000, 5_000_000)]
    gpd.GeoDataFrame({"name": ["west"]}, geometry=zones, crs=CRS).to_file("zones.gpkg")
    Path("job.toml").write_text(
        'samples = "plots.csv"\nlayers = ["heat.tif"]\ntarget = "growth"\nmodel = "linear"\n'
        'folds = "none"\noutput = "out"\n'
    )
    layers = ["heat.tif", "rain.tif"]
    geoml.fit("plots.csv", layers, "fitted.geoml", target="growth", model="linear", folds="kfold:2")


def read_files(directory, pattern="**/[!.]*"):
    return {file: file.read_bytes() for file in Path(directory).glob(pattern) if file.is_file()}


def test_every_writing_command_is_listed():
    app = build_app()
    names = {command.name for command in app.registered_commands}
    for group in app.registered_groups:
        commands = group.typer_instance.registered_commands
        names |= {f"{group.name} {item.name or item.callback.__name__}" for item in commands}
    assert names - {"info", "qgis install"} == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_repeat_retains_exactly_the_changed_files(command, cli, sample, monkeypatch):
    quick_map = functools.partial(geoml.make_map, model="linear", folds="none", preview=True)
    monkeypatch.setattr(importlib.import_module("geoml.workflows.demo"), "make_map", quick_map)
    arguments = [word.replace("@", f"{sample}/") for word in COMMANDS[command].split()]
    inputs = read_files(".", "[!.]*")
    cli(*arguments)
    outputs = sorted(read_files("out", "[!.]*"))
    # A user's run.toml keeps its name, and the new run file is repeat.toml.
    candidates = [file for file in outputs if file.name != "run.toml"]
    edited = random.Random(command).sample(candidates, (len(candidates) + 1) // 2)
    for file in edited:
        file.write_text(f"edited {file}")
    Path("out/notes.txt").write_text("notes")

    messages = cli(*arguments).err

    files = read_files("out", "[!.]*")
    backups = {file for file in files if ".backup" in file.name}
    assert {files[file] for file in backups} >= {f"edited {file}".encode() for file in edited}
    assert set(files) - backups == {*outputs, Path("out/notes.txt")}
    assert not any(files[file].startswith(b"edited") for file in outputs)
    edited_stems = {file.name.partition(".")[0] for file in edited}
    assert {file.name.partition(".")[0] for file in backups} == edited_stems
    assert all(f"{stem}.backup" in messages for stem in edited_stems)
    assert read_files(".", "[!.]*") == inputs


@pytest.mark.parametrize(
    "command",
    [
        f"fit {FIT} -o plots.csv",
        f"map {FIT} --like interval.tif -o .",
        "predict fitted.geoml heat.tif rain.tif --like interval.tif -o interval.tif",
        "predict fitted.geoml heat.tif rain.tif --like a_interval.tif --interval -o a.tif",
        "stack heat.tif --like interval.tif -o interval.tif",
        "sample plots.csv heat.tif -o plots.csv",
        "zonal heat.tif zones.gpkg -o zones.gpkg",
    ],
)
def test_input_is_never_an_output(command, cli):
    for name in ("interval.tif", "a_interval.tif"):
        shutil.copy("heat.tif", name)
    before = read_files(".")
    assert "is an input" in cli(*command.split(), status=2).err
    assert read_files(".") == before


def test_compare_retains_the_files_of_map(cli):
    cli(*COMMANDS["map"].split())
    before = read_files("out")
    assert "report.map.html" in cli(*COMMANDS["compare"].split()).err
    after = read_files("out")
    assert set(before.values()) <= set(after.values())
    assert after[Path("out/prediction.tif")] == before[Path("out/prediction.tif")]


@pytest.mark.parametrize("has_manifest", [True, False])
def test_new_prediction_has_no_old_interval(cli, has_manifest):
    cli(*COMMANDS["predict"].split())
    with (
        rasterio.open("out/map.tif") as prediction,
        rasterio.open("out/map_interval.tif") as bounds,
    ):
        assert prediction.tags()["GEOML_RUN"] == bounds.tags()["GEOML_RUN"]
        assert prediction.tags()["GEOML_KIND"] == "prediction"
        assert prediction.tags()["GEOML_TARGET"] == "growth"
        assert bounds.tags()["GEOML_INTERVAL_LEVEL"] == "0.9"
    if not has_manifest:
        Path("out/.geoml-outputs.json").unlink()
    cli(*COMMANDS["predict"].replace(" --interval", "").split())
    expected = ["map.tif"] if has_manifest else ["map.tif", "map_interval.backup.tif"]
    assert sorted(file.name for file in Path("out").glob("*.tif")) == expected


def test_geopackage_retains_other_layers_and_edited_rows(cli):
    shutil.copy("zones.gpkg", "project.gpkg")
    for layer in ("heat", "rain"):
        cli("sample", "plots.csv", f"{layer}.tif", "-o", "project.gpkg")
    assert set(pyogrio.list_layers("project.gpkg")[:, 0]) == {"zones", "project"}
    assert not Path("project.backup.gpkg").exists()
    with closing(sqlite3.connect("project.gpkg")) as connection, connection:
        connection.execute("ALTER TABLE project ADD COLUMN remark TEXT")
    cli("sample", "plots.csv", "heat.tif", "-o", "project.gpkg")
    assert "remark" in gpd.read_file("project.backup.gpkg", layer="project")
    assert "heat" in gpd.read_file("project.gpkg", layer="project")
    assert list(gpd.read_file("project.gpkg", layer="zones")["name"]) == ["west"]


def test_failed_geopackage_write_is_one_line(cli, monkeypatch):
    def raise_error(*args, **kwargs):
        raise pyogrio.errors.DataLayerError("sqlite3_exec(CREATE\nTABLE) failed: disk I/O error")

    monkeypatch.setattr(gpd.GeoDataFrame, "to_file", raise_error)
    error = cli(*COMMANDS["sample"].split(), "--quiet", status=1).err
    assert error.count("\n") == 1
    assert "table.gpkg could not be written: disk I/O error" in error


@pytest.mark.parametrize("replacement", ["", 'geoml_version = "0.0.1"\n', None])
def test_repeat_under_another_version_warns(cli, replacement):
    cli(*COMMANDS["run"].split())
    lines = Path("out/run.toml").read_text().splitlines(keepends=True)
    (index,) = (index for index, line in enumerate(lines) if line.startswith("geoml_version"))
    if replacement is not None:
        lines[index] = replacement
    Path("out/run.toml").write_text("".join(lines))
    assert ("the map may differ" in cli("run", "out/run.toml").err) == (replacement is not None)
