"""The members of an ensemble, found by matching path patterns to files."""

import dataclasses
import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from geoml.config.source_syntax import FileSource, has_glob_characters
from geoml.config.values.patterns import PLACEHOLDER, SourcePattern
from geoml.errors import InputError, format_option
from geoml.io.discovery import ARRAY_SUFFIXES, RASTER_SUFFIXES, LayerInput

MEMBER_PLACEHOLDER = "gcm"
DEFAULT_GROUP = "all"
"""The name of the only group of a pattern whose only placeholder is `MEMBER_PLACEHOLDER`."""

_TOKEN = re.compile(r"\{\w+\}|\*\*/|\[[^\]]+\]|.", re.DOTALL)
_WILDCARD_EXPRESSIONS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True, kw_only=True)
class Member:
    """The files of one climate model in one group.

    Attributes
    ----------
    group, name : str
    inputs : tuple of LayerInput
        One source per pattern.
    placeholder_values : tuple of str
        The text that the placeholders matched, which may also occur in the names of the layers.
    """

    group: str
    name: str
    inputs: tuple[LayerInput, ...]
    placeholder_values: tuple[str, ...]

    @contextmanager
    def label_errors(self) -> Iterator[None]:
        """Prefix the message of an `InputError` with the names of the member and its group."""
        try:
            yield
        except InputError as error:
            raise InputError(f'Member "{self.name}" of scenario "{self.group}": {error}') from None


def find_members(patterns: Sequence[SourcePattern]) -> list[Member]:
    """Find the members of every group, without opening a file.

    Parameters
    ----------
    patterns : sequence of SourcePattern
        They have the same placeholders. Without ``{gcm}``, each group is its own only member.

    Returns
    -------
    list of Member
        Sorted by group and name.

    Raises
    ------
    InputError
        If a pattern matches no file, or a group lacks a member that another group has.
    """
    if not patterns:
        return []
    group_keys = [key for key in patterns[0].placeholders if key != MEMBER_PLACEHOLDER]
    matches_by_pattern = [_match_files(pattern) for pattern in patterns]
    all_matches = [match for matches in matches_by_pattern for match in matches]
    groups = sorted({tuple(match[key] for key in group_keys) for match in all_matches})
    names = sorted({match.get(MEMBER_PLACEHOLDER, "") for match in all_matches})
    members = []
    for group_values in groups:
        group = "_".join(group_values) or DEFAULT_GROUP
        for name in names:
            values = dict(zip(group_keys, group_values, strict=True))
            if name:
                values[MEMBER_PLACEHOLDER] = name
            inputs = tuple(LayerInput(p.name, _fill_placeholders(p, values)) for p in patterns)
            for layer_input, matches in zip(inputs, matches_by_pattern, strict=True):
                if values not in matches:
                    raise InputError(
                        f'Scenario "{group}" lacks the member "{name or group}": no file matches '
                        f"{layer_input.source.path}. Groups are comparable only if they have the "
                        f"same members. Add the files, or narrow {format_option('scenarios')}."
                    )
            members.append(
                Member(
                    group=group,
                    name=name or group,
                    inputs=inputs,
                    placeholder_values=tuple(values.values()),
                )
            )
    return members


def _match_files(pattern: SourcePattern) -> list[dict[str, str]]:
    """Return the distinct placeholder values of the layer files and directories that match."""
    # Only `{gcm}` takes surplus underscores, and only if a wildcard cannot take them.
    expressions = [
        _compile_pattern(pattern.file.path, "[^/_]+", "[^/_]+"),
        _compile_pattern(pattern.file.path, "[^/]+", "[^/]+?"),
    ]
    glob_pattern = re.sub(r"\**(\{\w+\}\**)+", "*", pattern.file.path)
    matches = []
    for text in glob.iglob(glob_pattern, root_dir=pattern.directory, recursive=True):  # noqa: PTH207
        path = Path(pattern.directory, text)
        if path.suffix.lower() not in RASTER_SUFFIXES + ARRAY_SUFFIXES and not path.is_dir():
            continue
        candidates = (expression.fullmatch(Path(text).as_posix()) for expression in expressions)
        if (match := next(filter(None, candidates), None)) and match.groupdict() not in matches:
            matches.append(match.groupdict())
    if not matches:
        raise InputError(
            f"{format_option('scenarios')} matches no raster or NetCDF file: {pattern}. Check the "
            "path, and put it in quotes."
        )
    return matches


def _compile_pattern(path: str, member_expression: str, group_expression: str) -> re.Pattern[str]:
    """Translate a glob with placeholders to a regular expression with named groups."""
    parts = []
    seen_keys = set()
    for token in _TOKEN.findall(path):
        if placeholder := PLACEHOLDER.fullmatch(token):
            key = placeholder[1]
            expression = member_expression if key == MEMBER_PLACEHOLDER else group_expression
            parts.append(f"(?P={key})" if key in seen_keys else f"(?P<{key}>{expression})")
            seen_keys.add(key)
        elif token.startswith("[") and len(token) > 1:
            parts.append(".")  # the glob has already tested the character
        else:
            parts.append(_WILDCARD_EXPRESSIONS.get(token, re.escape(token)))
    return re.compile("".join(parts))


def _fill_placeholders(pattern: SourcePattern, values: Mapping[str, str]) -> FileSource:
    """Return the file, directory or glob of one member."""
    is_glob = has_glob_characters(pattern.file.path)
    escape = glob.escape if is_glob else str
    path = PLACEHOLDER.sub(lambda match: escape(values[match[1]]), pattern.file.path)
    return dataclasses.replace(pattern.file, path=str(Path(escape(pattern.directory), path)))
