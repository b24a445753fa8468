"""One run of a server: its settings, its launch, its callers, and what all its calls share."""
