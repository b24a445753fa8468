"""The ways in which a confirmation ends with no yes, and what the model is told of each."""

from typing import Any

from mcptoolforge import errors
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._questions.forms import elicitation_failure
from mcptoolforge._writes.answers import No
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.wording import authored

# These names are in the store and the audit trail.
ERRORS: dict[str, type[errors.ToolError]] = {
    "declined": errors.ConfirmationDeclinedError,
    "cancelled": errors.ConfirmationCancelledError,
    "unknown action": errors.UnknownActionError,
    "failed": errors.ElicitationFailedError,
}
UNLESS_THEY_ASK = "Do not try again unless they ask."
# Some hosts say that they can ask, and then answer by themselves.
_IF_UNSEEN = (
    "If the person saw no question, this host does not show them: "
    "the server's operator can set ask_host=False (--no-ask-host)."
)


def by_host(tool: str, response: Any, question: str, details: JSON) -> No:
    match response:
        case {"action": "decline"}:
            decision = "declined"
            reason = f"The person or their host declined it. {UNLESS_THEY_ASK}"
        case {"action": "cancel"}:
            decision = "cancelled"
            reason = "The person or their host cancelled the question without answering it."
        case {"action": action}:
            decision = "unknown action"
            shown = clipped(authored.shown(action), 40)
            reason = f"The client answered with the unknown action '{shown}'."
        case _:
            decision = "failed"
            reason = f"The elicitation failed. {elicitation_failure(response)}"
    # A note shows that a person saw the question.
    more = f"Their note: {details['note']}" if "note" in details else _IF_UNSEEN
    return No(decision, f"Tool '{tool}' did not run. {reason} {more}", question, details)


def needs_a_person(tool: str, warning: str, remedy: str) -> errors.MCPToolForgeError:
    return errors.ConfirmationError(
        f"Tool '{tool}' did not run. It needs a person's yes, and nobody can be asked here.\n"
        f"{warning}\n{remedy}"
    )


def add_reason(signal: BaseException, reason: str) -> None:
    """The person may never open the request, so the model is told why there is one."""
    if isinstance(signal, errors.ApprovalRequiredError):
        signal.args = (f"{signal}\n\n{reason}",)


def cannot_ask(subject: Subject, warning: str | None) -> errors.MCPToolForgeError:
    needs = f"Tool '{subject.policy.tool}' needs a person's confirmation"
    remedy = (
        "have the operator set without_elicitation to 'approve' or 'allow', or set an inbox. "
        "With 'approve', a host that shows MCP Apps gets a confirmation card."
    )
    if warning:  # The warning may be the only reason why no rule allowed the call, so show it.
        remedy += f"\n{warning}"
    if not (subject.call.task or subject.call.run).ask_host:
        return errors.ConfirmationError(
            f"{needs}, and this server asks no host for one (ask_host=False). Please {remedy}"
        )
    return errors.MissingCapabilityError(
        f"{needs}, and this client cannot ask for one. "
        f"Use a client that supports elicitation, or {remedy}",
        {"elicitation": {}},
    )
