"""One request: what it asks, the client and caller behind it, and the way back."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from mcptoolforge._protocol.jsonrpc import JSON, RequestId
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import Revision
from mcptoolforge.errors import InsufficientScopeError, ProtocolError

if TYPE_CHECKING:
    from mcptoolforge._calls.run import Run
    from mcptoolforge._questions.journal import Journal

NO_HEADERS: Mapping[str, str] = {}


@dataclass(frozen=True)
class Principal:
    """Who is calling, as the server's `auth` established it."""

    subject: str
    issuer: str = ""
    scopes: Collection[str] = ()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", frozenset(scopes))


class Caller:
    """A principal, with all that its scopes imply."""

    __slots__ = ("principal", "scopes")

    def __init__(self, principal: Principal | None, scopes: frozenset[str] | None) -> None:
        self.principal = principal
        # None is the local user of stdio, who may do everything.
        self.scopes = scopes

    @classmethod
    def of(cls, principal: Principal, implied: Mapping[str, Collection[str]]) -> "Caller":
        scopes = set(principal.scopes)
        while more := {each for scope in scopes for each in implied.get(scope, ())} - scopes:
            scopes |= more
        return cls(principal, frozenset(scopes))

    @property
    def identity(self) -> str:
        """What confirmations, sessions, tasks and rate limits belong to."""
        if self.principal:
            return json.dumps([self.principal.issuer, self.principal.subject])
        return "local" if self.scopes is None else "anonymous"

    def may(self, scopes: Collection[str]) -> bool:
        return self.scopes is None or self.scopes.issuperset(scopes)

    def require(self, scopes: Collection[str]) -> None:
        if not self.may(scopes):
            raise InsufficientScopeError(list(scopes))


LOCAL = Caller(None, None)
ANONYMOUS = Caller(None, frozenset())


class Client:
    """What a client said of itself: in one request's `_meta`, or in its handshake."""

    __slots__ = ("capabilities", "info", "log_level", "revision")

    def __init__(
        self, revision: Revision, capabilities: JSON, info: Any, log_level: str | None
    ) -> None:
        self.revision = revision
        self.capabilities = capabilities
        self.info = info
        self.log_level = log_level


class Channel(Protocol):
    """The way back to the client, ahead of the reply. Use it on the loop's thread only."""

    @property
    def can_send(self) -> bool:
        """Whether anything but the reply can be sent."""

    @property
    def is_congested(self) -> bool:
        """Whether the client is behind in reading, so that what can wait or be lost must."""

    def send(self, data: bytes) -> None: ...


class Call:
    # What follows is set only on the calls that need it, so that the rest do not pay for it.
    headers = NO_HEADERS
    # For a handshake client, the connection that its call came on.
    session: Any = None
    # The task that this call runs inside, if any.
    task: Any = None
    journal: "Journal | None" = None
    has_begun = False
    is_cancelled = False
    is_answered = False
    has_timed_out = False
    progress = float("-inf")
    threads_held = 0
    # Set when this round has ended early, whatever the user's code made of the unwinding.
    becomes_task = False
    # What happened, for events and the test client.
    tool: Any = None
    value: Any = None
    error: BaseException | None = None
    refusal: ProtocolError | None = None
    tool_error: BaseException | None = None
    reported: tuple[BaseException, str] | None = None
    middleware_error: BaseException | None = None
    skipped_tool = False
    is_repeat = False
    # Work that goes on after the call was cancelled: a thread, or a claimed write.
    lingering: "tuple[asyncio.Future[Any], ...]" = ()

    def __init__(
        self,
        run: "Run",
        request_id: RequestId,
        method: str,
        params: JSON,
        client: Client,
        caller: Caller,
        channel: Channel,
    ) -> None:
        self.run = run
        self.id = request_id
        self.method = method
        self.params = params
        self.client = client
        self.caller = caller
        self.channel = channel
        self.loop = asyncio.get_running_loop()

    @property
    def meta(self) -> JSON:
        meta = self.params.get("_meta")
        return meta if type(meta) is dict else {}

    @property
    def is_unwinding(self) -> bool:
        return self.becomes_task or bool(self.journal and self.journal.pending)

    async def settled(self) -> None:
        """Wait until nothing of this call runs any more."""
        while busy := [each for each in self.lingering if not each.done()]:
            await asyncio.wait(busy)


class Unwind(BaseException):
    """Ends a round early. The reason is recorded on the call, in case this is swallowed."""


Handler = Callable[[Call], Awaitable[Outcome]]
