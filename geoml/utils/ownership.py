"""The rule for replacing files, which every output passes through.

A run replaces only what the same command wrote and nobody changed, and never an input. Any other
file that has the name of an output is renamed, and a warning states its new name.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from geoml.errors import InputError, format_option
from geoml.utils.manifest import OutputRecord, compute_file_checksum, read_manifest, write_manifest
from geoml.utils.messages import log_warning
from geoml.utils.windows import check_file_is_replaceable, check_output_name

STAGING_NAME = ".geoml-partial"
PRIVATE_SAMPLES_SUFFIX = ".private-samples"
"""The suffix that is appended to a model's file name to name its companion file."""

ChecksumFunction = Callable[[Path], str | None]
"""Returns the checksum of the content that a write replaces, or None if it replaces nothing."""

_RASTER_SUFFIXES = (".tif", ".tiff", ".nc")
_RASTER_SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk")
_BACKUP_LABEL = "backup"

_FileId = tuple[int, int] | Path


@dataclass(frozen=True)
class _Run:
    """A running command, and the identifier of each input that it has declared."""

    command: str
    input_ids: set[_FileId] = field(default_factory=set)


_current_run: ContextVar[_Run | None] = ContextVar("current_run", default=None)


@contextmanager
def run_command(command: str) -> Iterator[None]:
    """Attribute the files written in this context to `command`, unless a command is running."""
    token = _current_run.set(_current_run.get() or _Run(command))
    try:
        yield
    finally:
        _current_run.reset(token)


def _get_file_id(path: object) -> _FileId | None:
    """Return the (device, inode) of `path`, or None if it is not the path of an existing file."""
    if not isinstance(path, str | os.PathLike):
        return None
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    # Some network and cloud drives on Windows give every file the inode 0.
    return (status.st_dev, status.st_ino) if status.st_ino else Path(path).resolve()


def check_outputs_are_not_inputs(
    outputs: Iterable[str | os.PathLike[str]], inputs: Iterable[object]
) -> None:
    """Raise `InputError` if an output is an input file. Inputs that are not paths are ignored.

    The running command retains `inputs`, and checks all its later outputs against them. On Windows,
    an output that has a reserved name or is open in a program is an error too.
    """
    input_ids = (_current_run.get() or _Run("")).input_ids
    input_ids.update(filter(None, map(_get_file_id, inputs)))
    for output in outputs:
        if _get_file_id(output) in input_ids:
            raise InputError(f"{output} is an input of this run. Change {format_option('output')}.")
        check_output_name(Path(output))
        check_file_is_replaceable(Path(output))


def check_earlier_outputs_are_replaceable(
    directory: Path, output: str, other_names: Iterable[str] = ()
) -> None:
    """Raise `InputError` if a file that publication may rename or delete is open on Windows.

    Those are the files of the running command's earlier run with this `output`, `other_names`, and
    the sidecars and styles of both. Inputs are exempt, since they are never changed.
    """
    run = _current_run.get() or _Run("")
    own_names = (
        name
        for name, record in read_manifest(directory).items()
        if (record.command, record.output) == (run.command, output)
    )
    names = {member for name in (*own_names, *other_names) for member in _list_file_group(name)}
    for name in sorted(names):
        if _get_file_id(directory / name) not in run.input_ids:
            check_file_is_replaceable(directory / name)


def _list_sidecars(name: str) -> list[str]:
    """Return the names of the files that a reader would apply to the file `name`."""
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in _RASTER_SUFFIXES:
        return [name + sidecar_suffix for sidecar_suffix in _RASTER_SIDECAR_SUFFIXES]
    if suffix == ".gpkg":
        return [f"{name}-wal", f"{name}-shm"]
    return [name + PRIVATE_SAMPLES_SUFFIX]


def _list_file_group(name: str) -> list[str]:
    """Return `name`, its sidecars and its style, which are renamed together."""
    path = PurePosixPath(name)
    styles = [str(path.with_suffix(".qml"))] if path.suffix.lower() in (".tif", ".tiff") else []
    return [name, *_list_sidecars(name), *styles]


def _insert_infix(name: str, infix: str) -> str:
    """Return `name` with `infix` before its suffix, as in ``map.backup.tif.aux.xml``."""
    for sidecar_suffix in (*_RASTER_SIDECAR_SUFFIXES, PRIVATE_SAMPLES_SUFFIX):
        if name.endswith(sidecar_suffix) and name != sidecar_suffix:
            return _insert_infix(name.removesuffix(sidecar_suffix), infix) + sidecar_suffix
    path = PurePosixPath(name)
    return str(path.with_name(f"{path.stem}.{infix}{path.suffix}"))


def publish_files(
    staging: Path,
    directory: Path,
    names: Sequence[str],
    output: str,
    *,
    superseded: Iterable[str] = (),
    compute_checksum: ChecksumFunction = compute_file_checksum,
) -> None:
    """Move complete files to their directory, and remove the command's earlier ones.

    Outside `run_command`, and inside a staging directory, existing files are simply replaced.

    Parameters
    ----------
    staging, directory : Path
        The source and the destination.
    names : sequence of str
        The POSIX paths of the files, relative to both directories.
    output : str
        The name of the main file, or `WHOLE_DIRECTORY`. With the command, it identifies the
        earlier run that this one repeats.
    superseded : iterable of str
        Files that would be mistaken for outputs of this run if they kept their names.
    compute_checksum : callable
        For a file of which the command writes only a part, the checksum of that part.

    Raises
    ------
    InputError
        If a destination is an input or a directory, or a file to replace is open on Windows. No
        file is changed in that case.
    """
    check_outputs_are_not_inputs((directory / name for name in names), ())
    for name in names:
        if (directory / name).is_dir():
            raise InputError(f"{directory / name} is a directory. Move it, or use another output.")
    superseded = list(superseded)
    check_earlier_outputs_are_replaceable(directory, output, [*names, *superseded])
    sidecars = [sidecar for name in names for sidecar in _list_sidecars(name)]
    run = _current_run.get()
    if run is None or STAGING_NAME in directory.parts:
        for name in sidecars:
            (directory / name).unlink(missing_ok=True)
        _move_files(staging, directory, names)
        return
    new_records = {
        name: OutputRecord(
            command=run.command, output=output, checksum=compute_checksum(staging / name) or ""
        )
        for name in names
    }
    publication = _Publication(run, directory, output, new_records, compute_checksum)
    publication.clear_destinations([*superseded, *sidecars])
    _move_files(staging, directory, names)
    # The manifest is read again, since concurrent runs may write other files in this directory.
    write_manifest(directory, publication.merge_records(read_manifest(directory)))


def _move_files(staging: Path, directory: Path, names: Sequence[str]) -> None:
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (staging / name).replace(directory / name)


@dataclass
class _Publication:
    """The changes to the existing files of `directory` that precede the move of the new ones."""

    run: _Run
    directory: Path
    output: str
    new_records: dict[str, OutputRecord]
    compute_checksum: ChecksumFunction
    renamed_records: dict[str, OutputRecord] = field(default_factory=dict)

    def _is_own(self, record: OutputRecord) -> bool:
        return (record.command, record.output) == (self.run.command, self.output)

    def clear_destinations(self, superseded: Sequence[str]) -> None:
        """Delete the unchanged outputs of the earlier run, and rename the other conflicts."""
        records = read_manifest(self.directory)
        conflicts = {*self.new_records, *superseded}
        own_names = {name for name, record in records.items() if self._is_own(record)}
        # An edited raster or model of the earlier run would be mistaken for this run's.
        conflicts |= {name for name in own_names if name.endswith((*_RASTER_SUFFIXES, ".geoml"))}
        # A file precedes its sidecars and its style, which follow it if it is renamed.
        for name in sorted(conflicts | own_names, key=lambda name: (name.endswith(".qml"), name)):
            path, record = self.directory / name, records.get(name)
            if not os.path.isfile(path) or _get_file_id(path) in self.run.input_ids:  # noqa: PTH113
                continue
            new_record = self.new_records.get(name)
            checksum = self.compute_checksum(path) if new_record else compute_file_checksum(path)
            if new_record and checksum in (None, new_record.checksum):
                continue
            if record is None or record.checksum != checksum:
                if name in conflicts:
                    self._rename_group(name, None, records)
            elif name not in own_names:
                self._rename_group(name, record.command, records)
            elif not new_record:
                path.unlink()

    def _rename_group(
        self, name: str, command: str | None, records: dict[str, OutputRecord]
    ) -> None:
        """Rename `name` and its sidecars after the `command` that wrote it, or as a backup."""
        label = command or _BACKUP_LABEL
        for number in itertools.count(1):
            infix = label if number == 1 else f"{label}-{number}"
            new_group = _list_file_group(_insert_infix(name, infix))
            if not any(
                os.path.lexists(self.directory / new_name) or new_name in self.new_records
                for new_name in new_group
            ):
                break
        for old_name, new_name in zip(_list_file_group(name), new_group, strict=True):
            if os.path.isfile(self.directory / old_name):  # noqa: PTH113
                (self.directory / old_name).rename(self.directory / new_name)
                if command and old_name in records:
                    self.renamed_records[new_name] = records[old_name]
        cause = f"is an output of {command}" if command else "is not an unchanged geoml output"
        log_warning(
            f"{self.directory / name} {cause}, so it is moved to {self.directory / new_group[0]}."
        )

    def merge_records(self, records: dict[str, OutputRecord]) -> dict[str, OutputRecord]:
        """Return `records` with those of the renamed and the new files."""
        return records | self.renamed_records | self.new_records
