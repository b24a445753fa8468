"""The hosts and mail addresses in a text, as a browser or a mail server would take them.

Each pattern can match only at the start of a word and never backtracks, so a scan takes linear
time. Parsing the matches costs far more, so a `Scan` also limits how many of them are parsed.
"""

import enum
import html
import math
import re
from collections.abc import Generator, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from mcptoolforge._rules.meaning.urls import parse_url, parse_url_every_way

# A browser takes each of these for a dot.
_DOTS = ".\u3002\uff0e\uff61"
_PUNCTUATION = "\xab\xbb\u2012-\u201f\u2026\u3001\uff0c"
# A browser drops invisible characters from a host's name, so here they must not end the name.
_LETTER = rf"[^\x00-\x2c./:-@\[-^`{{-\x7f\s{_PUNCTUATION}{_DOTS}]"
_NAME = rf"(?:{_LETTER}++[{_DOTS}](?={_LETTER}))++{_LETTER}++"
_ENDS_A_WORD = r'\s<>"`'
_SCHEME = (
    r"(?<![a-z0-9])(?:(?:https?|ftp|wss?):[/\\]*+(?=[^\s*_/\\])|[a-z][a-z0-9+]{0,30}+://(?=\S))"
    rf"|(?<![\w:/\\])//(?={_NAME})"
)
_URL_IN_URL = re.compile(rf"(?:{_SCHEME})[^{_ENDS_A_WORD}]*+", re.IGNORECASE)
_START_OF_URL = re.compile(_SCHEME, re.IGNORECASE)
# This matches a URL after its scheme, up to where a sentence, Markdown or a shell would end it.
_IN_TEXT = re.compile(
    rf"(?:\[[0-9A-Fa-f:.]{{2,45}}+\])?[^{_ENDS_A_WORD}/\\?#()\[\]{{}}|,;&'*{_PUNCTUATION}]*+"
    rf"(?P<path>[/\\?#](?:[^{_ENDS_A_WORD}()\[\]|]++"
    rf"|\([^{_ENDS_A_WORD}()]{{0,200}}+\)|\[[^{_ENDS_A_WORD}\[\]]{{0,100}}+\])*+)?"
)
_LONGEST_NAME = 300
# A browser reads past the punctuation at which `_IN_TEXT` stops, and may take what follows as more
# of the host.
_MORE_OF_HOST = re.compile(rf"[^{_ENDS_A_WORD}/\\?#]{{1,{_LONGEST_NAME}}}+")
_LONGER_HOST = re.compile(rf"(?!\W++www\.).*[{_DOTS}]{_LETTER}", re.IGNORECASE)
# In HTML a URL goes on to its closing quote, even past a space.
_IN_ATTRIBUTE = re.compile(r"""=\s?(?:"(?=https?:|//)([^"]*+)|'(?=https?:|//)([^']*+))""", re.I)
_ENTITY = re.compile(r"&#?\w{1,30}+;|&#\w{1,8}+")
_BARE_NAME = re.compile(rf"(?<!{_LETTER})(?<!@)(?P<name>{_NAME})(?P<path>(?::[0-9]++)?(?:/|\?\w))?")
# These endings belong to file names, and are not top-level domains.
_FILE_ENDING = re.compile(
    r"[jt]sx?|json|ya?ml|toml|ini|txt|csv|html?|css|pdf|png|jpe?g|gif|svg|webp|docx?|xlsx?", re.I
)
_LAST_LABEL = re.compile(r"(?:[^\W\d_]{2}|.*[^\x00-\x7f]).*")
_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_WWW = re.compile(rf"(?<![^\W_])www[{_DOTS}]", re.IGNORECASE)
_IN_LOCAL_PART = rf"[^\s<>()\[\]:;,\\/=?`|*@{_PUNCTUATION}]"
_ADDRESS = re.compile(
    rf"(?<!{_IN_LOCAL_PART})(?P<local>{_IN_LOCAL_PART}++)"
    rf"(?P<domains>(?:@(?:{_NAME}|\[[^\s\[\]]{{1,60}}+\]))++)"
)
_ORIGIN = re.compile(r"\s*(?:[A-Za-z][A-Za-z0-9+.-]*:)?[/\\]*(?P<authority>[^/\\?#]*)")
_DEEPEST_URL_IN_URL = 3
_LEADING_SLASHES = re.compile(r"\s*//")
_HAS_SCHEME = re.compile(r"\s*[A-Za-z][A-Za-z0-9+-]*:(?![0-9]+(?:[/?]|$))|\s*[\w.+-]+://")
_AUTHORITY = re.compile(r"://([^/?#]*)")
# A scan may parse `_NAMES_IN_ANY_SCAN` names, plus one for every `_CHARACTERS_FOR_A_NAME`
# characters of text. A long name counts as several.
_NAMES_IN_ANY_SCAN = 10_000
_CHARACTERS_FOR_A_NAME = 50


class Kind(enum.StrEnum):
    HOST = "host"
    ADDRESS = "address"
    # The value of an argument that `destinations` names, such as an account number.
    VALUE = "value"
    # A destination that cannot be parsed may lead anywhere, so it never becomes known.
    UNREADABLE = "unreadable"


class OutboundDestination(NamedTuple):
    kind: Kind
    # A host's name includes its port, unless the port is the default. Hosts and domains are in
    # ASCII.
    name: str
    # For a host: everything else that the URL sends, exactly as it was written.
    rest: str = ""
    # For a value: the caller's own spelling, which is the one that a person recognizes.
    written: str = ""

    @property
    def exact(self) -> str:
        return self.name + self.rest


# This stands for a URL with no host, such as `file:///a`, so that it counts toward a scan's limit.
_NO_HOST = OutboundDestination(Kind.HOST, "")


def of_url(url: str) -> list[OutboundDestination]:
    """Every host that one URL may reach. It may lack its scheme."""
    if _LEADING_SLASHES.match(url):
        url = f"https:{url.strip()}"
    elif not _HAS_SCHEME.match(url):
        url = f"https://{url.strip()}"
    readings = parse_url_every_way(url)
    if readings and not readings[0].host and readings[0].text.startswith(("file:", "about:")):
        return []
    if not readings or not all(0 < len(each.host) <= _LONGEST_NAME for each in readings):
        return [unreadable(url)]
    origin = _ORIGIN.match(url)
    assert origin
    rest = url[origin.end() :].rstrip()
    rest = rest if rest.startswith("/") else f"/{rest}"
    # A user name and a password are sent too.
    login = origin["authority"].rpartition("@")[0]
    rest += f" as {login}" if login else ""
    authorities = (_AUTHORITY.findall(each.text)[0] for each in readings)
    return [OutboundDestination(Kind.HOST, name, rest) for name in dict.fromkeys(authorities)]


def unreadable(text: str) -> OutboundDestination:
    return OutboundDestination(Kind.UNREADABLE, text[:_LONGEST_NAME])


def of_value(text: str) -> OutboundDestination:
    """Normalize a value. If it has digits, as an account number does, its spaces are dropped."""
    has_digits = any(map(str.isdigit, text))
    name = ascii_lower(("" if has_digits else " ").join(text.split()))
    return OutboundDestination(Kind.VALUE, name, written=text.strip())


def ascii_lower(text: str) -> str:
    """`str.lower` would turn the Kelvin sign into a k, and so one name into another."""
    return text.encode(errors="replace").lower().decode()


class Scan:
    """One search through the texts of a call or a result.

    If a text has more names than an honest text would, the rest of it counts as one unreadable
    destination. A call with such a text then needs a yes. In a result, the rest makes nothing
    known.
    """

    def __init__(self, *, is_limited: bool = True) -> None:
        self._names_left = _NAMES_IN_ANY_SCAN if is_limited else math.inf

    def in_text(self, text: str) -> Iterator[OutboundDestination]:
        """A name with no scheme counts only with `www.` or a path, so `README.md` is no host."""
        return self._limited(text, _in_text(text))

    def inside_url(self, url: str) -> Iterator[OutboundDestination]:
        """The URLs within a URL, to which its site may redirect."""
        return self._limited(url, _inside_url(url))

    def _limited(
        self, text: str, found: Iterator[OutboundDestination]
    ) -> Iterator[OutboundDestination]:
        self._names_left += len(text) / _CHARACTERS_FOR_A_NAME
        if self._names_left <= 0 and any(map(text.__contains__, f":{_DOTS}@&")):
            yield unreadable(text)
            return
        for destination in found:
            self._names_left -= 1 + len(destination.name) // _CHARACTERS_FOR_A_NAME
            if destination is not _NO_HOST:
                yield destination
            if self._names_left <= 0:
                yield unreadable(text)
                return


def _of_url_in_text(url: str) -> list[OutboundDestination]:
    return of_url(url) or [_NO_HOST]


def _in_text(text: str) -> Iterator[OutboundDestination]:
    for spelling in dict.fromkeys((text, without_entities(text))):
        for attribute in _IN_ATTRIBUTE.finditer(spelling):
            yield from _of_url_in_text(attribute[1] or attribute[2])
        position = 0
        while scheme := _START_OF_URL.search(spelling, position):
            yield from _outside_urls(spelling[position : scheme.start()])
            position = yield from _url_at(spelling, scheme.start(), scheme.end())
        yield from _outside_urls(spelling[position:])


def without_entities(text: str) -> str:
    """`html.unescape` alone would also take the `&copy` of `?a=1&copy=2` for an entity."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _url_at(text: str, start: int, host_start: int) -> Generator[OutboundDestination, None, int]:
    """Yield each way to read the URL that starts here. Return where the shortest reading ends."""
    match = _IN_TEXT.match(text, host_start)
    assert match
    url = text[start : match.end()].rstrip(".,;:!?'*_~\u2019\u201d\xbb")
    yield from _of_url_in_text(url)
    yield from _inside_url(url)
    if not match["path"] and (more := _MORE_OF_HOST.match(text, match.end())):
        is_longer = _LONGER_HOST.match(more[0])
        if "@" in more[0] or is_longer:
            yield from _of_url_in_text(text[start : more.end()])
        if len(more[0]) == _LONGEST_NAME:
            yield unreadable(text[start : more.end()])
    return match.end()


def _inside_url(url: str, depth: int = 1) -> Iterator[OutboundDestination]:
    origin = _ORIGIN.match(url)
    assert origin
    for part in filter(None, url[origin.end() :].split("&")):
        for match in _URL_IN_URL.finditer(unquote(part)):
            if depth > _DEEPEST_URL_IN_URL:
                yield unreadable(url)
                return
            yield from _of_url_in_text(match[0])
            yield from _inside_url(match[0], depth + 1)


def _outside_urls(text: str) -> Iterator[OutboundDestination]:
    for address in _ADDRESS.finditer(text) if "@" in text else ():
        yield from _of_address(address["local"].lstrip("'\"{"), address["domains"][1:])
    position = 0
    while match := _BARE_NAME.search(text, position):
        position = match.end("name")
        if (start := _start_of_host(match)) is not None:
            end = yield from _url_at(text, start, start)
            position = max(position, end)


def _start_of_host(match: re.Match[str]) -> int | None:
    before, name = match.string[match.start() - 1 : match.start()], match["name"]
    is_in_a_path = before in ("/", "\\")
    if match["path"] and not is_in_a_path and _is_a_domain(name):
        return match.start()
    www = _WWW.search(name)
    return match.start() + www.start() if www else None


def _is_a_domain(name: str) -> bool:
    last = re.split(f"[{_DOTS}]", name)[-1]
    if _FILE_ENDING.fullmatch(last):
        return False
    return bool(_LAST_LABEL.fullmatch(last) or _IPV4.fullmatch(name))


def _of_address(local: str, domain: str) -> Iterator[OutboundDestination]:
    if not (domain.startswith("[") or _is_a_domain(domain)):
        return  # This is a package with its version, such as `react@18.2`.
    parsed = parse_url(f"https://{domain}")
    # A mail server may pass such an address on to another domain.
    is_routed = "@" in domain or re.search(r'[%!"]', local)
    if parsed is None or is_routed or len(local) + len(domain) > _LONGEST_NAME:
        yield unreadable(f"{local}@{domain}")
    else:
        yield OutboundDestination(Kind.ADDRESS, f"{ascii_lower(local)}@{parsed.host}")
