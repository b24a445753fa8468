"""The callers and approvers of the part `outages`, and what they were told.

Like a balancer, they send each request to any replica, and to another if that one fails.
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
APPROVERS = range(101, 104)
_PATIENCE = 180
_YES, _NO = {"confirm": {"action": "accept"}}, {"confirm": {"action": "decline"}}
# Each amount meets another rule of servers/bank_rules.toml.
_ALLOWED, _ASKED, _NEEDS_APPROVAL, _DENIED = 5, 100, 1000, 20_000


class Tally:
    def __init__(self):
        # The calls of tools that got their answer, and the requests that had to be sent again.
        self.calls, self.resent = 0, 0
        self.kinds, self.faults = Counter(), Counter()
        # Orders that had their yes, and those of them whose caller was told that they are paid.
        self.may_be_paid, self.acknowledged = set(), set()
        # For each request in the inbox, its order.
        self.requests = {}

    def expect(self, holds, fault, reply):
        if not holds:
            self.faults[fault] += 1
            if self.faults[fault] <= 3:
                print(f"{fault}: {reply}", flush=True)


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
    def __init__(self, site, tally, logins, cookies):
        self._site = site
        self._tally = tally
        self._logins = logins
        self._cookies = cookies
        # Each has its share of 100 writes.
        self.writes = {
            self.allowed: 35,
            self.confirmed: 30,
            self.declined: 5,
            self.denied: 10,
            self.without_login: 10,
            self.approved: 8,
            self.declined_by_an_approver: 2,
        }
        self.reads = {self.read: 100}

    async def keep_calling(self, shares, orders, may_go_on):
        kinds, weights = list(shares), list(shares.values())
        while may_go_on():
            [kind] = random.choices(kinds, weights)
            self._tally.kinds[kind.__name__.replace("_", " ")] += 1
            await kind(next(orders))

    async def keep_logins_fresh(self):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        while True:
            for login in self._logins:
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

    async def _post(self, tool, order, amount, token, **more):
        headers = driver.http_headers(tool)
        headers |= {"Accept": "application/json", "Authorization": f"Bearer {token}"}
        body = driver.call(tool, {"order": order, "amount": amount}, **more)
        answer = await self._site.send("/mcp", headers, body)
        self._tally.calls += 1
        return answer

    async def _call(self, tool, order, amount, **more):
        login = self._logins[order % len(self._logins)]
        while True:
            token, good_until = login["access_token"], login.get("good_until", 0)
            status, reply = await self._post(tool, order, amount, token, **more)
            if status != 401 or time.monotonic() < good_until:
                return reply.get("result", reply)
            # On a busy machine a refresh can come too late. The token was rightly refused.
            self._tally.calls -= 1
            self._tally.resent += 1
            async with asyncio.timeout(_PATIENCE):
                while login["access_token"] == token:
                    await asyncio.sleep(0.1)

    def _note_payment(self, order, result):
        if _text_of(result) == str(order):
            self._tally.acknowledged.add(order)
        else:
            is_reported = re.search("unknown|did not run", _text_of(result))
            self._tally.expect(is_reported, "a write had a wrong reply", result)

    async def read(self, order):
        result = await self._call("look_up", order, 0)
        self._tally.expect(_text_of(result) == str(order), "a read had a wrong reply", result)

    async def without_login(self, order):
        status, reply = await self._post("pay", order, _ALLOWED, "not-a-token")
        self._tally.expect(status == 401, "a wrong token was not refused", reply)

    async def denied(self, order):
        result = await self._call("pay", order, _DENIED)
        self._tally.expect(result.get("isError"), "a denied write was not refused", result)

    async def allowed(self, order):
        self._tally.may_be_paid.add(order)
        self._note_payment(order, await self._call("pay", order, _ALLOWED))

    async def _answer(self, order, answers):
        """The answers go out at the same time."""
        asked = await self._call("pay", order, _ASKED)
        self._tally.expect("requestState" in asked, "a write did not ask", asked)
        state = asked.get("requestState")
        return await asyncio.gather(
            *(
                self._call("pay", order, _ASKED, requestState=state, inputResponses=each)
                for each in answers
            )
        )

    async def confirmed(self, order):
        self._tally.may_be_paid.add(order)
        for result in await self._answer(order, [_YES, _YES]):
            self._note_payment(order, result)

    async def declined(self, order):
        [result] = await self._answer(order, [_NO])
        self._tally.expect("declined" in _text_of(result), "a no had a wrong reply", result)

    async def approved(self, order):
        self._tally.may_be_paid.add(order)
        await self._put_to_approvers(order, ["approve", "approve", "approve"])

    async def declined_by_an_approver(self, order):
        await self._put_to_approvers(order, ["approve", "decline"])

    async def _put_to_approvers(self, order, decisions):
        result = await self._call("pay", order, _NEEDS_APPROVAL)
        named = re.search(r"The request is (\w+)", _text_of(result))
        self._tally.expect(named, "a write did not wait for approval", result)
        if named:
            self._tally.requests[named[1]] = order
            answers = zip(self._cookies, decisions, strict=False)
            await asyncio.gather(*(self._decide(named[1], *each) for each in answers))

    async def _decide(self, request_id, cookie, decision):
        body = json.dumps({"decision": decision, "version": 1}).encode()
        headers = {"Cookie": cookie, "Origin": self._site.url}
        status, reply = await self._site.send(
            f"/approvals/api/requests/{request_id}", headers, body
        )
        self._tally.expect(status in (200, 409), "an approver was refused", reply)

    async def inbox(self, status):
        """Every request with this status, as an approver sees it."""
        requests, cursor = [], ""
        while cursor is not None:
            query = urlencode({"status": status, "limit": 200, "cursor": cursor})
            headers = {"Cookie": self._cookies[0]}
            _, page = await self._site.send(f"/approvals/api/requests?{query}", headers)
            requests += page["requests"]
            cursor = page["next"]
        return requests


def _text_of(result):
    return result.get("content", [{"text": ""}])[0]["text"]
