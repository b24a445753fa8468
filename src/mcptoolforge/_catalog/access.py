"""Which scopes a caller needs for each tool, resource and prompt.

A caller needs an entry's own scopes, plus those that the servers around it require: in the setting
`scopes`, in `mount` or in a rules file. Such requirements use patterns of tool names. A pattern
that matches every possible tool name of a server, as `crm_*` does, also covers that server's
resources and prompts.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from mcptoolforge._catalog.registry import Entry, Mount, Registry
from mcptoolforge._catalog.unmatched import UnmatchedPattern
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run
from mcptoolforge._run.settings import ScopeTable, Settings, scope_table
from mcptoolforge.errors import ConfigurationError


class Requirement(NamedTuple):
    """The scopes that the tools of one pattern need."""

    pattern: str
    scopes: Collection[str]
    # Where the requirement was declared, for error messages.
    place: str

    def matches(self, names: Collection[str]) -> bool:
        return any(fnmatchcase(name, self.pattern) for name in names)

    def covers_server(self, prefix: str) -> bool:
        """Whether it matches every name that begins with `prefix`."""
        return self.pattern.endswith("*") and fnmatchcase(prefix, self.pattern)


_RequirementsOf = Callable[[Registry], Sequence[Requirement]]


class _Position(NamedTuple):
    """One server or upstream, as it is reached from the server `top`."""

    top: Registry
    mounts: tuple[Mount, ...] = ()
    # For an upstream: its name, and the prefix of its tools' names in its gateway.
    upstream: str | None = None
    upstream_prefix: str = ""

    @property
    def registry(self) -> Registry:
        return self.mounts[-1].child if self.mounts else self.top

    def prefix_at(self, depth: int) -> str:
        """The prefix of this position's tool names, as seen `depth` mounts below `top`."""
        prefixes = [f"{each.prefix}_" for each in self.mounts[depth:] if each.prefix]
        return "".join(prefixes) + self.upstream_prefix

    def requirements(self, of_server: _RequirementsOf) -> Iterator[tuple[int, Requirement]]:
        """Each requirement, with the depth of the server whose tool names its pattern matches."""
        yield from ((0, each) for each in of_server(self.top))
        for depth, mount in enumerate(self.mounts, 1):
            for each in _of_mount(mount):
                # A pattern that is given to `mount` may have the mount's prefix, or leave it out.
                yield from ((depth - 1, each), (depth, each))
            yield from ((depth, each) for each in of_server(mount.child))

    def covering(self, of_server: _RequirementsOf) -> list[Requirement]:
        found = self.requirements(of_server)
        return [each for depth, each in found if each.covers_server(self.prefix_at(depth))]


def _positions(position: _Position) -> Iterator[_Position]:
    """This server, and every server and upstream below it."""
    yield position
    registry = position.registry
    for name, prefix in (registry.relay.prefixes() if registry.relay else {}).items():
        yield position._replace(upstream=name, upstream_prefix=prefix)
    for mount in registry.children:
        yield from _positions(position._replace(mounts=(*position.mounts, mount)))


def _requirements(table: ScopeTable | None, place: str) -> list[Requirement]:
    return [Requirement(pattern, scopes, place) for pattern, scopes in scope_table(table).items()]


def _of_mount(mount: Mount) -> list[Requirement]:
    return _requirements(mount.scopes, f"the mount of '{mount.child.name}'") if mount.scopes else []


def _of_settings(registry: Registry, settings: Settings | None = None) -> list[Requirement]:
    return _requirements((settings or registry.settings).scopes, f"the server '{registry.name}'")


def _scopes_of(entry: Entry, of_server: _RequirementsOf) -> tuple[str, ...]:
    position = _Position(entry.within[0], entry.mounts, upstream_prefix=entry.upstream_prefix)
    added = [
        scope
        for depth, each in position.requirements(of_server)
        if each.covers_server(position.prefix_at(depth))
        or each.matches(entry.names_for_patterns(entry.keys[depth]))
        for scope in each.scopes
    ]
    return tuple(sorted({*entry.scopes, *added})) if added else entry.scopes


def scopes_without_files(entry: Entry) -> tuple[str, ...]:
    """The scopes that an entry needs in any run. A run's rules files may add more."""
    return _scopes_of(entry, _of_settings)


class Access:
    """The scopes that one run requires of its callers. They change when its rules files change."""

    def __init__(self, root: Registry, run: Run) -> None:
        self._root = root
        self._run = run
        self._read: dict[Registry, list[Requirement]] = {}

    def forget_files(self) -> None:
        self._read = {}

    def _of_server(self, registry: Registry) -> list[Requirement]:
        if registry not in self._read:
            settings = self._run.settings if registry is self._root else registry.settings
            found = _of_settings(registry, settings)
            if settings.rules:
                from mcptoolforge._rules.files import read_scopes

                for file, table in read_scopes(settings.rules, self._run.rules_files):
                    found += _requirements(table, file)
            self._read[registry] = found
        return self._read[registry]

    def scopes_of(self, entry: Entry) -> tuple[str, ...]:
        # The package's own tools, such as tool search, get no added scopes. They already show
        # callers only what they may use.
        is_declared = entry.within and entry.within[0] is self._root
        return _scopes_of(entry, self._of_server) if is_declared else entry.scopes

    def scopes_of_upstream(self, gateway: Registry, name: str, caller: Caller) -> list[str]:
        """The scopes that a caller needs to use an upstream.

        A gateway may be mounted twice, with different scopes. A mount that the caller may use is
        preferred.
        """
        ways = [
            sorted({scope for each in position.covering(self._of_server) for scope in each.scopes})
            for position in _positions(_Position(self._root))
            if position.registry is gateway and position.upstream == name
        ]
        return next(filter(caller.may, ways), ways[0])

    def named_scopes(self) -> set[str]:
        """Every scope that a pattern requires, even for a server that is down and lists nothing."""
        found = (each.requirements(self._of_server) for each in _positions(_Position(self._root)))
        return {scope for some in found for _, each in some for scope in each.scopes}

    def check_patterns(self, *, trusts_lists: bool = False) -> bool:
        """Raise if a pattern matches no tool.

        Returns False if the check is incomplete, because a server that is down may have a matching
        tool.
        """
        is_complete = True
        for each in self.unmatched_patterns():
            down = {} if trusts_lists else each.registry.prefixes_of_down_upstreams()
            if not each.pattern.startswith(tuple(s + p for s in each.starts for p in down)):
                raise ConfigurationError(each.problem)
            is_complete = False
        return is_complete

    def unmatched_patterns(self) -> Iterator[UnmatchedPattern]:
        for registry in self._root.family():
            yield from _unmatched(self._of_server(registry), registry, "")
            for mount in registry.children:
                prefix = mount.prefix and f"{mount.prefix}_"
                yield from _unmatched(_of_mount(mount), mount.child, prefix)

    def check_mounts(self) -> None:
        """If scopes are in use, refuse a mounted server that was given none, perhaps by mistake."""
        positions = list(filter(_needs_scopes, _positions(_Position(self._root))))
        unnamed = [each for each in positions if not each.covering(self._of_server)]
        if unnamed and (self.named_scopes() or any(map(_has_scoped_tools, self._root.family()))):
            raise ConfigurationError(_how_to_give_scopes(unnamed[0]))


def _own_entries(registry: Registry, kind: str) -> list[Entry]:
    return [entry for entry in list(registry.catalogs[kind].values()) if not entry.mounts]


def _has_scoped_tools(registry: Registry) -> bool:
    return any(tool.scopes for tool in _own_entries(registry, "tools"))


def _needs_scopes(position: _Position) -> bool:
    """Whether this server or upstream must be given scopes.

    The outermost server is exempt, and so is a server whose author has given it scopes.
    """
    registry = position.registry
    if position.upstream is not None:
        return bool(position.mounts or position.upstream_prefix)
    if not position.mounts:
        return False
    entries = [entry for kind in registry.catalogs for entry in _own_entries(registry, kind)]
    entries = [entry for entry in entries if not entry.is_relayed]
    is_only_a_frame = not entries and bool(registry.relay or registry.children)
    return not (is_only_a_frame or any(entry.scopes for entry in entries))


def _how_to_give_scopes(position: _Position) -> str:
    name, prefix = position.upstream or position.registry.name, position.prefix_at(0)
    ways = ['give scopes=["NAME"] to mount'] if position.mounts else []
    if prefix:
        ways.append(f'write "{prefix}*" = ["NAME"] under [scopes] in a rules file')
    return (
        f"Some tools here need scopes, but every caller could use '{name}'. To say who may, "
        f"{', or '.join(ways)}. An empty list lets every caller use it."
    )


def _unmatched(
    requirements: Sequence[Requirement], registry: Registry, prefix: str
) -> Iterator[UnmatchedPattern]:
    """A pattern that matches nothing is probably misspelt, and leaves a tool open."""
    if not requirements:
        return
    starts = prefix, ""
    tools = list(registry.catalogs["tools"].values())
    own_names = {name for tool in tools for name in tool.names_for_patterns(tool.key)}
    names = {start + name for start in starts for name in own_names}
    servers = {s + each.prefix_at(0) for s in starts for each in _positions(_Position(registry))}
    for each in requirements:
        if not (any(map(each.covers_server, servers)) or each.matches(names)):
            place = f"scopes in {each.place}"
            yield UnmatchedPattern(each.pattern, place, names, registry, starts)
