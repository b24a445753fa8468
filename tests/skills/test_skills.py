import hashlib
import subprocess
import sys

import pytest

from mcptoolforge import MCPServer, Principal, errors
from mcptoolforge.testing import MCPTestClient


def skill_text(name="refunds", more=""):
    return f"---\nname: {name}\ndescription: Decide on a refund.\n{more}---\nLook it up.\n"


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def serving(root, **options):
    server = MCPServer()
    server.add_skills(root, **options)
    return server


def manifest(client, uri):
    return [
        each["uri"] for each in client.request("skills/get", {"uri": uri})["skill"]["resources"]
    ]


def children(client, uri):
    found = client.request("resources/directory/read", {"uri": uri})["resources"]
    return {each["uri"].removeprefix(uri): each["mimeType"] for each in found}


def test_every_file_reads_back_as_the_bytes_of_its_digest(tmp_path):
    files = {
        "refunds/SKILL.md": skill_text(more="when: 2026-01-01\nmetadata: {country: NO, n: 2}\n"),
        "refunds/a b/café #1 {x} 100%.txt": b"\xef\xbb\xbfone\r\ntwo",
        "refunds/empty": b"",
        "refunds/latin.csv": b"caf\xe9",
        "refunds/logo.png": b"\x89PNG\0",
    }
    client = MCPTestClient(serving(write(tmp_path, files)))
    [skill] = client.request("skills/list")["skills"]
    assert skill == client.request("skills/get", {"uri": "skill://refunds/SKILL.md"})["skill"]
    assert skill["frontmatter"] == {
        "name": "refunds",
        "description": "Decide on a refund.",
        "when": "2026-01-01",
        "metadata": {"country": "NO", "n": 2},
    }
    served = []
    for file in skill["resources"]:
        content = client.read_resource(file["uri"]).content
        served.append(data := content.encode() if isinstance(content, str) else content)
        assert file["digest"] == f"sha256:{hashlib.sha256(data).hexdigest()}"
        assert file["size"] == len(data)
    assert sorted(served) == sorted((tmp_path / path).read_bytes() for path in files)


def test_crlf_and_a_byte_order_mark_change_nothing(tmp_path):
    text = skill_text(more="notes: |\n  one\n  two\n")
    seen = []
    for name, saved in {"clean": text, "windows": "\ufeff" + text.replace("\n", "\r\n")}.items():
        client = MCPTestClient(serving(write(tmp_path / name, {"refunds/SKILL.md": saved})))
        seen.append(
            (client.request("skills/list"), client.read_resource("skill://refunds/SKILL.md"))
        )
    assert seen[0] == seen[1]


def test_groups_nested_skills_directories_and_pages(tmp_path):
    files = {
        "README.md": "Not a skill's.",
        "desk/refunds/SKILL.md": skill_text(),
        "desk/refunds/abroad/SKILL.md": skill_text("abroad"),
        "desk/refunds/notes/skill.md": "Only a file.",
    }
    (write(tmp_path, files) / "desk/refunds/empty").mkdir()
    server = serving(tmp_path, prefix="acme")
    client, top = MCPTestClient(server), "skill://acme/desk/refunds"
    assert manifest(client, f"{top}/abroad/SKILL.md") == [f"{top}/abroad/SKILL.md"]
    assert manifest(client, f"{top}/SKILL.md") == [
        f"{top}/{path}" for path in ("SKILL.md", "abroad/SKILL.md", "notes/skill.md")
    ]
    assert children(client, "skill://acme") == {"/desk": "inode/directory"}
    assert children(client, top) == {
        "/SKILL.md": "text/markdown",
        **dict.fromkeys(["/abroad", "/empty", "/notes"], "inode/directory"),
    }
    assert children(client, f"{top}/empty") == {}
    paging = MCPTestClient(server, page_size=1)
    first = paging.request("skills/list")
    second = paging.request("skills/list", {"cursor": first["nextCursor"]})
    names = [skill["frontmatter"]["name"] for skill in first["skills"] + second["skills"]]
    assert (names, "nextCursor" in second) == (["refunds", "abroad"], False)


def test_the_folder_can_be_the_skill_and_an_older_client_sees_resources(tmp_path):
    server = serving(write(tmp_path / "refunds", {"SKILL.md": skill_text()}))
    [listed] = MCPTestClient(server, revision="2025-06-18").list_resources()
    assert (listed.uri, listed.name) == ("skill://refunds/SKILL.md", "refunds")
    assert listed.description == "Decide on a refund."


@pytest.mark.skipif(sys.platform == "win32", reason="Making a link needs a privilege")
def test_nothing_outside_the_folder_or_hidden_in_it_is_served(tmp_path):
    files = {"refunds/SKILL.md": skill_text(), "refunds/.env": "KEY", "shared.md": "Shared"}
    root = write(tmp_path / "skills", files)
    write(tmp_path, {"secret.txt": "Secret", "other/SKILL.md": skill_text("other")})
    for link, target in {
        "refunds/secret.txt": tmp_path / "secret.txt",
        "refunds/env.txt": root / "refunds/.env",
        "refunds/up": tmp_path,
        "refunds/broken": tmp_path / "nothing",
        "refunds/loop": root / "refunds/loop",
        "refunds/shared.md": root / "shared.md",
        "other": tmp_path / "other",
    }.items():
        (root / link).symlink_to(target)
    client = MCPTestClient(serving(root))
    uris = [each.uri for each in client.list_resources()]
    assert uris == ["skill://refunds/SKILL.md", "skill://refunds/shared.md"]
    for path in ("secret.txt", ".env", "up/secret.txt", "../../secret.txt", "%2e%2e/shared.md"):
        for method in ("resources/read", "skills/get", "resources/directory/read"):
            with pytest.raises(errors.ProtocolError) as refused:
                client.request(method, {"uri": f"skill://refunds/{path}"})
            assert refused.value.code == -32602
    (root / "refunds/SKILL.md").unlink()
    (root / "refunds/SKILL.md").symlink_to(tmp_path / "other/SKILL.md")
    with pytest.raises(errors.ResourceRegistrationError, match="must be a file inside"):
        serving(root)


def test_scopes_and_mounting(tmp_path):
    parent = MCPServer()
    client = MCPTestClient(parent, principal=Principal("user-1"))
    with pytest.raises(errors.ProtocolError, match="Method not found"):
        client.request("skills/list")
    parent.mount(serving(write(tmp_path, {"refunds/SKILL.md": skill_text()}), scopes=["desk"]), "a")
    declared = client.request("server/discover")["capabilities"]["extensions"]
    assert declared == {"io.modelcontextprotocol/skills": {"directoryRead": True}}
    listed = client.request("skills/list")
    assert (listed["skills"], listed["cacheScope"], client.list_resources()) == ([], "private", [])
    for method in ("skills/get", "resources/read"):
        with pytest.raises(errors.InsufficientScopeError):
            client.request(method, {"uri": "skill://refunds/SKILL.md"})
    with pytest.raises(errors.ProtocolError, match="not a directory"):
        children(client, "skill://refunds")
    clerk = MCPTestClient(parent, principal=Principal("user-2", scopes=["desk"]))
    assert children(clerk, "skill://refunds") == {"/SKILL.md": "text/markdown"}
    read = clerk.request("resources/directory/read", {"uri": "skill://refunds"})
    assert (read["ttlMs"], read["cacheScope"]) == (listed["ttlMs"], "private")
    with pytest.raises(errors.ResourceAlreadyRegisteredError, match="prefix"):
        parent.add_skills(tmp_path)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "must begin with"),
        ("# Refunds\n", "must begin with"),
        ("---\nname: refunds\n", "must end with"),
        ("---\n---\n", "needs the lines"),
        ("---\n- refunds\n---\n", "needs the lines"),
        ("---\nname: refunds\n---\n", "no description"),
        ("---\nname: refunds\ndescription: Use when: asked\n---\n", "not YAML.*line 3"),
        ("---\nname: refunds\ndescription: [a]\n---\n", "description must be text"),
        ("---\nname: refunds\ndescription: ' '\n---\n", "from 1 to 1,024"),
        (f"---\nname: refunds\ndescription: {'a' * 1025}\n---\n", "from 1 to 1,024"),
        (skill_text("Refunds"), "lower-case"),
        (skill_text("re--funds"), "single hyphens"),
        (skill_text("returns"), "its folder's is 'refunds'"),
        (skill_text(more="metadata: none\n"), "metadata must be"),
        (skill_text(more=f"a: &a {'a' * 1000}\nb: [{'*a, ' * 200}]\n"), "over 100,000"),
        (skill_text().encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_a_bad_skill_is_an_error_that_names_the_file(tmp_path, content, reason):
    write(tmp_path, {"refunds/SKILL.md": content})
    with pytest.raises(errors.ResourceRegistrationError, match=reason) as refused:
        serving(tmp_path)
    assert str(tmp_path / "refunds" / "SKILL.md") in str(refused.value)


def test_a_missing_empty_or_misspelled_folder_is_an_error(tmp_path):
    with pytest.raises(errors.ResourceRegistrationError, match="is not a folder"):
        serving(tmp_path / "missing")
    with pytest.raises(errors.ResourceRegistrationError, match="holds no skill"):
        serving(tmp_path)
    with pytest.raises(errors.ResourceRegistrationError, match="must be spelled SKILL"):
        serving(write(tmp_path, {"refunds/skill.md": skill_text()}))


def test_a_skill_may_reach_the_limits_but_not_pass_them(tmp_path):
    files = {f"refunds/{number}": "" for number in range(511)} | {"refunds/SKILL.md": skill_text()}
    files["refunds/0"] = bytes(16 * 1024 * 1024 - len(skill_text()))
    client = MCPTestClient(serving(write(tmp_path, files)))
    assert len(manifest(client, "skill://refunds/SKILL.md")) == 512
    for extra in ({"refunds/1": "a"}, {"refunds/1": "", "refunds/one-more": ""}):
        with pytest.raises(errors.ResourceRegistrationError, match="512 files and 16 MiB"):
            serving(write(tmp_path, extra))


def test_a_path_starts_beside_the_file_and_a_missing_extra_is_named(tmp_path):
    program = "from mcptoolforge import MCPServer\nMCPServer().add_skills('skills/')\n"
    files = {
        "skills/refunds/SKILL.md": skill_text(),
        "server.py": program,
        "bare.py": f"import sys\nsys.modules['yaml'] = None\n{program}",
    }
    write(tmp_path, files)
    subprocess.run([sys.executable, tmp_path / "server.py"], cwd=tmp_path.parent, check=True)
    bare = subprocess.run([sys.executable, tmp_path / "bare.py"], capture_output=True, text=True)
    assert "Skills need the 'skills' extra" in bare.stderr
