"""The edits of a host's file, as text: JSON with comments, and TOML."""

import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcptoolforge._protect import jsonc, toml
from mcptoolforge._protect.host_file import EntryKey, HostFile
from mcptoolforge._protect.hosts import HOSTS

ENTRY = {"command": "C:\\Zoë\\python", "args": ['// "x"', "\n[y]"], "env": {"A b": "/*"}}
SEEDED = settings(derandomize=True, max_examples=150, deadline=None, database=None)

KEYS = st.sampled_from(["a", "b", "//", "é", 'q"}', "", "servers"])
VALUES = st.recursive(
    st.sampled_from([None, True, -1.5e3, 7, "", "/* no */", "\\", "http://x", ",}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
GAPS = st.sampled_from(["", "", " ", "\n", "\n    ", "\t\n\t", '// "a": {\n', "/* },\n */", "\n\n"])


@st.composite
def saved_files(draw):
    """A document, and one of the ways in which a person might have saved it."""
    document = draw(st.dictionaries(KEYS, VALUES, max_size=2))
    if draw(st.integers(0, 4)):
        document["mcpServers"] = draw(st.dictionaries(KEYS, VALUES, max_size=3))
    document = dict(draw(st.permutations(list(document.items()))))

    def spell(value):
        if isinstance(value, dict):
            parts, marks = [f"{spell(k)}:{spell(v)}" for k, v in value.items()], "{}"
        elif isinstance(value, list):
            parts, marks = [spell(item) for item in value], "[]"
        else:
            return draw(GAPS) + json.dumps(value, ensure_ascii=False) + draw(GAPS)
        last = "," if parts and draw(st.booleans()) else ""
        return draw(GAPS) + marks[0] + ",".join(parts) + last + draw(GAPS) + marks[1] + draw(GAPS)

    text = spell(document).replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return document, draw(st.sampled_from(["", "\ufeff"])) + text


def meaning(text):
    return jsonc.load(text)


def is_only_added_to(before, after):
    rest = iter(after)
    return all(character in rest for character in before)


@SEEDED
@given(saved_files())
def test_install_only_adds_and_uninstall_restores_the_bytes(tmp_path_factory, saved):
    document, text = saved
    assert meaning(text) == document
    path = tmp_path_factory.mktemp("jsonc") / "mcp.json"
    path.write_bytes(text.encode())
    HostFile(HOSTS["cursor"], path).put({EntryKey("demo"): ENTRY})
    installed = path.read_bytes().decode()
    servers = document.get("mcpServers", {})
    assert meaning(installed) == document | {"mcpServers": servers | {"demo": ENTRY}}
    assert is_only_added_to(text, installed)
    if "\r\n" in text:
        assert "\n" not in installed.replace("\r\n", "")
    if servers:
        assert jsonc.remove(installed, "mcpServers", "demo") == text, "needs no backup"
    HostFile(HOSTS["cursor"], path).remove("demo")
    assert path.read_bytes() == text.encode()


@SEEDED
@given(saved_files(), KEYS)
def test_any_entry_can_be_replaced_or_removed(saved, name):
    document, text = saved
    servers = document.get("mcpServers", {})
    replaced = jsonc.put(text, "mcpServers", name, ENTRY)
    assert meaning(replaced) == document | {"mcpServers": servers | {name: ENTRY}}
    servers.pop(name, None)
    assert meaning(jsonc.remove(text, "mcpServers", name)) == document


def test_a_new_entry_follows_the_layout_and_leaves_a_comment_with_its_line():
    text = '{\n\t"s": {\n\t\t"a": 1 // about a\n\t}\n}\n'
    assert jsonc.put(text, "s", "n", {"args": []}) == (
        '{\n\t"s": {\n\t\t"a": 1, // about a\n\t\t"n": {\n\t\t\t"args": []\n\t\t}\n\t}\n}\n'
    )


@pytest.mark.parametrize("text", ["\n  {}", "", "\ufeff", "// nothing yet", '{"s":{}}'])
def test_a_second_put_changes_nothing(text):
    once = jsonc.put(text, "s", "n", ENTRY)
    assert jsonc.load(once)["s"]["n"] == ENTRY
    assert jsonc.put(once, "s", "n", ENTRY) == once


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('{"s":{"n":1,"a":2,"\\u006e":3}}', '{"s":{"a":2}}'),
        ('{"s":{ // c\n"n":1}}', '{"s":{ // c\n}}'),
        ('{"s":{\n  "a":1,\n  "n":1 // c\n}}', '{"s":{\n  "a":1\n  // c\n}}'),
        ('{"s":{"n":1 /* c */ , "a":2}}', '{"s":{ /* c */  "a":2}}'),
    ],
)
def test_removal_keeps_comments_and_takes_every_copy(text, left):
    assert jsonc.remove(text, "s", "n") == left


@pytest.mark.parametrize(
    ("syntax", "text", "said"),
    [
        (jsonc, '{\r\n"a": 1\r\n"b": 2}', "expected ',' or '}'.*line 3"),
        (jsonc, '{\n"a": "C:\\Users"}', r"lone \\.*line 2"),
        (jsonc, "{\n\n'a': 1}", "double quotes.*line 3"),
        (jsonc, '{"a": 1,\n', "end of the file.*line 2"),
        (jsonc, "{}\n{}", "line 2"),
        (jsonc, "{\n/* open", "line 2"),
        (jsonc, "{,}", "line 1"),
        (jsonc, "\n[]", "must hold an object.*line 2"),
        (jsonc, '{\n"s": []}', '"s" must be an object.*line 2'),
        pytest.param(jsonc, '{"a":' + "[" * 100_000, "deeper than 200", id="deep"),
        (toml, "[a]\n[b]\n[a]\nx = 1\n", "line 3"),
        (toml, "a = 1\nb = [", "line 2"),
        (toml, "a = 1\rb = 2\r", "newline or end of document after.*line 1"),
        (toml, "a = 1\ns = 3\n", "must be a table.*line 2"),
    ],
)
def test_what_cannot_be_parsed_is_refused_with_its_line(syntax, text, said):
    with pytest.raises(ValueError, match=said):
        syntax.put(text, "s", "n", ENTRY)


TOML_ROOTS = [
    "",
    "# Codex\nmodel   = 'o' # why\n\n",
    's.dotted.command = "x"\n',
    'note = """\n[s.n]\n\\""""\n"a=b" = \'\'\'\n# [ \'\'\'\'\n',
]
TOML_TABLES = [
    '[s.other]\nargs = [\n  "]", # [\n  ["n"],\n]\n',
    '\n# About env\n  [ s."other" . env ]  # here\nn = "1"\n',
    "[[skills.config]]\nx = 1\n[p.'C:\\x']\n[[skills.config]]\nx = 2\n\n",
    "[s.n2]\n# last words\n",
]


@SEEDED
@given(
    st.sampled_from(TOML_ROOTS),
    st.lists(st.sampled_from(TOML_TABLES), unique=True),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_toml_is_only_added_to_and_restored(root, tables, newline, mark):
    text = (root + "".join(tables)).replace("\n", newline)
    before = tomllib.loads(text)
    installed = toml.put(mark + text, "s", "n", ENTRY)
    assert installed.startswith(mark + text)
    after = tomllib.loads(installed.removeprefix(mark))
    assert after == before | {"s": before.get("s", {}) | {"n": ENTRY}}
    assert toml.put(installed, "s", "n", ENTRY) == installed
    assert toml.remove(installed, "s", "n") == mark + text


def test_toml_keeps_the_comment_above_the_next_table():
    text = '[s.n]\ncommand = "x"\n\n# About b\n[s.b]\ny = 1\n\n[s.n.env]\nA = "1"\n'
    assert toml.remove(text, "s", "n") == "\n# About b\n[s.b]\ny = 1\n"
    replaced = toml.put(text, "s", "n", {"command": "z"})
    assert replaced == '[s.n]\ncommand = "z"\n\n# About b\n[s.b]\ny = 1\n'


@pytest.mark.parametrize(
    "text",
    [
        "s = { b = { y = 1 } } # mine\nz = 2\n",
        "s = { n = { y = 1 }, b = { y = 1 } } # mine\r\nz = 2\r\n",
        'z = 2\n[s] # mine\nn = { command = "x" }\nb.y = 1',
        's.n.command = "x"\ns.b.y = 1 # mine\nz = 2\n',
    ],
)
def test_toml_with_inline_tables_and_dotted_keys(text):
    installed = toml.put(text, "s", "n", ENTRY)
    assert tomllib.loads(installed) == {"s": {"b": {"y": 1}, "n": ENTRY}, "z": 2}
    removed = toml.remove(installed, "s", "n")
    assert tomllib.loads(removed) == {"s": {"b": {"y": 1}}, "z": 2}
    assert "# mine" in removed
