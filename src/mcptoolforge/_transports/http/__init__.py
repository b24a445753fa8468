"""Streamable HTTP and the older HTTP+SSE transport, as plain ASGI."""
