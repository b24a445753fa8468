"""A server as a child process. No shell reads its command."""

import asyncio
import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from mcptoolforge._client.errors import BadReplyError, CommandNotFoundError, NotSentError
from mcptoolforge._client.link import LARGEST_MESSAGE, Link, Receiver
from mcptoolforge._client.process_trees import ProcessTree
from mcptoolforge._protocol.jsonrpc import JSON, encode_message
from mcptoolforge._transports.stdio import Lines

# With asyncio's default read size, the allocator maps fresh memory for every read.
_CHUNK = 65_536
_LAST_OUTPUT = 4000
# A line that is this many times over the limit is taken for one that never ends.
_ENDLESS = 16
_FOR_LAST_OUTPUT = 0.25
_AFTER_TERMINATE = 0.5


class Command(NamedTuple):
    words: Sequence[str]
    # None stands for this process's environment, or its folder.
    env: Mapping[str, str] | None = None
    folder: str | None = None


class _DirectOutput(asyncio.Protocol):
    """Passes on a child's output as it is read. asyncio would wait for the loop's next turn."""

    def __init__(self, take: Callable[[bytes], None], usual: asyncio.BaseProtocol) -> None:
        self._take = take
        self._usual = usual

    def data_received(self, data: bytes) -> None:
        self._take(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._usual.connection_lost(exc)


class StdioLink(Link, asyncio.SubprocessProtocol):
    """`on_print` gets stderr. `on_stray` gets each line of stdout that is not the protocol."""

    _receiver: Receiver
    _transport: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport

    def __init__(
        self,
        command: Command,
        *,
        on_print: Callable[[bytes], None] = lambda data: None,
        on_stray: Callable[[bytes], None] = lambda line: None,
        limit: int = LARGEST_MESSAGE,
        seconds_to_exit: float = 0.7,
    ) -> None:
        self.last_output = b""
        self._command = command
        self._on_print = on_print
        self._on_stray = on_stray
        self._limit = limit
        self._seconds_to_exit = seconds_to_exit
        self._lines = Lines(limit)
        self._line_length = 0
        self._tree: ProcessTree | None = None
        self._exited = asyncio.Event()
        self._drained = asyncio.Event()

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        words, env, folder = self._command
        if folder and not os.path.isdir(folder):
            raise CommandNotFoundError(f"its folder {folder!r} does not exist")
        program, loop = self._find_program(), asyncio.get_running_loop()
        try:
            if sys.platform == "win32" and program.lower().endswith((".cmd", ".bat")):
                line = batch_command_line([program, *words[1:]])
                transport, _ = await loop.subprocess_shell(lambda: self, line, env=env, cwd=folder)
            else:
                transport, _ = await loop.subprocess_exec(
                    lambda: self, program, *words[1:], env=env, cwd=folder, start_new_session=True
                )
        except (OSError, ValueError) as error:
            raise NotSentError(f"{words[0]!r} could not be started: {error}") from None
        self._tree = ProcessTree(transport.get_pid())

    def _find_program(self) -> str:
        """Return the program's full path. On Windows this also turns `npx` into `npx.cmd`."""
        words, env, folder = self._command
        name = words[0]
        if os.path.dirname(name):
            name = os.path.join(folder or "", os.path.expanduser(name))
        found = shutil.which(name, path=(env or os.environ).get("PATH"))
        if found is None:
            raise CommandNotFoundError(
                f"the command {words[0]!r} was not found. Install it, or give its whole path"
            )
        return os.path.abspath(found)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        stdout = self._transport.get_pipe_transport(1)
        if stdout and hasattr(stdout, "max_size"):
            stdout.max_size = _CHUNK
            stdout.set_protocol(_DirectOutput(self._take_output, stdout.get_protocol()))

    @property
    def has_ended(self) -> bool:
        """True once the child has ended. The receiver is told later, after the last output."""
        return self._exited.is_set() or self._stdin.is_closing()

    def send(self, message: JSON, headers: Mapping[str, str] | None = None) -> None:
        if self.has_ended:
            raise NotSentError("it has ended")
        if self._stdin.get_write_buffer_size() > self._limit:
            raise NotSentError("it has stopped reading its input")
        self._stdin.write(encode_message(message) + b"\n")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.last_output = (self.last_output + data[-_LAST_OUTPUT:])[-_LAST_OUTPUT:]
            self._on_print(data)
        else:
            self._take_output(data)

    def _take_output(self, data: bytes) -> None:
        self._lines.feed(data)
        self._line_length = 0 if b"\n" in data else self._line_length + len(data)
        if self._line_length > _ENDLESS * self._limit:
            self._receiver.lose("it sent a line that does not end")
        ready = self._lines.ready
        while ready:
            line = ready.popleft()
            if isinstance(line, bytes):
                self._take(line)
            elif line.request_id is not None:
                self._receiver.fail(line.request_id, too_large(self._limit))

    def _take(self, line: bytes) -> None:
        if line.startswith((b"{", b"[{")):
            self._receiver.receive(line)
            return
        # If a server prints a banner with no line break, its first message follows on the same
        # line.
        stray, brace, rest = line.partition(b'{"')
        if b'"jsonrpc"' not in brace + rest:
            self._on_stray(line)
            return
        if stray.strip():
            self._on_stray(stray)
        self._receiver.receive(brace + rest)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in (0, 1):
            asyncio.get_running_loop().call_later(_FOR_LAST_OUTPUT, self._report_end)

    def process_exited(self) -> None:
        self._exited.set()
        # Wait a moment, because the server's last reply may still be in the pipe. Do not wait until
        # the pipe closes, because a child of the server may keep it open.
        asyncio.get_running_loop().call_later(_FOR_LAST_OUTPUT, self._report_end)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()
        self._report_end()

    def _report_end(self) -> None:
        code = self._transport.get_returncode()
        reason = "it closed its input or output" if code is None else f"it exited with code {code}"
        self._receiver.lose(reason)

    async def close(self) -> None:
        tree, self._tree = self._tree, None
        if tree is None:
            return
        try:
            self._stdin.close()
            await within(self._seconds_to_exit, self._exited)
            tree.terminate()
            await within(_AFTER_TERMINATE, self._drained)
        finally:
            tree.kill()
            await within(_AFTER_TERMINATE, self._exited)
            self._transport.close()


def batch_command_line(words: Sequence[str]) -> str:
    """Windows runs a batch file such as `npx.cmd` through cmd.exe, which must see only text."""
    return " ".join(map(_quoted_for_cmd, words))


def _quoted_for_cmd(word: str) -> str:
    if re.search("[\r\n\0]", word):
        raise ValueError("a batch file cannot be given an argument with a line break")
    if re.fullmatch(r"[\w#$*+./:?@-]+", word, re.ASCII):
        return word
    # The program behind the batch file halves the backslashes that come before a quote.
    word = re.sub(r'(\\+)("|\Z)?', lambda run: run[0] if run[2] is None else run[1] + run[0], word)
    # cmd.exe has no escape for `%`. So each `%` is followed by `%cd:~,%`, which expands to nothing
    # and stops cmd.exe from reading the text after it as a variable's name.
    return '"' + word.replace('"', '""').replace("%", "%%cd:~,%") + '"'


def too_large(limit: int) -> BadReplyError:
    return BadReplyError(f"its reply is over {limit:,} bytes (max_message_bytes)")


async def within(seconds: float, event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
