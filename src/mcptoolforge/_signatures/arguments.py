"""From the JSON that a caller sent to the keywords that a function takes."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from inspect import Parameter
from itertools import chain, islice
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, SchemaError, SchemaValidator, to_json

from mcptoolforge._protocol.content import is_from_other_framework
from mcptoolforge._protocol.exact_numbers import has_wrapped, unwrapped
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import input_name
from mcptoolforge._signatures import costs, problems
from mcptoolforge._signatures.callables import UnresolvedNameError, UnservableError
from mcptoolforge._signatures.decimals import bounded_decimal
from mcptoolforge._signatures.docstrings import joined_descriptions
from mcptoolforge._signatures.hints import classes_in, respelled
from mcptoolforge._signatures.known_types import TYPE_ERRORS
from mcptoolforge._signatures.parameters import Parameters, as_typed_dict, assembled, field_of
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge._signatures.repairs import (
    Place,
    has_secrets,
    mistyped,
    repaired,
    stray_booleans,
)
from mcptoolforge._signatures.schemas import exact_schema, portable


class Arguments:
    """One function's input: its schema, and the check that a call must pass."""

    # `schema` is what clients are shown. `_exact` describes what is really accepted.
    schema: JSON
    _exact: JSON
    # The names by which a validator, a dependency or a question can take an argument.
    names: frozenset[str]
    # The fields whose defaults a factory makes, by keyword.
    factories: Mapping[str, str] = {}
    repairs = True

    @cached_property
    def place(self) -> Place:
        return Place([self._exact], self._exact)

    @cached_property
    def _repeated_checks(self) -> costs.RepeatedChecks | None:
        return costs.RepeatedChecks.if_possible(self._exact)

    @cached_property
    def _has_keys_of_the_caller(self) -> bool:
        return costs.has_keys_of_the_caller(self._exact)

    def _is_heavy(self, sent: JSON, data: bytes) -> bool:
        """Whether a list of all that is wrong with `sent` could cost too much to make."""
        if self._repeated_checks is not None:
            repeated = self._repeated_checks.count(sent)
            if repeated > costs.MOST_REPEATED_CHECKS:
                raise InvalidArgumentsError([problems.TOO_DEEP])
            if repeated > costs.MOST_FULLY_CHECKED:
                return True
        if len(data) > costs.SHORT and self._has_keys_of_the_caller:
            return True
        return costs.has_many_values(data)

    @cached_property
    def has_secrets(self) -> bool:
        return has_secrets(self._exact)

    def parse(self, sent: JSON) -> JSON:
        """The function's keywords. `sent` is never changed, and shares nothing with them."""
        try:
            return self._validate(sent)
        except InvalidArgumentsError:
            if not self.repairs:
                raise
        return self._validate(self.repair(sent))

    def _validate(self, sent: JSON) -> JSON:
        raise NotImplementedError

    def repair(self, sent: JSON) -> JSON:
        mended: JSON = repaired(sent, self.place)
        return mended

    def by_name(self, keywords: JSON) -> JSON:
        return keywords

    def as_sent(self, keywords: JSON) -> Any:
        """The validated values, under the names that the caller knows."""
        return keywords


class TypedArguments(Arguments):
    """Arguments checked by pydantic, as one object of the given type."""

    # Prompts and URIs carry only strings, which are converted to whatever they can be.
    from_text = False

    def __init__(self, kind: Any, hidden: Iterable[str] = ()) -> None:
        self._adapter = TypeAdapter(kind)
        self._describe(exact_schema(self._adapter, "validation"), hidden, _other_names(kind))

    def _describe(
        self, exact: JSON, hidden: Iterable[str], other_names: Iterable[str] = ()
    ) -> None:
        self._exact = exact
        self.schema = portable(exact, is_input=True)
        if self.schema.get("type") != "object":
            raise UnservableError("its input must be an object, such as a pydantic model")
        self.schema.setdefault("properties", {})
        self._is_open = bool(self.schema.get("additionalProperties"))
        self._hidden = frozenset(hidden)
        self._known = self.schema["properties"].keys() | other_names
        self.names = frozenset(self._known)

    @cached_property
    def _validator(self) -> Any:
        return self._adapter.validator

    @cached_property
    def has_secrets(self) -> bool:
        """Whether any argument is a secret.

        The JSON Schema of `Secret[int]` is that of a plain `int`, so this also looks for pydantic's
        serializer of secrets.
        """
        return has_secrets(self._exact) or "_serialize_secret" in repr(self._adapter.core_schema)

    @cached_property
    def _has_number_choices(self) -> bool:
        return bool(re.search(_NUMBER_CHOICE, to_json(self._exact)))

    def _validate(self, sent: JSON) -> Any:
        found: list[Iterable[str]] = []
        if not sent.keys() <= self._known:
            extra = [name for name in sent if name not in self._known]
            if extra := [name for name in extra if not self._is_open or name in self._hidden]:
                found.append(problems.unexpected((name,), self._known) for name in extra)
        if self._has_number_choices:
            found += self._stray_booleans(sent)
        # Strict JSON mode takes date strings and refuses `true` for an integer.
        data = to_json(sent, inf_nan_mode="strings")
        if self._has_exact_numbers and has_wrapped(data):
            exact = unwrapped(sent, bounded_decimal)
            if type(exact) is dict and exact != sent:
                return self._validate_with_decimals(unwrapped(sent, float), exact)
        if self._has_exact_numbers and costs.may_hold_huge_exponent(data):
            self._refuse_huge_exponents(sent)
        is_heavy = self._is_heavy(sent, data)
        validator = self._frugal_validator if is_heavy else self._validator
        strict = True
        while True:
            try:
                value = validator.validate_json(data, strict=strict)
                break
            except ValidationError as failure:
                real = problems.real_errors(failure, strict)
            if strict and is_heavy and self._may_be_only_strictness(real, sent):
                real = []
            if not strict or (real and not self.from_text):
                found.insert(0, problems.from_pydantic(real, sent, self.place))
                if is_heavy:
                    found += [problems.of_wrong_type(sent, self.place), [problems.MAY_BE_MORE]]
                break
            # The strict check stopped early, and the lax check would accept `true` as 1.
            if is_heavy:
                found += self._stray_booleans(sent)
            strict = False
        if not found and b'Infinity"' in data and to_json(sent) != data:
            # 1e999 was encoded as "Infinity", which must not be accepted as a string.
            found.append(["a number is too large"])
        if found:
            raise InvalidArgumentsError(chain(*found))
        return value

    def _validate_with_decimals(self, rounded: JSON, exact: JSON) -> Any:
        """Validate twice: the rounded JSON strictly, and then the exact Python data.

        The strict check needs JSON, but only Python data can tell a `Decimal` from a string.
        """
        TypedArguments._validate(self, rounded)
        try:
            return self._validator.validate_python(exact, strict=False)
        except ValidationError as failure:
            errors = problems.real_errors(failure, False)
            raise InvalidArgumentsError(problems.from_pydantic(errors, exact, self.place)) from None

    def _stray_booleans(self, sent: JSON) -> list[Iterable[str]]:
        stray = list(islice(stray_booleans(sent, self.place), costs.MOST_FULLY_CHECKED))
        located = (problems.locate(path, sent, self.place) for path in stray)
        return [(problems.misfit(*spot, "") for spot in located)] if stray else []

    @cached_property
    def _has_exact_numbers(self) -> bool:
        return costs.has_exact_numbers(self._exact)

    def _refuse_huge_exponents(self, sent: JSON) -> None:
        for path in costs.huge_exponents(sent, self.place):
            reason = f"its exponent must be within ±{costs.LARGEST_EXPONENT}"
            problem = problems.misfit(*problems.locate(path, sent, self.place), reason)
            raise InvalidArgumentsError([problem])

    @cached_property
    def _frugal_validator(self) -> SchemaValidator:
        is_recursive = self._repeated_checks is not None
        return costs.frugal_validator(self._adapter.core_schema, joins_union_errors=is_recursive)

    def _may_be_only_strictness(self, errors: list[ErrorDetails], sent: JSON) -> bool:
        """Whether the lax check might accept what the strict one refused.

        A union's joined error does not give its cause, so this checks whether every JSON type is
        right.
        """
        if any(error["type"] != costs.FITS_NO_MEMBER for error in errors):
            return False
        return next(mistyped(sent, self.place), None) is None


_NUMBER_CHOICE = rb'"const":[01]\b|"enum":\[(?:[^\]]*,)?[01]\b'


def _other_names(kind: Any) -> set[str]:
    """Names that a model accepts for its fields, beside those in its schema."""
    config = getattr(kind, "model_config", {})
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    names = set()
    for name, field in getattr(kind, "__pydantic_fields__", {}).items():
        choices = getattr(field.validation_alias, "choices", [])
        names |= {choice for choice in choices if isinstance(choice, str)}
        if by_name:
            names.add(name)
    return names


class ParameterArguments(TypedArguments):
    """Each parameter of the function is an argument."""

    def __init__(
        self, parameters: Parameters, descriptions: Mapping[str, str], hidden: Iterable[str] = ()
    ) -> None:
        _refuse_foreign_context(parameters)
        self._parameters = parameters
        fields = self._describe_from_known_types(hidden)
        if fields is None:
            fields = self._describe_as_a_whole(hidden)
        self._sent_names: dict[str, str] = {}
        factories: dict[str, str] = {}
        for name, field in fields.items():
            sent_name = self._sent_names[name] = input_name(name, field)
            if makes_defaults(field.default_factory):
                factories[name] = sent_name
            properties = self.schema["properties"]
            if name in descriptions and sent_name in properties:
                text = descriptions[name]
                text = joined_descriptions(properties[sent_name].get("description"), text)
                properties[sent_name] = {**properties[sent_name], "description": text}
        self.factories = factories
        self.names = self.names - set(self._sent_names.values()) | self._sent_names.keys()

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:  # type: ignore[override]
        """Built on first use, since most functions need no adapter until they are called."""
        return TypeAdapter(as_typed_dict(self._parameters))

    def _describe_from_known_types(self, hidden: Iterable[str]) -> dict[str, FieldInfo] | None:
        found = assembled(self._parameters)
        if found is None:
            return None
        self._describe(found.exact, hidden)
        # If clients will see `$defs`, pydantic must generate the schema, since it chooses their
        # names from all the parameters together.
        return None if "$defs" in self.schema else found.fields

    def _describe_as_a_whole(self, hidden: Iterable[str]) -> dict[str, FieldInfo]:
        try:
            self._describe(exact_schema(self._adapter, "validation"), hidden)
        except TYPE_ERRORS:
            for name, parameter in self._parameters.items():
                require_json_form(as_typed_dict({name: parameter}), f"parameter '{name}'")
            raise
        return {
            name: field_of(parameter)
            for name, parameter in self._parameters.items()
            if parameter.kind is not Parameter.VAR_KEYWORD
        }

    def as_sent(self, keywords: JSON) -> JSON:
        return {self._sent_names.get(name, name): value for name, value in keywords.items()}


def _refuse_foreign_context(parameters: Parameters) -> None:
    """Refuse the SDK's `Context`, which is a pydantic model and would be served as an argument."""
    for name, parameter in parameters.items():
        bases = [base for kind in classes_in(parameter.annotation) for base in kind.__mro__]
        if any(base.__name__ == "Context" and is_from_other_framework(base) for base in bases):
            raise UnservableError(
                f"parameter '{name}' is the Context of another framework; "
                "import Context from mcptoolforge, or from mcptoolforge.compat"
            )


def makes_defaults(factory: Any) -> bool:
    """Whether a default factory may give another value next time."""
    return factory not in (None, list, dict, set, frozenset, tuple)


def require_json_form(kind: Any, place: str, *, is_input: bool = True) -> None:
    try:
        exact_schema(TypeAdapter(kind), "validation" if is_input else "serialization")
    except TYPE_ERRORS as error:
        if isinstance(error, SchemaError):
            reason = str(error).splitlines()[-1].strip().removeprefix("error: ")
            hint = "; pass the pattern through re.compile" if "regex" in str(error) else ""
            raise UnservableError(f"{place} has a constraint that fails: {reason}{hint}") from None
        reason = re.split(r"\. |\.$|\n|; ", str(error))[0]
        if "not fully defined" in reason:
            raise UnresolvedNameError(f"{place} has a type that is not fully defined") from None
        if "typing_extensions.TypedDict" not in reason:
            reason += "; use a pydantic model, a dataclass or plain types"
            reason += ", or supply it with Depends or functools.partial" if is_input else ""
        raise UnservableError(f"{place} has no JSON form: {reason}") from None


class ModelArguments(TypedArguments):
    """The fields of a model are the arguments, and the function receives one instance."""

    def __init__(self, model: type, parameters: Parameters) -> None:
        takers = [name for name, each in parameters.items() if each.annotation is model]
        takers = takers or [n for n, each in parameters.items() if each.default is Parameter.empty]
        takers = takers or list(parameters)[:1]
        needed = {name for name, each in parameters.items() if each.default is Parameter.empty}
        if len(takers) != 1 or needed - set(takers):
            raise UnservableError(
                f"with input_schema={model.__name__} the function receives one instance; "
                f"give it exactly one parameter for that, not {len(parameters)}"
            )
        try:
            super().__init__(respelled(model))
        except TYPE_ERRORS:
            require_json_form(respelled(model), "input_schema")
            raise
        [self._taker] = takers
        self.names = frozenset({self._taker, *get_type_hints(model)})

    def _validate(self, sent: JSON) -> JSON:
        return {self._taker: super()._validate(sent)}

    def by_name(self, keywords: JSON) -> JSON:
        instance = keywords[self._taker]
        if isinstance(instance, dict):
            return instance | keywords
        slots = {name: getattr(instance, name) for name in self.names if hasattr(instance, name)}
        return getattr(instance, "__dict__", slots) | keywords

    def as_sent(self, keywords: JSON) -> Any:
        return keywords[self._taker]
