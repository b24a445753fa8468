"""A registered tool: `ToolSpec` for the package, and `Tool`, the view of it that users get."""

import contextlib
import copy
import re
import weakref
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from inspect import Parameter
from types import MappingProxyType
from typing import Any, Self

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._catalog.registry import CatalogKind, Entry, Mount, Registry, checked_description
from mcptoolforge._protocol.apps import mounted_page_uri
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.settings import Settings
from mcptoolforge._signatures.callables import (
    UnresolvedNameError,
    UnservableError,
    innermost,
    name_of,
)
from mcptoolforge._tools.compiled import Compiled
from mcptoolforge._tools.function_target import FunctionSource
from mcptoolforge._tools.options import Category, Declaration, WriteOptions
from mcptoolforge._tools.short_names import fitting_name
from mcptoolforge._tools.sources import Imported, Source, UpstreamFacts

# The key in `_meta` of a tool that is listed under a shorter name.
FULL_NAME = "mcptoolforge/name"

_guarded_functions: weakref.WeakSet[Any] = weakref.WeakSet()


def is_guarded(fn: Callable[..., Any]) -> bool:
    """Whether any server has this function as a write, as outbound or under rules.

    It is recognized however it is wrapped.
    """
    return innermost(fn) in _guarded_functions


class ToolSpec(Entry):
    """A tool under the name by which one server offers it."""

    noun = "Tool"
    already_registered = errors.ToolAlreadyRegisteredError
    upstream: UpstreamFacts | None = None
    # Set only for a personal tool. Returns the caller's version of the tool, and may first ask the
    # caller a question.
    version_for: "Callable[[Call, ToolSpec], Awaitable[ToolSpec]]"
    # Set only for a caller's version of a personal tool. It holds a token for the personal tool's
    # current wiring, and the `ServedTool` that was built for that wiring.
    served_as: tuple[object, Any] | None = None

    def __init__(
        self,
        owner: Registry,
        name: str,
        declared: Declaration,
        source: Source,
        *,
        imported: Imported | None = None,
    ) -> None:
        self.key = name
        self.within = (owner,)
        self.declared = declared
        self.scopes = declared.scopes
        self.source = source
        # What a client that shows apps finds under `_meta.ui`.
        self.ui = present(visibility=declared.visibility)
        self.is_app_only = self.needs_apps = declared.visibility == ["app"]
        self.imported = imported

    @property
    def name(self) -> str:
        return self.key

    @property
    def listed_name(self) -> str:
        """The name that hosts see. The audit trail, middleware and rules use `name`."""
        return fitting_name(self.key, self.within[0].name) if self.imported else self.key

    @property
    def takes_plain_json(self) -> bool:
        """Whether its arguments go on to another server, with no Python types in between."""
        return self.upstream is not None or self.imported is not None

    @cached_property
    def public(self) -> "Tool":
        tool = Tool.__new__(Tool)
        tool._spec = self
        return tool

    def names_for_patterns(self, key: str) -> set[str]:
        if self.upstream is None:
            # Patterns in a mounted server's files match the tool's name in that server, which has
            # no prefix.
            return {key, self.listed_name} if key == self.name else {key}
        prefix = key.removesuffix(self.keys[-1])
        return {key, prefix + self.upstream.unshortened_name, self.upstream.own_name}

    def mounted(self, mount: Mount) -> Self:
        mounted, prefix = super().mounted(mount), mount.prefix
        vars(mounted).pop("public", None)
        if "resourceUri" in self.ui:
            mounted.ui = self.ui | {"resourceUri": mounted_page_uri(self.ui["resourceUri"], prefix)}
        return mounted

    def passes(self, settings: Settings) -> bool:
        if settings.read_only and self.declared.category != "read":
            return False
        names = settings.tools
        if names is not None and self.key not in names and self.listed_name not in names:
            return False
        return settings.tags is None or any(tag in settings.tags for tag in self.declared.tags)

    def listed(self) -> JSON:
        item, name = self.described(), self.listed_name
        if name == self.key:
            return item
        return item | {"name": name, "_meta": item.get("_meta", {}) | {FULL_NAME: self.key}}

    def described(self) -> JSON:
        """The tool as it is listed, but under its own name."""
        declared = self.declared
        return present(
            name=self.key,
            title=declared.title,
            description=declared.description,
            inputSchema=self.source.input_schema,
            outputSchema=self.source.output_schema,
            annotations=declared.hints or None,
            icons=declared.icons,
            _meta=declared.metadata | present(tags=list(declared.tags) or None) or None,
        )

    def listed_with_apps(self) -> JSON:
        return self.with_ui(self.listed())

    def with_ui(self, item: JSON) -> JSON:
        if not self.ui:
            return item
        return item | {"_meta": item.get("_meta", {}) | {"ui": self.ui}}

    @property
    def varies_with_apps(self) -> bool:
        return bool(self.ui)


TOOLS = CatalogKind[ToolSpec]("tools")


def find_spec(catalog: Mapping[str, ToolSpec], name: str) -> ToolSpec | None:
    """The tool that has this name, or is listed under it."""
    if name in catalog:
        return catalog[name]
    return next((each for each in list(catalog.values()) if each.listed_name == name), None)


def function_spec(
    owner: Registry,
    fn: Callable[..., Any],
    name: str | None,
    category: Category,
    options: WriteOptions,
) -> ToolSpec:
    name = name_of(fn) if name is None else name
    options = {"run_in_thread": owner.run_in_thread, **options}
    try:
        pattern = owner.conventions.tool_name
        if not (isinstance(name, str) and re.fullmatch(pattern, name)):
            raise UnservableError(f"its name must match ^{pattern}$; give it one with name=")
        has_own_schema = options.get("input_schema") is not None
        description = checked_description(options.get("description"), fn, has_own_schema)
        declared = Declaration(category, options, description)
        _check_category(name, declared, options)
        source = FunctionSource(
            fn, options, lambda error: _refusal(name, error), owner.conventions.results
        )
        source.compile()
    except UnresolvedNameError:
        pass  # The name may be defined further down the module. Start-up tries again.
    except UnservableError as error:
        raise _refusal(name, error) from None
    if category == "write" or declared.has_rules or "outbound" in declared.labels:
        with contextlib.suppress(TypeError):  # Some callable objects cannot be in a weak set.
            _guarded_functions.add(innermost(fn))
    return ToolSpec(owner, name, declared, source)


def _refusal(
    name: str, reason: object, kind: type[Exception] = errors.ToolRegistrationError
) -> Exception:
    ending = "" if str(reason).endswith("?") else "."
    return kind(f"Tool '{name}' cannot be registered: {reason}{ending}")


def _check_category(name: str, declared: Declaration, options: WriteOptions) -> None:
    category, hints = declared.category, declared.hints
    if category and hints.get("readOnlyHint", False) != (category == "read"):
        reason = f"a {category} needs readOnlyHint={category == 'read'} in its annotations"
        raise _refusal(name, reason, errors.ReadOnlyHintMismatchError)
    if category == "read" and hints.get("destructiveHint"):
        reason = "a read cannot be destructive; use server.write"
        raise _refusal(name, reason, errors.DestructiveReadError)
    kinds = {"confirm": errors.ConfirmOnReadError, "gate_id": errors.GateIdOnReadError}
    for option, kind in kinds.items():
        if category != "write" and options.get(option) is not None:
            reason = f"only a write takes {option}; use server.write, or leave it out"
            raise _refusal(name, reason, kind if category else errors.ToolRegistrationError)


class Tool:
    """A registered tool. It is read-only."""

    def __init__(
        self,
        owner: Registry,
        fn: Callable[..., Any],
        name: str | None,
        category: Category,
        options: WriteOptions,
    ) -> None:
        self._spec = function_spec(owner, fn, name, category, options)

    @property
    def fn(self) -> Callable[..., Any]:
        """The function that the tool runs. Raises `ConfigurationError` if it has none."""
        return _function_of(self._spec).fn

    @property
    def name(self) -> str:
        """The name by which clients call it."""
        return self._spec.name

    @property
    def title(self) -> str | None:
        """The name to show to people, if it has one."""
        return self._spec.declared.title

    @property
    def description(self) -> str:
        """What the model is told about it."""
        return self._spec.declared.description

    @property
    def category(self) -> Category:
        """Whether it is a "read" or a "write". A plain tool has None."""
        return self._spec.declared.category

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """The function's parameters that a caller fills, with their types resolved."""
        return MappingProxyType(compiled_of(self).function.inputs)

    @property
    def return_type(self) -> Any:
        """The function's return annotation, resolved."""
        return compiled_of(self).function.signature.return_type

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags by which a server can choose its tools."""
        return self._spec.declared.tags

    @property
    def scopes(self) -> tuple[str, ...]:
        """The scopes that a caller needs, all of them. A rules file may add more."""
        from mcptoolforge._catalog.access import scopes_without_files

        return scopes_without_files(self._spec)

    @property
    def annotations(self) -> JSON:
        """A copy of its hints for hosts, such as `readOnlyHint`."""
        return dict(self._spec.declared.hints)

    @property
    def metadata(self) -> JSON:
        """A copy of the `metadata` that it was declared with."""
        return copy.deepcopy(self._spec.declared.metadata)

    @property
    def input_schema(self) -> JSON:
        """A copy of the JSON Schema of its arguments."""
        return copy.deepcopy(self._spec.source.input_schema)

    @property
    def output_schema(self) -> JSON | None:
        """A copy of the JSON Schema of its structured result, if it has one."""
        return copy.deepcopy(self._spec.source.output_schema)

    def __repr__(self) -> str:
        return f"<Tool {self.name!r}>"


def spec_of(tool: Tool) -> ToolSpec:
    return tool._spec


def compiled_of(tool: Tool) -> Compiled:
    return _function_of(tool._spec).compiled


def _function_of(spec: ToolSpec) -> FunctionSource:
    if not isinstance(spec.source, FunctionSource):
        raise errors.ConfigurationError(f"Tool '{spec.name}' is not made of a Python function.")
    return spec.source
