"""A new user's machine: an empty home folder and environment, a project, and one host."""

import json
import shutil
import socket
import subprocess
from pathlib import Path

from support.project_cli import COMMAND, REPOSITORY, missing

SECONDS = 100


class Machine:
    def __init__(self, folder, program):
        """`program` is the host's command, which `make test-hosts` has installed."""
        programs = REPOSITORY / ".tools/hosts" / program / "node_modules/.bin"
        if not (programs / program).exists():
            missing(f"{program} is not installed: use `make test-hosts`")
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            missing("a host runs only where loopback is the only network: use `make test-hosts`")
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        shutil.copy(Path(__file__).with_name("shop.py"), self.project / "server.py")
        node = REPOSITORY / ".tools/node_modules/.bin"
        self.env = {"HOME": str(self.home), "PATH": f"{programs}:{node}:/usr/bin:/bin"}

    def save(self, name, text):
        file = self.home / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def run(self, *command):
        done = subprocess.run(
            command,
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SECONDS,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def mcptoolforge(self, *arguments):
        return self.run(*COMMAND, *arguments)

    @property
    def refunds(self):
        file = self.project / "refunds.txt"
        return file.read_text().split() if file.exists() else []

    def trail(self):
        """The audit records, as `audit` finds them from the user's shell."""
        return json.loads(self.mcptoolforge("audit", "--json"))
