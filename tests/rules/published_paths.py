"""No spelling of a path gets past a rule. The published filesystem server shows what it touches.

`make test-gateway` installs that server, and runs this where loopback is the only network.
"""

import itertools
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from gateway.published import FILESYSTEM
from gateway.published import installed as installed
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mcptoolforge import errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

FOLDERS = ["proj/src/deep", "proj/docs/deep", "outside"]
FILES = ["proj/.env", "proj/src/a", "proj/docs/a", "outside/a"]
LINKS = ["proj/src/one", "proj/src/caf\u00e9", "proj/src/deep/one", "proj/one", "outside/one"]
TARGETS = [*FOLDERS, *FILES, *LINKS, "proj", "proj/src", "proj/missing"]
TARGETS += ["outside", "outside/a"] * 4
STARTS = ["{root}/proj/src"] * 4 + ["{root}/alias/src", "{root}/proj", "~/proj/src", "proj/src"]
NAMES = ["one", "one", "cafe\u0301", "caf\u00e9", "..", "..", ".", "", "deep", "src", ".env", "a"]

links = st.dictionaries(st.sampled_from(LINKS), st.sampled_from(TARGETS), min_size=3)
paths = st.builds(
    lambda start, names, end: "/".join([start, *names]) + end,
    st.sampled_from(STARTS),
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=3),
    st.sampled_from(["", "", "/", "/new", "/.env", " "]),
)


def build(root, targets):
    for folder in root.iterdir():
        folder.unlink() if folder.is_symlink() or folder.is_file() else shutil.rmtree(folder)
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
    for file in FILES:
        (root / file).write_text("old")
    (root / "alias").symlink_to("proj")
    for link, target in targets.items():
        (root / link).symlink_to(os.path.relpath(root / target, (root / link).parent))


def files_in(root):
    """No link is followed, so each file is listed under its real name."""
    found = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return {each: each.read_text() for each in found if not each.is_symlink()}


@pytest.mark.parametrize(
    "allowed",
    [
        "all_paths.all(p, p.startsWith('{root}/proj/src/'))",
        "all_paths.all(p, p.startsWith('{root}/alias/src/'))",
        "all_paths.all(p, inside(p, '{root}/alias/src'))",
    ],
)
def test_no_spelling_of_a_path_gets_past_a_rule(tmp_path, monkeypatch, allowed):
    root = tmp_path.resolve() / "disk"
    root.mkdir()
    monkeypatch.setenv("HOME", str(root))
    (tmp_path / "rules.toml").write_text(f"""
        relative_to = "{root}"
        [[rules]]
        rule = "allow"
        when = "{allowed.format(root=root)}"
        [[rules]]
        rule = "deny"
        when = "all_paths.exists(p, p.endsWith('/.env') || inside(p, '{root}/proj/docs'))"
    """)
    entry = {"command": FILESYSTEM[0], "args": [*FILESYSTEM[1:], str(root)]}
    server = from_mcp({"mcpServers": {"files": entry}})
    seen, numbers = Counter(), itertools.count()

    @settings(
        max_examples=20,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(links, st.lists(paths, min_size=6, max_size=6))
    def check(targets, spellings):
        build(root, targets)
        # Random names seldom lead straight through a link, so one such path is always tried.
        through = [f"{root}/{max(targets)}{end}" for end in ("", "/new")]
        for path in (*through, *(each.format(root=root) for each in spellings)):
            before, asked = files_in(root), len(client.asked)
            try:
                client.call_tool("write_file", {"path": path, "content": str(next(numbers))})
            except errors.RuleRefusedError:
                seen["denied"] += 1
            except errors.ToolError:
                seen["failed"] += 1
            for file, _ in files_in(root).items() - before.items():
                assert file.name != ".env"
                assert not file.is_relative_to(root / "proj/docs")
                if len(client.asked) == asked:
                    assert file.is_relative_to(root / "proj/src")
                seen["unasked" if len(client.asked) == asked else "asked"] += 1

    with MCPTestClient(server, answers="accept", rules=tmp_path / "rules.toml") as client:
        check()
    assert min(seen[each] for each in ("unasked", "asked", "denied")) >= 5
