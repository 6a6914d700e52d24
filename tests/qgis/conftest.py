import contextlib
import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from geoml.qgis.install import install_plugin
from geoml_cli.declarations import list_analysis_commands
from geoml_cli.main import run
from helpers.report import create_qgis_environment, qgis, runs  # noqa: F401


@pytest.fixture(scope="session")
def qgis_process(tmp_path_factory):
    """The program qgis_process, and the environment of a new profile that has the plugin."""
    # Debian 12's wrapper of this name is broken, but the program behind it works.
    program = os.environ.get("GEOML_QGIS_PROCESS") or shutil.which("qgis_process.bin")
    if not (program := program or shutil.which("qgis_process")):
        pytest.skip("qgis_process is not on PATH: install QGIS, or set GEOML_QGIS_PROCESS")
    home = tmp_path_factory.mktemp("home")
    scripts = home / "profiles" / "default" / "processing" / "scripts"
    scripts.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("processing_driver.py"), scripts)
    install_plugin(list_analysis_commands(), scripts.parents[1])
    # On Windows, QGIS gives subprocesses a PYTHONPATH that only its own Python can use.
    (home / "modules").mkdir()
    (home / "modules" / "typer.py").write_bytes(b"raise ImportError('this one is not for geoml')")
    environment = create_qgis_environment(home)
    environment.update(QGIS_CUSTOM_CONFIG_PATH=str(home), PYTHONPATH=str(home / "modules"))
    # The Python inside QGIS takes its library from the first python3 on PATH.
    environment["PATH"] = os.pathsep.join([str(Path(program).parent), os.environ["PATH"]])
    return program, environment


class ProcessingSession:
    """Calls the functions of `processing_driver.py`, and runs the commands that they generate.

    Attributes
    ----------
    arguments : list of str
        The last geoml command.
    is_dry_run : bool
        Whether commands are only recorded.
    """

    def __init__(self, process):
        self._process = process
        self.arguments, self.is_dry_run = [], False

    def call(self, function, **keywords):
        self._send({"function": function, **keywords})
        for line in self._process.stdout:
            kind, _, content = line.partition(" ")
            if kind == "REPLY":
                return json.loads(content)
            if kind == "FAILURE":
                pytest.fail(json.loads(content))
            if kind == "COMMAND":
                self.arguments = json.loads(content)
                error = "geoml crashed."
                try:
                    error = None if self.is_dry_run else self._run_command()
                finally:
                    self._send(error)
        pytest.fail(f"qgis_process exited during {function}")

    def run(self, name, **values):
        """Run an algorithm that must succeed."""
        result = self.call("run_algorithm", name=name, values=values)
        assert not result["error"], self.arguments
        return result

    def _run_command(self):
        with (
            contextlib.redirect_stderr(io.StringIO()) as stderr,
            pytest.raises(SystemExit) as status,
        ):
            run(self.arguments)
        return stderr.getvalue() if status.value.code else None

    def _send(self, content):
        print(json.dumps(content, default=str), file=self._process.stdin, flush=True)


@pytest.fixture(scope="session")
def driver_process(qgis_process):
    program, environment = qgis_process
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([program, "run", "script:driver"], env=environment, **pipes) as process:
        yield process
        process.communicate()


@pytest.fixture
def processing(driver_process):
    """A `ProcessingSession` with an empty project."""
    session = ProcessingSession(driver_process)
    session.call("clear_project")
    return session


@pytest.fixture(scope="session")
def inputs(sample, tmp_path_factory):
    """A copy of the sample, in a directory whose name has the characters of the source syntax."""
    return shutil.copytree(sample, tmp_path_factory.mktemp("inputs") / "forêt (a=1, b) & $c")
