"""Finds the host that a URL really reaches. pydantic's parser reads a URL as browsers do."""

import ipaddress
import re
from typing import NamedTuple

from pydantic_core import Url, ValidationError

from mcptoolforge._rules.meaning.literals import Literals

_SCHEME = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]*:(?![0-9]+(?:/|$))")
_UP_TO_A_WHOLE_HOST = re.compile(r"\w+://(?:localhost|[\w.-]+\.\w+)(?:[:/]|$)")
_END_OF_AUTHORITY = re.compile("(?=[/?#])|$")
_PORT = re.compile(r":[0-9]+$")
_LAST_DOT = re.compile(r"(?<=[^.])\.$")
_NEEDLESS_ESCAPE = re.compile(r"%(3[0-9]|[46][1-9A-F]|[57][0-9A]|2[DE]|5F|7E)", re.IGNORECASE)


class ParsedUrl(NamedTuple):
    # The host is in lower-case ASCII, with no trailing dot. An IP address is in its usual form.
    host: str
    # The whole URL with that host, and with no user name, password or default port.
    text: str

    @property
    def is_this_machine(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host.rpartition(".")[2] == "localhost"


def parse_url(text: str) -> ParsedUrl | None:
    """A URL as a browser takes it, or None. Its host may be empty, as in `mailto:`."""
    try:
        url = Url(text)
        # Browsers do not normalize the host of an unknown scheme, but a resolver does. So parse the
        # host again under `http`.
        host = _usual_form(Url(f"http://{url.host}").host or "") if url.host else ""
    except (ValidationError, UnicodeError):
        return None
    if not host:
        return ParsedUrl("", str(url))
    authority, rest = _END_OF_AUTHORITY.split(str(url).partition("://")[2], maxsplit=1)
    port = _PORT.search(authority)
    rest = _NEEDLESS_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), rest)
    return ParsedUrl(host, f"{url.scheme}://{host}{port[0] if port else ''}{rest}")


def _usual_form(host: str) -> str:
    if host.startswith("["):
        return str(ipaddress.IPv6Address(host[1:-1]).ipv4_mapped or host)
    return _LAST_DOT.sub("", host)


def parse_url_every_way(text: str) -> list[ParsedUrl]:
    """Where a URL may lead. A browser ends the host at a backslash, and most libraries do not."""
    parsed = map(parse_url, dict.fromkeys((text, text.replace("\\", "%5C"))))
    return [each for each in dict.fromkeys(parsed) if each]


def _only_begins_like_a_named_host(url: str, literals: Literals) -> bool:
    """Whether the URL's host only begins like a host that the condition names.

    `https://good.example.evil.example` begins with `https://good.example`, but is another host.
    """
    parsed = parse_url(url) if "://" in url else None
    whole_hosts = (each for each in literals.texts if _UP_TO_A_WHOLE_HOST.match(each))
    named = {each.host for each in map(parse_url, whole_hosts) if each}
    return bool(parsed and parsed.host not in named and parsed.host.startswith(tuple(named)))


class UrlValue:
    """One URL in a call."""

    def __init__(self, sent: str) -> None:
        self._sent = sent
        self._has_scheme = bool(_SCHEME.match(sent))
        parsed = [each.text for each in parse_url_every_way(sent)]
        self.readings = [sent, *parsed] if self._has_scheme or "://" in "".join(parsed) else [sent]
        self.key = self.readings[:2][-1]
        self.doubt = "cannot be read as a URL" if self._has_scheme and not parsed else None

    def spellings(self, reading: str, literals: Literals) -> list[str]:
        spelled = self._spellings(reading, literals)
        if _only_begins_like_a_named_host(reading, literals):
            # Add a spelling that does not begin with the named host, so that a rule which allows
            # that host does not allow this URL.
            spelled.append(reading.replace("://", "://.", 1))
        return spelled

    def _spellings(self, reading: str, literals: Literals) -> list[str]:
        if reading != self._sent:
            return [self._as_named(reading, literals)]
        if not self._has_scheme:
            # Many tools add a scheme of their own.
            completed = (parse_url(f"{scheme}://{reading}") for scheme in ("https", "http"))
            noticed = [each.text for each in completed if each and literals.are_start_of(each.text)]
            return [reading, *noticed]
        origin = re.match(r"[^/]*/*[^/?#]*", reading)
        end = origin.end() if origin else 0
        recased = literals.recased_start(reading)
        return [recased[:end] + reading[end:]]

    def _as_named(self, reading: str, literals: Literals) -> str:
        """The parsed URL, with its start written as the condition writes that address."""
        for literal in sorted(literals.texts, key=len, reverse=True):
            if "@" in literal and not self._sent.startswith(literal):
                continue
            named = parse_url(literal) if "://" in literal else None
            if named is None:
                continue
            if literal == self._sent and reading == named.text:
                return literal
            start = named.text if literal.endswith("/") else named.text.removesuffix("/")
            if reading.startswith(start):
                return literal + reading[len(start) :]
        return reading
