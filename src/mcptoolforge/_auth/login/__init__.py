"""`Login`: an authorization server for MCP clients, in front of an identity provider."""
