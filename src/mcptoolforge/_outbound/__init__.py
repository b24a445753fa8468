"""Planted instructions: what a caller has read, and where it may then send things.

No text is judged here. `docs/planted-instructions.md` has the rule.
"""
