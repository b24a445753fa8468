"""Finds the secrets that their form gives away: keys, private keys, passwords in URLs and cards.

A caller may imitate a shape in order to hide something from the person who decides. So a shape
matches only characters with which no other command, statement or address can begin.

Every pattern must take time in proportion to the text. Each repetition is therefore bounded, or is
possessive and cannot begin again inside the text that it has just read.
"""

import enum
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mcptoolforge._secrets.private_keys import find_private_keys


class SecretKind(enum.Enum):
    """The values are words for a message."""

    KEY = "a key or token"
    PRIVATE_KEY = "a private key"
    PASSWORD = "a password"
    CARD = "a card number"


class SecretSpan(NamedTuple):
    start: int
    end: int
    kind: SecretKind


# One character of a password that means nothing to a shell or to SQL. `$$` and `$1` are taken too,
# since they cannot name a variable that the caller has set.
HARMLESS = r"(?:[\w.~%!*+=^@:-]|\$[$0-9])"

# How each kind of key begins, and how it goes on.
_PROVIDER_KEYS = {
    "AKIA|ASIA": r"[A-Z0-9]{16}(?!\w)",  # AWS
    "gh[pousr]_": r"[A-Za-z0-9]{30,}+",  # GitHub
    "github_pat_": r"\w{40,}+",
    "gl(?:pat|dt|rt|ptt|cbt|oas)-": r"[\w-]{20,}+",  # GitLab
    "xox[abeprs]-|xapp-": r"[0-9][A-Za-z0-9-]{10,}+",  # Slack
    "sk_live_|sk_test_|rk_live_|rk_test_": r"[A-Za-z0-9]{16,}+",  # Stripe
    "whsec_": r"[A-Za-z0-9+/]{24,}+={0,2}",
    # OpenAI, Anthropic and others. The look-ahead leaves names such as sk-learn-pipeline alone.
    "sk-": r"(?=[\w-]{0,60}?[A-Za-z0-9]{16})[\w-]{20,}+",
    "AIza": r"[\w-]{35,}+",  # Google
    r"ya29\.|GOCSPX-": r"[\w-]{20,}+",
    "npm_|hf_|gsk_": r"[A-Za-z0-9]{30,}+",  # npm, Hugging Face, Groq
    "pypi-Ag": r"[\w-]{50,}+",
    r"SG\.": r"[\w-]{22}\.[\w-]{43}",  # SendGrid
    "shp(?:at|ca|pa|ss)_": r"[0-9a-f]{32}",  # Shopify
    "do[opr]_v1_": r"[0-9a-f]{64}",  # DigitalOcean
    r"hvs\.": r"[\w-]{24,}+",  # Vault
    "lin_api_|ntn_": r"[A-Za-z0-9]{40,}+",  # Linear, Notion
    "AGE-SECRET-KEY-1": r"[A-Z0-9]{58}",
    "eyJ": r"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*+",  # A JSON Web Token
}
# This search is several times quicker than one for whole keys.
_START_OF_KEY = re.compile("|".join(_PROVIDER_KEYS))
# A key begins a word, or follows an escape such as `\n` or `%20`, or the minus sign of a diff.
_PROVIDER_KEY = re.compile(
    r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=^-)|(?<=\n-))(?:"
    + "|".join(f"(?:{start}){rest}" for start, rest in _PROVIDER_KEYS.items())
    + ")",
    re.ASCII,
)
_WEBHOOK = re.compile(
    r"https://(?:hooks\.slack\.com/services/\w{1,20}/\w{1,20}/"
    r"|discord(?:app)?\.com/api/webhooks/[0-9]{1,24}/"
    r"|api\.telegram\.org/bot[0-9]{1,16}:)([\w-]{20,}+)",
    re.ASCII,
)
_BEARER = re.compile(r"Bearer ((?=[\w.~+-]{0,40}[0-9])[\w.~+/-]{16,}+=*+)", re.ASCII)

_USER = r"[\w.~%+@-]{0,200}+"
_URL_PASSWORD = re.compile(rf"://{_USER}:(?P<password>{HARMLESS}{{1,500}})@")
# People also leave `#` unescaped in a password, and `/` in that of a database. After a port or an
# `@`, such a sign ends the host, so a mask over it would make another host seem the target.
_DATABASE = r"\b(?:postgres|postgresql|mysql|mariadb|mssql|mongodb|rediss?|amqps?)(?:\+\w{1,20})?"
_LIKE_A_PORT = r"[-+0-9_]*+[#/]"
_WITH_SIGNS = rf"(?P<password>(?:(?!@){HARMLESS}|#|(?(database)/|#)){{1,500}}+)@"
_URL_PASSWORD_WITH_SIGNS = re.compile(
    rf"(?P<database>{_DATABASE})?://[\w.~%+-]{{0,200}}+:(?!{_LIKE_A_PORT}){_WITH_SIGNS}"
)
# After a name with a dot, a port and one sign before the `@` are no password. They only make
# another host seem the target.
_HOST_AND_PORT = rf"[\w~%+-]{{0,200}}+\.[\w.~%+-]{{0,200}}+:{_LIKE_A_PORT}@"
_URL_PASSWORD_LIKE_A_PORT = re.compile(
    rf"(?P<database>{_DATABASE})?://(?!{_HOST_AND_PORT})"
    rf"[\w.~%+-]{{0,200}}+:(?={_LIKE_A_PORT}){_WITH_SIGNS}"
)
# Outside a database's URL, a slash after a port, or after a placeholder for one, begins a path. In
# git's URLs the path may follow the colon at once.
_URL_PASSWORD_WITH_SLASH = re.compile(
    rf"(?<!ssh)(?<!git)://[\w.~%+-]{{0,200}}+:(?!{_LIKE_A_PORT}|\w{{0,20}}(?i:port)/)"
    rf"(?P<password>(?:(?!@){HARMLESS}|[#/]){{1,500}}+)@"
)
_ANY_URL_PASSWORD = re.compile(rf"://{_USER}:(?P<password>[^\s/?\"]{{1,500}})@")
_CURL_PASSWORD = re.compile(
    rf"curl [^\n;|&]{{0,200}}?(?:-u|--user)[ =]['\"]?{_USER}:(?P<password>(?:{HARMLESS}|#)++)"
)

# Digits that continue a word, a decimal number, an id with hyphens or an IBAN are not a card.
_CARD = re.compile(
    r"[2-6](?:(?<!\w[2-6])|(?<=\\[nrt][2-6]))(?<![0-9]\.[2-6])(?<!\w-[2-6])[0-9]{3}"
    r"(?:[0-9]{10,12}|(?<![0-9]{4} [0-9]{4})([ -])"
    r"(?:[0-9]{4}\1[0-9]{4}\1[0-9]{4}|[0-9]{6}\1[0-9]{4,5}))"
    r"(?!\w|\.[0-9]|-\w)",
    re.ASCII,
)
# Every shape contains a match of this pattern. Most arguments have none, and so cost only one
# search.
_SIGN_OF_A_SHAPE = re.compile(
    _START_OF_KEY.pattern + "|://|Bearer |curl |PRIVATE KEY|[2-6][0-9]{3}[ -]?[0-9]{4}"
)
# The first digits and the lengths of the large card networks.
_ISSUED = re.compile(
    r"(?:4[0-9]|5[1-5]|2[2-7]|6[0245]|35)[0-9]{14}|3[47][0-9]{13}|3[0689][0-9]{12}"
)
_OTHER_NUMBER = re.compile(
    r"(?:order|invoice|tracking|account|amount|total|price|ref|reference|(?<![a-z])ids?|(?-i:Id))s?"
    r"[\W_]{0,2}(?:number|no)?\W{0,6}$",
    re.IGNORECASE,
)


def find_shapes(text: str, *, is_output: bool = False) -> list[SecretSpan]:
    """Where `text` has the shape of a secret, in order.

    Nothing that is output will run, so with `is_output` a URL's password may hold any character.
    """
    if not _SIGN_OF_A_SHAPE.search(text):
        return []
    found = [*find_keys_in(text), *_cards(text)]
    found += _passwords(_CURL_PASSWORD, text)
    if "@" in text:
        found += [*_passwords(_URL_PASSWORD, text), *_passwords(_URL_PASSWORD_WITH_SIGNS, text)]
    if is_output:
        found += [*whole_url_passwords(text), *passwords_like_ports(text)]
    return merged(found)


def find_keys_in(text: str) -> list[SecretSpan]:
    """The keys, tokens and private keys in `text`. They are in no order, and may overlap."""
    found = list(_provider_keys(text))
    for pattern in (_WEBHOOK, _BEARER):
        found += [SecretSpan(*match.span(1), SecretKind.KEY) for match in pattern.finditer(text)]
    return found + [SecretSpan(*e, SecretKind.PRIVATE_KEY) for e in find_private_keys(text)]


def whole_url_passwords(text: str) -> list[SecretSpan]:
    return _passwords(_ANY_URL_PASSWORD, text)


def passwords_like_ports(text: str) -> list[SecretSpan]:
    """The person who decides must see these, since each could also be a port and a path."""
    patterns = (_URL_PASSWORD_LIKE_A_PORT, _URL_PASSWORD_WITH_SLASH) if "@" in text else ()
    return [span for pattern in patterns for span in _passwords(pattern, text)]


def _passwords(pattern: re.Pattern[str], text: str) -> list[SecretSpan]:
    return [SecretSpan(*e.span("password"), SecretKind.PASSWORD) for e in pattern.finditer(text)]


def _provider_keys(text: str) -> Iterator[SecretSpan]:
    position = 0
    while start := _START_OF_KEY.search(text, position):
        key = _PROVIDER_KEY.match(text, start.start())
        position = (key or start).end()
        if key:
            yield SecretSpan(*key.span(), SecretKind.KEY)


def _cards(text: str) -> Iterator[SecretSpan]:
    for match in _CARD.finditer(text):
        start, end = match.span()
        if is_card(match[0]) and not names_another_number(text[max(start - 30, 0) : start]):
            yield SecretSpan(start, end, SecretKind.CARD)


def is_card(text: str) -> bool:
    digits = text.replace(" ", "").replace("-", "")
    if not _ISSUED.fullmatch(digits):
        return False
    doubled = digits[-2::-2].translate(str.maketrans("0123456789", "0246813579"))
    return sum(map(int, digits[-1::-2] + doubled)) % 10 == 0  # This is Luhn's check.


def names_another_number(label: str) -> bool:
    """Whether a number after `label` is no card. One number in ten passes a card's check."""
    return bool(_OTHER_NUMBER.search(label[-30:]))


def merged(spans: Iterable[SecretSpan]) -> list[SecretSpan]:
    """The spans in order, with those that overlap made into one."""
    result: list[SecretSpan] = []
    for span in sorted(spans, key=lambda each: each.start):
        if not result or span.start >= result[-1].end:
            result.append(span)
        elif span.end > result[-1].end:
            result[-1] = result[-1]._replace(end=span.end)
    return result
