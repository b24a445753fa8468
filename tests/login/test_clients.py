"""Registration, each way for a client to prove who it is, and metadata documents."""

import contextlib
import datetime
import ipaddress
import secrets
import socket
import ssl
import threading
import time

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from login.office import BACK, URL, error_of, link_in
from login.provider import jwks_of
from support.http_service import reply, running_service

from mcptoolforge import ConfigurationError
from mcptoolforge._auth.login import clients, web
from mcptoolforge._auth.login.documents import is_public

KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
LOOPBACK = ["127.0.0.1/32"]


async def test_metadata_that_is_not_safe_or_not_valid_is_refused(host):
    for address in [
        *("javascript:alert(1)", "JavaScript://x/%0aalert(1)", " javascript://x", "data:/,x"),
        *("file:///etc/passwd", "http://desk.test/back", "https://desk.test/#a", "/back", 7),
        *("https://desk.test@other.test/", "https://desk.test\\.other.test/", "app://x\r\nA: b"),
        *("https://[1.2]/", "http://localhost.other.test/", 'app://"><b>'),
    ]:
        assert error_of(await host.register(redirect_uris=[address])) == "invalid_redirect_uri"
    for changes in [
        {"client_name": ["a"]},
        {"token_endpoint_auth_method": "tls_client_auth"},
        {"token_endpoint_auth_method": ["none"]},
        {"token_endpoint_auth_method": "private_key_jwt"},
    ]:
        assert error_of(await host.register(**changes)) == "invalid_client_metadata"
    for body in (b"[]", b"\xff", b"[" * 15_000):
        assert error_of(await host.http.post("/oauth/register", content=body))
    odd = b'"client_name": "\\ud800", "jwks": {"keys": [7, {"x": NaN, "y": "\\ud800"}]}'
    usual = b'"redirect_uris": ["app:/"], "token_endpoint_auth_method": "private_key_jwt"'
    response = await host.http.post("/oauth/register", content=b"{%b, %b}" % (odd, usual))
    assert response.json()["jwks"] == {"keys": [{}]}
    assert (await host.register(client_name="x" * 20_000)).status_code == 413


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post", None])
async def test_a_secret_may_be_sent_either_way(host, method):
    await host.register(token_endpoint_auth_method=method)
    name, secret = host.credentials["client_id"], host.credentials["client_secret"]
    code, bare = await host.code(), {"client_id": None, "client_secret": None}
    for wrong in (None, "wrong"):
        assert error_of(await host.redeem(code, client_secret=wrong)) == "invalid_client"
    assert (await host.redeem(code, (name, "wrong"), **bare)).status_code == 401
    tokens = (await host.redeem(code, (name, secret), **bare)).json()
    assert (await host.refresh(tokens)).status_code == 200


def assertion(client_id, key=KEY, algorithm="ES256", kid="only", **changes):
    claims = {"iss": client_id, "sub": client_id, "aud": f"{URL}/oauth/token"}
    claims |= {"exp": int(time.time()) + 60, "jti": secrets.token_hex(8)} | changes
    return {
        "client_id": None,
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": jwt.encode(claims, key, algorithm, {"kid": kid}),
    }


async def test_private_key_jwt(host):
    await host.register(token_endpoint_auth_method="private_key_jwt", jwks=jwks_of(KEY))
    name, code = host.credentials["client_id"], await host.code()
    for wrong in [
        {},
        assertion(name, OTHER_KEY),
        assertion(name, "k" * 32, "HS256"),
        assertion(name, None, "none"),
        assertion(name, aud="https://other.test"),
        assertion(name, exp=1),
        assertion(name, exp=2**40),
        assertion(name, exp="soon"),
        assertion(name) | {"client_assertion": "a.b.c"},
    ]:
        assert error_of(await host.redeem(code, **wrong)) == "invalid_client"
    proof = assertion(name)
    tokens = (await host.redeem(code, **proof)).json()
    assert error_of(await host.refresh(tokens, **proof)) == "invalid_client"
    assert (await host.refresh(tokens, **assertion(name, aud=URL))).status_code == 200


async def test_a_flood_of_registrations_locks_nobody_out(start, monkeypatch, clock):
    monkeypatch.setattr(clients, "_MOST_NEW", 2)
    early, late, flood = await start(), await start(), await start()
    await early.register()
    for _ in range(3):
        assert (await flood.register()).status_code == 201
    await late.register(token_endpoint_auth_method="client_secret_basic")
    await flood.register()
    await early.log_in()
    tokens = await late.log_in()
    assert error_of(await late.refresh(tokens, client_secret="wrong")) == "invalid_client"
    assert (await flood.open_consent()).status_code == 200
    clock.ahead = 86_401
    assert (await flood.open_consent()).status_code == 400
    assert (await late.refresh(tokens)).status_code == 200


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Our own HTTPS server on loopback, and a resolver that knows only it, as desk.test."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "desk.test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, KEY.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("desk.test")]), False)
        .sign(KEY, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    file = tmp_path / "desk.pem"
    private = KEY.private_bytes(pem, form, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    looked_up = []

    def resolve(host, port, *arguments, **options):
        looked_up.append(host)
        if host not in ("desk.test", "alias.test", "127.0.0.1", b"127.0.0.1"):
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    with running_service() as service:
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        accept = service.get_request

        def accept_with_tls():
            connection, address = accept()
            return context.wrap_socket(connection, server_side=True), address

        service.get_request, service.looked_up = accept_with_tls, looked_up
        service.id = f"https://desk.test:{service.server_port}/client.json"
        service.document = {"client_id": service.id, "client_name": "Desk", "redirect_uris": [BACK]}
        service.routes["/client.json"] = reply(service.document)
        yield service


async def test_a_client_id_may_be_the_url_of_a_document(start, publisher):
    host = await start(private_networks=LOOPBACK)
    host.credentials = {"client_id": publisher.id}
    assert "desk.test" in (await host.open_consent()).text
    assert (await host.refresh(await host.log_in())).status_code == 200
    [request] = publisher.received
    assert request.headers["Host"].startswith("desk.test:")
    assert publisher.looked_up.count("desk.test") == 1


async def test_the_last_good_copy_of_a_document_serves_on_every_replica(start, publisher, clock):
    host = await start(private_networks=LOOPBACK)
    host.credentials = {"client_id": publisher.id}
    publisher.routes["/client.json"] = reply(publisher.document, Cache_Control="no-store")
    tokens = await host.log_in()
    renamed = publisher.document | {"client_name": "Renamed"}
    publisher.routes["/client.json"] = reply(renamed, Cache_Control="no-store")
    await host.open_consent()
    publisher.routes["/client.json"] = reply(b"<html>A challenge for browsers", 403)
    host.move_to((await start(private_networks=LOOPBACK)).app)
    assert "Renamed" in (await host.open_consent()).text
    assert (await host.refresh(tokens)).status_code == 200
    for status in (410, 403):
        publisher.routes["/client.json"] = reply(status=status)
        clock.ahead += 61
        assert (await host.open_consent()).status_code == 400


async def test_a_pinned_client_is_never_fetched(start, publisher):
    host = await start(clients=[publisher.document], private_networks=LOOPBACK)
    host.credentials = {"client_id": publisher.id}
    assert await host.call(await host.log_in()) != 401
    assert (await host.open_consent(redirect_uri="https://other.test/")).status_code == 400
    assert not publisher.received
    with pytest.raises(ConfigurationError, match="redirect_uris must"):
        await start(clients=[publisher.document | {"redirect_uris": []}])


async def offers_documents(host):
    metadata = (await host.http.get("/.well-known/oauth-authorization-server")).json()
    return metadata["client_id_metadata_document_supported"]


async def test_hosts_are_told_to_register_once_a_person_has_met_a_blocked_document(
    start, publisher, provider
):
    assert not await offers_documents(await start(client_documents=False))
    host, replica = await start(private_networks=LOOPBACK), await start()
    publisher.routes["/client.json"] = reply(status=403)
    provider.people["stranger"] = {}
    for name, status in (("stranger", 403), ("ann", 200)):
        assert await offers_documents(replica)
        provider.at_the_keyboard = name
        link = link_in(await host.open_consent(client_id=publisher.id), "Sign in")
        assert (await host.browser.get(link, follow_redirects=True)).status_code == status
    assert not await offers_documents(replica)


async def test_documents_may_be_fetched_through_a_proxy(start, publisher):
    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def tunnel(listener):
        with listener.accept()[0] as near:
            asked.append(near.recv(65536).split()[:2])
            with socket.create_connection(("127.0.0.1", publisher.server_port)) as far:
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=copy, args=(near, far), daemon=True).start()
                copy(far, near)

    asked = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, args=[listener], daemon=True).start()
        proxy = f"http://127.0.0.1:{listener.getsockname()[1]}"
        strict = await start(client_documents_proxy=proxy)
        assert (await strict.open_consent(client_id=publisher.id)).status_code == 400
        assert not asked
        host = await start(client_documents_proxy=proxy, private_networks=LOOPBACK)
        assert (await host.open_consent(client_id=publisher.id)).status_code == 200
    assert asked == [[b"CONNECT", f"desk.test:{publisher.server_port}".encode()]]


async def test_a_document_may_name_keys_which_may_change(start, publisher):
    keys = {"token_endpoint_auth_method": "private_key_jwt", "jwks_uri": f"{publisher.id}.keys"}
    publisher.routes["/client.json"] = reply(publisher.document | keys)
    publisher.routes["/client.json.keys"] = reply(jwks_of(KEY))
    host = await start(private_networks=LOOPBACK)
    host.credentials = {"client_id": publisher.id}
    code = await host.code()
    assert error_of(await host.redeem(code)) == "invalid_client"
    tokens = (await host.redeem(code, **assertion(publisher.id))).json()
    publisher.routes["/client.json.keys"] = reply(jwks_of(OTHER_KEY, "new"))
    proof = assertion(publisher.id, OTHER_KEY, kid="new")
    assert (await host.refresh(tokens, **proof)).status_code == 200


async def test_no_private_address_is_reached_unless_it_is_allowed(host, publisher, caplog):
    for client_id in (publisher.id, publisher.id.replace("desk.test", "127.0.0.1")):
        assert (await host.open_consent(client_id=client_id)).status_code == 400
    await host.register(token_endpoint_auth_method="private_key_jwt", jwks_uri=publisher.id)
    proof = assertion(host.credentials["client_id"])
    assert (await host.redeem(await host.code(), **proof)).status_code == 503
    assert not publisher.received
    assert caplog.text.count("set private_networks") == 3


def test_which_addresses_are_public():
    """Only the judgement: nothing connects to these."""
    private = "10.0.0.1 127.0.0.2 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 :: ::1 fd00::1 fe80::1"
    private += " ff0e::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::a00:1"
    assert not [each for each in private.split() if is_public(ipaddress.ip_address(each))]
    assert all(is_public(ipaddress.ip_address(each)) for each in ("11.0.0.1", "2a00::1"))


async def test_a_document_that_is_wrong_large_slow_or_moved_is_refused(
    start, publisher, monkeypatch
):
    def dripping(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while not handler.server.ending.wait(0.05):
            handler.wfile.write(b" ")

    host, document = await start(private_networks=LOOPBACK), publisher.document
    publisher.routes["/moved"] = reply(document)
    for other in ("alias.test", "unknown.test"):  # The certificate is not for the first.
        page = await host.open_consent(client_id=publisher.id.replace("desk.test", other))
        assert page.status_code == 400 and not publisher.received
    for answer in [
        reply(document | {"client_id": "https://other.test/client.json"}),
        reply(document | {"redirect_uris": ["javascript://x"]}),
        reply(document | {"token_endpoint_auth_method": "client_secret_post"}),
        reply(document | {"client_name": None}),
        reply(document | {"padding": "x" * 20_000}),
        reply(status=302, Location="/moved"),
        reply([]),
        dripping,
    ]:
        publisher.routes["/client.json"] = answer
        monkeypatch.setattr(web, "TIMEOUT", 0.3 if answer is dripping else 30)
        assert (await host.open_consent(client_id=publisher.id)).status_code == 400
    assert {each.target for each in publisher.received} == {"/client.json"}
