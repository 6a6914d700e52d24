"""Execution of a function on a Dask cluster: the tiles of a map, or the fits of many targets."""

import logging
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from geoml.config.groups.outputs import OutputOptions
from geoml.config.source_syntax import redact_credentials
from geoml.errors import GeomlError, InputError, format_option, get_front_end, use_front_end
from geoml.mapping.execution.checkpoint import ResumableError
from geoml.mapping.execution.resources import limit_library_resources
from geoml.utils.messages import capture_messages, log_info, log_warning, quiet
from geoml.utils.parallel import ThreadPool

_INSTALL_HINT = 'Install the cluster extra: pip install ".[cluster]".'
try:
    import cloudpickle
    import dask
    import distributed
except ImportError:
    # This module is imported inside the run that uses it, so the option is spelled as in that run.
    raise InputError(
        f"{format_option('scheduler')} needs Dask's distributed package. {_INSTALL_HINT}"
    ) from None

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 1
_LOOPBACK = "127.0.0.1"
_LOCAL_CLUSTER_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


Item = TypeVar("Item")
Result = TypeVar("Result")

# A worker returns its messages to the client, which logs them. It must not also print them.
_is_worker_call: ContextVar[bool] = ContextVar("is_worker_call", default=False)
logging.getLogger("geoml").addFilter(lambda _: not _is_worker_call.get())


class _FunctionPlugin(distributed.WorkerPlugin):
    """Sends a function once to every worker, including workers that join or restart later."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.pickled_function = _serialize(function)
        self.client_version = version("geoml")
        self.front_end = get_front_end()

    def setup(self, worker: distributed.Worker) -> None:
        self.lock = threading.Lock()
        self.exit_stack = ExitStack()
        self.function: Callable[[Any], Any] | None = None

    def teardown(self, worker: distributed.Worker) -> None:
        self.exit_stack.close()

    def load_function(self) -> Callable[[Any], Any]:
        """Unpickle the function on first use. An error in `setup` would not reach the user."""
        with self.lock:
            if self.function is None:
                if version("geoml") != self.client_version:
                    raise InputError(
                        f"A worker has geoml {version('geoml')}, and this machine has "
                        f"{self.client_version}. Install the same version on both."
                    )
                self.function = pickle.loads(self.pickled_function)
                self.exit_stack.enter_context(limit_library_resources())
            return self.function


def _serialize(value: object) -> bytes:
    """Pickle `value` for a worker. Dask would search an unpickled item for futures and keys."""
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"The model or layers cannot be sent to a cluster ({error}). "
            f"Omit {format_option('scheduler')}."
        ) from None


def _call_on_worker(plugin_name: str, request: tuple[int, bytes]) -> tuple[int, Any, list[Any]]:
    """Return the index of a pickled item, its result, and the level and text of each message."""
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    token = _is_worker_call.set(True)
    try:
        with use_front_end(plugin.front_end), quiet(), capture_messages() as captured:
            result = plugin.load_function()(pickle.loads(request[1]))
    finally:
        _is_worker_call.reset(token)
    messages: list[Any] = captured
    return request[0], result, [(message.level, message.text) for message in messages]


@contextmanager
def map_on_cluster(
    function: Callable[[Item], Result], items: Iterable[Item], options: OutputOptions
) -> Iterator[Iterator[tuple[int, Result]]]:
    """Apply a function to items on ``options.scheduler``, in bounded memory.

    Parameters
    ----------
    function : callable
        Called with one item, with BLAS on one thread. It is pickled once, and its messages are
        logged by the client.
    items : iterable
        Consumed lazily: at most two items per worker thread, plus two, are pending.
    options : OutputOptions

    Yields
    ------
    iterator of tuple
        The index and the result of each item, in order of completion.

    Raises
    ------
    InputError
        If the scheduler is unreachable, or the function cannot be sent to the workers.
    ResumableError
        If the scheduler is lost, or all workers for ``options.scheduler_timeout`` seconds.
    """
    plugin_name = f"geoml-{uuid.uuid4().hex}"
    plugin = _FunctionPlugin(function)
    requests = enumerate(map(_serialize, items))
    with _connect_client(options) as client, ThreadPool(1) as pool:
        monitor = _WorkerMonitor(client, options.scheduler_timeout)
        try:
            client.register_plugin(plugin, name=plugin_name)
            monitor.update_thread_count()
            pool.submit(monitor.run)
            yield _iterate_results(monitor, plugin_name, requests)
        except ModuleNotFoundError as error:
            raise InputError(f"The cluster lacks {error.name}. Install it there.") from None
        except distributed.KilledWorker:
            raise GeomlError(
                "Several workers were killed while computing one task, probably for lack of "
                f"memory. Increase it, or reduce the tile size with {format_option('memory')}."
            ) from None
        except (distributed.CancelledError, distributed.comm.CommClosedError):
            if not monitor.has_timed_out:
                raise ResumableError("The connection to the scheduler was lost.") from None
            raise ResumableError(
                f"The cluster has had no worker for {options.scheduler_timeout:g} seconds. Start "
                f"workers and run again, or increase {format_option('scheduler_timeout')}."
            ) from None
        finally:
            monitor.stop_event.set()
            if client.status == "running":
                client.cancel(list(monitor.pending))
                client.unregister_worker_plugin(plugin_name)


class _WorkerMonitor:
    """Counts the worker threads, and cancels the `pending` futures if all workers stay lost.

    It runs in its own thread, since fetching a result whose worker has died blocks indefinitely.
    """

    def __init__(self, client: distributed.Client, timeout_seconds: float) -> None:
        self.client = client
        self.timeout_seconds = timeout_seconds
        self.pending: set[distributed.Future] = set()
        self.stop_event = threading.Event()
        self.thread_count = 0
        self.has_timed_out = False
        self._deadline: float | None = None

    def update_thread_count(self) -> None:
        """Poll the scheduler. The timeout does not apply before the first worker has joined."""
        previous_count, self.thread_count = self.thread_count, sum(self.client.nthreads().values())
        if self.thread_count:
            self._deadline = None
        elif previous_count:
            self._deadline = time.monotonic() + self.timeout_seconds
            log_warning(
                f"The cluster has lost all its workers. Waiting {self.timeout_seconds:g} seconds "
                "for a new one."
            )
        elif self._deadline is not None and time.monotonic() >= self._deadline:
            self.has_timed_out = True

    def run(self) -> None:
        """Poll until `stop_event` is set."""
        if not self.thread_count:
            log_info("Waiting for the cluster's first worker.")
        while not self.stop_event.wait(_POLL_INTERVAL_SECONDS):
            self.update_thread_count()
            if self.has_timed_out:
                self.client.cancel(list(self.pending))


def _iterate_results(
    monitor: _WorkerMonitor, plugin_name: str, requests: Iterator[tuple[int, bytes]]
) -> Iterator[tuple[int, Any]]:
    """Submit `requests` in batches, log their messages, and yield their indices and results."""
    client, pending = monitor.client, monitor.pending
    completion_queue = distributed.as_completed(loop=client.loop)
    logged_messages = set()
    while True:
        # Under load the batches grow, which reduces the overhead per item.
        if batch := list(islice(requests, max(2 * monitor.thread_count + 2 - len(pending), 0))):
            keys = [f"{plugin_name}-{index}" for index, _ in batch]
            futures = client.map(partial(_call_on_worker, plugin_name), batch, key=keys)
            pending.update(futures)
            completion_queue.update(futures)
        if not pending:
            return
        completed = completion_queue.next_batch()
        for index, result, messages in client.gather(completed):
            for level, text in messages:
                if text not in logged_messages:
                    logged_messages.add(text)
                    (log_warning if level >= logging.WARNING else log_info)(text)
            yield index, result
        pending.difference_update(completed)
        for future in completed:
            future.release()


@contextmanager
def _connect_client(options: OutputOptions) -> Iterator[distributed.Client]:
    """Yield a client of ``options.scheduler``, and close whatever was opened for it."""
    scheduler = options.scheduler
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    with ExitStack() as exit_stack:
        if scheduler == "local":
            exit_stack.enter_context(dask.config.set(_LOCAL_CLUSTER_CONFIG))
            scheduler = exit_stack.enter_context(start_local_cluster(options.thread_count))
        is_in_process = not isinstance(scheduler, str | Path)
        # If the scheduler is in this process, so is a route to the workers: results can bypass it.
        arguments: dict[str, Any] = {"direct_to_workers": is_in_process}
        if is_in_process or not str(scheduler).endswith(".json"):
            arguments["address"] = scheduler
        elif Path(str(scheduler)).is_file():
            arguments["scheduler_file"] = str(scheduler)
        else:
            raise InputError(
                f"{scheduler} does not exist. Start the Dask scheduler with --scheduler-file."
            )
        try:
            client = distributed.Client(
                **arguments, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, TypeError, RuntimeError):
            raise InputError(
                f'No Dask scheduler responds at "{redact_credentials(str(scheduler))}". '
                f"{format_option('scheduler')} must be an address such as tcp://HOST:8786, a "
                "scheduler file, or `local`."
            ) from None
        yield exit_stack.enter_context(client)


def start_local_cluster(worker_count: int, threads_per_worker: int = 1) -> distributed.LocalCluster:
    """Start worker processes on loopback, with temporary TLS keys: a scheduler runs any code."""
    try:
        security = distributed.Security.temporary()
    except ImportError:
        raise InputError(
            f"{format_option('scheduler', 'local')} needs the cryptography package. {_INSTALL_HINT}"
        ) from None
    return distributed.LocalCluster(
        host=_LOOPBACK,
        security=security,
        n_workers=worker_count,
        threads_per_worker=threads_per_worker,
        processes=True,
        memory_limit=None,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
        silence_logs=logging.CRITICAL,
    )
