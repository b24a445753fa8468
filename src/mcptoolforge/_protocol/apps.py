"""What MCP Apps adds to the wire, as far as lists and calls must know it."""

APPS_EXTENSION = "io.modelcontextprotocol/ui"
PAGE_TYPE = "text/html;profile=mcp-app"
PAGE_SCHEME = "ui://"


def mounted_page_uri(uri: str, prefix: str) -> str:
    """A page calls tools by name, so under each prefix it is another page."""
    if not prefix:
        return uri
    return f"{PAGE_SCHEME}{prefix}/{uri.removeprefix(PAGE_SCHEME)}"
