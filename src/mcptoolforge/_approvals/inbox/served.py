"""The inbox of one run of a server: what its calls, its tasks and its pages have in common."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from mcptoolforge._approvals import people
from mcptoolforge._approvals.actions import Actions
from mcptoolforge._approvals.config import INBOX_PATH, InboxConfig
from mcptoolforge._approvals.forms import InboxRefusedError
from mcptoolforge._approvals.notices.outbox import Outbox
from mcptoolforge._approvals.request import Vote, YesRequest
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._rules.approvers import NOBODY, Approvers
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError, ConfirmationError, StoreError

if TYPE_CHECKING:
    from starlette.routing import Route

    from mcptoolforge._approvals.inbox.sign_in import InboxSignIn

_SWEEP_EVERY = 5.0
# A rule's function may take a scope from an argument, so warnings about unknown scopes are limited.
# Otherwise they could fill the log or the memory.
_MOST_DOUBTED_SCOPES = 100


class ServedInbox:
    def __init__(
        self,
        run: Run,
        config: InboxConfig,
        sign_in: "InboxSignIn | None",
        follow_task: Callable[[str], None],
    ) -> None:
        """With no `sign_in`, the inbox is for the console and for tests, and sends no notices."""
        self._run = run
        self._config = config
        self._follow_task = follow_task
        self._login = sign_in.login if sign_in else None
        self.is_for_development = sign_in is None
        self.most_waiting = config.most_waiting
        site = config.url or (self._login.issuer if self._login else None)
        self.url = site + INBOX_PATH if site else None
        self.routes: Sequence[Route] = ()
        self._outbox: Outbox | None = None
        self._sweeping: asyncio.Task[None] | None = None
        self._has_warned_of_url = False
        self._possible_scopes = sign_in.possible_scopes if sign_in else None
        self._doubted_scopes: set[tuple[str, str]] = set()

    @cached_property
    def actions(self) -> Actions:
        return Actions(self._run.store, self)

    def viewer_in_development(self, caller: Caller, way: str) -> Viewer:
        if caller.principal is None:
            return Viewer(ViewerRole.LOCAL_USER, way, can_settle=True)
        return people.viewer_of(caller, self._config, way, None)

    # For calls.

    def person_of(self, caller: Caller) -> str | None:
        return people.person_of(caller, self._config)

    def name_for_rules(self, person: str | None) -> str | None:
        return people.name_for_rules(person, self._config)

    def can_sign_in(self, caller: Caller) -> bool:
        """If the server has a login, a caller with only a token is a program, and gets no link."""
        if caller.principal is None or self.is_for_development:
            return False
        return self._run.auth is None or self._run.auth.session_of(caller.principal) is not None

    def session_of_asker(self, caller: Caller) -> str | None:
        """The caller's login session. Raises if the caller cannot be told apart from approvers."""
        person = self.person_of(caller)
        if caller.principal and self._config.identify and person is None:
            raise ConfirmationError(
                "The call did not run. It needs other people's approval, and this server cannot "
                "tell its caller apart from them. Its operator can correct Inbox(identify=)."
            )
        if caller.principal and self._run.auth:
            return self._run.auth.session_of(caller.principal)
        return None

    def check_approvers(self, tool: str, by: Iterable[str], escalate_to: Iterable[str]) -> None:
        """Warn of each of these scopes that nobody can hold, since a request would wait in vain."""
        for keyword, scopes in (("by", by), ("escalate_to", escalate_to)):
            for scope in scopes:
                self._check_scope(scope, keyword, f"an Approval rule of '{tool}'")

    def _check_scope(self, scope: str, keyword: str, owner: str) -> None:
        possible, doubted = self._possible_scopes, self._doubted_scopes
        if possible is None or scope in possible or (keyword, scope) in doubted:
            return
        if len(doubted) < _MOST_DOUBTED_SCOPES:
            doubted.add((keyword, scope))
            hint = suggestion(scope, possible) or ". Give it to a role, or to a token of the inbox."
            message = "Nobody in the inbox can hold the scope %r, which `%s` of %s names%s"
            logger.warning(message, scope, keyword, owner, hint)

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

    async def rights_now(self, answer: Vote) -> Approvers:
        """Of the names and scopes that let somebody answer, those that they still have."""
        if self._login is None or answer.session is None:
            return answer.rights
        principal = await self._login.principal_now(answer.session, answer.scopes)
        if principal is None:
            return NOBODY
        names = people.names_of_approver(principal, answer.person, self._config, answer.session)
        return answer.rights.shared_with(Approvers.of(names, principal.scopes))

    # For the actions.

    async def before_answer(self, viewer: Viewer, request: YesRequest) -> None:
        if self.is_for_development and not (request.is_own or request.about.is_from_development):
            raise InboxRefusedError(403, "A real server made this request. Decide it in its inbox.")
        if self._login and viewer.session and not request.is_own:
            # Their rights are checked again just before the write, through this session.
            await self._login.keep(viewer.session, request.about.within + request.about.task_ttl)

    def after_change(self, request: YesRequest) -> None:
        if request.task:
            self._follow_task(request.task)
        self.changed()

    # For start-up and shutdown.

    def start(self) -> None:
        if self._config.settle:
            self._check_scope(self._config.settle, "settle", "the Inbox")
        self._outbox = Outbox(self._run, self._config.destinations)
        self._outbox.start()
        self._sweeping = asyncio.create_task(self._sweep())

    async def _sweep(self) -> None:
        """Record expiries and escalations and send notices, even if nobody opens the inbox."""
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            with contextlib.suppress(StoreError):  # The store has logged why.
                requests = Requests(self._run.store)
                await requests.end_lapsed()
                await requests.catch_up()

    async def stop(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
            await asyncio.wait([self._sweeping])
        if self._outbox:
            await self._outbox.stop()


def over_http(run: Run, endpoint_path: str, follow_task: Callable[[str], None]) -> ServedInbox:
    from mcptoolforge._approvals.inbox.routes import InboxRoutes
    from mcptoolforge._approvals.inbox.sign_in import InboxSignIn

    config = _config_of(run, sends_notices=True)
    if run.authenticator and not config.identify and config.auth is None:
        config = config._replace(identify=run.authenticator.identify, subject_prefix="subject:")
    sign_in = InboxSignIn(run, config, endpoint_path)
    if run.settings.auth and sign_in.differs_from_callers and not config.identify:
        raise ConfigurationError(
            "Callers and approvers sign in in different ways, so one person could count as two, "
            "and approve their own request. Give the Inbox identify=, a function that gives the "
            "same name for both, such as `lambda principal: principal.subject`."
        )
    inbox = ServedInbox(run, config, sign_in, follow_task)
    inbox.routes = [*sign_in.routes, *InboxRoutes(run.name, sign_in, lambda: inbox.actions).all]
    return inbox


def for_development(run: Run, follow_task: Callable[[str], None]) -> ServedInbox:
    return ServedInbox(run, _config_of(run, sends_notices=False), None, follow_task)


def _config_of(run: Run, *, sends_notices: bool) -> InboxConfig:
    inbox = run.settings.inbox
    config: InboxConfig = inbox.__inbox_config__(sends_notices) if inbox else InboxConfig()
    return config
