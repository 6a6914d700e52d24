"""The checkpoint of a run: its hidden directory, and the fingerprint that permits resuming."""

import hashlib
import os
import pickle
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from geoml.errors import GeomlError
from geoml.io.cog.block_log import BlockLog
from geoml.layers.stack import Stack
from geoml.utils.filesystem import acquire_output_lock
from geoml.utils.messages import log_warning

MIN_CHECKPOINT_SECONDS = 60.0
"""The run time after which a failed run retains its completed tiles."""


class ResumableError(GeomlError):
    """A failure of the cluster and not of the run, whose completed tiles are therefore retained."""


@contextmanager
def open_checkpoint(output_directory: Path, filename: str) -> Iterator[tuple[Path, BlockLog]]:
    """Lock the checkpoint of the run that writes `filename`.

    The checkpoint is deleted on success. On failure it is retained if the run was resumed, was
    interrupted, or lasted longer than `MIN_CHECKPOINT_SECONDS`.

    Yields
    ------
    staging_directory : Path
        An empty directory for the output files.
    block_log : BlockLog
        The completed tiles, including those of a previous run.
    """
    output_path = output_directory / filename
    directory = output_directory / f".{output_path.name[:50]}.geoml-partial"
    lock_path = directory / "lock"
    staging_directory = directory / "files"
    log_path = directory / "tiles"
    lock = acquire_output_lock(lock_path, output_path)
    start_time = time.monotonic()
    is_retained = log_path.exists()
    block_log = None
    try:
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        block_log = BlockLog(log_path)
        yield staging_directory, block_log
        is_retained = False
    except BaseException as error:
        is_interrupted = not isinstance(error, Exception) or isinstance(error, ResumableError)
        if is_interrupted or time.monotonic() - start_time > MIN_CHECKPOINT_SECONDS:
            is_retained = True
        if is_retained:
            log_warning(
                f"The finished tiles stay in {directory}. Run again to resume, or delete it."
            )
        if isinstance(error, OSError) and error.errno:
            raise GeomlError(f"{output_path} could not be written: {error.strerror}.") from error
        raise
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        if block_log:
            with suppress(OSError):  # on a full disk, the flush in close() fails again
                block_log.close()
        if not is_retained:
            log_path.unlink(missing_ok=True)
            # Delete the lock file before releasing it, or it could belong to the next run.
            with suppress(OSError):
                lock_path.unlink()
        lock.release()
        with suppress(OSError):  # Windows permits this only after the release
            directory.rmdir()


class Fingerprint:
    """A digest of the objects that determine the values of a run.

    A stack is represented by its grid, its variables, and the sizes and modification times of its
    files. Objects that cannot be pickled get a random digest, so their run never resumes.

    Attributes
    ----------
    digest : str
        The hexadecimal SHA-256 of the pickled objects.
    byte_count : int
        The size of the pickle, which approximates the memory of the model.
    """

    def __init__(self, *objects: object) -> None:
        self._hash = hashlib.sha256()
        self.byte_count = 0
        try:
            _StackPickler(self, protocol=5).dump(objects)
        except (pickle.PicklingError, AttributeError, TypeError):
            self._hash.update(os.urandom(16))
        self.digest = self._hash.hexdigest()

    def write(self, data: Any) -> None:
        """Hash a buffer. This is the file protocol that the pickler calls."""
        view = pickle.PickleBuffer(data).raw()
        self._hash.update(view)
        self.byte_count += len(view)


class _StackPickler(pickle.Pickler):
    """A pickler that replaces each `Stack` by a description of its inputs."""

    def persistent_id(self, item: object) -> str | None:
        if not isinstance(item, Stack):
            return None
        statuses = [os.stat(file) for file in item.files if os.path.exists(file)]  # noqa: PTH110, PTH116
        file_versions = [(status.st_size, status.st_mtime_ns) for status in statuses]
        grid = item.grid.crs.to_wkt(), tuple(item.grid.transform), item.grid.shape
        return repr((grid, item.variables, item.years, item.files, file_versions))
