"""What a model is told when its host cannot ask, and a write waits for a terminal."""

import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from mcptoolforge._store.ledger import MOST_WAITING, Approval
from mcptoolforge.errors import ApprovalRequiredError, ConfirmationError

REPEAT_NOTE = (
    "This is a repeat: the call was approved and made once, and has not run again. "
    "For a new write, change an argument, or wait until that approval has expired."
)


def required(tool: str, approval: Approval | None, location: str | None) -> ConfirmationError:
    if approval is None:
        return ConfirmationError(
            f"Tool '{tool}' did not run: {MOST_WAITING} calls already wait for approval. Ask the "
            f"person to answer them with `{_command(location)}`, or wait until they expire."
        )
    if location is None:
        remedy = (
            "The store is in memory, where no terminal can reach it: set MCPTOOLFORGE_STORE. "
            "In a test, use answers=, or client.approve(error.code)."
        )
    else:
        remedy = (
            f"Ask the person to run this in a terminal:\n\n{_command(location, approval.code)}\n\n"
            "Then make the same call again."
        )
    return ApprovalRequiredError(
        f"Tool '{tool}' did not run: it needs a person's approval, and this host cannot ask "
        f"for one. {remedy}",
        approval.code,
    )


def _command(location: str | None, *code: str) -> str:
    """It works from any folder, and with no virtual environment active."""
    is_windows = sys.platform == "win32"
    script = Path(sysconfig.get_path("scripts"), "mcptoolforge" + ".exe" * is_windows)
    words = [str(script)] if script.exists() else [sys.executable, "-m", "mcptoolforge"]
    words += ["approve", *code, *(["--store", location] if location else [])]
    return subprocess.list2cmdline(words) if is_windows else shlex.join(words)
