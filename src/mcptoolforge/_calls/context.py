"""What a function can do with the call that it is serving."""

import asyncio
import contextlib
import math
from collections.abc import Coroutine, Generator, Mapping, Sequence
from typing import Any, Generic, Protocol, cast, overload

from typing_extensions import TypeVar

from mcptoolforge._calls import spans
from mcptoolforge._calls.call import Call, CallStage, QuestionAsked
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.content import EmbeddedResource, Message
from mcptoolforge._protocol.jsonrpc import JSON, RequestId, present
from mcptoolforge._protocol.revisions import LOG_LEVELS
from mcptoolforge._protocol.values import canonical
from mcptoolforge._questions.forms import Answer, Question, Root, recall_or_ask
from mcptoolforge._questions.journal import Spending
from mcptoolforge._run.callers import Principal
from mcptoolforge.errors import ConfigurationError, ToolError

T = TypeVar("T")
LifespanT = TypeVar("LifespanT", default=Any)

AFTER_CLAIM = (
    "A write cannot ask a question after its yes or its claim, since it would have to run again. "
    "Ask in a dependency (Depends), which runs before the confirmation. To confirm only some "
    "calls, use the rule Ask(when=...)."
)


class Owner(Protocol):
    """The server that declared a function."""

    server: Any

    def with_ancestors(self) -> Sequence[object]: ...


class Pass(Protocol):
    """The pass through a function that a context belongs to."""

    @property
    def call(self) -> Call: ...

    @property
    def owner(self) -> object: ...

    @property
    def should_stop(self) -> bool: ...

    def confirm(self, message: str) -> Coroutine[Any, Any, None]: ...

    def confirm_sync(self, message: str) -> None: ...


class Sent:
    """The message is already sent. Awaiting this lets other tasks run, and is never needed."""

    def __await__(self) -> Generator[None, None, None]:
        yield


_SENT = Sent()


class Context(Generic[LifespanT]):
    """One call's caller and client, and the ways to log, report progress and ask questions.

    Annotate a parameter with this class. The server then supplies it, and hides it from clients.
    """

    def __init__(self, invocation: Pass) -> None:
        self._invocation = invocation
        self._call = invocation.call

    @property
    def request_id(self) -> RequestId:
        """The JSON-RPC id that the client gave this request."""
        return self._call.id

    @property
    def protocol_version(self) -> str:
        """The revision of the protocol that this request uses, such as "2026-07-28"."""
        return self._call.client.revision.version

    @property
    def client_info(self) -> JSON:
        """The `name` and `version` that the client reports for itself. Empty if it gave none."""
        info = self._call.client.info
        return dict(info) if isinstance(info, dict) else {}

    @property
    def client_capabilities(self) -> JSON:
        """What the client says that it can do, as the protocol spells it."""
        return dict(self._call.client.capabilities)

    @property
    def lifespan_context(self) -> LifespanT:
        """What the lifespan of the server that declared this function yielded.

        If a mounted server has no lifespan, this is the value of the nearest server around it.
        """
        lifespans = self._call.run.lifespans
        values = [lifespans[each] for each in self._owner.with_ancestors() if each in lifespans]
        return cast(LifespanT, values[0] if values else None)

    @property
    def _owner(self) -> Owner:
        return cast(Owner, self._invocation.owner)

    @property
    def request_context(self) -> "Context[LifespanT]":
        """This same context, for code that reads `ctx.request_context.lifespan_context`."""
        return self

    @property
    def meta(self) -> JSON:
        """The request's `_meta`, as the client sent it."""
        return dict(self._call.meta)

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP request's headers. Their names ignore case. Empty on stdio.

        A task keeps only the headers that could choose what is written, and no credentials.
        """
        return self._call.headers

    @property
    def principal(self) -> Principal | None:
        """Who is calling. None on stdio, and over HTTP with no `auth`."""
        return self._call.caller.principal

    async def provider_token(self) -> str:
        """The caller's own access token from the provider behind `Login`, for another API."""
        return await provider_token_of(self._call)

    @property
    def cancelled(self) -> bool:
        """Whether a sync function should stop. Never true once a write is claimed."""
        return self._invocation.should_stop

    @property
    def idempotency_key(self) -> str:
        """The id of this write, to record in your database or pass to another API.

        It stays the same when the client retries with the same confirmation.
        """
        return self._call.open_journal().id

    def report_progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> Sent:
        """Tell the client how far the call has got, if it asked. `progress` must increase."""
        call = self._call
        # Progress must increase, which also drops what a later round repeats.
        if call.progress < progress < math.inf:
            call.progress = progress
            token = jsonrpc.as_id(call.meta.get("progressToken"))
            if token is not None:
                params = present(
                    progressToken=token,
                    progress=float(progress) if type(progress) is not int else progress,
                    total=float(total) if total is not None and math.isfinite(total) else None,
                    message=None if message is None else str(message),
                )
                _notify(call, "notifications/progress", params)
        return _SENT

    def log(
        self, level: str, message: Any, *, logger_name: str | None = None, extra: Any = None
    ) -> Sent:
        """Send a log message to the client, if it asked for this level."""
        if level not in LOG_LEVELS:
            raise ConfigurationError(f"A log level is one of {', '.join(LOG_LEVELS)}: {level!r}")
        wanted = self._call.client.log_level
        if wanted and LOG_LEVELS.index(level) >= LOG_LEVELS.index(wanted):
            data = message if extra is None else {"msg": message, "extra": extra}
            params = {"data": canonical(data), **present(level=level, logger=logger_name)}
            _notify(self._call, "notifications/message", params)
        return _SENT

    def debug(self, message: Any, *, logger_name: str | None = None, extra: Any = None) -> Sent:
        """Send the client a log message at the level `debug`."""
        return self.log("debug", message, logger_name=logger_name, extra=extra)

    def info(self, message: Any, *, logger_name: str | None = None, extra: Any = None) -> Sent:
        """Send the client a log message at the level `info`."""
        return self.log("info", message, logger_name=logger_name, extra=extra)

    def warning(self, message: Any, *, logger_name: str | None = None, extra: Any = None) -> Sent:
        """Send the client a log message at the level `warning`."""
        return self.log("warning", message, logger_name=logger_name, extra=extra)

    def error(self, message: Any, *, logger_name: str | None = None, extra: Any = None) -> Sent:
        """Send the client a log message at the level `error`. The call goes on."""
        return self.log("error", message, logger_name=logger_name, extra=extra)

    def step(self, name: str, **attributes: Any) -> contextlib.AbstractContextManager[JSON]:
        """Mark a part of the call for subscribers. What you add to the dict is in its end event."""
        return spans.step(name, **attributes)

    async def read_resource(self, uri: str) -> EmbeddedResource:
        """Read one of this server's resources, with the caller's scopes."""
        return await self._call.read_resource(self._call, str(uri))

    def confirm(self, message: str) -> Coroutine[Any, Any, None]:
        """Await this in a write: what follows runs only after a yes, and at most once for it."""
        return self._invocation.confirm(message)

    def confirm_sync(self, message: str) -> None:
        """`confirm`, for a plain `def`. The function and its dependencies stay in their thread."""
        self._invocation.confirm_sync(message)

    @overload
    async def elicit(
        self, message: str, schema: type[T], *, key: str | None = None
    ) -> Answer[T]: ...

    @overload
    async def elicit(
        self, message: str, schema: Any = None, *, key: str | None = None, response_type: Any = None
    ) -> Answer[Any]: ...

    async def elicit(
        self, message: str, schema: Any = None, *, key: str | None = None, response_type: Any = None
    ) -> Answer[Any]:
        """Ask the person to fill in a form. The code before this runs again in each round."""
        return self.elicit_sync(message, response_type if schema is None else schema, key=key)

    def elicit_sync(
        self, message: str, schema: Any = None, *, key: str | None = None
    ) -> Answer[Any]:
        """Ask the person to fill in a form, as `elicit` does, from a plain `def`."""
        return self.ask_sync(Question.form(message, schema, key=key))[0]

    async def elicit_url(self, message: str, url: str, *, key: str | None = None) -> Answer[None]:
        """Ask the person to open a page. An accept does not mean that their work there is done."""
        return self.ask_sync(Question.url(message, url, key=key))[0]

    async def sample(
        self,
        messages: Any,
        *,
        system_prompt: str | None = None,
        max_tokens: int = 1000,
        temperature: float | None = None,
        key: str | None = None,
    ) -> Message:
        """Ask the client's model."""
        question = Question.sample(
            messages,
            system_prompt=system_prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            key=key,
        )
        return self.ask_sync(question)[0].data  # type: ignore[return-value]

    async def list_roots(self, *, key: str | None = None) -> list[Root]:
        """Ask the client which folders and files it has opened."""
        return self.ask_sync(Question.roots(key=key))[0].data or []

    async def ask(self, *questions: Question) -> Sequence[Answer[Any]]:
        """Ask several questions in one round, and get their answers in the same order."""
        return self.ask_sync(*questions)

    def ask_sync(self, *questions: Question) -> Sequence[Answer[Any]]:
        """Ask several questions in one round, as `ask` does, from a plain `def`."""
        journal = self._call.open_journal()
        if journal.spending is Spending.CLAIMED:
            raise ConfigurationError(AFTER_CLAIM)
        answers = recall_or_ask(questions, journal, self._call.abilities)
        if answers is None:
            raise QuestionAsked
        return answers


def call_of(context: Context[Any]) -> Call:
    """The call behind a context, for our own tools, which need more than `Context` shows."""
    return context._call


async def provider_token_of(call: Call) -> str:
    if call.run.auth is None or call.caller.principal is None:
        raise ToolError(
            "This needs a person who has signed in. Serve it over HTTP, with auth=Login(...)."
        )
    token = await call.run.auth.provider_token(call.caller.principal)
    if token not in call.provider_tokens:
        call.provider_tokens += (token,)
    return token


def _notify(call: Call, method: str, params: JSON) -> None:
    data = jsonrpc.notification(method, params)

    def send() -> None:
        channel = call.channel
        is_over = call.stage is CallStage.ANSWERED or call.is_cancelled
        if channel.can_send and not (is_over or channel.is_congested):
            channel.send(data)

    if asyncio._get_running_loop() is call.loop:
        send()
    else:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            call.loop.call_soon_threadsafe(send)
