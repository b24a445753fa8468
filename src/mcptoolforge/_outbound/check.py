"""Decides whether an outbound call needs a yes, and which destinations that yes makes known."""

import enum
import json
import secrets
from collections.abc import Iterator
from functools import cached_property, partial

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.masking import secret_names_of
from mcptoolforge._outbound.addresses import Kind, OutboundDestination
from mcptoolforge._outbound.arguments import MOST_DESTINATIONS, Named, Role, Sending, sending_of
from mcptoolforge._outbound.known import KnownList
from mcptoolforge._outbound.memory import Memory, beside_urls, scanned
from mcptoolforge._outbound.results import texts_of
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import one_line
from mcptoolforge._rules.meaning.readings import shown_name
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._secrets.names import SecretNames
from mcptoolforge._secrets.shapes import SecretKind
from mcptoolforge._store.exposure import KNOWN_FOR, Mention, Recalled
from mcptoolforge._store.grants import ANY_NUMBER, NewGrant

_MOST_IN_A_QUESTION = 5
_MOST_IN_THE_TRAIL = 50
_MOST_MADE_KNOWN = 100


class Standing(enum.StrEnum):
    """Why a destination passes. The trail has these words."""

    LISTED = "in the known list"
    TRUSTED = "in a trusted result"
    GRANTED = "made known by a person"
    LINKED = "linked from a page that a person allowed"
    UNEXPOSED = "new, but the caller is not exposed"
    NEW = "new"


class OutboundCheck:
    """One call, judged by what the store had a moment ago. It does no I/O."""

    def __init__(
        self,
        sending: Sending,
        known: KnownList,
        memory: Memory,
        recalled: Recalled,
        masker: Masker,
        beside: JSON,
        *,
        is_write: bool,
        is_watched: bool,
    ) -> None:
        """`is_watched` is false only if we know that the caller is not exposed."""
        self._sending = sending
        self._known = known
        self._memory = memory
        self._recalled = recalled
        self.exposure = recalled.exposure
        self._masker = masker
        self._beside = beside
        self._is_write = is_write
        self._is_watched = is_watched
        # When a past call is checked again, this holds what `for_the_trail` returned at the time.
        # It is used in place of the store's memory.
        self.recorded: dict[str, str] = {}

    @cached_property
    def _standings(self) -> dict[Named, Standing]:
        return {each: self._standing_of(*each) for each in self._sending.destinations}

    def _standing_of(self, destination: OutboundDestination, role: Role) -> Standing:
        memory, (_, mentions, granted) = self._memory, self._recalled
        name, write = memory.name_hash(destination), memory.write_hash(destination)
        read = memory.read_hash(destination, self._beside)
        if self._known.has(destination):
            return Standing.LISTED
        then = self.recorded.get(self._shown(destination)) if self.recorded else None
        if then and then != Standing.LISTED:
            return Standing(then)
        if (Mention.TRUSTED, name) in mentions or (Mention.TRUSTED, write) in mentions:
            return Standing.TRUSTED
        if name in granted or write in granted:
            return Standing.GRANTED
        # Permission to read a page does not let a write send data to it, because that page may have
        # planted the instruction.
        if role is Role.QUOTED or not self._is_write:
            if read in granted:
                return Standing.GRANTED
            if (Mention.LINKED, read) in mentions:
                return Standing.LINKED
        return Standing.NEW if self._is_watched else Standing.UNEXPOSED

    @cached_property
    def _new(self) -> list[OutboundDestination]:
        """The new destinations, one for each name."""
        new = (each for (each, _), why in self._standings.items() if why is Standing.NEW)
        return list({(each.kind, each.name): each for each in new}.values())

    @cached_property
    def warnings(self) -> list[str]:
        """Why a person must be asked, whatever the rules allow. Empty if no one must be asked."""
        carried = dict.fromkeys((each.argument, each.kind) for each in self._sending.secrets)
        lines = [
            f"The argument '{shown_name(argument)}' holds what looks like {kind.value}."
            for argument, kind in list(carried)[:_MOST_IN_A_QUESTION]
        ]
        lines += map(self._why_new, self._new[:_MOST_IN_A_QUESTION])
        if self._is_watched and len(self._sending.destinations) > MOST_DESTINATIONS:
            lines.append(
                f"The call holds over {MOST_DESTINATIONS:,} destinations, too many to check."
            )
        elif more := self._new[_MOST_IN_A_QUESTION:]:
            lines.append(f"The call holds {len(more):,} more new destinations.")
        return lines

    def _why_new(self, destination: OutboundDestination) -> str:
        name, exposure = self._shown(destination), self.exposure
        if destination.kind is Kind.UNREADABLE:
            return f"The destination {json.dumps(name)} is new, and where it leads cannot be told."
        source = self._recalled.mentions.get((Mention.SEEN, self._memory.name_hash(destination)))
        if source and source.endswith(f"({destination.name})"):
            return (
                f"This address at {name} is new. It could carry data back to the site behind "
                f"{source}, which outsiders can write."
            )
        if source:
            return f"{name} is new. It first appeared in {source}, which outsiders can write."
        if exposure is None:
            return f"{name} is new. It was in no result that passed here."
        if exposure.too_full:
            return (
                f"{name} is new. It may be from {exposure.too_full}, which held too many to keep."
            )
        return (
            f"{name} is new. It was in no result from outsiders, but the agent has read "
            f"{exposure.source}, where it may have been disguised."
        )

    def _shown(self, destination: OutboundDestination) -> str:
        """The destination's name as a person is shown it.

        In a host, only keys are masked, because a caller could hide a host by making it look like a
        password.
        """
        name = destination.name
        if destination.kind in (Kind.VALUE, Kind.UNREADABLE):
            name = self._masker.output(destination.written or name)
        for secret in self._sending.secrets:
            if secret.kind is SecretKind.KEY:
                name = name.replace(secret.text.lower(), "[secret]")
        return one_line(name if len(name) <= 200 else f"{name[:100]}...{name[-100:]}")

    @property
    def remedy(self) -> str | None:
        """What the operator can do to let the call pass when nobody can be asked."""
        if not self.warnings:
            return None
        if self._sending.secrets:
            return "A secret passes unasked only in an argument that is declared as one."
        if not self._new or any(each.kind is Kind.UNREADABLE for each in self._new):
            return "Only a person can let such a call pass."
        names = [self._shown(each) for each in self._new[:_MOST_IN_A_QUESTION]]
        return f"This line in a rules file would allow it: known = {json.dumps(names)}"

    def for_the_trail(self) -> dict[str, str]:
        """Each destination, with why it passed. One name counts as new if any use of it is."""
        ordered = sorted(self._standings.items(), key=lambda each: each[1] is not Standing.NEW)
        found: dict[str, str] = {}
        for (destination, _), standing in ordered[:_MOST_IN_THE_TRAIL]:
            found.setdefault(self._shown(destination), standing.value)
        return found

    def made_known_by_a_yes(self) -> list[NewGrant]:
        """The grants that a yes creates.

        They cover the recipients, and not destinations that the text only quotes. For a site, they
        cover only the exact URL.
        """
        made = {grant.binding: grant for grant in self._grants_for_recipients()}
        return list(made.values())[:_MOST_MADE_KNOWN]

    def _grants_for_recipients(self) -> Iterator[NewGrant]:
        for (destination, role), standing in self._standings.items():
            is_new = standing in (Standing.NEW, Standing.UNEXPOSED)
            if not is_new or role is not Role.RECIPIENT or destination.kind is Kind.UNREADABLE:
                continue
            rest = self._masker.excerpt(destination.rest.partition(" as ")[0], 200)
            shown = self._shown(destination) + one_line(rest)
            if self._is_write:
                yield _grant(self._memory.write_hash(destination), f"sending to {shown}")
            else:
                links = ", and its links within that site" if destination.rest else ""
                yield _grant(
                    self._memory.read_hash(destination, self._beside), f"reading {shown}{links}"
                )

    def whole_site(self) -> NewGrant | None:
        """The grant for a whole site, which is offered if that site is the only new destination."""
        if len(self._new) != 1 or self._new[0].kind is not Kind.HOST or self._sending.secrets:
            return None
        site = self._new[0]
        return _grant(self._memory.name_hash(site), f"anything to {self._shown(site)}")


async def check_outbound(
    call: Call, rulebook: Rulebook, sent: JSON, values: JSON, masker: Masker
) -> OutboundCheck:
    """Raises `StoreError` if the store is down, so that the call does not run."""
    run, labels = call.run, rulebook.setting.labels
    names = SecretNames(secret_names_of(run))
    is_write = rulebook.setting.is_write
    scan = partial(sending_of, values, rulebook.finder, labels.destinations, names, is_write)
    sending = await scanned(texts_of(sent), scan)
    beside = {} if is_write else beside_urls(sent)
    memory = await Memory.of(run, call.caller.identity)
    recalled = await memory.recall([each.destination for each in sending.destinations], beside)
    return OutboundCheck(
        sending,
        KnownList(labels.known),
        memory,
        recalled,
        masker,
        beside,
        is_write=is_write,
        # A protected host has tools of its own, whose results we do not see.
        is_watched=bool(recalled.exposure or run.protected),
    )


def _grant(binding: str, covers: str) -> NewGrant:
    return NewGrant(secrets.token_hex(6), binding, ANY_NUMBER, KNOWN_FOR, covers)
