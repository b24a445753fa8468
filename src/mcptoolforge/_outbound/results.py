"""What a result or a call mentions that could later be a destination."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any
from urllib.parse import urljoin

from pydantic_core import from_json

from mcptoolforge._outbound import addresses
from mcptoolforge._outbound.addresses import Kind, OutboundDestination, Scan
from mcptoolforge._protocol.jsonrpc import JSON

_LONGEST_NAME = 200
_WORD = re.compile(r"[#@+]?\w[\w.+-]*+")
_DIGIT = re.compile("[0-9]")
# Links as Markdown, HTML and a browser's snapshot write them.
_LINK = re.compile(r"""(?:\]\(<?|href=["']|/url: )((?:[^\s"'<>()\]]|\([^\s()]{0,200}+\))++)""")
_MOST_LINKS = 20_000
# These separators surround a value in a list or in YAML.
_AROUND_A_FIELD = re.compile(r"[\n,;]|: ")


def texts_of_result(result: JSON) -> Iterator[str]:
    """The text of a tool's result, of a prompt's messages, or of a resource's contents."""
    waiting = [result.get(key) for key in ("messages", "contents", "content")]
    while waiting:
        match waiting.pop():
            case list(items):
                waiting += reversed(items)
            case dict(block):
                waiting += [block.get(key) for key in ("resource", "content", "uri", "text")]
            case str(text):
                yield from texts_of(_parsed_if_json(text))
    yield from texts_of(result.get("structuredContent"))


def _parsed_if_json(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return from_json(text) if text.startswith(("{", "[")) else text
    return text


def texts_of(data: Any) -> Iterator[str]:
    """Yield the values in JSON data, and each key with a dot, which may be an address."""
    waiting = [data]
    while waiting:
        match waiting.pop():
            case dict(fields):
                waiting += reversed(fields.values())
                yield from (key for key in fields if "." in key)
            case list(items):
                waiting += reversed(items)
            case None | bool():
                pass
            case value:
                yield str(value)


def mentions_in(texts: Iterable[str], scan: Scan) -> Iterator[OutboundDestination]:
    """All that could be meant as a destination. The words of a short text may be names."""
    for text in texts:
        yield from held_in([text], scan)
        if len(text) <= _LONGEST_NAME:
            yield from (addresses.of_value(word.rstrip(".-")) for word in _WORD.findall(text))


def held_in(texts: Iterable[str], scan: Scan) -> Iterator[OutboundDestination]:
    """The hosts and addresses, each whole field, and each word with digits."""
    for text in texts:
        yield from (each for each in scan.in_text(text) if each.kind is not Kind.UNREADABLE)
        for field in dict.fromkeys(_AROUND_A_FIELD.split(text)):
            if 0 < len(value := field.strip(" \t\r-*[]{}'\"")) <= _LONGEST_NAME:
                yield addresses.of_value(value)
        for match in _WORD.finditer(text):
            if 4 < len(word := match[0].rstrip(".-")) <= _LONGEST_NAME and _DIGIT.search(word):
                yield addresses.of_value(word)


def links_within(page: OutboundDestination, texts: Sequence[str]) -> Iterator[OutboundDestination]:
    """Yield the links to the page's own site, each both with and without its fragment."""
    scan = Scan()
    written = (match[1] for text in texts for match in _LINK.finditer(text))
    relative = (each for link in islice(written, _MOST_LINKS) for each in _resolved(page, link))
    for link in chain(relative, chain.from_iterable(map(scan.in_text, texts))):
        if link.kind is Kind.HOST and link.name == page.name:
            yield link
            yield link._replace(rest=link.rest.partition("#")[0])


def _resolved(page: OutboundDestination, link: str) -> list[OutboundDestination]:
    try:
        return addresses.of_url(urljoin(f"https://{page.exact}", addresses.without_entities(link)))
    except ValueError:
        return []
