"""The methods that only handshake clients have."""

from typing import Any, Protocol

from mcptoolforge._calls.call import Call
from mcptoolforge._catalog.resources import Resources
from mcptoolforge._catalog.subscriptions import check_subscriptions
from mcptoolforge._protocol import revisions
from mcptoolforge._protocol.apps import APPS_EXTENSION
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import (
    INVALID_PARAMS,
    JSON,
    object_param,
    present,
    string_param,
)
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import LOG_LEVELS, NEWEST_HANDSHAKE, REVISIONS
from mcptoolforge._run.callers import Caller
from mcptoolforge.errors import ProtocolError


class Server(Protocol):
    """The dispatcher, as these methods see it."""

    info: JSON
    resources: Resources

    def instructions_for(self, caller: Caller) -> str | None: ...

    def capabilities(self, call: Call) -> JSON: ...


def client_for(method: str, params: JSON, known: Client | None) -> Client:
    """Return the client for a request whose `_meta` does not describe the client."""
    if method == "initialize":
        revision = REVISIONS.get(string_param(params, "protocolVersion"))
        revision = revision if revision and not revision.stateless else NEWEST_HANDSHAKE
        capabilities = object_param(params, "capabilities")
        return Client(revision, capabilities, params.get("clientInfo"), "info")
    if known:
        return known
    if method == "ping":
        return Client(NEWEST_HANDSHAKE, {}, None, None)
    raise ProtocolError(
        INVALID_PARAMS,
        f"Invalid params: _meta needs '{revisions.META_VERSION}' and "
        f"'{revisions.META_CAPABILITIES}', unless initialize was sent first",
    )


def checked_level(level: Any) -> str:
    if not (isinstance(level, str) and level in LOG_LEVELS):
        raise ProtocolError(INVALID_PARAMS, f"A log level is one of {', '.join(LOG_LEVELS)}")
    return level


async def _initialize(server: Server, call: Call) -> Outcome:
    capabilities = server.capabilities(call)
    extensions = capabilities.pop("extensions", {})
    if APPS_EXTENSION in extensions and call.client.shows_apps:
        capabilities["extensions"] = {APPS_EXTENSION: extensions[APPS_EXTENSION]}
    return Outcome(
        present(
            protocolVersion=call.client.revision.version,
            capabilities=capabilities,
            serverInfo=server.info,
            instructions=server.instructions_for(call.caller),
        )
    )


async def _ping(server: Server, call: Call) -> Outcome:
    return Outcome({})


async def _set_level(server: Server, call: Call) -> Outcome:
    assert call.session
    await call.session.change("level", checked_level(call.params.get("level")))
    return Outcome({})


async def _subscribe(server: Server, call: Call) -> Outcome:
    assert call.session
    uri = string_param(call.params, "uri")
    check_subscriptions(len(call.session.subscribed | {uri}), [uri])
    server.resources.require_access(uri, call.caller)
    await call.session.change("subscribe", uri)
    return Outcome({})


async def _unsubscribe(server: Server, call: Call) -> Outcome:
    assert call.session
    await call.session.change("unsubscribe", string_param(call.params, "uri"))
    return Outcome({})


HANDLERS = {
    "initialize": _initialize,
    "ping": _ping,
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": _unsubscribe,
}
