"""Fuzz URI templates: `python fuzz/uri_templates.py -max_total_time=120`, with atheris installed.

A template is either refused, or matches the URIs that a backtracking regular expression does.
"""

import re
import sys
from urllib.parse import quote, unquote

import atheris

with atheris.instrument_imports(include=["mcptoolforge._catalog.uri_templates"]):
    from mcptoolforge._catalog.uri_templates import UriTemplate
    from mcptoolforge._signatures.callables import UnservableError

# One byte stands for a whole token, or the fuzzer would seldom make a template that is taken.
TEXT = [*"ab/-.?#&=:%é", "x:", "//", "q=", "r=", "%2F", "%25", "%ff", "%C3%A9"]
PIECES = [*TEXT, *"{}", "{a}", "{b}", "{c}", "{+p}", "{p*}", "{+w}", "{?q}", "{?q,r}"]
VARIABLE = re.compile(r"\{([+?]?)([\w,]+)\}")


def pattern(template):
    def group(found):
        return {"": "[^/?#]+", "+": "[^?]+" if template.optional else ".+", "?": r"(\?.*)?"}[found]

    parts = VARIABLE.split(template.text)
    literals, marks = parts[::3], [*map(group, parts[1::3]), ""]
    return "".join(re.escape(text) + mark for text, mark in zip(literals, marks, strict=True))


def expanded(template, values):
    def written(found):
        if found[1] != "?":
            return quote(values[found[2]], safe="/" if found[1] else "")
        pairs = [f"{n}={quote(values[n], safe='')}" for n in template.optional if n in values]
        return "?" + "&".join(pairs) if pairs else ""

    return VARIABLE.sub(written, template.text)


def try_pair(text, uri):
    try:
        template = UriTemplate(text)
    except UnservableError:
        return
    values = template.match(uri)
    fits = re.fullmatch(pattern(template), uri, re.DOTALL | (re.I if "%" in text else 0))
    if values is None:
        # An escape is refused if it is not UTF-8, or if a literal would cut it in two.
        assert not fits or "%" in uri, (text, uri)
    else:
        assert fits, (text, uri, values)
        assert all(values[name] for name in template.required), (text, uri, values)
        if "%" not in text and not template.optional:
            assert unquote(expanded(template, values)) == unquote(uri), (text, uri, values)
    own = expanded(template, dict.fromkeys(template.names, "v"))
    assert "%" in text or template.match(own) is not None, (text, own)


def try_bytes(data):
    head, _, tail = data[:48].partition(b"\xff")
    text = "x:" + "".join(PIECES[byte % len(PIECES)] for byte in head)
    try_pair(text, "x:" + "".join(TEXT[byte % len(TEXT)] for byte in tail))
    try_pair(head.decode(errors="replace"), tail.decode(errors="replace"))


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
