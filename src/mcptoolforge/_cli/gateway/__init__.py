"""The commands and options for other MCP servers."""
