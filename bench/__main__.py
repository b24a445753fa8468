import argparse
import importlib

USUAL = ["stdio", "http", "features", "growth"]
PARTS = [*USUAL, "gateway", "release", "rules", "login", "soak", "replicas"]

parser = argparse.ArgumentParser("python -m bench", description="Run it on an idle Linux machine.")
parser.add_argument(
    "parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default the first four"
)
parts = parser.parse_args().parts or USUAL
if unknown := set(parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")
for part in parts:
    importlib.import_module("bench." + {"http": "over_http"}.get(part, part)).main()
