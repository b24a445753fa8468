"""Fuzz the wording of questions: `python fuzz/questions.py -max_total_time=120`, with atheris.

A host that renders Markdown makes no link, tag or emphasis of what a caller wrote, in the default
question, in a template, or in the part that fits a dialog.
"""

import sys

import atheris
from markdown_it import MarkdownIt
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._writes.wording"]):
    from mcptoolforge._rules.meaning.arguments import ArgumentKind
    from mcptoolforge._secrets.masking import Masker
    from mcptoolforge._writes.wording.authored import from_template
    from mcptoolforge._writes.wording.bounded import excerpt_of
    from mcptoolforge._writes.wording.default import Heading, by_default
    from mcptoolforge._writes.wording.question import shown_of, summary_of

PIECES = [
    *'a *_~`[]()<>!&:\\"\n\r\t#-|\u202e\u05d0',
    *("```", "**", "](", "<b>", "&amp;", "http://a.example", "<U+000A>", "x" * 130, "\n" * 30),
]
MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
PLAIN = {"paragraph_open", "paragraph_close", "inline", "fence", "text", "softbreak", "code_inline"}


def check(question):
    blocks = MARKDOWN.parse(question)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    assert {token.type for token in tokens} <= PLAIN, question


def try_bytes(data):
    first, second, name = (
        spelled(PIECES, each[:12]) for each in (*data.split(b"\0"), b"", b"")[:3]
    )
    values = {"first": first, "second": second}
    check(from_template("Send {first} to {second}?", values, values, Masker()))
    arguments = {**values, name: [first], "command": second, "old_text": first, "new_text": second}
    for heading in (Heading("run", name, "shop"), Heading("run", None, "shop", "Send {first}?")):
        question = by_default(heading, arguments, {("command",): ArgumentKind.COMMAND})
        assert "\n" not in summary_of(question)
        check(shown_of(question))
        if excerpt := excerpt_of(shown_of(question)):
            check(excerpt.with_note(None))


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
