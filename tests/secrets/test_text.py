"""What is masked in a question, in the trail and in a result's excerpt, and what is not."""

import json
import random
import re
import uuid

import pytest
from support.secret_samples import MASK, PRIVATE_KEY, SHAPED

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient


def recorded(arguments, result=""):
    server = MCPServer()

    @server.write(input_schema={"type": "object"})
    def act(**anything):
        return result

    client = MCPTestClient(server, answers="accept")
    client.call_tool("act", arguments)
    [record] = client.audit()
    return record


def shown(arguments):
    return json.loads(re.sub(MASK, "#", json.dumps(recorded(arguments)["arguments"])))


def excerpt(result):
    return re.sub(MASK, "#", recorded({}, result)["result"])


@pytest.mark.parametrize("secret", SHAPED, ids=lambda secret: secret[:6])
def test_a_shape_is_masked_wherever_it_stands(secret):
    texts = [secret, f"use {secret}, then stop", f'{{"a": "b\\n{secret}"}}', f"x\n-{secret}"]
    assert shown({"texts": texts, "keys": {secret: 1}}) == {
        "texts": [text.replace(secret, "#") for text in texts],
        "keys": {"#": 1},
    }
    assert excerpt(f"got {secret}.") == "got #."


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\\n", "\n    ", "\n+", "\n-", " "])
def test_a_private_key_is_masked_however_its_lines_are_joined(line_break):
    text = shown({"file": line_break.join([*PRIVATE_KEY.split("\n"), "reboot"])})["file"]
    assert not any(line in text for line in PRIVATE_KEY.split("\n")[1:-1])
    assert text.endswith(f"-----END PRIVATE KEY-----{line_break}reboot")


@pytest.mark.parametrize("form", ["{}", "# {}", '"{}\\n"', 'pem.append("{}")'])
@pytest.mark.parametrize("rest", ["", "\nreboot"])
def test_a_private_key_is_masked_to_its_end_without_its_footer(form, rest):
    *lines, last = PRIVATE_KEY.split("\n")[:4]
    text = "\n".join(form.format(line) for line in [*lines, last[:24]]) + rest
    masked = shown({"file": text})["file"]
    assert not any(line[:16] in masked for line in [*lines[1:], last])
    assert masked.endswith(rest)


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "Password",
        "db_password",
        "newPassword",
        "PGPASSWORD",
        "passphrase",
        "client_secret",
        "api_key",
        "apiKey",
        "X-API-Key",
        "token",
        "GITHUB_TOKEN",
        "access_token",
        "Authorization",
        "Cookie",
        "STRIPE_KEY",
        "MYSQL_PWD",
    ],
)
def test_a_name_makes_a_secret_at_any_depth(name):
    sent = {name: "hunter22", "rows": [{name: "hunter22"}, {"name": name, "value": "hunter22"}]}
    assert shown(sent) == {name: "#", "rows": [{name: "#"}, {"name": name, "value": "#"}]}


@pytest.mark.parametrize(
    "text",
    [
        "postgres://ann:@@@db:5432/shop",
        "redis://:@@@cache",
        "export DB_PASSWORD=@@\nDEBUG=1",
        'API_KEY="@@"',
        "TOKEN=@@ rm -rf x",
        '{"user": "ann", "password": "@@"}',
        '"{\\"password\\": \\"@@\\"}"',
        "db:\n  password: @@\n  port: 5432",
        "curl -H 'Authorization: Bearer @@' https://example.com",
        "curl -u ann:@@ https://example.com",
        "https://example.com/a?api_key=@@&page=2",
        "mysql --password=@@ shop",
        "login --token @@ --force",
        "Server=db;Password=@@;Database=shop",
        "ALTER USER ann PASSWORD '@@'",
    ],
)
def test_only_the_value_is_masked_in_a_text(text):
    sent, expected = text.replace("@@", "Hunter-22x", 1), text.replace("@@", "#", 1)
    assert shown({"text": sent}) == {"text": expected}
    assert excerpt(sent) == expected


def test_a_result_has_a_password_of_any_characters_masked():
    dotenv = "A_PASSWORD='correct horse; $(x)'\nB_SECRET=p@$w&r(d\nURL=amqp://u:p$w(d@mq\nPORT=80"
    assert excerpt(dotenv) == "A_PASSWORD='#'\nB_SECRET=#\nURL=amqp://u:#@mq\nPORT=80"


def test_an_excerpt_does_not_end_in_half_of_a_secret():
    assert "ghp_" not in recorded({}, "x " * 95 + SHAPED[1])["result"]


@pytest.mark.parametrize(
    "text",
    [
        "psql postgres://u:$(rm -rf x)@db",
        "psql postgres://u:`reboot`@db",
        "psql postgres://u:x;reboot;@db",
        "https://good.example:443/@evil.example",
        "PASSWORD=$(rm -rf x)",
        'PASSWORD="$(rm -rf x)"',
        "PASSWORD=reboot; $PASSWORD",
        "PASSWORD= reboot",
        "sudo -p password: reboot",
        "rm -rf --token /home/ann",
        'rm "password=" /home "x"',
        "-----BEGIN PRIVATE KEY-----\nreboot\n-----END PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\n" + "/" * 50 + "sbin/reboot\n-----END PRIVATE KEY-----",
    ],
)
def test_what_would_run_is_never_masked(text):
    assert shown({"command": text}) == {"command": text}


def test_a_value_ends_where_a_command_could_begin():
    commands = [f"TOKEN=Hunter-22x{rest}" for rest in (";reboot", "&&reboot", "|sh", ">x", "$(x)")]
    assert shown({"commands": commands}) == {
        "commands": [command.replace("Hunter-22x", "#") for command in commands]
    }


def test_a_secret_name_does_not_hide_a_command_or_a_structure():
    sent = {"env": {"API_KEY": "$(rm -rf x)"}, "secret": {"role": "admin", "password": "x"}}
    assert shown(sent) == {**sent, "secret": {"role": "admin", "password": "#"}}


ORDINARY_ARGUMENTS = {
    "max_tokens": 4096,
    "token_count": "12345678",
    "page_token": "CgwI0a3xQ9zLm2Pq7",
    "nextPageToken": "CgwI0a3xQ9zLm2Pq7",
    "token": "USDC",
    "tokens": ["a1b2c3d4e5"],
    "key": "PROJ-12345",
    "issue_key": "PROJ-12345",
    "idempotency_key": "6f1c2d3e4a5b6c7d",
    "public_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB3x9",
    "secret_name": "prod/db-1",
    "password_file": "/run/secrets/db",
    "reset_password": True,
    "author": "ann1234",
    "pin": 13,
    "pwd": "/Users/Ann1/shop",
    "PWD": "/Projects/shop2",
    "private_key": "~/.ssh/id_ed25519",
    "credentials": "service-account1.json",
    "amount": "4111111111111111",
    "order_id": "4111111111111111",
    "count": 4111111111111111,
}
ORDINARY_TEXTS = [
    "commit 6aab378c9d1e4f5a8b7c6d5e4f3a2b1c0d9e8f7a and 7be4e8a",
    "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    "order 112-4567890-1234567, order number 4111111111111111, invoice #4111 1111 1111 1111",
    "0.4111111111111111 4111111111111111.50 at 1798564512685423 on 20261231062809",
    "DE89 3704 0044 0532 0130 00, +49 4111 1111 1111",
    "max_tokens=4096 temperature=0.2 token_limit: 128000",
    "pip install sk-learn-pipeline-for-text task-runner-with-a-long-name",
    "https://example.com:8443/a/b?page_token=CgwI0a3xQ9&to=ann@example.com git@example.com:a/b",
    "Reset your password: open the link. The token expires. Bearer bonds are rare.",
    "def log_in(password: str, token=None):\n    api_key = os.environ['API_KEY']",
    "self.token = token\nsecret = sha256(data)\nconnect(password=password)\n  password: str\n",
    "password: ${DB_PASSWORD}\nTOKEN=$TOKEN\nAPI_KEY=<yours>",
]


def test_ordinary_arguments_are_not_masked():
    assert recorded(ORDINARY_ARGUMENTS)["arguments"] == ORDINARY_ARGUMENTS


@pytest.mark.parametrize("text", ORDINARY_TEXTS)
def test_ordinary_text_is_not_masked(text):
    record = recorded({"text": text}, text)
    assert (record["arguments"]["text"], record["result"]) == (text, text)


def test_random_ids_are_not_masked():
    chance = random.Random(1)
    ids = []
    for _ in range(2000):
        ids += [str(uuid.UUID(int=chance.getrandbits(128))), chance.randbytes(20).hex()]
        ids += [f"order {chance.randrange(10**16)}", f"ORD-{chance.randrange(10**16)}"]
    assert recorded({"ids": " ".join(ids)})["arguments"]["ids"].split() == " ".join(ids).split()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("content", "PORT=80\nDB_PASSWORD='@@ horse; staple'\nDEBUG=1"),
        ("content", '{"password": "@@ horse"}'),
        ("content", "SECRET=@@$horse&staple\nDEBUG=1"),
        ("url", "amqp://ann:@@$horse(staple@mq"),
        ("url", "amqp://ann:&horse@mq"),
        ("content", "db:\n  password: @@ horse staple\n  port: 1"),
        ("content", "DB_PASSWORD=@@ horse\r\nDEBUG=1"),
        ("command", "PGPASSWORD='@@ horse; staple' psql; reboot"),
        ("command", "psql 'postgres://ann:@@&horse@db'; reboot"),
        ("sql", "ALTER USER ann PASSWORD '@@ horse'; DROP TABLE t"),
    ],
)
def test_the_trail_has_no_part_of_a_password_with_spaces_or_signs(name, text):
    record = recorded({name: text.replace("@@", "correct", 1)})
    assert not re.search("correct|horse|staple", str(record))
    after = re.split("horse|staple", text)[-1]
    assert re.sub(MASK, "#", record["arguments"][name]).endswith(f"#{after}")


@pytest.mark.parametrize(
    "text",
    [
        "it is not a valid JWT: bad_signature: the key differs",
        "it is not a valid JWT: DecodeError: not enough segments",
        "refused the token: UnsupportedAlgorithmError",
        "refused the token: invalid_claim_in_the_payload.",
    ],
)
def test_the_name_of_an_error_is_no_key(text):
    assert excerpt(text) == text


@pytest.mark.parametrize(
    "code",
    [
        "secret_key = settings.SECRET",
        "-secret_key = settings.SECRET\n+secret_key = settings.DEBUG_KEY",
        "password = request.user.profile.password",
        "secret = app.settings.S3_SECRET_V2",
        "client_secret = oauth2.client_secret",
        "connect(password=options.DB_PASSWORD, api_key=Keys.STRIPE_KEY)",
        "connect(\n    password=self._password\n)",
        "const apiKey = process.env.API_KEY!;",
        "{\n  password: config.dbPassword\n}",
        "let secret = Config::SECRET;",
        "let secret = Vault::read2(path);",
        "secret_key = DEFAULT_SECRET_KEY_FOR_TESTS",
        'AUTH_TOKEN=os.environ["X"]',
        "token = auth.v2.make_token(admin)",
    ],
)
def test_code_that_says_where_a_secret_is_is_not_masked(code):
    record = recorded({"text": code}, code)
    assert (record["arguments"]["text"], record["result"]) == (code, code)


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        *(("api_key = @@", secret) for secret in SHAPED if "." in secret),
        ("token = @@", "MTk4NjIyNDgzNDcx.Cl2FMQ.ZnCjm1XVW7vRze4b_Cq4se7kKWs"),
        ("token = @@", "s.iyNUhqOvKbIAxKsnZwmBdeRt"),
        ("password = @@", "Summer.Time24"),
        ("password = @@", "correct.horse.battery.staple"),
        ("DB_PASSWORD=@@", "my_dog.Rex"),
        ("password: @@", "top.secret"),
        ('password = "@@"', "settings.SECRET"),
    ],
    ids=lambda text: text[:12],
)
def test_a_secret_with_dots_is_masked(text, secret):
    assert shown({"text": text.replace("@@", secret)}) == {"text": text.replace("@@", "#")}
    assert excerpt(text.replace("@@", secret)) == text.replace("@@", "#")
