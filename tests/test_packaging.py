"""Real installs, outside the checkout. They need the package index that pip is set up for."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest
from support.project_cli import REPOSITORY, missing, request, write

# Read before HOME is replaced, so that pip finds its index and its cache.
PIP_ENVIRONMENT = {**os.environ, "PIP_CONSTRAINT": (REPOSITORY / "constraints.txt").as_uri()}

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd, **options):
    ended = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def pip(*args, cwd):
    return run(sys.executable, "-m", "pip", *args, cwd=cwd, env=PIP_ENVIRONMENT)


def dependencies(project):
    return tomllib.loads((project / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]


@pytest.fixture
def source(tmp_path):
    """A copy of what the package is built from."""
    folder = tmp_path / "source"
    shutil.copytree(REPOSITORY / "src", folder / "src", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, folder)
    return folder


def test_a_new_user_starts_from_a_wheel(source, tmp_path):
    pip("wheel", "--no-deps", source, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    files = [path for path in (source / "src").rglob("*") if path.is_file()]
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    assert {file.relative_to(source / "src").as_posix() for file in files} - packed == set()
    assert "mcptoolforge/py.typed" in packed
    assert any(name.endswith("/LICENSE") for name in packed)
    shutil.rmtree(source)

    venv.create(tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    python, command = (shutil.which("python", path=scripts), scripts / "mcptoolforge")
    pip("--python", python, "install", "--no-compile", wheel, cwd=tmp_path)
    installed = json.loads(pip("--python", python, "list", "--format=json", cwd=tmp_path))
    assert len(installed) <= 21
    assert "mcp" not in [each["name"] for each in installed]

    project = tmp_path / "notes"
    assert "uninstall" in run(command, "--help", cwd=tmp_path)
    run(command, "init", project, cwd=tmp_path)
    assert dependencies(project) == [f"mcptoolforge[dev] @ {{root:uri}}/vendor/{wheel.name}"]
    with zipfile.ZipFile(project / "vendor" / wheel.name) as archive:
        assert set(archive.namelist()) == packed
    assert "[write, confirmed]" in run(command, "list", cwd=project)
    assert "containing" in run(command, "inspect", "list_notes", cwd=project)
    hello = request(1, "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
    greeting = json.loads(run(command, "run", cwd=project, input=hello))
    assert greeting["result"]["serverInfo"]["name"] == "notes"

    listed = run(command, "list", "--root", REPOSITORY / "examples/orders", cwd=tmp_path)
    assert "refund" in listed and "triage" not in listed

    # A colleague has the project's folder, in another place, and no MCPToolForge.
    pip("--python", python, "uninstall", "--yes", "mcptoolforge", cwd=tmp_path)
    wheel.unlink()
    copy = project.rename(tmp_path / "a colleague's copy")
    pip("--python", python, "install", "--no-compile", "--editable", ".[test]", cwd=copy)
    assert "2 passed" in run(scripts / "pytest", cwd=copy)
    assert run(command, "call", "add_note", "text=Hi", "--yes", cwd=copy) == "Saved.\n"


def test_a_new_projects_wheel_holds_the_modules_beside_its_server(tmp_path):
    run(sys.executable, "-m", "mcptoolforge", "init", "notes", cwd=tmp_path)
    wanted = ["helpers.py", "shop/__init__.py", "shop/build/plans.py", "plain/rates.py"]
    unwanted = [".env", "secrets.json", ".venv/lib/a.py", "venv/lib/a.py", ".tox/a.py"]
    write(tmp_path / "notes", dict.fromkeys(wanted + unwanted, ""))
    pip("wheel", "--no-deps", tmp_path / "notes", cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {"server.py", *wanted}


def test_it_installs_from_a_git_url_and_a_local_one_is_not_named_in_a_new_project(source, tmp_path):
    if not shutil.which("git"):
        missing("git is not installed")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for args in (["init"], ["add", "."], [*author, "commit", "--message", "Copy"]):
        run("git", *args, cwd=source)
    url, site = f"git+{source.as_uri()}", tmp_path / "site"
    pip("install", "--no-deps", "--no-compile", "--target", site, url, cwd=tmp_path)

    def python(*args):
        return run(sys.executable, *args, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})

    assert python("-c", "import mcptoolforge; print(mcptoolforge.__file__)").startswith(str(site))
    python("-m", "mcptoolforge", "init")
    [wheel] = (tmp_path / "vendor").iterdir()
    assert dependencies(tmp_path) == [f"mcptoolforge[dev] @ {{root:uri}}/vendor/{wheel.name}"]
    assert python("-m", "mcptoolforge", "call", "add_note", "text=Hi", "--yes") == "Saved.\n"
