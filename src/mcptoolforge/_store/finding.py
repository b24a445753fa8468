"""Finds what a protected server stored earlier. Files are only read, whatever their format."""

import contextlib
import os
import sqlite3
from pathlib import Path

from mcptoolforge._store.locations import default_files, default_url, readable_name, shared_url


def earlier_places(name: str, entrypoint: str, former_name: str | None) -> list[tuple[str, str]]:
    """The file of each earlier store, and the server's name in that store.

    The store that is likeliest to have the server's pins comes first.

    Version 0.2.0 began a new store at each change of an entry's command, so all of them count.
    """
    own = Path(default_url(name, entrypoint)).name
    files = [
        file
        for file in default_files(f"{readable_name(name)}-{'?' * 12}.db")
        if Path(file).name == own or _is_of_gateway(file, name)
    ]
    files.sort(key=lambda file: (Path(file).name == own, os.path.getmtime(file)), reverse=True)
    places = [(file, name) for file in files]
    if former_name and _has_row(shared_url(), "pins WHERE name = ?", former_name):
        places.insert(0, (shared_url(), former_name))
    return places


def _is_of_gateway(file: str, name: str) -> bool:
    """Whether the file is the store of a gateway with this name.

    Only a gateway has pins. The name is checked too, since two names with special characters may
    give the same start of a file name.
    """
    is_its_name = readable_name(name) == name or _has_row(file, "events WHERE server = ?", name)
    return is_its_name and _has_row(file, "pins")


def _has_row(file: str, table: str, *values: str) -> bool:
    """False too if the file is missing, or has no such table."""
    try:
        uri = f"{Path(file).absolute().as_uri()}?mode=rw"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            sql = f"SELECT 1 FROM mcptoolforge_{table} LIMIT 1"
            return bool(connection.execute(sql, values).fetchall())
    except sqlite3.Error:
        return False
