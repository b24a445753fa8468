"""What a run needs of its inbox: the people who can be asked, apart from any client."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from mcptoolforge._run.callers import Caller

if TYPE_CHECKING:
    from starlette.routing import Route

    from mcptoolforge._store.requests import Answer

INBOX_PATH = "/approvals"


class Asker(NamedTuple):
    """A caller, as approvers see them and are compared with them."""

    name: str
    person: str | None
    session: str | None


class OpenInbox(Protocol):
    # The address of its page, if that is known.
    url: str | None
    # Tells this process's tasks that one has been released.
    on_release: Callable[[str], None]

    @property
    def routes(self) -> "Sequence[Route]": ...

    @property
    def most_waiting(self) -> int: ...

    @property
    def is_rehearsal(self) -> bool:
        """True in the console and in tests, where nobody signs in."""

    def person_of(self, caller: Caller) -> str | None:
        """None if people are compared only by issuer and subject, or this one cannot be mapped."""

    def asker(self, caller: Caller) -> Asker:
        """Raises `ConfirmationError` if this caller could not be told apart from the approvers."""

    def link(self, request_id: str) -> str: ...

    def link_for_notices(self, request_id: str) -> str | None:
        """None if no notices are sent."""

    def changed(self) -> None:
        """This process has changed a request, so a notice may be due."""

    async def caller_now(self, caller: Caller) -> Caller | None:
        """With only the rights that they still have. None if their login has ended."""

    async def scopes_now(self, answer: "Answer") -> Collection[str]:
        """Those of its scopes that the approver still holds. Both raise `ConnectionError`."""

    def start(self) -> None: ...

    async def stop(self) -> None: ...
