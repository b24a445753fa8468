"""Arguments stay text on Windows, where click and cmd.exe would each read them as a shell does."""

import json
import os
import sys

import click
import pytest
from gateway.harness import Upstream

from mcptoolforge._cli import main
from mcptoolforge._client.stdio import batch_command_line
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

WORDS = {
    "@scope/server@1.0": "@scope/server@1.0",
    "https://host/?a=1&b=2": '"https://host/?a=1&b=2"',
    'a" & calc & "b': '"a"" & calc & ""b"',
    "%PATH%": '"%%cd:~,%PATH%%cd:~,%"',
    "C:\\My files\\": '"C:\\My files\\\\"',
    'a\\"b': '"a\\\\""b"',
    "": '""',
}


def test_a_pattern_is_not_taken_for_the_names_of_files(tmp_path, monkeypatch):
    class Windows:
        name = "nt"

        def __getattr__(self, name):
            return getattr(os, name)

    (tmp_path / "run_notes.txt").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(click.core, "os", Windows())
    monkeypatch.setattr(sys, "argv", ["mcptoolforge", "run_*"])
    with pytest.raises(click.UsageError, match=r"No such command 'run_\*'"):
        main(standalone_mode=False)


def test_the_command_line_of_a_batch_file():
    assert batch_command_line(list(WORDS)) == " ".join(WORDS.values())
    with pytest.raises(ValueError, match="line break"):
        batch_command_line(["npx.cmd", "a\nb"])


@pytest.mark.skipif(sys.platform != "win32", reason="it needs cmd.exe")
def test_a_batch_file_passes_its_arguments_on_unchanged(tmp_path):
    python, *words = Upstream(tmp_path, "handshake", *WORDS).command
    (tmp_path / "server.cmd").write_text(f'@"{python}" %*\n')
    with MCPTestClient(from_mcp([str(tmp_path / "server.cmd"), *words])):
        assert json.loads((tmp_path / "quirks.json").read_text()) == list(WORDS)
