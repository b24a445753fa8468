"""MCP Apps: give a tool a page, with `@server.read(app=App("chart.html"))`."""

from mcptoolforge._extensions.apps.app import App

__all__ = ["App"]
