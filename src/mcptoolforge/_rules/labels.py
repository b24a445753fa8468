"""The labels of a tool.

An `untrusted` tool returns text that outsiders wrote, an `outbound` tool sends data to outsiders,
and a `trusted` tool returns text that counts as the owner's own.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

LABELS = ("untrusted", "trusted", "outbound")


class Labels(NamedTuple):
    """The labels of one tool."""

    untrusted: bool = False
    trusted: bool = False
    outbound: bool = False
    # The arguments whose values are destinations, such as an account number.
    destinations: tuple[str, ...] = ()
    # Patterns of the destinations that need no question.
    known: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for name in LABELS if getattr(self, name)]


def merged(said: Collection[Labels], reaches_outside: bool) -> Labels:
    """Combine the labels that several places give one tool.

    An upstream tool that `reaches_outside` is outbound, and is untrusted unless labelled as
    trusted.
    """
    is_trusted = any(each.trusted for each in said)
    is_untrusted = any(each.untrusted for each in said) or (reaches_outside and not is_trusted)
    destinations = tuple(name for each in said for name in each.destinations)
    return Labels(
        untrusted=is_untrusted,
        trusted=is_trusted and not is_untrusted,
        outbound=reaches_outside or bool(destinations) or any(each.outbound for each in said),
        destinations=destinations,
        known=tuple(pattern for each in said for pattern in each.known),
    )


def labels_in(document: JSON, file: Path) -> Iterable[tuple[str, Labels]]:
    """The labels in a rules file, each with the pattern of the tools that it applies to."""
    for key, example in (*((each, "read_*") for each in LABELS), ("known", "*@example.com")):
        if not is_string_list(document.get(key, [])):
            raise ConfigurationError(f'In {file}, {key} must be a list, such as ["{example}"].')
    named = document.get("destinations", {})
    if not (isinstance(named, dict) and all(map(is_string_list, named.values()))):
        raise ConfigurationError(
            f"In {file}, destinations must give a list of arguments for each tool, such as: "
            'destinations = { send_money = ["recipient"] }'
        )
    yield from ((each, Labels(untrusted=True)) for each in document.get("untrusted", ()))
    yield from ((each, Labels(trusted=True)) for each in document.get("trusted", ()))
    yield from ((each, Labels(outbound=True)) for each in document.get("outbound", ()))
    yield from ((each, Labels(destinations=tuple(names))) for each, names in named.items())
    if document.get("known"):
        yield "*", Labels(known=tuple(document["known"]))
