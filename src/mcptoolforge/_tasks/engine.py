"""DBOS as the queue of passes. It is loaded when a task is first due, and a process has only one.

A workflow holds a task's id and the number of a pass, and nothing else: no argument and no result.
"""

import atexit
import contextlib
import functools
import getpass
import hashlib
import secrets
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from mcptoolforge._run.run import logger
from mcptoolforge._store.locations import POSTGRES_SCHEMES
from mcptoolforge._tasks.rows import TaskRows
from mcptoolforge.errors import ConfigurationError, StoreError

MOST_AT_ONCE = 32
_HEARTBEAT = 1.0
_LAPSE = 4.0
# A silent executor counts as dead only after this many more seconds, because a live one needs a
# moment to send its next heartbeat after the store was down.
_DOUBT = 2.5
_FOR_LAST_WORKFLOWS = 1.0
_PURGE_EVERY = 600.0
_UNFINISHED = ("DELAYED", "ENQUEUED", "PENDING")

# A database that is only down for a moment must not fail the tasks that are due.
_MOST_FAILED_STARTS = 3


class DuePass(NamedTuple):
    number: int
    not_before: float


class Member(Protocol):
    """One run of a server, as the engine sees it."""

    name: str
    location: str | None
    is_local: bool
    rows: TaskRows

    def perform(self, task_id: str, number: int) -> None: ...


_lock = threading.RLock()
_engine: "_Engine | None" = None
_failed_starts = 0


def see_to(member: Member, due: dict[str, DuePass], alive: set[str]) -> list[str]:
    """Start each due pass in some process. Return the tasks whose pass ended unfinished."""
    engine = join(member, due)
    return engine.see_to(due, alive, member.is_local) if engine else []


def join(member: Member, due: dict[str, DuePass]) -> "_Engine | None":
    """Add a server to the engine, and start the engine if needed.

    Returns None while the engine runs passes for another database or server name, because a process
    has only one engine.
    """
    global _engine
    place = _place(member)
    with _lock:
        if _engine and _engine.place != place:
            if _engine.busy:
                return None
            _engine.close()
            _engine = None
        engine = _engine = _engine or _start(*place)
        engine.members[member] = due
    return engine


def _start(url: str, name: str) -> "_Engine":
    global _failed_starts
    if url.startswith("sqlite") and sqlite3.sqlite_version_info < (3, 35):
        cause = f"DBOS needs SQLite 3.35 or newer, and this Python has {sqlite3.sqlite_version}"
        raise _cannot_start(f"{cause}. Use a newer Python, or a PostgreSQL store.")
    try:
        engine = _Engine(url, name)
    except ConfigurationError:
        raise
    except Exception as error:
        # SQLAlchemy wraps the database's own error in its statement and a link.
        cause = " ".join(str(getattr(error, "orig", error)).split())
        if "permission denied" in cause:
            remedy = (
                "Let the store's role make the schema mcptoolforge_dbos (GRANT CREATE ON DATABASE)."
            )
            raise _cannot_start(f"{cause}. {remedy}") from error
        _failed_starts += 1
        if _failed_starts < _MOST_FAILED_STARTS:
            raise
        _failed_starts = 0
        raise _cannot_start(cause) from error
    _failed_starts = 0
    return engine


def _cannot_start(cause: str) -> ConfigurationError:
    logger.error("DBOS, the engine of tasks, cannot start: %s", cause)
    return ConfigurationError(
        "The task did not run: the task engine cannot start. The server's log says why."
    )


def leave(member: Member) -> None:
    global _engine
    # Wait only briefly, since a start that holds the lock may be waiting for a database that is
    # down.
    if _lock.acquire(timeout=0.5):
        try:
            if _engine and _engine.members.pop(member, None) is not None and not _engine.members:
                _engine.close()
                _engine = None
        finally:
            _lock.release()


def _place(member: Member) -> tuple[str, str]:
    """The engine's database, and a name that keeps apart the servers that share one."""
    if member.location is None:
        return f"sqlite:///{_scratch_folder()}/tasks", "mcptoolforge"
    name = "mcptoolforge-" + hashlib.sha256(member.name.encode()).hexdigest()[:16]
    if member.location.startswith(POSTGRES_SCHEMES):
        return _for_sqlalchemy(member.location), name
    # Keep the file private, since a task's id may be all that protects the task.
    Path(f"{member.location}-tasks").touch(0o600)
    return f"sqlite:///{member.location}-tasks", name


def _for_sqlalchemy(url: str) -> str:
    """Rewrite a libpq URL for SQLAlchemy, which takes several hosts only in the query."""
    from psycopg.conninfo import conninfo_to_dict
    from sqlalchemy import URL

    parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    parts.setdefault("client_encoding", "utf8")  # A SQL_ASCII database needs this.
    parts["target_session_attrs"] = "primary"  # A failover may change the primary host.
    user, password = parts.pop("user", None), parts.pop("password", None)
    database = parts.pop("dbname", None) or user or getpass.getuser()
    made = URL.create("postgresql", user, password, database=database, query=parts)
    return made.render_as_string(hide_password=False)


@functools.cache
def _scratch_folder() -> str:
    folder = tempfile.mkdtemp(prefix="mcptoolforge-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def _workflow() -> Callable[[str, int], None]:
    from dbos import DBOS

    @DBOS.step(name="mcptoolforge.perform")
    def perform(task_id: str, number: int) -> None:
        if engine := _engine:
            engine.perform(task_id, number)

    @DBOS.workflow(name="mcptoolforge.pass")
    def run_pass(task_id: str, number: int) -> None:
        perform(task_id, number)

    return run_pass


class _Engine:
    def __init__(self, url: str, name: str) -> None:
        from dbos import DBOS, DBOSPortableJSONSerializer

        self.place = url, name
        # The servers that use the engine, each with the tasks that it last saw due.
        self.members: dict[Member, dict[str, DuePass]] = {}
        self.busy: set[str] = set()
        self._executor = secrets.token_hex(8)
        self._doubted: dict[str, float] = {}
        self._next_purge = 0.0
        self._closed = threading.Event()
        DBOS(
            config={
                "name": name,
                "system_database_url": url,
                "dbos_system_schema": "mcptoolforge_dbos",
                # By default DBOS derives the version from the code, and would not resume a task
                # after the code was edited.
                "application_version": f"{name}-1",
                "executor_id": self._executor,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                # A shutdown waits for the listener's sleep to end. Our workflows get no
                # notifications, so the listener makes no query when it wakes.
                "notification_listener_polling_interval_sec": 0.05,
                "sys_db_pool_size": 4,
                "log_level": "ERROR",
            }
        )
        if DBOS.executor_id != self._executor:
            raise ConfigurationError("Tasks cannot run in a process that uses DBOS for itself.")
        try:
            _workflow()
            DBOS.launch()
            self._queue = DBOS.register_queue(
                name, worker_concurrency=MOST_AT_ONCE, polling_interval_sec=0.25
            )
        except BaseException:
            DBOS.destroy()
            raise
        threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        while not self._closed.wait(_HEARTBEAT):
            for member in list(self.members):
                with contextlib.suppress(StoreError):
                    member.rows.report_alive(self._executor, _LAPSE)

    def perform(self, task_id: str, number: int) -> None:
        members = self.members.copy()
        owners = [member for member, due in members.items() if task_id in due] or list(members)
        self.busy.add(task_id)
        try:
            for member in owners[:1]:
                member.perform(task_id, number)
        finally:
            self.busy.discard(task_id)

    def see_to(self, due: dict[str, DuePass], alive: set[str], is_local: bool) -> list[str]:
        from dbos import DBOS

        wanted = {f"{task_id}-{each.number}": task_id for task_id, each in due.items()}
        found = DBOS.list_workflows(workflow_ids=list(wanted), load_input=False, load_output=False)
        known = {each.workflow_id for each in found}
        holders = [str(each.executor_id) for each in found if each.status == "PENDING"]
        new = {each: wanted[each] for each in wanted if each not in known}
        if is_local:
            self._start_here(new, due, room=MOST_AT_ONCE - holders.count(self._executor))
        else:
            self._enqueue(new, due)
        now = time.monotonic()
        silent = set(holders) - alive - {self._executor}
        self._doubted = {executor: self._doubted.get(executor, now) for executor in silent}
        if dead := [executor for executor, since in self._doubted.items() if now > since + _DOUBT]:
            DBOS.recover_workflows(dead)
        if now > self._next_purge:
            self._next_purge = now + _PURGE_EVERY
            self._purge()
        return [wanted[e.workflow_id] for e in found if e.status not in _UNFINISHED]

    def _enqueue(self, new: dict[str, str], due: dict[str, DuePass]) -> None:
        """A workflow's id makes it run once, however many processes enqueue it."""
        from dbos import DBOS, SetEnqueueOptions, SetWorkflowID

        for workflow_id, task_id in new.items():
            delay = max(due[task_id].not_before - time.time(), 0) or None
            with SetWorkflowID(workflow_id), SetEnqueueOptions(delay_seconds=delay):
                self._queue.enqueue(_workflow(), task_id, due[task_id].number)
        if new:
            DBOS.wake_queue(self._queue.name)

    def _start_here(self, new: dict[str, str], due: dict[str, DuePass], room: int) -> None:
        """A local task cannot go through the queue, which could give it to any process."""
        from dbos import DBOS, SetWorkflowID

        ready = [each for each, task_id in new.items() if due[task_id].not_before <= time.time()]
        for workflow_id in ready[: max(room, 0)]:
            with SetWorkflowID(workflow_id):
                DBOS.start_workflow(_workflow(), new[workflow_id], due[new[workflow_id]].number)

    def _purge(self) -> None:
        from dbos import DBOS

        before = datetime.fromtimestamp(time.time() - _PURGE_EVERY, UTC).isoformat()
        while old := DBOS.list_workflows(
            completed_before=before, limit=1000, load_input=False, load_output=False
        ):
            DBOS.delete_workflows([each.workflow_id for each in old])

    def close(self) -> None:
        from dbos import DBOS

        self._closed.set()
        # DBOS stores the end of a workflow after its pass has returned, and logs an error if it is
        # destroyed in between. The wait is on a thread, since the database may be down.
        waiting = threading.Thread(target=self._wait_for_own_workflows, daemon=True)
        waiting.start()
        waiting.join(_FOR_LAST_WORKFLOWS)
        DBOS.destroy()

    def _wait_for_own_workflows(self) -> None:
        from dbos import DBOS

        deadline = time.monotonic() + _FOR_LAST_WORKFLOWS
        with contextlib.suppress(Exception):  # Another process recovers unfinished workflows.
            while time.monotonic() < deadline and DBOS.list_workflows(
                status="PENDING", executor_id=self._executor, load_input=False, load_output=False
            ):
                time.sleep(0.01)
