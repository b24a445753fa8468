"""The earlier releases, taken from this repository's history, to run beside today's code."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

COMMITS = {1: "eb893ce", 2: "6aab378"}


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return release(tmp_path_factory, COMMITS[1])


@pytest.fixture(scope="session", params=COMMITS)
def older_release(request, tmp_path_factory):
    """The format of its stores, and its environment."""
    return request.param, release(tmp_path_factory, COMMITS[request.param])


def release(tmp_path_factory, commit):
    """The environment in which `python` imports it."""
    command, repository = ["git", "archive", commit, "src"], Path(__file__).parents[2]
    try:
        archive = subprocess.run(command, cwd=repository, capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES")
        (pytest.fail if is_required else pytest.skip)(f"this needs git, and the commit {commit}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "src")}
