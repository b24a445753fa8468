"""The outbox in the store: a queue for each destination, and whose turn it is to send from it.

The transaction that changes a request adds one record of the kind `notice`. That record is then
copied to the queue of each destination that wants it. A queue is ordered by expiry.
"""

import json
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from mcptoolforge._approvals.notices.destinations import Destination
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.transactions import Transaction, now_in

# A sender that is silent for this many seconds has died, and another may send its notice.
LEASE = 15.0
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 60.0
# A notice that has failed this often goes to the back of its queue, since the notice itself may be
# the cause.
_TRIES_AT_THE_FRONT = 4
_LIFE = 3 * 86_400.0
_BATCH = 100

_NEW = "notice"
_TURNS = "notice turn"
_LIVE = "FROM mcptoolforge_records WHERE server = ? AND kind = ? AND expires > :now"


class Delivery(NamedTuple):
    id: str
    notice: JSON
    holder: str


class _Turn(NamedTuple):
    # Nobody else may send before this time, because of a lease or the pause after a failure.
    taken_until: float = 0.0
    holder: str | None = None
    failures: int = 0


class NoticeQueue:
    def __init__(self, server: str, name: str, destinations: Sequence[Destination]) -> None:
        self._server = server
        self._name = name
        self._kind = _kind_for(name)
        self._destinations = destinations

    def is_due(self, transaction: Transaction) -> bool:
        """Whether `take` has anything to do. Asking first keeps an idle server from writing."""
        if self._oldest(transaction, _NEW, 1):
            return True
        return bool(self._oldest(transaction, self._kind, 1)) and self._is_free(transaction)

    def take(self, transaction: Transaction) -> Delivery | None:
        """The oldest notice, with a lease on this queue."""
        transaction.lock("notices")
        self._sort_new_notices(transaction)
        oldest = self._oldest(transaction, self._kind, 1)
        if not (oldest and self._is_free(transaction)):
            return None
        [(notice_id, body, _)] = oldest
        delivery = Delivery(notice_id, json.loads(body), secrets.token_hex(8))
        if _is_outdated(transaction, delivery.notice):
            self._remove(transaction, self._kind, notice_id)
            return None
        self._hold(transaction, LEASE, delivery.holder, self._turn(transaction).failures)
        return delivery

    def renew(self, transaction: Transaction, delivery: Delivery) -> None:
        transaction.lock("notices")
        turn = self._turn(transaction)
        if turn.holder == delivery.holder:
            self._hold(transaction, LEASE, turn.holder, turn.failures)

    def sent(self, transaction: Transaction, delivery: Delivery) -> None:
        transaction.lock("notices")
        self._remove(transaction, self._kind, delivery.id)
        if self._turn(transaction).holder == delivery.holder:
            self._remove(transaction, _TURNS, self._name)

    def failed(self, transaction: Transaction, delivery: Delivery) -> bool:
        """Record a failed attempt. Returns False if the notice is too old to be tried again."""
        transaction.lock("notices")
        turn, now = self._turn(transaction), now_in(transaction)
        if turn.holder != delivery.holder:
            return True
        pause = min(_FIRST_PAUSE * 2 ** min(turn.failures, 16), _LONGEST_PAUSE)
        self._hold(transaction, pause, None, turn.failures + 1)

        notice = delivery.notice | {"tries": delivery.notice.get("tries", 0) + 1}
        if now > notice["at"] + _LIFE:
            self._remove(transaction, self._kind, delivery.id)
            return False
        place = now + _LIFE if notice["tries"] >= _TRIES_AT_THE_FRONT else None
        transaction.change(
            "UPDATE mcptoolforge_records SET body = ?, expires = coalesce(?, expires)"
            " WHERE server = ? AND kind = ? AND id = ?",
            *(json.dumps(notice), place, self._server, self._kind, delivery.id),
        )
        return True

    def _sort_new_notices(self, transaction: Transaction) -> None:
        for notice_id, body, expires in self._oldest(transaction, _NEW, _BATCH):
            event = json.loads(body)["event"]
            for destination in self._destinations:
                if destination.wants(event):
                    self._put(transaction, _kind_for(destination.name), notice_id, body, expires)
            self._remove(transaction, _NEW, notice_id)

    def _oldest(
        self, transaction: Transaction, kind: str, most: int
    ) -> list[tuple[str, str, float]]:
        sql = f"SELECT id, body, expires {_LIVE} ORDER BY expires LIMIT {most}"
        return transaction.rows(sql, self._server, kind)

    def _turn(self, transaction: Transaction) -> _Turn:
        rows = transaction.rows(f"SELECT body {_LIVE} AND id = ?", self._server, _TURNS, self._name)
        return _Turn(**json.loads(rows[0][0])) if rows else _Turn()

    def _is_free(self, transaction: Transaction) -> bool:
        # A lease that ends further ahead than any pause must date from before the clock was set
        # back.
        time_left = self._turn(transaction).taken_until - now_in(transaction)
        return not 0 < time_left <= _LONGEST_PAUSE + LEASE

    def _hold(
        self, transaction: Transaction, seconds: float, holder: str | None, failures: int
    ) -> None:
        now = now_in(transaction)
        body = json.dumps(_Turn(now + seconds, holder, failures)._asdict())
        self._put(transaction, _TURNS, self._name, body, now + _LIFE)

    def _put(
        self, transaction: Transaction, kind: str, key: str, body: str, expires: float
    ) -> None:
        transaction.change(
            "INSERT INTO mcptoolforge_records (server, kind, id, body, expires)"
            " VALUES (?, ?, ?, ?, ?) ON CONFLICT (server, kind, id)"
            " DO UPDATE SET body = excluded.body, expires = excluded.expires",
            *(self._server, kind, key, body, expires),
        )

    def _remove(self, transaction: Transaction, kind: str, key: str) -> None:
        sql = "DELETE FROM mcptoolforge_records WHERE server = ? AND kind = ? AND id = ?"
        transaction.change(sql, self._server, kind, key)


def _is_outdated(transaction: Transaction, notice: JSON) -> bool:
    """Nobody is urged to answer a request that was decided while the notice waited to be sent."""
    if notice["event"] not in ("reminder", "escalated"):
        return False
    return not transaction.rows(
        "SELECT 1 FROM mcptoolforge_approvals"
        " WHERE id = ? AND status = 'waiting' AND expires = ? AND expires > :now",
        *(notice["request"], notice["expires_at"]),
    )


def _kind_for(destination: str) -> str:
    return f"notice for {destination}"
