import configparser

import pytest

from geoml.qgis.install import PLUGIN_NAME, install_plugin
from geoml_cli.declarations import list_analysis_commands

COMMANDS = list_analysis_commands()


def test_install_preserves_other_settings(cli, tmp_path):
    settings = tmp_path / "QGIS" / "QGIS3.ini"
    settings.parent.mkdir()
    template = b"[UI]\r\nstate=@ByteArray(\\0\xff%)\r\n\r\n[PythonPlugins]\r\n%bother=true\r\n"
    settings.write_bytes(template.replace(b"%b", b"geoml_processing=false\r\n"))
    for _ in range(2):
        cli("qgis", "install", "--profile", tmp_path)
    assert settings.read_bytes() == template.replace(b"%b", b"geoml_processing=true\r\n")
    assert (tmp_path / "python" / "plugins" / PLUGIN_NAME / "algorithms.py").is_file()


@pytest.mark.parametrize(
    ("system", "data_directory"),
    [("win32", "Roaming"), ("darwin", "Library/Application Support"), ("linux", ".local/share")],
)
def test_install_finds_every_profile(monkeypatch, tmp_path, system, data_directory):
    profiles = [
        tmp_path / data_directory / "QGIS" / v / "profiles" / "work" for v in ("QGIS3", "QGIS4")
    ]
    for profile in profiles:
        profile.mkdir(parents=True)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    monkeypatch.setenv("APPDATA", str(tmp_path / "Roaming"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setattr("sys.platform", system)
    assert install_plugin(COMMANDS) == [
        profile / "python" / "plugins" / PLUGIN_NAME for profile in profiles
    ]


def test_install_rejects_a_missing_profile(cli, tmp_path):
    failed = cli("qgis", "install", "--profile", tmp_path / "defualt", status=2)
    assert "Open Active Profile Folder" in failed.err
    assert not list(tmp_path.iterdir())


def test_install_enables_the_plugin_in_flatpak_profiles(monkeypatch, tmp_path):
    root = tmp_path / ".var/app/org.qgis.qgis/data/QGIS"
    profiles = {version: root / version / "profiles" / "default" for version in ("QGIS3", "QGIS4")}
    for profile in profiles.values():
        profile.mkdir(parents=True)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    assert len(install_plugin(COMMANDS)) == 2
    for version, profile in profiles.items():
        settings = configparser.ConfigParser()
        plugin_directory = profile / "python" / "plugins" / PLUGIN_NAME
        settings.read(
            [profile / "QGIS" / f"{version}.ini", plugin_directory / "metadata.txt"], "utf-8"
        )
        assert settings.getboolean("PythonPlugins", PLUGIN_NAME)
        assert settings.getboolean("general", "supportsQt6")
        assert settings.getfloat("general", "qgisMaximumVersion") > 4
