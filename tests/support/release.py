"""The earlier releases, taken from this repository's history, to run beside today's code."""

import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
COMMITS = {1: "eb893ce", 2: "6aab378"}


@pytest.fixture(scope="session")
def first_release():
    return release(COMMITS[1])


@pytest.fixture(scope="session", params=COMMITS)
def older_release(request):
    """The format of its stores, and its environment."""
    return request.param, release(COMMITS[request.param])


def release(commit):
    """The environment in which `python` imports it."""
    # The files are kept from one run to the next, so that Python compiles them only once.
    folder = REPOSITORY / ".tools" / "releases" / commit
    if not folder.exists():
        _extract(commit, folder)
    return {"PYTHONPATH": str(folder / "src")}


def _extract(commit, folder):
    command = ["git", "archive", commit, "src"]
    try:
        archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES")
        (pytest.fail if is_required else pytest.skip)(f"this needs git, and the commit {commit}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(unfinished, filter="data")
    try:
        unfinished.rename(folder)
    except OSError:  # Another worker was first.
        shutil.rmtree(unfinished)
        assert folder.exists()
