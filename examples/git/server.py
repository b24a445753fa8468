"""A server over the git repository that GIT_SERVER_REPO names."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from mcptoolforge import (
    ConfigurationError,
    Context,
    Depends,
    MCPServer,
    Preview,
    ResourceNotFoundError,
    ToolError,
)
from mcptoolforge.auth import BearerTokens

SCOPES = {"GIT_SERVER_READ_TOKEN": [], "GIT_SERVER_COMMIT_TOKEN": ["git:commit"]}
tokens = {os.environ[name]: scopes for name, scopes in SCOPES.items() if os.environ.get(name)}

# With no token set, HTTP lets nobody in. Stdio needs none.
server = MCPServer("git", auth=BearerTokens(tokens))

# What a model writes stays text. A revision goes through resolve(), a path comes after "--",
# and anything else is joined to its option, as in --grep=TEXT.
Text = Annotated[str, Field(min_length=1, max_length=10_000, pattern=r"^[^\x00]*$")]
Revision = Annotated[Text, Field(description="A branch, tag or commit, such as HEAD~2.")]
Within = Annotated[Text, Field(description="Only this file or folder of the repository.")]
Limit = Annotated[int, Field(ge=1, le=200, description="The most commits to return.")]

PLAIN = ("--no-color", "--no-ext-diff", "--no-textconv")
LONGEST_PATCH = 8_000  # A larger commit is confirmed by its list of files.


@dataclass
class Commit:
    id: str
    author: str
    date: str
    subject: str


@dataclass
class Staged:
    branch: str
    parent: str
    tree: str


@server.on_startup
def repository() -> Path:
    folder = Path(os.environ.get("GIT_SERVER_REPO", "")).expanduser()
    if not (folder.is_absolute() and (folder / ".git").exists()):
        raise ConfigurationError("Set GIT_SERVER_REPO to the absolute path of a git repository.")
    return folder


def git(*args: str) -> str:
    """Run git, with no shell. Its complaints go to the model."""
    done = subprocess.run(
        ["git", "--literal-pathspecs", "--no-optional-locks", *args],
        cwd=repository(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        raise ToolError(done.stderr.decode(errors="replace").strip() or f"git {args[0]} failed.")
    return done.stdout.decode(errors="replace")


def resolve(revision: str) -> str:
    """The id of a revision's commit."""
    try:
        return git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except ToolError:
        raise ToolError(f"There is no commit {revision!r}.") from None


def inside(path: str) -> str:
    if Path(path).anchor or ".." in Path(path).parts:
        raise ToolError(f"Give a path from the repository's root, with no '..', not {path!r}.")
    return path


def commits(*args: str) -> list[Commit]:
    lines = git("log", "--no-show-signature", "--format=%H%x00%an%x00%aI%x00%s", *args)
    return [Commit(*line.split("\0")) for line in lines.split("\n") if line]


@server.read
def status() -> str:
    """The branch, and the files that are staged, changed or untracked, in git's short format."""
    return git("status", "--porcelain", "--branch")


@server.read
def log(revision: Revision = "HEAD", path: Within = ".", limit: Limit = 20) -> list[Commit]:
    """The commits that lead to a revision, newest first."""
    paths = [] if path == "." else [inside(path)]  # Any path would hide the empty commits.
    return commits(f"--max-count={limit}", resolve(revision), "--", *paths)


@server.read
def diff(staged: bool = False, path: Within = ".") -> str:
    """The changes that are not yet committed, as a patch.

    Args:
        staged: Show the staged changes, in place of the unstaged ones.
    """
    which = ["--staged"] if staged else []
    return git("diff", *PLAIN, *which, "--", inside(path)) or "No changes."


@server.read
def show(revision: Revision = "HEAD", path: Within = ".") -> str:
    """A commit's message and patch."""
    return git("show", *PLAIN, "--sparse", resolve(revision), "--", inside(path))


@server.resource("git://files/{revision}/{+path}", mime_type="text/plain")
def file(revision: str, path: str) -> str:
    """A text file as it was at a revision. Write a slash in the revision as %2F."""
    try:
        return git("cat-file", "blob", f"{resolve(revision)}:{path}")
    except ToolError as error:
        raise ResourceNotFoundError(str(error)) from None


@server.read(task=True)
def search_history(text: Text, ctx: Context, limit: Limit = 20) -> list[Commit]:
    """Find the commits, on any branch, that added or removed a text. Newest first.

    Args:
        text: The exact text. It is not a pattern.
    """
    ids = git("rev-list", "--branches", "--tags", "--remotes").split()
    found: list[Commit] = []
    for start in range(0, len(ids), 200):
        if ctx.cancelled or len(found) >= limit:
            break
        batch = ids[start : start + 200]
        found += commits(*PLAIN, f"-S{text}", "--no-walk=unsorted", *batch, "--")
        done = start + len(batch)
        ctx.report_progress(done, len(ids), f"Searched {done} of {len(ids)} commits")
    return found[:limit]


def snapshot() -> Staged:
    """What a commit would hold now. The question and the commit share one snapshot."""
    for name in ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"):
        if (repository() / git("rev-parse", "--git-path", name).strip()).exists():
            raise ToolError("Finish the merge, cherry-pick or revert with git itself.")
    if not git("diff", "--staged", "--name-only"):
        raise ToolError("Nothing is staged.")
    branch = git("symbolic-ref", "HEAD").strip()
    return Staged(branch, resolve(branch), git("write-tree").strip())


Snapshot = Annotated[Staged, Depends(snapshot)]


def question(message: str, staged: Snapshot) -> Preview | list[str]:
    # A yes holds only for this text. The tree's id changes with any staged byte, even where the
    # counts of lines do not, and then the person is asked again.
    files = git("diff", *PLAIN, "--stat=80", staged.parent, staged.tree, "--")
    patch = git("diff", *PLAIN, staged.parent, staged.tree, "--")
    lines = [
        f"Commit to {staged.branch.removeprefix('refs/heads/')} with the message {message!r}?",
        "",
        *files.splitlines(),
        "",
        f"Tree {staged.tree[:12]}, on top of {staged.parent[:12]}.",
    ]
    return Preview(lines, diff=patch) if len(patch) <= LONGEST_PATCH else lines


@server.write(confirm=question, scopes=["git:commit"])
def commit(message: Text, staged: Snapshot) -> Commit:
    """Commit the staged changes to the current branch.

    Args:
        message: A subject, and optionally a blank line and a body.
    """
    # `git commit` would read the index again. This commits the very tree that was confirmed,
    # and fails if the branch has moved.
    new = git("commit-tree", staged.tree, "-p", staged.parent, f"-m{message}").strip()
    git("update-ref", "-m", "commit: confirmed over MCP", staged.branch, new, staged.parent)
    return commits("--max-count=1", new, "--")[0]


if __name__ == "__main__":
    server.run()
