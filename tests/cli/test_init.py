import json
import subprocess
import sys
import tomllib

import pytest
from support.project_cli import invoke, spawn, write

FILES = ["server.py", "pyproject.toml", "README.md", ".gitignore", "tests/test_server.py"]


def read_toml(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))


def test_a_new_project_works_passes_its_test_and_passes_check(tmp_path):
    assert invoke("init", "new/notes", cwd=tmp_path).exit_code == 0
    project = tmp_path / "new/notes"
    assert all((project / name).is_file() for name in FILES)
    assert invoke("call", "add_note", "text=Hello", "--yes", cwd=project).stdout == "Saved.\n"
    assert json.loads(invoke("call", "list_notes", cwd=project / "tests").stdout) == ["Hello"]
    checked = invoke("check", "--strict", "--no-launch", cwd=project)
    assert checked.exit_code == 0, checked.output
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "--disable-plugin-autoload"],
        cwd=project,
        capture_output=True,
        text=True,
    )
    assert "2 passed" in tested.stdout


@pytest.mark.parametrize("name", FILES)
def test_nothing_is_written_if_one_file_exists(tmp_path, name):
    write(tmp_path, {name: "mine"})
    result = invoke("init", cwd=tmp_path)
    assert result.exit_code == 1
    assert name in result.stderr and "--force" in result.stderr
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]
    assert invoke("init", "--force", cwd=tmp_path).exit_code == 0
    assert (tmp_path / name).read_text() != "mine"


def test_a_file_in_place_of_the_folder(tmp_path):
    write(tmp_path, {"taken": ""})
    result = invoke("init", "taken", cwd=tmp_path)
    assert result.exit_code == 1
    assert "cannot be written" in result.stderr


@pytest.mark.parametrize(
    ("folder", "name"),
    [("My $erver's 2.0", "My-erver-s-2-0"), ("日本", "my-server"), ("mcptoolforge", "my-server")],
)
def test_any_folder_name_gives_a_valid_project(tmp_path, folder, name):
    invoke("init", folder, cwd=tmp_path)
    assert read_toml(tmp_path / folder)["project"]["name"] == name
    assert json.loads(invoke("inspect", "--json", cwd=tmp_path / folder).stdout)["name"] == name


def test_with_no_recorded_source_there_is_no_bare_name(tmp_path):
    write(tmp_path, {"site/mcptoolforge-1.dist-info/METADATA": "Name: mcptoolforge\nVersion: 1"})
    result = spawn("init", "new", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")})
    assert "path or git URL" in result.stderr
    assert read_toml(tmp_path / "new")["project"]["dependencies"] == []
