"""Made-up secrets. They are put together here, so that no scanner takes this file for a leak."""

import base64
import random

MASK = r"\[(?:secret [0-9a-f]{8}|card [0-9]{4})\]"

SHAPED = [
    "AKIA" + "A1B2" * 4,
    "ghp_" + "a1B2" * 9,
    "github_pat_" + "a1B_" * 20,
    "glpat-" + "a1B2" * 5,
    "xoxb-" + "1234567890-" + "a1B2" * 6,
    "sk_live_" + "a1B2" * 6,
    "sk-proj-" + "a1B2" * 12,
    "sk-ant-api03-" + "a1B2" * 20 + "-x_AA",
    "AIza" + "a1B2c" * 7,
    "hf_" + "aB" * 17,
    ".".join(["eyJ" + "hbGciOiJIUzI1NiJ9", "eyJ" + "zdWIiOiJhbm4ifQ", "a1B2" * 10]),
    "4111111111111111",
    "5555 5555 5555 4444",
    "3782-822463-10005",
]

_BODY = base64.encodebytes(random.Random(1).randbytes(190)).decode()
PRIVATE_KEY = "-----BEGIN " + f"PRIVATE KEY-----\n{_BODY}-----END PRIVATE KEY-----"
