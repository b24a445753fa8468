"""A command refuses a flag that it would ignore."""

import shlex

import pytest
from support.project_cli import BANK, invoke, write


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("audit --tools a", "--tool"),
        ("audit --read-only", "No such option"),
        ("audit --verify --view others", "take no filter"),
        ("grants --tags a", "No such option"),
        ("grants --revoke all --json", "not with --revoke"),
        ("inbox --rules r.toml", "No such option"),
        ("sessions --tool-search", "No such option"),
        ("settle 1 --happened --no-pins", "No such option"),
        ("list --store a.db", "No such option"),
        ("diff - --store a.db", "No such option"),
        ("explain pay --tool-search", "No such option"),
        ("review --openapi a.json", "No such option"),
        ("uninstall cursor --read-only", "No such option"),
        ("approve --store a.db --file server.py", "only one"),
        ("login http://127.0.0.1:1/mcp --forget --scope a", "only the URL"),
        ("run --debug-routes", "Add --transport http to use --debug-routes"),
        ("run --allowed-host a", "Add --transport http to use --allowed-hosts"),
    ],
)
def test_a_flag_that_would_be_ignored_is_wrong_usage(tmp_path, line, said):
    write(tmp_path, {"server.py": BANK})
    done = invoke(*shlex.split(line), cwd=tmp_path)
    assert (done.exit_code, said in done.stderr) == (2, True), done.stderr
