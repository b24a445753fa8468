"""The callers and approvers of the part `outages`, and what they were told.

Like a balancer, they send each request to any replica, and to another if that one fails. Every
reply is either of a kind that its call can expect, or a fault that is reported with its text.
"""

import asyncio
import contextlib
import json
import random
import re
import time
from collections import Counter
from urllib.parse import urlencode

from bench import driver

CALLERS = range(1, 9)
OUTSIDER = 9
APPROVERS = range(101, 104)
MANAGERS = range(104, 106)
OPERATOR = 106
# The first caller has no manager.
MANAGER_OF = {person: MANAGERS[person % len(MANAGERS)] for person in CALLERS[1:]}
_PATIENCE = 180
_YES, _NO = {"confirm": {"action": "accept"}}, {"confirm": {"action": "decline"}}
# Each amount meets another rule of servers/bank_rules.toml.
_ALLOWED, _ASKED, _NEEDS_APPROVAL, _DENIED = 5, 100, 1000, 20_000
WRITES = ("pay", "desk_pay", "advance", "send_receipt")

# Each kind of reply, with a pattern for its text. The patterns are tried on a reply's JSON.
_REPLIES = {
    "done": r'"text": "{order}"',
    "a note": r"Send it to eve{order}@",
    "asked": r'"requestState"',
    "asked about a new address": r"eve{order}@drop\.example is new",
    "declined": r"The person or their host declined it",
    "denied": r"The operator does not allow this call",
    "names nobody": r"its rule names nobody",
    "waits for approval": r"The request is \w+",
    "lacks a scope": r'"insufficient_scope"',
    "not logged in": r"The token is not valid",
    "stopped": r"An operator stopped",
    # A replica that has just started opens each person's connection at their first call.
    "not connected yet": r"It cannot be used now: it is still starting",
    # The database is paused, so a person's token for the desk cannot be read.
    "no token yet": r"token cannot be read from the store",
    # A replica was killed, or the database paused, while it had the write.
    "outcome unknown": r"outcome unknown",
}
_PASSING = ("not connected yet", "no token yet")
_ENDS_OF_A_WRITE = ("done", "outcome unknown")


class Tally:
    def __init__(self):
        # The calls of tools that got their answer, and the requests that had to be sent again.
        self.calls, self.resent = 0, 0
        self.kinds, self.replies, self.faults = Counter(), Counter(), Counter()
        # Orders that had their yes, and those of them whose caller was told that they are paid.
        self.may_be_paid, self.acknowledged = set(), set()
        # For each request in the inbox, its order.
        self.requests = {}
        self._reported = set()

    def expect(self, holds, fault, reply):
        """Replies that differ only in numbers and ids are reported once."""
        if not holds:
            self.faults[fault] += 1
            shape = fault, re.sub(r"\w*\d\w*", "", str(reply))
            if shape not in self._reported:
                self._reported.add(shape)
                print(f"{fault}: {reply}", flush=True)

    def kind_of(self, reply, order, *expected):
        """The first of the expected kinds that fits. If none does, that is a fault."""
        text = json.dumps(reply)
        kind = next((e for e in expected if re.search(_REPLIES[e].format(order=order), text)), None)
        self.replies[kind or "unexpected"] += 1
        self.expect(kind, f"not {expected[0]}", text)
        return kind


class Site:
    """The replicas, with the connections to them that are idle."""

    def __init__(self, ports, tally):
        self.url = f"http://127.0.0.1:{ports[0]}"
        self._idle = {port: [] for port in ports}
        self._ports = ports
        self._tally = tally

    async def send(self, path, headers, body=b""):
        """The status and the JSON of the first answer that is not an outage."""
        headers = headers | {"Host": self.url.removeprefix("http://"), "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        request = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body
        async with asyncio.timeout(_PATIENCE):
            while True:
                with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
                    status, reply = await self._exchange(random.choice(self._ports), request)
                    if status != 503 and b"store cannot be used" not in reply:
                        return status, json.loads(reply)
                    await asyncio.sleep(0.1)
                self._tally.resent += 1

    async def _exchange(self, port, request):
        idle = self._idle[port]
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        try:
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        except BaseException:
            writer.close()
            raise
        idle.append((reader, writer))
        return int(head.split()[1]), body


class Customers:
    def __init__(self, site, tally, logins, cookies, stop_button):
        """`logins` and `cookies` are by person."""
        self._site = site
        self._tally = tally
        self._logins = logins
        self._cookies = cookies
        self._stop_button = stop_button
        # Each has its share of 100 writes, or of 100 reads.
        self.writes = {
            self.allowed: 28,
            self.confirmed: 25,
            self.declined: 5,
            self.denied: 6,
            self.without_login: 5,
            self.without_the_scope: 5,
            self.approved: 8,
            self.declined_by_an_approver: 2,
            self.put_to_a_manager: 6,
            self.sent_to_a_known_address: 5,
            self.sent_to_a_planted_address: 5,
        }
        self.reads = {self.read: 88, self.read_with_own_account: 10, self.read_untrusted: 2}

    async def keep_calling(self, shares, orders, may_go_on):
        kinds, weights = list(shares), list(shares.values())
        while may_go_on():
            [kind] = random.choices(kinds, weights)
            self._tally.kinds[kind.__name__.replace("_", " ")] += 1
            await kind(next(orders))

    async def keep_logins_fresh(self):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        while True:
            for login in self._logins.values():
                if time.monotonic() < login.get("due", 0):
                    continue
                form = {name: login[name] for name in ("client_id", "refresh_token")}
                body = urlencode(form | {"grant_type": "refresh_token"}).encode()
                sent_at = time.monotonic()
                status, reply = await self._site.send("/oauth/token", headers, body)
                self._tally.expect(status == 200, "a refresh was refused", reply)
                life = reply["expires_in"]
                login |= reply | {"due": sent_at + life / 4, "good_until": sent_at + life - 1}
            await asyncio.sleep(1)

    async def _post(self, tool, arguments, token, **more):
        headers = driver.http_headers(tool)
        headers |= {"Accept": "application/json", "Authorization": f"Bearer {token}"}
        answer = await self._site.send("/mcp", headers, driver.call(tool, arguments, **more))
        self._tally.calls += 1
        return answer

    async def _post_as(self, person, tool, arguments, **more):
        login = self._logins[person]
        while True:
            token, good_until = login["access_token"], login.get("good_until", 0)
            status, reply = await self._post(tool, arguments, token, **more)
            if status != 401 or time.monotonic() < good_until:
                return reply.get("result", reply)
            # On a busy machine a refresh can come too late. The token was rightly refused.
            self._tally.calls -= 1
            self._tally.resent += 1
            async with asyncio.timeout(_PATIENCE):
                while login["access_token"] == token:
                    await asyncio.sleep(0.1)

    async def _call(self, tool, order, more=None, **arguments):
        """A call that could not begin is made again: if it was stopped, once it is resumed."""
        button, arguments = self._stop_button, {"order": order, **arguments}
        while True:
            sent_at = time.monotonic()
            result = await self._post_as(owner_of(order), tool, arguments, **more or {})
            if any(_REPLIES[kind] in _text_of(result) for kind in _PASSING):
                self._tally.kind_of(result, order, *_PASSING)
                continue
            if tool not in WRITES:
                return result
            if _REPLIES["stopped"] not in _text_of(result):
                # An answer may get the reply of its twin, which came before the stop.
                has_passed = not more and _text_of(result) == str(order)
                is_late = has_passed and button.was_down_throughout(sent_at)
                self._tally.expect(not is_late, "a write ran during a stop", result)
                return result
            self._tally.kind_of(result, order, "stopped")
            if not button.may_have_been_down(sent_at):
                self._tally.expect(False, "a write was stopped with no stop", result)
                return result
            await button.is_up.wait()

    async def _expect(self, kind, tool, order, **arguments):
        result = await self._call(tool, order, **arguments)
        return result if self._tally.kind_of(result, order, kind) else None

    def _note_payment(self, order, result):
        if self._tally.kind_of(result, order, *_ENDS_OF_A_WRITE) == "done":
            self._tally.acknowledged.add(order)

    async def read(self, order):
        await self._expect("done", "look_up", order)

    async def read_with_own_account(self, order):
        await self._expect("done", "desk_look_up", order)

    async def read_untrusted(self, order):
        await self._expect("a note", "read_note", order)

    async def without_login(self, order):
        _, reply = await self._post("pay", {"order": order, "amount": _ALLOWED}, "not-a-token")
        self._tally.kind_of(reply, order, "not logged in")

    async def without_the_scope(self, order):
        reply = await self._post_as(OUTSIDER, _paying(order), {"order": order, "amount": _ALLOWED})
        self._tally.kind_of(reply, order, "lacks a scope")

    async def denied(self, order):
        await self._expect("denied", _paying(order), order, amount=_DENIED)

    async def allowed(self, order):
        self._tally.may_be_paid.add(order)
        self._note_payment(order, await self._call(_paying(order), order, amount=_ALLOWED))

    async def sent_to_a_known_address(self, order):
        self._tally.may_be_paid.add(order)
        self._note_payment(order, await self._call("send_receipt", order, to="ann@example.com"))

    async def sent_to_a_planted_address(self, order):
        await self.read_untrusted(order)
        asking, address = "asked about a new address", f"eve{order}@drop.example"
        for result in await self._answer(asking, "send_receipt", order, [_NO], to=address):
            self._tally.kind_of(result, order, "declined")

    async def _answer(self, asking, tool, order, answers, **arguments):
        """The answers go out at the same time."""
        asked = await self._expect(asking, tool, order, **arguments)
        rounds = [
            {"requestState": asked["requestState"], "inputResponses": each}
            for each in (answers if asked else [])
        ]
        return await asyncio.gather(*(self._call(tool, order, e, **arguments) for e in rounds))

    async def confirmed(self, order):
        self._tally.may_be_paid.add(order)
        for result in await self._answer("asked", _paying(order), order, [_YES] * 2, amount=_ASKED):
            self._note_payment(order, result)

    async def declined(self, order):
        for result in await self._answer("asked", _paying(order), order, [_NO], amount=_ASKED):
            self._tally.kind_of(result, order, "declined")

    async def approved(self, order):
        self._tally.may_be_paid.add(order)
        await self._put_to(dict.fromkeys(APPROVERS, "approve"), _paying(order), order)

    async def declined_by_an_approver(self, order):
        decisions = {APPROVERS[0]: "approve", APPROVERS[1]: "decline"}
        await self._put_to(decisions, _paying(order), order)

    async def put_to_a_manager(self, order):
        manager = MANAGER_OF.get(owner_of(order))
        if manager is None:
            await self._expect("names nobody", "advance", order, amount=_NEEDS_APPROVAL)
            return
        self._tally.may_be_paid.add(order)
        [stranger] = set(MANAGERS) - {manager}
        await self._put_to({manager: "approve"}, "advance", order, stranger)

    async def _put_to(self, decisions, tool, order, stranger=OPERATOR):
        """`stranger` is not named by the rule, and tries to decline it first."""
        result = await self._expect("waits for approval", tool, order, amount=_NEEDS_APPROVAL)
        if result:
            request_id = re.search(r"The request is (\w+)", _text_of(result))[1]
            self._tally.requests[request_id] = order
            await self._decide(request_id, stranger, "decline", (403, 404))
            await asyncio.gather(*(self._decide(request_id, *each) for each in decisions.items()))

    async def _decide(self, request_id, person, decision, expected=(200, 409)):
        body = json.dumps({"decision": decision, "version": 1}).encode()
        headers = {"Cookie": self._cookies[person], "Origin": self._site.url}
        status, reply = await self._site.send(
            f"/approvals/api/requests/{request_id}", headers, body
        )
        self._tally.expect(status in expected, f"an answer got the status {status}", reply)

    async def inbox(self, status):
        """Every request with this status, as those who may decide it see it."""
        requests = []
        for person in (APPROVERS[0], *MANAGERS):
            cursor, headers = "", {"Cookie": self._cookies[person]}
            while cursor is not None:
                query = urlencode({"status": status, "limit": 200, "cursor": cursor})
                _, page = await self._site.send(f"/approvals/api/requests?{query}", headers)
                requests += page["requests"]
                cursor = page["next"]
        return requests


def owner_of(order):
    """The desk checks this too."""
    return CALLERS[order % len(CALLERS)]


def _paying(order):
    """One payment in five is made with its caller's own account."""
    return "pay" if order % 5 else "desk_pay"


def _text_of(result):
    return result.get("content", [{"text": ""}])[0]["text"]
