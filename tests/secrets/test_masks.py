"""A mask hides the secret and nothing else, tells values apart, and gives nothing away."""

import json
import logging
import re
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, Secret, SecretStr
from support.secret_samples import MASK, SHAPED
from support.stored import bytes_in

import mcptoolforge as forge
from mcptoolforge import Context, Depends, MCPServer, Preview, Principal
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient


def pay(amount: Decimal, pin: SecretStr):
    return f"Paid {amount} with the PIN {pin.get_secret_value()}."


def client_of(fn=pay, *, settings=None, confirm=None, **options):
    server = MCPServer("bank", **settings or {})
    server.write(fn, name="act", confirm=confirm)
    return MCPTestClient(server, answers="accept", **options)


def asked(client, **arguments):
    client.call_tool("act", arguments)
    return client.asked[-1].message


def plain(text):
    return re.sub(MASK, "#", text)


def with_pin(amount, pin):
    return f"Pay {amount:,} or {amount} with {pin.get_secret_value()}?"


WAYS_TO_ASK = [with_pin, lambda amount, pin: [with_pin(amount, pin)]]
WAYS_TO_ASK.append(lambda amount, pin: Preview(with_pin(amount, pin), diff=""))


@pytest.mark.parametrize("confirm", WAYS_TO_ASK)
def test_a_pin_does_not_hide_a_part_of_an_amount(confirm):
    client = client_of(confirm=confirm)
    question = asked(client, amount="25000.00", pin="5000")
    assert plain(question).startswith("Pay 25,000.00 or 25000.00 with #?")
    assert plain(client.audit()[0]["result"]) == "Paid 25000.00 with the PIN #."


@pytest.mark.parametrize("pin", ["25000.00", "25,000.00", "25000", "000.00", "00"])
@pytest.mark.parametrize("confirm", WAYS_TO_ASK)
def test_a_caller_cannot_hide_an_amount_by_sending_it_as_the_secret(confirm, pin):
    question = asked(client_of(confirm=confirm), amount="25000.00", pin=pin)
    assert question.startswith("Pay 25,000.00 or 25000.00 with")


def test_a_secret_hides_nothing_in_a_question_that_was_not_given_it():
    client = client_of(confirm=lambda amount: Preview("Apply?", diff="+admin = everyone"))
    assert "+admin = everyone" in asked(client, amount="1", pin="admin = everyone")


def test_a_table_of_secrets_shows_only_which_they_are():
    def rotate(api_keys: dict[str, str], secret: dict[str, str]): ...

    client = client_of(rotate)
    keys = {"billing": "q7Zr-40xm!", "mode": "replace"}
    question = asked(client, api_keys=keys, secret={"name": "prod-db-2"})
    assert "q7Zr" not in question
    assert json.loads(plain(json.dumps(client.audit()[0]["arguments"]))) == {
        "api_keys": {"billing": "#", "mode": "replace"},
        "secret": {"name": "prod-db-2"},
    }


@pytest.mark.parametrize(
    "shown",
    [
        {"api_keys": {"billing": ["#"]}},
        {"api_keys": {"prod": {"billing": "#", "user": "#"}}},
        {"api_keys": [{"billing": "#", "id": "key-2026-01", "created_at": "2026-01-31"}]},
        {"secrets": [{"name": "prod-db-2", "value": "#"}, {"key": "prod-db-3", "value": "#"}]},
        {"secret": {"name": "prod-db-2", "value": "#"}},
        {"password": {"old": "#", "new": "#", "for": "ann-2026"}},
        {"password": "#", "authorization": {"value": "$25000", "merchant": "shop-4711"}},
        {"secrets": {"db": "#", "command": "rm -rf /srv/data", "path": "prod/payments/stripe2"}},
        {
            "api_keys": [
                {"key": "#", "user": "bob@example.com", "ips": ["0.0.0.0/0"], "in": "us-east-1"}
            ]
        },
        {"secret": {"value": "#", "tags": [{"Key": "env", "Value": "production"}]}},
        {"api_keys": {"time": "#", "app_id": "#"}},
    ],
)
def test_an_object_with_a_secrets_name_is_masked_at_any_depth(shown):
    def change(settings: dict): ...

    client = client_of(change)
    question = asked(client, settings=json.loads(json.dumps(shown).replace("#", "q7Zr-40xm!")))
    assert "q7Zr" not in question
    assert json.loads(plain(json.dumps(client.audit()[0]["arguments"]))) == {"settings": shown}


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ("postgres://app:Xk9#mQ2vLp@db/main", "postgres://app:#@db/main"),
        ("postgres://app:Xk9/mQ2vLp@db/main", "postgres://app:#@db/main"),
        ("https://app:Xk9#mQ2vLp@shop.example", "https://app:#@shop.example"),
        ("curl -u app:Xk9#mQ2vLp shop.example", "curl -u app:# shop.example"),
        ("https://u:mQ2vLp@drop.example#@shop.example", "https://u:#@drop.example#@shop.example"),
        ("sftp://u:mQ2vLp@shop.example/logo@2x.png", "sftp://u:#@shop.example/logo@2x.png"),
        ("git+ssh://git@github.com:acme/lib.git@v2", None),
        ("https://drop.example:+80#@shop.example", None),
        ("https://drop.example:80#@shop.example", None),
        ("redis://drop.example:80/@shop.example", None),
        ("http://localhost:PORT/users/ann@shop.example", None),
        ("https://shop.example:8443/users/ann@shop.example", None),
        ("ssh://github.com:acme/lib.git@v2", None),
    ],
)
def test_a_password_in_a_url_may_hold_signs_that_would_end_a_host(sent, shown):
    def connect(to: str): ...

    client = client_of(connect)
    assert "mQ2vLp" not in asked(client, to=sent)
    assert plain(client.audit()[0]["arguments"]["to"]) == (shown or sent)


@pytest.mark.parametrize(
    "start",
    [
        *("postgres://app:42/", "mysql+pymysql://app:/", "redis://:7#", "https://app:80#"),
        *("postgres://ann.lee:42/", "https://ann.lee:80#", "https://app:Xk9/", "smtp://a.b:x/y/"),
    ],
)
def test_a_password_that_begins_like_a_port_is_shown_only_to_the_person(start, caplog):
    def connect(to: str):
        raise RuntimeError(f"Cannot reach {to}")

    client, sent = client_of(connect), f"{start}mQ2vLp@db.example/main"
    with pytest.raises(forge.ToolError):
        client.call_tool("act", {"to": sent})
    assert "mQ2vLp" in client.asked[-1].message
    [record] = client.audit()
    assert plain(record["arguments"]["to"]) == f"{start.rpartition(':')[0]}:#@db.example/main"
    assert "Cannot reach" in caplog.text
    assert "mQ2vLp" not in repr(record) + caplog.text


@pytest.mark.parametrize("url", ["postgres://app:482913/@db/main", "https://app:482913#@db/main"])
def test_a_password_of_digits_and_one_sign_is_masked_in_the_trail(url):
    def connect(to: str): ...

    client = client_of(connect)
    asked(client, to=url)
    assert plain(client.audit()[0]["arguments"]["to"]).endswith("://app:#@db/main")


def test_masks_tell_values_apart():
    def charge(card: SecretStr, shares: dict[str, int]): ...

    client, shares = client_of(charge), {"4111111111111111": 1, "4000000000061111": 2}
    assert "[card 1111]" in asked(client, card="4111111111111111", shares={})
    assert "[card 4444]" in asked(client, card="5555555555554444", shares=shares)
    assert sorted(client.audit()[-1]["arguments"]["shares"].values()) == [1, 2]
    # Ids, masks and fractions of a second may have these digits by chance.
    records = plain(str([each | {"id": None} for each in client.audit()]))
    assert not re.search(r"(?<![\w.])4000", records)
    masks = [re.search(MASK, asked(client, card=each, shares={}))[0] for each in "aba"]
    assert masks[0] == masks[2] != masks[1]


def test_a_mask_is_the_same_after_a_restart_and_a_new_key(tmp_path, monkeypatch):
    masks = []
    for keys in ("a" * 32, "b" * 32 + "," + "a" * 32):
        monkeypatch.setenv("MCPTOOLFORGE_KEYS", keys)
        with client_of(store=str(tmp_path / "bank.db")) as client:
            masks += re.findall(MASK, asked(client, amount=len(masks), pin="5000"))
            masks += re.findall(MASK, json.dumps(client.audit()[-1]))
    assert len(masks) == 8
    assert len(set(masks)) == 1


def test_a_pin_cannot_be_guessed_with_another_store_or_as_another_caller(tmp_path):
    masks = set()
    for store, caller in (("a.db", "ann"), ("b.db", "ann"), ("a.db", "bo")):
        with client_of(store=str(tmp_path / store), principal=Principal(caller)) as client:
            masks.update(re.findall(MASK, asked(client, amount="1", pin="5000")))
    assert len(masks) == 3


class Account(BaseModel):
    user: str
    password: str
    answer: str = Field(json_schema_extra={"writeOnly": True})


@pytest.mark.parametrize(
    "confirm",
    [
        None,
        "{account} {account.password:>30} {account.answer} {code}",
        lambda account: f"{account}",
    ],
)
def test_every_kind_of_secret_is_masked_in_every_kind_of_question(confirm):
    def act(account: Account, code: Secret[int]): ...

    client = client_of(act, confirm=confirm)
    account = {"user": "ann", "password": "hunter2", "answer": "hunter3"}
    assert "ann" in asked(client, account=account, code=987654)
    assert not re.search("hunter|987654", f"{client.asked} {client.audit()}")


def test_a_secret_number_is_masked_though_its_schema_does_not_say_so():
    def act(code: Secret[int]): ...

    client = client_of(act)
    asked(client, code=987654)
    assert plain(client.audit()[0]["arguments"]["code"]) == "#"


def test_a_rules_file_names_more_secrets(tmp_path):
    def act(patient_ssn: str, note: str):
        return f"Filed {patient_ssn}"

    (tmp_path / "rules.toml").write_text('secrets = ["*_ssn"]')
    client = client_of(act, settings={"rules": tmp_path / "rules.toml"})
    question = asked(client, patient_ssn="078-05-1120", note="SPOUSE_SSN=219-09-9999")
    assert plain(question) == """Run 'act' on bank?\npatient_ssn: "#"\nnote: "SPOUSE_SSN=#\""""
    assert plain(client.audit()[0]["result"]) == "Filed #"


def test_a_rules_file_can_say_that_a_name_is_no_secret(tmp_path):
    def act(secret: str, password: str): ...

    (tmp_path / "rules.toml").write_text('secrets = ["!secret"]')
    client = client_of(act, settings={"rules": tmp_path / "rules.toml"})
    question = asked(client, secret="prod-db", password="hunter2")
    assert plain(question).splitlines()[1:] == ['secret: "prod-db"', 'password: "#"']

    other_server = client_of(lambda text: None)
    asked(other_server, text="SECRET='correct horse'")
    assert "horse" not in str(other_server.audit())


def test_the_key_secrets_must_be_a_list(tmp_path):
    (tmp_path / "rules.toml").write_text('secrets = "ssn"')
    with pytest.raises(forge.ConfigurationError, match="secrets must be a list"):
        asked(client_of(settings={"rules": tmp_path / "rules.toml"}), amount="1", pin="5000")


def test_a_call_with_too_many_secrets_for_its_question_is_refused():
    def act(codes: list[SecretStr]): ...

    with pytest.raises(forge.ToolValidationError, match="more than 1,000 secrets"):
        asked(client_of(act, confirm=lambda codes: "Go?"), codes=[f"c{n}" for n in range(1001)])


class Settings(BaseModel):
    database: SecretStr = SecretStr("from" + "-settings")


@pytest.mark.parametrize("mask_error_details", [True, False])
def test_a_traceback_is_logged_without_the_secrets_that_it_quotes(caplog, mask_error_details):
    def act(word: SecretStr, settings: Annotated[Settings, Depends(lambda: Settings())]):
        try:
            raise ValueError(word.get_secret_value(), settings.database.get_secret_value())
        except ValueError as error:
            raise RuntimeError(f"duplicate key {error} {SHAPED[1]}") from error

    client = client_of(act, settings={"mask_error_details": mask_error_details})
    with pytest.raises(forge.ToolExecutionError):
        asked(client, word="it's\n" + "hunter2")
    [record] = [each for each in caplog.records if each.levelno == logging.ERROR]
    assert "RuntimeError: duplicate key" in caplog.text
    seen = f"{caplog.text} {vars(record)} {client.audit()}"
    assert not re.search("hunter2|from-settings|ghp_", seen)


def test_events_have_masks_and_the_caller_has_the_values():
    server, events = MCPServer(), []
    server.on_event(events.append, payloads=True)

    @server.read
    def echo(word: SecretStr, ctx: Context) -> str:
        with ctx.step(f"use {SHAPED[0]}", api_key="hunter3", max_tokens=5):
            return f"{word.get_secret_value()} {SHAPED[1]}"

    server.resource("notes://{name}")(lambda name: name)
    client = MCPTestClient(server)
    assert client.call_tool("echo", {"word": "hunter2"}) == f"hunter2 {SHAPED[1]}"
    assert SHAPED[3] in str(client.read_resource(f"notes://{SHAPED[3]}"))
    assert events[1].attributes["max_tokens"] == 5
    assert not re.search("hunter|AKIA|ghp_|glpat", repr(events))


def test_a_question_from_the_body_is_masked():
    async def act(word: SecretStr, ctx: Context):
        await ctx.confirm(f"Use {word.get_secret_value()} and {SHAPED[1]}?")

    assert plain(asked(client_of(act, confirm=False), word="hunter2")) == "Use # and #?"


@pytest.mark.parametrize(
    "source",
    ["TOKEN=hunter2/x npx server", {"mcpServers": {"a": {"command": "TOKEN=hunter2 npx server"}}}],
)
def test_a_variable_before_a_command_is_refused_without_its_value(source):
    with pytest.raises(forge.ConfigurationError, match="Set TOKEN in its environment") as refusal:
        from_mcp(source)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("confirm", [None, "Log in and note: {note}"])
@pytest.mark.parametrize("declared", [str, SecretStr])
def test_a_password_that_another_argument_repeats_is_named_and_not_kept(
    tmp_path, confirm, declared
):
    def act(password: declared, note: str):
        return note

    with client_of(act, confirm=confirm, settings={"store": tmp_path / "store.db"}) as client:
        question = asked(client, password="Kiwi&marker-91", note="pw is Kiwi&marker-91.")
        assert "pw is [the value of password]." in question
        assert client.audit()[0]["arguments"]["note"] == "pw is [the value of password]."
    assert b"marker-91" not in bytes_in(tmp_path)


@pytest.mark.parametrize(
    "text", ["a", "25000.00", "eve@evil.example", "/etc/passwd", "; reboot now"]
)
def test_a_password_hides_no_amount_address_or_command(text):
    def act(password: str, command: str): ...

    assert f"ls {text}" in asked(client_of(act), password=text, command=f"ls {text}")
