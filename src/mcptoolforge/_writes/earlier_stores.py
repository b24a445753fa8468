"""The `Once` keys and budgets that a protected server took before it used the shared store.

They are read from the earlier store and not copied, so that settling one of those writes still
frees its keys and its share of a budget.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal

from mcptoolforge._questions.journal import digest
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.reserving import Reserving
from mcptoolforge._store.claims import Needs
from mcptoolforge._store.reservations import EXACT, Exceeded, Key, Share, Taken
from mcptoolforge._store.store import Store


class EarlierSpending:
    def __init__(self) -> None:
        # For each earlier store, the object that names this call's keys and sums as that store
        # does.
        self._stores: dict[Store, Reserving] = {}
        self._frees_at: dict[Share, list[float]] = {}

    async def add(self, store: Store, reserving: Callable[[Callable[..., str]], Reserving]) -> None:
        salt = (await store.ledger.keys()).salt

        def name(*parts: object, of_all_servers: bool = False) -> str:
            return digest([store.server, *parts], salt)[:32]

        self._stores[store] = reserving(name)

    async def taken(self, keys: dict[Key, BoundRule]) -> list[Taken]:
        """The keys among `keys` that an earlier write has taken."""
        ours = {id(rule): key for key, rule in keys.items()}
        found = []
        for store, reserving in self._stores.items() if keys else ():
            theirs = reserving.keys("")
            standing = await store.ledger.standing(Needs(list(theirs)), "", [], None)
            found += [each._replace(key=ours[id(theirs[each.key])]) for each in standing.taken]
        return found

    async def lowered(self, shares: dict[Share, BoundRule]) -> dict[Share, BoundRule]:
        """The same shares, each with a limit that is lower by what was spent earlier."""
        if not self._stores:
            return shares
        lowered = {}
        for share, rule in shares.items():
            limit, frees_at = share.limit, []
            for store, theirs in self._shares_of(rule):
                if spent := await store.ledger.spent(theirs):
                    limit = EXACT.subtract(limit, spent)
                    exceeded = await store.ledger.find_exceeded(
                        [theirs._replace(amount=Decimal(1), limit=Decimal(0))]
                    )
                    frees_at += [exceeded.more_at] if exceeded and exceeded.more_at else []
            lowered[share._replace(limit=limit)] = rule
            self._frees_at[share._replace(limit=limit)] = frees_at
        return lowered

    def _shares_of(self, rule: BoundRule) -> Sequence[tuple[Store, Share]]:
        return [
            (store, share)
            for store, reserving in self._stores.items()
            for share, its_rule in reserving.shares([rule]).items()
            if its_rule is rule
        ]

    def with_times(self, exceeded: Exceeded) -> Exceeded:
        """Correct when the budget frees up: spending in an earlier store expires first."""
        frees_at = self._frees_at.get(exceeded.share)
        return exceeded._replace(more_at=min(frees_at), enough_at=None) if frees_at else exceeded
