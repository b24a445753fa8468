"""The printed `approve` command, as PowerShell must be given it."""

import pytest

from mcptoolforge._writes.command_line import for_powershell


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ([r"C:\Zoë\m.exe", "approve", "K7-Q2"], r"C:\Zoë\m.exe approve K7-Q2"),
        ([r"C:\Ann Lee\m.exe", r"C:\Ann Lee\a.db"], r"& 'C:\Ann Lee\m.exe' 'C:\Ann Lee\a.db'"),
        (["m.exe", "O'Neil", "O\u2019Neil"], "m.exe 'O''Neil' 'O\u2019\u2019Neil'"),
        (["m.exe", "$home", "a;b", "a,b", "x?a=1&b"], "m.exe '$home' 'a;b' 'a,b' 'x?a=1&b'"),
    ],
)
def test_only_what_powershell_would_act_on_is_quoted(words, line):
    assert for_powershell(words) == line
