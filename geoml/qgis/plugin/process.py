"""Execution of the geoml command, with its progress and errors forwarded to QGIS."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from qgis.core import QgsProcessingException, QgsProcessingFeedback

_POLL_INTERVAL_SECONDS = 0.2
_INTERRUPT_TIMEOUT_SECONDS = 5
_CREATION_FLAGS = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def run_geoml(
    arguments: list[str], working_directory: str, feedback: QgsProcessingFeedback
) -> str | None:
    """Run geoml until it exits or the user cancels. Return its error message, or None."""
    feedback.pushCommandInfo(" ".join(["geoml", *map(_quote_for_log, arguments)]))
    # The error message once it has begun. Until then, the last 10 lines, which explain a crash.
    error_lines: list[str] = []
    stage = None
    process = _start_process(arguments, working_directory)
    for line in _read_lines(process, feedback):
        if match := re.fullmatch(r"Progress: (\d+)% (.*)", line):
            if match[2] != stage:
                stage = match[2]
                feedback.setProgressText(stage)
            feedback.setProgress(int(match[1]))
        elif line.startswith("Error: "):
            error_lines = [line]
        elif error_lines and error_lines[0].startswith("Error: "):
            error_lines.append(line)
        else:
            error_lines = [*error_lines[-9:], line]
            push = feedback.pushWarning if line.startswith("Warning: ") else feedback.pushInfo
            push(line)
    if feedback.isCanceled():
        _stop_process_tree(process)
        return "Cancelled."
    if process.wait() == 0:
        return None
    return "\n".join(error_lines) or f"geoml exited with status {process.returncode}."


def _quote_for_log(argument: str) -> str:
    """Quote an argument as the manual does, so that the command can be pasted into a terminal."""
    return argument if re.fullmatch(r"[\w./:=+%-]+", argument) else f'"{argument}"'


def _start_process(arguments: list[str], working_directory: str) -> subprocess.Popen[str]:
    """Start geoml in the environment of its installation, with stderr merged into stdout."""
    settings = json.loads(Path(__file__).with_name("settings.json").read_bytes())
    # QGIS points the recorded variables at its own Python, GDAL and PROJ. None unsets a variable.
    environment = {**os.environ, **settings["environment"]}
    try:
        return subprocess.Popen(
            [*settings["command"], *arguments],
            cwd=working_directory or None,
            env={name: value for name, value in environment.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            creationflags=_CREATION_FLAGS,
            start_new_session=True,
        )
    except OSError as error:
        raise QgsProcessingException(
            f"{settings['command'][0]} could not be started ({error.strerror}). If geoml has "
            'moved, run "geoml qgis install" again. A Flatpak QGIS can start only a Python '
            "that is outside /usr."
        ) from error


def _stop_process_tree(process: subprocess.Popen[str]) -> None:
    """Stop geoml and the workers that it started."""
    if sys.platform == "win32":
        # A process without a console cannot be interrupted.
        program = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
        subprocess.run(
            [str(program), "/F", "/T", "/PID", str(process.pid)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            creationflags=_CREATION_FLAGS,
        )
    else:
        # After an interrupt, geoml removes its temporary files.
        for signal_number in (signal.SIGINT, signal.SIGKILL):
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal_number)
                process.wait(_INTERRUPT_TIMEOUT_SECONDS)
    process.kill()
    process.wait()


def _read_lines(process: subprocess.Popen[str], feedback: QgsProcessingFeedback) -> Iterator[str]:
    """Yield the output of `process` until it ends or the user cancels, even while it is silent."""
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def enqueue_lines(stream: IO[str]) -> None:
        with stream:
            for line in stream:
                lines.put(line.rstrip())
        lines.put(None)

    threading.Thread(target=enqueue_lines, args=[process.stdout], daemon=True).start()
    while not feedback.isCanceled():
        try:
            line = lines.get(timeout=_POLL_INTERVAL_SECONDS)
        except queue.Empty:
            continue
        if line is None:
            return
        yield line
