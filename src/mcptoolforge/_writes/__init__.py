"""The write path: no write without a yes, at most one write for each yes, and a true record."""
