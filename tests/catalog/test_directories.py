import os

import pytest

from mcptoolforge import ResourceExecutionError, ResourceNotFoundError, ResourceRegistrationError


@pytest.fixture
def folder(tmp_path, server):
    root = tmp_path / "docs"
    (root / "sub").mkdir(parents=True)
    (root / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    (root / "sub" / "é #1%41.png").write_bytes(b"\x89PNG\x00")
    (root / ".env").write_text("secret")
    (tmp_path / "docs-private").mkdir()
    (tmp_path / "docs-private" / "key").write_text("secret")
    server.add_directory("docs://", root)
    return root


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("this user cannot make links")


def test_every_listed_file_can_be_read(folder, client):
    text, picture = client.list_resources()
    assert (text.uri, picture.name) == ("docs://a.txt", "sub/é #1%41.png")
    read = client.read_resource(text.uri)
    assert (read.text, read.mime_type) == ("one\r\ntwo", "text/plain")
    read = client.read_resource(picture.uri)
    assert (read.uri, read.content, read.mime_type) == (picture.uri, b"\x89PNG\x00", "image/png")
    assert client.complete("docs://{+path}", "path", "su") == [picture.name]


def test_the_listing_follows_the_folder(folder, client):
    assert len(client.list_resources()) == 2
    (folder / "a.txt").rename(folder / "b.txt")
    assert client.list_resources()[0].uri == "docs://b.txt"


@pytest.mark.parametrize(
    "path",
    [
        "../docs-private/key",
        "sub/../../docs-private/key",
        "%2e%2e%2fdocs-private%2fkey",
        "%252e%252e/docs-private/key",
        "..%5Cdocs-private%5Ckey",
        "{outside}",
        "a.txt%00",
        ".env",
        "%2Eenv",
        "sub",
        "a.txt/b",
        pytest.param("n" * 5000, id="too long"),
    ],
)
def test_nothing_else_is_served(folder, client, path):
    outside = (folder.parent / "docs-private" / "key").as_posix()
    with pytest.raises(ResourceNotFoundError):
        client.read_resource("docs://" + path.format(outside=outside))


def test_a_link_counts_by_where_it_leads(folder, client):
    link(folder / "same.txt", folder / "a.txt")
    link(folder / "key", folder.parent / "docs-private" / "key")
    link(folder / "private", folder.parent / "docs-private")
    link(folder / "env", folder / ".env")
    link(folder / "loop", folder / "loop")
    assert [each.name for each in client.list_resources()][:-1] == ["a.txt", "same.txt"]
    assert client.read_resource("docs://same.txt").text == "one\r\ntwo"
    for path in ("key", "private/key", "env", "loop"):
        with pytest.raises(ResourceNotFoundError):
            client.read_resource(f"docs://{path}")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_not_opened(folder, client):
    os.mkfifo(folder / "pipe")
    with pytest.raises(ResourceNotFoundError):
        client.read_resource("docs://pipe")


def test_a_huge_file_is_refused(folder, client):
    with (folder / "big").open("wb") as file:
        file.truncate(10_000_001)
    with pytest.raises(ResourceExecutionError, match="over 10,000,000 bytes"):
        client.read_resource("docs://big")


@pytest.mark.parametrize(
    ("prefix", "uri"), [("app://files", "app://files/a.txt"), ("file:///", "file:///a.txt")]
)
def test_any_prefix_will_do(folder, server, client, prefix, uri):
    server.add_directory(prefix, str(folder))
    assert client.read_resource(uri).text == "one\r\ntwo"


def test_the_folder_must_exist(server, tmp_path):
    with pytest.raises(ResourceRegistrationError, match="is not a folder"):
        server.add_directory("docs://", tmp_path / "none")
