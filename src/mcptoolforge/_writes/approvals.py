"""What a model is told when its host cannot ask, and a write waits in the store."""

from mcptoolforge._store.approvals import MOST_WAITING
from mcptoolforge._store.requests import Request
from mcptoolforge._writes.command_line import command_line
from mcptoolforge.errors import ApprovalRequiredError, ConfirmationError


def too_many(tool: str, location: str | None, inbox_url: str | None) -> ConfirmationError:
    where = f"at {inbox_url}" if inbox_url else f"with `{approve_command(location)}`"
    return ConfirmationError(
        f"Tool '{tool}' did not run: {MOST_WAITING} calls already wait for approval. Ask the "
        f"person to answer them {where}, or wait until they expire."
    )


def required(request: Request, location: str | None, link: str | None) -> ConfirmationError:
    if link:
        remedy = (
            f"Ask the person to open this page, and to sign in as themselves:\n\n{link}\n\n"
            "Then make the same call again."
        )
    elif location is None:
        remedy = (
            "The store is in memory, where no terminal can reach it: set MCPTOOLFORGE_STORE. "
            "In a test, use answers=, or client.approve(error.code)."
        )
    else:
        command = approve_command(location, request.code)
        remedy = (
            f"Ask the person to run this in a terminal:\n\n{command}\n\n"
            "Then make the same call again."
        )
    return ApprovalRequiredError(
        f"Tool '{request.tool}' did not run: it needs a person's approval, and this host cannot "
        f"ask for one. {remedy}",
        request.code,
    )


def approve_command(location: str | None, *code: str) -> str:
    return command_line("approve", *code, *(["--store", location] if location else []))
