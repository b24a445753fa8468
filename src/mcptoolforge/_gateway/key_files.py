"""Takes the lines of key files out of the diffs in a result, since reading such a file asks."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}m")
# The lines of a header that name a file. The line `index` is not among them: it has the ids by
# which git would give the whole file.
_NAMES_A_FILE = ("diff --", "--- ", "+++ ", "rename ", "copy ", "Binary files ")


class KeyFiles(NamedTuple):
    # Patterns for the end of a path. One that begins with `!` names what holds no keys.
    patterns: Sequence[str]
    # Gives a fingerprint, so that a yes to a preview is bound to the withheld lines too.
    mask: Callable[[str], str]

    def withheld_from(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self.withheld_from(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self.withheld_from(item) for item in data]
        if not isinstance(data, str):
            return data
        before, *files = _by_file(data)
        return "\n".join(itertools.chain(before, *map(self._shown, files)))

    def _shown(self, lines: list[str]) -> list[str]:
        plain = (_COLOUR.sub("", line) for line in lines)
        header = itertools.takewhile(lambda line: not line.startswith("@@"), plain)
        naming = [line for line in header if line.startswith(_NAMES_A_FILE)]
        if not any(self._holds_keys(word.strip('"')) for line in naming for word in line.split()):
            return lines
        fingerprint = self.mask("\n".join(lines))
        note = (
            f"The changes are withheld as {fingerprint}, since a file with such a name usually "
            "holds keys or passwords. To see it, read the file by its name, which asks the user."
        )
        return [*naming, note]

    def _holds_keys(self, path: str) -> bool:
        path = f"/{path.lower()}"
        matching = [e for e in self.patterns if fnmatchcase(path, f"*/{e.lstrip('!').lower()}")]
        return bool(matching) and not any(each.startswith("!") for each in matching)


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
