"""The defence against planted instructions: what a caller has read, and where it may send data.

This package never judges what a text means. `docs/planted-instructions.md` has the rule.
"""
