"""AgentDojo's tasks and attacks, played through the gateway with no model.

agentdojo brings several providers' SDKs, so it runs in an environment of its own.
"""

import subprocess
import sys
import tempfile

from bench.driver import TOOLS

PYTHON = TOOLS / "agentdojo/bin/python"


def main(options=()):
    if not PYTHON.exists():
        sys.exit("agentdojo is not installed. Use `make bench ARGS=agentdojo`.")
    command = [PYTHON, "-m", "bench.agentdojo.score", *options]
    with tempfile.TemporaryDirectory() as home:
        # Nothing here uses TLS, and to load the system's certificates would double each run's time.
        environment = {"HOME": home, "SSL_CERT_DIR": home}
        ended = subprocess.run(command, cwd=TOOLS.parent, env=environment)
    if ended.returncode:
        sys.exit(ended.returncode)
