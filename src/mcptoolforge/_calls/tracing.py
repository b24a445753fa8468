"""W3C trace context and baggage: read from an incoming call, and added to outgoing requests."""

from collections.abc import Mapping
from typing import Any

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.spans import current_span

# Each group is read from one place, since a `tracestate` only fits its own `traceparent`.
_GROUPS = (("traceparent", "tracestate"), ("baggage",))
# The baggage specification asks everyone to pass on at least this many bytes.
_LONGEST_VALUE = 8192


def received(call: Call) -> dict[str, str]:
    """The trace context of a call, from its `_meta`, or else from its HTTP headers."""
    found: dict[str, str] = {}
    meta = call.meta
    for names in _GROUPS:
        source: Mapping[str, Any] = meta if names[0] in meta else call.headers
        for name in names:
            # `get` is slow for headers, where it raises and catches an error.
            value = source[name] if name in source else None  # noqa: SIM401
            if isinstance(value, str) and len(value) <= _LONGEST_VALUE:
                found[name] = value
    return found


def onward() -> dict[str, str]:
    """The trace headers for a request that the current call makes.

    Empty unless calls are traced.
    """
    span = current_span()
    if span is not None:
        for subscriber in span.call.run.subscribers:
            if hasattr(subscriber.fn, "__trace_context__"):
                return dict(subscriber.fn.__trace_context__())
    return {}
