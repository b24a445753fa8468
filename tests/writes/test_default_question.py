"""The question of a tool whose author has worded none."""

import json
import re
import urllib.error
import urllib.request
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.long_questions import after_reading_all
from support.spec import each_era
from support.stdio import StdioServer

from mcptoolforge import ConfirmationDeclinedError, MCPServer
from mcptoolforge._writes.wording.diffs import unified
from mcptoolforge._writes.wording.question import summary_of
from mcptoolforge.testing import MCPTestClient

LONG = "".join(f"line {number}\n" for number in range(500))


def client_of(ran=None, answers="accept", revision="2026-07-28", **options):
    server = MCPServer("files")

    def act(**arguments: Any):
        if ran is not None:
            ran.append(arguments)

    server.add_write(act, "act", input_schema={"type": "object"}, **options)
    return MCPTestClient(server, answers=answers, revision=revision)


def question_of(**arguments):
    with client_of() as client:
        client.call_tool("act", arguments)
        return client.asked[0].message


def test_it_names_the_server_and_the_title_and_puts_short_values_first():
    with client_of(title="Write a file") as client:
        client.call_tool("act", {"content": "a\n\tb\n", "mode": 420, "path": "notes.md"})
    assert client.asked[0].message == (
        "Run 'act' (Write a file) on files?\n"
        'path: "notes.md"\n'
        "mode: 420\n\n"
        "content (2 lines):\n```text\na\n\tb\n```"
    )


def test_old_and_new_text_are_a_diff():
    edits = [{"oldText": "a = 1\nb = 2", "newText": "a = 1\nb = 3"}]
    assert question_of(edits=edits, path="x.py").endswith(
        'path: "x.py"\n\nedits[0], from oldText to newText:\n```diff\n a = 1\n-b = 2\n+b = 3\n```'
    )


def test_a_change_of_line_endings_alone_is_seen():
    assert "-a\n+a<U+000D>\n" in question_of(old_str="a\n", new_str="a\r\n")
    assert "(CRLF):\n```diff\n-a\n+b\n" in question_of(old_str="a\r\n", new_str="b\r\n")


def test_a_command_reads_as_it_will_run():
    command = r"""grep -r "a\.b" **/*.py <in `pwd` | tee [x](y) ~~ https://example.org"""
    assert question_of(command=command).endswith(f"command:\n```sh\n{command}\n```")
    assert "rm a<U+00A0>b" in question_of(command="rm a\xa0b")


def test_a_short_value_needs_no_backslashes():
    assert question_of(path=r"C:\src\__init__.py").endswith(r"path: `C:\src\__init__.py`")


def test_no_argument_becomes_markup_however_it_is_cut():
    parts = ["`", "```", "\n", "*", "_", "[a](b)", "<i>", "\\", " ", '"', "# ", "a", "\n" * 58]
    texts = st.lists(st.sampled_from([*parts, "x" * 3950]), max_size=5).map("".join)
    names = st.sampled_from(["command", "path", "old_text", "new_text"]) | texts
    values = st.recursive(texts, lambda inner: st.dictionaries(names, inner), max_leaves=3)

    @given(st.dictionaries(names, values, max_size=3))
    @settings(max_examples=80, derandomize=True, deadline=None)
    def check(arguments):
        client.call_tool("act", arguments)
        blocks = MarkdownIt().enable("strikethrough").parse(client.asked[-1].message)
        kinds = {each.type for block in blocks for each in [block, *(block.children or ())]}
        plain = {"paragraph_open", "paragraph_close", "inline", "text", "softbreak"}
        assert kinds <= plain | {"fence", "code_inline"}
        assert not any("NOT SHOWN" in block.content for block in blocks if block.type == "fence")

    with client_of() as client:
        check()


def test_a_diff_turns_the_old_text_into_the_new():
    texts = st.lists(st.sampled_from("abcdefghijkl"), max_size=30)

    @given(texts, texts)
    @settings(max_examples=300, derandomize=True, deadline=None)
    def check(old, new):
        diff = unified(*("".join(f"{x}\n" for x in t) for t in (old, new)), is_whole_file=True)
        rebuilt, at = [], 0
        for line in diff.splitlines():
            if hunk := re.match(r"@@ -(\d+),(\d+)", line):
                start = int(hunk[1]) - (hunk[2] != "0")
                rebuilt, at = rebuilt + old[at:start], start
                continue
            if line[0] != "+":
                assert old[at] == line[1:]
                at += 1
            if line[0] != "-":
                rebuilt.append(line[1:])
        assert rebuilt + old[at:] == new

    check()


@each_era
def test_a_long_question_is_cut_and_the_person_can_ask_for_all_of_it(revision):
    ran = []
    with client_of(ran, after_reading_all, revision) as client:
        client.call_tool("act", {"content": LONG, "path": "a.txt"})
    cut, whole = (each.message for each in client.asked)
    assert 'path: "a.txt"' in cut
    assert "line 54\n```\n\nNOT SHOWN: the last 3,963 characters, in 446 lines." in cut
    assert LONG in whole
    assert len(ran) == 1


def test_asking_for_all_of_it_is_not_a_yes():
    ran = []
    client = client_of(ran, [{"show_whole": True}, "decline"])
    with client, pytest.raises(ConfirmationDeclinedError):
        client.call_tool("act", {"content": "x" * 200_000})
    assert len(client.asked[0].message) < 4500
    assert ran == []


def test_the_whole_of_a_question_has_each_of_very_many_arguments():
    with client_of(answers=after_reading_all) as client:
        client.call_tool("act", {f"a{number}": number for number in range(600)})
    assert re.findall(r'a(\d+)"?: \1\b', client.asked[1].message) == list(map(str, range(600)))


def test_on_stdio_a_link_shows_all_of_it(tmp_path):
    (tmp_path / "server.py").write_text(
        "from mcptoolforge import MCPServer\n"
        "server = MCPServer('files')\n"
        "server.add_write(lambda content: None, 'save')\n"
        "server.run()\n"
    )
    with StdioServer(tmp_path / "server.py", capabilities={"elicitation": {}}) as host:
        params = {"name": "save", "arguments": {"content": f"<script>\n{LONG}"}}
        sent = host.send("tools/call", params)
        reply = json.dumps(host.receive(lambda each: each.get("id") == sent))
        [link] = re.findall(r"http://127\.0\.0\.1:\d+/\S+", reply)
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with browser.open(link) as page:
            assert page.headers.get_content_type() == "text/plain"
            assert LONG in page.read().decode()
        with pytest.raises(urllib.error.HTTPError, match="404") as refused:
            browser.open(f"{link}0")
        refused.value.close()


def test_a_summary_is_one_line_with_the_path_or_the_statement():
    assert summary_of(question_of(content=LONG[:50], path=r"src\a.py")) == (
        r"Run 'act' on files? path: src\a.py content (8 lines)"
    )
    assert summary_of(question_of(note="x", sql="UPDATE t\n  SET a = 1")) == (
        """Run 'act' on files? sql: UPDATE t SET a = 1 note: "x\""""
    )


@pytest.mark.parametrize(
    "text",
    [
        "1\u202f250,00\xa0€",
        "山田\u3000太郎",
        "葛\U000e0100城",
        "می\u200cخواهم ۱۲",  # noqa: RUF001
        "क्\u200dष",
        "สวัสดี\u200bครับ",
        "👩🏽\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3",
        "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "שלום John 25",
        "מחיר \u200f1,250.00\xa0\u200f₪",
    ],
)
@pytest.mark.parametrize("confirm", [None, "Save {text}?", lambda text: f"Save {text}?"])
def test_ordinary_text_reads_normally(text, confirm):
    server = MCPServer()
    server.add_write(lambda text: None, "save", confirm=confirm)
    with MCPTestClient(server, answers="accept") as client:
        client.call_tool("save", {"text": text})
    assert text in client.asked[0].message


@pytest.mark.parametrize(
    "text",
    [
        "pay\u200cpal",
        "10\u200d00",
        "a\u200bb",
        "a\xadb",
        "a\u200ab",
        "a\ufe0fb",
        "a\u3164b",
        "a\U000e0100b",
        "10 \u200f20 30",
        "א a 10 \u200f20 30",
        "שלום\u202e01",
        "a\u2067b",
        "ی\u200c1",
        "😀\ufe0f\ufe01",
        "\U0001f3f4\U000e0072\U000e006d\U000e007f",
    ],
)
def test_what_can_disguise_a_value_is_spelled_out(text):
    assert "<U+" in question_of(text=text)


def test_a_right_to_left_value_cannot_reorder_its_neighbours():
    server = MCPServer()
    server.add_write(lambda to, amount: None, "pay", confirm="Pay {to} {amount}?")
    with MCPTestClient(server, answers="accept") as client:
        client.call_tool("pay", {"to": "חברת Acme בעמ", "amount": 25})
        assert client.asked[0].message == "Pay \u2068חברת Acme בעמ\u2069 25?"
        assert client.audit()[0]["question"] == "Pay חברת Acme בעמ 25?"
