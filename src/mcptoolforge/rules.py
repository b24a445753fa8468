"""Rules for a tool's calls: `@server.write(rules=[...])`."""

from mcptoolforge._rules.kinds import Allow, Approval, Ask, Budget, Deny, Grant, Once

__all__ = ["Allow", "Approval", "Ask", "Budget", "Deny", "Grant", "Once"]
