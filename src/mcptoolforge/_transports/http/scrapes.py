"""`/metrics`: who may read it, and what is looked up for each scrape."""

import asyncio
import hmac
import os
import time
from functools import partial

from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._run.events import Subscriber
from mcptoolforge._run.run import Run
from mcptoolforge._store.backlog import Backlog, count_backlog
from mcptoolforge._transports.http.guard import Guard
from mcptoolforge._transports.http.requests import RefusedError, Request
from mcptoolforge._watch.metrics import CONTENT_TYPE, Metrics, exposition
from mcptoolforge.errors import ConfigurationError, StoreError

_TOKEN_VARIABLE = "MCPTOOLFORGE_METRICS_TOKEN"
# Prometheus gives a scrape ten seconds, unless it is told otherwise.
_PATIENCE = 5.0
# A count of the backlog is reused for this many times as long as it took, to spare the store.
_REST = 10
_LONGEST_REST = 60.0


def scrapers_token(run: Run) -> bytes:
    """The token that a scraper must send. It is empty if anyone may read the metrics."""
    token = os.fsencode(os.environ.get(_TOKEN_VARIABLE, "").strip())
    if run.settings.auth and not token:
        # The login cannot guard metrics: a scraper cannot sign in, and callers must not see them.
        raise ConfigurationError(
            f"The server has auth, so /metrics needs a token of its own. Set {_TOKEN_VARIABLE} "
            "to a long random string, and have the scraper send it as a bearer token."
        )
    return token


class Scrapes:
    def __init__(self, dispatcher: Dispatcher, guard: Guard) -> None:
        self._dispatcher = dispatcher
        self._run = run = dispatcher.run
        self._guard = guard
        self._token = scrapers_token(run)
        self._metrics = Metrics(dispatcher.registry)
        run.own_subscribers.append(Subscriber(self._metrics, False))
        run.on_decision = self._metrics.count_decision
        self._counting: asyncio.Task[Backlog | None] | None = None
        self._rests_until = 0.0

    async def serve(self, request: Request) -> None:
        self._admit(request)
        gauges = [self._metrics.upstream_gauge(self._dispatcher.registry.upstream_health())]
        if self._uses_store():
            gauges += self._metrics.store_gauges(await self._backlog())
        body = await asyncio.to_thread(exposition, gauges)
        headers = [(b"content-type", CONTENT_TYPE.encode()), (b"content-length", b"%d" % len(body))]
        await request.send({"type": "http.response.start", "status": 200, "headers": headers})
        await request.send({"type": "http.response.body", "body": body})

    def _admit(self, request: Request) -> None:
        if not self._token:
            self._guard.check_source_of_scrape(request)
            return
        scheme, _, token = request.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
            reason = f"/metrics needs the value of {_TOKEN_VARIABLE} as a bearer token."
            raise RefusedError(401, reason, [(b"www-authenticate", b"Bearer")])

    def _uses_store(self) -> bool:
        """A scrape must not make a store for a server that has no use for one."""
        if self._run.store_url or self._run.has_opened_store:
            return True
        return any(tool.declared.category == "write" for tool in self._dispatcher.toolbox.served())

    async def _backlog(self) -> Backlog | None:
        """Scrapes share one count, so that no number of them can keep the store busy."""
        if self._counting is None or (
            self._counting.done() and time.monotonic() > self._rests_until
        ):
            self._counting = asyncio.create_task(self._count())
        done, _ = await asyncio.wait([self._counting], timeout=_PATIENCE)
        return done.pop().result() if done else None

    async def _count(self) -> Backlog | None:
        began = time.monotonic()
        try:
            count = partial(count_backlog, self._run.name)
            backlog = await self._run.store.database.run(count, writes=False)
        except StoreError:  # The store has logged why.
            return None
        now = time.monotonic()
        self._rests_until = now + min(_REST * (now - began), _LONGEST_REST)
        return backlog
