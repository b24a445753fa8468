"""Rules for a tool's calls: `@server.write(rules=[...])`."""

from mcptoolforge._rules.kinds import Allow, Ask, Budget, Deny, Grant, Once

__all__ = ["Allow", "Ask", "Budget", "Deny", "Grant", "Once"]
