"""`mcptoolforge.auth`, against an identity provider on loopback."""

import asyncio
import base64
import hmac
import json
import subprocess
import sys
import time
from types import SimpleNamespace
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from support.http_server import HttpServer, Response
from support.http_service import reply, running_service
from support.project_cli import REPOSITORY
from support.spec import HANDSHAKES, STATELESS

from mcptoolforge import ConfigurationError, MCPServer
from mcptoolforge._auth import claims, jwts, provider
from mcptoolforge.auth import BearerTokens, IntrospectionVerifier, JWTVerifier, Principal

ISSUER, AUDIENCE = "https://login.example.com", "https://orders.example.com/mcp"
OURS = {"issuer": ISSUER, "audience": AUDIENCE}
KEYS = {
    "old": (ec.generate_private_key(ec.SECP256R1()), "ES256"),
    "new": (ec.generate_private_key(ec.SECP256R1()), "ES256"),
    "rsa": (rsa.generate_private_key(65537, 2048), "RS256"),
    "edwards": (ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
}
OUTAGES = [
    reply(status=500),
    reply(status=302, Location="/elsewhere"),
    reply(b"<html>"),
    reply([]),
    reply({}),
    lambda handler: None,
    lambda handler: handler.server.ending.wait(),
]


def claimed(**changes):
    usual = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 3600}
    return {name: value for name, value in (usual | changes).items() if value is not None}


def token(key="old", kid="", **changes):
    headers = {} if kid is None else {"kid": kid or key}
    return jwt.encode(claimed(**changes), *KEYS[key], headers=headers)


def pem(key="old"):
    public = KEYS[key][0].public_key()
    return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def jwk(name, **more):
    key, algorithm = KEYS[name]
    described = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    return described | {"kid": name} | more


@pytest.fixture
def idp():
    with running_service() as service:
        service.routes["/keys"] = reply({"keys": [jwk("old")]})
        yield service


@pytest.fixture
def clock(monkeypatch):
    """Add to `ahead` to let time pass for the verifiers."""
    clock = SimpleNamespace(ahead=0)
    clock.time = clock.monotonic = lambda: time.time() + clock.ahead
    for module in (claims, jwts):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def rotating(idp, clock):
    return JWTVerifier(jwks_uri=f"{idp.url}/keys", **OURS)


def introspecting(idp, **options):
    secrets = {"client_id": "desk", "client_secret": "a:b c"}
    return IntrospectionVerifier(f"{idp.url}/check", **secrets, **OURS, **options)


async def test_each_bearer_token_is_a_caller_of_its_own():
    verify = BearerTokens({"first-secret": ["a"], "second-secret": ["a"]})
    first, second = await verify("first-secret"), await verify("second-secret")
    assert first.scopes == {"a"} and first.subject != second.subject
    assert "secret" not in repr([first, vars(verify)])
    assert [await verify(wrong) for wrong in ("first-secre", "FIRST-SECRET", "é", "")] == [None] * 4


async def test_bearer_tokens_need_no_extra_and_keep_their_subjects_across_processes():
    program = (
        "import asyncio, sys; sys.modules.update(jwt=None, cryptography=None, httpx2=None)\n"
        "from mcptoolforge.auth import *\n"
        "print(asyncio.run(BearerTokens({'t': []})('t')).subject)\n"
        "JWTVerifier(public_key='k', issuer='i', audience='a')"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout.strip() == (await BearerTokens({"t": []})("t")).subject
    assert "needs the extra 'auth'" in ended.stderr


async def test_with_no_bearer_tokens_nobody_gets_in():
    assert await BearerTokens({})("anything") is None


@pytest.mark.parametrize(
    "tokens", [["hush"], {None: []}, {"": []}, {"hush\n": []}, {"hush": None}, {"hush": [1]}]
)
def test_bearer_tokens_that_cannot_work_are_refused_unseen(tokens):
    with pytest.raises(ConfigurationError) as caught:
        BearerTokens(tokens)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either jwks_uri or public_key"),
        ({"jwks_uri": ISSUER, "public_key": "k"}, "either jwks_uri or public_key"),
        ({"jwks_uri": "login.example.com/keys"}, "https:// URL"),
        ({"jwks_uri": "https://[login/keys"}, "https:// URL"),
        ({"public_key": "key.pem"}, "PEM"),
        ({"jwks_uri": ISSUER, "audience": None}, "needs audience"),
        ({"jwks_uri": ISSUER, "issuer": ""}, "needs issuer"),
        ({"jwks_uri": ISSUER, "algorithms": ["HS256"]}, "algorithms must"),
        ({"jwks_uri": ISSUER, "leeway": -1}, "leeway must"),
    ],
)
def test_a_jwt_verifier_that_cannot_work_is_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        JWTVerifier(**OURS | options)


async def test_a_token_that_is_bound_to_a_key_is_no_bearer_token():
    verify = JWTVerifier(public_key=pem(), **OURS)
    assert await verify(token()) and await verify(token(cnf={"jkt": "a key"})) is None


@pytest.mark.parametrize("key", ["old", "rsa", "edwards"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n"])
async def test_a_fixed_key_of_each_kind(key, newline):
    verify = JWTVerifier(public_key=pem(key).replace("\n", newline), **OURS)
    for signer in KEYS:
        expected = Principal("ann", ISSUER, {"a", "b"}) if signer == key else None
        assert await verify(token(signer, scope="a b")) == expected


VALID = [
    ({"aud": ["other", AUDIENCE], "scp": ["a", 1]}, Principal("ann", ISSUER, {"a"})),
    ({"sub": None, "client_id": "job", "scp": "a"}, Principal("job", ISSUER, {"a"})),
    ({"iat": 2**32, "scope": 7}, Principal("ann", ISSUER)),
]
INVALID = [
    *({"iss": value} for value in (ISSUER + "/", ISSUER[:-1])),
    *({"aud": value} for value in (None, [], "other", AUDIENCE + "/more", {AUDIENCE: 1})),
    *({"exp": value} for value in (1, "soon", [], float("nan"))),
    *({"sub": value} for value in (None, "", 7)),
]
CASES = [*VALID, *((changes, None) for changes in INVALID)]
ONLY_JWTS = [{"iss": None}, {"exp": None}, {"exp": float("inf")}, {"nbf": 2**32}]


@pytest.mark.parametrize(("changes", "expected"), [*CASES, *((each, None) for each in ONLY_JWTS)])
async def test_the_claims_of_a_jwt(changes, expected):
    assert await JWTVerifier(public_key=pem(), **OURS)(token(**changes)) == expected


async def test_the_algorithm_is_not_the_tokens_to_choose(idp, rotating):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    for verify in (JWTVerifier(public_key=pem(), **OURS), rotating):
        for algorithm in ("none", "HS256", None, ["ES256"]):
            signed = ".".join(part(json.dumps(e).encode()) for e in ({"alg": algorithm}, claimed()))
            for signature in (b"", hmac.digest(pem().encode(), signed.encode(), "sha256")):
                assert await verify(f"{signed}.{part(signature)}") is None
        for junk in ("", "a.b.c", "é.é.é", part(b"[" * 5000) + ".e30.", part(b"[]") + ".e30."):
            assert await verify(junk) is None
    assert idp.received == []
    assert await JWTVerifier(public_key=pem(), algorithms=["RS256"], **OURS)(token()) is None


async def test_a_verified_jwt_still_expires():
    strict, lenient = (JWTVerifier(public_key=pem(), leeway=n, **OURS) for n in (0, 60))
    assert await strict(token())  # The first check is the slowest, so it is not in the short time.
    expires = int(time.time()) + 3
    brief = token(exp=expires)
    assert await strict(brief)
    await asyncio.sleep(expires - time.time() + 0.05)
    assert await strict(brief) is None and await lenient(brief)


async def test_keys_rotate(idp, rotating, clock):
    old, new = token("old"), token("new")
    assert await rotating(old)
    idp.routes["/keys"] = reply({"keys": [jwk("old"), jwk("new")]})
    clock.ahead += 6
    assert await rotating(new) and await rotating(old) and await rotating(token("new", kid=None))
    assert len(idp.received) == 2
    idp.routes["/keys"] = reply({"keys": [jwk("new")]})
    clock.ahead += 301
    assert await rotating(new) and await rotating(old) is None


async def test_only_keys_for_signing_are_used(idp, rotating):
    junk = [7, {}, {"kty": "oct", "k": "AA"}, {"kty": "EC", "x": 1}, {"kty": "new"}]
    listed = [*junk, jwk("old", use="enc"), jwk("rsa", alg="PS256"), jwk("new")]
    idp.routes["/keys"] = reply({"keys": listed})
    assert [bool(await rotating(token(key))) for key in ("old", "rsa", "new")] == [0, 0, 1]


async def test_unknown_key_ids_cost_the_provider_one_request(idp, rotating):
    strangers = [token("new", kid=f"id{n}") for n in range(30)]
    assert not any(await asyncio.gather(*map(rotating, strangers)))
    assert not any([await rotating(each) for each in strangers])
    assert await rotating(token()) and len(idp.received) == 1


@pytest.mark.parametrize("outage", OUTAGES)
async def test_keys_outlast_an_outage_only_for_their_time(
    idp, rotating, clock, outage, monkeypatch
):
    known = token()
    assert await rotating(known)
    working, idp.routes["/keys"] = idp.routes["/keys"], outage
    clock.ahead += 200
    assert await rotating(known)
    clock.ahead += 101
    with monkeypatch.context() as patch:
        patch.setattr(provider, "TIMEOUT", 0.3)
        for _ in range(3):
            with pytest.raises(ConnectionError, match=f"provider at {idp.url}/keys"):
                await rotating(known)
    assert len(idp.received) <= 2
    idp.routes["/keys"] = working
    clock.ahead += 6
    assert await rotating(known)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        *CASES,
        ({"iss": None, "exp": None}, Principal("ann", ISSUER)),
        ({"active": False}, None),
        ({"token_type": "refresh_token"}, None),
        ({"token_type": "DPoP"}, None),
        ({"cnf": {"x5t#S256": "a certificate"}}, None),
    ],
)
async def test_what_introspection_says(idp, changes, expected):
    idp.routes["/check"] = reply(claimed(**{"active": True} | changes))
    assert await introspecting(idp)("a&b=c") == expected
    assert parse_qs(idp.last.body.decode())["token"] == ["a&b=c"]
    assert base64.b64decode(idp.last.headers["Authorization"][6:]) == b"desk:a%3Ab+c"


@pytest.mark.parametrize(("seconds", "lasts"), [(30, 3600), (3600, 30)])
async def test_an_introspected_token_is_believed_only_for_a_while(idp, clock, seconds, lasts):
    verify = introspecting(idp, cache_seconds=seconds)
    idp.routes["/check"] = reply(claimed(active=True, exp=time.time() + lasts))
    assert await verify("t")
    idp.routes["/check"] = reply({"active": False})
    assert await verify("t") and not await verify("another")
    clock.ahead += 31
    assert await verify("t") is None


@pytest.mark.parametrize("outage", [*OUTAGES, reply({"active": "false"}), reply(status=401)])
async def test_introspection_that_fails_is_never_a_way_in(idp, outage, monkeypatch):
    monkeypatch.setattr(provider, "TIMEOUT", 0.3)
    idp.routes["/check"] = outage
    with pytest.raises(ConnectionError, match=f"provider at {idp.url}/check"):
        await introspecting(idp)("t")
    assert len(idp.received) <= 1


def test_the_orders_example_behind_a_provider(idp, tmp_path):
    env = {
        "ORDERS_DB": tmp_path / "orders.db",
        "ORDERS_JWKS_URI": f"{idp.url}/keys",
        "ORDERS_JWT_ISSUER": ISSUER,
        "ORDERS_JWT_AUDIENCE": AUDIENCE,
    }
    with HttpServer.run("--root", REPOSITORY / "examples/orders", env=env) as server:
        metadata = Response("GET", f"{server.root}/.well-known/oauth-protected-resource/mcp").json()
        assert (metadata["resource"], metadata["authorization_servers"]) == (AUDIENCE, [ISSUER])
        assert server.client(token=token(aud="other")).request("tools/list").status == 401
        for revision in (STATELESS, HANDSHAKES[0]):
            client = server.client(revision, token=token(), capabilities={"elicitation": {}})
            assert client.call("get_order", order_id=1001)["structuredContent"]["id"] == 1001
            refused = client.start_call("refund", order_id=1001, amount="1.00")
            assert refused.status == 403
            assert 'scope="orders:refund"' in refused.headers["www-authenticate"]
        client.headers["Authorization"] = f"Bearer {token(scope='orders:refund')}"
        call = client.start_call("refund", order_id=1001, amount="1.00")
        assert client.answer(call.message(), {"action": "accept"}).status == 202
        assert call.result["structuredContent"]["amount"] == "1.00"


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (token(iss=ISSUER + "/"), f"its issuer is '{ISSUER}/', and not one of ['{ISSUER}']"),
        (token(aud="other\nline"), "its audience is 'other\\nline'"),
        (token(exp=1), "expired"),
        (token("new"), "No known key signed it"),
        (token(sub=None), "no subject"),
        ("opaque", "not a valid JWT"),
    ],
    ids=["issuer", "audience", "expiry", "key", "subject", "form"],
)
async def test_a_refused_token_logs_why(sent, reason, caplog):
    caplog.set_level("INFO")
    assert await JWTVerifier(public_key=pem(), **OURS)(sent) is None
    assert reason in caplog.text and sent not in caplog.text


async def test_an_opaque_token_that_is_refused_logs_why(idp, caplog):
    caplog.set_level("INFO")
    idp.routes["/check"] = reply(claimed(active=True, iss=ISSUER + "/"))
    assert await introspecting(idp)("opaque") is None
    assert f"its issuer is '{ISSUER}/'" in caplog.text


async def test_entras_tokens():
    older = "https://sts.example.com/tenant/"
    verify = JWTVerifier(public_key=pem(), issuer=[ISSUER, older], audience=["APP", "api://APP"])
    assert await verify(token(iss=older, aud="api://APP", scp="a")) == Principal(
        "ann", older, {"a"}
    )
    assert await verify(token(aud="api://OTHER")) is None
    for claims_of_an_application in ({"oid": "ann"}, {"idtyp": "app"}):
        assert (await verify(token(aud="APP", roles=["a"], **claims_of_an_application))).scopes == {
            "a"
        }
    assert not (await verify(token(aud="APP", oid="a person", roles=["a"]))).scopes


async def test_cognitos_tokens():
    verify = JWTVerifier(public_key=pem(), issuer=ISSUER, audience="app")
    assert await verify(token(aud=None, client_id="app", token_use="access"))
    assert not await verify(token(aud=None, client_id="other", token_use="access"))
    assert not await verify(token(aud="other", client_id="app", token_use="access"))
    assert not await verify(token(aud=None, client_id="app"))
    assert not await verify(token(aud="app", token_use="id"))


@pytest.mark.parametrize(
    ("options", "advertised"), [({}, ["api://APP/refund"]), ({"scopes_supported": ["x"]}, ["x"])]
)
def test_scopes_are_advertised_by_the_providers_names(options, advertised):
    verify = JWTVerifier(public_key=pem(), scope_prefix="api://APP/", **OURS)
    server = MCPServer(auth=verify, **options)
    server.custom_route("/refund", scopes=["refund"])(lambda request: PlainTextResponse("done"))
    with TestClient(server.http_app()) as client:
        metadata = client.get("/.well-known/oauth-protected-resource/mcp").json()
        assert metadata["scopes_supported"] == advertised
        refused = client.get("/refund", headers={"Authorization": f"Bearer {token()}"})
        assert 'scope="api://APP/refund"' in refused.headers["www-authenticate"]
        allowed = client.get("/refund", headers={"Authorization": f"Bearer {token(scp='refund')}"})
        assert allowed.text == "done"
