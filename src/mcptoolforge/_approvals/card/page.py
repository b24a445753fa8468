"""The confirmation card as one HTML document, since a host loads nothing else for an app."""

import re
from functools import cache

from mcptoolforge._approvals.config import STATIC

_STYLES = ("base.css", "request.css", "card.css")
# Each module comes after those that it imports. They share one scope, so no two may define the same
# name.
_MODULES = ("dom.js", "text.js", "preview.js", "answer.js", "request.js", "card.js")
_IMPORT_OR_EXPORT = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)


@cache
def card_html() -> str:
    script = _IMPORT_OR_EXPORT.sub("", _joined(_MODULES))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Confirmation</title>
<style>
{_joined(_STYLES)}</style>
</head>
<body>
<main id="card"></main>
<script type="module">
{script}</script>
</body>
</html>
"""


def _joined(names: tuple[str, ...]) -> str:
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)
