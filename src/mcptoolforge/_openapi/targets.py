"""Serves one operation as a tool. Its schemas are made when they are first needed."""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from mcptoolforge._calls.call import Call
from mcptoolforge._openapi.inputs import Inputs
from mcptoolforge._openapi.outlines import Outline, outline, part_of
from mcptoolforge._openapi.paging import page_facts, page_words
from mcptoolforge._openapi.requests import Api, ApiEndpoint
from mcptoolforge._openapi.service import Service
from mcptoolforge._protocol.content import text_block
from mcptoolforge._protocol.exact_numbers import has_wrapped, unwrapped, with_bare_numbers, wrapped
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.results import Results
from mcptoolforge._tools.function_target import encoded
from mcptoolforge._tools.json_target import JsonTarget
from mcptoolforge._tools.sources import Serving
from mcptoolforge._writes.target import Result
from mcptoolforge.errors import ToolExecutionError, ToolRegistrationError

_LEAST_SECONDS = 30
_MOST_ETAG_LENGTH = 500
# The key, beside the data in structured content, for what the reply's headers said.
_FACTS = "_http"


class OperationSource:
    mirrored = ()

    def __init__(self, endpoint: ApiEndpoint, inputs: Inputs, api: Api, service: Service) -> None:
        self._endpoint = endpoint
        self._inputs = inputs
        self._api = api
        self._service = service

    @cached_property
    def _outline(self) -> Outline:
        return outline(self._inputs.listed, self._api.schemas.definition)

    @property
    def input_schema(self) -> JSON:
        return self._outline.schema

    @property
    def output_schema(self) -> None:
        """A client would refuse a reply that differs from an output schema, so there is none."""
        return None

    @property
    def is_cut(self) -> bool:
        return not self._outline.is_whole

    def part(self, path: str) -> JSON:
        return part_of(self._inputs.listed, path, self._api.schemas.definition)

    def target(self, serving: Serving) -> JsonTarget:
        endpoint = self._endpoint
        sender = _OperationSender(endpoint, self._inputs, self._api, self._service, serving)
        try:
            return JsonTarget(
                serving,
                sender,
                endpoint.exact_schema,
                checks_arguments=True,
                has_default=endpoint.has_default,
            )
        except UnservableError as error:
            message = f"Tool '{endpoint.name}' cannot be served: {error}."
            raise ToolRegistrationError(message) from None


def _with_bare_numbers_in_text(outcome: Outcome) -> Outcome:
    if outcome.structured is None or not has_wrapped(outcome.structured):
        return outcome
    text = with_bare_numbers(outcome.fields["content"][0]["text"].encode()).decode()
    return Outcome({"content": [text_block(text)]}, outcome.structured)


class _OperationSender:
    output_schema = None

    def __init__(
        self, endpoint: ApiEndpoint, inputs: Inputs, api: Api, service: Service, serving: Serving
    ) -> None:
        self._endpoint = endpoint
        self._inputs = inputs
        self._api = api
        self._service = service
        self._serving = serving
        self._results = Results(Any)
        self._result_limit: int | None = serving.setting("max_result_bytes")
        # These facts are kept apart from the value, so that middleware and tests get the service's
        # own data.
        self._facts: WeakKeyDictionary[Call, JSON] = WeakKeyDictionary()

    @property
    def url(self) -> str | None:
        return self._endpoint.destination.get("url")

    @property
    def destination(self) -> object:
        return self._endpoint.destination | self._service.destination

    async def check(self, call: Call, arguments: JSON) -> None:
        self._endpoint.draft(arguments)

    def question(self, arguments: JSON, shown: JSON, masker: Masker) -> str:
        return self._endpoint.question(arguments, shown, masker)

    async def send(self, call: Call, arguments: JSON, resumed: JSON | None) -> Result:
        value, response = await self._service.call(
            await self._service.signed(self._endpoint.draft(arguments), call),
            call.caller,
            key=call.open_journal().id if self._serving.is_write else None,
            # With a shorter `timeout`, the caller is answered early, but a write keeps waiting so
            # that its real outcome is known.
            seconds=max(_LEAST_SECONDS, self._serving.setting("timeout") or 0),
            limit=self._result_limit,
        )
        listed = {name: self._inputs.slots[name] for name in self._inputs.listed["properties"]}
        facts = page_facts(response, listed, arguments)
        etag = response.headers.get("ETag", "")
        if self._api.takes_etags and 0 < len(etag) <= _MOST_ETAG_LENGTH:
            facts["etag"] = etag
        self._facts[call] = facts
        try:
            return Result(value, self.encode(call, value, True))
        except ToolExecutionError as error:
            return Result(value, error)

    def encode(self, call: Call, value: object, has_run: bool) -> Outcome:
        is_data = type(value) in (dict, list)
        value = wrapped(value) if is_data else value
        outcome = encoded(
            call, self._serving.name, self._results, self._result_limit, value, has_run
        )
        if is_data:
            outcome = _with_bare_numbers_in_text(outcome)
        facts = self._facts.get(call)
        if not facts:
            return outcome
        words = page_words(facts)
        if "etag" in facts:
            words.append(f"Its ETag, for If-Match, is {facts['etag']}")
        content = [*outcome.fields["content"], text_block(" ".join(words))]
        # The facts go in the structured content too, since some hosts show the model nothing else.
        structured = outcome.structured
        if structured is not None:
            added = to_json({_FACTS: facts})
            structured = added if structured == b"{}" else b"%b,%b" % (structured[:-1], added[1:])
        return Outcome(outcome.fields | {"content": content}, structured)

    def restore(self, result: JSON) -> object:
        result = unwrapped(result, float)
        structured = result.get("structuredContent")
        if structured is not None:
            data = {key: value for key, value in structured.items() if key != _FACTS}
            return self._results.restored(result | {"structuredContent": data})
        return self._results.restored(result | {"content": result["content"][:1]})
