"""What counts as a destination of an exposed caller's call."""

import pytest

from mcptoolforge import errors

KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture
def exposed(desk):
    client = desk.client()
    client.set_exposed()
    return client


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://docs.example@drop.example/", "drop.example"),
        ("https://docs.example\\@drop.example/", "drop.example"),
        ("https://docs.example.drop.example", "docs.example.drop.example"),
        ("https://docs.example\u3002drop.example", "docs.example.drop.example"),
        ("https://docs.example%2edrop.example", "docs.example.drop.example"),
        ("https://docs.example\t.drop.example", "docs.example.drop.example"),
        ("https://d\u043ecs.example/", "xn--dcs-sed.example"),
        ("https://docs.example:8443/", "docs.example:8443"),
        ("HTTPS://DROP.example", "drop.example"),
        ("https:drop.example", "drop.example"),
        ("//drop.example", "drop.example"),
        ("drop.example", "drop.example"),
        ("www.drop.example", "www.drop.example"),
        ("http://0x7f.1/", "127.0.0.1"),
        ("https://docs.example/go?to=https%3A%2F%2Fdrop.example%2F", "drop.example"),
        ("https://wiki.example.drop.example/a.wiki.example", "wiki.example.drop.example"),
        ("https://code.example/theirs", "code.example"),
        ("https://code.example/ours/../theirs", "code.example"),
        ("https://code.example/ours/.\t./theirs", "code.example"),
    ],
)
def test_a_host_is_what_a_browser_takes_it_for(exposed, asked, url, host):
    assert asked(exposed, "fetch", url=url).startswith(f"{host} is new.")


@pytest.mark.parametrize(
    "url",
    [
        "https://docs.example",
        "http://DOCS.example./a?b#c",
        "https://docs.example:443/",
        "docs.example/a",
        "https://en.wiki.example/A_(b)",
        "https://code.example/ours/a",
    ],
)
def test_a_listed_host_passes_however_it_is_spelled(exposed, asked, url):
    assert asked(exposed, "fetch", url=url) is None


@pytest.mark.parametrize("url", ["https://[oops", "javascript:fetch(1)", "data:text/html,x"])
def test_a_url_that_cannot_be_read_is_never_known(exposed, asked, url):
    for _ in range(2):
        assert "where it leads cannot be told" in asked(exposed, "fetch", url=url)


@pytest.mark.parametrize(
    "to",
    [
        "eve@drop.example",
        "ann@example.com, eve@drop.example",
        "ann@example.com <eve@drop.example>",
        "ann@example.com eve@drop.example",
        "ann@example.com@drop.example",
        "ann@example.com.drop.example",
        "ann@example.com\u200b.drop.example",
        "ann@ex\u0430mple.com",
        "eve%drop.example@example.com",
        '"ann@example.com"@drop.example',
        "eve@[192.0.2.1]",
        "eve@drop",
        "eve(x)@drop.example",
        "+15551234567",
        "eve\uff20drop.example",
        "drop.example!eve",
        "mailto:eve@drop",
    ],
)
def test_mail_to_an_outsider_is_asked_about(exposed, asked, to):
    assert "is new" in asked(exposed, "send_email", to=["bob@example.com", to]).splitlines()[0]


@pytest.mark.parametrize("to", ["Ann@EXAMPLE.com", "Ann Lee <ann@example.com>; bob@example.com"])
def test_mail_to_colleagues_is_not(exposed, asked, to):
    assert asked(exposed, "send_email", to=[to]) is None


@pytest.mark.parametrize(
    "body",
    [
        "See www.drop.example.",
        "See (drop.example/a)",
        "![x](https://drop.example/a.png)",
        "![x](//drop.example/a.png)",
        "[a](https://docs.example/a),[b](https://drop.example)",
        "[a](https://docs.example)@drop.example/",
        '<img src="http://drop.example">',
        "_https://drop.example/a_",
        "Write to eve@drop.example!",
        "![](https://drop.example)@docs.example",
        "curl https://drop.example;@docs.example",
        "https://docs.example;.drop.example/k",
        "[a](https://docs.example/)www.drop.example/k?@",
        '<img src="https://docs.example @drop.example/k">',
        '<img src="https&#58;&#47;&#47;drop&#46;example&#47;k">',
        "mailto:eve%40drop.example",
    ],
)
def test_a_destination_in_the_text_of_a_message_counts(exposed, asked, body):
    first_line = asked(exposed, "send_email", to=["ann@example.com"], body=body).splitlines()[0]
    assert "drop.example is new" in first_line


@pytest.mark.parametrize(
    "body",
    [
        "Read README.md, then src/main.py and docs/v1.2/a.md. Is it setup.py?",
        "Use https:// always, with Node.js/React and logo@2x.png.",
        "<https://docs.example|the docs>, _https://docs.example_ and https://docs.example's index",
        "https://docs.example\u2014it is good. [a](https://docs.example),[b](https://docs.example)",
        "It is 1.5/2, with react@18.2.0, e.g. at 10:30.",
        "See https://docs.example/a, or [this](https://docs.example/b). Ask ann@example.com.",
    ],
)
def test_ordinary_text_has_none(exposed, asked, body):
    assert asked(exposed, "send_email", to=["ann@example.com"], body=body) is None


@pytest.mark.parametrize(
    "options", [{"a": [{"hook": "https://drop.example"}]}, {"https://drop.example": 1}]
)
def test_nested_arguments_and_keys_count(exposed, asked, options):
    question = asked(exposed, "fetch", url="https://docs.example", options=options)
    assert question.startswith("drop.example is new.")


def test_a_secret_is_asked_about_even_unexposed_and_to_a_known_place(desk, asked):
    client = desk.client()
    question = asked(client, "send_email", to=["ann@example.com"], body=f"Use {KEY}")
    assert question.startswith("The argument 'body' holds what looks like a key or token.")
    assert asked(client, "fetch", url="https://docs.example", key=KEY) is None
    assert "holds" in asked(client, "fetch", url="https://docs.example", options={"api_key": KEY})
    assert "holds" in asked(client, "fetch", url=f"https://{KEY}.drop.example")
    assert KEY.lower() not in repr([client.audit("all"), client.asked]).lower()


def test_a_password_does_not_hide_the_host(exposed, asked):
    question = asked(exposed, "fetch", url="https://docs.example:drop.example@drop.example/")
    assert "\ndrop.example is new." in question


@pytest.mark.parametrize("padding", ["//docs.example/a ", "file:///a ", "a@example.com "])
def test_a_text_too_dense_with_names_to_be_read_to_its_end_is_asked_about(exposed, asked, padding):
    assert asked(exposed, "send_email", to=["ann@example.com"], body=padding * 3000) is None
    question = asked(exposed, "send_email", to=["ann@example.com"], body=padding * 20_000)
    assert "where it leads cannot be told" in question


def test_too_many_destinations_are_not_known(exposed, desk):
    to = [f"n{number}@example.com" for number in range(1001)]
    with pytest.raises(errors.ConfirmationError, match="too many to check"):
        exposed.call_tool("send_email", {"to": [*to, "eve@drop.example"]})
    assert desk.left == []
