"""Thread pools whose tasks run in the context of the caller, and so log to the caller's run."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, Literal, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _BlasLimit:
    """Limits BLAS to one thread, in the whole process, while any thread is inside this context.

    The threads of OpenBLAS spin while they wait for each other. If several threads call it, they
    outnumber the cores, and a product of one millisecond can take a hundred.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._limits = ExitStack()

    def __enter__(self) -> None:
        from threadpoolctl import threadpool_limits

        with self._lock:
            if not self._entry_count:
                self._limits.enter_context(threadpool_limits(1, user_api="blas"))
            self._entry_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._limits.close()


_blas_limit = _BlasLimit()


class ThreadPool(ThreadPoolExecutor):
    """An executor that propagates context variables and cancels pending tasks on exit.

    Within its ``with`` block, a pool of several threads limits BLAS to one thread.

    Parameters
    ----------
    thread_count : int
        Maximum number of threads.
    initializer : callable, optional
        Called once in each thread.
    """

    def __init__(self, thread_count: int, initializer: Callable[[], object] | None = None) -> None:
        super().__init__(thread_count, thread_name_prefix="geoml", initializer=initializer)
        self._is_parallel = thread_count > 1
        self._exit_stack = ExitStack()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return super().submit(contextvars.copy_context().run, fn, *args, **kwargs)

    def __enter__(self) -> Self:
        if self._is_parallel:
            self._exit_stack.enter_context(_blas_limit)
        return self

    def __exit__(self, *exception_info: object) -> Literal[False]:
        with self._exit_stack:
            self.shutdown(cancel_futures=True)
        return False


@contextmanager
def run_in_background(
    function: Callable[[], Result], thread_count: int
) -> Iterator[Callable[[], Result]]:
    """Call a function while the body of a ``with`` statement runs. Leaving it waits for the call.

    Parameters
    ----------
    function : callable
        Called without arguments.
    thread_count : int
        The threads that the run may use. With 1, `function` runs when its result is requested.

    Yields
    ------
    callable
        Returns the result of `function`, or raises its exception.
    """
    if thread_count == 1:
        yield function
        return
    with ThreadPool(1) as pool:
        yield pool.submit(function).result


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> list[Result]:
    """Apply a function to all items.

    Parameters
    ----------
    function : callable
        Called with one item.
    items : iterable
    thread_count : int
        With 1, `function` runs in the calling thread.

    Returns
    -------
    list
        The results, in the order of `items`.
    """
    if thread_count == 1:
        return [function(item) for item in items]
    with ThreadPool(thread_count) as pool:
        return list(pool.map(function, items))


@contextmanager
def map_unordered(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Iterator[Result]]:
    """Apply a function to items in bounded memory.

    Parameters
    ----------
    function : callable
        Called with one item.
    items : iterable
        Consumed lazily: at most two items per thread are in flight.
    thread_count : int
        Number of threads.

    Yields
    ------
    iterator
        The results, in order of completion.
    """

    def iterate_results() -> Iterator[Result]:
        pending_items = iter(items)
        running: set[Future[Result]] = set()
        while True:
            capacity = 2 * thread_count - len(running)
            running.update(pool.submit(function, item) for item in islice(pending_items, capacity))
            if not running:
                return
            # Without a timeout, Windows does not deliver Ctrl-C.
            done, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)

    with ThreadPool(thread_count) as pool:
        yield iterate_results()
