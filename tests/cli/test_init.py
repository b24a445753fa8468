import json
import re
import subprocess
import sys
import tomllib

import pytest
from support.project_cli import invoke, serving, spawn, write

FILES = ["server.py", "pyproject.toml", "README.md", ".gitignore", "tests/test_server.py"]
METADATA = {"METADATA": "Name: mcptoolforge\nVersion: 1"}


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


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "https://example.com/a b.whl"}, "https://example.com/a%20b.whl"),
        (
            {
                "url": "ssh://git@example.com/forge",
                "vcs_info": {"vcs": "git", "commit_id": "c0ffee"},
                "subdirectory": "python",
            },
            "git+ssh://git@example.com/forge@c0ffee#subdirectory=python",
        ),
    ],
)
def test_a_source_that_others_can_reach_is_named_and_not_copied(tmp_path, origin, source):
    write(tmp_path / "site/mcptoolforge-1.dist-info", METADATA)
    write(tmp_path / "site/mcptoolforge-1.dist-info", {"direct_url.json": json.dumps(origin)})
    spawn("init", "new", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")})
    dependencies = read_toml(tmp_path / "new")["project"]["dependencies"]
    assert dependencies == [f"mcptoolforge[dev] @ {source}"]
    assert not (tmp_path / "new/vendor").exists()


def test_with_no_source_and_nothing_to_copy_nothing_is_written(tmp_path):
    write(tmp_path / "site/mcptoolforge-1.dist-info", METADATA)
    result = spawn("init", "new", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")})
    assert result.returncode == 1
    assert "Install MCPToolForge with pip" in result.stderr
    assert not (tmp_path / "new").exists()


def test_a_dockerfile_is_written_only_when_asked_for_and_never_over_another(tmp_path):
    write(tmp_path, {"Dockerfile": "mine"})
    assert "Dockerfile already exists" in invoke("init", "--docker", cwd=tmp_path).stderr
    assert invoke("init", cwd=tmp_path).exit_code == 0
    assert (tmp_path / "Dockerfile").read_text() == "mine"


def test_the_containers_command_and_health_check_work_outside_a_container(tmp_path, monkeypatch):
    invoke("init", "app", "--docker", cwd=tmp_path)
    project, volume = tmp_path / "app", tmp_path / "volume"
    volume.mkdir()
    dockerfile = (project / "Dockerfile").read_text()
    for name, path in re.findall(r"^ENV (\w+)=/data/(.*)", dockerfile, re.MULTILINE):
        monkeypatch.setenv(name, str(volume / path))
    probe, command = map(json.loads, re.findall(r"CMD (\[.*)", dockerfile))
    assert command[:2] == ["mcptoolforge", "run"]

    with serving(*command[2:], "--host", "127.0.0.1", "--port", "0", cwd=project) as url:
        code = probe[-1].replace("http://127.0.0.1:8000", url.removesuffix("/mcp"))
        assert code != probe[-1]
        subprocess.run([sys.executable, "-c", code], check=True)
    spawn("call", "add_note", "text=Hello", "--yes", cwd=project)
    assert {"store.db", "notes.txt"} <= {file.name for file in volume.iterdir()}
