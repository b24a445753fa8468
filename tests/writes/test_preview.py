"""A question with a table or a diff, as a host gets it."""

import difflib
import itertools
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pydantic import SecretStr

from mcptoolforge import ConfigurationError, MCPServer, Preview, ToolValidationError
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._writes.wording import authored
from mcptoolforge._writes.wording.question import preview_of
from mcptoolforge.testing import MCPTestClient

PIECES = ["a", " ", "|", '"', "\\", "\n", "\\n", "<U+000A>", "`", "```", "*", "](", "]\\(", "-"]
awkward = st.lists(st.sampled_from([*PIECES, "<b>", "~~~", "\r", "\u202e"])).map("".join)


def asked(confirm, **arguments):
    server = MCPServer()

    @server.write(confirm=confirm)
    def act(text: str = "", password: SecretStr | None = None):
        pass

    client = MCPTestClient(server, answers="accept")
    client.call_tool("act", arguments)
    return client.asked[0].message


def text_of(preview):
    return authored.from_preview(preview, {}, Masker())


def test_a_table_is_aligned_and_keeps_every_digit():
    rows = [{"to": "ann", "amount": Decimal("5.10")}, {"to": "a | b", "tags": ["x"]}]
    assert asked(lambda: Preview("Pay these?", table=iter(rows))).splitlines() == [
        "Pay these?",
        "",
        "```text",
        "| to      | amount | tags  |",
        "| ------- | ------ | ----- |",
        "| ann     | 5.10   |       |",
        '| "a | b" |        | ["x"] |',
        "```",
    ]


def test_a_diff_keeps_its_lines_and_shows_hidden_characters():
    diff = '-\tprint("a\\n")\n+\x1b[2J\u202e\r\n'
    assert asked(lambda: Preview("Apply?", diff=diff)) == (
        'Apply?\n\n```diff\n-\tprint("a\\n")\n+<U+001B>[2J<U+202E><U+000D>\n```'
    )


def test_an_argument_adds_no_line_to_the_question():
    def confirm(text):
        return Preview(f"Post {text}?", table=[])

    assert asked(confirm, text="a\nb").startswith("Post a\\<U+000A>b?\n")
    assert asked(lambda: Preview("One\nTwo?", table=[])).startswith("One\nTwo?\n")


@pytest.mark.parametrize("secret", ["hunter2", 'hun"ter2', "BEGIN\nhunter2\nEND"])
def test_secrets_are_redacted(secret):
    def confirm(password):
        value = password.get_secret_value()
        diff = "\n".join(difflib.unified_diff([], f"key = {value}".split("\n")))
        row = {"other": SecretStr("ter2"), "revealed": value, "nested": {"a": [value]}}
        return Preview(f"Use {value}?", table=[row], diff=diff)

    text = asked(confirm, password=secret)
    assert "ter2" not in text
    assert "+key = [secret " in text


def test_a_yes_does_not_cover_a_changed_cell():
    server, price, paid = MCPServer(), [5], []

    @server.write(confirm=lambda: Preview("Pay?", table=[{"amount": price[0]}]))
    def pay():
        paid.append(price[0])

    def answer(question):
        price[0] = 500
        return "accept"

    client = MCPTestClient(server, answers=answer)
    client.call_tool("pay")
    assert ["500" in each.message for each in client.asked] == [False, True]
    assert paid == [500]


@settings(deadline=None)
@given(awkward, awkward, awkward, awkward)
def test_markdown_renders_nothing_that_a_caller_wrote(question, column, cell, diff):
    text = text_of(Preview([f"Do {question}?"], table=[{column: cell}], diff=diff))
    drawn = preview_of(text)
    _, inline, _, table, patch = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    assert {each.type for each in inline.children} == {"text"}
    assert (table.type, table.content.count("\n")) == ("fence", 3)
    assert (patch.type, patch.content) == ("fence", drawn["diff"] + "\n")


def test_different_previews_have_different_texts():
    texts = {"".join(each) for each in itertools.product(["", *PIECES], repeat=3)}
    pairs = list(itertools.product(["", *PIECES], repeat=2))
    previews = [
        *(Preview([f"{text}?"], diff="") for text in texts),
        *(Preview("Do?", diff=text + "\n") for text in texts),
        *(Preview("Do?", table=[{"only": text}]) for text in texts),
        *(Preview("Do?", table=[{"x": a, "y": b}]) for a, b in pairs),
        *(Preview("Do?", table=[{a: 1}, {a: b}]) for a, b in pairs),
        *(Preview("Do?", table=[{}] * count) for count in range(3)),
    ]
    assert len(set(map(text_of, previews))) == len(previews)


def test_a_page_gets_the_cells_without_the_escapes_for_hosts():
    text = text_of(Preview("Pay `a`?", table=[{"to": "a | b", "n": None}], diff="+a\n"))
    assert preview_of(text) == {
        "question": "Pay `a`?",
        "columns": ["to", "n"],
        "rows": [["a | b", "null"]],
        "diff": "+a",
    }
    assert preview_of("Pay?") is None


@pytest.mark.parametrize("large", [{"diff": "+a\n" * 40_000}, {"table": [{"a": "b" * 99}] * 1000}])
def test_a_preview_that_is_too_long_is_refused(large):
    with pytest.raises(ToolValidationError, match="100,000 characters"):
        asked(lambda: Preview("Do?", **large))


@pytest.mark.parametrize(
    ("question", "options", "problem"),
    [
        (" ", {"diff": "+a"}, "needs a question"),
        (None, {"diff": "+a"}, "needs a question"),
        ("Do?", {}, "table= or diff="),
        ("Do?", {"diff": ["+a"]}, "one string"),
        ("Do?", {"table": {"a": 1}}, "a dict for each row"),
        ("Do?", {"table": [[1, 2]]}, "a dict for each row"),
    ],
)
def test_misuse_names_the_remedy(question, options, problem):
    with pytest.raises(ConfigurationError, match=problem):
        Preview(question, **options)
