"""Where one outbound call goes, and which secrets it carries."""

import enum
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from mcptoolforge._outbound import addresses
from mcptoolforge._outbound.addresses import Kind, OutboundDestination, Scan
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.meaning.arguments import (
    ArgumentFinder,
    ArgumentKind,
    Leaf,
    with_underscores,
)
from mcptoolforge._secrets.names import SecretNames
from mcptoolforge._secrets.shapes import SecretKind, find_shapes

MOST_DESTINATIONS = 1000
# These patterns are matched against the last part of an argument's name, with underscores between
# words.
_PROSE = re.compile(
    r"(?:^|_)(?:body|text|content|message|subject|description|title|notes?|comment|summary)$"
)
_HOST = re.compile(r"(?:^|_)(?:hosts?|host_?name|domains?|webhook|website)$")
_MAILBOX = re.compile(r"(?:^|_)(?:to|cc|bcc|recipients?|emails?|participants|attendees)$")
# In a write, these arguments name recipients, even if they hold a telephone number or a name.
_ALWAYS_RECIPIENTS = ("to", "cc", "bcc")
_BEGINS_AS_URL = re.compile(r"\s*(?:https?:|[a-z][a-z0-9+.-]*://|www\.)", re.IGNORECASE)
_WITH_DISPLAY_NAME = re.compile(r"[^<>@]*<([^<>]*)>")


class Role(enum.Enum):
    # The call sends its data to the destination.
    RECIPIENT = enum.auto()
    # The destination stands in a message, for someone to read.
    QUOTED = enum.auto()
    # The destination stands in other text, such as a command, which may do anything with it.
    EMBEDDED = enum.auto()


class Named(NamedTuple):
    destination: OutboundDestination
    role: Role


class Carried(NamedTuple):
    argument: str
    kind: SecretKind
    text: str


class Sending(NamedTuple):
    """What a call sends. It has more than `MOST_DESTINATIONS` only if the scan stopped early."""

    destinations: list[Named]
    secrets: list[Carried]


def sending_of(
    values: JSON,
    finder: ArgumentFinder,
    named: Collection[str],
    secret_names: SecretNames,
    is_write: bool,
) -> Sending:
    """`named` are the arguments whose values are destinations, whatever they look like."""
    found: dict[Named, None] = {}
    secrets: list[Carried] = []
    scan = Scan()
    for leaf in finder.leaves(values):
        is_named = any(f"{leaf.name}.".startswith(f"{name}.") for name in named)
        is_named |= is_write and not leaf.is_key and leaf.name.lower() in _ALWAYS_RECIPIENTS
        has_room = len(found) <= MOST_DESTINATIONS
        for each in _destinations_in(leaf, is_named, scan) if has_room else ():
            found[each] = None
            if len(found) > MOST_DESTINATIONS:
                break
        if not _is_declared_secret(leaf, secret_names):
            secrets += islice(_secrets_in(leaf), MOST_DESTINATIONS - len(secrets))
    return Sending(list(found), secrets)


def _destinations_in(leaf: Leaf, is_named: bool, scan: Scan) -> Iterator[Named]:
    text, name = leaf.text, with_underscores(leaf.name.rpartition(".")[2][-64:])
    if not text.strip():
        return
    is_prose = bool(_PROSE.search(name)) and not is_named
    is_url = leaf.kind is ArgumentKind.URL or (_HOST.search(name) and not leaf.is_key)
    recipients: list[OutboundDestination] = []
    if text.lower().startswith("mailto:") and not is_prose:
        text = unquote(text)
        recipients = list(_recipients(text[len("mailto:") :].partition("?")[0], True, True, scan))
    elif is_url or (_BEGINS_AS_URL.match(text) and not is_prose):
        recipients = addresses.of_url(text)
    elif not (is_prose or leaf.is_key):
        recipients = list(_recipients(text, is_named, bool(_MAILBOX.search(name)), scan))
    yield from (Named(each, Role.RECIPIENT) for each in recipients)
    is_one_url = recipients and recipients[0].kind is Kind.HOST and len(text.split()) == 1
    others = scan.inside_url(text) if is_one_url else scan.in_text(_mailto_unquoted(text))
    role, seen = Role.QUOTED if is_prose else Role.EMBEDDED, set(recipients)
    yield from (Named(each, role) for each in others if each not in seen)


def _mailto_unquoted(text: str) -> str:
    return re.sub(r"(?i)mailto:\S++", lambda link: unquote(link[0]), text)


def _recipients(
    text: str, is_named: bool, is_mailbox: bool, scan: Scan
) -> Iterator[OutboundDestination]:
    """The addresses of a list such as `Ann <ann@example.com>, bob@example.com`."""
    if "@" not in text:
        if is_named:
            yield addresses.of_value(text)
        return
    for part in filter(str.strip, dict.fromkeys(re.split("[,;\n]", text))):
        with_name = _WITH_DISPLAY_NAME.fullmatch(part.strip())
        bare = (with_name[1] if with_name else part).strip()
        match list(islice(scan.in_text(bare), 2)):
            case [one] if one.kind is Kind.ADDRESS and _is_all_of(one, bare):
                yield one
            case [] if is_named:
                yield addresses.of_value(bare)
            case _ if is_named or (is_mailbox and "@" in bare):
                yield addresses.unreadable(bare)


def _is_all_of(address: OutboundDestination, text: str) -> bool:
    local, _, domain = text.partition("@")
    is_same_local = address.name.startswith(f"{addresses.ascii_lower(local)}@")
    return is_same_local and not re.search(r"[^\w.\x80-\U0010ffff-]", domain)


def _is_declared_secret(leaf: Leaf, secret_names: SecretNames) -> bool:
    """True if the argument is meant to hold a secret.

    The argument's name counts only if the tool's author chose it, since a caller could choose any.
    """
    name = leaf.name.rpartition(".")[2]
    is_by_name = leaf.is_declared and secret_names.start_of_secret(name, leaf.text) is not None
    return leaf.is_secret or is_by_name


def _secrets_in(leaf: Leaf) -> Iterator[Carried]:
    for text in dict.fromkeys((leaf.text, unquote(leaf.text))):
        for span in find_shapes(text):
            yield Carried(leaf.name, span.kind, text[span.start : span.end])
