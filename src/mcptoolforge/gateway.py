"""Other people's MCP servers, behind this package's gate, rules and audit trail."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Unpack

from mcptoolforge._gateway import definitions
from mcptoolforge._gateway.account_settings import account_settings
from mcptoolforge._gateway.gateway import gateway_server
from mcptoolforge._gateway.served import Overrides
from mcptoolforge._run.settings import Options, is_string_list
from mcptoolforge._server import MCPServer
from mcptoolforge.errors import ConfigurationError

__all__ = ["from_mcp"]


def from_mcp(
    source: str | Sequence[str] | Mapping[str, Any],
    *,
    name: str | None = None,
    headers: Mapping[str, str] | None = None,
    credentials: Any = None,
    accounts: bool | Mapping[str, Any] = False,
    provider_token: bool = False,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    reads: Collection[str] = (),
    writes: Collection[str] = (),
    pins: bool = True,
    **options: Unpack[Options],
) -> MCPServer:
    """A server that forwards to another, and asks before running any tool that is not a read.

    `source` is a URL, a command as text or as a list, or a host's configuration with several
    servers. `headers` and `credentials` (an `httpx2.Auth`) go with a URL; `env` and `cwd` with a
    command. `reads` and `writes` are patterns, such as "get_*", that override a tool's own hint.
    With `accounts`, each person connects their own account at a URL. With `provider_token`, the
    other server gets each person's token from the provider behind `Login`. Nothing is started or
    connected until the returned server starts.
    """
    if not (is_string_list(reads) and is_string_list(writes)):
        raise ConfigurationError('reads and writes are lists of patterns, such as ["get_*"].')
    is_url = isinstance(source, str) and definitions.is_url(source)
    if (headers or credentials) and not is_url:
        raise ConfigurationError("headers and credentials go with a URL.")
    if (accounts is not False or provider_token) and not is_url:
        raise ConfigurationError(
            "accounts and provider_token go with a URL. In a configuration, put them in its entry."
        )
    if (env or cwd) and (is_url or isinstance(source, Mapping)):
        raise ConfigurationError("env and cwd go with a command.")
    if isinstance(source, Mapping):
        upstreams = definitions.from_config(source)
    elif is_url:
        upstream = definitions.from_url(str(source), headers or {}, credentials)
        per_person = account_settings(upstream.way, accounts, provider_token)
        upstreams = [upstream._replace(accounts=per_person)]
    else:
        words = definitions.split_command(source) if isinstance(source, str) else source
        words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in words]
        upstreams = [definitions.from_command(words, env or {}, os.fspath(cwd) if cwd else None)]
    overrides = Overrides(tuple(reads), tuple(writes))
    return gateway_server(upstreams, name, overrides, options, uses_pins=pins)
