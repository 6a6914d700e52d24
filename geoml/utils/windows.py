"""The restrictions that Windows puts on output files. On other systems, the checks always pass."""

import gc
import os
import re
import sys
from pathlib import Path, PurePath, PureWindowsPath

from geoml.errors import InputError, format_option

IS_WINDOWS = sys.platform == "win32"

DEVICE_NAMES = frozenset(
    ["con", "prn", "aux", "nul", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))]
)
"""The names, in lower case, that Windows opens as devices, also if they have a suffix."""

# NTFS would accept a colon, and write a hidden stream of another file.
_RESERVED_CHARACTER_PATTERN = re.compile(r'[<>:"|?*\x00-\x1f]|[ .]$')
_MAX_DIRECTORY_LENGTH = 247


def check_output_name(path: PurePath) -> None:
    """Raise `InputError` if Windows reserves a component of `path`, or one of its characters."""
    if not IS_WINDOWS:
        return
    windows_path = PureWindowsPath(path)
    for name in windows_path.parts[bool(windows_path.anchor) :]:
        if name != ".." and (match := _RESERVED_CHARACTER_PATTERN.search(name)):
            position = "at the end of" if match[0] in " ." else "in"
            problem = f"does not permit {match[0]!r} {position} a file name"
        elif (stem := name.partition(".")[0].rstrip()).lower() in DEVICE_NAMES:
            problem = f'reserves the name "{stem}" for a device'
        else:
            continue
        raise InputError(f"{path}: Windows {problem}. Change {format_option('output')}.")


def check_file_is_replaceable(path: Path) -> None:
    """Raise `InputError` if `path` is an open or read-only file."""
    if not IS_WINDOWS or not os.path.isfile(path):  # noqa: PTH113
        return
    if not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only. Make it writable, or use another output.")
    if _is_locked(path):
        gc.collect()  # closes the datasets of earlier calls that only reference cycles retain
        if _is_locked(path):
            raise InputError(
                f"{path} cannot be replaced: it is open in a program such as QGIS, Excel or "
                "Python, or you lack the permission. Close it, or use another output."
            )


def _is_locked(path: Path) -> bool:
    """Rename a file to its own name, which needs the same access as its deletion."""
    try:
        path.rename(path)
    except PermissionError:
        return True
    return False


def describe_os_error(error: OSError) -> str:
    """Return the cause of `error`. Windows reports a path that is too long as a missing one."""
    cause = str(error.strerror or error)
    if IS_WINDOWS and isinstance(error, FileNotFoundError) and error.filename:
        path = Path(error.filename).absolute()
        if len(str(path)) > _MAX_DIRECTORY_LENGTH:
            return (
                f"{cause}; a path has {len(str(path))} characters, and Windows permits "
                f"{_MAX_DIRECTORY_LENGTH} unless long paths are enabled"
            )
    return cause
