"""Other MCP servers, served behind our gate."""
