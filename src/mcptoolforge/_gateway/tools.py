"""An upstream's tool: a source and a target of raw JSON."""

import contextlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any, Protocol

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.functions import Function
from mcptoolforge._calls.invocation import Confirmer
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._client.errors import ClientError, LostError, NotSentError, RemoteError
from mcptoolforge._client.headers import mirrored_headers
from mcptoolforge._client.session import Session
from mcptoolforge._gateway import tasks
from mcptoolforge._gateway.forwarding import Forwarding, refuse_if_held_before
from mcptoolforge._gateway.messages import error_for, outcome_of
from mcptoolforge._gateway.open_calls import HELD
from mcptoolforge._gateway.upstream import Upstream
from mcptoolforge._protocol.content import ToolResult
from mcptoolforge._protocol.jsonrpc import JSON, encode, present
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import TASKS_EXTENSION
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._questions.journal import Spending
from mcptoolforge._run.settings import is_string_list
from mcptoolforge._signatures.equality import comparable
from mcptoolforge._signatures.privacy import hidden_texts
from mcptoolforge._signatures.repairs import Place, has_secrets, redacted, repaired
from mcptoolforge._signatures.results import Results
from mcptoolforge._tools.headers import header_parameters
from mcptoolforge._tools.options import Category, Declaration
from mcptoolforge._tools.sources import RuleView, Serving
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge._writes import wording
from mcptoolforge._writes.pausing import NeedsInput
from mcptoolforge._writes.target import Result

AWAITS_REVIEW = (
    "This tool has changed since it was first seen, and awaits review. It cannot be called until "
    "a person has run `mcptoolforge review` in a terminal and accepted the change."
)


class Owner(Protocol):
    """What keeps an upstream's entries up to date."""

    @property
    def upstream(self) -> Upstream: ...

    def stands_by(self, source: "UpstreamSource") -> bool:
        """Whether the tool is still as it was when this source was made."""

    def has_middleware(self) -> bool: ...


class UpstreamSource:
    """It raises `UnservableError` for a tool that cannot be served."""

    def __init__(self, owner: Owner, definition: JSON, pinned_schema: JSON | None) -> None:
        """A tool that has changed is withheld. Rules then go by `pinned_schema`."""
        self.owner = owner
        self.definition = definition
        self.pinned_schema = pinned_schema
        self.is_withheld = pinned_schema is not None
        self.input_schema: JSON = definition["inputSchema"]
        self.output_schema: JSON | None = definition.get("outputSchema")
        self.mirrored = header_parameters(self.input_schema)
        self.place = Place([self.input_schema], self.input_schema)

    def target(self, serving: Serving) -> "UpstreamTarget":
        return UpstreamTarget(self, serving)


class UpstreamTool(ToolSpec):
    source: UpstreamSource

    def __init__(
        self, owner: Registry, name: str, category: Category, source: UpstreamSource
    ) -> None:
        definition = source.definition
        declared = Declaration(category, {}, definition.get("description", ""))
        declared.title, declared.hints = definition.get("title"), definition.get("annotations", {})
        declared.metadata = definition.get("_meta", {})
        if is_string_list(declared.metadata.get("tags")):
            declared.tags = tuple(declared.metadata["tags"])
        super().__init__(owner, name, declared, source)
        match declared.metadata:
            case {"ui": dict(ui)}:
                self.is_app_only = self.needs_apps = ui.get("visibility") == ["app"]
                # Mounting leaves the URI of an upstream's page as it is.
                self.ui = {"visibility": ui.get("visibility", ["model", "app"])}

    def with_ui(self, item: JSON) -> JSON:
        return item  # The item already has the upstream's own `_meta.ui`.

    def listed(self) -> JSON:
        # `execution` offers the tasks of 2025-11-25, which we follow ourselves.
        listed = self.source.definition | {"name": self.key}
        listed.pop("execution", None)
        return listed


class UpstreamTarget:
    in_thread = is_simple = False
    why_async = "it is another server's"
    reconciler = None

    def __init__(self, source: UpstreamSource, serving: Serving) -> None:
        self.source = source
        self.name = serving.name
        self.is_write = serving.is_write
        self.output_schema = source.output_schema
        self.shortcut: Callable[[Call, JSON], Awaitable[Outcome]] | None = self._call_directly
        self.result_limit: int | None = serving.setting("max_result_bytes")
        self._repairs = not serving.setting("strict")

    @property
    def for_rules(self) -> RuleView:
        schema = self.source.pinned_schema or self.source.input_schema
        return RuleView((), Place([schema], schema).declared, schema)

    def repair(self, sent: JSON) -> JSON:
        mended: JSON = repaired(sent, self.source.place) if self._repairs else sent
        return mended

    def redact(self, sent: JSON) -> JSON:
        """Even a value of the wrong shape is sent on, so the person must see all that they can."""
        hidden: JSON = redacted(sent, self.source.place) if self._has_secrets else sent
        return hidden

    @cached_property
    def _has_secrets(self) -> bool:
        return has_secrets(self.source.input_schema)

    def restore(self, result: JSON) -> object:
        return ToolResult(
            result.get("content", []),
            result.get("structuredContent"),
            is_error=bool(result.get("isError")),
            meta=result.get("_meta"),
        )

    @cached_property
    def _results(self) -> Results:
        return Results(Any)

    def encode(self, call: Call, value: object, has_run: bool) -> Outcome:
        return self._results.outcome(value, self.result_limit)

    def prepare(self, call: Call, sent: JSON) -> "_Prepared":
        return _Prepared(self, call, self.repair(sent))

    async def _call_directly(self, call: Call, sent: JSON) -> Outcome:
        return (await self.prepare(call, sent).run()).outcome()


class _Prepared:
    def __init__(self, target: UpstreamTarget, call: Call, sent: JSON) -> None:
        self._target = target
        self._source = target.source
        self._upstream = target.source.owner.upstream
        self._call = call
        self.sent = self.values = sent
        self._resumed: JSON | None = None

    def secrets(self) -> list[str]:
        return list(hidden_texts(self.sent, self.recorded()))

    def recovery(self) -> None:
        return None

    async def invoke(self, function: Function) -> object:
        raise errors.ConfigurationError("Another server's tool takes its rules from files.")

    def recorded(self) -> JSON:
        return self._target.redact(self.sent)

    def comparable(self) -> JSON:
        return {name: comparable(value) for name, value in self.sent.items()}

    async def keep_defaults(self) -> None:
        pass

    def opened(self, gate: Confirmer | None) -> AbstractAsyncContextManager[object]:
        return contextlib.nullcontext()

    async def validate(self) -> None:
        """Refuse a call that cannot be sent, before anyone is asked and before a yes is spent."""
        refuse_if_held_before(self._call)
        await self._session()

    async def question(self) -> str:
        return wording.by_default(self._target.name, self.recorded())

    async def reserve(self) -> None:
        pass

    async def _session(self) -> Session:
        if self._source.is_withheld:
            raise errors.NotDoneError(f"Tool '{self._target.name}' did not run. {AWAITS_REVIEW}")
        try:
            session = await self._upstream.ready()
        except NotSentError as error:
            raise self._failure(error) from None
        is_listed = await self._upstream.has_told_its_tools()
        if not (is_listed and self._source.owner.stands_by(self._source)):
            raise errors.NotDoneError(
                f"Tool '{self._target.name}' did not run: its server has just changed it. "
                "List the tools again."
            )
        return session

    def resume_with(self, state: object, answers: JSON) -> None:
        self._resumed = present(inputResponses=answers, requestState=state)

    def _again(self) -> JSON:
        """The answers and state to send with this round.

        Answers that came with a first round are passed on only if no person was shown the call.
        """
        if self._resumed:
            for answer in self._resumed["inputResponses"].values():
                if isinstance(answer, dict) and "error" in answer:
                    raise LostError("the client could not put its question")
            return self._resumed
        journal = self._call.open_journal()
        if journal.approval_code or not journal.unsolicited:
            return {}
        return {"inputResponses": journal.unsolicited}

    async def run(self) -> Result:
        try:
            return await self._run()
        except errors.NotDoneError:
            if self._resumed is None:
                raise
        # Only this round was not sent. The first one was.
        raise self._failure(LostError("its next round could not be sent"))

    async def _run(self) -> Result:
        session = await self._session()
        forwarding = self._forwarding(session)
        try:
            if self._is_old_task(session):
                refuse_if_held_before(self._call)
                outcome = await self._run_old_task(forwarding, session)
            elif self._is_claimed:
                outcome = await self._write(
                    forwarding, await forwarding.send(session, self._again())
                )
            else:
                outcome = await forwarding.read(
                    self._session, hands_out_tasks=self._hands_out_tasks
                )
        except ClientError as error:
            raise self._failure(error) from None
        return self._result(outcome)

    @property
    def _is_claimed(self) -> bool:
        """Whether this call has a claim, and so must not be run afresh in each round.

        A read has one too, if a rule gated it.
        """
        journal = self._call.journal
        if self._target.is_write or self._resumed:
            return True
        return journal is not None and journal.spending is Spending.CLAIMED

    def _forwarding(self, session: Session) -> Forwarding:
        params = {"name": self._source.definition["name"], "arguments": self.sent}
        if self._is_old_task(session):
            params["task"] = {}
        headers = None
        if self._source.mirrored and session.revision.stateless:
            headers = mirrored_headers(self._source.mirrored, self.sent)
        return Forwarding(self._upstream, self._call, "tools/call", params, headers)

    def _is_old_task(self, session: Session) -> bool:
        match self._source.definition:
            case {"execution": {"taskSupport": "required"}}:
                return session.offers("tasks") and not session.revision.stateless
        return False

    async def _run_old_task(self, forwarding: Forwarding, session: Session) -> Outcome:
        result = await forwarding.send(session, {})
        if isinstance(result.get("task"), dict):
            named = {"taskId": result["task"].get("taskId")}
            result = await forwarding.request("tasks/result", named)
        return outcome_of(self._call, "tools/call", result)

    @property
    def _hands_out_tasks(self) -> bool:
        """Middleware and the result cap must see the result, so with them we follow the task."""
        if not self._call.abilities.has_extension(TASKS_EXTENSION):
            return False
        return not (self._target.result_limit or self._source.owner.has_middleware())

    async def _write(self, forwarding: Forwarding, result: JSON) -> Outcome:
        if result.get("resultType") == "input_required":
            raise NeedsInput(forwarding.questions_in(result), result.get("requestState"))
        if result.get("resultType") == "task":
            # The trail must say how the write ended, so we follow it even if the client does.
            held = HELD.get() if self._hands_out_tasks else None
            if held:
                held.reply_early(await tasks.handed_out(self._upstream.name, self._call, result))
            result = await forwarding.follow(result, answers=held is None)
        return outcome_of(self._call, "tools/call", result)

    def _result(self, outcome: Outcome) -> Result:
        value, limit = self._target.restore(outcome.fields), self._target.result_limit
        if limit and len(encode(outcome.fields)) > limit:
            message = (
                f"Tool '{self._target.name}' did run, but its result cannot be sent: it is over "
                f"{limit:,} bytes (max_result_bytes)."
            )
            return Result(value, errors.ToolExecutionError(message))
        return Result(value, outcome)

    def _failure(self, error: ClientError) -> Exception:
        if isinstance(error, RemoteError):
            return error_for(self._call, error)
        tool, server = f"Tool '{self._target.name}'", f"the server '{self._upstream.name}'"
        reason = one_line(clipped(str(error), 400))
        if isinstance(error, NotSentError):
            return errors.NotDoneError(f"{tool} did not run, since {server} is down: {reason}.")
        if not self._target.is_write:
            return errors.ToolError(f"{tool} got no result from {server}: {reason}.")
        return errors.OutcomeUnknownError(
            f"{tool}: outcome unknown. It was sent to {server}, and {reason}. "
            "It will not run again: check whether it took effect before you make a new call."
        )
