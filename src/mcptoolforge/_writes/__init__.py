"""The write path: no write without a yes, at most one for each, and a true record."""
