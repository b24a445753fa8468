"""MCP Apps: pages that a host shows for a tool's result. Loaded by the first tool that has one."""
