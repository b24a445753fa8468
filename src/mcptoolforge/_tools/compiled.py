"""What is derived from a tool's Python function: its schemas, validator and question."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from mcptoolforge._calls.functions import Function
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.arguments import Arguments, ModelArguments
from mcptoolforge._signatures.callables import (
    UnservableError,
)
from mcptoolforge._signatures.json_arguments import SchemaArguments
from mcptoolforge._signatures.results import Results
from mcptoolforge._tools.headers import HeaderParameter, header_parameters
from mcptoolforge._tools.options import WriteOptions, plain_json

if TYPE_CHECKING:
    from mcptoolforge._rules.bound import BoundRule

# The parameter by which `reconcile` takes the write's idempotency key.
KEY = "idempotency_key"


class Compiled:
    """The parts of a tool that depend on its annotations."""

    def __init__(
        self,
        fn: Callable[..., Any],
        options: WriteOptions,
        results: Callable[[Any], Results] = Results,
    ) -> None:
        self.function = function = Function(fn)
        self.arguments = _arguments(function, options.get("input_schema"))
        names = self.arguments.names
        function.require_body(names)
        self.results = results(_declared_output(function, options))
        self.headers: list[HeaderParameter] = header_parameters(self.arguments.schema)
        validate, confirm = options.get("validate"), options.get("confirm")
        self.validator = None if validate is None else Function(validate)
        self.asker = Function(confirm) if callable(confirm) else None
        helpers = [helper for helper in (self.validator, self.asker) if helper]
        self.rules: list[BoundRule] = []
        conditions: list[Function] = []
        if options.get("rules") is not None:
            from mcptoolforge._rules import bound
            from mcptoolforge._rules.conditions import ALL_PATHS, CALLER

            self.rules = bound.from_code(options["rules"], names)
            conditions = bound.functions_of(self.rules)
            for condition in conditions:
                condition.require_inputs_among(names | {ALL_PATHS, CALLER})
        reconcile = options.get("reconcile")
        self.reconcile = None if reconcile is None else Function(reconcile)
        if self.reconcile:
            self.reconcile.require_inputs_among(names | {KEY})
        for helper in helpers:
            helper.require_inputs_among(names)
        if isinstance(confirm, str):
            from mcptoolforge._writes.wording import authored

            authored.check_template(confirm, names)
        self.template = confirm if isinstance(confirm, str) else None
        self.in_thread = options.get("run_in_thread", True) and not function.is_async
        self.functions = [
            each for root in (function, *helpers, *conditions) for each in root.tree()
        ]
        self.may_await = any(each.may_await for each in self.functions)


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
    written = plain_json(schema, what)
    properties = written.get("properties")
    # Protocol revisions with a handshake forbid `true` or `false` as a property's schema. A client
    # that meets one refuses the whole list of tools.
    if isinstance(properties, dict) and any(type(each) is bool for each in properties.values()):
        raise UnservableError(
            f'a property of {what} is true or false; write {{}} or {{"not": {{}}}}'
        )
    return written
