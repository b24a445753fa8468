"""The data that must outlast a process. The same SQL runs on memory, SQLite and PostgreSQL."""
