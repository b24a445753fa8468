"""The options that a tool is declared with, checked."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from mcptoolforge import errors
from mcptoolforge._catalog.registry import (
    checked_icons,
    checked_meta_keys,
    checked_scopes,
    checked_text,
)
from mcptoolforge._protocol.content import wire_form
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.settings import Settings, is_string_list
from mcptoolforge._signatures.callables import (
    UnservableError,
)
from mcptoolforge._signatures.problems import suggestion

if TYPE_CHECKING:
    from mcptoolforge._rules.kinds import Rule

Category = Literal["read", "write"] | None

LIMITS = ("timeout", "max_concurrency", "rate_limit")
_CORE_FIELDS = {"name", "description", "tags", "fn", "parameters", "return_type", "input_schema"}
_HINTS = ("readOnlyHint", "idempotentHint", "destructiveHint", "openWorldHint", "title")
_DEFAULT_HINTS = {
    "read": {"readOnlyHint": True, "idempotentHint": True, "destructiveHint": False},
    "write": {"readOnlyHint": False, "idempotentHint": False, "destructiveHint": True},
}


class DeclaredApp(Protocol):
    """A `mcptoolforge.apps.App`."""

    @property
    def name(self) -> str: ...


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
    rules: "Sequence[Rule] | None"
    audit: bool
    untrusted: bool
    trusted: bool
    outbound: bool
    app: DeclaredApp | None
    visibility: Collection[Literal["model", "app"]] | None
    # FastMCP and the official SDK use these names for `metadata` and `output_schema=False`.
    meta: Mapping[str, Any] | None
    structured_output: bool | None


class WriteOptions(ToolOptions, total=False):
    confirm: bool | str | Callable[..., Any] | None
    gate_id: str | None
    reconcile: Callable[..., Any] | None


class Declaration:
    """A tool's checked options. All servers that mount the tool share one declaration."""

    def __init__(self, category: Category, options: WriteOptions, description: str) -> None:
        for name in options.keys() - WriteOptions.__annotations__.keys():
            hint = suggestion(name, WriteOptions.__annotations__)
            raise UnservableError(f"there is no option '{name}'{hint}")
        self.category = category
        self.title = checked_text(options.get("title"), "title")
        self.description = description
        self.tags = _checked_tags(options.get("tags"))
        self.metadata = _checked_metadata(options.get("metadata", options.get("meta")))
        self.icons = checked_icons(options.get("icons"))
        self.hints = _checked_hints(options.get("annotations"), category)
        self.scopes = checked_scopes(options.get("scopes"))
        self.visibility = _checked_visibility(options.get("visibility"))
        confirm = options.get("confirm")
        self.gate_id = checked_text(options.get("gate_id"), "gate_id") or "confirm"
        self.is_gated = category == "write" and confirm is not False
        if not (callable(confirm) or isinstance(confirm, bool)):
            checked_text(confirm, "confirm")
        self.has_rules = options.get("rules") not in (None, [], ())
        self.has_reconcile = options.get("reconcile") is not None
        if self.has_reconcile and category != "write":
            raise UnservableError("only a write takes reconcile; use server.write")
        self.is_audited = options.get("audit", category == "write")
        if type(self.is_audited) is not bool or (category == "write" and not self.is_audited):
            raise UnservableError("audit is True or False, and a write is always audited")
        self.labels = _checked_labels(options)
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


def plain_json(value: Mapping[str, Any], what: str) -> JSON:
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


def _checked_labels(options: Mapping[str, Any]) -> frozenset[str]:
    given = {name: options.get(name, False) for name in ("untrusted", "trusted", "outbound")}
    for name, value in given.items():
        if type(value) is not bool:
            raise UnservableError(f"{name} is True or False, not {value!r}")
    if given["untrusted"] and given["trusted"]:
        raise UnservableError("its result cannot be both trusted and untrusted; keep one")
    return frozenset(name for name, value in given.items() if value)


def _checked_visibility(visibility: Any) -> list[str] | None:
    if visibility is None:
        return None
    if not (visibility and is_string_list(visibility) and set(visibility) <= {"model", "app"}):
        raise UnservableError('visibility must be ["app"], ["model"] or ["model", "app"]')
    return [each for each in ("model", "app") if each in visibility]


def _checked_metadata(metadata: Any) -> JSON:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
        raise UnservableError("metadata must be a dict with strings for keys")
    for key in sorted(_CORE_FIELDS & metadata.keys()):
        raise UnservableError(f"metadata may not use '{key}', a core field's name; rename the key")
    return checked_meta_keys(plain_json(metadata, "metadata"))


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
