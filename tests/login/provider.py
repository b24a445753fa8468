"""A small identity provider on loopback, which also answers as GitHub Enterprise does."""

import base64
import hashlib
import json
import secrets
import time
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from support.http_service import reply

SECRET = "a secret: with+signs"
KEY = ec.generate_private_key(ec.SECP256R1())


def jwks_of(key, kid="only"):
    described = jwt.get_algorithm_by_name("ES256").to_jwk(key.public_key(), as_dict=True)
    return {"keys": [described | {"kid": kid}]}


def challenge_of(verifier):
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


class Provider:
    """Whoever `at_the_keyboard` names is signed in at once. Its refresh tokens work once."""

    def __init__(self, service):
        self.service, self.url, self.routes = service, service.url, service.routes
        self.people = {
            "ann": {"email": "Ann@example.com", "email_verified": True, "groups": ["Finance"]},
            "bob": {"email": "bob@example.com", "email_verified": True},
        }
        self.at_the_keyboard = "ann"
        self.token_life = 3600
        self.gives_refresh_tokens = True
        self.id_token_changes = {}
        self.signing_key = KEY
        self.asked, self.access_tokens, self.refresh_tokens = [], {}, {}
        self._codes = {}
        self.refused_scopes = set()
        # Given the form of a token request, it may return a reply to send in place of tokens.
        self.objection = lambda form: None
        self.discovery = {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "userinfo_endpoint": f"{self.url}/userinfo",
            "jwks_uri": f"{self.url}/keys",
        }
        self.routes |= {
            "/.well-known/openid-configuration": lambda handler: reply(self.discovery)(handler),
            "/keys": reply(jwks_of(KEY)),
            "/authorize": self._authorize,
            "/token": self._token,
            "/userinfo": self._about(lambda name: {"sub": name, **self.people[name]}),
            "/login/oauth/authorize": self._authorize,
            "/login/oauth/access_token": self._token,
            "/api/v3/applications/office/token": self._revoke,
            "/api/v3/user": self._about(lambda name: {"login": name, **self.people[name]}),
        }
        for listing in ("emails", "orgs", "teams"):
            self.routes[f"/api/v3/user/{listing}"] = self._about(
                lambda name, listing=listing: self.people[name].get(listing, [])
            )

    def _authorize(self, handler):
        self.asked.append(asked := query_of(handler.path))
        answer = {"error": "access_denied"}
        if self.refused_scopes.intersection(asked["scope"].split()):
            answer = {"error": "invalid_scope"}
        elif self.at_the_keyboard:
            answer = {"code": secrets.token_hex(8)}
            self._codes[answer["code"]] = self.at_the_keyboard, asked
        query = urlencode(answer | {"state": asked["state"]})
        reply(status=302, Location=f"{asked['redirect_uri']}?{query}")(handler)

    def _token(self, handler):
        [sent] = [each for each in self.service.received if each.headers is handler.headers]
        form = dict(parse_qsl(sent.body.decode()))
        if objection := self.objection(form):
            return objection(handler)
        basic = base64.b64decode(handler.headers.get("Authorization", "Basic ")[6:]).decode()
        if form.get("client_secret", unquote(basic.partition(":")[2])) != SECRET:
            return reply({"error": "invalid_client"}, 401)(handler)
        if form["grant_type"] == "refresh_token":
            name, asked = self.refresh_tokens.pop(form["refresh_token"], None), {}
        else:
            name, asked = self._codes.pop(form["code"], (None, {}))
            assert not name or asked["code_challenge"] == challenge_of(form["code_verifier"])
        if name not in self.people:
            return reply({"error": "invalid_grant"}, 400)(handler)
        now = int(time.time())
        claims = {"iss": self.url, "aud": "office", "sub": name, "iat": now, "exp": now + 600}
        claims |= {"nonce": asked["nonce"]} if asked else {}
        claims |= self.id_token_changes
        answer = {
            "access_token": f"upstream-access-{secrets.token_hex(8)}",
            "expires_in": self.token_life,
            "id_token": jwt.encode(claims, self.signing_key, "ES256", {"kid": "only"}),
        }
        self.access_tokens[answer["access_token"]] = name
        if self.gives_refresh_tokens:
            answer["refresh_token"] = f"upstream-refresh-{secrets.token_hex(8)}"
            self.refresh_tokens[answer["refresh_token"]] = name
        reply(answer)(handler)

    def _revoke(self, handler):
        [sent] = [each for each in self.service.received if each.headers is handler.headers]
        assert sent.method == "DELETE"
        assert base64.b64decode(handler.headers["Authorization"][6:]).decode() == f"office:{SECRET}"
        was_there = self.access_tokens.pop(json.loads(sent.body)["access_token"], None)
        reply(status=204 if was_there else 404)(handler)

    def _about(self, describe):
        def answer(handler):
            name = self.access_tokens.get(handler.headers["Authorization"].removeprefix("Bearer "))
            (reply(describe(name)) if name in self.people else reply({}, 401))(handler)

        return answer
