"""Subscribers to a server's events: log lines, traces and memory reports."""
