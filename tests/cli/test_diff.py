"""`diff`, between what `inspect --json` saved of one real server and another."""

import json
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model
from support.project_cli import BANK, invoke, spawn, write

from mcptoolforge import MCPServer
from mcptoolforge._cli.target import ChosenServer


@pytest.fixture
def diff(tmp_path, monkeypatch):
    def run(old, new, *flags):
        monkeypatch.setattr(ChosenServer, "load", lambda self: old)
        (tmp_path / "old.json").write_text(invoke("inspect", "--json", cwd=tmp_path).stdout)
        monkeypatch.setattr(ChosenServer, "load", lambda self: new)
        return invoke("diff", "old.json", *flags, cwd=tmp_path)

    return run


def serving(fn=lambda: "", kind="read", **options):
    server = MCPServer("shop")
    getattr(server, f"add_{kind}")(fn, "t", **{"description": "Do it.", **options})
    return server


def model(**fields):
    return create_model("Model", **fields)


def deep(annotation):
    return model(lines=list[model(cells=dict[str, annotation])])


def taking(annotation):
    def fn(x: annotation): ...

    return serving(fn)


def giving(annotation):
    def fn() -> annotation: ...

    return serving(fn)


def said(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()[:-1]]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (int, float),
        (int, int | str),
        (int, int | None),
        (Literal["a", "b"], Literal["a", "b", "c"]),
        (Literal["a", "b"], str),
        (Annotated[int, Field(gt=0)], Annotated[int, Field(ge=0)]),
        (Annotated[str, Field(max_length=3)], Annotated[str, Field(max_length=4)]),
        (Annotated[str, Field(pattern="^a")], str),
        (set[int], list[int]),
        (tuple[int, int], list[int]),
        (model(a=int) | model(b=str), model(a=float) | model(b=str)),
    ],
)
def test_a_narrowed_input_or_a_widened_output_breaks_at_any_depth(diff, narrow, wide):
    narrow, wide = deep(narrow), deep(wide)
    for broken, place in (
        (diff(taking(wide), taking(narrow)), "input x.lines[].cells.*"),
        (diff(giving(narrow), giving(wide)), "output lines[].cells.*"),
    ):
        assert broken.exit_code == 1
        assert said(broken)[0].startswith(f"breaking tool t: {place}")
        assert "cannot judge" not in broken.stdout
    for safe in (diff(taking(narrow), taking(wide)), diff(giving(wide), giving(narrow))):
        assert (safe.exit_code, said(safe)[0].split()[0]) == (0, "safe")


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        (serving(), serving(lambda a: ""), "input a: is new, and required"),
        (serving(lambda a=1: ""), serving(lambda a: ""), "input a: is now required"),
        (serving(lambda a=1: ""), serving(), "input a: was removed"),
        (giving(model(a=int, b=int)), giving(model(a=int)), "output b: was removed"),
        (giving(int), serving(), "lost its output schema"),
        (serving(), serving(kind="write"), "was a read, and is now a write"),
        (serving(), serving(kind="tool"), "was a read, and is now not marked as one"),
        (serving(kind="write"), serving(kind="write", confirm=False), "no longer asks for"),
        (serving(kind="write"), serving(kind="tool"), "no longer asks for"),
        (serving(), serving(scopes=["a"]), 'scopes was [], and is now ["a"]'),
        (serving(scopes=["a"]), serving(), 'scopes was ["a"], and is now []'),
        (serving(), serving(task="required"), 'task was none, and is now "required"'),
        (
            taking(Annotated[Decimal, Field(gt=0)]),
            taking(Annotated[Decimal, Field(gt=1)]),
            "input x: bound was exclusiveMinimum 0",
        ),
    ],
)
def test_what_breaks_a_caller(diff, old, new, line):
    done = diff(old, new)
    assert done.exit_code == 1
    assert said(done)[0].startswith(f"breaking tool t: {line}")


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        (serving(), serving(lambda a=1: ""), "input a: is new"),
        (serving(lambda a: ""), serving(lambda a=1: ""), "input a: is no longer required"),
        (serving(lambda a=1: ""), serving(lambda a=2: ""), "input a: default was 1, and is now 2"),
        (giving(model(a=int)), giving(model(a=int, b=int)), "output b: is new"),
        (serving(), giving(int), "now has an output schema"),
        (serving(), serving(description="Do more."), "description changed"),
        (taking(int), taking(Annotated[int, Field(description="N")]), "input x: description"),
        (serving(kind="write", confirm=False), serving(kind="write"), "now asks for confirmation"),
        (serving(), serving(task=True), 'task was none, and is now "optional"'),
    ],
)
def test_what_is_safe_is_listed(diff, old, new, line):
    done = diff(old, new)
    assert done.exit_code == 0
    assert said(done)[0].startswith(f"safe tool t: {line}")


def test_the_order_of_scopes_is_no_change(diff):
    assert diff(serving(scopes=["a", "b"]), serving(scopes=["b", "a"])).stdout == "No changes.\n"


def test_each_kind_of_item_can_be_removed_or_added(diff):
    full = serving()
    full.add_resource("shop://hours", lambda: "", name="hours")
    full.add_resource("shop://items/{sku}", lambda sku: "", name="item")
    full.add_prompt(lambda: "", "greet")
    items = ["tool t", "resource shop://hours", "template shop://items/{sku}", "prompt greet"]
    assert said(diff(full, MCPServer("shop"))) == [f"breaking {one}: was removed" for one in items]
    assert json.loads(diff(MCPServer("shop"), full, "--json").stdout) == {
        "ok": True,
        "changes": [{"breaking": False, "subject": one, "change": "is new"} for one in items],
    }


def test_a_prompts_arguments_are_an_input(diff):
    old, new = serving(lambda a: "", "prompt"), serving(lambda a, b: "", "prompt")
    assert said(diff(old, new)) == ["breaking prompt t: input b: is new, and required"]
    assert diff(old, serving(lambda a, b="": "", "prompt")).exit_code == 0


def test_a_recursive_type_is_judged_whatever_its_name(diff):
    class Tree(BaseModel):
        size: float
        parts: "list[Tree]"

    class Node(BaseModel):
        size: int
        parts: "list[Node]"

    assert diff(taking(Node), taking(Tree)).exit_code == 0
    assert "input x.size: type was number" in diff(taking(Tree), taking(Node)).stdout


def test_what_cannot_be_judged_counts_as_breaking_and_says_so(diff):
    old, new = (taking(Annotated[str, Field(pattern=each)]) for each in ("^a", "^[ab]"))
    done = diff(old, new)
    assert (done.exit_code, "cannot judge this" in done.stdout) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_contract_as_powershell_saves_it(tmp_path, encoding):
    write(tmp_path, {"server.py": BANK})
    saved = invoke("inspect", "--json", cwd=tmp_path).stdout
    (tmp_path / "old.json").write_text(saved, encoding, newline="\r\n")
    assert invoke("diff", "old.json", cwd=tmp_path).stdout == "No changes.\n"


def test_a_contract_can_be_piped_in(tmp_path):
    write(tmp_path, {"server.py": BANK})
    saved = invoke("inspect", "--json", cwd=tmp_path).stdout
    done = spawn("diff", "-", "--tags", "money", cwd=tmp_path, input=saved)
    assert (done.returncode, said(done)[0]) == (1, "breaking tool book: was removed")


@pytest.mark.parametrize("text", ["", "name: shop", "[]", '{"tools": []}', "[" * 100_000], ids=len)
def test_another_file_is_refused_with_the_remedy(tmp_path, text):
    write(tmp_path, {"server.py": BANK, "old.json": text})
    done = invoke("diff", "old.json", cwd=tmp_path)
    assert (done.exit_code, "inspect --json" in done.stderr) == (1, True)
