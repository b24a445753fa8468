"""The spellings and defaults of FastMCP and the official SDK, over our own server."""
