"""The one MCP client: for the gateway, the console, the test client and `install`."""
