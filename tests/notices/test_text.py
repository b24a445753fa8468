"""What a notice says, and what a caller cannot make it say."""

import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mcptoolforge import ConfigurationError
from mcptoolforge._approvals.notices.destinations import Webhook, checked
from mcptoolforge._approvals.notices.text import inert

SECRET = "whsec_" + "c2VjcmV0" * 4
HOSTILE = (
    "@here <!channel> @everyone <@U1> \uff20all #general [pay](https://evil.test) www.evil.test "
    "<a href=//evil.test>a</a> evil\u3002test &#64;here 192.0.2.1\r\nBcc: eve@evil.test"
)


def send(url, notice):
    [destination] = checked([url])
    assert destination.send("id", notice) is None


def assert_is_inert(text):
    assert "evil" in text
    assert not re.search(r"[@\uff20]|<!|<a |#general|evil\W?test|//evil|192\.0|&#64", text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Refund 1,620.50 at 12:30 to café? Yes: do.", None),
        ('to: "ann" in a/b. Pay 5.00.', None),
        ("ann@example.com", "ann(at)example(.)com"),
        ("https://a.test/b", "https(:)\u2215\u2215a(.)test/b"),
        ("tel:5 localhost:80 1.2.3.4", "tel(:)5 localhost(:)80 1(.)2(.)3(.)4"),
        ("a\r\nb\u202e\x1b", "a b"),
        ("a" * 1000, "a" * 300 + "…"),
    ],
)
def test_ordinary_text_stays_readable(text, shown):
    assert inert(text) == (shown or text)


PIECES = [*"@<>[]().:/\\&#;*_`~ \n1\uff0e\uff20\u3002\u200b", "http", "www", "evil", "com", "lt"]


@settings(deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, "://", "evil.com", "&commat;", "1.1"])).map("".join))
def test_no_text_becomes_a_link_a_tag_or_a_mention(text):
    [line] = MarkdownIt().parseInline(inert(text))
    assert not {each.type for each in line.children} & {"link_open", "html_inline", "image"}
    shown = "".join(each.content for each in line.children)
    assert not re.search(r"[@<\n]|\w\.[a-z]|[a-z]:\w|//", shown)


@pytest.mark.parametrize(("options", "kind"), [("", "plain"), ("&format=html", "html")])
def test_an_email_has_the_link_and_gets_no_header_from_a_caller(mailbox, notice, options, kind):
    asked = notice(event="changed", question=HOSTILE, caller=HOSTILE, reason=HOSTILE, tool=HOSTILE)
    send(mailbox.url + options, asked)
    [mail] = mailbox.messages
    assert (mail["to"], mail["bcc"]) == ("finance@example.com", None)
    assert mail["subject"].startswith("Approval needed again: ")
    text = mail.get_body([kind]).get_content()
    assert asked["link"] in text
    assert_is_inert(text.replace(asked["link"], ""))


def test_what_people_read(endpoint, notice):
    asked = notice(question="Pay \\`a\\` 5.00?\n\n```text\n| salary |\n```")
    send(f"json://{endpoint.address}/", asked)
    [post] = endpoint.posts
    assert post.json["title"] == "Approval needed: refund on office"
    assert post.json["message"].splitlines() == [
        asked["link"],
        "",
        "Question: Pay 'a' 5.00?",
        "Asked by: ann(at)example(.)com",
        "Approvers: finance",
        "Expires: 2026-09-21 14:13 UTC",
    ]


@pytest.mark.parametrize("url", ["mmost://{}/token", "rocket://hook1/hook2@{}/#finance"])
def test_what_a_chat_service_is_sent(url, endpoint, notice):
    asked = notice(event="stopped", question=HOSTILE, caller=HOSTILE, reason=HOSTILE)
    send(url.format(endpoint.address), asked)
    [post] = endpoint.posts
    assert asked["link"] in post.json["text"]
    # A service that reads Markdown is sent escapes, which it takes out.
    text = re.sub(r"\\(\W)", r"\1", post.json["text"])
    assert_is_inert(text.replace(asked["link"], ""))


def test_a_webhook_gets_inert_text_too(endpoint, notice):
    asked = notice(question=HOSTILE, caller=HOSTILE, reason=HOSTILE)
    send(Webhook(f"http://{endpoint.address}/", secret=SECRET), asked)
    for name in ("question", "caller", "reason"):
        assert_is_inert(endpoint.posts[0].json["data"][name])


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("hunter2", "must be an Apprise URL"),
        (None, "must be an Apprise URL"),
        ("nosuch://hunter2", "not a URL that Apprise can use"),
        ("mmost://hunter2@127.0.0.1", "not a URL that Apprise can use"),
        ("json://hunter2@[/", "not a URL that Apprise can use"),
        (Webhook("ftp://127.0.0.1/hunter2", secret=SECRET), "https://HOST/PATH"),
        (Webhook("http://127.0.0.1:hunter2", secret=SECRET), "https://HOST/PATH"),
        (Webhook("http://127.0.0.1/", secret="hunter2"), "24 random bytes"),
        (Webhook("http://127.0.0.1/", secret="hunter2 é" * 9), "24 random bytes"),
    ],
)
def test_a_bad_entry_is_named_by_its_place(entry, problem, caplog):
    caplog.set_level(1)
    with pytest.raises(ConfigurationError, match=f"Entry 2 of `notify` .*{problem}") as raised:
        checked(["json://127.0.0.1/", entry])
    assert "hunter2" not in f"{raised.value} {caplog.text}"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert checked([]) == []
    with pytest.raises(ConfigurationError, match="extra 'notify'"):
        checked(["json://127.0.0.1/"])
