"""A throwaway PostgreSQL on loopback. It has the default settings, so each commit is synced."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psycopg

from bench import driver

HOW_TO_INSTALL = "On Debian or Ubuntu, run `sudo apt-get install postgresql`."


def find_programs():
    """The folder of initdb and pg_ctl, or None."""
    if not shutil.which("pg_config"):
        return None
    folder = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
    return Path(folder) if shutil.which("initdb", path=folder) else None


class Postgres(NamedTuple):
    url: str
    process_id: int

    def new_database(self, name):
        """The URL of an empty database."""
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"

    @contextlib.contextmanager
    def paused(self):
        """Its processes are stopped, so that connections stay open and nothing answers."""
        os.kill(self.process_id, signal.SIGSTOP)
        listed = subprocess.run(["pgrep", "-P", str(self.process_id)], capture_output=True)
        children = [int(each) for each in listed.stdout.split()]
        try:
            _signal(children, signal.SIGSTOP)
            yield
        finally:
            _signal([*children, self.process_id], signal.SIGCONT)


def _signal(process_ids, number):
    for process_id in process_ids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process_id, number)


@contextlib.contextmanager
def started(programs):
    password = secrets.token_hex(16)
    os.environ.setdefault("MCPTOOLFORGE_KEYS", secrets.token_hex(32))  # Servers need one here.
    port = driver.free_port()
    # /tmp may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        options = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        Path(folder, "password").write_text(password)
        if os.geteuid() == 0:  # PostgreSQL will not run as root.
            options["user"] = "nobody"
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, "nobody")
        making = "-D data -U bench --pwfile password -A scram-sha-256 -E UTF8 --no-locale"
        subprocess.run([programs / "initdb", *making.split()], **options)
        control = [programs / "pg_ctl", "-D", "data", "-w"]
        listening = f"-h 127.0.0.1 -p {port} -k '' -N 200"
        subprocess.run([*control, "start", "-l", "log", "-o", listening], **options)
        try:
            process_id = int(Path(folder, "data", "postmaster.pid").read_text().split()[0])
            yield Postgres(f"postgresql://bench:{password}@127.0.0.1:{port}", process_id)
        finally:
            subprocess.run([*control, "stop", "-m", "fast"], **options)


@contextlib.contextmanager
def both_stores(folder):
    """For SQLite and PostgreSQL, a function from a name to an empty store."""
    stores = {"SQLite": lambda name: f"{folder}/{name}.db"}
    programs = find_programs()
    if not programs:
        print(f"PostgreSQL is left out. {HOW_TO_INSTALL}", file=sys.stderr)
        yield stores
        return
    with started(programs) as database:
        yield stores | {"PostgreSQL": database.new_database}
