"""A project's `[tool.mcptoolforge]` table, and which server it belongs to."""
