"""Conditions in a rules file, in the Common Expression Language (CEL).

Every number is a `Decimal`, so that money is exact, and an evaluation stops after a fixed number of
steps. No package for CEL offers both, so the text is parsed with Lark and evaluated here.
"""

from mcptoolforge._rules.cel.condition import CELCondition, CELNames

__all__ = ["CELCondition", "CELNames"]
