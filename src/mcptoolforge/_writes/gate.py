"""The gate before a write: one yes makes at most one run of the body.

A confirmation has the journal's id. Whatever spends it, a run or a refusal, first inserts the
claim with that id, and whoever finds the claim taken gets what its holder stored.
"""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, NoReturn

from mcptoolforge import errors
from mcptoolforge._calls.call import Call, Unwind
from mcptoolforge._calls.context import AFTER_CLAIM, elicitation_failure
from mcptoolforge._calls.failures import for_client
from mcptoolforge._calls.invocation import Invocation
from mcptoolforge._calls.run import logger
from mcptoolforge._calls.threads import on_loop
from mcptoolforge._protocol.content import ToolResult, text_block
from mcptoolforge._protocol.jsonrpc import JSON, error_object
from mcptoolforge._protocol.outcomes import Outcome, error_outcome
from mcptoolforge._protocol.values import canonical, clipped
from mcptoolforge._questions.forms import CONFIRMATION_FORM, ELICIT, can_show_forms
from mcptoolforge._questions.journal import Journal, digest, expired
from mcptoolforge._store.ledger import Approval, AuditEntry
from mcptoolforge._tools.spec import Tool
from mcptoolforge._writes import approvals, wording

REPEAT = "mcptoolforge/repeat"
MOST_CHANGES = 3
_REMEMBERED_TEXT = 2000
# These names are in the store and the audit trail.
_REFUSALS: dict[str, type[errors.ToolError]] = {
    "declined": errors.ConfirmationDeclinedError,
    "cancelled": errors.ConfirmationCancelledError,
    "unknown action": errors.UnknownActionError,
    "failed": errors.ElicitationFailedError,
}


class Gate:
    """One pass of one call through a write."""

    has_claimed = False
    has_lost = False
    # Why `ctx.confirm` ended the body. It is kept here, where no `except` can swallow it.
    refusal: Exception | None = None
    _approval: Approval | None = None
    _has_started = False
    _question: str | None = None
    _decision = "not asked"
    # The store's secret when the yes was checked. An emptied store has another, and refuses it.
    _secret = ""

    def __init__(self, call: Call, tool: Tool, sent: JSON) -> None:
        self._call = call
        self._tool = tool
        self._sent = sent
        self._journal = Journal.of(call)
        self._journal.uses.setdefault(tool._declared.gate_id, 1)  # No other question gets this key.
        self._ledger = call.run.store.ledger
        # A task keeps the policy of the process that made it.
        self._mode = "ask" if can_show_forms(call) else (call.task or call.run).without_elicitation

    @property
    def may_be_spent(self) -> bool:
        journal = self._journal
        return bool(journal.round or journal.has_tried_claim or self._approval or self._call.task)

    def may_cancel(self) -> bool:
        """A claimed write runs to its end. So does a timed-out one, whose caller was told so."""
        return not (self.has_claimed or (self._has_started and self._call.has_timed_out))

    async def is_spent(self) -> bool:
        return self.may_be_spent and await self._ledger.find_claim(self._journal.id) is not None

    async def recall(self) -> bool:
        """Before any of the user's code: spend a no, and tell whether a result is stored."""
        journal = self._journal
        if self._mode == "approve":
            self._adopt(await self._ledger.find_approval(await self._binding()))
        if await self.is_spent():
            return True
        if self._approval and self._approval.status == "declined":
            return await self._spend_on({"action": "decline"}, self._approval.question)
        if asked := journal.confirmation:
            for response in journal.answers.get(asked["key"], [])[1:]:
                if not _is_yes(response):
                    return await self._spend_on(response, asked["text"])
        return False

    def _adopt(self, approval: Approval | None) -> None:
        """Take an approval's id, unless the call has a yes of its own that the id would renew."""
        journal = self._journal
        if approval and not (journal.confirmation or journal.has_approval or self._call.task):
            journal.id, journal.expires, journal.has_approval = approval.id, approval.expires, True
        self._approval = approval if approval and approval.id == journal.id else None

    async def _binding(self) -> str:
        call = self._call
        bound = [call.run.name, self._tool.name, call.caller.identity, self._sent]
        return digest([*bound, call.params.get("arguments") or {}], await self._ledger.secret())

    async def _spend_on(self, response: Any, question: str) -> bool:
        self._question = question
        self._decision, text = _refusal(response)
        text = f"Tool '{self._tool.name}' did not run. {text}"
        if await self._insert_claim("not run", json.dumps({"refusal": [self._decision, text]})):
            raise _REFUSALS[self._decision](text)
        return True

    async def require_yes(self, question: str) -> None:
        """Return only if this very question has its yes."""
        self._question = question
        journal, key = self._journal, self._tool._declared.gate_id
        self._secret = await self._ledger.secret()
        asked = digest(["yes", self._tool.name, self._sent, question], self._secret)
        if any(map(_is_yes, journal.answer(key, asked))):
            self._decision = "accepted"
        elif self._mode == "ask":
            self._ask(key, asked, question)
        elif self._mode == "allow":
            self._decision = "allowed by host"
        elif self._mode == "approve":
            await self._require_approval(question)
        else:
            await self._ledger.audit(self._entry("client cannot ask"))
            raise errors.MissingCapabilityError(
                f"Tool '{self._tool.name}' needs a person's confirmation, and this client cannot "
                "ask for one. Use a client that supports elicitation, or have the operator set "
                "without_elicitation to 'approve' or 'allow'.",
                {"elicitation": {}},
            )

    def _ask(self, key: str, asked: str, question: str) -> NoReturn:
        journal, text = self._journal, clipped(question, _REMEMBERED_TEXT)
        before = journal.confirmation or {"digest": asked, "changes": 0}
        changes = before["changes"] + (before["digest"] != asked)
        if changes >= MOST_CHANGES:
            raise errors.ConfirmationError(
                f"Tool '{self._tool.name}' did not run: its question, or the arguments that "
                f"middleware gives it, changed {changes} times while it was being confirmed.\n"
                f"It was: {before['text']}\nIt is now: {text}"
            )
        journal.confirmation = {"key": key, "digest": asked, "text": text, "changes": changes}
        params = {"message": question, "requestedSchema": CONFIRMATION_FORM}
        journal.ask(key, asked, {"method": ELICIT, "params": params})
        raise Unwind

    async def _require_approval(self, question: str) -> None:
        call, journal, approval = self._call, self._journal, self._approval
        if approval and approval.status == "approved" and approval.question == question:
            self._decision = "approved"
            return
        location = call.run.store.database.location
        names = call.run.name, call.caller.identity, self._tool.name
        code = secrets.token_hex(4)
        wanted = Approval(journal.id, code, *names, question, "waiting", journal.expires)
        approval = await self._ledger.request_approval(await self._binding(), wanted)
        self._adopt(approval)
        if self._approval:
            await self._ledger.audit(self._entry("awaiting approval"))
        raise approvals.required(self._tool.name, approval, location)

    async def claim(self) -> None:
        if self._call.is_unwinding:
            raise Unwind
        # Set first: a cancellation between the insertion and the body would waste the yes.
        self.has_claimed = True
        try:
            self.has_claimed = await self._insert_claim("running")
        except BaseException:
            self.has_claimed = False
            raise
        if not self.has_claimed:
            self.has_lost = True
            raise Unwind
        self._journal.has_claimed = True

    async def _insert_claim(self, outcome: str, result: str | None = None) -> bool:
        journal, ledger = self._journal, self._ledger
        journal.has_tried_claim = True
        entry, secret = self._entry(outcome), self._secret or await ledger.secret()
        verdict = await ledger.claim(entry, journal.expires, secret, result)
        if verdict == "expired":
            raise expired()
        return verdict == "won"

    def confirm(self, message: str, invocation: Invocation) -> Coroutine[Any, Any, None]:
        """Not async: a function that cannot await this must be stopped, not go on unconfirmed."""
        if misuse := self._misuse():
            self.refusal = errors.ConfigurationError(misuse)
        if misuse or self.has_lost or self._call.is_unwinding:
            raise Unwind
        # Lost until it is won, so that two branches of one body cannot both go on.
        self.has_lost = True
        self.refusal = errors.ConfigurationError("ctx.confirm was not awaited, so it did not ask.")
        return self._confirm(wording.from_author(str(message), canonical(invocation.arguments)))

    def _misuse(self) -> str | None:
        if self._tool._declared.is_gated:
            return "ctx.confirm is for a write with confirm=False."
        may_await = any(each.may_await for each in self._tool._compiled.functions)
        if not may_await or asyncio._get_running_loop() is not self._call.loop:
            return "ctx.confirm must be awaited: use an async def, or give the write a confirm=."
        return AFTER_CLAIM if self.has_claimed else None

    async def _confirm(self, question: str) -> None:
        self.refusal = None
        try:
            await self.require_yes(question)
            await self.claim()
        except Exception as error:
            self.refusal = error
            raise Unwind from None
        self.has_lost = False

    async def start_ungated(self) -> None:
        await on_loop(self._call, self._ledger.audit(self._entry("started")))
        self._has_started = True

    async def finish(self, encode: Callable[[], Outcome]) -> None:
        """Record how the body and its clean-up ended. `encode` gives the result, or raises."""
        if not (self.has_claimed or (self._has_started and not self.refusal)):
            return
        stored, outcome = self._ending(encode)
        if self.has_claimed:
            work = self._ledger.finish(self._journal.id, json.dumps(stored), outcome)
        else:
            work = self._ledger.audit(self._entry(outcome)._replace(decision="not asked"))
        try:
            await on_loop(self._call, work)
        except errors.StoreError as error:  # The write is made, and its caller must hear so.
            logger.error("The outcome of '%s' is not stored yet. %s", self._tool.name, error)

    def _ending(self, encode: Callable[[], Outcome]) -> tuple[JSON, str]:
        try:
            result = encode().as_json()
        except BaseException as error:
            if self._call.is_unwinding or self.has_lost:
                return {}, "input required"
            if isinstance(error, asyncio.CancelledError):
                return {}, "unknown"
            failure = for_client(self._call, f"Tool '{self._tool.name}'", error)
            if isinstance(failure, errors.ProtocolError):
                return {"error": error_object(failure)}, "error"
            result = error_outcome(str(failure)).fields
        return {"result": result}, "error" if result.get("isError") else "ok"

    async def stored_result(self) -> ToolResult:
        """What the holder of the claim got. A live run is waited for, and a dead one is not."""
        self._journal.pending.clear()
        self._call.becomes_task, self._call.is_repeat = False, True
        pause = 0.005
        while (claim := await self._ledger.find_claim(self._journal.id)) and claim.is_running:
            await asyncio.sleep(pause := min(pause * 1.5, 0.25))
        match json.loads(claim.result or "{}") if claim else {}:
            case {"refusal": [decision, text]}:
                raise _REFUSALS[decision](text)
            case {"error": error}:
                raise errors.ProtocolError(**error)
            case {"result": result}:
                note = [text_block(approvals.REPEAT_NOTE)] if self._approval else []
                return ToolResult(
                    result["content"] + note,
                    result.get("structuredContent"),
                    is_error=result.get("isError", False),
                    meta={**result.get("_meta", {}), REPEAT: True},
                )
        raise unknown_outcome(self._tool.name)

    @cached_property
    def _shown_arguments(self) -> str:
        return json.dumps(self._tool._redact(self._sent))

    def _entry(self, outcome: str) -> AuditEntry:
        who = self._journal.id, self._call.caller.identity, self._tool.name
        return AuditEntry(*who, self._shown_arguments, self._question, self._decision, outcome)

    async def explains(self, error: BaseException) -> bool:
        """Whether a pass failed only because another has spent its confirmation meanwhile."""
        if self.has_claimed or isinstance(error, asyncio.CancelledError):
            return False
        with contextlib.suppress(errors.StoreError):
            return await self.is_spent()
        return self.has_lost and not (self.refusal or self._call.is_unwinding)


def unknown_outcome(tool: str) -> errors.OutcomeUnknownError:
    return errors.OutcomeUnknownError(
        f"Tool '{tool}': outcome unknown. It began, and was cut off before its end was recorded. "
        "It will not run again: check whether it took effect before you make a new call."
    )


def _is_yes(response: Any) -> bool:
    return isinstance(response, dict) and response.get("action") == "accept"


def _refusal(response: Any) -> tuple[str, str]:
    match response:
        case {"action": "decline"}:
            return "declined", "The person declined it. Do not try again unless they ask."
        case {"action": "cancel"}:
            return "cancelled", "The person cancelled the question without answering it."
        case {"action": action}:
            shown = clipped(wording.shown(action), 40)
            return "unknown action", f"The client answered with the unknown action '{shown}'."
    return "failed", f"The elicitation failed. {elicitation_failure(response)}"
