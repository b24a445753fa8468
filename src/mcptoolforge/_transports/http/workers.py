"""Several processes on one socket. They share what replicas do, through the store."""

import contextlib
import multiprocessing
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from mcptoolforge._calls.run import logger, show_logs
from mcptoolforge._store.locations import MEMORY
from mcptoolforge._transports.http.serving import check_exposure, listen, serve_http
from mcptoolforge.errors import ConfigurationError

_CANNOT_START = 3


def serve_workers(
    load: Callable[[], Any],
    count: int,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    path: str | None = None,
) -> None:
    """`load` gives the server, and can be pickled. A worker that dies is replaced."""
    dispatcher = load()._dispatcher({})
    show_logs()
    if dispatcher.run.store_url == MEMORY:
        raise ConfigurationError(
            "Workers cannot share a store in memory. Name a file or a database."
        )
    check_exposure(dispatcher, host)
    listener, stopping = listen(host, port), threading.Event()

    def start() -> Any:
        arguments = load, listener, host, path
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=arguments)
        worker.start()
        return worker

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    workers = [start() for _ in range(count)]
    try:
        while not stopping.is_set():
            time.sleep(0.2)
            for index, worker in enumerate(workers):
                if worker.exitcode == _CANNOT_START:
                    raise ConfigurationError("A worker could not start, so the server has stopped.")
                if worker.exitcode is not None and not stopping.is_set():
                    logger.warning("A worker ended with code %s, and is replaced.", worker.exitcode)
                    workers[index] = start()
    finally:
        listener.close()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _work(load: Callable[[], Any], listener: socket.socket, host: str, path: str | None) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        dispatcher = load()._dispatcher({})
        show_logs()
        dispatcher.run.has_workers = True
        with contextlib.suppress(KeyboardInterrupt):
            serve_http(dispatcher, host, 0, path, listener=listener)
    except ConfigurationError as error:
        logger.error("%s", error, exc_info=error.__cause__)
        raise SystemExit(_CANNOT_START) from None


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
