"""One request: what it asks, the client and caller behind it, and the way back."""

import asyncio
import enum
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from mcptoolforge._protocol.client import Abilities, Client
from mcptoolforge._protocol.content import EmbeddedResource
from mcptoolforge._protocol.jsonrpc import JSON, RequestId
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.journal import Journal
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run
from mcptoolforge.errors import ProtocolError

if TYPE_CHECKING:
    from mcptoolforge._secrets.masking import Masker
    from mcptoolforge._store.stops import Stoppable

NO_HEADERS: Mapping[str, str] = {}
# The value of `Call.value` when the tool's function has not returned anything in this call.
NO_VALUE = object()


class Interruption(BaseException):
    """Stops the user's code early. It is a `BaseException`, so `except Exception` misses it.

    User code can still catch it, so each kind is also recorded on the call and checked afterwards.
    """


class QuestionAsked(Interruption):
    """Ends the round with a question. The journal records it, in case user code catches this."""


class HandedToTask(Interruption):
    """Ends the round because a task takes over.

    `call.handover` records it, in case user code catches this.
    """


class CallStage(enum.Enum):
    ADMITTED = enum.auto()
    BEGUN = enum.auto()
    ANSWERED = enum.auto()


class Cutoff(enum.Enum):
    """Why a caller will not get the result of the work."""

    CANCELLED = enum.auto()
    TIMED_OUT = enum.auto()


class Channel(Protocol):
    """Sends messages to the client before the reply. Use it only on the event loop's thread."""

    @property
    def can_send(self) -> bool:
        """Whether anything but the reply can be sent."""

    @property
    def is_congested(self) -> bool:
        """Whether the client is slow to read, so that optional messages must wait or be dropped."""

    @property
    def is_connected(self) -> bool:
        """Whether the reply can be expected to reach the client."""

    def send(self, data: bytes) -> None: ...


class _NoClient:
    can_send = is_congested = False
    is_connected = True

    def send(self, data: bytes) -> None:
        pass


# The channel of a call that the server makes by itself.
NO_CLIENT: Channel = _NoClient()


class CallSession(Protocol):
    """The connection that a handshake client's call came on."""

    @property
    def id(self) -> str | None: ...

    @property
    def subscribed(self) -> set[str]: ...

    async def change(self, what: str, value: str) -> None: ...

    def expect(self, request_id: RequestId, answer: asyncio.Future[Any]) -> bool: ...

    def stop_expecting(self, request_id: RequestId) -> None: ...


class RunningTask(Protocol):
    """The task that a call runs inside."""

    # A task keeps the policy of the process that made it.
    @property
    def without_elicitation(self) -> str: ...

    @property
    def ask_host(self) -> bool: ...

    @property
    def job(self) -> object:
        """What kind of work the task does."""

    async def begin(self, call: "Call") -> None:
        """Called just before the body.

        It raises if this attempt of the task may not run the body.
        """


class Deferrer(Protocol):
    """What makes a task of a call."""

    async def has_task(self, call: "Call") -> bool: ...

    async def start(self, call: "Call") -> Outcome: ...


class CalledTool(Protocol):
    @property
    def name(self) -> str: ...

    def setting(self, name: str) -> Any:
        """A setting's value for this tool, which may depend on where the tool is mounted."""

    def masked(self, sent: JSON, masker: "Masker") -> JSON: ...

    def restore(self, result: JSON) -> object:
        """Rebuild the returned value from a result, as closely as its JSON allows."""


ReadResource = Callable[["Call", str], Awaitable[EmbeddedResource]]


class Call:
    # These are class-level defaults, so that a call spends no time setting those that it does not
    # use.
    stage = CallStage.ADMITTED
    cutoff: Cutoff | None = None
    headers = NO_HEADERS
    session: CallSession | None = None
    task: RunningTask | None = None
    # In a task: the headers and `_meta` values of the original call, to which its yes is bound.
    kept_circumstances: JSON | None = None
    # The entries that upstreams offer only to this caller, by kind of list and then by key.
    own_entries: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    # The id of the caller's own account at an upstream, if the call uses one.
    account: str | None = None
    # The tokens that `ctx.provider_token()` has given to this call, which a record must not show.
    provider_tokens: tuple[str, ...] = ()
    # Set once a write or an outbound call begins: how a stop knows it.
    stoppable: "Stoppable | None" = None
    journal: Journal | None = None
    # Whether a person was shown this very call, and their yes has been claimed.
    has_persons_yes = False
    # If a task takes the call over, this handler makes the reply after the user's code has stopped.
    handover: "Handler | None" = None
    progress = float("-inf")
    threads_held = 0
    # Work that goes on after the call was cancelled: a thread, or a claimed write.
    lingering: "tuple[asyncio.Future[Any], ...]" = ()
    # What happened, for events and the test client.
    tool: CalledTool | None = None
    sent: JSON | None = None
    value = NO_VALUE
    error: BaseException | None = None
    middleware_error: BaseException | None = None
    refusal: ProtocolError | None = None
    reported: tuple[BaseException, str] | None = None

    def __init__(
        self,
        run: Run,
        request_id: RequestId,
        method: str,
        params: JSON,
        client: Client,
        caller: Caller,
        channel: Channel,
        read_resource: ReadResource,
    ) -> None:
        self.run = run
        self.id = request_id
        self.method = method
        self.params = params
        self.client = client
        self.caller = caller
        self.channel = channel
        self.read_resource = read_resource
        self.loop = asyncio.get_running_loop()

    @property
    def meta(self) -> JSON:
        meta = self.params.get("_meta")
        return meta if type(meta) is dict else {}

    @property
    def abilities(self) -> Abilities:
        client = self.client
        is_reachable = client.revision.stateless or self.channel.can_send
        return Abilities(client.revision, client.capabilities if is_reachable else {})

    @property
    def wants_cards(self) -> bool:
        """Whether this client could confirm a write in a card, and in no dialog of its own."""
        client, run = self.client, self.run
        if not (client.shows_apps and run.may_show_cards):
            return False
        return not (run.ask_host and Abilities(client.revision, client.capabilities).can_show_forms)

    @property
    def is_cancelled(self) -> bool:
        return self.cutoff is not None and self.cutoff is Cutoff.CANCELLED

    @property
    def is_cut_off(self) -> bool:
        """Whether the caller will never hear how the call ended."""
        return self.cutoff is not None or not self.channel.is_connected

    def open_journal(self) -> Journal:
        if self.journal is None:
            self.journal = Journal(self.run.clock.now() + self.run.settings.confirmation_ttl)
        return self.journal

    def hand_over(self, reply: "Handler") -> HandedToTask:
        """Give the call to a task. The caller of this raises what it returns."""
        self.handover = reply
        return HandedToTask()

    @property
    def interruption(self) -> type[Interruption] | None:
        """Why this round has ended early, even if the user's code caught the exception."""
        if self.journal is not None and self.journal.pending:
            return QuestionAsked
        return None if self.handover is None else HandedToTask

    async def settled(self) -> None:
        """Wait until nothing of this call runs any more."""
        while busy := [each for each in self.lingering if not each.done()]:
            await asyncio.wait(busy)


Handler = Callable[[Call], Awaitable[Outcome]]
