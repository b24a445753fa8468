"""What sets two calls apart beside their arguments, and the warning about an equal write.

The server cannot tell a model's retry from a new write with the same arguments. So it does not
guess: it tells the person what became of the earlier one, and asks.
"""

import ipaddress
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from mcptoolforge._calls.call import Call
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import moment
from mcptoolforge._store.claims import EqualWrite

CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie", "dpop")

# Transports, proxies and tracing set these. None of them says what is to be written.
_PLUMBING_HEADER = re.compile(
    r"accept(-encoding|-charset)?|content-(length|type|encoding)|transfer-encoding|connection"
    r"|keep-alive|te|expect|upgrade|priority|pragma|cache-control|date|user-agent|origin|referer"
    r"|via|forwarded|cdn-loop|x-real-ip|true-client-ip|b3|newrelic|x-cloud-trace-context"
    r"|x-forwarded-(for|proto|port|scheme|server|prefix|ssl)|x-request-start"
    r"|(mcp|sec|cf|x-b3|x-datadog|x-envoy|x-stainless|x-amz-cf|x-azure|x-vercel|fly)-.*"
)
_PROTOCOL_META = ("io.modelcontextprotocol/", "mcptoolforge/")
# Hosts and proxies number every call in their own way, as in `claudecode/toolUseId`,
# `x-codex-turn-metadata` and `X-Request-Id`. This matches such a name, without its punctuation.
_NUMBERS_A_CALL = re.compile(
    r"(request|req|call|tooluse|turn|trace|span|thread|conversation|session|chat|message|item|run"
    r"|correlation|invocation|interaction|execution|event|window)(id|uuid|metadata|context)$"
    r"|(traceparent|tracestate|baggage|trace|progresstoken|idempotencykey|timestamp|nonce)$"
    r"|^openai(session|useragent|userlocation)$"
)

_SECOND_WRITE = "A yes now makes a second write."
_UNHEARD = "Its call was cancelled, timed out or lost its connection, so"


def circumstances_of(call: Call) -> JSON:
    """The headers and `_meta` that could choose what is written, such as a tenant's name."""
    found = {}
    for name, value in call.headers.items():
        if name in ("host", "x-forwarded-host"):
            value = _site_in(value)
        is_plumbing = name in CREDENTIAL_HEADERS or _PLUMBING_HEADER.fullmatch(name)
        if value and not (is_plumbing or _numbers_a_call(name)):
            found[f"header {name}"] = value
    return found | {f"_meta {key}": value for key, value in telling_meta(call).items()}


def telling_meta(call: Call) -> JSON:
    """The part of `_meta` that is among the call's circumstances."""
    return {
        key: value
        for key, value in call.meta.items()
        if not (key.startswith(_PROTOCOL_META) or _numbers_a_call(key))
    }


def _numbers_a_call(name: str) -> bool:
    return bool(_NUMBERS_A_CALL.search(re.sub("[^a-z0-9]", "", name[-100:].lower())))


def _site_in(host: str) -> str:
    """A site's name may stand for a tenant. An address or a port only stands for a replica."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return host
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name if "." in name else ""
    return ""


def warning_of(equal_writes: Sequence[EqualWrite]) -> str | None:
    """What a question begins with. Of several writes in one state, only the first is named."""
    by_state = {each.state: each for each in reversed(equal_writes)}
    firsts = [each for each in equal_writes if by_state.pop(each.state, None)]
    return "\n".join(f"Warning: {_what_became_of(each)}" for each in firsts) or None


def _what_became_of(write: EqualWrite) -> str:
    when = f" at {moment(write.at)}" if write.at else ""
    match write.state:
        case "declined":
            return f"an equal write was declined{when}."
        case "requested":
            became = "an equal write has been asked for, and has not run yet."
        case "running":
            became = "an equal write is still running."
        case "paused":
            became = "an equal write has begun, and waits for an answer to its own question."
        case "unknown":
            became = "an equal write began earlier, and its outcome is unknown."
            became += " It may have taken effect."
        case "ok":
            became = f"an equal write was already made{when}."
            became += f" {_UNHEARD} its result was not reported." if write.is_unheard else ""
        case "error":
            became = f"an equal write already ran and failed{when}, and may have changed something."
            became += f" {_UNHEARD} that was not reported." if write.is_unheard else ""
    return f"{became} {_SECOND_WRITE}"
