"""Upstreams at which each person acts as themselves, and not with a shared credential."""
