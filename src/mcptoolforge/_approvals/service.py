"""The inbox of one run of a server: what its calls, its tasks and its pages have in common."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from mcptoolforge._approvals import people
from mcptoolforge._approvals.actions import Desk
from mcptoolforge._approvals.forms import RefusedError
from mcptoolforge._approvals.inbox.config import Config
from mcptoolforge._approvals.notices.outbox import Outbox
from mcptoolforge._approvals.viewers import Role, Viewer
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.inbox import INBOX_PATH, Asker
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.requests import Answer, Request
from mcptoolforge.errors import ConfirmationError, StoreError

if TYPE_CHECKING:
    from starlette.routing import Route

    from mcptoolforge._approvals.inbox.sign_in import Entrance

_SWEEP_EVERY = 5.0


class Office:
    def __init__(self, run: Run, config: Config, entrance: "Entrance | None") -> None:
        """With no entrance it is a rehearsal: nobody signs in, and no notice is sent."""
        self._run = run
        self._config = config
        self._entrance = entrance
        self._login = entrance.login if entrance else None
        self.is_rehearsal = entrance is None
        self.most_waiting = config.most_waiting
        site = config.url or (self._login.issuer if self._login else None)
        self.url = site + INBOX_PATH if site else None
        self.routes: Sequence[Route] = ()
        self.on_release: Callable[[str], None] = lambda task_id: None
        self._outbox: Outbox | None = None
        self._sweeping: asyncio.Task[None] | None = None
        self._has_warned_of_url = False

    @cached_property
    def desk(self) -> Desk:
        return Desk(self._run.store, self)

    def viewer_in_rehearsal(self, caller: Caller, way: str) -> Viewer:
        if caller.principal is None:
            return Viewer(Role.LOCAL_USER, way, can_settle=True)
        return people.viewer_of(caller, self._config, way, None)

    # For calls.

    def person_of(self, caller: Caller) -> str | None:
        return people.person_of(caller, self._config)

    def asker(self, caller: Caller) -> Asker:
        person, session = self.person_of(caller), None
        if caller.principal and self._config.identify and person is None:
            raise ConfirmationError(
                "The call did not run. It needs other people's approval, and this server cannot "
                "tell its caller apart from them. Its operator can correct Inbox(identify=)."
            )
        if caller.principal and self._run.auth:
            session = self._run.auth.session_of(caller.principal)
        return Asker(caller.name, person, session)

    def link(self, request_id: str) -> str:
        if self.url is None and not self._has_warned_of_url:
            self._has_warned_of_url = True
            logger.warning("Links to the inbox lack this server's address. Set Inbox(url=).")
        return f"{self.url or INBOX_PATH}?request={request_id}"

    def link_for_notices(self, request_id: str) -> str | None:
        if not self._config.destinations:
            return None
        return self.link(request_id)

    def changed(self) -> None:
        if self._outbox:
            self._outbox.nudge()

    # For the task of an approved request.

    async def caller_now(self, caller: Caller) -> Caller | None:
        login, principal = self._run.auth, caller.principal
        session = login.session_of(principal) if login and principal else None
        if not (login and principal and session):
            return caller  # A plain verifier knows nothing of a person without their token.
        principal = await login.principal_now(session, principal.scopes)
        return Caller.of(principal, self._run.settings.implied_scopes) if principal else None

    async def scopes_now(self, answer: Answer) -> Collection[str]:
        if self._login is None or answer.session is None:
            return answer.scopes
        principal = await self._login.principal_now(answer.session, answer.scopes)
        return principal.scopes if principal else ()

    # For the desk.

    async def before_answer(self, viewer: Viewer, request: Request) -> None:
        if self.is_rehearsal and not (request.is_own or request.about.is_rehearsal):
            raise RefusedError(403, "A real server made this request. Decide it in its inbox.")
        if self._login and viewer.session and not request.is_own:
            # Their rights are checked again just before the write, through this session.
            await self._login.keep(viewer.session, request.about.within + request.about.task_ttl)

    def after_change(self, request: Request) -> None:
        if request.task:
            self.on_release(request.task)
        self.changed()

    # For start-up and shutdown.

    def start(self) -> None:
        if self._entrance is None:
            return
        if self._run.settings.auth is None:
            logger.warning(
                "The server has an inbox and no auth=, so its callers are anonymous, and nothing "
                "keeps an approver from approving their own request. Give the server an auth=."
            )
        elif self._entrance.differs_from_callers and not self._config.identify:
            logger.warning(
                "Callers and approvers sign in in different ways, so one person may count as two, "
                "and approve their own request. Map both to one name with Inbox(identify=)."
            )
        self._outbox = Outbox(self._run, self._config.destinations)
        self._outbox.start()
        self._sweeping = asyncio.create_task(self._sweep())

    async def _sweep(self) -> None:
        """A request cannot be answered once its time is up. This tells its task and the trail."""
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            with contextlib.suppress(StoreError):  # The store has logged why.
                await self._run.store.deciding.expire()

    async def stop(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
            await asyncio.wait([self._sweeping])
        if self._outbox:
            await self._outbox.stop()


def open_over_http(run: Run, endpoint_path: str) -> Office:
    """It checks the settings, and does no I/O. Some runs are made only to be checked."""
    from mcptoolforge._approvals.inbox.routes import InboxRoutes
    from mcptoolforge._approvals.inbox.sign_in import Entrance

    config = _config_of(run, sends_notices=True)
    entrance = Entrance(run, config, endpoint_path)
    office = run.inbox = Office(run, config, entrance)
    office.routes = [*entrance.routes, *InboxRoutes(run.name, entrance, lambda: office.desk).all]
    return office


def open_for_development(run: Run) -> Office:
    """For the console and the test client, whether or not the server has an `Inbox`."""
    if not isinstance(run.inbox, Office):
        run.inbox = Office(run, _config_of(run, sends_notices=False), None)
    return run.inbox


def _config_of(run: Run, *, sends_notices: bool) -> Config:
    inbox = run.settings.inbox
    config: Config = inbox.__inbox_config__(sends_notices) if inbox else Config()
    return config
