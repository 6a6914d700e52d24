"""Globs, home directories, drive letters and parent components in paths."""

import os
from pathlib import Path

import pytest

from geoml import InputError
from geoml.config.source_syntax import (
    FileSource,
    FunctionCall,
    Number,
    iterate_glob_matches,
    parse_file_source,
    parse_source,
)
from geoml.config.values.files import TABLE
from geoml.config.values.paths import resolve_source, serialize_source


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("set [12]/*.tif", ["set [12]/a.tif"]),
        ("set [12]/**/b.tif", ["set [12]/x/b.tif"]),
        ("set [[]12]/*.tif", ["set [12]/a.tif"]),
        ("set [13]/*.tif", ["set 1/c.tif"]),
        ("missing/*.tif", []),
    ],
)
def test_existing_directory_of_a_glob_is_literal(tmp_path, pattern, expected):
    create_files(tmp_path, "set [12]/a.tif", "set [12]/x/b.tif", "set 1/c.tif")
    matches = iterate_glob_matches(pattern, str(tmp_path))
    assert [Path(match).as_posix() for match in matches] == expected


def test_glob_of_a_run_file_in_a_directory_with_brackets_round_trips(tmp_path):
    create_files(tmp_path, "run [1]/2020/a.tif")
    source = resolve_source("20*/*.tif", str(tmp_path / "run [1]"))
    assert [*map(Path, iterate_glob_matches(source.path))] == [tmp_path / "run [1]/2020/a.tif"]
    assert serialize_source(source, str(tmp_path)) == "run [1]/20*/*.tif"


@pytest.mark.parametrize("right", ["../../b.tif", "../../b_*.tif"])
def test_parent_component_does_not_cancel_an_operand(tmp_path, right):
    create_files(tmp_path, "a.tif", "b.tif", "b_1.tif", "x/y/run.toml")
    source = parse_source(f"../../a.tif - {right}", base_directory=str(tmp_path / "x/y"))
    assert source == FunctionCall("-", (FileSource("../../a.tif"), FileSource(right)))


def test_absolute_paths_are_operands(tmp_path):
    create_files(tmp_path, "Program Files (x86)/a-1.tif")
    file = FileSource(str(tmp_path / "Program Files (x86)/a-1.tif"), ("2",))
    assert parse_source(f"{file.path}:2") == file
    assert parse_source(f"{file.path}:2*{file.path}:2") == FunctionCall("*", (file, file))


@pytest.mark.parametrize("path", [r"Q:\data\missing.tif", "Q:/data/missing.tif"])
def test_drive_letter_of_a_missing_operand_is_not_a_file(path):
    assert parse_source(f"({path} + 1)") == FunctionCall("+", (FileSource(path), Number("1")))


@pytest.mark.parametrize("path", [r"q:\a.b\c.gpkg", "Q:c.gpkg", r"\\?\Q:\c.gpkg", r".\c.gpkg"])
def test_windows_path_is_split_from_its_parts(path):
    assert parse_file_source(path) == FileSource(path)
    assert parse_file_source(f"{path}:soils:type") == FileSource(path, ("soils", "type"))


def test_file_system_calls_grow_linearly_with_the_slashes(tmp_path, monkeypatch):
    paths = []
    exists = os.path.exists
    monkeypatch.setattr(os.path, "exists", lambda path: paths.append(path) or exists(path))
    text = "a.b/" * 300 + "x.tif"
    assert parse_source(text, base_directory=str(tmp_path)) == FileSource(text)
    assert len(paths) < 600


@pytest.mark.parametrize("parse", [parse_file_source, lambda text: TABLE.parse(text, "plots")])
def test_invalid_character_in_a_path_is_refused(parse):
    with pytest.raises(InputError, match="no path can contain"):
        parse("~a\0*.csv")


def test_command_expands_the_home_directory_and_globs(landscape, tmp_path, monkeypatch, cli):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path / "inputs")
    samples = f"~/inputs/{Path(landscape.samples).name}"
    cli("sample", samples, "~/inputs/*.tif", "-o", "~/globbed.csv")
    cli("sample", landscape.samples, *sorted(Path().glob("*.tif")), "-o", tmp_path / "listed.csv")
    assert (tmp_path / "globbed.csv").read_bytes() == (tmp_path / "listed.csv").read_bytes()
