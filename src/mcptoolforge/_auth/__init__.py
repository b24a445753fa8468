"""Checking bearer tokens against an identity provider."""
