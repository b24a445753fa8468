"""Several processes on one socket. They share what replicas do, through the store."""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.signals import STOP_SIGNALS
from mcptoolforge._run.run import logger, show_logs
from mcptoolforge._store.locations import MEMORY
from mcptoolforge._transports.http.serving import Address, check_exposure, listen, run_http
from mcptoolforge.errors import ConfigurationError

_CANNOT_START = 3
# prometheus-client keeps each worker's counts in this folder, so that any worker can add them up.
_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def serve_workers(
    load: Callable[[], Dispatcher],
    count: int,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    path: str | None = None,
) -> None:
    """`load` gives a run of the server, and can be pickled. A worker that dies is replaced."""
    dispatcher = load()
    show_logs()
    if dispatcher.run.store_url == MEMORY:
        raise ConfigurationError(
            "Workers cannot share a store in memory. Name a file or a database."
        )
    check_exposure(dispatcher, host)
    listener = listen(host, port)
    address = Address(host, port, path, listener=listener)
    with listener, contextlib.ExitStack() as cleanup:
        if dispatcher.run.settings.metrics and not os.environ.get(_METRICS_FOLDER):
            folder = tempfile.TemporaryDirectory(prefix="mcptoolforge-metrics-")
            os.environ[_METRICS_FOLDER] = cleanup.enter_context(folder)
        _keep_workers(load, address, count)


def _keep_workers(load: Callable[[], Dispatcher], address: Address, count: int) -> None:
    assert address.listener
    stopping = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stopping.set())
    workers = [_Worker(load, address) for _ in range(count)]
    try:
        while not stopping.is_set():
            time.sleep(0.2)
            for index, worker in enumerate(workers):
                code = worker.process.exitcode
                if code == _CANNOT_START:
                    raise ConfigurationError("A worker could not start, so the server has stopped.")
                if code is not None and not stopping.is_set():
                    logger.warning("A worker ended with code %s, and is replaced.", code)
                    worker.stop()
                    workers[index] = _Worker(load, address)
    finally:
        address.listener.close()
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.process.join()


class _Worker:
    """A worker stops when its pipe closes. On Windows, `terminate()` would cut off its calls."""

    def __init__(self, load: Callable[[], Dispatcher], address: Address) -> None:
        context = multiprocessing.get_context("spawn")
        far_end, self._pipe = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(load, address, far_end))
        self.process.start()
        far_end.close()

    def stop(self) -> None:
        self._pipe.close()


def _work(load: Callable[[], Dispatcher], address: Address, pipe: Any) -> None:
    threading.Thread(target=_stop_when_closed, args=[pipe], daemon=True).start()
    try:
        dispatcher = load()
        show_logs()
        dispatcher.run.has_workers = True
        with contextlib.suppress(KeyboardInterrupt):
            run_http(dispatcher, address)
    except ConfigurationError as error:
        logger.error("%s", error, exc_info=error.__cause__)
        raise SystemExit(_CANNOT_START) from None


def _stop_when_closed(pipe: Any) -> None:
    """Stop this worker when the parent closes the pipe, or dies."""
    with contextlib.suppress(EOFError, OSError):
        pipe.recv_bytes()
    signal.raise_signal(signal.SIGTERM)
