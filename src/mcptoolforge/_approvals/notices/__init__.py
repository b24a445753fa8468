"""Tells people and programs about approval requests, from an outbox in the store."""
