"""Removing the old copies of erased rows from a database's files, while servers go on writing.

Both databases leave the bytes of a changed row in the free parts of its page. Neither SQLite's
`secure_delete` nor PostgreSQL's plain `VACUUM` clears all of them, so the live rows must be written
to new pages. The commands for that lock writers out until they end, and a server's write fails
after a few seconds. So those commands are used only on small tables and files. Large ones are
rewritten in short steps.
"""

from mcptoolforge._store.database import Database
from mcptoolforge._store.locations import POSTGRES_SCHEMES
from mcptoolforge._store.transactions import DatabaseError
from mcptoolforge.errors import StoreError

# Every table in which an erasure changes or deletes a row that has values.
_TABLES = [
    f"mcptoolforge_{name}"
    for name in (
        *("events", "audit", "claims", "approvals", "records"),
        *("messages", "grants", "stops", "exposures", "mentions"),
    )
]
# Up to this many bytes, rewriting in one step takes well under a second.
_SMALL = 16 * 2**20
# For how many seconds other programs may delay one step.
_PATIENCE = 30.0


def remove_old_copies(database: Database) -> None:
    location = database.location
    try:
        if location and location.startswith(POSTGRES_SCHEMES):
            from mcptoolforge._audit.old_copies import in_postgres

            in_postgres.rewrite(database.backend.connection(), _TABLES, _SMALL, _PATIENCE)
        elif location:
            from mcptoolforge._audit.old_copies import in_sqlite

            in_sqlite.rewrite(location, _TABLES, _SMALL, _PATIENCE)
    except DatabaseError as error:
        cause = f"{error.cause}. {error.detail}".rstrip(". ")
        raise StoreError(
            f"The values are erased, but old copies may remain in the files of {location}: "
            f"{cause}. Run the same erasure again."
        ) from None
