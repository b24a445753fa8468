"""The server classes: each method translates its arguments, and calls our own."""

import os
from collections.abc import Callable, Collection
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from typing_extensions import TypeVar

from mcptoolforge import _server, errors
from mcptoolforge._catalog.registry import Conventions
from mcptoolforge._catalog.resources import RESOURCES, TEMPLATES
from mcptoolforge._compat.keywords import entry_options, in_our_words, unpacked
from mcptoolforge._compat.listings import AwaitableTools, as_listed
from mcptoolforge._compat.results import SDK1Results, SDK2Results, TheirResults
from mcptoolforge._compat.settings import FastMCPSettings, take_settings
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.run import logger, show_logs
from mcptoolforge._signatures.callables import name_of
from mcptoolforge._signatures.results import Results

if TYPE_CHECKING:
    from mcptoolforge._compat.apps import FastMCPApp, SessionManager

F = TypeVar("F", bound=Callable[..., Any])
LifespanT = TypeVar("LifespanT", default=Any)

_KINDS = ("tools", "resources", "prompts")
# In the other frameworks `run` calls these methods, so a subclass may have put its checks in them.
_RUN_METHODS = ("run_http_async", "run_streamable_http_async", "run_sse_async")
_APP_METHODS = ("http_app", "streamable_http_app", "sse_app")


class FastMCP(_server.MCPServer, Generic[LifespanT]):
    """A replacement for FastMCP's class. It also runs servers written for version 1 of the SDK."""

    # FastMCP keeps the last tool of a name and the SDK the first, so neither can be assumed.
    _defaults: ClassVar[JSON] = {"on_duplicate": "error", "mask_error_details": False}
    _results: ClassVar[type[Results]] = TheirResults

    def __init__(
        self, name: str | None = None, instructions: str | None = None, **keywords: Any
    ) -> None:
        defaults = self._defaults | _from_environment()
        keywords = defaults | present(**keywords)
        self.description = keywords.pop("description", None)
        self.settings = FastMCPSettings(self._change)
        self._on_duplicate = _duplicate_rules(keywords)
        self._last_app: FastMCPApp | None = None
        tools = keywords.get("tools") or ()
        given_tools = [] if all(isinstance(each, str) for each in tools) else tools
        if given_tools or not tools:
            keywords.pop("tools", None)
        given_resources = keywords.pop("resources", None) or ()
        options: JSON = {"max_result_bytes": None}
        options |= in_our_words(take_settings(keywords, self.settings))
        options["version"] = str(options.get("version", "")) or None
        super().__init__(name or type(self).__name__, instructions=instructions, **options)
        self._registry.conventions = Conventions(
            tool_name=r"[a-zA-Z0-9_./-]+",
            needs_scheme=False,
            text_type="text/plain",
            results=self._results,
        )
        for tool in given_tools:
            self.add_tool(tool)
        for resource in given_resources:
            self.add_resource(resource)

    def _change(self, keywords: JSON) -> None:
        _server.configure(self, **in_our_words(keywords))

    @property
    def instructions(self) -> str | None:
        """What clients are told about using this server."""
        return self._instructions

    @instructions.setter
    def instructions(self, text: str | None) -> None:
        self._instructions = text or None

    @property
    def version(self) -> str:
        """The version that clients see."""
        return str(self._info["version"])

    @property
    def auth(self) -> Any:
        """The verifier or login that checks callers over HTTP, or None."""
        return self._registry.settings.auth

    @auth.setter
    def auth(self, verifier: Any) -> None:
        _server.configure(self, auth=in_our_words({"auth": verifier}).get("auth"))

    def add_tool(self, fn: Any, name: str | None = None, **keywords: Any) -> Any:
        """Serve a function, or what `Tool.from_function` makes, as a tool with no confirmation."""
        fn, options = _function_and_options(fn, present(name=name) | keywords)
        if not options.pop("enabled", True):
            return None
        name = options.setdefault("name", name_of(fn))
        if self._makes_room("tools", name, self._registry.catalogs["tools"], self.remove_tool):
            super().add_tool(fn, **options)
        return self.get_tool(name)

    def add_prompt(self, fn: Any, name: str | None = None, **keywords: Any) -> None:
        """Serve a function, or what `Prompt.from_function` makes, as a prompt."""
        fn, options = _function_and_options(fn, present(name=name) | keywords)
        if options.pop("enabled", True):
            name = options.setdefault("name", name_of(fn))
            if self._makes_room(
                "prompts", name, self._registry.catalogs["prompts"], self.remove_prompt
            ):
                super().add_prompt(fn, **options)

    def add_resource(self, uri: Any, fn: Any = None, **keywords: Any) -> None:
        """Serve a function at a URI, or a whole resource such as a `FileResource`."""
        if fn is None:
            keywords = unpacked(uri) | keywords
            uri, fn = uri.uri, getattr(uri, "fn", None) or _reader_of(uri)
        options = entry_options(keywords)
        taken = [*RESOURCES.of(self._registry), *TEMPLATES.of(self._registry)]
        is_enabled = options.pop("enabled", True)
        if is_enabled and self._makes_room("resources", str(uri), taken, self.remove_resource):
            super().add_resource(str(uri), fn, **options)

    def _makes_room(
        self, kind: str, key: str, taken: Collection[str], remove: Callable[[str], None]
    ) -> bool:
        """Apply `on_duplicate`, and say whether to register.

        If the rule is "error", this returns True, and the registration itself raises.
        """
        rule = self._on_duplicate[kind]
        if key not in taken or rule == "error":
            return True
        if rule == "ignore":
            logger.warning("'%s' is registered twice, and the first is kept.", key)
            return False
        if rule == "warn":
            logger.warning("'%s' is registered twice, and the last is kept.", key)
        remove(key)
        return True

    def mount(
        self,
        child: Any = None,
        prefix: Any = None,
        *,
        namespace: str | None = None,
        **keywords: Any,
    ) -> None:
        """Serve all that another server has. `namespace` is another name for `prefix`."""
        child = keywords.pop("server", child)
        if isinstance(child, str):  # FastMCP 2 began with the prefix first.
            child, prefix = prefix, child
        keywords.pop("as_proxy", None)
        super().mount(child, namespace or prefix, **in_our_words(keywords))

    async def import_server(self, server: _server.MCPServer, prefix: str | None = None) -> None:
        """Mount `server`. Unlike in FastMCP, entries that are added to it later are served too."""
        self.mount(server, prefix)

    def custom_route(
        self,
        path: str,
        methods: Collection[str] = ("GET",),
        name: str | None = None,
        include_in_schema: bool = True,
        *,
        scopes: Collection[str] | None = None,
    ) -> Callable[[F], F]:
        """Serve a Starlette endpoint. `name` and `include_in_schema` are accepted and ignored."""
        return super().custom_route(path, methods, scopes=scopes)

    def _listed(self, kind: str) -> list[SimpleNamespace]:
        return [as_listed(entry.listed()) for entry in self._registry.catalogs[kind].values()]

    def list_tools(self) -> AwaitableTools:
        """The registered tools. Await the result to get them as a client is shown them."""
        return AwaitableTools(super().list_tools(), partial(self._listed, "tools"))

    async def list_prompts(self) -> list[SimpleNamespace]:
        """The prompts, as a client is shown them."""
        return self._listed("prompts")

    async def list_resources(self) -> list[SimpleNamespace]:
        """The resources with a fixed URI, as a client is shown them."""
        return self._listed("resources")

    async def list_resource_templates(self) -> list[SimpleNamespace]:
        """The resource templates, as a client is shown them."""
        return self._listed("resourceTemplates")

    async def get_tools(self) -> dict[str, SimpleNamespace]:
        """The tools by name, as a client is shown them."""
        return {each.name: each for each in self._listed("tools")}

    async def get_prompts(self) -> dict[str, SimpleNamespace]:
        """The prompts by name, as a client is shown them."""
        return {each.name: each for each in self._listed("prompts")}

    async def get_resources(self) -> dict[str, SimpleNamespace]:
        """The resources by URI, as a client is shown them."""
        return {each.uri: each for each in self._listed("resources")}

    async def get_resource_templates(self) -> dict[str, SimpleNamespace]:
        """The resource templates by URI template, as a client is shown them."""
        return {each.uri_template: each for each in self._listed("resourceTemplates")}

    def run(self, transport: Any = None, **keywords: Any) -> None:
        """Serve until the input ends or a signal comes. The default transport is stdio."""
        self._refuse_unused_overrides(transport, _RUN_METHODS)
        super().run(**self._run_arguments(transport, keywords))

    async def run_async(self, transport: Any = None, **keywords: Any) -> None:
        """Serve as `run` does, on the event loop that is running."""
        self._refuse_unused_overrides(transport, _RUN_METHODS)
        await self._serve(transport, keywords)

    async def run_stdio_async(self, **keywords: Any) -> None:
        """Serve on stdio, on the event loop that is running."""
        await self._serve("stdio", keywords)

    async def run_sse_async(self, **keywords: Any) -> None:
        """Serve the older HTTP+SSE transport, on the event loop that is running."""
        await self._serve("sse", keywords)

    async def run_streamable_http_async(self, **keywords: Any) -> None:
        """Serve Streamable HTTP, on the event loop that is running."""
        await self._serve("http", keywords)

    async def run_http_async(self, transport: str = "http", **keywords: Any) -> None:
        """Serve Streamable HTTP, or with "sse" the older transport, on the running event loop."""
        await self._serve(transport, keywords)

    async def _serve(self, transport: Any, keywords: JSON) -> None:
        await super().run_async(**self._run_arguments(transport, keywords))

    def _run_arguments(self, transport: str | None, keywords: JSON) -> JSON:
        self._refuse_unused_overrides(transport, _APP_METHODS)
        arguments = in_our_words(take_settings(keywords, self.settings))
        if transport in (None, "stdio"):
            return {"transport": "stdio", **arguments}
        self._refuse_auth_from_environment(arguments)
        settings = self.settings
        address = {"host": settings.host, "port": int(settings.port), "path": self._path(transport)}
        return {"transport": transport, **address, **arguments}

    def _path(self, transport: str | None) -> str:
        return self.settings.sse_path if transport == "sse" else self.settings.streamable_http_path

    def _refuse_unused_overrides(self, transport: str | None, methods: Collection[str]) -> None:
        for name in methods if transport not in (None, "stdio") else ():
            if getattr(type(self), name) is not getattr(FastMCP, name):
                raise errors.ConfigurationError(
                    f"{type(self).__name__} overrides {name}, which run() does not call here, so "
                    "its checks would be skipped. Build the app yourself, and give it to uvicorn."
                )

    def _refuse_auth_from_environment(self, options: JSON) -> None:
        if os.environ.get("FASTMCP_SERVER_AUTH") and not (self.auth or options.get("auth")):
            raise errors.ConfigurationError(
                "FASTMCP_SERVER_AUTH is set, and has no effect here. Pass auth= a verifier from "
                "mcptoolforge.auth, or unset it."
            )

    def http_app(  # type: ignore[override]
        self, path: str | None = None, transport: str = "http", **keywords: Any
    ) -> "FastMCPApp":
        """A Starlette app that serves this server. `middleware` is a list of Starlette's."""
        return self._app(path, transport, keywords)

    def streamable_http_app(self, **keywords: Any) -> "FastMCPApp":
        """A Starlette app that serves Streamable HTTP."""
        return self._app(keywords.pop("path", None), "http", keywords)

    def sse_app(self, **keywords: Any) -> "FastMCPApp":
        """A Starlette app that serves the older HTTP+SSE transport."""
        return self._app(keywords.pop("path", None), "sse", keywords)

    def _app(self, path: str | None, transport: str, keywords: JSON) -> "FastMCPApp":
        from mcptoolforge._compat.apps import FastMCPApp
        from mcptoolforge._transports.http.app import HTTPApp

        middleware = keywords.pop("middleware", None)
        options: Any = in_our_words(take_settings(keywords, self.settings))
        self._refuse_auth_from_environment(options)
        path = path or self._path(transport)
        show_logs()
        inner = HTTPApp(
            lambda: _server.dispatcher_of(self, options), path, serves_sse=transport == "sse"
        )
        self._last_app = FastMCPApp(inner, path, middleware)
        return self._last_app

    @property
    def session_manager(self) -> "SessionManager":
        """For a parent app's lifespan: its `run()` starts and stops the app that was made last."""
        from mcptoolforge._compat.apps import SessionManager

        if self._last_app is None:
            raise errors.ConfigurationError("Call streamable_http_app() before session_manager.")
        return SessionManager(self._last_app)


class SDKFastMCP(FastMCP[LifespanT]):
    """In place of `mcp.server.fastmcp.FastMCP`, with the defaults of the SDK's version 1."""

    _defaults: ClassVar[JSON] = {
        "on_duplicate": "ignore",
        "mask_error_details": False,
        "run_in_thread": False,
    }
    _results = SDK1Results


class MCPServer(FastMCP[LifespanT]):
    """A replacement for the class of this name in version 2 of the official SDK."""

    _defaults: ClassVar[JSON] = {"on_duplicate": "ignore", "mask_error_details": True}
    _results = SDK2Results

    def __init__(
        self,
        name: str | None = None,
        title: str | None = None,
        description: str | None = None,
        instructions: str | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(name, instructions, title=title, description=description, **keywords)


def _from_environment() -> JSON:
    is_masked = os.environ.get("FASTMCP_MASK_ERROR_DETAILS", "").lower() in ("1", "true")
    return {"mask_error_details": True} if is_masked else {}


def _duplicate_rules(keywords: JSON) -> dict[str, str]:
    """Remove the `on_duplicate` keywords, and return the rule for each kind of entry."""
    default = keywords.pop("on_duplicate")
    rules = {}
    for kind in _KINDS:
        is_the_sdk = keywords.pop(f"warn_on_duplicate_{kind}", None) is not None
        rule = keywords.pop(f"on_duplicate_{kind}", None) or ("ignore" if is_the_sdk else default)
        if rule not in ("error", "warn", "replace", "ignore"):
            raise errors.ConfigurationError(
                f"on_duplicate is 'error', 'warn', 'replace' or 'ignore', not {rule!r}."
            )
        rules[kind] = rule
    return rules


def _function_and_options(fn: Any, keywords: JSON) -> tuple[Any, JSON]:
    if not callable(fn) and hasattr(fn, "fn"):
        return fn.fn, entry_options(unpacked(fn) | keywords)
    return fn, entry_options(keywords)


def _reader_of(resource: Any) -> Callable[[], Any]:
    async def read() -> Any:
        return await resource.read()

    return read
