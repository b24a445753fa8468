"""Takes keys out of the files and diffs that a result quotes, since reading a key needs a yes.

In a diff, a file whose name says that it holds keys is withheld whole. In any other file only the
key itself is withheld. Otherwise someone could plant a key in a file to hide the rest of it from
the person who reads it.
"""

import base64
import functools
import itertools
import re
import string
from collections.abc import Callable, Iterator
from typing import Any

from mcptoolforge._rules.profiles import Quoting
from mcptoolforge._secrets.key_files import is_key_file
from mcptoolforge._secrets.masking import WITHHELD_PATTERN, as_withheld
from mcptoolforge._secrets.private_keys import PRIVATE_KEY_HEADER, START_OF_LINE
from mcptoolforge._secrets.quotes import Quote, replace_quotes
from mcptoolforge._secrets.shapes import SecretKind, find_keys_in

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}m")
# The lines of a header that name a file. The line `index` is not among them: it has the ids by
# which git would give the whole file.
_NAMES_A_FILE = ("diff --", "--- ", "+++ ", "rename ", "copy ", "Binary files ")

# The end of a file, or a hunk of a diff, has the lines of a private key without their header.
# OpenSSH writes 70 characters on a line, and other programs 64. Hexadecimal digests do not count.
# In source code, each line may be in a comment, or be a string that a statement adds to the others.
_STATEMENT = r"[\w.$]{1,40}+(?:\(| [+.]?= | << | )"
_MARGIN = rf"[-+]?[ \t]{{0,40}}+(?:(?:#|//|\*|;|>|\+)[ \t]{{1,8}}+)?(?:(?:{_STATEMENT})?b?[\"'])?"
_END_OF_STRING = r"[\"'][ +,.);\\]{0,3}+(?:>> ?[\w./$~-]{1,80}+)?"
_BREAK = rf"(?:(?:\\r)?\\n(?:{_END_OF_STRING}\r?\n)?|(?:{_END_OF_STRING})?\r?\n){_MARGIN}"
_END_OF_LINE = r"(?![^\r\n\\\"'])"
_FULL_LINE = (
    r"(?=[^A-Z]{0,63}[A-Z])(?=[^a-z]{0,63}[a-z])[A-Za-z0-9+/]{62}(?:[A-Za-z0-9+/]{6})?"
    rf"[A-Za-z0-9+/=]{{2}}{_END_OF_LINE}"
)
# If the text is cut off before the footer, a last line differs from a word by its padding, or by
# capitals or digits among its small letters.
_MIXED = r"(?=[A-Z0-9+/]{0,68}+[a-z])(?=.[a-z+/]{0,68}+[A-Z0-9])"
_LAST_LINE = (
    rf"(?:[A-Za-z0-9+/=]{{1,70}}+(?={_BREAK}-{{4,5}}END)"
    rf"|(?:[A-Za-z0-9+/]{{2,69}}+={{1,2}}+|{_MIXED}[A-Za-z0-9+/]{{2,69}}+){_END_OF_LINE})"
)
_BASE64_LINES = re.compile(
    rf"(?:^{_MARGIN}|{_BREAK})"
    rf"({_FULL_LINE}(?:{_BREAK}{_FULL_LINE})*+(?:{_BREAK}(?P<last>{_LAST_LINE}))?)"
)
_ONE_LINE = re.compile(rf"(?:{START_OF_LINE}|(?<=\n\+)){_FULL_LINE}")
_HEADER_BEFORE = re.compile(rf"-----BEGIN [A-Z0-9 ]+-----(?:{_BREAK})*+$")
# A shorter line may come before the footer, and so may PGP's checksum. SSH2 puts spaces between
# the dashes and the label, and XML has a tag in place of a footer.
_FOOTER_AFTER = re.compile(
    rf"(?:{_BREAK}[A-Za-z0-9+/=]{{1,70}}+){{0,2}}"
    rf"(?:{_BREAK}-{{4,5}} ?END [A-Z0-9 ]+----|(?:{_BREAK})?</(?:\w+:)?X509Certificate>)"
)
# Documentation writes these in the place of a token. A random token does not have them by chance.
_PLACEHOLDER = re.compile(r"(?:x{12}|0{12}|example)$|(?:^|[-_])your[-_]", re.IGNORECASE)
# A whole key file in base64, as Kubernetes keeps it. This is how `-----BEGIN` is spelled there.
_ENCODED_FILE = re.compile(r"(LS0tLS1CRUdJTi[A-Za-z0-9+/]{50})[A-Za-z0-9+/]*+={0,2}")

_BASE64 = string.ascii_letters + string.digits + "+/"
# These are tables for `bytes.translate`. They give 1 for a character of their kind, and else 0.
_BASE64_AS_ONES = bytes(chr(code) in _BASE64 for code in range(256))
_WORDS_AS_ONES = bytes(chr(code) in _BASE64 + "_-.:%\\" for code in range(256))
_LONG_WORD = re.compile(b"\1" * 16 + b"+")


def without_keys(result: Any, quoting: Quoting, mask: Callable[[str], str]) -> Any:
    """Mask the keys in a result.

    `mask` gives a fingerprint of each key, so that a yes to a preview also covers what is withheld.
    """

    @functools.cache  # A result often has the same text twice: as content, and as structured data.
    def of_text(text: str) -> str:
        if quoting is Quoting.DIFFS:
            before, *files = _by_file(text)
            shown = (_unless_key_file(lines, mask) for lines in files)
            text = "\n".join(itertools.chain(before, *shown))
        return _with_keys_masked(text, mask)

    def of_data(data: Any) -> Any:
        if isinstance(data, list):
            return [of_data(item) for item in data]
        if not isinstance(data, dict):
            return of_text(data) if isinstance(data, str) else data
        encoded = ("data", "blob") if "mimeType" in data or "uri" in data else ()
        return {
            key: _in_base64(item, of_text) if key in encoded else of_data(item)
            for key, item in data.items()
        }

    return of_data(result)


def has_withheld_key(arguments: object) -> bool:
    return bool(WITHHELD_PATTERN.search(repr(arguments)))


def _in_base64(encoded: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to a text in base64, since a tool for images can also read text files.

    A real image has a zero byte near its start, and is left alone.
    """
    try:
        if b"\0" in base64.b64decode(encoded[:400]):
            return encoded
        text = base64.b64decode(encoded).decode("latin-1")
    except (ValueError, TypeError, KeyError):
        return encoded
    changed = change(text)
    return encoded if changed == text else base64.b64encode(changed.encode("latin-1")).decode()


def _unless_key_file(lines: list[str], mask: Callable[[str], str]) -> list[str]:
    plain = (_COLOUR.sub("", line) for line in lines)
    header = itertools.takewhile(lambda line: not line.startswith("@@"), plain)
    naming = [line for line in header if line.startswith(_NAMES_A_FILE)]
    if not any(is_key_file(word.strip('"')) for line in naming for word in line.split()):
        return lines
    fingerprint = mask("\n".join(lines))
    note = (
        f"The changes are withheld as {fingerprint}, since a file with such a name usually "
        "holds keys or passwords. To see it, read the file by its name, which asks the user."
    )
    return [*naming, note]


def _with_keys_masked(text: str, mask: Callable[[str], str]) -> str:
    """A diff that has a key loses its colours, since their codes stand between the key's lines."""
    plain = _COLOUR.sub("", text)
    if not _may_have_a_key(plain):
        return text
    places = [
        (start, end)
        for start, end, kind in find_keys_in(plain)
        if kind is SecretKind.PRIVATE_KEY or not _PLACEHOLDER.search(plain[start:end])
    ]
    # A key that has a shape keeps those masks, so that it looks the same here as in an argument.
    edges = {edge for place in places for edge in place}
    places += [each for each in _private_keys_without_header(plain) if not edges.issuperset(each)]
    keys = [Quote(a, b, as_withheld(mask(plain[a:b]))) for a, b in places]
    return replace_quotes(plain, keys) if keys else text


def _may_have_a_key(text: str) -> bool:
    """A quick test that searches only the long words, since every key is a long word."""
    data = text.encode(errors="replace")
    words = _LONG_WORD.finditer(data.translate(_WORDS_AS_ONES))
    long_words = b"\n".join([data[word.start() : word.end()] for word in words])
    has_base64 = b"\1" * 40 in long_words.translate(_BASE64_AS_ONES)
    has_label = "Bearer " in text or "PRIVATE KEY" in text
    return has_base64 or has_label or bool(find_keys_in(long_words.decode()))


def _private_keys_without_header(text: str) -> Iterator[tuple[int, int]]:
    """Lines of base64 count as a key, unless a label says that they are a certificate or such."""
    for match in _BASE64_LINES.finditer(text):
        start, end = match.span(1)
        header = _HEADER_BEFORE.search(text, max(start - 200, 0), start)
        label = header or _FOOTER_AFTER.match(text, end)
        if "PRIVATE" in label[0] if label else _may_be_random(match[1]):
            yield from _without_code(match)
    for match in _ENCODED_FILE.finditer(text):
        if PRIVATE_KEY_HEADER.match(base64.b64decode(match[1]).decode("latin-1")):
            yield match.span()


def _without_code(lines: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Strings are masked one by one, so that the statements between them stay visible."""
    if not any(quote in lines[1] for quote in "\"'"):
        yield lines.span(1)
        return
    yield from (line.span() for line in _ONE_LINE.finditer(lines.string, *lines.span(1)))
    if lines["last"]:
        yield lines.span("last")


def _may_be_random(lines: str) -> bool:
    """Three lines of a key always have digits, and lines of a genome or a protein have none."""
    return len(lines) > 2 * 64 and any(digit in lines for digit in string.digits)


def _by_file(text: str) -> Iterator[list[str]]:
    """The lines before the first file, and then those of each file.

    Every line of a hunk begins with a sign or a space, so a file's text cannot pass for a header.
    """
    lines: list[str] = []
    for line in text.split("\n"):
        follows_a_gap = bool(lines) and not lines[-1]
        if _COLOUR.sub("", line).startswith("diff --") or (follows_a_gap and line[:4] == "--- "):
            yield lines
            lines = []
        lines.append(line)
    yield lines
