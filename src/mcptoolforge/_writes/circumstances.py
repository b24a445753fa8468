"""The circumstances of a call: its headers, `_meta` and token claims.

Like the arguments, they may decide what the call writes, for example by naming a tenant.
"""

import ipaddress
import re
from urllib.parse import urlsplit

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.masking import new_masker
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical
from mcptoolforge._questions.journal import digest

CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie", "dpop")

# Transports, proxies and tracing set these. None of them says what is to be written.
_PLUMBING_HEADER = re.compile(
    r"accept(-encoding|-charset)?|content-(length|type|encoding)|transfer-encoding|connection"
    r"|keep-alive|te|expect|upgrade|priority|pragma|cache-control|date|user-agent|origin|referer"
    r"|via|forwarded|cdn-loop|b3|newrelic|x-cloud-trace-context|max-forwards"
    r"|(x-|true-|fastly-)?(real|client|cluster-client)-(ip|port)"
    r"|x-(original-)?forwarded-(for|proto|port|scheme|server|prefix|ssl)"
    r"|x-(request|queue)-start|connect-time|total-route-time|x-timer|fastly-ff"
    r"|x-varnish|x-unique-id|rndr-id|x-arr-(log-id|ssl)|x-nf-(request-id|client-connection-ip)"
    r"|cloudfront-viewer-(address|tls)|x-amzn-(tls-.*|apigateway-api-id)|x-appengine-request-log-id"
    # A proxy that signs people in changes these tokens often. It names the user in another header,
    # which does count.
    r"|x-amzn-oidc-(data|accesstoken)|x-goog-iap-jwt-assertion"
    r"|(mcp|sec|cf|x-b3|x-datadog|x-envoy|x-stainless|x-amz-cf|x-azure|x-vercel|fly|x-fd"
    r"|x-instana|x-dynatrace|sw8|x-akamai|akamai)(-.*)?"
)
_PROTOCOL_META = ("io.modelcontextprotocol/", "mcptoolforge/")
# Hosts and proxies give each call an id, under names such as `claudecode/toolUseId`,
# `x-codex-turn-metadata` and `X-Request-Id`. This matches such a name once its punctuation is
# removed.
_NUMBERS_A_CALL = re.compile(
    r"(request|req|call|tooluse|turn|trace|span|thread|conversation|session|run"
    r"|correlation|invocation|interaction|execution|window)(id|uuid|metadata|context)$"
    r"|(traceparent|tracestate|baggage|trace|progresstoken|idempotencykey|timestamp|nonce)$"
    r"|^openai(session|useragent|userlocation)$"
    # A chat or item id is ignored only if a known host sends it. From anyone else, it may name what
    # is written to.
    r"|^x?(com|ai|dev)?(anthropic|claude|openai|codex|chatgpt|vscode|copilot|cursor|gemini|cline"
    r"|goose|librechat|openwebui)[a-z]*(chat|item|event|message)(id|uuid|metadata|context)$"
)
# One person may have a token for each of several organisations.
_CLAIM_OF_A_TENANT = re.compile(
    r"(?:^|[/:.])(tid|(org|organi[sz]ation|tenant|workspace|team|account|project|realm)"
    r"[_-]?(id|name|slug|code)?)$",
    re.IGNORECASE,
)


def circumstances_of(call: Call) -> JSON:
    """The call's circumstances, by names such as `header x-tenant`, with secrets masked."""
    claims = call.caller.principal.claims if call.caller.principal else {}
    return dict(sent_circumstances(call)["masked"]) | {
        f"claim {name}": canonical(value)
        for name, value in claims.items()
        if _CLAIM_OF_A_TENANT.search(str(name))
    }


def sent_circumstances(call: Call) -> JSON:
    """A call's headers and `_meta`, in a form without credentials, which a task can keep.

    Two secrets may have the same mask, so `secrets` is a digest of the values themselves.
    """
    if call.kept_circumstances is not None:
        return call.kept_circumstances
    found = {}
    for name, value in _telling_headers(call).items():
        if told := _told_by(name, value):
            found[f"header {name}"] = told
    found |= {f"_meta {key}": value for key, value in telling_meta(call).items()}
    masked = {name: _masked(call, name.partition(" ")[2], found[name]) for name in found}
    return {"masked": masked, "secrets": None if masked == found else digest(found)}


def headers_for_task(call: Call) -> dict[str, str]:
    headers = _telling_headers(call).items()
    return _without_secrets(call, {name: each for name, each in headers if _told_by(name, each)})


def _told_by(header: str, value: str) -> str:
    return _site_in(value) if header in ("host", "x-forwarded-host") else value


def meta_for_task(call: Call) -> JSON:
    return _without_secrets(call, telling_meta(call))


def telling_meta(call: Call) -> JSON:
    """The part of `_meta` that is among the call's circumstances."""
    return {
        key: value
        for key, value in call.meta.items()
        if not (key.startswith(_PROTOCOL_META) or _numbers_a_call(key))
    }


def _telling_headers(call: Call) -> dict[str, str]:
    return {
        name: value
        for name, value in call.headers.items()
        if name not in CREDENTIAL_HEADERS
        and not (_PLUMBING_HEADER.fullmatch(name) or _numbers_a_call(name))
    }


def _without_secrets(call: Call, values: JSON) -> JSON:
    return {name: value for name, value in values.items() if _masked(call, name, value) == value}


def _masked(call: Call, name: str, value: object) -> object:
    [masked] = new_masker(call).arguments({name: value}).values()
    return masked


def _numbers_a_call(name: str) -> bool:
    return bool(_NUMBERS_A_CALL.search(re.sub("[^a-z0-9]", "", name[-100:].lower())))


def _site_in(host: str) -> str:
    """The site's name, which may identify a tenant. An IP address or a port gives ""."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return host
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name if "." in name else ""
    return ""
