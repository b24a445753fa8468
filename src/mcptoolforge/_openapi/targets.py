"""One operation as what stands behind a tool. Its schemas are made when they are first needed."""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.context import Context, call_of
from mcptoolforge._openapi.inputs import Inputs
from mcptoolforge._openapi.outlines import Outline, outline, part_of
from mcptoolforge._openapi.paging import page_facts, page_words
from mcptoolforge._openapi.requests import Api, Endpoint
from mcptoolforge._openapi.service import Service
from mcptoolforge._protocol.content import text_block
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._signatures.arguments import identifiers
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._tools.compiled import Compiled
from mcptoolforge._tools.function_target import FunctionSource, FunctionTarget
from mcptoolforge._tools.options import WriteOptions
from mcptoolforge._tools.sources import Serving
from mcptoolforge._tools.spec import note_confirmed_write
from mcptoolforge.errors import ToolRegistrationError

_LEAST_SECONDS = 30
_MOST_ETAG_LENGTH = 500
# The key, beside the data in structured content, for what the reply's headers said.
_FACTS = "_http"


class OperationSource(FunctionSource):
    def __init__(
        self, endpoint: Endpoint, inputs: Inputs, api: Api, service: Service, is_write: bool
    ) -> None:
        super().__init__(self._write if is_write else self._read, {}, self._refused)
        self._endpoint = endpoint
        self._inputs = inputs
        self._api = api
        self._service = service
        self._is_write = is_write
        # They stay beside the value, so that middleware and tests get the service's own data.
        self._facts: WeakKeyDictionary[Call, JSON] = WeakKeyDictionary()
        if is_write:
            note_confirmed_write(self.fn)

    @cached_property
    def compiled(self) -> Compiled:
        # A client would refuse a reply that differs from an output schema, so there is none.
        options: WriteOptions = {
            "input_schema": self._endpoint.exact_schema,
            "output_schema": False,
        }
        if self._is_write:
            options |= {"validate": self._validate, "confirm": self._confirm}
        try:
            return Compiled(self.fn, options)
        except UnservableError as error:
            raise self._refused(error) from None

    def _refused(self, error: UnservableError) -> Exception:
        return ToolRegistrationError(f"Tool '{self._endpoint.name}' cannot be served: {error}.")

    @cached_property
    def _outline(self) -> Outline:
        return outline(self._inputs.offered, self._api.schemas.definition)

    @property
    def input_schema(self) -> JSON:
        return self._outline.schema

    @property
    def output_schema(self) -> None:
        return None

    @property
    def is_cut(self) -> bool:
        return not self._outline.is_whole

    def part(self, path: str) -> JSON:
        return part_of(self._inputs.offered, path, self._api.schemas.definition)

    def target(self, serving: Serving) -> FunctionTarget:
        return _OperationTarget(self, serving, self._facts)

    @cached_property
    def _keywords(self) -> dict[str, str]:
        return identifiers(self._inputs.accepted["properties"])

    def _sent(self, keywords: JSON) -> JSON:
        return {name: keywords[key] for name, key in self._keywords.items() if key in keywords}

    async def _validate(self, /, **keywords: Any) -> None:
        self._endpoint.draft(self._sent(keywords))

    async def _confirm(self, /, **keywords: Any) -> str:
        return self._endpoint.question(self._sent(keywords))

    async def _read(self, /, _mcp_context: Context, **keywords: Any) -> Any:
        return await self._send(call_of(_mcp_context), self._sent(keywords), None)

    async def _write(self, /, _mcp_context: Context, **keywords: Any) -> Any:
        key = _mcp_context.idempotency_key
        return await self._send(call_of(_mcp_context), self._sent(keywords), key)

    async def _send(self, call: Call, sent: JSON, key: str | None) -> Any:
        assert call.tool
        value, response = await self._service.call(
            await self._service.signed(self._endpoint.draft(sent), call),
            key=key,
            # A shorter `timeout` answers the caller, and a write goes on to its real outcome.
            seconds=max(_LEAST_SECONDS, call.tool.setting("timeout") or 0),
            limit=call.tool.setting("max_result_bytes"),
        )
        offered = {name: self._inputs.slots[name] for name in self._inputs.offered["properties"]}
        facts = page_facts(response, offered, sent)
        etag = response.headers.get("ETag", "")
        if self._api.takes_etags and 0 < len(etag) <= _MOST_ETAG_LENGTH:
            facts["etag"] = etag
        self._facts[call] = facts
        return value


class _OperationTarget(FunctionTarget):
    def __init__(
        self, source: FunctionSource, serving: Serving, facts: WeakKeyDictionary[Call, JSON]
    ) -> None:
        super().__init__(source, serving)
        self._facts = facts

    def encode(self, call: Call, value: object, has_run: bool) -> Outcome:
        outcome = super().encode(call, value, has_run)
        facts = self._facts.get(call)
        if not facts:
            return outcome
        words = page_words(facts)
        if "etag" in facts:
            words.append(f"Its ETag, for If-Match, is {facts['etag']}")
        content = [*outcome.fields["content"], text_block(" ".join(words))]
        # Some hosts show the model only the structured content.
        structured = outcome.structured
        if structured is not None:
            added = to_json({_FACTS: facts})
            structured = added if structured == b"{}" else b"%b,%b" % (structured[:-1], added[1:])
        return Outcome(outcome.fields | {"content": content}, structured)

    def restore(self, result: JSON) -> object:
        structured = result.get("structuredContent")
        if structured is not None:
            data = {key: value for key, value in structured.items() if key != _FACTS}
            return super().restore(result | {"structuredContent": data})
        return super().restore(result | {"content": result["content"][:1]})
