import argparse
import importlib
import shutil
import sys

from bench import agentdojo

USUAL = ["stdio", "start", "http", "features", "writes", "growth"]
PARTS = [*USUAL, "gateway", "release", "rules", "login", "inbox", "soak", "replicas", "outages"]
PARTS += ["masking", "agentdojo"]
NEED_WRK = {"http", "login"}

parser = argparse.ArgumentParser("python -m bench", description="Run it on an idle Linux machine.")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default the first six")
if sys.argv[1:2] == ["agentdojo"]:
    sys.exit(agentdojo.main(sys.argv[2:]))
parts = parser.parse_args().parts or USUAL
if unknown := set(parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")
if NEED_WRK & set(parts) and not shutil.which("wrk"):
    parser.exit(
        1,
        "The HTTP benchmark needs the program wrk, which is not on the PATH. On Debian or Ubuntu, "
        "run `sudo apt-get install wrk`. Or name only parts that do not use it, as in "
        '`make bench ARGS="stdio start"`.\n',
    )
for part in parts:
    importlib.import_module("bench." + {"http": "over_http"}.get(part, part)).main()
