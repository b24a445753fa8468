"""Fuzz SQL texts: `python fuzz/sql_texts.py -max_total_time=120`, with atheris installed.

Any text is read. If it only reads, SQLite finds no write in it and calls no function of ours.
"""

import contextlib
import sqlite3
import sys

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._rules"]):
    from mcptoolforge._rules.meaning.literals import Literals
    from mcptoolforge._rules.meaning.sql import SqlValue

PIECES = [
    *" \n\r'\"`[];,()#\\$.",
    *("--", "-- ", "/*", "*/", "1", "a", " FROM t", "refund", "refund(7)", "lower(a)", " AS "),
    *("SELECT ", " DELETE FROM t", "WITH refund(a) AS (SELECT 1) ", " UNION ", "'a'", "1e"),
]
LITERALS = Literals(("SELECT", "DROP TABLE"))
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}


def try_bytes(data):
    for text in (data.decode(errors="replace"), "SELECT " + spelled(PIECES, data[:10])):
        value = SqlValue(text)
        for reading in value.readings:
            assert value.spellings(reading, LITERALS)
        assert not (value.doubt and value.only_reads)
    if not value.only_reads:
        return
    actions = []
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (a)")
        database.create_function("refund", 1, int)
        database.set_authorizer(lambda *action: actions.append(action) or sqlite3.SQLITE_OK)
        with contextlib.suppress(sqlite3.Error):
            database.executescript(text)
    assert all(action[0] in READING and action[2] != "refund" for action in actions), text


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
