"""Questions for the client: forms, URLs, sampling and roots."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from inspect import Parameter
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel
from pydantic_core import from_json
from typing_extensions import is_typeddict

from mcptoolforge._protocol.client import Abilities
from mcptoolforge._protocol.content import Message, from_block, to_block, to_messages
from mcptoolforge._protocol.exact_numbers import unwrapped
from mcptoolforge._protocol.jsonrpc import JSON, encode, present
from mcptoolforge._protocol.outcomes import older_messages
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._questions.journal import Journal, digest
from mcptoolforge._signatures.arguments import Arguments, ParameterArguments, TypedArguments
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.json_arguments import SchemaArguments
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge.errors import ConfigurationError, ElicitationFailedError, MissingCapabilityError

T = TypeVar("T")

ELICIT = "elicitation/create"
# The name of the checkbox that asks to see the whole text of a long confirmation. Ticking it is not
# a yes.
SHOW_WHOLE = "show_whole"
_MOST_BLANKS = 3
_SAMPLED = ("text", "image", "audio")
_ANY_KEYWORDS = {"kwargs": Parameter("kwargs", Parameter.VAR_KEYWORD)}

# Some hosts accept a form that has no fields by themselves, and show it to nobody. So a question
# that wants only a yes or a no always has one optional field.
LONGEST_NOTE = 1000
CONFIRMATION_FORM: JSON = {
    "type": "object",
    "properties": {
        "note": {
            "type": "string",
            "title": "Note",
            "description": "Optional. It is kept in the audit trail.",
        }
    },
}
_YES_OR_NO_FORM = {
    "type": "object",
    "properties": {"note": {"type": "string", "title": "Note", "description": "Optional."}},
}


def wants_only_yes_or_no(requested_schema: JSON) -> bool:
    """Whether the form only asks for a yes or a no.

    A confirmation counts even if it offers a grant, since the grant is off unless it is ticked.
    """
    note = requested_schema.get("properties", {}).get("note")
    is_confirmation = note == CONFIRMATION_FORM["properties"]["note"]
    return is_confirmation or requested_schema == _YES_OR_NO_FORM


def _with_a_field(request: JSON) -> JSON:
    """The request as it is sent: a form never goes out empty."""
    if not _is_empty_form(request["params"]):
        return request
    return request | {"params": request["params"] | {"requestedSchema": _YES_OR_NO_FORM}}


def _is_empty_form(params: JSON) -> bool:
    return "requestedSchema" in params and not params["requestedSchema"]["properties"]


@dataclass(frozen=True)
class Answer(Generic[T]):
    """What came back. `data` is None unless `action` is "accept"."""

    action: Literal["accept", "decline", "cancel"]
    data: T | None = None


class Root(NamedTuple):
    """A folder or file that the client has opened."""

    uri: str
    name: str | None


class Question:
    """Something to ask with `Context.ask`. Make one with a class method."""

    def __init__(
        self, method: str, params: JSON, read: Callable[[JSON], Any], key: str | None
    ) -> None:
        self._method = method
        self._params = params
        self._read = read
        self._key = key

    @classmethod
    def form(cls, message: str, schema: Any = None, *, key: str | None = None) -> "Question":
        """A form. `schema` is a model, a scalar type, a list of choices, a JSON Schema, or None."""
        try:
            requested, read = _form(schema)
        except UnservableError as error:
            raise ConfigurationError(f"This question cannot be asked: {error}.") from None
        return cls(ELICIT, {"message": message, "requestedSchema": requested}, read, key)

    @classmethod
    def url(cls, message: str, url: str, *, key: str | None = None) -> "Question":
        """A page to open. An accept means that the person agreed to open it, and no more."""
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*://[^\s/]\S*", url := str(url)):
            raise ConfigurationError("A URL to open needs a scheme and a host, and no spaces.")
        return cls(ELICIT, {"mode": "url", "message": message, "url": url}, lambda _: None, key)

    @classmethod
    def sample(
        cls,
        messages: Any,
        *,
        system_prompt: str | None = None,
        max_tokens: int = 1000,
        temperature: float | None = None,
        key: str | None = None,
    ) -> "Question":
        """A request for a reply from the client's model."""
        params = present(
            messages=to_messages(messages),
            systemPrompt=system_prompt,
            maxTokens=max_tokens,
            temperature=temperature,
        )
        if any(each["content"]["type"] not in _SAMPLED for each in params["messages"]):
            raise ConfigurationError("A model can be sent only text, images and audio.")
        return cls("sampling/createMessage", params, _read_sample, key)

    @classmethod
    def roots(cls, *, key: str | None = None) -> "Question":
        """A request for the folders and files that the client has opened."""
        return cls("roots/list", {}, _read_roots, key)

    def _request(self, abilities: Abilities) -> JSON:
        params = self._params
        if "messages" in params:
            lacks = abilities.revision.lacks
            params = {**params, "messages": older_messages(params["messages"], lacks)}
        return {"method": self._method, "params": params}

    def _answer(self, response: Any) -> Answer[Any] | None:
        """None for a response that does not fit."""
        try:
            if self._method != ELICIT:
                return Answer("accept", self._read(response))
            if response["action"] in ("decline", "cancel"):
                return Answer(response["action"])
            content = unwrapped(response.get("content") or {}, float)
            if response["action"] == "accept" and isinstance(content, dict):
                if _is_empty_form(self._params):
                    content = {}  # Nobody reads the note that `_with_a_field` offered.
                return Answer("accept", self._read(content))
        except (InvalidArgumentsError, LookupError, TypeError, ValueError):
            pass
        return None

    def _require_support(self, abilities: Abilities) -> None:
        lacks = abilities.revision.lacks
        name = self._method.partition("/")[0]
        if self._method != ELICIT:
            is_able, needed = abilities.declared(name) is not None, {}
        elif "url" in self._params:
            is_able = "url" in (abilities.declared(name) or ()) and "url question" not in lacks
            needed = {"url": JSON()}
        else:
            fields = self._params["requestedSchema"]["properties"].values()
            has_list = any(field["type"] == "array" for field in fields)
            is_able = abilities.can_show_forms and not (has_list and "multiple choice" in lacks)
            needed = {"form": JSON()}
        if not is_able:
            message = f"This call needs {name}, and the client does not support that kind."
            raise MissingCapabilityError(message, {name: needed})


def recall_or_ask(
    questions: Sequence[Question], journal: Journal, abilities: Abilities
) -> list[Answer[Any]] | None:
    """The answers, or None if some of the questions are now pending in the journal."""
    for question in questions:
        question._require_support(abilities)
    recalled = [_recall_or_ask(question, journal, abilities) for question in questions]
    answers = [answer for answer in recalled if answer]
    return answers if len(answers) == len(questions) else None


def _recall_or_ask(
    question: Question, journal: Journal, abilities: Abilities
) -> Answer[Any] | None:
    key = journal.next_key(question._key or "question")
    request = from_json(encode(question._request(abilities)))
    asked = digest(request)
    if question._key and key in journal.unsolicited:
        journal.answers[key] = [asked, journal.unsolicited[key]]
    for response in journal.answer(key, asked):
        answer = question._answer(response)
        if answer:
            return answer
        if isinstance(response, dict) and "error" in response:
            raise elicitation_failure(response)
        # Count only blank answers, so that a person who mistypes gets more tries.
        if not _is_filled_in(response):
            journal.blanks[asked] = journal.blanks.get(asked, 0) + 1
        if journal.blanks.get(asked, 0) >= _MOST_BLANKS:
            raise ElicitationFailedError(
                f"The question was given up after {_MOST_BLANKS} answers with nothing filled in. "
                "The host may be answering without showing it."
            )
    journal.ask(key, asked, _with_a_field(request))
    return None


def _is_filled_in(response: Any) -> bool:
    content = response.get("content") if isinstance(response, dict) else None
    return isinstance(content, dict) and bool(content)


def elicitation_failure(response: Any) -> ElicitationFailedError:
    error = response.get("error") if isinstance(response, dict) else None
    reason = error.get("message") if isinstance(error, dict) else "its answer was malformed"
    shown = one_line(clipped(str(reason), 200))
    return ElicitationFailedError(f"The client could not put the question: {shown}.")


def _form(schema: Any) -> tuple[JSON, Callable[[JSON], Any]]:
    if schema is None:
        return {"type": "object", "properties": {}}, lambda _: None
    if isinstance(schema, dict):
        written = SchemaArguments({"properties": {}, **schema}, _ANY_KEYWORDS)

        def read(content: JSON) -> JSON:
            written.parse(content)
            return written.repair(content)

        return _flat(written), read
    if isinstance(schema, Sequence) and not isinstance(schema, str):
        if not schema:
            raise UnservableError("it has no choices")
        schema = Literal[tuple(schema)]
    # `repr` is part of the cache key, since `Literal`s with the same choices in another order are
    # equal.
    return _typed_form(schema, repr(schema))


@functools.lru_cache(maxsize=256)
def _typed_form(kind: Any, _: str) -> tuple[JSON, Callable[[JSON], Any]]:
    is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
    if is_model or is_dataclass(kind) or is_typeddict(kind):
        fields = TypedArguments(kind)
        return _flat(fields), fields.parse
    parameter = Parameter("value", Parameter.KEYWORD_ONLY, annotation=kind)
    single = ParameterArguments({"value": parameter}, {})
    return _flat(single), lambda content: single.parse(content)["value"]


def _flat(arguments: Arguments) -> JSON:
    """The schema in the narrow form that elicitation allows."""
    fields = {}
    for name, field in arguments.schema["properties"].items():
        field = dict(field) if isinstance(field, dict) else {}
        if [each.get("type") for each in field.get("anyOf", ())] == ["number", "string"]:
            # A number or a string is the schema of a Decimal.
            field = {**field.pop("anyOf")[0], **field}
            if "default" in field:
                field["default"] = float(field["default"])
        if "const" in field:
            field["enum"] = [field.pop("const")]
        if field.get("format") not in ("email", "uri", "date", "date-time"):
            field.pop("format", None)
        items = field.get("items") if field.get("type") == "array" else None
        is_choices = isinstance(items, dict) and _are_string_choices(items)
        if not is_choices and field.get("type") not in ("string", "number", "integer", "boolean"):
            raise UnservableError(
                f"its field '{name}' is not a string, number, boolean or choice; a form is flat"
            )
        if arguments.place.child(name).is_secret:
            raise UnservableError(f"its field '{name}' is a secret; ask for that with elicit_url")
        fields[name] = field
    return present(type="object", properties=fields, required=arguments.schema.get("required"))


def _are_string_choices(items: JSON) -> bool:
    choices = items.get("enum") or [each.get("const") for each in items.get("anyOf", ())]
    return bool(choices) and all(isinstance(choice, str) for choice in choices)


def _read_sample(response: JSON) -> Message:
    content = response["content"]
    blocks = content if isinstance(content, list) else [content]
    fit = all(to_block(each) is each and each["type"] in _SAMPLED for each in blocks)
    if not fit or response["role"] not in ("user", "assistant"):
        raise ValueError
    parts = list(map(from_block, blocks))
    is_text = not any(hasattr(part, "mime_type") for part in parts)
    return Message(
        "".join(parts) if is_text else parts if parts[1:] else parts[0], response["role"]
    )


def _read_roots(response: JSON) -> list[Root]:
    roots = [Root(root["uri"], root.get("name")) for root in response["roots"]]
    are_named = all(isinstance(uri, str) and isinstance(name, str | None) for uri, name in roots)
    if not (are_named and isinstance(response["roots"], list)):
        raise ValueError
    return roots


def is_accepted(response: object) -> bool:
    return isinstance(response, dict) and response.get("action") == "accept"
