"""Fuzz shell lines: `python fuzz/shell_lines.py -max_total_time=120`, with atheris installed.

Any line is read. If there is no doubt, each command that bash would run is among its readings.
The pieces name no real program, and bash has an empty PATH, so nothing runs.
"""

import re
import shlex
import subprocess
import sys
import tempfile

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._rules"]):
    from mcptoolforge._rules.meaning.commands import CommandValue
    from mcptoolforge._rules.meaning.literals import Literals

PIECES = [*" \t\n'\"\\;&|#$`(){},=!", "aa", "bb", "aa ", " bb", "&&", "||", "\\\n", "$(", "'a;b'"]
LITERALS = Literals(("aa", "bb "))
# bash calls this in place of each command that it cannot find. A line break in a name is replaced,
# since bash would write the name in two parts, and a pipeline's other command could come between.
REPORT = r"""PATH=/none
command_not_found_handle() { printf '%s\0' "${1//$'\n'/n}" >&2; }
eval "$0"; wait"""
CONTINUATION = re.compile(r"\\\n|(\\.)")
FOLDER = tempfile.mkdtemp()


def try_bytes(data):
    for line in (data.decode(errors="replace"), spelled(PIECES, data[:14])):
        value = CommandValue(line)
        for reading in value.readings:
            assert value.spellings(reading, LITERALS)
    if value.doubt or not line.strip():
        return
    command = ["/bin/bash", "--norc", "-c", REPORT, line]
    ran = subprocess.run(command, capture_output=True, text=True, env={}, cwd=FOLDER).stderr
    if "syntax error" in ran or "\0" not in ran:
        return
    words = [shlex.split(CONTINUATION.sub(r"\1", reading)) for reading in value.readings]
    known = {next((word for word in each if "=" not in word), "") for each in words}
    for program in ran.split("\0")[:-1]:
        assert program in known or set(program) - set("ab"), (line, program)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
