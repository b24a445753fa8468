"""A function, declared as a tool: its options checked, and its signature compiled."""

import copy
import json
import re
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from types import MappingProxyType
from typing import Any, Literal, TypedDict

from mcptoolforge import errors
from mcptoolforge._calls.functions import Function
from mcptoolforge._calls.settings import Settings, is_string_list
from mcptoolforge._catalog.registry import (
    NAME,
    Entry,
    Registry,
    checked_description,
    checked_icons,
    checked_meta_keys,
    checked_scopes,
    checked_text,
)
from mcptoolforge._protocol.content import wire_form
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._signatures.arguments import Arguments, ModelArguments, SchemaArguments
from mcptoolforge._signatures.callables import (
    UnresolvedNameError,
    UnservableError,
    innermost,
    name_of,
)
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._signatures.results import Results
from mcptoolforge._tools.headers import HeaderParameter, header_parameters
from mcptoolforge._writes import wording

Category = Literal["read", "write"] | None

LIMITS = ("timeout", "max_concurrency", "rate_limit")
_CORE_FIELDS = {"name", "description", "tags", "fn", "parameters", "return_type", "input_schema"}
_HINTS = ("readOnlyHint", "idempotentHint", "destructiveHint", "openWorldHint", "title")
_DEFAULT_HINTS = {
    "read": {"readOnlyHint": True, "idempotentHint": True, "destructiveHint": False},
    "write": {"readOnlyHint": False, "idempotentHint": False, "destructiveHint": True},
}

_confirmed_writes: weakref.WeakSet[Any] = weakref.WeakSet()


def is_confirmed_write(fn: Callable[..., Any]) -> bool:
    """Whether any server puts a gate before this function, however it is wrapped."""
    return innermost(fn) in _confirmed_writes


class ToolOptions(TypedDict, total=False):
    title: str | None
    description: str | None
    tags: Collection[str] | None
    metadata: Mapping[str, Any] | None
    annotations: Any
    icons: Sequence[Any] | None
    input_schema: type | Mapping[str, Any] | None
    output_schema: Any
    scopes: Collection[str] | None
    validate: Callable[..., Any] | None
    task: bool | Literal["optional", "required"]
    timeout: float | None
    max_concurrency: int | None
    rate_limit: str | None
    run_in_thread: bool
    # As FastMCP and the official SDK spell `metadata` and `output_schema=False`.
    meta: Mapping[str, Any] | None
    structured_output: bool | None


class WriteOptions(ToolOptions, total=False):
    confirm: bool | str | Callable[..., Any] | None
    gate_id: str | None


class Compiled:
    """The parts of a tool that depend on its annotations."""

    def __init__(self, fn: Callable[..., Any], options: WriteOptions) -> None:
        self.function = function = Function(fn)
        self.arguments = _arguments(function, options.get("input_schema"))
        names = self.arguments.names
        function.require_body(names)
        self.results = Results(_declared_output(function, options))
        self.headers: list[HeaderParameter] = header_parameters(self.arguments.schema)
        validate, confirm = options.get("validate"), options.get("confirm")
        self.validator = None if validate is None else Function(validate)
        self.asker = Function(confirm) if callable(confirm) else None
        helpers = [helper for helper in (self.validator, self.asker) if helper]
        for helper in helpers:
            helper.require_inputs_among(names)
        if isinstance(confirm, str):
            wording.check_template(confirm, names)
        self.functions = [each for root in (function, *helpers) for each in root.tree()]


class Declaration:
    """A tool's options. Each server that mounts the tool shares this."""

    def __init__(self, fn: Callable[..., Any], category: Category, options: WriteOptions) -> None:
        for name in options.keys() - WriteOptions.__annotations__.keys():
            hint = suggestion(name, WriteOptions.__annotations__)
            raise UnservableError(f"there is no option '{name}'{hint}")
        self.fn = fn
        self.category = category
        self.options = options
        self.title = checked_text(options.get("title"), "title")
        self.description = checked_description(options.get("description"), fn)
        self.tags = _checked_tags(options.get("tags"))
        self.metadata = _checked_metadata(options.get("metadata", options.get("meta")))
        self.icons = checked_icons(options.get("icons"))
        self.hints = _checked_hints(options.get("annotations"), category)
        self.confirm = options.get("confirm")
        self.gate_id = checked_text(options.get("gate_id"), "gate_id") or "confirm"
        self.is_gated = category == "write" and self.confirm is not False
        if not (callable(self.confirm) or isinstance(self.confirm, bool)):
            checked_text(self.confirm, "confirm")
        task = options.get("task")
        if task not in (None, False, True, "optional", "required"):
            raise UnservableError(f"task is True or 'required', not {task!r}")
        self.task = "optional" if task is True else task or None
        self.limits = present(**{name: options.get(name) for name in LIMITS})
        if self.limits:
            try:
                Settings().changed(self.limits)
            except errors.ConfigurationError as error:
                raise UnservableError(str(error).removesuffix(".")) from None

    @cached_property
    def compiled(self) -> Compiled:
        return Compiled(self.fn, self.options)


class Tool(Entry):
    """A registered tool. It is read-only."""

    _already_registered = errors.ToolAlreadyRegisteredError

    def __init__(
        self,
        owner: Registry,
        fn: Callable[..., Any],
        name: str | None,
        category: Category,
        options: WriteOptions,
    ) -> None:
        self._key = name_of(fn) if name is None else name
        self._within = (owner,)
        try:
            if not (isinstance(self._key, str) and re.fullmatch(NAME, self._key)):
                raise UnservableError(f"its name must match ^{NAME}$; give it one with name=")
            self._declared = Declaration(fn, category, options)
            self._scopes = checked_scopes(options.get("scopes"))
            self._check_category(options)
            _ = self._declared.compiled
        except UnresolvedNameError:
            pass  # The name may be defined further down the module. Start-up tries again.
        except UnservableError as error:
            raise self._refusal(error) from None
        if self._declared.is_gated:
            _confirmed_writes.add(innermost(fn))

    def _refusal(
        self, reason: object, kind: type[Exception] = errors.ToolRegistrationError
    ) -> Exception:
        ending = "" if str(reason).endswith("?") else "."
        return kind(f"Tool '{self._key}' cannot be registered: {reason}{ending}")

    def _check_category(self, options: WriteOptions) -> None:
        category, hints = self.category, self._declared.hints
        if category and hints.get("readOnlyHint", False) != (category == "read"):
            reason = f"a {category} needs readOnlyHint={category == 'read'} in its annotations"
            raise self._refusal(reason, errors.ReadOnlyHintMismatchError)
        if category == "read" and hints.get("destructiveHint"):
            reason = "a read cannot be destructive; use server.write"
            raise self._refusal(reason, errors.DestructiveReadError)
        kinds = {"confirm": errors.ConfirmOnReadError, "gate_id": errors.GateIdOnReadError}
        for option, kind in kinds.items():
            if category != "write" and options.get(option) is not None:
                reason = f"only a write takes {option}; use server.write, or leave it out"
                raise self._refusal(reason, kind if category else errors.ToolRegistrationError)

    @property
    def _compiled(self) -> Compiled:
        try:
            return self._declared.compiled
        except UnservableError as error:
            raise self._refusal(error) from None

    @property
    def fn(self) -> Callable[..., Any]:
        return self._declared.fn

    @property
    def name(self) -> str:
        return self._key

    @property
    def title(self) -> str | None:
        return self._declared.title

    @property
    def description(self) -> str:
        return self._declared.description

    @property
    def category(self) -> Category:
        return self._declared.category

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """The function's parameters that a caller fills, with their types resolved."""
        return MappingProxyType(self._compiled.function.inputs)

    @property
    def return_type(self) -> Any:
        return self._compiled.function.signature.return_type

    @property
    def tags(self) -> tuple[str, ...]:
        return self._declared.tags

    @property
    def scopes(self) -> tuple[str, ...]:
        return self._scopes

    @property
    def annotations(self) -> JSON:
        return dict(self._declared.hints)

    @property
    def metadata(self) -> JSON:
        return copy.deepcopy(self._declared.metadata)

    @property
    def input_schema(self) -> JSON:
        return copy.deepcopy(self._compiled.arguments.schema)

    @property
    def output_schema(self) -> JSON | None:
        return copy.deepcopy(self._compiled.results.schema)

    def __repr__(self) -> str:
        return f"<Tool {self._key!r}>"

    @property
    def _in_thread(self) -> bool:
        wanted = self._declared.options.get("run_in_thread", True)
        return wanted and not self._compiled.function.is_async

    def _redact(self, sent: JSON) -> JSON:
        return self._compiled.arguments.redact(sent)

    def _passes(self, settings: Settings) -> bool:
        return (
            (not settings.read_only or self.category == "read")
            and (settings.tools is None or self._key in settings.tools)
            and (settings.tags is None or any(tag in settings.tags for tag in self.tags))
        )

    def _wire(self) -> JSON:
        declared, compiled = self._declared, self._compiled
        return present(
            name=self._key,
            title=declared.title,
            description=declared.description,
            inputSchema=compiled.arguments.schema,
            outputSchema=compiled.results.schema,
            annotations=declared.hints or None,
            icons=declared.icons,
            _meta=declared.metadata | present(tags=list(declared.tags) or None) or None,
        )


def _arguments(function: Function, schema: Any) -> Arguments:
    if schema is None:
        return function.own_arguments()
    if isinstance(schema, Mapping):
        written = _written_schema(schema, "input_schema")
        return SchemaArguments(written, function.inputs, function.hidden)
    if not isinstance(schema, type):
        raise UnservableError("input_schema must be a pydantic model, or a JSON Schema as a dict")
    return ModelArguments(schema, function.inputs)


def _declared_output(function: Function, options: WriteOptions) -> Any:
    schema = options.get("output_schema")
    if isinstance(schema, Mapping):
        return _written_schema(schema, "output_schema")
    if schema is False or options.get("structured_output") is False:
        return Any
    return function.signature.return_type if schema is None else schema


def _written_schema(schema: Mapping[str, Any], what: str) -> JSON:
    written = _plain_json(schema, what)
    properties = written.get("properties")
    # The handshake revisions forbid these, and a client then refuses the whole listing.
    if isinstance(properties, dict) and any(type(each) is bool for each in properties.values()):
        raise UnservableError(
            f'a property of {what} is true or false; write {{}} or {{"not": {{}}}}'
        )
    return written


def _plain_json(value: Mapping[str, Any], what: str) -> JSON:
    try:
        copied: JSON = json.loads(json.dumps(dict(value), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise UnservableError(f"{what} must be JSON-serializable ({error})") from None
    return copied


def _checked_tags(tags: Any) -> tuple[str, ...]:
    if tags is not None and not is_string_list(tags):
        raise UnservableError("tags must be a list of non-empty strings")
    ordered: Iterable[str] = sorted(tags) if isinstance(tags, set | frozenset) else tags or ()
    return tuple(dict.fromkeys(ordered))


def _checked_metadata(metadata: Any) -> JSON:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
        raise UnservableError("metadata must be a dict with strings for keys")
    for key in sorted(_CORE_FIELDS & metadata.keys()):
        raise UnservableError(f"metadata may not use '{key}', a core field's name; rename the key")
    return checked_meta_keys(_plain_json(metadata, "metadata"))


def _checked_hints(annotations: Any, category: Category) -> JSON:
    if annotations is None:
        return dict(_DEFAULT_HINTS.get(category or "", {}))
    given = wire_form(annotations)
    if not isinstance(given, dict):
        raise UnservableError("annotations must be a dict, such as {'readOnlyHint': True}")
    hints = {}
    for name, value in present(**given).items():
        name = re.sub("_(.)", lambda match: match[1].upper(), name)
        if name not in _HINTS:
            raise UnservableError(f"there is no annotation '{name}'{suggestion(name, _HINTS)}")
        if not isinstance(value, str if name == "title" else bool):
            raise UnservableError(f"the annotation '{name}' cannot be {value!r}")
        hints[name] = value
    return hints
