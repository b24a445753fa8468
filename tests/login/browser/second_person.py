"""`make test-login`: an approver follows the link in an e-mail, and signs in at the provider."""

import contextlib
import json
import re

import pytest
from console.conftest import browser  # noqa: F401
from inbox.harness import button
from login.browser.real_clients import (
    CLIENTS,
    Deployment,
    consent,
    new_page,  # noqa: F401
    sign_in_at_provider,
    started,
)
from playwright.sync_api import expect
from support.http_server import Client
from support.receivers import Mailbox, eventually

SERVER = """
from mcptoolforge import Context, MCPServer
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval

def bot(token):
    return None

inbox = Inbox(notify=[{mail!r}], {more})
server = MCPServer(inbox=inbox)

@server.read
def whoami(ctx: Context) -> str:
    return ctx.principal.subject

@server.write(confirm="Refund {{amount}}?", rules=[Approval(by="orders:refund")])
def refund(amount: int, ctx: Context) -> str:
    with open("ledger", "a") as ledger:
        print(ctx.principal.subject, amount, file=ledger)
    return "Refunded"
"""
WITH_TOKENS = "auth=bot, identify=lambda principal: principal.subject"

# The first test also starts PostgreSQL, nginx, the provider and two replicas.
pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def mailbox():
    mailbox = Mailbox()
    mailbox.start()
    yield mailbox
    mailbox.stop()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("office")


@pytest.fixture(scope="module")
def deployment(folder, mailbox):
    with contextlib.ExitStack() as stack:
        yield Deployment(stack, folder, SERVER.format(mail=mailbox.url, more=""))


def host_of(name, deployment, page, folder):
    """The official client logs in, and its token is then used by hand."""
    url, file = f"{deployment.url}/mcp", folder / f"{name}.json"
    with started(*CLIENTS["python"], url, "auto", file, deployment.back) as process:
        consent(page, json.loads(process.stdout.readline())["open"], name)
        page.wait_for_url(f"{deployment.back}?*")
        print(page.url, file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["texts"] == [name] * 2
    return Client(url, token=json.loads(file.read_text())["tokens"]["access_token"])


def link_in_mail_about(question, mailbox):
    def found():
        texts = [mail.get_body(["plain"]).get_content() for mail in mailbox.messages]
        return [text for text in texts if question in text]

    return re.search(r"http://\S+", eventually(found)[0])[0]


def test_a_second_person_approves_from_an_email(deployment, mailbox, new_page, folder):  # noqa: F811
    callers_page, page = new_page(), new_page()
    host = host_of("ann", deployment, new_page(), folder)
    assert "has not run yet" in host.call("refund", amount=620)["content"][0]["text"]
    link = link_in_mail_about("Refund 620?", mailbox)

    # She holds the scope too, but she asked.
    callers_page.goto(link)
    sign_in_at_provider(callers_page, "ann")
    expect(callers_page.locator(".slip").get_by_role("button")).to_have_text(["Withdraw"])

    page.goto(link)
    assert page.url.startswith(deployment.issuer)
    sign_in_at_provider(page, "bob")
    expect(page.locator(".slip")).to_contain_text("ann@example.com asked")
    assert not (folder / "ledger").exists()
    button(page, "Approve").click()
    for each in (page, callers_page):
        expect(each.locator(".slip").get_by_role("status")).to_have_text("Done")
    expect(callers_page.locator(".slip")).to_contain_text("bob@example.com approved")
    assert "Refunded" in str(host.call("refund", amount=620)["content"])
    assert (folder / "ledger").read_text() == "ann 620\n"

    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="You are signed out")).to_be_visible()
    assert page.request.get(f"{deployment.url}/approvals/api/requests").status == 401


def test_an_inbox_that_takes_tokens_offers_the_login_too(deployment, mailbox, new_page, folder):  # noqa: F811
    (folder / "server.py").write_text(SERVER.format(mail=mailbox.url, more=WITH_TOKENS))
    deployment.restart()
    host_of("carol", deployment, new_page(), folder).call("refund", amount=730)
    page = new_page()
    page.goto(link_in_mail_about("Refund 730?", mailbox))
    expect(page.get_by_label("Token")).to_be_visible()
    page.get_by_role("link", name="Sign in with your account").click()
    sign_in_at_provider(page, "dave")
    expect(page.get_by_role("link", name="All that waits for you")).to_be_visible()
    button(page, "Decline").click()
    expect(page.locator(".slip")).to_contain_text("dave@example.com declined")
