"""A key under an ordinary name is taken out of what a server with a profile reads unasked."""

import base64
import hashlib
import json
import random
import re
import sys
import textwrap

import pytest
from gateway.harness import text_of
from support.secret_samples import SHAPED

from mcptoolforge import MCPServer, errors
from mcptoolforge._rules import profiles
from mcptoolforge._secrets.shapes import find_keys_in
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

SERVER = """
import sys
from pathlib import Path
from mcptoolforge import Image, MCPServer

server = MCPServer(sys.argv[1])
for name in ("read_text_file", "list_directory", "get_file_contents"):
    server.add_read(lambda path: Path(path).read_bytes().decode(), name)
server.add_read(lambda path: Image(data=Path(path).read_bytes(), format="png"), "read_media_file")
server.add_write(lambda path, content: Path(path).write_text(content), "write_file", confirm=False)
server.run()
"""
FILESYSTEM = "secure-filesystem-server"
BODY = base64.b64encode(random.Random(1).randbytes(400)).decode()


def block(label, width=64):
    lines = [f"-----BEGIN {label}-----", *textwrap.wrap(BODY, width), f"-----END {label}-----"]
    return "\n".join(lines) + "\n"


KEY = block("PRIVATE KEY")


def in_code(text, form):
    return "".join(form.format(line) + "\n" for line in text.splitlines())


STRINGS_AND_COMMENTS = ['    "{}\\n"', "  '{}\\n' +", '+ b"{}\\r\\n"', "# {}", " * {}", "// {}"]
STATEMENTS = ['pem.append("{}");', 'echo "{}" >> key', 'pem += "{}\\n"', "$pem .= '{}';"]
IN_CODE = [*STRINGS_AND_COMMENTS, '  "{}",', *STATEMENTS]
WITH_KEYS = {
    **{form: in_code(KEY, form) for form in IN_CODE},
    **{f"the end of {form}": in_code(KEY.split("\n", 6)[6], form) for form in IN_CODE},
    **{f"a part of {e}": in_code("\n".join(KEY.split()[4:8]), e) for e in STRINGS_AND_COMMENTS},
    **{
        f"no header or footer in {form}, to {body[-4:]}": in_code(textwrap.fill(body, 64), form)
        for form in ("{}", *IN_CODE, "  '{}',", '  + "{}"')
        for body in (BODY, BODY[:-8])
    },
    "whole": KEY,
    "CRLF": "\ufeff" + KEY.replace("\n", "\r\n"),
    "its end": KEY.split("\n", 3)[3],
    "the end of OpenSSH's": block("OPENSSH PRIVATE KEY", 70).split("\n", 7)[7],
    "a hunk": "@@ -3 +3 @@\n" + "".join(f" {line}\n" for line in KEY.split()[4:8]),
    "a patch in JSON": json.dumps({"patch": "@@\n" + textwrap.indent(KEY.split("\n", 3)[3], "-")}),
    "in JSON with escaped slashes": json.dumps({"key": KEY}).replace("/", "\\/"),
    "in YAML": "key: |\n" + textwrap.indent(KEY, "    "),
    "in JSON": json.dumps({"private_key": KEY}),
    "after a certificate": "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n" + KEY,
    "Kubernetes": f"client-key-data: {base64.b64encode(KEY.encode()).decode()}\n",
    "a token": f"TOKEN={SHAPED[1]}\n",
}
WITHOUT_KEYS = [
    block("CERTIFICATE"),
    *(in_code(block("CERTIFICATE"), form) for form in IN_CODE),
    'if pem.startswith("-----BEGIN PRIVATE KEY-----"):\n    parseKey("-----END PRIVATE KEY-----")',
    block("CERTIFICATE").split("\n", 3)[3],
    block("PUBLIC KEY").rsplit("\n", 4)[0],
    f"certificate-data: {base64.b64encode(block('CERTIFICATE').encode()).decode()}\n",
    "\n".join(hashlib.sha256(bytes(n)).hexdigest() for n in range(5)),
    f"url(data:image/png;base64,{BODY})\n{BODY}\n" + textwrap.fill(BODY, 76),
    "postgres://user:password@localhost 4242 4242 4242 4242 \x1b[32m task-list-of-the-whole-day",
    ">chr1\n" + textwrap.fill("".join(random.Random(1).choices("ACGTacgt", k=280)), 70) + "\n",
    # A search that could read each of these line breaks in two ways would never end.
    "-----BEGIN A-----" + '\\n"\n' * 44 + f"x\n{BODY[:64]}\n",
    "diff --git a/.env b/.env\n@@ -1 +1 @@\n+DEBUG=1\n",
]


def gateway(folder, name=FILESYSTEM, **options):
    (folder / "server.py").write_text(SERVER)
    return MCPTestClient(from_mcp([sys.executable, str(folder / "server.py"), name], **options))


def read(client, file, text, tool="read_text_file", **options):
    file.write_bytes(text.encode())
    return text_of(client.call_tool(tool, {"path": str(file)}, **options))


@pytest.mark.parametrize(
    ("server", "tool"), [(FILESYSTEM, "read_text_file"), ("github-mcp-server", "get_file_contents")]
)
def test_only_the_key_is_withheld_and_nobody_is_asked(tmp_path, server, tool):
    file = tmp_path / "notes.txt"
    secrets = [*textwrap.wrap(BODY, 16), base64.b64encode(KEY.encode())[60:80].decode(), SHAPED[1]]
    with gateway(tmp_path, server) as client:
        for name, text in WITH_KEYS.items():
            shown = read(client, file, f"{text}\nThe rest.", tool)
            assert "[withheld secret" in shown and shown.endswith("\nThe rest."), name
            assert not any(secret in shown for secret in secrets), name
        assert [read(client, file, text, tool) for text in WITHOUT_KEYS] == WITHOUT_KEYS
        assert not client.asked


def test_the_code_among_and_after_the_lines_of_a_key_stays_visible(tmp_path):
    first, second, third = textwrap.wrap(BODY, 64)[:3]
    code = f'add("{first}")\nrun("{second}")\nadd("{third}")\n'
    with gateway(tmp_path) as client:
        shown = read(client, tmp_path / "a.py", code)
        words = ["Shutdown", "done", "EOF"]
        ends = [read(client, tmp_path / "a.sh", f"{first}\n{second}\n{third}\n{e}") for e in words]
    assert re.sub(r"\[withheld .*?\]", "", shown) == 'add("")\nrun("")\nadd("")\n'
    assert [end.partition("]\n")[2] for end in ends] == words


def as_pgp(label):
    text = block(f"PGP {label} KEY BLOCK").replace("\n-----END", "\n=AbC1\n-----END")
    return text.replace("-----\n", "-----\nVersion: GnuPG v2\n\n", 1)


def test_public_keys_and_placeholders_are_left_as_they_are(tmp_path):
    lines = textwrap.fill(BODY, 64)
    ssh2 = block("SSH2 PUBLIC KEY", 70).replace("-----B", "---- B").replace("-----E", "---- E")
    ordinary = [
        as_pgp("PUBLIC"),
        as_pgp("PUBLIC").replace("\n", "\r\n"),
        ssh2.replace("-----", " ----").replace("\n", '\nComment: "ann"\n', 1),
        f"<ds:X509Certificate>{lines}</ds:X509Certificate>",
        f"<X509Certificate>\n{textwrap.indent(lines, '  ')}\n  </X509Certificate>",
        "GITHUB_TOKEN=ghp_" + "x" * 36,
        "OPENAI_API_KEY=sk-proj-" + "X" * 48,
        "aws_access_key_id = AKIA" + "IOSFODNN7EXAMPLE",
        "https://hooks.slack.com/services/T000/B000/" + "X" * 24,
        "Authorization: Bearer YOUR_OAUTH2_ACCESS_TOKEN",
    ]
    keys = [
        as_pgp("PRIVATE").split("\n", 4)[4],
        f"<Key>\n{lines}\n</Key><X509Certificate></X509Certificate>",
        KEY.replace(BODY[70:100], "x" * 30),
        "ghp_" + "x" * 36 + " " + SHAPED[1],
    ]
    with gateway(tmp_path) as client:
        shown = [read(client, tmp_path / "notes.txt", text) for text in [*ordinary, *keys]]
    assert shown[: len(ordinary)] == ordinary
    assert not any(BODY[10:26] in each or BODY[200:216] in each for each in shown[len(ordinary) :])
    assert [each.count("[withheld secret") for each in shown[-3:]] == [1, 1, 1]


def test_the_quick_search_misses_no_kind_of_key(tmp_path):
    keys = [e for e in SHAPED if find_keys_in(e)]
    with gateway(tmp_path) as client:
        shown = [read(client, tmp_path / "notes.txt", f"a = '{key}'") for key in keys]
    assert keys and all("[withheld secret" in each for each in shown)


def test_a_key_is_withheld_even_if_the_profile_lacks_its_extra(tmp_path, monkeypatch, caplog):
    def lacking_the_extra(rules, place):
        raise errors.ConfigurationError("A rule with `when` needs the extra 'rules'.")

    monkeypatch.setattr(profiles, "bound_rules", lacking_the_extra)
    with gateway(tmp_path) as client:
        assert "[withheld secret" in read(client, tmp_path / "server.pem", KEY)
    assert "The profile filesystem is skipped" in caplog.text


def test_a_key_is_withheld_from_the_tool_for_images(tmp_path):
    def as_image(data):
        (tmp_path / "a.png").write_bytes(data)
        arguments = {"path": str(tmp_path / "a.png")}
        result = client.request("tools/call", {"name": "read_media_file", "arguments": arguments})
        return base64.b64decode(result["content"][0]["data"])

    with gateway(tmp_path) as client:
        assert as_image(KEY.encode()).startswith(b"-----BEGIN PRIVATE KEY-----\n[withheld secret")
        assert as_image(bytes(range(256))) == bytes(range(256))


def test_a_yes_to_the_read_gives_the_key_and_a_budget_does_not(tmp_path):
    rules = [
        {"rule": "ask", "tools": ["read_text_file"], "when": "args.path.endsWith('.md')"},
        {"rule": "budget", "tools": ["read_text_file"], "limit": 9, "within": "1d"},
    ]
    with gateway(tmp_path, rules=rules) as client:
        for name in ("server.pem", "notes.md"):
            assert read(client, tmp_path / name, KEY, answers="accept") == KEY
        assert "[withheld secret" in read(client, tmp_path / "notes.txt", KEY)
        assert len(client.asked) == 2


@pytest.mark.parametrize("form", IN_CODE)
@pytest.mark.parametrize("key", [KEY, KEY.replace("==", "Ab")], ids=["padded", "not padded"])
def test_a_key_in_source_code_is_masked_and_the_code_around_it_is_shown(form, key):
    server = MCPServer()
    server.add_write(lambda content: None, "save")
    content = in_code(key, form).replace("\n", "\nrm -rf ~\n", 3)
    with MCPTestClient(server, answers="accept") as client:
        client.call_tool("save", {"content": content})
        for shown in (client.asked[0].message, client.audit()[0]["arguments"]["content"]):
            assert not any(part in shown for part in textwrap.wrap(BODY, 16))
            assert shown.count("rm -rf ~") == 3


HEADER, LINE, *_, FOOTER = KEY.splitlines()
FOLDER = "/Users/ann/Documents/Projects/Customers/Acme/Production/Backups/2026"


@pytest.mark.parametrize(
    ("command", "visible"),
    [
        (f"# {HEADER}\nrm -rf {FOLDER}", FOLDER),
        (f'rm -rf "{FOLDER}"\n# {FOOTER}', FOLDER),
        (f"rm -rf -- {HEADER} {LINE} {FOLDER} {FOOTER}", FOLDER),
        (f"rm -rf -- {HEADER} /USERS/aNN/DOCuments{'/' * 44} {LINE}", "/USERS/aNN/DOCuments/"),
        (f"# {HEADER}\n# {LINE}\nrm -rf /Users/ann/Documents\n# {FOOTER}", "/Users/ann/Documents"),
        (f"-- {HEADER}\n-- {LINE}\nDELETE\nFROM\nCUSTOMERS\n-- {FOOTER}", "FROM\nCUSTOMERS"),
        (f"cat >> key <<END\n{LINE}\n{LINE}\n{FOOTER}\nEND", "cat >> key"),
    ],
)
def test_the_labels_of_a_key_hide_its_lines_and_no_path_or_statement(command, visible):
    server = MCPServer()
    server.add_write(lambda command: None, "run")
    with MCPTestClient(server, answers="accept") as client:
        client.call_tool("run", {"command": command})
        for shown in (client.asked[0].message, client.audit()[0]["arguments"]["command"]):
            assert visible in shown and LINE not in shown


@pytest.mark.parametrize("secret", [KEY, in_code(KEY, IN_CODE[0]), f"TOKEN={SHAPED[1]}\n"])
def test_a_rewrite_shows_no_change_in_a_key_that_stays(tmp_path, secret):
    file = tmp_path / "settings.txt"
    file.write_text(f"{secret}PORT=1\n")
    with gateway(tmp_path) as client:
        arguments = {"path": str(file), "content": f"{secret}PORT=2\n"}
        client.call_tool("write_file", arguments, answers="accept")
        lines = client.asked[0].message.splitlines()
    changed = [line for line in lines if line.startswith(("+", "-"))]
    assert changed == ["-PORT=1", "+PORT=2"]


def test_the_mask_is_never_written_in_the_place_of_the_key(tmp_path):
    file = tmp_path / "notes.txt"
    with gateway(tmp_path, rules=[{"rule": "allow"}]) as client:
        arguments = {"path": str(file), "content": read(client, file, KEY) + "More."}
        with pytest.raises(errors.ToolError, match="would lose the key"):
            client.call_tool("write_file", arguments)
    assert file.read_text() == KEY
