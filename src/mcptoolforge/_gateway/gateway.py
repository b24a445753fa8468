"""All of one server's upstreams, from start-up to shutdown."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from mcptoolforge._calls.call import Handler
from mcptoolforge._catalog.access import Access
from mcptoolforge._catalog.health import PER_PERSON
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._catalog.resources import Resources
from mcptoolforge._client.errors import CommandNotFoundError
from mcptoolforge._client.stdio import within
from mcptoolforge._extensions.relay import Purpose, RulesCheck
from mcptoolforge._gateway import upstream_lists
from mcptoolforge._gateway.connection import TO_CONNECT, state_after
from mcptoolforge._gateway.definitions import UpstreamDefinition
from mcptoolforge._gateway.host import StdioHost
from mcptoolforge._gateway.open_calls import OpenCalls
from mcptoolforge._gateway.read_log import ReadLog
from mcptoolforge._gateway.routes import GatewayRoutes
from mcptoolforge._gateway.served import LateRulesCheck, Overrides, ServedUpstream
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import one_line
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge._run.settings import Options
from mcptoolforge._server import MCPServer, registry_of
from mcptoolforge._store.store import Store
from mcptoolforge._tools.guarding import Guards
from mcptoolforge.errors import ConfigurationError, StoreError

# The seconds that start-up waits for an upstream that is one of several, and for an upstream whose
# list is pinned.
_FOR_ONE_OF_SEVERAL = 4.0
_FOR_A_PINNED_ONE = 3.0


class Gateway:
    def __init__(
        self,
        registry: Registry,
        definitions: list[UpstreamDefinition],
        overrides: Overrides,
        *,
        uses_pins: bool,
    ) -> None:
        prefixes = upstream_lists.prefixes([each.name for each in definitions])
        self._upstreams: list[ServedUpstream] = []
        self._late_check = LateRulesCheck(self._is_any_down)
        self._rules_check: RulesCheck | None = None
        for definition, prefix in zip(definitions, prefixes, strict=True):
            naming = upstream_lists.Naming(prefix, prefixes)
            kind: type[ServedUpstream] = ServedUpstream
            if definition.accounts:
                from mcptoolforge._gateway.accounts.upstream import PersonalUpstream

                kind = PersonalUpstream
            self._upstreams.append(
                kind(registry, definition, naming, self._upstreams, self._late_check)
            )
        self._registry = registry
        self._overrides = overrides
        self._uses_pins = uses_pins
        self._open_calls = OpenCalls()
        # Runs on one loop share the connections.
        self._runs = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def instructions_for(self, caller: Caller, access: Access) -> str | None:
        given = [each for each in self._upstreams if each.instructions]
        given = [each for each in given if caller.may(each.scopes_for(caller, access))]
        if len(self._upstreams) == 1:
            return given[0].instructions if given else None
        return "\n\n".join(f"## {each.name}\n\n{each.instructions}" for each in given) or None

    @property
    def extensions(self) -> JSON:
        declared = (upstream.extensions for upstream in reversed(self._upstreams))
        return {key: settings for each in declared for key, settings in each.items()}

    def listings(self) -> dict[str, JSON | None]:
        """What each upstream last listed, by the key of its pins and by its source."""
        return {key: each.listing for each in self._upstreams for key in (each.source, each.key)}

    def health(self) -> dict[str, str]:
        if not self._tasks:
            return {}
        return {each.name: _health_of(each) for each in self._upstreams}

    @property
    def _down(self) -> list[ServedUpstream]:
        return [each for each in self._upstreams if _health_of(each) == "down"]

    def _is_any_down(self) -> bool:
        """The servers of other gateways count too, since a rule may be about their tools."""
        around = self._registry.with_ancestors()
        return any("down" in each.upstream_health().values() for each in around)

    def prefixes(self) -> dict[str, str]:
        return {each.name: each.prefix for each in self._upstreams}

    def addresses(self) -> set[tuple[str, str]]:
        return {(each.name, each.url) for each in self._upstreams if each.url}

    def prefixes_of_down(self) -> dict[str, str]:
        """An upstream with a connection for each person counts as down.

        The next person who connects may be offered other tools.
        """
        started = self._upstreams if self._tasks else []
        return {each.prefix: each.name for each in started if not each.connection.is_up}

    def wrap(
        self,
        root: Registry,
        handlers: dict[str, Handler],
        guards: Guards,
        access: Access,
        resources: Resources,
    ) -> None:
        parts = root, self._upstreams, self._open_calls, guards, access
        routes = GatewayRoutes(*parts, lambda: bool(self._tasks))
        routes.wrap(handlers)
        resources.relayed_checks.append(routes.require_access_to_updates)

    async def wait_for_rules(self, check: RulesCheck) -> None:
        self._rules_check = check
        try:
            check(trusts_lists=True)
        except ConfigurationError as error:
            await asyncio.gather(
                *(within(TO_CONNECT + 5, each.connection.was_tried) for each in self._upstreams)
            )
            if check():
                return
            if self._is_any_down():
                logger.warning("%s It is checked again when every server is up.", error)
                self._late_check.expect(check)

    def after_first_listing(self, notify: Callable[[], None]) -> None:
        for upstream in self._upstreams:
            upstream.on_first_listing = notify

    async def show_stored_tools(self, store: Store) -> None:
        for upstream in self._upstreams:
            if self._uses_pins and upstream.listing is None:
                await upstream.read_pins(store.pins)

    def begin_stopping(self) -> None:
        if self._runs == 1:
            self._open_calls.give_up_all()

    @contextlib.asynccontextmanager
    async def connected(self, run: Run, purpose: Purpose) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        if self._runs and loop is not self._loop:
            raise ConfigurationError(
                "This gateway is already running on another event loop. Call from_mcp again."
            )
        self._runs += 1
        try:
            if self._runs == 1:
                self._loop, self._read_log = loop, ReadLog(run)
                await self._start(run, purpose)
            yield
        finally:
            self._runs -= 1
            if not self._runs:
                tasks, self._tasks = self._tasks, []
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await self._read_log.close()

    async def _start(self, run: Run, purpose: Purpose) -> None:
        overrides = self._with_files(run)
        host = StdioHost(is_possible=run.has_one_client)
        try:
            for upstream in self._upstreams:
                upstream.overrides, upstream.read_log = overrides, self._read_log
                await upstream.begin(
                    run,
                    host,
                    uses_pins=self._uses_pins and purpose is not Purpose.LOOK,
                    is_served=purpose is Purpose.SERVE,
                )
        except StoreError as error:
            raise ConfigurationError(
                f"{error} Pins need the store. To run without them, give --no-pins."
            ) from None
        for upstream in self._upstreams:
            self._tasks.append(asyncio.create_task(upstream.keep()))
            self._tasks.append(asyncio.create_task(upstream.watch_reviews()))
        await asyncio.gather(
            *(
                within(self._seconds_to_wait(each, purpose), each.connection.was_tried)
                for each in self._upstreams
            )
        )
        down = self._down
        if run.shared_rules and purpose is Purpose.SERVE:
            failed = (
                _why_down(each, with_output=False) for each in down if each.connection.failure
            )
            run.shared_rules.note_failure(next(failed, None))
        if len(down) == len(self._upstreams) and all(
            _ends_start_up(each, run, purpose) for each in down
        ):
            raise ConfigurationError("\n".join(map(_why_down, down)))
        for upstream in down:
            if upstream.connection.failure or not upstream.listing:
                logger.warning("%s", _why_down(upstream, with_output=False))

    def apply_rules_files(self, run: Run) -> None:
        overrides = self._with_files(run)
        for upstream in self._upstreams:
            upstream.use_overrides(overrides)
        if self._rules_check and self._tasks and self._down:
            self._late_check.expect(self._rules_check)

    def _with_files(self, run: Run) -> Overrides:
        """The overrides, with `reads` and `writes` from the gateway's and the run's rules files."""
        reads, writes = self._overrides
        for sources in (self._registry.settings.rules, run.settings.rules):
            if sources:
                from mcptoolforge._rules.files import read_patterns

                reads += read_patterns(sources, "reads", run.rules_files)
                writes += read_patterns(sources, "writes", run.rules_files)
        return Overrides(reads, writes)

    def _seconds_to_wait(self, upstream: ServedUpstream, purpose: Purpose) -> float:
        if purpose is not Purpose.SERVE:
            return TO_CONNECT + 5
        if upstream.listing:
            return _FOR_A_PINNED_ONE
        return _FOR_ONE_OF_SEVERAL if len(self._upstreams) > 1 else TO_CONNECT + 5


def gateway_server(
    definitions: list[UpstreamDefinition],
    name: str | None,
    overrides: Overrides,
    options: Options,
    *,
    uses_pins: bool,
) -> MCPServer:
    # With these settings, the upstream gets exactly the arguments that the person saw, and the
    # client gets the whole result.
    settings: Options = {"strict": True, "max_result_bytes": None, **options}
    server = MCPServer(name or ("gateway" if definitions[1:] else definitions[0].name), **settings)
    registry = registry_of(server)
    registry.relay = Gateway(registry, definitions, overrides, uses_pins=uses_pins)
    return server


def _health_of(upstream: ServedUpstream) -> str:
    if upstream.is_personal:
        return PER_PERSON
    return "up" if upstream.connection.is_up else "down"


def _ends_start_up(upstream: ServedUpstream, run: Run, purpose: Purpose) -> bool:
    """Whether a failure to connect ends start-up.

    A gateway on HTTP keeps trying, since it may have started before its upstream.
    """
    failure = upstream.connection.failure
    if purpose is not Purpose.SERVE or isinstance(failure, CommandNotFoundError):
        return True
    return bool(failure) and upstream.listing is None and run.transport == "stdio"


def _why_down(upstream: ServedUpstream, *, with_output: bool = True) -> str:
    connection = upstream.connection
    printed = [f"  | {one_line(line)}" for line in connection.last_output if with_output]
    state = state_after(connection.failure)
    return "\n".join([f"The server '{upstream.name}' {state}: {connection.problem}.", *printed])
