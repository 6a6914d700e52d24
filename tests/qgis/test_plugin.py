"""The plugin as a whole: started by qgis_process, and with geoml in a process of its own."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from filelock import FileLock

import geoml
from geoml.qgis import plugin


@pytest.fixture
def run_algorithm(qgis_process):
    program, environment = qgis_process

    def run_process(algorithm, *parameters):
        command = [program, "run", f"geoml:{algorithm}", "--", *parameters]
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")

    return run_process


def test_map_takes_its_released_and_advanced_parameters(run_algorithm, inputs, tmp_path):
    directory = tmp_path / "forêt & co"
    process = run_algorithm(
        "map",
        f"SAMPLES={inputs / 'plots.csv'}",
        "TARGET=biomass",
        *(f"LAYERS={inputs / name}" for name in ("altitude.tif", "landcover.tif")),
        "MODEL=forest",
        *("SEED=7", "LEVEL=0.8", "TRANSFORM=sqrt", "INT16=true", "PREVIEW=false"),
        *("PARAM=trees=5 min_leaf=9", "RESOLUTION=600", "FOLDS=kfold:5"),
        f"ZONES={inputs / 'districts.gpkg'}",
        f'EXTRA="soil={inputs / "soils.gpkg"}:type" --folds kfold:3',
        f"OUTPUT={directory}",
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "of the variation in biomass" in process.stdout
    assert "Mapping\n" in process.stdout
    assert "Progress:" not in process.stdout
    outputs = {"REPORT": "report.html", "PREDICTION": "prediction.tif", "MODEL_FILE": "model.geoml"}
    for identifier, filename in outputs.items():
        assert f"{identifier}:\t{directory / filename}" in process.stdout
    document = tomllib.loads((directory / "run.toml").read_text("utf-8"))
    expected = {"seed": 7, "level": 0.8, "transform": "sqrt", "int16": True, "folds": "kfold:3"}
    assert {key: document[key] for key in expected} == expected
    assert not document.get("preview")
    model = geoml.load_model(directory / "model.geoml")
    assert [predictor.name for predictor in model.predictors] == ["altitude", "landcover", "soil"]
    assert [value for key, value in model.params.items() if key.endswith("trees")] == [5]
    assert [value for key, value in model.params.items() if key.endswith("min_leaf")] == [9]
    assert (directory / "zonal.csv").is_file()


def test_geoml_error_is_reported_in_qgis(run_algorithm, sample, tmp_path):
    (tmp_path / "empty.geoml").touch()
    model, output = f"MODEL={tmp_path / 'empty.geoml'}", f"OUTPUT={tmp_path / 'map.tif'}"
    failed = run_algorithm("predict", model, f"EXTRA='{sample / 'altitude.tif'}'", output)
    assert failed.returncode == 1
    assert re.search(r"ERROR:\s+Error: .*empty.geoml", failed.stderr)
    assert "Traceback" not in failed.stdout + failed.stderr


def test_cancel_stops_the_command_and_its_workers(processing, tmp_path):
    lock_path = tmp_path / "worker.lock"
    worker = (
        "import sys, time, filelock\n"
        "with filelock.FileLock(sys.argv[1]): print('locked', flush=True); time.sleep(100)"
    )
    parent = "import subprocess, sys; subprocess.Popen(sys.argv[1:]).wait()"
    command = [sys.executable, "-I", "-c", parent, sys.executable, "-I", "-c", worker, lock_path]
    assert (
        processing.call("cancel_command", command=command, cancel_message="locked") == "Cancelled."
    )
    with FileLock(lock_path, timeout=20):
        pass


@pytest.mark.parametrize(
    "path", sorted(Path(plugin.__file__).parent.glob("*.py")), ids=lambda path: path.name
)
def test_source_suits_python_3_9_and_qt6(path):
    source = path.read_text("utf-8")
    tree = ast.parse(source, feature_version=(3, 9))
    assert not re.search(r"(?m)^\s*(from|import) (geoml|PyQt[56])\b", source)
    # PyQt6 has the members of an enum only in the enum's scope: Class.Enum.Member.
    scopes = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    scopes |= {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    unscoped_members = [
        ast.unparse(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and id(node) not in scopes
        if re.fullmatch(r"Q\w+\.(?!(Flag|Type)$)[A-Z]\w*", ast.unparse(node))
    ]
    assert not unscoped_members
