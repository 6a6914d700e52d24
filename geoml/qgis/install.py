"""Installation of the Processing plugin in QGIS profiles."""

import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from geoml.errors import InputError
from geoml.qgis.algorithm_schemas import CommandDeclaration, create_algorithm_schemas
from geoml.qgis.plugin.schema import SCHEMA_FILENAME
from geoml.utils.filesystem import PathLike, write_atomically

PLUGIN_NAME = "geoml_processing"

_FLATPAK_DATA_DIRECTORY = ".var/app/org.qgis.qgis/data"
_RECORDED_VARIABLES = (
    "GDAL_DATA",
    "GDAL_DRIVER_PATH",
    "PROJ_DATA",
    "PROJ_LIB",
    "PYTHONHOME",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "PATH",
)
"""Environment variables that QGIS overrides, and that the plugin restores for geoml."""


def install_plugin(
    commands: Sequence[CommandDeclaration], profile: PathLike | None = None
) -> list[Path]:
    """Install and enable the plugin.

    The plugin runs geoml with the current interpreter, so QGIS needs none of geoml's dependencies.

    Parameters
    ----------
    commands : sequence of CommandDeclaration
        The commands that become algorithms.
    profile : path-like, optional
        The directory of a QGIS user profile. The default is every profile of the user.

    Returns
    -------
    list of Path
        The plugin's directory in each profile.

    Raises
    ------
    InputError
        If `profile` is not a directory.
    """
    if profile is not None and not Path(profile).is_dir():
        raise InputError(
            f"{profile} is not a directory. QGIS shows the profile's directory under "
            "Settings > User Profiles > Open Active Profile Folder."
        )
    files = _create_plugin_files(commands)
    organization = "qgis.org" if sys.platform == "darwin" else "QGIS"
    plugin_directories = []
    for profile_directory in _find_profiles() if profile is None else [Path(profile)]:
        plugin_directory = profile_directory / "python" / "plugins" / PLUGIN_NAME
        for filename, content in files.items():
            with write_atomically(plugin_directory / filename) as temporary_path:
                temporary_path.write_bytes(content)
        ini_paths = sorted(profile_directory.glob("*/QGIS[0-9].ini"))
        match = re.fullmatch(r"QGIS\d", profile_directory.absolute().parent.parent.name)
        default_ini_path = (
            profile_directory / organization / f"{match[0] if match else 'QGIS3'}.ini"
        )
        for ini_path in ini_paths or [default_ini_path]:
            _enable_plugin(ini_path)
        plugin_directories.append(plugin_directory)
    return plugin_directories


def _find_profiles() -> list[Path]:
    """Return the user's profile directories, or the default one if QGIS has never run."""
    data_directory = {
        "win32": os.environ.get("APPDATA") or Path.home() / "AppData" / "Roaming",
        "darwin": Path.home() / "Library" / "Application Support",
    }.get(sys.platform, os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    roots = [Path(data_directory, "QGIS"), Path.home() / _FLATPAK_DATA_DIRECTORY / "QGIS"]
    profiles = [path for root in roots for path in root.glob("QGIS[0-9]/profiles/*")]
    # QGIS 4 copies a QGIS 3 profile when it first runs.
    return sorted(filter(Path.is_dir, profiles)) or [roots[0] / "QGIS3" / "profiles" / "default"]


def _create_plugin_files(commands: Sequence[CommandDeclaration]) -> dict[str, bytes]:
    """Return the content of each file of the installed plugin by file name."""
    source_directory = Path(__file__).with_name("plugin")
    modules = {path.name: path.read_bytes() for path in source_directory.glob("*.py")}
    metadata = (source_directory / "metadata.txt").read_bytes()
    settings = {
        "command": [sys.executable, "-P", "-u", "-X", "utf8", "-m", "geoml_cli"],
        "environment": {
            **{name: os.environ.get(name) for name in _RECORDED_VARIABLES},
            "PYTHONIOENCODING": "utf-8",
            "GEOML_PROGRESS": "lines",
        },
    }
    schemas = [asdict(schema) for schema in create_algorithm_schemas(commands)]
    return {
        **modules,
        "metadata.txt": metadata.replace(b"$version", version("geoml").encode()),
        "settings.json": json.dumps(settings, indent=2).encode(),
        SCHEMA_FILENAME: json.dumps(schemas, indent=2).encode(),
    }


def _enable_plugin(ini_path: Path) -> None:
    """Enable the plugin in a settings file. It is edited as bytes: Qt has its own INI dialect."""
    name = PLUGIN_NAME.encode()
    content = ini_path.read_bytes() if ini_path.exists() else b""
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    content = re.sub(rb"(?m)^%b=.*\n?" % name, b"", content)
    section = b"[PythonPlugins]%b%b=true%b" % (newline, name, newline)
    content, match_count = re.subn(rb"(?m)^\[PythonPlugins\]\r?\n?", section, content, count=1)
    with write_atomically(ini_path.resolve()) as temporary_path:
        temporary_path.write_bytes(content if match_count else content + newline + section)
        if ini_path.exists():
            temporary_path.chmod(ini_path.stat().st_mode)  # the file may contain passwords
