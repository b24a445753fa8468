"""`MCPServer`: it collects declarations, and puts a run together from them."""

import asyncio
import inspect
import os
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, cast, get_args, overload

from mcptoolforge import errors
from mcptoolforge._catalog.health import HealthCheck
from mcptoolforge._catalog.overrides import refuse_overrides
from mcptoolforge._catalog.prompts import PROMPTS, Prompt, PromptOptions
from mcptoolforge._catalog.registry import CustomRoute, Registry, checked_icons, checked_text
from mcptoolforge._catalog.resources import RESOURCES, TEMPLATES, Resource, ResourceOptions
from mcptoolforge._catalog.uri_templates import spelled_plainly
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import exiting_if_misconfigured
from mcptoolforge._engine.process import SharedProcess
from mcptoolforge._project.ownership import Origin, project_of_server, running_origin
from mcptoolforge._project.table import Project
from mcptoolforge._protocol.content import is_from_other_framework
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.events import Event, Subscriber
from mcptoolforge._run.run import Run, show_logs
from mcptoolforge._run.settings import (
    SETTINGS,
    Options,
    ScopeTable,
    Settings,
    is_string_list,
    scope_table,
)
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._tools.middleware import Middleware
from mcptoolforge._tools.options import Category, ToolOptions, WriteOptions
from mcptoolforge._tools.spec import TOOLS, Tool, find_spec, function_spec

if TYPE_CHECKING:
    from mcptoolforge._engine.intercept import Interceptor
    from mcptoolforge._run.protected import ProtectedEntry
    from mcptoolforge._transports.http.app import HTTPApp
    from mcptoolforge._transports.http.serving import Address

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=Middleware)
W = TypeVar("W", bound="Interceptor")
H = TypeVar("H", bound=Callable[[], Any])
S = TypeVar("S", bound=Callable[[Event], Any])
Transport = Literal["stdio", "http", "streamable-http", "sse"]


class MCPServer:
    """A Model Context Protocol server: tools, resources and prompts under one name."""

    def __init__(
        self,
        name: str = "server",
        *,
        instructions: str | None = None,
        version: str | None = None,
        title: str | None = None,
        icons: Sequence[Any] | None = None,
        website_url: str | None = None,
        lifespan: Any = None,
        run_in_thread: bool = True,
        **options: Unpack[Options],
    ) -> None:
        try:
            self._instructions = checked_text(instructions or None, "instructions")
            self._info = present(
                version=checked_text(version, "version") or "0",
                title=checked_text(title, "title"),
                icons=checked_icons(icons),
                websiteUrl=checked_text(website_url, "website_url"),
            )
        except UnservableError as error:
            raise errors.ConfigurationError(f"The server cannot be made: {error}.") from None
        self._registry = Registry(self, _checked_name(name), Settings().changed(options), lifespan)
        self._registry.run_in_thread = run_in_thread
        self._origin: Origin | None = running_origin()
        self._entrypoint = self._origin.path
        self._protected: ProtectedEntry | None = None
        self._shared_rules_file: Path | None = None
        # The projects whose tables have already been applied to this server's settings.
        self._projects: list[Project] = []

    @property
    def name(self) -> str:
        """The name that clients see."""
        return self._registry.name

    def __repr__(self) -> str:
        return f"<MCPServer {self.name!r}>"

    @overload
    def tool(self, fn: F, /, *, name: str | None = None, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, name: str | None = None, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, *given: Any, name: str | None = None, **options: Any) -> Any:
        """Serve a function as a tool that has no hints, no confirmation and no audit record."""
        return _decorator(self.add_tool, given, present(name=name) | options)

    @overload
    def read(self, fn: F, /, *, name: str | None = None, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def read(self, name: str | None = None, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def read(self, *given: Any, name: str | None = None, **options: Any) -> Any:
        """Serve a function that changes nothing. Hosts are told that it is read-only."""
        return _decorator(self.add_read, given, present(name=name) | options)

    @overload
    def write(self, fn: F, /, *, name: str | None = None, **options: Unpack[WriteOptions]) -> F: ...
    @overload
    def write(
        self, name: str | None = None, **options: Unpack[WriteOptions]
    ) -> Callable[[F], F]: ...
    def write(self, *given: Any, name: str | None = None, **options: Any) -> Any:
        """Serve a function that runs only after a person's yes, and at most once for each yes.

        `confirm` is the question: a format string over the arguments, or a function. `validate`
        can refuse a call before anyone is asked. `rules` allow, deny or limit calls.
        """
        return _decorator(self.add_write, given, present(name=name) | options)

    def add_tool(
        self, fn: Callable[..., Any], name: str | None = None, **options: Unpack[ToolOptions]
    ) -> Tool:
        """Serve a function as `tool` does, without a decorator."""
        return _add_tool(self._registry, fn, name, None, cast(WriteOptions, options))

    def add_read(
        self, fn: Callable[..., Any], name: str | None = None, **options: Unpack[ToolOptions]
    ) -> Tool:
        """Serve a function as `read` does, without a decorator."""
        return _add_tool(self._registry, fn, name, "read", cast(WriteOptions, options))

    def add_write(
        self, fn: Callable[..., Any], name: str | None = None, **options: Unpack[WriteOptions]
    ) -> Tool:
        """Serve a function as `write` does, without a decorator."""
        return _add_tool(self._registry, fn, name, "write", options)

    def get_tool(self, name: str) -> Tool | None:
        """The tool of this name, or None."""
        spec = find_spec(TOOLS.of(self._registry), name)
        return spec.public if spec else None

    def list_tools(self) -> list[Tool]:
        """Every registered tool, mounted ones too, in the order of registration."""
        return [spec.public for spec in list(TOOLS.of(self._registry).values())]

    def remove_tool(self, name: str) -> None:
        """Stop serving a tool. Raises `ToolNotFoundError` if there is none of this name."""
        tool = self.get_tool(name)
        name = tool.name if tool else name
        _remove(TOOLS.of(self._registry), name, "tool", errors.ToolNotFoundError)

    def resource(self, uri: str, **options: Unpack[ResourceOptions]) -> Callable[[F], F]:
        """Serve a function's result at a URI, or at each URI that fits a template."""
        if callable(uri):
            message = 'A resource needs a URI: write @server.resource("notes://today").'
            raise errors.ResourceRegistrationError(message)
        return _returning(lambda fn: self.add_resource(uri, fn, **options))

    def add_resource(
        self, uri: str, fn: Callable[..., Any], **options: Unpack[ResourceOptions]
    ) -> None:
        """Serve a function as `resource` does, without a decorator."""
        registry = self._registry
        resource = Resource(registry, uri, fn, options)
        (TEMPLATES if resource.template.names else RESOURCES).of(registry).add(resource)

    def add_directory(
        self,
        uri_prefix: str,
        path: str | os.PathLike[str],
        *,
        description: str | None = None,
        scopes: Collection[str] | None = None,
    ) -> None:
        """Serve a folder's files, and nothing outside it. Hidden files are not served."""
        from mcptoolforge._catalog.directories import Directory

        registry = self._registry
        TEMPLATES.of(registry).add(Directory(registry, uri_prefix, path, description, scopes))

    def add_skills(
        self,
        path: str | os.PathLike[str],
        *,
        prefix: str | None = None,
        scopes: Collection[str] | None = None,
    ) -> None:
        """Serve the Agent Skills in a folder. A relative path starts beside the calling file."""
        from mcptoolforge._extensions.paths import beside
        from mcptoolforge._extensions.skills.extension import add_skills

        add_skills(self._registry, beside(sys._getframe(1), path), prefix, scopes)

    def remove_resource(self, uri: str) -> None:
        """Stop serving a URI or template. Raises `ResourceNotFoundError` if it is not served."""
        catalog = (TEMPLATES if "{" in uri else RESOURCES).of(self._registry)
        _remove(catalog, spelled_plainly(uri), "resource", errors.ResourceNotFoundError)

    def notify_resource_updated(self, uri: str) -> None:
        """Tell the clients that subscribed to `uri`, on every replica. Safe from any thread."""
        self._registry.announce_upwards("resource", str(uri))

    @overload
    def prompt(
        self, fn: F, /, *, name: str | None = None, **options: Unpack[PromptOptions]
    ) -> F: ...
    @overload
    def prompt(
        self, name: str | None = None, **options: Unpack[PromptOptions]
    ) -> Callable[[F], F]: ...
    def prompt(self, *given: Any, name: str | None = None, **options: Any) -> Any:
        """Serve a function that makes messages for a model."""
        return _decorator(self.add_prompt, given, present(name=name) | options)

    def add_prompt(
        self, fn: Callable[..., Any], name: str | None = None, **options: Unpack[PromptOptions]
    ) -> None:
        """Serve a function as `prompt` does, without a decorator."""
        PROMPTS.of(self._registry).add(Prompt(self._registry, fn, name, options))

    def remove_prompt(self, name: str) -> None:
        """Stop serving a prompt. Raises `PromptNotFoundError` if there is none of this name."""
        _remove(PROMPTS.of(self._registry), name, "prompt", errors.PromptNotFoundError)

    def middleware(self, fn: M) -> M:
        """Put `fn(context, next_callable)` around every call of a tool. The first is outermost."""
        if is_from_other_framework(type(fn)):
            raise errors.ConfigurationError(
                f"{type(fn).__name__} is middleware of another framework, whose hooks are not "
                "called here. Write it as a function of (context, next_callable)."
            )
        self._registry.middleware.append(_checked_callable(fn, "Middleware"))
        self._registry.announce_upwards("wiring")
        return fn

    add_middleware = middleware

    def intercept(self, fn: W) -> W:
        """Put `async fn(request, call_next)` around every request. The first is outermost."""
        if not any(map(inspect.iscoroutinefunction, (fn, type(fn).__call__))):
            message = "An interceptor is written `async def name(request, call_next)`."
            raise errors.ConfigurationError(message)
        self._registry.intercept(fn)
        return fn

    def on_startup(self, hook: H) -> H:
        """Call a sync or async function, with no arguments, before the server begins to serve."""
        self._registry.startup.append(_checked_callable(hook, "A hook"))
        return hook

    def on_shutdown(self, hook: H) -> H:
        """Call a sync or async function, with no arguments, after the server has stopped."""
        self._registry.shutdown.append(_checked_callable(hook, "A hook"))
        return hook

    @overload
    def health_check(self, check: F, /, *, timeout: float = 2) -> F: ...
    @overload
    def health_check(self, /, *, timeout: float = 2) -> Callable[[F], F]: ...
    def health_check(self, check: Any = None, /, *, timeout: float = 2) -> Any:
        """Make `/ready` answer 503 while a function raises, returns False or takes too long.

        The function may be sync or async. If it takes an argument, that is the lifespan's value.
        """

        def add(fn: Any) -> None:
            declared = HealthCheck(_checked_callable(fn, "A health check"), timeout)
            self._registry.health_checks.append(declared)

        return _returning(add) if check is None else _returning(add)(check)

    @overload
    def on_event(self, subscriber: S, /, *, payloads: bool = False) -> S: ...
    @overload
    def on_event(self, /, *, payloads: bool = False) -> Callable[[S], S]: ...
    def on_event(self, subscriber: Any = None, /, *, payloads: bool = False) -> Any:
        """Call a function when each call starts and ends. `payloads` adds arguments and results."""

        def subscribe(fn: Any) -> None:
            _checked_callable(fn, "A subscriber")
            self._registry.subscribers.append(Subscriber(fn, payloads))
            self._registry.announce_upwards("wiring")

        return _returning(subscribe) if subscriber is None else _returning(subscribe)(subscriber)

    @property
    def dependency_overrides(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        """For tests: each key, wherever `Depends` names it, is replaced by its value."""
        return self._registry.overrides

    def mount(
        self, child: "MCPServer", prefix: str | None = None, *, scopes: ScopeTable | None = None
    ) -> None:
        """Serve everything that `child` has now or adds later.

        Its tools and prompts are named PREFIX_NAME.

        `scopes` is a list of the scopes that a caller needs to use `child`, or a dict that maps
        patterns of tool names to such lists.
        """
        if not isinstance(child, MCPServer):
            raise errors.ConfigurationError(
                'mount takes a server first: mount(child, prefix="db").'
            )
        SETTINGS["scopes"].check(scopes)
        apply_own_table(child, is_started=False)
        self._registry.mount(child._registry, prefix or "", scope_table(scopes))

    def custom_route(
        self,
        path: str,
        methods: Collection[str] = ("GET",),
        *,
        scopes: Collection[str] | None = None,
    ) -> Callable[[F], F]:
        """Serve a Starlette endpoint beside the MCP endpoint.

        It is open to anyone unless `scopes` is given. Then the server's `auth` checks its callers.
        """
        if not (isinstance(path, str) and path.startswith("/")) or isinstance(methods, str):
            raise errors.ConfigurationError('Write custom_route("/path", methods=["GET"]).')
        if not (scopes is None or is_string_list(scopes)):
            raise errors.ConfigurationError(f"scopes must be a list of strings, not {scopes!r}.")
        needed, routes = None if scopes is None else list(scopes), self._registry.routes
        return _returning(lambda fn: routes.append(CustomRoute(path, fn, list(methods), needed)))

    def http_app(self, path: str | None = None, **options: Unpack[Options]) -> "HTTPApp":
        """An ASGI app. A parent that mounts it may also take its `lifespan` and `routes`."""
        from mcptoolforge._transports.http.app import HTTPApp

        show_logs()
        serving = _serving(self, path=path)
        return HTTPApp(lambda: dispatcher_of(self, options), serving.get("path", "/mcp"))

    def run(
        self,
        transport: Transport | None = None,
        *,
        host: str | None = None,
        port: int | None = None,
        path: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Serve until the input ends or a signal comes. `options` apply to this run only.

        What is not given comes from the project's table. The defaults are stdio, and for HTTP
        127.0.0.1:8000/mcp.
        """
        _check_transport(transport)
        _require_no_running_loop()
        show_logs()
        with exiting_if_misconfigured():
            serving = _serving(self, transport=transport, host=host, port=port, path=path)
            if serving["transport"] == "stdio":
                from mcptoolforge._transports.stdio import run_stdio

                run_stdio(dispatcher_of(self, options))
            else:
                from mcptoolforge._transports.http.serving import run_http

                run_http(dispatcher_of(self, options), _address(serving))

    async def run_async(
        self,
        transport: Transport | None = None,
        *,
        host: str | None = None,
        port: int | None = None,
        path: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Serve as `run` does, on the running event loop.

        Cancelling it stops the server cleanly.
        """
        _check_transport(transport)
        show_logs()
        serving = _serving(self, transport=transport, host=host, port=port, path=path)
        dispatcher = dispatcher_of(self, options)
        if serving["transport"] == "stdio":
            from mcptoolforge._transports.stdio import serve_stdio

            await serve_stdio(dispatcher, SharedProcess())
        else:
            from mcptoolforge._transports.http.serving import serve_http

            await serve_http(dispatcher, _address(serving), SharedProcess())


# The rest of the package uses the functions below, and not a server's private attributes.


def configure(server: MCPServer, name: str | None = None, **options: Any) -> None:
    registry = server._registry
    registry.settings = registry.settings.changed(options)
    registry.name = registry.name if name is None else _checked_name(name)


def apply_table(server: MCPServer, project: Project) -> None:
    """Override the server's settings with a project's table.

    Each table is applied only once, because its rules would otherwise be added twice.
    """
    if all(each.root != project.root for each in server._projects):
        configure(server, project.name, **project.options)
        server._projects.append(project)


def apply_own_table(server: MCPServer, *, is_started: bool = True) -> None:
    """Apply the table of the project that has this server as its entrypoint, if there is one."""
    if server._origin and (project := project_of_server(server, server._origin, is_started)):
        apply_table(server, project)
        stop_looking_for_table(server)


def stop_looking_for_table(server: MCPServer) -> None:
    """Call this before flags are applied, so that no table can override them later."""
    server._origin = None


def _serving(server: MCPServer, **given: Any) -> JSON:
    """How and where to serve: the defaults, then the project's table, then what was given."""
    apply_own_table(server)
    serving = {"transport": "stdio", "host": "127.0.0.1", "port": 8000}
    for project in server._projects:
        serving |= project.serving
    return serving | present(**given)


def _address(serving: JSON) -> "Address":
    from mcptoolforge._transports.http.serving import Address

    is_sse = serving["transport"] == "sse"
    return Address(serving["host"], serving["port"], serving.get("path"), is_sse)


def registry_of(server: MCPServer) -> Registry:
    return server._registry


def set_entrypoint(server: MCPServer, entrypoint: str) -> None:
    """Give an entrypoint to a server that has no file. The default store is named after it."""
    server._entrypoint = entrypoint


def set_protected(server: MCPServer, entry: "ProtectedEntry", rules_file: Path) -> None:
    """Mark the server as protected, and add the shared rules file.

    Call this before adding other rules files, so that their statements about arguments override
    those of the shared file.
    """
    server._protected, server._shared_rules_file = entry, rules_file
    configure(server, rules=[rules_file])


def dispatcher_of(server: MCPServer, options: Options | None = None) -> Dispatcher:
    """A new run of the server, with `options` over its settings."""
    apply_own_table(server)
    registry = server._registry
    for each in registry.family():
        refuse_overrides(type(each.server))
    settings = registry.settings.changed(options or {})
    run = Run(server.name, server._entrypoint, settings, server._protected)
    if server._shared_rules_file:
        from mcptoolforge._rules.shared_watch import SharedRulesWatch

        run.shared_rules = SharedRulesWatch(run, server._shared_rules_file)
    return Dispatcher(registry, run, {"name": server.name, **server._info}, server._instructions)


def _add_tool(
    registry: Registry,
    fn: Callable[..., Any],
    name: str | None,
    category: Category,
    options: WriteOptions,
) -> Tool:
    spec = function_spec(registry, fn, name, category, options)
    if spec.ui or options.get("app") is not None:
        from mcptoolforge._extensions.apps.pages import link

        link(registry, spec, options.get("app"))
    return TOOLS.of(registry).add(spec).public


def _returning(register: Callable[[Any], object]) -> Callable[[F], F]:
    def decorate(fn: F) -> F:
        register(fn)
        return fn

    return decorate


def _decorator(add: Callable[..., object], given: tuple[Any, ...], options: JSON) -> Any:
    """`given` begins with the function, unless a decorator is wanted. A name may follow."""
    if given and callable(given[0]):
        add(*given, **options)
        return given[0]
    return _returning(lambda fn: add(fn, *given, **options))


def _remove(catalog: Any, key: str, kind: str, missing: Callable[[str], Exception]) -> None:
    if key not in catalog:
        raise missing(f"Unknown {kind}: '{key}'{suggestion(key, catalog)}")
    catalog.remove(key)


def _check_transport(transport: str | None) -> None:
    known = get_args(Transport)
    if transport is not None and transport not in known:
        message = f"Unsupported transport {transport!r}. Use one of: {', '.join(known)}."
        raise errors.ConfigurationError(message)


def _require_no_running_loop() -> None:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return
    if not hasattr(loop, "_nest_patched"):  # nest_asyncio lets one loop run inside another.
        raise errors.ConfigurationError(
            "run() cannot be called while an event loop is running. "
            "Write `await server.run_async(...)`, which takes the same arguments."
        )


def _checked_name(name: Any) -> str:
    if not (isinstance(name, str) and name.strip()):
        raise errors.ConfigurationError('A server needs a name, as in MCPServer("orders").')
    return name


def _checked_callable(fn: F, what: str) -> F:
    if not callable(fn):
        raise errors.ConfigurationError(f"{what} must be a function, not a {type(fn).__name__}.")
    return fn
