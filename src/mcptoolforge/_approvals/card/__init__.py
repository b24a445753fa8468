"""The confirmation card, for a host that shows apps and cannot ask."""
