"""What a result or a call mentions that could later be a destination."""

import contextlib
import html
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urljoin

from pydantic_core import from_json

from mcptoolforge._outbound import addresses
from mcptoolforge._outbound.addresses import Kind, OutboundDestination
from mcptoolforge._protocol.jsonrpc import JSON

# A value of up to this length may be a name. In longer text, only words with digits are kept.
_LONGEST_NAME = 200
_WORD = re.compile(r"[#@+]?\w[\w.+-]*+")
_DIGIT = re.compile("[0-9]")
# Links as Markdown, HTML and a browser's snapshot write them.
_LINK = re.compile(r"""(?:\]\(<?|href=["']|/url: )([^\s"'<>()]{1,2000}+)""")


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
    """The values in JSON data. A key is the tool's own word, unless it holds an address."""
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


def mentions_in(texts: Iterable[str], *, with_values: bool) -> Iterator[OutboundDestination]:
    for text in texts:
        yield from (each for each in addresses.in_text(text) if each.kind is not Kind.UNREADABLE)
        if with_values:
            yield from map(addresses.of_value, _possible_values(text))


def _possible_values(text: str) -> Iterator[str]:
    is_short = len(text) <= _LONGEST_NAME
    if is_short and text.strip():
        yield text
    for match in _WORD.finditer(text):
        word = match[0].rstrip(".-")
        if len(word) <= _LONGEST_NAME and (is_short or (len(word) > 4 and _DIGIT.search(word))):
            yield word


def links_within(page: OutboundDestination, texts: Iterable[str]) -> Iterator[OutboundDestination]:
    """The links to the page's own site. One with a fragment also leads to its whole page."""
    for text in texts:
        for links in (_relative_links(page, text), addresses.in_text(text)):
            for link in links:
                if link.kind is Kind.HOST and link.name == page.name:
                    yield link
                    yield link._replace(rest=link.rest.partition("#")[0])


def _relative_links(page: OutboundDestination, text: str) -> Iterator[OutboundDestination]:
    for match in _LINK.finditer(text):
        with contextlib.suppress(ValueError):
            written = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), match[1])
            yield from addresses.of_url(urljoin(f"https://{page.exact}", written))
