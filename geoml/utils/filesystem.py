"""Writing files so that a failed or killed run leaves earlier outputs intact."""

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from geoml.errors import GeomlError, InputError, format_option
from geoml.utils.manifest import WHOLE_DIRECTORY, compute_file_checksum
from geoml.utils.ownership import (
    STAGING_NAME,
    ChecksumFunction,
    check_earlier_outputs_are_replaceable,
    publish_files,
    run_command,
)
from geoml.utils.ownership import check_outputs_are_not_inputs as check_outputs_are_not_inputs
from geoml.utils.windows import DEVICE_NAMES, check_output_name, describe_os_error

if TYPE_CHECKING:
    import pandas as pd
    from filelock import BaseFileLock


PathLike = str | os.PathLike[str]

_FORMULA = r"^(?=[=@\t\r]|[+-](?![\d.,]*(?:[eE][+-]?\d+)?$))"


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Raise an OSError as a `GeomlError` of one line that names the output `path`."""
    try:
        yield
    except OSError as error:
        final_path = Path(*(part for part in path.parts if part != STAGING_NAME))
        raise GeomlError(
            f"{final_path} could not be written: {describe_os_error(error)}."
        ) from error


@contextmanager
def write_atomically(
    path: PathLike, compute_checksum: ChecksumFunction = compute_file_checksum
) -> Iterator[Path]:
    """Yield a temporary path, and on success publish its directory's files beside `path`.

    `publish_files` describes `compute_checksum`, and the treatment of existing files.
    """
    path = Path(path)
    check_output_name(path)
    if path.is_dir():
        raise InputError(f"{path} is a directory. {format_option('output')} must be a file name.")
    create_directory(path.parent)
    with (
        report_write_errors(path),
        tempfile.TemporaryDirectory(
            prefix=".geoml-", dir=path.parent, ignore_cleanup_errors=True
        ) as temporary_directory,
    ):
        staging = Path(temporary_directory)
        yield staging / path.name
        names = sorted(file.name for file in staging.iterdir())
        publish_files(staging, path.parent, names, path.name, compute_checksum=compute_checksum)


@contextmanager
def stage_directory(
    directory: PathLike, inputs: Iterable[object] = (), superseded: Iterable[str] = ()
) -> Iterator[Path]:
    """Yield a staging directory, and on success publish its files in `directory`.

    `publish_files` describes `superseded`, and the treatment of existing files. Hidden entries of
    the staging directory outlive an interrupted run: they are the checkpoint that it resumes from.
    """
    directory = Path(directory)
    check_output_name(directory)
    staging, is_new = directory / STAGING_NAME, not directory.exists()
    lock = acquire_output_lock(staging / ".lock", directory)
    try:
        with run_command("geoml"):
            check_outputs_are_not_inputs((), inputs)
            check_earlier_outputs_are_replaceable(directory, WHOLE_DIRECTORY)
            _clear_staging(staging)
            yield staging
            with report_write_errors(directory):
                names = _list_visible_files(staging)
                publish_files(staging, directory, names, WHOLE_DIRECTORY, superseded=superseded)
    finally:
        with suppress(OSError):  # Windows cannot delete a file that a failed step still has open
            _clear_staging(staging)
        is_resumable = any(entry.name != ".lock" for entry in staging.iterdir())
        lock.release()
        if not is_resumable:
            shutil.rmtree(staging, ignore_errors=True)
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def acquire_output_lock(file: Path, output: Path) -> "BaseFileLock":
    """Acquire the lock that lets one run at a time write an output."""
    from filelock import FileLock, Timeout

    create_directory(file.parent)
    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{output}: another run is writing it. Wait for that, or choose another output."
        ) from None
    return lock


def create_directory(directory: Path) -> None:
    """Create a directory for outputs, with its parents."""
    check_output_name(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{error.filename}: cannot create a directory there ({describe_os_error(error)}). "
            f"Change {format_option('output')}."
        ) from None


def _list_visible_files(directory: Path) -> list[str]:
    names = (file.relative_to(directory) for file in directory.rglob("*") if file.is_file())
    return sorted(n.as_posix() for n in names if not any(p.startswith(".") for p in n.parts))


def _clear_staging(staging: Path) -> None:
    for name in _list_visible_files(staging):
        (staging / name).unlink()
    for entry in sorted(staging.rglob("*"), reverse=True):
        if entry.is_dir() and not any(entry.iterdir()):
            entry.rmdir()


def write_csv(table: "pd.DataFrame", path: PathLike) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    @functools.cache
    def escape_text(text: str) -> str:
        return re.sub(_FORMULA, "'", text)

    def escape_formula(value: object) -> object:
        return escape_text(value) if isinstance(value, str) else value

    escaped = table.rename(columns=escape_formula)
    for column_index, dtype in enumerate(escaped.dtypes):
        if dtype.kind == "O":
            escaped.isetitem(
                column_index, escaped.iloc[:, column_index].astype(object).map(escape_formula)
            )
    with write_atomically(path) as temporary_path:
        escaped.to_csv(temporary_path, index=False, lineterminator="\n")


def make_file_stems(names: Iterable[str]) -> dict[str, str]:
    """Give each of a user's names a distinct file stem that is legal on every system."""
    stems: dict[str, str] = {}
    reserved_stems = set(DEVICE_NAMES)
    for name in names:
        base = re.sub(r"[^\w-]+", "_", name).strip("_-")[:60] or "unnamed"
        stem, copy_number = base, 1
        while stem.casefold() in reserved_stems:
            copy_number += 1
            stem = f"{base}_{copy_number}"
        reserved_stems.add(stem.casefold())
        stems[name] = stem
    return stems
