"""What becomes of each keyword that the other frameworks take."""

from typing import Any

from mcptoolforge._protocol.content import is_from_other_framework
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge.errors import ConfigurationError

_RENAMED = {
    "strict_input_validation": "strict",
    "list_page_size": "page_size",
    "max_request_body_size": "max_message_bytes",
    "session_idle_timeout": "session_timeout",
    "include_tags": "tags",
}
# These keywords are ignored. Each tunes something that this package does in its own way, and none
# affects security.
_WITHOUT_EFFECT = {
    "cache_hints",
    "cache_scope",
    "client_log_level",
    "debug",
    "dependencies",
    "dereference_schemas",
    "include_fastmcp_meta",
    "json_cancel_on_disconnect",
    "json_response",
    "message_path",
    "retry_interval",
    "show_banner",
    "stateless",
    "stateless_http",
    "subscriptions",
}
_USE_OUR_AUTH = "Pass auth= a Login or a verifier from mcptoolforge.auth, or your own function."
_USE_OUR_HOSTS = "Name who may connect with allowed_hosts= and allowed_origins=."
_PATHS_ARE_CHECKED = "Leave it out: `..` and absolute paths in a URI's path are always refused."
# These keywords are refused. Ignoring one would allow access that the author meant to block, or
# would silently drop a feature.
_REFUSED = {
    "auth": _USE_OUR_AUTH,
    "auth_server_provider": _USE_OUR_AUTH,
    "token_verifier": _USE_OUR_AUTH,
    "middleware": "Write each as a function, and add it with @server.middleware.",
    "transport_security": _USE_OUR_HOSTS,
    "host_origin_protection": _USE_OUR_HOSTS,
    "exclude_tags": "List the tags to serve with tags=, or the tools with tools=.",
    "exclude_args": "Supply those parameters with Depends or functools.partial.",
    "resource_security": _PATHS_ARE_CHECKED,
    "security": _PATHS_ARE_CHECKED,
    "request_state_security": "Leave it out: state is always sealed, with a key from the store.",
    "uvicorn_config": "Give uvicorn the app from http_app() yourself.",
    "event_store": "Leave it out, and use task=True for work that must outlast a connection.",
    "tasks": "Give task=True to each tool that needs it.",
    "providers": "Register their tools with add_tool, or mount a server that has them.",
    "transforms": "Register each tool as clients should see it.",
    "tool_names": "Register each tool under the name that it should have.",
    "tool_serializer": "Return a ToolResult that has the text you want.",
}


def in_our_words(keywords: JSON) -> JSON:
    """Translate the other frameworks' keywords to ours. A value of None means "not set"."""
    ours = {}
    for name, value in keywords.items():
        if name == "auth" and _is_our_verifier(value):
            ours[name] = value
        elif name in _REFUSED:
            _refuse_if_set(name, value, _REFUSED[name])
        elif name not in _WITHOUT_EFFECT and (value is not None or name == "max_result_bytes"):
            ours[_RENAMED.get(name, name)] = value
    return ours


def _is_our_verifier(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_our_verifier, value))
    is_usable = callable(value) or hasattr(value, "__attach__")
    return is_usable and not is_from_other_framework(type(value))


def _refuse_if_set(name: str, value: Any, remedy: str) -> None:
    is_empty = isinstance(value, list | tuple | set | dict) and not value
    if not (value is None or value is False or is_empty):
        raise ConfigurationError(
            f"This value of '{name}' belongs to another framework, and would have no effect here. "
            + remedy
        )


def entry_options(keywords: JSON) -> JSON:
    """The options of a tool, resource or prompt under our names."""
    keywords = dict(keywords)
    remedy = "Give it scopes=, and give the server auth=."
    _refuse_if_set("auth", keywords.pop("auth", None), remedy)
    keywords.pop("version", None)
    # In the other frameworks, an explicit None turns the schema off.
    if keywords.get("output_schema", ...) is None:
        keywords["output_schema"] = False
    for name in ("description", "title"):
        if keywords.get(name) == "":
            del keywords[name]
    return in_our_words(keywords)


def unpacked(component: Any) -> JSON:
    """The keywords of an object such as `Tool.from_function(fn)` makes."""
    names: tuple[str, ...] = (
        "name",
        "title",
        "description",
        "icons",
        "tags",
        "meta",
        "annotations",
        "mime_type",
    )
    names += ("auth", "timeout", "enabled", "run_in_thread")
    keywords = {name: getattr(component, name, None) for name in names}
    return {name: value for name, value in keywords.items() if value is not None}
