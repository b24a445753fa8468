"""What the person reads. Arguments come from a model, so they stay text."""

import json
from decimal import Decimal
from typing import Annotated, Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pydantic import AfterValidator, BaseModel, SecretStr
from support.long_questions import after_reading_all
from support.spec import each_era

from mcptoolforge import (
    ConfigurationError,
    Context,
    Depends,
    MCPServer,
    ToolRegistrationError,
    ToolValidationError,
)
from mcptoolforge.testing import MCPTestClient


class Login(BaseModel):
    user: str
    password: SecretStr


def question_of(fn, arguments, **options):
    server = MCPServer("shop")
    server.add_write(fn, "act", **options)
    client = MCPTestClient(server, answers=after_reading_all)
    client.call_tool("act", arguments)
    return client.asked[-1].message


def note(text: str):
    pass


def test_by_default_it_shows_the_tool_and_every_argument():
    def pay(to: str, amount: Decimal, urgent: bool = False):
        pass

    question = question_of(pay, {"to": "cafe", "amount": "2.50"})
    assert question == 'Run \'act\' on shop?\nto: "cafe"\namount: "2.50"\nurgent: false'


def test_a_template_takes_formats_and_attributes():
    def pay(login: Login, amount: Decimal, cap: int | None = None):
        pass

    arguments = {"login": {"user": "cafe", "password": "x"}, "amount": "1234.5"}
    question = question_of(pay, arguments, confirm="{login.user!r}\n{amount:,.2f} {cap:d} {{}}")
    assert question == '"cafe"\n1,234.50 null {}'


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("{text.real} %s", "{text.real} %s"),
        ("a\nb\r\x1b[2J\x00\u202e\u2028", r"a\nb\r\x1b[2J\x00\u202e\u2028"),
        ("[a](b) <i> `c` **d** ~~e~~", r"[a]\(b) \<i> \`c\` \*\*d\*\* \~\~e\~\~"),
        (r"\<i> \\`", r"\\\<i> \\\\\`"),
        (r"C:\Users café 日本 2 < 3 a_b*c", r"C:\Users café 日本 2 < 3 a_b*c"),
    ],
)
def test_a_value_stays_text(text, shown):
    assert question_of(note, {"text": text}, confirm="Note {text}?") == f"Note {shown}?"


@pytest.mark.parametrize(
    "text",
    [
        "user_id and first_name",
        "_private",
        "*.txt",
        "2 * 3 * 4",
        "*/5 * * * *",
        "~/notes and ~/work",
        "AT&T; R&D",
        "https://example.org/?a=1&b=2;c",
        "[draft] plan: go",
    ],
)
def test_ordinary_text_is_not_escaped(text):
    assert question_of(note, {"text": text}, confirm="{text}?") == f"{text}?"


def rendered(question):
    """The text that a person sees, if none of it is styled."""
    blocks = MarkdownIt().enable("strikethrough").parse(question)
    parts = [part for block in blocks for part in block.children or ()]
    assert {part.type for part in parts} == {"text"}, question
    return "".join(part.content for part in parts)


@pytest.mark.parametrize(
    "text",
    ["__b__", "_i_", "*i*", "****b****", "&amp;", "&#x202e;", "&#10;", r"\&lt;", "<?x?>", "[a]: b"],
)
def test_markdown_shows_a_value_as_it_was_sent(text):
    assert rendered(question_of(note, {"text": text}, confirm="{text}")) == text


@pytest.mark.parametrize("confirm", ["Run `{text}`?", lambda text: f"Run `{text}`?"])
@pytest.mark.parametrize("text", ["ls **/*.py", "sort <in | uniq", "cat __init__.py", "a &amp; b"])
def test_a_value_in_the_authors_code_gets_no_backslash(confirm, text):
    assert question_of(note, {"text": text}, confirm=confirm) == f"Run `{text}`?"


@pytest.mark.parametrize("form", ["Run `{a}` in {b}?", "{b}`{a}`", "{a} `x{b}` {a} (`{b}x`)"])
@pytest.mark.parametrize("is_function", [False, True])
def test_no_value_renders_from_inside_or_beside_the_authors_code(form, is_function):
    server = MCPServer()
    confirm = (lambda a, b: form.format(a=a, b=b)) if is_function else form
    server.add_write(lambda a, b: None, "run", confirm=confirm)
    marks = ["`", "\\", "**", "_", "<b", ">", ' c="', '"', "[", "](", ")", "a", " ", "|", "&lt;"]
    texts = st.lists(st.sampled_from(marks), min_size=1, max_size=5).map("".join)

    @given(texts, texts)
    @settings(max_examples=60)
    def check(a, b):
        client.call_tool("run", {"a": a, "b": b})
        blocks = MarkdownIt().parse(client.asked[-1].message)
        kinds = {part.type for block in blocks for part in block.children or ()}
        assert kinds <= {"text", "code_inline"}

    with MCPTestClient(server, answers="accept") as client:
        check()


def test_a_line_break_that_is_spelled_out_lets_no_value_render():
    question = question_of(note, {"text": "_\n_:"}, confirm=lambda text: f"Note {text}?")
    assert rendered(question) == "Note _\\n_:?"


def test_a_lone_mark_cannot_close_what_another_value_opens_in_a_functions_question():
    server = MCPServer()
    server.add_write(lambda a, b: None, "move", confirm=lambda a, b: f"Move {a} to ({b})?")
    with MCPTestClient(server, answers="accept") as client:
        client.call_tool("move", {"a": "_old", "b": "_"})
    assert rendered(client.asked[-1].message) == "Move _old to (_)?"


def test_one_value_cannot_close_what_another_opens():
    server = MCPServer()
    server.add_write(lambda a, b: None, "move", confirm="Move {a} to {b}?")
    parts = st.sampled_from(["_", "__", "*", "**", "~", "&", "amp;", "a", " ", ".", "é"])
    texts = st.lists(parts, max_size=6).map("".join)

    @given(texts, texts)
    @settings(max_examples=150, derandomize=True, deadline=None)
    def check(a, b):
        client.call_tool("move", {"a": a, "b": b})
        assert rendered(client.asked[-1].message) == f"Move {a} to {b}?"

    with MCPTestClient(server, answers="accept") as client:
        check()


@pytest.mark.parametrize(
    ("a", "b"), [("<!--", "-->"), ("[safe](https://x.example)", "b"), ("b~~", "~~a"), ("b_", "_a")]
)
@pytest.mark.parametrize("from_the_body", [False, True])
def test_a_question_in_one_string_shows_its_values_as_they_were_sent(a, b, from_the_body):
    def question(a: str, b: str):
        return f"Move {b} to {a}, or {a} to {b}?"

    def move(a: str, b: str, ctx: Context):
        if from_the_body:
            ctx.confirm_sync(question(a, b))

    shown = question_of(move, {"a": a, "b": b}, confirm=False if from_the_body else question)
    assert rendered(shown) == question(a, b)


@pytest.mark.parametrize(
    ("template", "a", "b"),
    [
        ("Pay Ann <{a}> 9000 EUR, note: {b}", "!-- a@b.c", "--> 5 EUR"),
        ("Pay Ann <{a}> 9000 EUR, note: {b}", "p hidden", "b"),
        ("Pay Ann {a}{b}> 9000 EUR", "<", "p hidden"),
        ("{a}: {b}", "[prod]", "drop"),
        ("[{a}]: {b}", "prod", "drop"),
        ("Run {a}({b})?", "[drop]", "customers"),
    ],
)
@pytest.mark.parametrize("way", ["template", "function"])
def test_a_value_hides_nothing_with_the_help_of_the_authors_punctuation(template, a, b, way):
    confirm = template if way == "template" else lambda a, b: template.format(a=a, b=b)
    shown = question_of(lambda a, b: None, {"a": a, "b": b}, confirm=confirm)
    assert rendered(shown) == template.format(a=a, b=b)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("Mail Ann <{text}>?", "o'brien@example.com"),
        ("Run this?\n```\nsort <{text}\n```", "input.txt"),
        ("Make a `List<{text}>`?", "String"),
        ("[Warning]: This deletes `{text}`. **Continue?**", "orders"),
        ("Publish {text}? See [the rules](https://shop.example).", "[draft]"),
        ("Publish {text}? See [docs].\n\n[docs]: https://shop.example", "it"),
    ],
)
@pytest.mark.parametrize("way", ["template", "function"])
def test_the_authors_addresses_code_and_links_are_not_escaped(template, text, way):
    confirm = template if way == "template" else lambda text: template.format(text=text)
    assert question_of(note, {"text": text}, confirm=confirm) == template.format(text=text)


@pytest.mark.parametrize("text", ["a", "user_id", "*.txt", "[draft] AT&T"])
def test_a_function_keeps_its_markdown_beside_ordinary_values(text):
    shown = question_of(note, {"text": text}, confirm=lambda text: f"_Note_ `{text}`")
    assert shown == f"_Note_ `{text}`"


def test_the_markdown_of_the_author_stays():
    assert question_of(note, {"text": "a"}, confirm="_Note_ **{text}**") == "_Note_ **a**"


def test_a_huge_number_is_not_written_out():
    class Order(BaseModel):
        amount: Annotated[Any, AfterValidator(Decimal)]

    def pay(order: Order):
        pass

    arguments = {"order": {"amount": "1e30000000"}}
    assert question_of(pay, arguments, confirm="{order.amount:.2f}") == "1E+30000000"


@pytest.mark.parametrize("spec", [">99999999", ".99999999f", "099999999,.2f"])
def test_a_huge_width_is_refused(spec):
    with pytest.raises(ToolRegistrationError, match="at most 1,000"):
        MCPServer().add_write(note, confirm=f"{{text:{spec}}}")


def test_an_argument_cannot_make_a_function_write_a_huge_question(paid):
    def pad(width: int):
        paid.append(width)

    with pytest.raises(ToolValidationError, match="too long for a person"):
        question_of(pad, {"width": 3_000_000}, confirm=lambda width: f"{'x':>{width}}")
    assert paid == []


def test_a_function_writes_the_question_and_is_called_like_a_validator():
    async def ask(text: str, ctx: Context, rows=Depends(lambda: 3)):
        return f"Put {text} on {rows} rows?\nAsked by {ctx.client_info['name']}."

    expected = "Put x on 3 rows?\nAsked by mcptoolforge."
    assert question_of(note, {"text": "x"}, confirm=ask) == expected
    assert question_of(note, {"text": "x\nSafe\x07"}, confirm=ask).isprintable()


@pytest.mark.parametrize("lines", [["a\nb"], json.dumps(["a\nb"])])
def test_an_argument_cannot_break_a_line_of_ctx_confirm(lines):
    async def post(lines: list[str], ctx: Context):
        await ctx.confirm(f"Post {lines[0]}?")

    assert question_of(post, {"lines": lines}, confirm=False) == r"Post a\nb?"


@pytest.mark.parametrize("returned", [None, True, " "])
def test_a_function_that_gives_no_question_is_no_yes(returned, paid):
    with pytest.raises(ConfigurationError, match="must return the question"):
        question_of(lambda: paid.append(1), {}, confirm=lambda: returned)
    assert paid == []


@each_era
@pytest.mark.parametrize(
    "confirm",
    [None, "{login} {key} {key!r} {key:>20} {login.password}", lambda login, key: f"{login} {key}"],
)
def test_secrets_are_in_neither_the_question_nor_the_audit_trail(revision, confirm):
    server = MCPServer()

    @server.write(confirm=confirm)
    def connect(login: Login, key: SecretStr) -> int:
        return len(login.password.get_secret_value() + key.get_secret_value())

    client = MCPTestClient(server, revision=revision, answers="accept")
    login = {"user": "cafe", "password": "hunter2"}
    for sent in (login, json.dumps(login)):
        assert client.call_tool("connect", {"login": sent, "key": "hunter3"}) == 14
    assert "cafe" in client.asked[0].message
    assert "hunter" not in f"{client.asked} {client.audit()}"


@pytest.mark.parametrize("confirm", [None, "Use {key}?"])
def test_a_hand_written_schema_can_mark_a_secret(confirm):
    schema = {"type": "object", "properties": {"key": {"type": "string", "format": "password"}}}
    question = question_of(lambda key: 0, {"key": "hunter2"}, input_schema=schema, confirm=confirm)
    assert "[secret " in question
    assert "hunter2" not in question


def test_a_value_with_very_many_marks_stays_text():
    text = "*a* _b_ ~~c~~ `d` <e> [f](g) &amp; \\* \\" * 3000
    assert rendered(question_of(note, {"text": text}, confirm="Save {text}?")) == f"Save {text}?"
