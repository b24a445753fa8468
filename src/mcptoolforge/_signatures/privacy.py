"""Arguments as the trail, the log and event subscribers may see them."""

from collections.abc import Iterator
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import REDACTED, canonical
from mcptoolforge._signatures.arguments import Arguments


def redacted_arguments(arguments: Arguments, sent: JSON, keywords: JSON | None = None) -> JSON:
    """`keywords` are the validated arguments, if they are known yet.

    Only validation tells where a secret is: it can be sent under several names, and in a wrong
    shape it can be anywhere. So a function that takes a secret shows validated values, or none.
    """
    if not arguments.has_secrets:
        return arguments.redact(sent)
    if keywords is None:
        try:
            keywords = arguments.parse(sent)
        except Exception:  # A model's own validator may raise anything.
            return dict.fromkeys(sent, REDACTED)
    validated = arguments.redact(canonical(arguments.as_sent(keywords)))
    if not sent.keys() <= validated.keys():
        return validated  # Some arguments were sent under an alias.
    shown = {}
    for name, value in sent.items():
        is_plain = not isinstance(validated[name], dict | list) and validated[name] != REDACTED
        shown[name] = value if is_plain and not isinstance(value, dict | list) else validated[name]
    return shown


def secret_values(arguments: Arguments, keywords: JSON) -> list[str]:
    """The text of each secret, so that it can be hidden where a result or an error quotes it."""
    if not arguments.has_secrets:
        return []
    values = arguments.as_sent(keywords)
    return list(hidden_texts(canonical(values, reveal=True), arguments.redact(canonical(values))))


def hidden_texts(value: Any, shown: Any) -> Iterator[str]:
    """What is in `value`, and is redacted in `shown`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from hidden_texts(value[key], shown[key] if type(shown) is type(value) else shown)
    elif shown == REDACTED and value not in (None, "") and not isinstance(value, bool):
        yield str(value)
