"""Exceptions, and the formatting that their messages share."""

import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

FrontEnd = Literal["python", "cli", "toml"]

_front_end: ContextVar[FrontEnd] = ContextVar("front_end", default="python")


class GeomlError(Exception):
    """A failure that geoml can explain. The command prints it without a traceback."""


class InputError(GeomlError, ValueError):
    """Bad input or usage. The message names the file, the cause and the remedy."""


@contextmanager
def use_front_end(front_end: FrontEnd) -> Iterator[None]:
    """Make `format_option` spell options as `front_end` does, within the current context."""
    token = _front_end.set(front_end)
    try:
        yield
    finally:
        _front_end.reset(token)


def get_front_end() -> FrontEnd:
    """Return the front end of the current context, which `use_front_end` sets."""
    return _front_end.get()


def format_option(name: str, value: object = None) -> str:
    """Spell an option as the caller would write it.

    Parameters
    ----------
    name : str
        The Python keyword, such as ``"fill_unknown"``.
    value : object, optional
        A value to show with it. On the command line, a Boolean is shown as the flag alone.

    Returns
    -------
    str
        ``--folds none`` on the command line, ``folds="none"`` in Python and ``folds = "none"``
        for a run file. Without a value: ``--folds``, ``folds=`` and ``folds``.
    """
    front_end = _front_end.get()
    if front_end == "cli":
        flag = name.replace("_", "-")
        if value is False:
            return f"--no-{flag}"
        if name == "output":
            return "-o" if value is None else f"-o {value}"
        return f"--{flag}" if value is None or value is True else f"--{flag} {value}"
    if value is None:
        return name if front_end == "toml" else f"{name}="
    if front_end == "python" and isinstance(value, bool):
        return f"{name}={value}"
    literal = json.dumps(value, ensure_ascii=False, default=str)
    return f"{name} = {literal}" if front_end == "toml" else f"{name}={literal}"


def format_suggestion(name: str, valid_names: Iterable[object]) -> str:
    """Return a sentence with the valid name closest to `name`, or with all valid names."""
    names = {str(item).casefold(): str(item) for item in valid_names}
    if matches := difflib.get_close_matches(name.casefold(), names, n=1):
        return f'Did you mean "{names[matches[0]]}"?'
    return f"Choose from: {format_list(names.values())}."


def format_list(items: Iterable[object], max_count: int = 20) -> str:
    """Join items with commas for a message, truncating after `max_count` items."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix
