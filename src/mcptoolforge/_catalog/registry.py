"""All that one server has declared, and all that the servers mounted in it have."""

import copy
import re
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

from mcptoolforge._catalog.health import HealthCheck
from mcptoolforge._protocol.content import wire_form
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.events import Subscriber
from mcptoolforge._run.run import logger
from mcptoolforge._run.settings import ScopeTable, Settings, are_scopes, is_string_list
from mcptoolforge._signatures.callables import UnservableError, description_of
from mcptoolforge._signatures.results import Results
from mcptoolforge.errors import ConfigurationError

NAME = r"[a-zA-Z_][a-zA-Z0-9_-]*"
_KINDS = ("tools", "prompts", "resources", "resourceTemplates")


class Conventions(NamedTuple):
    """The behaviours that a server written for another framework keeps from that framework."""

    tool_name: str = NAME
    needs_scheme: bool = True
    # The MIME type of a text resource that names none.
    text_type: str | None = None
    results: Callable[[Any], Results] = Results


class Mount(NamedTuple):
    parent: "Registry"
    child: "Registry"
    prefix: str
    scopes: ScopeTable


class Entry:
    """A tool, resource or prompt, under the key by which one server offers it."""

    already_registered: ClassVar[type[ConfigurationError]]
    noun: ClassVar[str]
    takes_prefix: ClassVar[bool] = True
    key: str
    # The scopes that the entry was declared with. `Run.scopes_of` gives all that a caller needs.
    scopes: tuple[str, ...]
    # The server that offers it, then each mounted one down to the server that declared it.
    within: tuple["Registry", ...] = ()
    # The mounts between the servers in `within`, in the same order.
    mounts: tuple[Mount, ...] = ()
    # Whether the entry comes from a gateway's upstream, and the prefix of that upstream's names.
    is_relayed = False
    upstream_prefix = ""
    # True if no caller gets this entry itself. Each gets their own version of it, if they have one.
    is_personal = False
    # If this is true, the entry is listed only for a client that shows apps.
    needs_apps = False

    _inner_keys: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        """The entry's key in each of the servers that it is `within`."""
        return self.key, *self._inner_keys

    def names_for_patterns(self, key: str) -> Collection[str]:
        """The names that tool patterns are matched against, where the entry has this key."""
        return ()

    def listed(self) -> JSON:
        """The entry as a client sees it in a list."""
        raise NotImplementedError

    def listed_with_apps(self) -> JSON:
        """The entry as a client that shows apps sees it in a list."""
        return self.listed()

    @property
    def varies_with_apps(self) -> bool:
        return self.needs_apps

    def passes(self, settings: Settings) -> bool:
        """Whether a server with these settings serves it."""
        return True

    def mounted(self, mount: Mount) -> Self:
        mounted = copy.copy(self)
        mounted.within = (mount.parent, *self.within)
        mounted.mounts = (mount, *self.mounts)
        mounted._inner_keys = self.keys
        if mount.prefix and self.takes_prefix:
            mounted.key = f"{mount.prefix}_{self.key}"
        return mounted


E = TypeVar("E", bound=Entry)


class Catalog(dict[str, E], Generic[E]):
    """Entries of one kind, in the order of their registration."""

    def __init__(self, owner: "Registry", kind: str) -> None:
        self.owner = owner
        self.kind = kind

    def add(self, entry: E) -> E:
        _place(list(self.places(entry)))
        return entry

    def add_all(self, entries: Iterable[E]) -> None:
        _place([place for entry in entries for place in self.places(entry)])

    def places(self, entry: E) -> Iterator[tuple["Catalog[E]", E]]:
        """Where `entry` would appear: here, and in every server above."""
        yield self, entry
        if entry.passes(self.owner.settings):
            for mount in self.owner.parents:
                yield from mount.parent.catalogs[self.kind].places(entry.mounted(mount))

    def remove(self, key: str) -> None:
        for catalog, entry in list(self.places(self[key])):
            found = catalog.get(entry.key)
            if found and found.within == entry.within:
                del catalog[entry.key]
                catalog.owner.announce(self.kind)


def _place(places: list[tuple[Catalog[E], E]]) -> None:
    """Add the entry to every catalog or to none, so that a name collision changes nothing."""
    seen = set()
    for catalog, entry in places:
        if entry.key in catalog or (id(catalog), entry.key) in seen:
            raise entry.already_registered(
                f"{entry.noun} '{entry.key}' is already registered in the server "
                f"'{catalog.owner.name}'. Choose another name or prefix, or remove the first."
            )
        seen.add((id(catalog), entry.key))
        if catalog.owner.runs:
            # The server is already running, so the entry is checked now. One bad entry would make
            # the whole list fail.
            entry.listed()
    for catalog, entry in places:
        catalog[entry.key] = entry
        catalog.owner.announce(catalog.kind)


class CatalogKind(Generic[E]):
    """Names one of a registry's catalogs, and carries the type of its entries."""

    def __init__(self, name: str) -> None:
        self.name = name

    def of(self, registry: "Registry") -> Catalog[E]:
        return registry.catalogs[self.name]


class Watcher(Protocol):
    def changed(self, what: str, uri: str | None) -> None:
        """`what` is a catalog's kind, "wiring", or "resource" with its URI."""

    def changed_for(self, identity: str, changes: list[tuple[str, str | None]]) -> None:
        """Changes that only one caller may hear of."""

    def check_new_mount(self) -> None:
        """Raises `ConfigurationError` if a mount would have stopped start-up."""


class CustomRoute(NamedTuple):
    path: str
    endpoint: Callable[..., Any]
    methods: list[str]
    # None lets anyone in. An empty list needs a caller, but no scope.
    scopes: list[str] | None


class Registry:
    def __init__(self, server: Any, name: str, settings: Settings, lifespan: Any) -> None:
        self.server = server
        self.name = name
        self.settings = settings
        self.lifespan = lifespan
        self.conventions = Conventions()
        # Whether its sync functions run in threads, and not on the loop.
        self.run_in_thread = True
        self.catalogs: dict[str, Catalog[Any]] = {kind: Catalog(self, kind) for kind in _KINDS}
        self.middleware: list[Callable[..., Any]] = []
        self.interceptors: list[Callable[..., Any]] = []
        self.subscribers: list[Subscriber] = []
        self.startup: list[Callable[[], Any]] = []
        self.shutdown: list[Callable[[], Any]] = []
        self.health_checks: list[HealthCheck] = []
        self.overrides: dict[Callable[..., Any], Callable[..., Any]] = {}
        self.routes: list[CustomRoute] = []
        # For each extension that the declarations need, its id and the function that creates it.
        self.extensions: dict[str, Callable[[Any], Any]] = {}
        # For a gateway: the `Relay` that fills these catalogs from other servers.
        self.relay: Any = None
        self.parents: list[Mount] = []
        self.children: list[Mount] = []
        self.watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()
        self.runs = 0

    @property
    def has_hooks(self) -> bool:
        return bool(self.lifespan or self.startup or self.shutdown)

    def announce(self, what: str, uri: str | None = None) -> None:
        for watcher in self.watchers.copy():
            watcher.changed(what, uri)

    def announce_upwards(self, what: str, uri: str | None = None) -> None:
        for registry in self.with_ancestors():
            registry.announce(what, uri)

    def announce_to(self, identity: str, changes: list[tuple[str, str | None]]) -> None:
        for registry in self.with_ancestors():
            for watcher in registry.watchers.copy():
                watcher.changed_for(identity, changes)

    def use_extension(self, extension_id: str, make: Callable[[Any], Any]) -> None:
        if extension_id not in self.extensions:
            self.extensions[extension_id] = make
            self.announce_upwards("wiring")

    def intercept(self, fn: Callable[..., Any]) -> None:
        if self.parents:
            raise _mounted_interceptor(self, self.parents[0].parent)
        self.interceptors.append(fn)
        self.announce("wiring")

    def with_ancestors(self) -> list["Registry"]:
        """This server, then those that it is mounted in, the nearest first."""
        above = [each for mount in self.parents for each in mount.parent.with_ancestors()]
        return list(dict.fromkeys([self, *above]))

    def family(self) -> list["Registry"]:
        """This server, then those mounted in it, each once."""
        below = [each for mount in self.children for each in mount.child.family()]
        return list(dict.fromkeys([self, *below]))

    def upstream_health(self) -> dict[str, str]:
        """For each server behind a gateway in this family, "up", "down" or "per person"."""
        relays = [each.relay for each in self.family() if each.relay]
        return {name: state for relay in relays for name, state in relay.health().items()}

    def prefixes_of_down_upstreams(self) -> dict[str, str]:
        """Maps the tool name prefix of each upstream that is down to that upstream's name."""
        found = self.relay.prefixes_of_down() if self.relay else {}
        for _, child, prefix, _ in self.children:
            below, start = child.prefixes_of_down_upstreams(), prefix and f"{prefix}_"
            found |= {start + inner: name for inner, name in below.items()}
        return found

    def mount(self, child: "Registry", prefix: str, scopes: ScopeTable) -> None:
        if prefix and not re.fullmatch(NAME, prefix):
            raise ConfigurationError(f"The prefix {prefix!r} must match ^{NAME}$.")
        if self in child.family():
            raise ConfigurationError(
                f"Mounting '{child.name}' in '{self.name}' would make a cycle: "
                "a server cannot be inside itself."
            )
        if child.interceptors:
            raise _mounted_interceptor(child, self)
        is_running = any(each.runs for each in self.with_ancestors())
        if is_running and any(each.has_hooks or each.relay for each in child.family()):
            raise ConfigurationError(
                f"'{child.name}' has hooks or a lifespan, and '{self.name}' has already started. "
                "Mount it before the server runs."
            )
        mount = Mount(self, child, prefix, scopes)
        if is_running:
            self._try_mount(mount)
        _place(
            [
                place
                for kind, catalog in child.catalogs.items()
                for entry in catalog.values()
                if entry.passes(child.settings)
                for place in self.catalogs[kind].places(entry.mounted(mount))
            ]
        )
        if child.settings.auth not in (None, self.settings.auth):
            logger.warning(
                "The auth of '%s' is not used while it is mounted in '%s'. Only the outermost "
                "server's auth checks callers, so set it there.",
                child.name,
                self.name,
            )
        child.parents.append(mount)
        self.children.append(mount)
        self.announce_upwards("wiring")

    def _try_mount(self, mount: Mount) -> None:
        """Run start-up's checks on a mount into a running server, before the child is served."""
        self.children.append(mount)
        try:
            for running in (each for each in self.with_ancestors() if each.runs):
                for watcher in running.watchers.copy():
                    watcher.check_new_mount()
        finally:
            self.children.pop()


def _mounted_interceptor(child: Registry, parent: Registry) -> ConfigurationError:
    """The error for a mounted server with an interceptor.

    Ignoring the interceptor would drop a check, and running it would show it prefixed names that it
    does not know.
    """
    return ConfigurationError(
        f"'{child.name}' cannot both be mounted and have an interceptor, because '{parent.name}' "
        "answers its requests. Put the interceptor on the server that runs."
    )


def checked_text(value: Any, what: str) -> str | None:
    if value is not None and not (isinstance(value, str) and value.strip()):
        raise UnservableError(f"its {what} must be text that is not empty; or leave it out")
    return value


def checked_description(description: Any, fn: Callable[..., Any], with_parameters: bool) -> str:
    given = checked_text(description, "description")
    return given or description_of(fn, with_parameters=with_parameters)


def checked_scopes(scopes: Collection[str] | None) -> tuple[str, ...]:
    scopes = () if scopes is None else scopes
    if not are_scopes(scopes):
        raise UnservableError("scopes must be a list of ASCII names without spaces or quotes")
    return tuple(sorted(set(scopes)))


def checked_icons(icons: Any) -> list[JSON] | None:
    if not icons:
        return None
    listed = icons if isinstance(icons, list | tuple) else [icons]
    found = [{"src": icon} if isinstance(icon, str) else wire_form(icon) for icon in listed]
    if not all(isinstance(icon, dict) and isinstance(icon.get("src"), str) for icon in found):
        raise UnservableError("icons must be a list of URLs, or of dicts with a 'src'")
    if not all(is_string_list(icon.get("sizes", ())) for icon in found):
        raise UnservableError('the sizes of an icon must be a list, such as ["48x48"]')
    return found


def checked_meta_keys(meta: JSON) -> JSON:
    label = "[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
    for key in meta:
        if not re.fullmatch(rf"(?:{label}(?:\.{label})*/)?(?![._-])[A-Za-z0-9._-]*(?<![._-])", key):
            raise UnservableError(
                f"{key!r} cannot be a key of _meta; use letters and digits with . _ or - between, "
                "after a prefix such as com.example/ if you like"
            )
    return meta
