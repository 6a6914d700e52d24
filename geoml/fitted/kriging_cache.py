"""Reuse of the spatial term within one tile."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_CACHED_RESULT_COUNT = 16


class KrigingCache:
    """The latest results of kriging, which an interval, a scenario or another year needs again.

    Parameters
    ----------
    has_variance : bool
        Whether the variance is computed along with every estimate, which shares most of its cost.
    """

    def __init__(self, has_variance: bool) -> None:
        self.has_variance = has_variance
        self._cells: NDArray = np.empty(0)
        self._entries: deque[tuple[list[Any], NDArray]] = deque(maxlen=_MAX_CACHED_RESULT_COUNT)

    def find_outputs(self, cells: NDArray, key: list[Any]) -> NDArray | None:
        """Return the outputs of the arrays `key`, or None. Other `cells` empty the cache."""
        if not np.array_equal(cells, self._cells):
            self._cells = cells.copy()
            self._entries.clear()
        for stored_key, outputs in self._entries:
            if all(map(np.array_equal, stored_key, key)):
                return outputs
        return None

    def add_outputs(self, key: list[Any], outputs: NDArray) -> None:
        """Store the `outputs` for the cells of the last `find_outputs`, and make them read-only."""
        outputs.flags.writeable = False
        self._entries.appendleft((key, outputs))


_kriging_cache: ContextVar[KrigingCache | None] = ContextVar("kriging_cache", default=None)
get_kriging_cache = _kriging_cache.get
"""Return the cache of the enclosing `cache_kriging`, or None."""


@contextmanager
def cache_kriging(*, has_variance: bool) -> Iterator[None]:
    """Reuse the results of kriging within this context, by a `KrigingCache`. No result changes."""
    token = _kriging_cache.set(KrigingCache(has_variance))
    try:
        yield
    finally:
        _kriging_cache.reset(token)
