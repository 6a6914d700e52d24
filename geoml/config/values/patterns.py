"""Path patterns with placeholders, such as ``future/{gcm}_{ssp}/*.tif``."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geoml.config.converters import Converter, create_value_error, is_collection
from geoml.config.source_syntax import FileSource, has_glob_characters, parse_file_source
from geoml.config.values.paths import join_path, rebase_file
from geoml.errors import InputError, format_option

PLACEHOLDER = re.compile(r"\{([A-Za-z]\w*)\}", re.ASCII)

_NAMED_PATTERN = re.compile(r"(?:([\w.-]+)=)?(.+)", re.DOTALL)


@dataclass(frozen=True)
class SourcePattern:
    """A layer source whose path has placeholders.

    Attributes
    ----------
    name : str or None
        The name that the user assigned to its layer.
    directory : str
        The literal start of the path.
    file : FileSource
        The rest of the path, with forward slashes, and the selection from each file.
    """

    name: str | None
    directory: str
    file: FileSource

    @property
    def placeholders(self) -> tuple[str, ...]:
        """The distinct placeholder names, in order."""
        return tuple(dict.fromkeys(PLACEHOLDER.findall(self.file.path)))

    def __str__(self) -> str:
        path = Path(self.directory, self.file.path).as_posix()
        source = dataclasses.replace(self.file, path=path)
        return f"{self.name}={source}" if self.name else str(source)


class SourcePatternsConverter(Converter):
    """One or more ``[NAME=]PATTERN``, which all have the same placeholders."""

    is_repeatable = True
    input_type = "str | PathLike[str] | Iterable[str | PathLike[str]]"

    def parse(self, value: Any, name: str, base_directory: str = "") -> tuple[SourcePattern, ...]:
        items = value if is_collection(value) else [value]
        patterns = tuple(_parse_pattern(item, name, base_directory) for item in items)
        for pattern in patterns[1:]:
            if set(pattern.placeholders) != set(patterns[0].placeholders):
                raise InputError(
                    f"The patterns of {format_option(name)} must have the same placeholders, got "
                    f"{patterns[0]} and {pattern}."
                )
        return patterns

    def serialize(self, value: Any, base_directory: str) -> object:
        texts = []
        for pattern in value:
            directory = rebase_file(FileSource(os.path.abspath(pattern.directory)), base_directory)  # noqa: PTH100
            texts.append(str(dataclasses.replace(pattern, directory=directory.path)))
        return texts


def _parse_pattern(item: object, option_name: str, base_directory: str) -> SourcePattern:
    """Parse one pattern whose relative path starts from `base_directory`."""
    if isinstance(item, SourcePattern):
        return item
    match = _NAMED_PATTERN.fullmatch(os.fspath(item)) if isinstance(item, str | Path) else None
    if match:
        file = parse_file_source(match[2], base_directory=base_directory)
        segments = list(Path(file.path).parts)
        directory = Path()
        while len(segments) > 1 and (
            not (has_glob_characters(segments[0]) or "{" in segments[0])
            or Path(base_directory, directory, segments[0]).is_dir()
        ):
            directory /= segments.pop(0)
        file = dataclasses.replace(file, path="/".join(segments))
        pattern = SourcePattern(match[1], join_path(str(directory), base_directory), file)
        if pattern.placeholders:
            return pattern
    expected = 'a path with placeholders, such as "future/{gcm}_{ssp}/*.tif"'
    raise create_value_error(option_name, expected, item)
