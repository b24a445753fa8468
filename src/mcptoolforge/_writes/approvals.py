"""What a model is told when its host cannot ask, and a write waits for a terminal."""

from mcptoolforge._store.approvals import MOST_WAITING, Approval
from mcptoolforge._writes.command_line import command_line
from mcptoolforge.errors import ApprovalRequiredError, ConfirmationError


def required(tool: str, approval: Approval | None, location: str | None) -> ConfirmationError:
    if approval is None:
        return ConfirmationError(
            f"Tool '{tool}' did not run: {MOST_WAITING} calls already wait for approval. Ask the "
            f"person to answer them with `{approve_command(location)}`, or wait until they expire."
        )
    if location is None:
        remedy = (
            "The store is in memory, where no terminal can reach it: set MCPTOOLFORGE_STORE. "
            "In a test, use answers=, or client.approve(error.code)."
        )
    else:
        command = approve_command(location, approval.code)
        remedy = (
            f"Ask the person to run this in a terminal:\n\n{command}\n\n"
            "Then make the same call again."
        )
    return ApprovalRequiredError(
        f"Tool '{tool}' did not run: it needs a person's approval, and this host cannot ask "
        f"for one. {remedy}",
        approval.code,
    )


def approve_command(location: str | None, *code: str) -> str:
    return command_line("approve", *code, *(["--store", location] if location else []))
