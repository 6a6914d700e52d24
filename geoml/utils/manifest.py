"""The hidden file that records which command wrote each output in a directory."""

import json
import os
import uuid
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

MANIFEST_NAME = ".geoml-outputs.json"
WHOLE_DIRECTORY = "."
"""The `OutputRecord.output` of a command whose output is the directory itself."""

_FORMAT_VERSION = 2
# Version 1 names no command. The first of these files that it lists identifies the command.
_VERSION_1_MARKERS = {
    "indval.csv": "indicators",
    "site_years.csv": "growth",
    "reconstruction.csv": "reconstruct",
    "reconstruction.tif": "reconstruct",
    "response.csv": "response",
    "comparison.csv": "stem_volume",
    "tree_volumes.csv": "stem_taper",
    "prediction.tif": "map",
    "applicability.tif": "map",
    "predictions.csv": "compare",
}


@dataclass(frozen=True, kw_only=True)
class OutputRecord:
    """The origin of one file.

    Attributes
    ----------
    command : str
        The command that wrote it.
    output : str
        The name of that command's main file, or `WHOLE_DIRECTORY`.
    checksum : str
        The checksum of the content that was written.
    """

    command: str
    output: str
    checksum: str


def compute_file_checksum(file: Path) -> str:
    """Return the size and the CRC-32 of `file`. Unlike a timestamp, they survive a copy."""
    checksum = 0
    with file.open("rb") as stream:
        while chunk := stream.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
        return f"{stream.tell()}:{checksum:08x}"


def read_manifest(directory: Path) -> dict[str, OutputRecord]:
    """Return the records of existing files by relative path. A damaged manifest has none."""
    try:
        document = json.loads((directory / MANIFEST_NAME).read_bytes())
        if "version" not in document:
            return _convert_version_1(directory, document)
        return {
            name: OutputRecord(**{key: str(value) for key, value in fields.items()})
            for name, fields in document["files"].items()
            if _is_file_inside(directory, name)
        }
    except (OSError, AttributeError, LookupError, TypeError, ValueError):
        return {}


def write_manifest(directory: Path, records: dict[str, OutputRecord]) -> None:
    """Replace the manifest of `directory` atomically."""
    files = {name: asdict(record) for name, record in sorted(records.items())}
    temporary_path = directory / f".geoml-{uuid.uuid4().hex}"
    try:
        temporary_path.write_text(json.dumps({"version": _FORMAT_VERSION, "files": files}), "utf-8")
        temporary_path.replace(directory / MANIFEST_NAME)
    finally:
        temporary_path.unlink(missing_ok=True)


def _is_file_inside(directory: Path, name: str) -> bool:
    file = directory / name
    return os.path.isfile(file) and file.resolve().is_relative_to(directory.resolve())  # noqa: PTH113


def _convert_version_1(directory: Path, stamps: dict[str, list[int]]) -> dict[str, OutputRecord]:
    """Return records for the files that still have their size and modification time."""
    commands = (command for name, command in _VERSION_1_MARKERS.items() if name in stamps)
    command = next(commands, "earlier")
    statuses = {
        name: (directory / name).stat() for name in stamps if _is_file_inside(directory, name)
    }
    return {
        name: OutputRecord(
            command=command,
            output=WHOLE_DIRECTORY,
            checksum=compute_file_checksum(directory / name),
        )
        for name, status in statuses.items()
        if stamps[name] == [status.st_size, status.st_mtime_ns]
    }
