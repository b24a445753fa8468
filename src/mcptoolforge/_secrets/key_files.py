"""The names of files that usually hold keys or passwords."""

import re

# Each pattern is for a path in lower case, with a slash before each of its names.
_KEY_FILES = (
    r"\.env(?:\.[^/]*|rc)?|[._]netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials",
    r"\.?credentials(?:\.json|\.toml)?|secrets\.(?:json|toml|ya?ml)",
    r"id_(?:rsa|dsa|ecdsa|ed25519)[^/]*",
    r"[^/]*\.(?:env|pem|key|p12|pfx|jks|kdbx|tfstate)",
    r"\.claude\.json|claude_desktop_config\.json|\.codex/auth\.json",
)
_KEY_FOLDERS = r"\.(?:ssh|gnupg|aws|azure|kube|docker|config/(?:gh|gcloud))"
_HOLDS_KEYS = re.compile(rf"/(?:{'|'.join(_KEY_FILES)})$|/{_KEY_FOLDERS}(?:/|$)")
_HARMLESS_ENDINGS = (".example", ".sample", ".template", ".dist", ".pub", "/.ssh/known_hosts")


def is_key_file(path: str) -> bool:
    """`path` may also be a revision of git that names a file, such as `HEAD:.env`."""
    path = path.lower().replace("\\", "/")
    readings = {f"/{each}" for each in (path, path.partition(":")[2], path.rpartition(":")[2])}
    return any(_HOLDS_KEYS.search(e) and not e.endswith(_HARMLESS_ENDINGS) for e in readings)
