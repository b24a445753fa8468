"""What the headers of a reply say about further pages, as arguments that a model can send."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qs, urlsplit

import httpx2
from pydantic_core import from_json, to_json

from mcptoolforge._openapi.inputs import Slot
from mcptoolforge._protocol.jsonrpc import JSON

_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_IS_NEXT = re.compile(r';\s*rel\s*=\s*(next\b|"([^"]*\s)?next[\s"])', re.IGNORECASE)
# Headers such as X-Next-Page, Next-Range and x-ms-continuation.
_NEXT_HEADER = re.compile(r"(?:.*-)?(?:next-?(?P<what>[a-z-]+)|continuation(?:-?token)?)")
_POSITION = re.compile(
    r"(?<!per)(?<!per[_-])page$|page_?(no|num|number|index)$|cursor|offset|token|marker|continu|range$|after"
    r"|before|since|start|skip|from|max_id|^last|^next",
    re.IGNORECASE,
)
_TOTALS = ("x-total-count", "x-total", "total-count", "x-pagination-total-count", "x-wp-total")
_PAGE_COUNTS = ("x-total-pages", "x-pagination-page-count", "x-page-count", "x-wp-totalpages")
_FLAGS = ("x-hasmore", "x-has-more", "x-has-next-page")
_MOST_VALUE_LENGTH = 4000


def page_facts(response: httpx2.Response, slots: Mapping[str, Slot], sent: JSON) -> JSON:
    """`slots` are the arguments that a model may give, and `sent` are those that it gave."""
    headers = response.headers
    facts: JSON = {}
    total = _count(headers, _TOTALS)
    if total is not None:
        facts["total"] = total
    link = _next_link(headers)
    announced = _next_headers(headers)
    changes = _from_link(link, slots, sent) if link else {}
    changes = changes or _from_headers(announced, slots)
    page = _page_argument(slots)
    page_count = _count(headers, _PAGE_COUNTS)
    is_flagged = any(headers.get(name, "").lower() == "true" for name in _FLAGS)
    if page:
        number = _count({page: str(sent.get(page, slots[page].schema.get("default", 1)))}, (page,))
        if number is not None and page_count is not None:
            is_flagged = is_flagged or number < page_count
        if number is not None and is_flagged and not changes:
            changes = {page: _typed([str(number + 1)], slots[page].schema)}
    if changes or link or announced or is_flagged:
        facts["hasMore"] = True
    if changes:
        facts["nextPage"] = changes
    return facts


def page_words(facts: JSON) -> list[str]:
    """The result of `page_facts`, as sentences for the model."""
    words = []
    if "total" in facts:
        words.append(f"There are {facts['total']:,} results in all.")
    if "nextPage" in facts:
        words.append(
            "This is not the last page. For the next one, call again with the same arguments and "
            f"{to_json(facts['nextPage']).decode()}."
        )
    elif "hasMore" in facts:
        words.append(
            "This is not the last page, but no argument of this tool is known to fetch the next. "
            "Narrow the request, or ask for a larger page."
        )
    return words


def _count(headers: Mapping[str, str], names: tuple[str, ...]) -> int | None:
    for name in names:
        if re.fullmatch("[0-9]{1,18}", headers.get(name, "")):
            return int(headers[name])
    return None


def _next_link(headers: httpx2.Headers) -> str | None:
    # A URL may hold commas and semicolons, at which the client's own parser would split it.
    for url, attributes in _LINK.findall(headers.get("Link", "")):
        if _IS_NEXT.search(attributes):
            return str(url)
    return None


def _next_headers(headers: httpx2.Headers) -> dict[str, str]:
    """For each header such as X-Next-Page, what it names (`page`) and its value."""
    found = {}
    for name, value in headers.items():
        match = _NEXT_HEADER.fullmatch(name)
        what = (match["what"] or "continuation") if match else ""
        if _POSITION.search(what) and value.strip() not in ("", "null"):
            found[what] = value.strip()
    return found


def _from_link(link: str, slots: Mapping[str, Slot], sent: JSON) -> JSON:
    """The arguments to change for the next page, read from the link's query.

    The link itself is never followed or shown, since it may hold a credential or lead anywhere.
    """
    try:
        query = parse_qs(urlsplit(link).query)
    except ValueError:
        return {}
    changes = {}
    for name, slot in slots.items():
        texts = query.get(slot.name) if slot.location == "query" else None
        if not texts or slot.schema.get("writeOnly") or slot.schema.get("format") == "password":
            continue
        if slot.schema.get("type") == "array" and not slot.style.explode:
            continue  # The link only repeats a filter that was sent.
        value = _typed(texts, slot.schema)
        if value != sent.get(name) and len(str(value)) <= _MOST_VALUE_LENGTH:
            changes[name] = value
    # Without a new position, these arguments would fetch the same page for ever.
    has_position = any(_POSITION.search(slots[name].name) for name in changes)
    has_unknown = bool(query.keys() - {slot.name for slot in slots.values()})
    return changes if has_position or not has_unknown else {}


def _from_headers(announced: dict[str, str], slots: Mapping[str, Slot]) -> JSON:
    changes = {}
    for what, value in announced.items():
        wanted = _letters(what)
        for name, slot in slots.items():
            if slot.location == "path" or len(value) > _MOST_VALUE_LENGTH:
                continue
            own = re.sub("^(x(ms)?)?(next)?", "", _letters(slot.name))
            if wanted in (own, own.removeprefix("page"), own.removesuffix("token")):
                changes[name] = _typed([value], slot.schema)
                break
    return changes


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _page_argument(slots: Mapping[str, Slot]) -> str | None:
    for name, slot in slots.items():
        if slot.location == "query" and _letters(slot.name) in ("page", "pagenumber"):
            return name
    return None


def _typed(texts: list[str], schema: JSON) -> Any:
    if schema.get("type") == "array":
        return [_typed([each], schema.get("items", {})) for each in texts]
    if schema.get("type") in ("integer", "number", "boolean"):
        try:
            return from_json(texts[-1], allow_inf_nan=False)
        except ValueError:
            pass
    return texts[-1]
