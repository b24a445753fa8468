"""The person who decides sees more of a password than the store, the trail or a log may keep."""

import json
import logging

import pytest
from pydantic import SecretStr
from support.stored import bytes_in

from mcptoolforge import MCPServer, Preview, Principal, errors, logging_middleware
from mcptoolforge.rules import Approval, Deny
from mcptoolforge.testing import MCPTestClient

WORDINGS = {
    "default": None,
    "template": "Save {text}?",
    "quoted template": "Save {text!r}?",
    "function": lambda text: f"Save {text}?",
    "function with repr": lambda text: f"Save {text!r}?",
    "lines": lambda text: ["Save?", text],
    "table": lambda text: Preview("Save?", table=[{"text": text}]),
    "diff": lambda text: Preview("Save?", diff=f"+{text}"),
}
TEXTS = [
    "DB_PASSWORD='correct horse; staple'",
    'DB_PASSWORD="correct *horse* <staple>"',
    '{"password": "correct \\"horse\\" staple"}',
    '{"password": "correct\'s __horse__ [a](staple)"}',
    'DB_PASSWORD="correct`horse|staple"',
    'DB_PASSWORD="correct\thorse"',
    "DB_PASSWORD=correct horse staple",
    "PORT=80\nDB_PASSWORD=correct&horse~~staple\nDEBUG=1",
    "amqp://ann:&**horse**@mq",
]
FOR_APPROVERS = {"caller": Principal("ann"), "rules": [Approval("approve")]}
BOB = Principal("bob", scopes=["approve"])


def kept_in(folder):
    return bytes_in(folder).decode(errors="replace")


def client_of(tool, folder, *, caller=None, events=None, **options):
    server = MCPServer("files")
    server.write(tool, name="save", **options)
    if events is not None:
        server.on_event(events.append, payloads=True)
    return MCPTestClient(server, answers="accept", store=folder / "store.db", principal=caller)


def save(text: str, password: SecretStr | None = None, amount: str = "0"):
    return f"Saved {text}"


@pytest.mark.parametrize("wording", WORDINGS)
def test_a_dialog_shows_the_rest_of_a_password_and_the_trail_does_not(tmp_path, wording):
    with client_of(save, tmp_path, confirm=WORDINGS[wording]) as client:
        for text in TEXTS:
            client.call_tool("save", {"text": text})
            assert "horse" in client.asked[-1].message
            assert "horse" not in str(client.audit()[-1]), text
    assert "horse" not in kept_in(tmp_path)


@pytest.mark.parametrize("wording", ["default", "template", "table"])
def test_approvers_see_what_a_request_keeps_only_encrypted_and_until_it_ends(tmp_path, wording):
    with client_of(save, tmp_path, confirm=WORDINGS[wording], **FOR_APPROVERS) as ann:
        bob = ann.as_caller(BOB)
        calls = [{"text": text} for text in TEXTS] + [{"text": "a horse", "password": "horse"}]
        for arguments in calls:
            with pytest.raises(errors.ApprovalPendingError):
                ann.call_tool("save", arguments)
        requests = bob.list_approvals()
        assert len(requests) == len(calls)
        for request in requests:
            assert "horse" in request["question"]
            assert "horse" in request["arguments"]["text"]
        bob.decide(requests[0]["id"])
        bob.decide(requests[1]["id"], "decline")
        assert "horse" not in kept_in(tmp_path)
        assert [each["outcome"] for each in bob.list_approvals("past")].count("ok") == 1
        assert "horse" not in str(bob.list_approvals("past"))


def test_a_request_whose_key_is_missing_says_so_and_cannot_be_approved(tmp_path, monkeypatch):
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", "a" * 32)
    ann = client_of(save, tmp_path, **FOR_APPROVERS)
    with ann, pytest.raises(errors.ApprovalPendingError):
        ann.call_tool("save", {"text": TEXTS[0]})
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", "b" * 32)
    with client_of(save, tmp_path, **FOR_APPROVERS | {"caller": BOB}) as bob:
        [request] = bob.list_approvals()
        assert request["warning"].startswith("A part of this request is not shown")
        with pytest.raises(errors.MCPToolForgeError, match="a key that this process lacks"):
            bob.decide(request["id"])
        assert bob.decide(request["id"], "decline")["status"] == "declined"


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize("password", ["kiwi", "kiwi7", "*kiwi*", "k kiwi", 'kiwi"\\', "90417"])
def test_a_short_password_that_another_argument_repeats_is_shown_and_not_kept(
    tmp_path, wording, password
):
    word = "90417" if password.isdigit() else "kiwi"
    with client_of(save, tmp_path, confirm=WORDINGS[wording]) as client:
        client.call_tool("save", {"text": f"It is {password} now", "password": password})
        assert word in client.asked[-1].message
        [record] = client.audit()
    assert record["arguments"]["text"] == "It is [the value of password] now"
    assert word not in str([record["question"], record["result"]])


def test_a_short_password_is_in_no_refusal_event_or_log(tmp_path, caplog):
    events = []
    client = client_of(save, tmp_path, rules=[Deny("Not today.")], events=events)
    caplog.set_level(logging.DEBUG)
    with client, pytest.raises(errors.RuleRefusedError):
        client.call_tool("save", {"text": "mysql -pkiwi7", "password": "kiwi7"})
    assert "mysql -p[the value of password]" in kept_in(tmp_path)
    assert "kiwi7" not in f"{kept_in(tmp_path)} {events} {caplog.text}"


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": "5000", "amount": "5000"},
        {"password": "5000", "amount": "5,000.00", "note": "Pay 5000"},
        {"password": "5000", "amount": 5000},
        {"password": "500", "note": "Pay 2500 or 500.25"},
        {"password": "a@b.io", "note": "a@b.io"},
        {"password": "/etc", "note": "/etc"},
        {"password": "reboot", "command": "ls; reboot"},
        {"password": "; halt", "command": "ls ; halt"},
        {"password": "admin", "note": "administrator"},
    ],
    ids=json.dumps,
)
def test_a_short_password_takes_no_amount_place_or_command_out_of_the_trail(tmp_path, arguments):
    with client_of(lambda **anything: None, tmp_path, input_schema={"type": "object"}) as client:
        client.call_tool("save", arguments)
        [record] = client.audit()
    assert record["arguments"] | {"password": arguments["password"]} == arguments
    assert "the value of" not in record["question"]


def test_a_pin_that_is_sent_twice_is_no_amount(tmp_path):
    def change_pin(pin: SecretStr, pin_again: str): ...

    with client_of(change_pin, tmp_path) as client:
        client.call_tool("save", {"pin": "90417", "pin_again": "90417"})
        assert client.audit()[0]["arguments"]["pin_again"] == "[the value of pin]"


def test_a_persons_note_is_masked(tmp_path):
    note = "It failed with password=Note9Secret"
    with client_of(save, tmp_path, **FOR_APPROVERS) as ann:
        with pytest.raises(errors.ApprovalPendingError):
            ann.call_tool("save", {"text": "a"})
        [request] = ann.as_caller(BOB).list_approvals()
        ann.as_caller(BOB).decide(request["id"], "decline", note=note)
    with client_of(save, tmp_path) as client:
        answer = {"action": "accept", "content": {"note": note}}
        client.crash_next_write(when="before body")
        with pytest.raises(errors.MCPToolForgeError):
            client.call_tool("save", {"text": "b"}, answers=[answer])
        client.settle(client.audit()[-1]["id"], happened=False, note=note)
        assert str(client.audit()).count("It failed with password=[secret") >= 3
    assert "Note9Secret" not in kept_in(tmp_path)


@pytest.mark.parametrize(
    "rule",
    [Deny("No.", when=lambda api_key: {}[api_key]), Approval(by=lambda api_key: {}[api_key])],
)
def test_a_rule_that_raises_logs_no_secret(tmp_path, caplog, rule):
    def act(api_key: str): ...

    client = client_of(act, tmp_path, caller=Principal("ann"), rules=[rule])
    with client, pytest.raises(errors.RuleRefusedError):
        client.call_tool("save", {"api_key": "Key9" + "Secret"})
    assert "KeyError: '[secret" in caplog.text


def test_the_logging_middleware_masks_a_whole_password(caplog):
    server = MCPServer("files")
    server.add_middleware(logging_middleware)
    server.add_read(save)
    with caplog.at_level(logging.INFO), MCPTestClient(server) as client:
        client.call_tool("save", {"text": "postgres://u:Tr0ub4dor&3@db/x"})
    assert "@db/x" in caplog.text and "Tr0ub4dor" not in caplog.text
