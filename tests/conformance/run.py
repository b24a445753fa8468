"""`make conformance`: run the official suite against server.py, and judge every check.

The suite's own exit code ignores warnings and unscored scenarios, and an empty server passes a
third of it. So nothing may fail or warn here, and enough must pass.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from support.http_server import HttpServer  # noqa: E402

LEAST_PASSED = {"2025-11-25": 84, "2026-07-28": 196}
# No revision requires these, so each is asked for by name.
SKILLS = {
    "sep-2640-skills-enumeration": 32,
    "sep-2640-skills-manifest": 6,
    "sep-2640-skills-directory": 7,
}


def runs_of(revision):
    """A name for each run of the suite, its flags, and how many checks must pass."""
    yield revision, ["--requirements", revision], LEAST_PASSED[revision]
    if revision == "2026-07-28":
        for scenario, least in SKILLS.items():
            yield scenario, ["--scenario", scenario], least


def problems_of(name, flags, least, url, folder):
    command = [shutil.which("conformance"), "server", "--url", url, "-o", folder]
    ended = subprocess.run([*command, *flags], capture_output=True, encoding="utf-8")
    counts, problems = Counter(), []
    for file in sorted(folder.glob("*/checks.json")):
        for check in json.loads(file.read_text(encoding="utf-8")):
            counts[check["status"]] += 1
            if check["status"] in ("FAILURE", "WARNING"):
                reason = check.get("errorMessage") or check["description"]
                problems.append(f"{check['status']} {file.parent.name} {check['id']}: {reason}")
    print(
        f"{name}: {counts['SUCCESS']} passed, {counts['FAILURE']} failed, "
        f"{counts['WARNING']} warned, {counts['SKIPPED']} skipped"
    )
    if counts["SUCCESS"] < least:
        problems.append(f"At least {least} checks must pass.")
    if ended.returncode and not problems:
        problems.append(f"The suite exited with {ended.returncode}:\n{ended.stdout}{ended.stderr}")
    return problems


def through_gateway(scratch):
    """The fixture's tools have no hints, so each is a write, and a rule allows it, also twice."""
    upstream = [sys.executable, "-m", "mcptoolforge", "run", "--file", str(HERE / "server.py")]
    upstream += ["--store", f"{scratch}/upstream.db"]
    # The suite repeats these after they failed or paused, when an equal write would be asked about.
    reads = '["test_error_handling", "failing_job", "test_input_required_result_elicitation"]'
    rules = f'reads = {reads}\n[[rules]]\nrule = "allow"\nrepeats = true\n'
    Path(scratch, "rules.toml").write_text(rules)
    return ["--mcp", shlex.join(upstream), "--rules", f"{scratch}/rules.toml"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--revision", choices=LEAST_PASSED, help="run only this one")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the results under DIR")
    parser.add_argument("--gateway", action="store_true", help="put the gateway in front")
    options = parser.parse_args()
    if not shutil.which("conformance"):
        sys.exit("The conformance suite is not on PATH. Run this through: make conformance")
    has_failed = False
    with tempfile.TemporaryDirectory() as scratch:
        env = {"MCPTOOLFORGE_STORE": f"sqlite:///{scratch}/store.db"}
        flags = through_gateway(scratch) if options.gateway else ["--file", HERE / "server.py"]
        with HttpServer.run(*flags, env=env) as server:
            revisions = [options.revision] if options.revision else LEAST_PASSED
            for name, flags, least in (run for each in revisions for run in runs_of(each)):
                (parent := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
                folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))
                for problem in problems_of(name, flags, least, server.url, folder):
                    has_failed = True
                    print(f"  {problem}")
            if has_failed:
                sys.exit(f"The server's log:\n{server.stderr}")


if __name__ == "__main__":
    main()
