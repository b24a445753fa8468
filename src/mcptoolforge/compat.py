"""For a server that was written for FastMCP or the official SDK: change only its imports."""

from mcptoolforge._compat.context import Context
from mcptoolforge._compat.results import Image
from mcptoolforge._compat.server import FastMCP, MCPServer, SDKFastMCP

__all__ = ["Context", "FastMCP", "Image", "MCPServer", "SDKFastMCP"]
