"""Builds the default question for a write, with the additions that rules files ask for.

A rules file may name a read tool whose result is shown in the question. That read runs as the
caller, so it goes through the caller's scopes, the rules and middleware. Nobody is asked to confirm
the read.
"""

import enum
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from mcptoolforge import errors
from mcptoolforge._calls.call import NO_CLIENT, Call, CalledTool, Interruption
from mcptoolforge._calls.threads import on_loop
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.journal import digest
from mcptoolforge._rules.kinds import Read
from mcptoolforge._rules.meaning.arguments import ArgumentFinder, FoundArgument
from mcptoolforge._rules.questions import PreviewRead
from mcptoolforge._secrets.masking import Masker, with_ordinary_masks
from mcptoolforge._tools.guarding import Guards
from mcptoolforge._tools.spec import TOOLS, ToolSpec
from mcptoolforge._writes.explaining import runs_freely
from mcptoolforge._writes.policy import Policy
from mcptoolforge._writes.target import Target
from mcptoolforge._writes.wording.default import Heading, ReadText, by_default, line_count

_LONGEST_TEXT = 1_000_000


class _NotShown(enum.Enum):
    """Why a read gave nothing. Each value follows the read's name in a sentence."""

    NO_TOOL = "is not among this server's reads"
    NOT_ALLOWED = "is not free for this caller to use"
    FAILED = "failed"
    NOT_TEXT = "gave something other than text"
    NO_FILE = "finds no such file"


class ServedRead(CalledTool, Protocol):
    """The part of `ServedTool` that is used here. Importing that class would make a cycle."""

    @property
    def spec(self) -> ToolSpec: ...

    @property
    def policy(self) -> Policy: ...

    @property
    def target(self) -> Target: ...

    def call(self, call: Call, sent: JSON) -> Awaitable[Outcome]: ...

    async def version_for(self, call: Call) -> "ServedRead": ...


class Asking(NamedTuple):
    tool: ToolSpec
    guards: Guards
    find_tool: Callable[[str], ServedRead | None]

    async def question(
        self, call: Call, values: JSON, shown: JSON, masker: Masker, own: str | None
    ) -> str:
        """`shown` is `values` with secrets masked. `own` is the target's wording, or None."""
        tool = self.tool
        hint = self.guards.question_for(tool)
        if own is not None and not any(hint):
            return own
        finder = ArgumentFinder(tool.name, tool.source.input_schema, self.guards.hints_for(tool))
        kinds = {
            each.steps: each.kind for each in finder.find(shown) if isinstance(each, FoundArgument)
        }
        reads = []
        if hint.replaces and isinstance(shown.get(hint.replaces.new_text or ""), str):
            reads.append(await on_loop(call, self._read(call, hint.replaces, values, masker)))
        if hint.preview:
            reads.append(await on_loop(call, self._read(call, hint.preview, values, masker)))
        server = tool.within[-1].name if tool.within[1:] else call.run.name
        title = tool.declared.title or tool.declared.hints.get("title")
        title = title if isinstance(title, str) else None
        return by_default(Heading(tool.name, title, server, hint.ask), shown, kinds, reads)

    async def _read(self, call: Call, read: PreviewRead, values: JSON, masker: Masker) -> ReadText:
        text = await self._text_from(call, read, read.arguments_for(values))
        if text is _NotShown.NO_FILE:
            return ReadText("There is no such file yet.")
        if isinstance(text, _NotShown):
            what = "The text that it would replace" if read.new_text else "Its preview"
            source = "its dry run" if self._is_own(read) else f"'{read.tool}'"
            return ReadText(f"{what} is not shown: {source} {text.value}.")

        # The digest is salted, so that nobody can guess a short file's text from the audit trail.
        salt = (await call.run.store.ledger.keys()).salt
        size = f"{line_count(text)} (digest {digest(['read', text], salt)[:16]})"
        if read.new_text is None:
            source = "a dry run" if self._is_own(read) else f"'{read.tool}'"
            remark = f"The preview is from {source}, which gives {size}."
        elif text == values[read.new_text]:
            remark = f"The file already has these {size}."
        elif values[read.new_text] == "":
            remark = f"It EMPTIES the file, which has {size}."
        else:
            remark = f"It replaces the file's {size}."
        if len(text) > _LONGEST_TEXT:
            return ReadText(f"{remark} That text is too long to be shown.")
        return ReadText(remark, with_ordinary_masks(masker.question(text)), read.new_text)

    def _is_own(self, read: PreviewRead) -> bool:
        return read.tool == _own_name(self.tool)

    async def _text_from(self, call: Call, read: PreviewRead, arguments: JSON) -> str | _NotShown:
        served = self._read_named(read.tool)
        if served is None:
            return _NotShown.NO_TOOL
        if not call.caller.may(call.run.scopes_of(served.spec)):
            return _NotShown.NOT_ALLOWED
        try:
            served = await served.version_for(call)
            trial = _call_of(served, arguments, call)
            if not await runs_freely(trial, served.policy, served.target, arguments):
                return _NotShown.NOT_ALLOWED
            result = (await served.call(_call_of(served, arguments, call), arguments)).as_json()
        except errors.MCPToolForgeError as error:
            result = {"isError": True, "content": [{"type": "text", "text": str(error)}]}
        except Interruption:  # The read tried to ask the user a question.
            return _NotShown.FAILED

        blocks = result.get("content")
        blocks = blocks if isinstance(blocks, list) else [None]
        texts = [block.get("text") if isinstance(block, dict) else None for block in blocks]
        if not all(isinstance(each, str) for each in texts):
            return _NotShown.NOT_TEXT
        text = "\n".join(map(str, texts))
        if result.get("isError"):
            return _NotShown.NO_FILE if _says_missing(text, read, arguments) else _NotShown.FAILED
        return text

    def _read_named(self, name: str) -> ServedRead | None:
        """Find the tool called `name` on the same server as the write.

        The tool may be a write, if a rule says that some of its calls only read, as a dry run does.
        """
        for tool in list(TOOLS.of(self.tool.within[0]).values()):
            if _own_name(tool) == name and _are_of_one_server(tool, self.tool):
                served = self.find_tool(tool.name)
                rulebook = served.policy.rulebook if served else None
                has_reads = rulebook and any(isinstance(e.rule, Read) for e in rulebook.rules)
                return served if has_reads or tool.declared.category == "read" else None
        return None


def _own_name(tool: ToolSpec) -> str:
    return tool.upstream.own_name if tool.upstream else tool.keys[-1]


def _are_of_one_server(one: ToolSpec, other: ToolSpec) -> bool:
    """The upstreams of a gateway share its registry, and only their prefixes tell them apart."""
    return (one.within, one.upstream_prefix) == (other.within, other.upstream_prefix)


def _says_missing(error: str, read: PreviewRead, arguments: JSON) -> bool:
    """Whether the error says that the file does not exist.

    Words that also occur in the arguments do not count. An error may quote the path, and a caller
    could put those words in the path.
    """
    return any(words in error and words not in str(arguments) for words in read.missing)


def _call_of(tool: ServedRead, arguments: JSON, write: Call) -> Call:
    """Make a call of `tool` as the write's caller, with a client that cannot be asked questions."""
    client = Client(write.client.revision, {}, write.client.info, None)
    params = {"name": tool.name, "arguments": arguments}
    about = write.id, "tools/call", params, client, write.caller
    call = Call(write.run, *about, NO_CLIENT, write.read_resource)
    call.headers, call.session, call.tool, call.sent = write.headers, write.session, tool, arguments
    return call
