"""Tests of the texts in a layer source against the file system, and expansion of globs.

The `os.path` functions are used because `Path.exists` raises if a text is too long for a path.
"""

# ruff: noqa: PTH110, PTH112, PTH118, PTH207

import glob
import os
import re
from collections.abc import Iterator

from geoml.errors import InputError

# NUL, and the surrogates that do not stand for an undecodable byte of a file name.
_INVALID_CHARACTER_PATTERN = re.compile(r"[\x00\ud800-\udc7f\udd00-\udfff]")
_PARENT_COMPONENT_PATTERN = re.compile(r"(?<=[^/\\])[/\\]+\.\.(?![^/\\])")


def check_path_characters(text: str) -> None:
    """Raise `InputError` if `text` has a character that the operating system rejects in a path."""
    if _INVALID_CHARACTER_PATTERN.search(text):
        raise InputError(f"{text!a} has a character that no path can contain. Remove it.")


def has_glob_characters(path: str) -> bool:
    """Return whether `path` has a wildcard or a character class."""
    return any(character in path for character in "*?[")


def is_existing_path(text: str, base_directory: str = "") -> bool:
    """Return whether `text`, relative to `base_directory`, is an existing file or directory."""
    is_found = bool(text) and os.path.exists(os.path.join(base_directory, text))
    return is_found and _are_parent_components_valid(text, base_directory)


def _are_parent_components_valid(path: str, base_directory: str) -> bool:
    """Return whether each ``..`` in `path` follows a directory.

    Windows cancels ``..`` against any preceding text, so it would open the expression
    ``../../a.tif - ../../b.tif`` as the file ``../../b.tif``.
    """
    return os.name != "nt" or all(
        os.path.isdir(os.path.join(base_directory, path[: match.start()]))
        for match in _PARENT_COMPONENT_PATTERN.finditer(path)
    )


def is_existing_source(path: str, base_directory: str = "") -> bool:
    """Return whether `path`, relative to `base_directory`, exists or is a glob with a match."""
    if is_existing_path(path, base_directory):
        return True
    return has_glob_characters(path) and any(iterate_glob_matches(path, base_directory))


def iterate_glob_matches(pattern: str, base_directory: str = "") -> Iterator[str]:
    """Expand a glob, in which ``**`` matches any number of directories.

    Parameters
    ----------
    pattern : str
        Its longest existing directory is literal, as in ``survey [2020]/*.tif``.
    base_directory : str
        The directory that a relative pattern, and its matches, start from.

    Yields
    ------
    str
        The matching paths, in arbitrary order.
    """
    directory = pattern
    names: list[str] = []
    while has_glob_characters(directory) and not is_existing_path(directory, base_directory):
        directory, name = os.path.split(directory)
        if names and not name:  # the root of a missing drive
            break
        names.insert(0, name)
    escaped_pattern = os.path.join(glob.escape(directory), *names)
    matches = glob.iglob(escaped_pattern, root_dir=base_directory or None, recursive=True)
    return (path for path in matches if _are_parent_components_valid(path, base_directory))
