"""How a new project can depend on this package, so that it installs on another machine too.

The bare name on an index is someone else's package, and a path is of use on one machine only.
"""

import base64
import hashlib
import importlib.metadata
import io
import json
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import click

_NAME = "mcptoolforge"
_PACKAGE = Path(__file__).parents[1]
_METADATA_FILES = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


def remote_source() -> str | None:
    """The URL that this package was installed from (PEP 610), unless it is on this machine."""
    record = _distribution().read_text("direct_url.json")
    if record is None:
        return None
    origin = json.loads(record)
    url: str = origin["url"].replace(" ", "%20")
    if urlsplit(url).scheme == "file":
        return None
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return url


def as_wheel() -> tuple[str, bytes]:
    """The name and content of a wheel of the running package. It needs no build tool or network."""
    distribution = _distribution()
    stem = f"{_NAME}-{distribution.version}"
    files = {
        f"{_NAME}/{file.relative_to(_PACKAGE).as_posix()}": file.read_bytes()
        for file in sorted(_PACKAGE.rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }
    for name in _METADATA_FILES:
        text = distribution.read_text(name)
        if text is None:
            raise _not_installed()
        files[f"{stem}.dist-info/{name}"] = text.encode()
    record = f"{stem}.dist-info/RECORD"
    lines = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()

    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            # A `ZipInfo` has a fixed date, so the same package always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", wheel.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _distribution() -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution(_NAME)
    except importlib.metadata.PackageNotFoundError:
        raise _not_installed() from None


def _not_installed() -> click.ClickException:
    return click.ClickException(
        "The new project needs a copy of MCPToolForge, and this one lacks its package metadata. "
        "Install MCPToolForge with pip, from its clone or git URL, and run `init` again."
    )
