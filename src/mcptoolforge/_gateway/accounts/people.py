"""Finds the token with which a caller acts at one upstream, and asks them to connect if need be."""

import asyncio
import time
from collections.abc import Callable

from mcp.client.oauth import OAuthError

from mcptoolforge._calls.call import Call, QuestionAsked
from mcptoolforge._client.errors import NotSentError
from mcptoolforge._gateway.accounts.pages import AccountPages
from mcptoolforge._gateway.accounts.stored import AccountGoneError, StoredAccounts
from mcptoolforge._gateway.accounts.tokens import AccountToken, LoginToken, PersonsToken
from mcptoolforge._questions.forms import Question, recall_or_ask
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge.errors import ConfigurationError, ElicitationFailedError, NotDoneError, ToolError

# Many hosts give up a call after a minute.
_WAIT_FOR_BROWSER = 45.0
_LOOK_EVERY = 0.25
_QUESTION_KEY = "mcptoolforge-connect"


class People:
    """Its methods raise `NotDoneError`, with a text for the model."""

    pages: AccountPages | None = None

    def __init__(
        self, run: Run, accounts: StoredAccounts, path: str, on_change: Callable[[Caller], None]
    ) -> None:
        self._run = run
        self._name = accounts.upstream
        self._accounts = accounts
        if run.auth and not accounts.oauth.settings.uses_provider_token:
            self.pages = AccountPages(run, run.auth, self._accounts, path, on_change)

    def check_at_start(self) -> None:
        if self._run.transport == "stdio":
            logger.warning("The server '%s' needs people who sign in, over HTTP.", self._name)
        elif self._run.auth is None:
            raise ConfigurationError(
                f"Each person is themselves at the server '{self._name}', so people must sign in. "
                "Set auth=Login(...), or the table [tool.mcptoolforge.auth]."
            )
        if self.pages and self._accounts.oauth.settings.client_id:
            try:
                self._accounts.oauth.secret()
            except OAuthError as error:
                raise ConfigurationError(f"For the server '{self._name}': {error}.") from None
            uri = self.pages.redirect_uri
            logger.info("The client at the server '%s' needs the redirect URI %s", self._name, uri)

    async def find(self, caller: Caller) -> PersonsToken | None:
        """The caller's token, renewed if necessary. None if they have connected no account."""
        login, principal = self._run.auth, caller.principal
        if not (login and principal and login.session_of(principal)):
            why = "This caller has a token, and no login." if login else "This server has no login."
            raise self.refusal(f"It serves only people who have signed in. {why}")
        try:
            if self.pages is None:
                await login.provider_token(principal)
                return LoginToken(login, principal)
            if found := await self._accounts.find(self._accounts.key_of(caller)):
                await self._accounts.made_usable(found)
                return AccountToken(self._accounts, found.listed)
        except AccountGoneError:
            pass
        except NotSentError:
            raise self.refusal("The person's token cannot be renewed now. Try later.") from None
        except ToolError as error:
            raise self.refusal(str(error)) from None
        return None

    async def obtain(self, call: Call) -> PersonsToken:
        """Ask the person to connect an account, if they have none."""
        if token := await self.find(call.caller):
            return token
        if call.task:  # Approvers read this text, and the link is not for them.
            raise self.refusal("Its caller's account there is not connected. They must connect it.")
        assert self.pages
        link = await self.pages.link_for(call.caller)
        if call.abilities.can_open_urls and self._agrees_to_open(call, link):
            deadline = time.monotonic() + _WAIT_FOR_BROWSER
            while time.monotonic() < deadline and not (call.is_cut_off or self._run.is_stopping):
                await asyncio.sleep(_LOOK_EVERY)
                if token := await self.find(call.caller):
                    return token
        raise self.refusal(
            "The person must first connect their own account there. Give them this link, which "
            f"works only for them, and call again when they are done: {link}"
        )

    def _agrees_to_open(self, call: Call, link: str) -> bool:
        """False if the host could not put the question."""
        message = f"Connect your account at {self._name}, so that your calls act there as you."
        journal, question = call.open_journal(), Question.url(message, link, key=_QUESTION_KEY)
        try:
            answers = recall_or_ask([question], journal, call.abilities)
        except ElicitationFailedError:
            return False
        if answers is None:
            raise QuestionAsked
        # This answer is only for this round, and must not go on to the upstream.
        journal.answers.pop(_QUESTION_KEY, None)
        journal.unsolicited.pop(_QUESTION_KEY, None)
        if answers[0].action == "decline":
            raise self.refusal("The person declined to connect their account there.")
        return answers[0].action == "accept"

    def refusal(self, reason: str) -> NotDoneError:
        return NotDoneError(f"This call was not sent to the server '{self._name}'. {reason}")
