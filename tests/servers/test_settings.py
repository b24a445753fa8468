import ast
import re
from pathlib import Path
from types import MappingProxyType

import pytest

from mcptoolforge import MCPServer
from mcptoolforge._cli import main
from mcptoolforge._project.table import KEYS
from mcptoolforge.approvals import Inbox
from mcptoolforge.errors import ConfigurationError


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("strict", 1, "true or false, not 1"),
        ("strict", None, "true or false, not None"),
        ("page_size", True, "a whole number above 0, not True"),
        ("page_size", 10.0, "a whole number above 0, not 10.0"),
        ("timeout", True, "a number above 0, not True"),
        ("timeout", float("inf"), "a number above 0, not inf"),
        ("timeout", float("nan"), "a number above 0, not nan"),
        ("cache_ttl", -1, "0 or a number above it, not -1"),
        ("tags", ["a", " "], "a list of strings, not ['a', ' ']"),
        ("tags", {"a": 1}, "a list of strings, not {'a': 1}"),
        ("tags", [b"a"], "a list of strings, not [b'a']"),
        ("implied_scopes", {"a": "b"}, "a dict from a scope to a list of scopes, not {'a': 'b'}"),
        ("without_elicitation", "ask", "'approve', 'page', 'refuse' or 'allow', not 'ask'"),
        ("rules", {}, "a file's path, or a list of tables (objects go on a tool), not {}"),
        # These may hold a password, so the value is not shown.
        ("store", b"postgresql://me:secret@db", "a string or a path"),
        (
            "auth",
            "secret",
            "a Login or a verifier from mcptoolforge.auth, a function, "
            "or a list with at most one Login",
        ),
        ("inbox", {"key": "secret"}, "an Inbox from mcptoolforge.approvals"),
    ],
)
def test_a_bad_value_is_refused_with_what_it_must_be(name, value, wanted):
    with pytest.raises(ConfigurationError) as refusal:
        MCPServer("s", **{name: value})
    assert str(refusal.value) == f"{name} must be {wanted}."


def test_an_iterator_is_refused_and_not_used_up():
    names = iter(["a"])
    with pytest.raises(ConfigurationError, match="tools must be a list of strings"):
        MCPServer("s", tools=names)
    assert list(names) == ["a"]


def test_any_collection_mapping_or_path_is_taken():
    server = MCPServer(
        "s",
        tools={"a": 1}.keys(),
        tags=frozenset("a"),
        implied_scopes=MappingProxyType({"a": {"b"}}),
        store=Path("store.db"),
        timeout=1,
        cache_ttl=0,
        max_result_bytes=None,
        auth=None,
        inbox=Inbox(),
        without_elicitation="page",
    )
    assert server.name == "s"


def test_the_manual_states_each_setting_once_with_its_flag_and_default():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| ?(?:`([\w-]+).*?`)? \| (.*?) \| .+ \|$", page, re.MULTILINE)
    assert sorted(name for name, _, _ in rows) == sorted(KEYS)
    flags = {each.name: each.opts for each in main.get_command(None, "run").params}
    flags["entrypoint"] = flags["file"]
    for name, flag, shown in rows:
        assert flag in flags.get(name, [""]), name
        default = KEYS[name].default
        if default is not None:
            assert ast.literal_eval(shown.strip("`")) == ([] if default == () else default), name
