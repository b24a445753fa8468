"""Rules for a tool's calls: `@server.write(rules=[...])`."""

from mcptoolforge._rules.kinds import Allow, Approval, Ask, Budget, Deny, Grant, Once, Scope
from mcptoolforge._rules.meaning.paths import inside
from mcptoolforge._rules.meaning.sql import only_reads

__all__ = [
    "Allow",
    "Approval",
    "Ask",
    "Budget",
    "Deny",
    "Grant",
    "Once",
    "Scope",
    "inside",
    "only_reads",
]
