"""An upstream on loopback that shows each person their own things, and notes whom it sees."""

import json
import queue
import secrets
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from gateway.harness import tool
from login.provider import challenge_of, query_of
from support.http_service import reply
from support.spec import STATELESS


def body_of(service, handler):
    return next(each for each in reversed(service.received) if each.headers is handler.headers).body


class Seen(NamedTuple):
    person: str | None
    session: str | None
    method: str
    params: dict


class Tickets:
    """`person_of` gives the owner of a token, or None. A session serves only its own person."""

    def __init__(self, service, issuer, person_of, is_stateless=False):
        self.service, self.url = service, f"{service.url}/mcp"
        self.person_of, self.is_stateless = person_of, is_stateless
        self.seen, self.sessions, self.closed, self.streams = [], {}, [], {}
        # By person: tools that only they get, or their own versions of the usual ones.
        self.own_tools = {}
        # It answers 401 to this many of the next calls, after it has noted them.
        self.calls_to_refuse = 0
        metadata = {"resource": self.url, "authorization_servers": [issuer]}
        service.routes["/mcp"] = self._serve
        service.routes["/.well-known/oauth-protected-resource/mcp"] = reply(
            metadata | {"scopes_supported": ["tickets"]}
        )

    def calls(self, name):
        calls = [each for each in self.seen if each.method == "tools/call"]
        return [(e.person, e.params["arguments"]) for e in calls if e.params["name"] == name]

    def notify(self, person, method, **params):
        self.streams[person].put({"jsonrpc": "2.0", "method": method, "params": params})

    def _serve(self, handler):
        person = self.person_of(handler.headers.get("Authorization", "").removeprefix("Bearer "))
        session = handler.headers.get("Mcp-Session-Id")
        if person is None:
            return reply(status=401, WWW_Authenticate="Bearer")(handler)
        message = json.loads(body_of(self.service, handler) or "{}")
        method, params = message.get("method", handler.command), message.get("params", {})
        self.seen.append(Seen(person, session, method, params))
        if session and self.sessions[session] != person:
            return reply(status=403)(handler)
        if method == "GET":
            return self._stream(person, handler)
        if method == "DELETE":
            self.closed.append(person)
        if "id" not in message:
            return reply(status=202)(handler)
        if method == "tools/call" and self.calls_to_refuse:
            self.calls_to_refuse -= 1
            return reply(status=401)(handler)
        headers, result = {}, self._result(person, method, params)
        if method == "initialize":
            headers["Mcp_Session_Id"] = session = secrets.token_hex(8)
            self.sessions[session] = person
        answer = (
            {"error": {"code": -32601, "message": "No"}} if result is None else {"result": result}
        )
        reply({"jsonrpc": "2.0", "id": message["id"], **answer}, **headers)(handler)

    def _stream(self, person, handler):
        messages = self.streams[person] = queue.Queue()
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        while not self.service.ending.is_set():
            try:
                handler.wfile.write(f"data: {json.dumps(messages.get(timeout=0.1))}\n\n".encode())
            except queue.Empty:
                handler.wfile.write(b":\n\n")

    def _result(self, person, method, params):
        capabilities = {"tools": {}, "prompts": {}, "resources": {"subscribe": True}}
        hello = {"capabilities": capabilities, "instructions": f"You are {person}."}
        text = {"type": "text", "text": person}
        match method:
            case "server/discover" if self.is_stateless:
                return hello | {"supportedVersions": [STATELESS]}
            case "initialize":
                info = {"name": "tickets", "version": "1"}
                return hello | {"protocolVersion": "2025-11-25", "serverInfo": info}
            case "tools/list":
                close = tool("close", read=False, id={"type": "integer"}, caller={"type": "string"})
                usual = [tool("whoami"), close]
                tools = {each["name"]: each for each in usual + self.own_tools.get(person, [])}
                return {"tools": list(tools.values())}
            case "tools/call" if params["name"] == "export":
                return {"resultType": "task", "taskId": "1", "status": "working"}
            case "tools/call" if params["name"] == "merge" and "requestState" not in params:
                form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
                asked = {"sure": {"method": "elicitation/create", "params": form}}
                return {"resultType": "input_required", "inputRequests": asked, "requestState": "1"}
            case "tools/call":
                return {"content": [text]}
            case "tasks/get":
                return {"taskId": "1", "status": "completed", "result": {"content": [text]}}
            case "prompts/list":
                return {"prompts": [{"name": f"greet_{person}"}]}
            case "prompts/get":
                return {"messages": [{"role": "user", "content": text}]}
            case "resources/list":
                uris = ["tickets://inbox", f"tickets://{person}"]
                return {"resources": [{"name": uri, "uri": uri} for uri in uris]}
            case "resources/read":
                return {"contents": [{"uri": params["uri"], "text": person}]}
            case "resources/subscribe":
                return {}


class TicketsLogin:
    """Its authorization server. Whoever `at_the_keyboard` names agrees at once."""

    def __init__(self, service):
        self.service, self.url = service, service.url
        self.at_the_keyboard, self.token_life, self.is_down = "ann", 3600, False
        self.access_tokens, self.refresh_tokens, self._codes = {}, {}, {}
        self.token_requests, self.revoked = [], []
        self.can_revoke = True
        names = "authorization", "token", "registration", "revocation"
        self.metadata = {f"{name}_endpoint": f"{self.url}/{name}" for name in names}
        self.metadata |= {"issuer": self.url, "code_challenge_methods_supported": ["S256"]}
        service.routes |= {
            "/.well-known/oauth-authorization-server": lambda to: reply(self.metadata)(to),
            "/registration": reply({"client_id": "registered"}, 201),
            "/authorization": self._authorize,
            "/token": self._token,
            "/revocation": self._revoke,
        }

    def _form(self, handler):
        return dict(parse_qsl(body_of(self.service, handler).decode()))

    def _authorize(self, handler):
        asked, answer = query_of(handler.path), {"error": "access_denied"}
        if self.at_the_keyboard:
            answer = {"code": secrets.token_hex(8)}
            self._codes[answer["code"], asked["code_challenge"]] = self.at_the_keyboard
        query = urlencode(answer | {"state": asked["state"]})
        reply(status=302, Location=f"{asked['redirect_uri']}?{query}")(handler)

    def _token(self, handler):
        self.token_requests.append(form := self._form(handler))
        if self.is_down:
            return reply(status=503)(handler)
        if form["grant_type"] == "refresh_token":
            name = self.refresh_tokens.pop(form["refresh_token"], None)
        else:
            name = self._codes.pop((form["code"], challenge_of(form["code_verifier"])), None)
        if name is None:
            return reply({"error": "invalid_grant"}, 400)(handler)
        access, refresh = (f"tickets-{kind}-{secrets.token_hex(8)}" for kind in ("a", "r"))
        self.access_tokens[access] = self.refresh_tokens[refresh] = name
        tokens = {"access_token": access, "refresh_token": refresh}
        reply(tokens | {"expires_in": self.token_life})(handler)

    def _revoke(self, handler):
        if not self.can_revoke:
            return reply({}, 503)(handler)
        self.revoked.append(self.refresh_tokens.pop(self._form(handler)["token"]))
        reply()(handler)
