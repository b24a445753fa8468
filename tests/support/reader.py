"""Follows a page of the manual as its reader would: saves its files, and types its commands.

A block with a `title` is a file. A later block with that title is added to the file, and in Python
it replaces the definitions of the same names. In a `console` block, what follows each `$` line is
the output to expect, where `...` stands for anything. A command that says "Serving" keeps running.
"""

import ast
import contextlib
import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.ports import free_port

BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
ANSWER = re.compile(r"(?<=\[y/N\]: )[yn]\n|(?<=\[none\]: )\w+\n")
TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")


class Reader:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = os.environ | {
            "PATH": path,
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        self.port = free_port()

    def follow(self, text):
        for language, title, body in BLOCK.findall(
            re.sub(r"(?<=--port )8000|(?<=127.0.0.1:)8000", str(self.port), text)
        ):
            if title:
                self._save(self.folder / title, body)
            elif language == "console":
                for step in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                    self._type(*re.split(r"(?<!\\)\n", step, maxsplit=1))

    def _save(self, file, text):
        file.parent.mkdir(exist_ok=True)
        if file.exists() and file.suffix == ".py":
            text = _merged(file.read_text("utf-8"), text)
        elif file.exists():
            text = f"{file.read_text('utf-8')}\n{text}"
        file.write_text(text, "utf-8")

    def _type(self, command, expected):
        if command.startswith("cd "):
            self.folder = (self.folder / command.removeprefix("cd ")).resolve()
            return
        if exported := re.match(r"export (\w+)=", command):
            self.env[exported[1]] = self._output(f'{command}; printf %s "${exported[1]}"', "")
            return
        if "Serving" in expected:
            said = self._serve(command)
        else:
            said = self._output(command, "".join(ANSWER.findall(expected)))
        wanted, got = (TIME.sub("TIME", each) for each in (ANSWER.sub("", expected), said))
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(wanted, got, flags), f"$ {command}\n{said}"

    def _start(self, command, stdin):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        return subprocess.Popen(
            command, shell=True, cwd=self.folder, env=self.env, stdin=stdin, **options
        )

    def _output(self, command, typed):
        pty = pytest.importorskip("pty", reason="needs a POSIX shell and pseudo-terminal")
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", 0) as keys, open(terminal):
            keys.write(typed.encode() + b"\x04")  # Ctrl-D ends a question that the page lacks.
            return self._start(command, terminal).communicate()[0]

    def _serve(self, command):
        process = self._stack.enter_context(self._start(f"exec {command}", subprocess.DEVNULL))
        self._stack.callback(process.terminate)
        said = ""
        while "Serving" not in said and (line := process.stdout.readline()):
            said += line
        return said


@contextlib.contextmanager
def reading(folder):
    with contextlib.ExitStack() as stack:
        yield Reader(folder, stack)


def _merged(old, new):
    """`new` goes where the first definition that it replaces was, or else at the end."""
    names = {_name_of(statement) for statement in ast.parse(new).body} - {None}
    module = ast.parse(old)
    replaced = [index for index, each in enumerate(module.body) if _name_of(each) in names]
    at = min(replaced, default=len(module.body))
    after = [each for each in module.body[at:] if _name_of(each) not in names]
    module.body[at:] = ast.parse(new).body + after
    return ast.unparse(module)


def _name_of(statement):
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0])
    return getattr(statement, "name", None)
