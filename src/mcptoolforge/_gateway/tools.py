"""An upstream's tool: how it is listed, and how its calls are sent."""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import Any, Protocol

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.masking import new_masker, secret_names_of
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._client.errors import (
    ClientError,
    LostError,
    NotSentError,
    RemoteError,
    StatusError,
)
from mcptoolforge._client.headers import mirrored_headers
from mcptoolforge._client.session import ClientSession
from mcptoolforge._gateway import pins, tasks
from mcptoolforge._gateway.connection import UpstreamConnection, state_after
from mcptoolforge._gateway.forwarding import Forwarding, refuse_answer_to_ended_call
from mcptoolforge._gateway.messages import error_for, outcome_of
from mcptoolforge._gateway.open_calls import OPEN_CALL
from mcptoolforge._gateway.read_log import FinishedRead, ReadLog
from mcptoolforge._gateway.withheld_keys import has_withheld_key, without_keys
from mcptoolforge._protocol.content import ToolResult, text_block
from mcptoolforge._protocol.exact_numbers import WRAPPER_KEY, unwrapped, wrapped
from mcptoolforge._protocol.jsonrpc import JSON, encode, present
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import TASKS_EXTENSION
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._questions.journal import Spending
from mcptoolforge._rules.profiles import Profile
from mcptoolforge._run.settings import is_string_list
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._signatures.decimals import bounded_decimal
from mcptoolforge._signatures.privacy import with_declared_masked
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge._signatures.repairs import Place, has_secrets
from mcptoolforge._signatures.results import Results
from mcptoolforge._tools.function_target import encoded
from mcptoolforge._tools.headers import header_parameters
from mcptoolforge._tools.json_target import JsonTarget
from mcptoolforge._tools.options import Category, Declaration
from mcptoolforge._tools.sources import Serving
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge._writes.pausing import NeedsInput
from mcptoolforge._writes.target import Result

AWAITS_REVIEW = (
    "This tool has changed since it was first seen, and awaits review. It cannot be called until "
    "a person has run `mcptoolforge review` in a terminal and accepted the change."
)


class ToolOwner(Protocol):
    """What keeps an upstream's entries up to date."""

    @property
    def connection(self) -> UpstreamConnection: ...

    @property
    def destination(self) -> JSON: ...

    @property
    def read_log(self) -> ReadLog: ...

    def is_current(self, source: "UpstreamSource") -> bool:
        """Whether the tool is still as it was when this source was made."""

    def has_middleware(self) -> bool: ...

    def folders(self) -> list[str]: ...

    @property
    def profile(self) -> Profile | None: ...

    @property
    def rules_problem(self) -> Callable[[], str | None]: ...


class UpstreamSource:
    """The constructor raises `UnservableError` for a tool that cannot be served."""

    def __init__(self, owner: ToolOwner, definition: JSON, pinned_schema: JSON | None) -> None:
        """A tool that has changed is withheld. Rules then go by `pinned_schema`."""
        self.owner = owner
        self.definition = definition
        self.pinned_schema = pinned_schema
        self.is_withheld = pinned_schema is not None
        self.input_schema: JSON = unwrapped(definition["inputSchema"], float)
        self.output_schema: JSON | None = unwrapped(definition.get("outputSchema"), float)
        self.mirrored = header_parameters(self.input_schema)

    def target(self, serving: Serving) -> JsonTarget:
        schema = _with_exact_defaults(self.pinned_schema or self.definition["inputSchema"])
        sender, folders = UpstreamSender(self, serving), self.owner.folders
        sender.target = JsonTarget(serving, sender, schema, checks_arguments=False, folders=folders)
        return sender.target


def _with_exact_defaults(schema: Any) -> Any:
    """Keep the exact digits of defaults, since rules and people see them.

    Other numbers become floats, since only the upstream checks the schema's limits.
    """
    if isinstance(schema, list):
        return [_with_exact_defaults(item) for item in schema]
    if not isinstance(schema, dict) or WRAPPER_KEY in schema:
        return unwrapped(schema, float)
    return {
        key: unwrapped(item, _exact) if key == "default" else _with_exact_defaults(item)
        for key, item in schema.items()
    }


def _exact(number: str) -> Decimal | float:
    try:
        return bounded_decimal(number)
    except InvalidArgumentsError:
        return float(number)


class UpstreamTool(ToolSpec):
    source: UpstreamSource
    is_relayed = True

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
        # `execution` declares the tasks of 2025-11-25, which we follow ourselves.
        listed = self.source.definition | {"name": self.key}
        listed.pop("execution", None)
        return listed


class UpstreamSender:
    target: JsonTarget

    def __init__(self, source: UpstreamSource, serving: Serving) -> None:
        self.source = source
        self.name = serving.name
        self.is_write = serving.is_write
        self._is_recorded = serving.is_recorded
        self.output_schema = source.output_schema
        self.result_limit: int | None = serving.setting("max_result_bytes")
        self.time_limit: float | None = serving.setting("timeout")

    @property
    def url(self) -> str | None:
        return self.source.owner.destination.get("url")

    @cached_property
    def destination(self) -> object:
        definition = self.source.definition
        tool = pins.normalised(pins.pinned(definition))
        return self.source.owner.destination | {"name": definition["name"], "tool": tool}

    async def check(self, call: Call, arguments: JSON) -> None:
        refuse_answer_to_ended_call(call)
        profile = self.source.owner.profile
        if self.is_write and profile and profile.quotes_files and has_withheld_key(arguments):
            raise errors.ToolValidationError(
                f"Tool '{self.name}' did not run: its arguments have the words that stood for a "
                "withheld key, so the file would lose the key. Edit only the other lines, or ask "
                "the user to make this change."
            )
        await _UpstreamCall(self, call, arguments, None).session()

    def question(self, arguments: JSON, shown: JSON, masker: Masker) -> None:
        """An upstream has no wording of its own, so its tools get the default question."""

    async def send(self, call: Call, arguments: JSON, resumed: JSON | None) -> Result:
        self._keep_secrets_out_of_its_log(arguments)
        upstream_call = _UpstreamCall(self, call, arguments, resumed)
        if upstream_call.is_claimed or self._is_recorded():  # A claim is a record too.
            return await upstream_call.run()
        began, outcome = call.run.clock.now(), "error"
        try:
            result = await upstream_call.run()
            outcome = "error" if getattr(result.value, "is_error", False) else "ok"
            return result
        except errors.NotDoneError:
            outcome = "not run"
            raise
        finally:
            about = began, call.caller, call.client, self.name, outcome
            read = FinishedRead(*about, arguments, self.target, secret_names_of(call.run))
            self.source.owner.read_log.add(read)

    def _keep_secrets_out_of_its_log(self, arguments: JSON) -> None:
        """Tell the log of secrets among the arguments, since not every secret has a known shape."""
        masker = Masker()
        masker.remember_named(arguments)
        if self._place_with_secrets:
            with_declared_masked(arguments, self._place_with_secrets, masker)
        self.source.owner.connection.printer.remember(masker.secrets)

    @cached_property
    def _place_with_secrets(self) -> Place | None:
        schema = self.source.input_schema
        return Place([schema], schema) if has_secrets(schema) else None

    def restore(self, result: JSON) -> object:
        return ToolResult(
            result.get("content", []),
            unwrapped(result.get("structuredContent"), float),
            is_error=bool(result.get("isError")),
            meta=result.get("_meta"),
        )

    @cached_property
    def _results(self) -> Results:
        return Results(Any)

    def encode(self, call: Call, value: object, has_run: bool) -> Outcome:
        return encoded(call, self.name, self._results, self.result_limit, value, has_run)


class _UpstreamCall:
    """One round of one call."""

    def __init__(
        self, sender: UpstreamSender, call: Call, arguments: JSON, resumed: JSON | None
    ) -> None:
        self._sender = sender
        self._source = sender.source
        self._connection = sender.source.owner.connection
        self._call = call
        self._arguments = arguments
        self._resumed = resumed
        profile = sender.source.owner.profile
        self._quoting = profile and profile.what_it_quotes(sender.source.definition["name"])

    async def session(self) -> ClientSession:
        if self._source.is_withheld:
            raise errors.NotDoneError(f"Tool '{self._sender.name}' did not run. {AWAITS_REVIEW}")
        try:
            session = await self._connection.ready()
        except NotSentError as error:
            raise self._failure(error) from None
        is_listed = await self._connection.has_listed_its_tools()
        if not (is_listed and self._source.owner.is_current(self._source)):
            raise errors.NotDoneError(
                f"Tool '{self._sender.name}' did not run: its server has just changed it. "
                "List the tools again."
            )
        if self._source.owner.rules_problem():
            raise errors.NotDoneError(
                f"Tool '{self._sender.name}' did not run, since a rule cannot be used. "
                "The server's log says why."
            )
        return session

    def _again(self) -> JSON:
        """The answers and state to send with this round.

        Answers that came with a first round are passed on only if no person was shown the call.
        """
        if self._resumed:
            for answer in self._resumed["answers"].values():
                if isinstance(answer, dict) and "error" in answer:
                    raise LostError("the client could not put its question")
            state = self._resumed["state"]
            if account := self._call.account:
                if not (isinstance(state, dict) and state.get("account") == account):
                    raise LostError("the account with which it began is no longer connected")
                state = state["state"]
            return present(inputResponses=self._resumed["answers"], requestState=state)
        journal = self._call.open_journal()
        if journal.is_shared or not journal.unsolicited:
            return {}
        return {"inputResponses": journal.unsolicited}

    async def run(self) -> Result:
        try:
            return await self._run()
        except errors.NotDoneError:
            if self._resumed is None:
                raise
        # This round was not sent, but the first round was, so the write may have run.
        raise self._failure(LostError("its next round could not be sent"))

    async def _run(self) -> Result:
        session = await self.session()
        is_old_task = self._is_old_task(session)
        forwarding = self._forwarding(session, is_old_task)
        try:
            if is_old_task:
                refuse_answer_to_ended_call(self._call)
                outcome = await self._run_old_task(forwarding)
            elif self.is_claimed:
                result = await forwarding.send_when_ready(self.session, self._again())
                outcome = await self._write(forwarding, result)
            else:
                outcome = await forwarding.read(self.session, hands_out_tasks=self._hands_out_tasks)
        except ClientError as error:
            if forwarding.withheld is None:
                raise self._failure(error) from None
            failure = self._failure(error)
            kind = type(failure) if isinstance(failure, errors.ToolError) else errors.ToolError
            raise kind(f"{self._about_withheld(forwarding)}\n{failure}") from None
        if forwarding.withheld and isinstance(content := outcome.as_json().get("content"), list):
            # The note comes first, so that the trail's excerpt of the result has it.
            noted = [text_block(self._about_withheld(forwarding)), *content]
            outcome = Outcome(outcome.as_json() | {"content": noted}, kind=outcome.kind)
        return self._result(outcome)

    def _about_withheld(self, forwarding: Forwarding) -> str:
        return (
            f"Tool '{self._sender.name}' had begun and asked a question, and the answer was not "
            f"passed on. {forwarding.withheld}\nIts server was told that the question is "
            "cancelled. The call then ended as follows."
        )

    @property
    def is_claimed(self) -> bool:
        """Whether this call has a claim, and so must not be run afresh in each round.

        A read has a claim too, if a rule made it ask.
        """
        journal = self._call.journal
        spending = journal.spending if journal else Spending.UNTRIED
        if self._resumed or spending is Spending.CLAIMED:
            return True
        # Middleware may have retried the write, which hides that the first attempt won the claim.
        return self._sender.is_write and spending is not Spending.UNTRIED

    @property
    def _is_write(self) -> bool:
        """A call of a write has no claim if a rule says that it only reads."""
        return self._sender.is_write and self.is_claimed

    def _forwarding(self, session: ClientSession, is_old_task: bool) -> Forwarding:
        params = {"name": self._source.definition["name"], "arguments": wrapped(self._arguments)}
        if is_old_task:
            params["task"] = {}
        headers = None
        if self._source.mirrored and session.revision.stateless:
            headers = mirrored_headers(self._source.mirrored, self._arguments)
        forwarding = Forwarding(
            self._connection, self._call, "tools/call", params, headers, session
        )
        if self.is_claimed:
            forwarding.time_limit = self._sender.time_limit or math.inf
        return forwarding

    def _is_old_task(self, session: ClientSession) -> bool:
        match self._source.definition:
            case {"execution": {"taskSupport": "required"}}:
                return session.declares("tasks") and not session.revision.stateless
        return False

    async def _run_old_task(self, forwarding: Forwarding) -> Outcome:
        result = await forwarding.send_when_ready(self.session, {})
        if isinstance(result.get("task"), dict):
            named = {"taskId": result["task"].get("taskId")}
            result = await forwarding.request("tasks/result", named)
        return outcome_of(self._call, "tools/call", result)

    @property
    def _hands_out_tasks(self) -> bool:
        """We follow the task if middleware, the result cap or a profile must see its result."""
        if self._quoting or not self._call.abilities.has_extension(TASKS_EXTENSION):
            return False
        return not (self._sender.result_limit or self._source.owner.has_middleware())

    async def _write(self, forwarding: Forwarding, result: JSON) -> Outcome:
        if result.get("resultType") == "input_required":
            state = result.get("requestState")
            if self._call.account:
                state = {"account": self._call.account, "state": state}
            raise NeedsInput(forwarding.questions_in(result), state)
        if result.get("resultType") == "task":
            # The trail must say how the write ended, so we follow it even if the client does.
            open_call = OPEN_CALL.get() if self._hands_out_tasks else None
            if open_call:
                open_call.reply_early(
                    await tasks.handed_out(self._connection.name, self._call, result)
                )
            result = await forwarding.follow(result, answers=open_call is None)
        return outcome_of(self._call, "tools/call", result)

    def _result(self, outcome: Outcome) -> Result:
        result = outcome.as_json()
        # A person's yes to a read allows the keys in its result. A yes to an edit does not.
        if self._quoting and (self._is_write or not self._call.has_persons_yes):
            shown = without_keys(result, self._quoting, lambda t: new_masker(self._call).mask(t))
            if shown != result:
                result, outcome = shown, Outcome(shown, kind=outcome.kind)
        value, limit = self._sender.restore(result), self._sender.result_limit
        if limit and len(encode(result)) > limit:
            message = (
                f"Tool '{self._sender.name}' did run, but its result cannot be sent: it is over "
                f"{limit:,} bytes (max_result_bytes)."
            )
            return Result(value, errors.ToolExecutionError(message))
        return Result(value, outcome)

    def _state_after(self, error: NotSentError) -> str:
        if type(error) is StatusError and self._connection.is_up:
            return "turned it away"
        return state_after(error)

    def _failure(self, error: ClientError) -> Exception:
        if isinstance(error, RemoteError) and not (self._is_write and error.is_from_giving_up):
            return error_for(self._call, error)
        tool, server = f"Tool '{self._sender.name}'", f"the server '{self._connection.name}'"
        reason = one_line(clipped(str(error), 400))
        if isinstance(error, NotSentError):
            return errors.NotDoneError(
                f"{tool} did not run, since {server} {self._state_after(error)}: {reason}."
            )
        if not self._is_write:
            return errors.ToolError(f"{tool} got no result from {server}: {reason}.")
        return errors.OutcomeUnknownError(
            f"{tool}: outcome unknown. It was sent to {server}, and {reason}. "
            "It will not run again: check whether it took effect before you make a new call."
        )
