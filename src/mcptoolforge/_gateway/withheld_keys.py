"""Takes keys out of the diffs in a result, since reading a file of keys needs a yes.

A file whose name says that it holds keys is withheld whole. In any other file only the key itself
is masked, or a key that was planted there could hide the rest from the person who reads the diff.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from mcptoolforge._secrets.key_files import is_key_file
from mcptoolforge._secrets.quotes import Quote, replace_quotes
from mcptoolforge._secrets.shapes import SecretKind, find_shapes

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}m")
# The lines of a header that name a file. The line `index` is not among them: it has the ids by
# which git would give the whole file.
_NAMES_A_FILE = ("diff --", "--- ", "+++ ", "rename ", "copy ", "Binary files ")


def without_keys(data: Any, mask: Callable[[str], str]) -> Any:
    """`mask` gives a fingerprint, so that a yes to a preview is bound to what is withheld too."""
    if isinstance(data, dict):
        return {key: without_keys(item, mask) for key, item in data.items()}
    if isinstance(data, list):
        return [without_keys(item, mask) for item in data]
    if not isinstance(data, str):
        return data
    before, *files = _by_file(data)
    shown = (_unless_key_file(lines, mask) for lines in files)
    return _with_keys_masked("\n".join(itertools.chain(before, *shown)), mask)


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
    keys = [
        Quote(start, end, mask(plain[start:end]))
        for start, end, kind in find_shapes(plain)
        if kind in (SecretKind.KEY, SecretKind.PRIVATE_KEY)
    ]
    return replace_quotes(plain, keys) if keys else text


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
