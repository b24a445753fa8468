"""A throwaway PostgreSQL on a free loopback port. Import the fixture, or use `Postgres` itself."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.ports import free_port

PASSWORD = "throwaway-pa55word"
KEY = "a throwaway key for servers on PostgreSQL"


def keys_for(store):
    """The environment that a server needs for this store."""
    return {"MCPTOOLFORGE_KEYS": KEY} if str(store).startswith("postgres") else {}


def _programs():
    """The folder of initdb and pg_ctl. Without one the test is skipped, unless it is required."""
    if pg_config := shutil.which("pg_config"):
        folder = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True).stdout
        if shutil.which("initdb", path=folder.strip()):
            return Path(folder.strip())
    is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES")
    (pytest.fail if is_required else pytest.skip)("PostgreSQL is not installed (pg_config)")


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, number)


class Postgres:
    """`with Postgres() as postgres:` starts it, and removes all of it at the end."""

    def __init__(self):
        self._programs = _programs()
        self._names = itertools.count(1)
        # Not under pytest's own folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="mcptoolforge-postgres-"))
        self._user = {}
        if getattr(os, "geteuid", lambda: None)() == 0:  # PostgreSQL will not run as root.
            self._user = {"user": "nobody"}
            shutil.chown(self._folder, "nobody")
        self.is_running = False
        self.port = free_port()

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        options = "-D data -U forge --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        self._run("initdb", *options.split())
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                "unix_socket_directories = ''\nshared_buffers = 16MB\nmax_connections = 300\n"
                # What is written survives the end of a process. No test cuts the power.
                "fsync = off\n"
            )
        self.start()
        return self

    @contextlib.contextmanager
    def standby(self):
        """A second server that follows this one, and confirms each commit before it counts."""
        standby = Postgres()
        try:
            standby._run("pg_basebackup", "-D", "data", "-R", "-N", "-c", "fast", "-d", self.url())
            with (standby._folder / "data" / "postgresql.conf").open("a") as settings:
                settings.write(f"port = {standby.port}\n")
            standby.start()
            with (self._folder / "data" / "postgresql.conf").open("a") as settings:
                settings.write("synchronous_standby_names = '*'\n")
            self.restart("fast")
            yield standby
        finally:
            standby.__exit__()

    def promote(self):
        self._run("pg_ctl", "promote", "-D", "data", "-w")

    def __exit__(self, *failure):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        done = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, **self._user
        )
        log = self._folder / "log"
        assert done.returncode == 0, done.stderr + (log.read_text() if log.exists() else "")

    def start(self):
        if not self.is_running:
            self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-w")
            self.is_running = True

    def stop(self, mode="immediate"):
        """As a crash does. With "fast", as an operator does."""
        if self.is_running:
            self._run("pg_ctl", "stop", "-D", "data", "-m", mode, "-w")
            self.is_running = False

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    @contextlib.contextmanager
    def paused(self):
        """Its processes are stopped, so that connections stay open and nothing answers."""
        first = int((self._folder / "data" / "postmaster.pid").read_text().split()[0])
        os.kill(first, signal.SIGSTOP)
        listed = subprocess.run(["pgrep", "-P", str(first)], capture_output=True, text=True).stdout
        children = [int(each) for each in listed.split()]
        try:
            _signal(children, signal.SIGSTOP)
            yield
        finally:
            _signal([*children, first], signal.SIGCONT)

    def url(self, database="postgres"):
        return f"postgresql://forge:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """The URL of an empty database."""
        import psycopg

        name = f"test_{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)


_shared = []


@pytest.fixture
def postgres(request, monkeypatch, private_state):
    """One server for the whole run, whichever modules import this. A test may stop it."""
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", os.environ.get("MCPTOOLFORGE_KEYS", KEY))
    if not _shared:
        _shared.append(Postgres().__enter__())
        request.config.add_cleanup(lambda: _shared.pop().__exit__())
    _shared[0].start()
    return _shared[0]
