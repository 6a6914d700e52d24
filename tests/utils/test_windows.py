"""Outputs under the restrictions of Windows. On other systems, the restrictions are simulated."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import pytest

from geoml import GeomlError, InputError
from geoml.utils import windows
from geoml.utils.filesystem import (
    check_outputs_are_not_inputs,
    report_write_errors,
    stage_directory,
    write_atomically,
)
from geoml.utils.ownership import run_command


@pytest.fixture(autouse=True)
def _enable_windows_checks(monkeypatch):
    monkeypatch.setattr(windows, "IS_WINDOWS", True)


@contextmanager
def hold_open(path):
    """Open `path` as QGIS and Excel do, so that it can be neither renamed nor deleted."""

    def deny_open_file(function):
        def call_function(*arguments, **options):
            if str(path) in map(str, arguments):
                raise PermissionError(13, "Sharing violation")
            return function(*arguments, **options)

        return call_function

    with path.open("rb"), pytest.MonkeyPatch.context() as patch:
        if sys.platform != "win32":
            for name in ("rename", "replace", "unlink"):
                patch.setattr(os, name, deny_open_file(getattr(os, name)))
        yield


def write_outputs(directory, names, content):
    with stage_directory(directory) as staging:
        for name in names:
            (staging / name).write_bytes(content)


def read_files(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("open_name", ["z.tif", "stale.csv", "z.tif.ovr", "users.csv"])
def test_file_opened_during_a_run_leaves_all_earlier_outputs(tmp_path, open_name):
    write_outputs(tmp_path, ["a.csv", "stale.csv", "z.tif"], b"old")
    for name in ("z.tif.ovr", "users.csv"):
        (tmp_path / name).write_bytes(b"the user's")
    expected = read_files(tmp_path)
    run = stage_directory(tmp_path)
    staging = run.__enter__()
    for name in ("a.csv", "users.csv", "z.tif"):
        (staging / name).write_bytes(b"new")
    with hold_open(tmp_path / open_name), pytest.raises(InputError, match=f"{open_name} .* open"):
        run.__exit__(None, None, None)
    assert read_files(tmp_path) == expected


def test_open_output_is_refused_before_the_work_and_replaced_once_closed(tmp_path):
    write_outputs(tmp_path, ["a.csv"], b"old")
    with hold_open(tmp_path / "a.csv"):
        with pytest.raises(InputError, match="QGIS, Excel"), stage_directory(tmp_path):
            pytest.fail("the run started")
        with pytest.raises(InputError, match="QGIS, Excel"):
            check_outputs_are_not_inputs([tmp_path / "a.csv"], ())
    write_outputs(tmp_path, ["a.csv"], b"new")
    assert (tmp_path / "a.csv").read_bytes() == b"new"


def test_open_input_and_unrelated_file_do_not_prevent_a_run(tmp_path):
    write_outputs(tmp_path, ["input.tif"], b"old")
    (tmp_path / "notes.csv").touch()
    with (
        hold_open(tmp_path / "input.tif"),
        hold_open(tmp_path / "notes.csv"),
        stage_directory(tmp_path, [tmp_path / "input.tif"]) as staging,
    ):
        (staging / "new.csv").touch()
    assert {"input.tif", "notes.csv", "new.csv"} <= read_files(tmp_path).keys()


def test_staged_file_that_is_still_open_does_not_hide_the_error(tmp_path):
    run = stage_directory(tmp_path)
    path = run.__enter__() / "half.tif"
    path.touch()
    with hold_open(path):
        assert not run.__exit__(InputError, InputError("the cause"), None)
    write_outputs(tmp_path, ["a.csv"], b"new")
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["a.csv"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("map:2020.tif", "':' in"),
        ("what?.csv", r"'\?' in"),
        ('my maps"/a.csv', "'\"' in"),
        ("maps./a.csv", "'.' at the end"),
        ("NUL", '"NUL" for a device'),
        ("aux.tif", '"aux" for a device'),
        ("com1/a.csv", '"com1" for a device'),
    ],
)
@pytest.mark.parametrize("open_output", [write_atomically, stage_directory])
def test_reserved_output_name_is_refused(tmp_path, open_output, name, cause):
    with pytest.raises(InputError, match=cause), open_output(tmp_path / name):
        pass
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "path",
    [r"C:\a b\map.tif", "C:map.tif", r"\\host\share\a.tif", r"\\?\C:\a.tif", r"..\.a\console.tif"],
)
def test_valid_output_name_is_accepted(path):
    windows.check_output_name(PureWindowsPath(path))


def test_long_path_is_named_as_the_cause(tmp_path):
    with pytest.raises(GeomlError, match="long paths"), report_write_errors(tmp_path / "a.tif"):
        raise FileNotFoundError(2, "No such file or directory", str(tmp_path / ("a" * 250)))


def test_files_without_inodes_are_distinguished_by_path(tmp_path, monkeypatch):
    for name in ("input.csv", "output.csv"):
        (tmp_path / name).touch()
    status = os.stat_result((0o100644, *[0] * 9))
    with monkeypatch.context() as patch, run_command("test"):
        patch.setattr(Path, "stat", lambda path, **options: status)
        check_outputs_are_not_inputs([tmp_path / "output.csv"], [tmp_path / "input.csv"])
        with pytest.raises(InputError, match="is an input"):
            check_outputs_are_not_inputs([tmp_path / "input.csv"], ())
