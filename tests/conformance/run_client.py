"""Run the official suite's client scenarios against the gateway, and judge every check."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# DPoP, workload identity, and a client's own checks of skills.
LEFT_OUT = ("auth/dpop", "auth/wif", "sep-2640")
LEAST_SCENARIOS = 41
CLIENT = shlex.join([sys.executable, str(Path(__file__).with_name("client.py"))])


def suite(*arguments, **options):
    command = [shutil.which("conformance"), *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def scenarios():
    listed = suite("list").stdout.partition("Client scenarios")[2].partition("\n\n")[0]
    return [name for name in re.findall(r"- (\S+)", listed) if not name.startswith(LEFT_OUT)]


def judge(scenario):
    """How many checks passed, and what went wrong."""
    with tempfile.TemporaryDirectory() as scratch:
        env = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")}
        env["HOME"] = scratch
        flags = "--command", CLIENT, "--scenario", scenario, "--timeout", "90000", "-o", scratch
        ended = suite("client", *flags, env=env)
        files = Path(scratch).rglob("checks.json")
        checks = [check for file in files for check in json.loads(file.read_text("utf-8"))]
    problems = [
        f"{check['status']} {check['id']}: {check.get('errorMessage') or check['description']}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    passed = sum(check["status"] == "SUCCESS" for check in checks)
    if problems or ended.returncode or not passed:
        output = ended.stdout + ended.stderr
        problems.append(output[max(output.find("Client exited"), 0) :].partition("Checks:")[0])
    return passed, problems


def main():
    names = sys.argv[1:] or scenarios()
    with ThreadPoolExecutor(2) as pool:
        results = dict(zip(names, pool.map(judge, names), strict=True))
    failed = [name for name, (_, problems) in results.items() if problems]
    for name in failed:
        print(name, *results[name][1], sep="\n  ")
    checks = sum(passed for passed, _ in results.values())
    print(f"client: {len(names) - len(failed)} of {len(names)} scenarios, {checks} checks passed")
    if failed or not (sys.argv[1:] or len(names) >= LEAST_SCENARIOS):
        sys.exit(1)


if __name__ == "__main__":
    main()
