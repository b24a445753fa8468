"""What MCP Apps adds to the wire, as far as lists and calls must know it."""

from mcptoolforge._protocol.jsonrpc import JSON

APPS_EXTENSION = "io.modelcontextprotocol/ui"
PAGE_TYPE = "text/html;profile=mcp-app"
PAGE_SCHEME = "ui://"
CARD_URI = "ui://mcptoolforge/confirmation-card"
# The start of the script tag that we add to a page. The prefix of the server's tools follows it.
SCRIPT_START = '<script data-mcptoolforge-prefix="'


def audience_of(tool: JSON) -> set[str]:
    """Who may call a tool that is listed like this: the model, an app, or both."""
    match tool:
        case {"_meta": {"ui": {"visibility": list(visibility)}}}:
            return {each for each in ("model", "app") if each in visibility}
    return {"model", "app"}


def mounted_page_uri(uri: str, prefix: str) -> str:
    """The URI of a page in a mounted server.

    A page calls tools by name, so each prefix needs its own copy of the page.
    """
    if not prefix:
        return uri
    return f"{PAGE_SCHEME}{prefix}/{uri.removeprefix(PAGE_SCHEME)}"
