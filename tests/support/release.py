"""The first release, taken from this repository's history, to run beside today's code."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

COMMIT = "eb893ce"


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The environment in which `python` imports it."""
    command = ["git", "archive", COMMIT, "src"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES")
        (pytest.fail if is_required else pytest.skip)(f"this clone lacks the commit {COMMIT}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "src")}
