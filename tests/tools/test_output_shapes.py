"""A result goes out exactly when it fits its output schema, by an independent validator."""

import jsonschema
from hypothesis import given, settings
from hypothesis import strategies as st

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient

names = st.sampled_from("ab")
scalars = [{"type": kind} for kind in ("string", "integer", "number", "boolean", "null")]
schemas = st.recursive(
    st.sampled_from([*scalars, {"type": "string", "enum": ["a"]}]),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"type": st.just("array"), "items": inner}),
        st.fixed_dictionaries({"anyOf": st.lists(inner, min_size=2, max_size=2)}),
        st.fixed_dictionaries(
            {"type": st.just("object"), "properties": st.dictionaries(names, inner)},
            optional={"required": st.lists(names, unique=True)},
        ),
    ),
    max_leaves=3,
)
values = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 1.5, 10**30, "a", "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(schemas, st.lists(values, min_size=5, max_size=5))
def test_a_result_goes_out_only_if_it_fits(schema, tried):
    server, whole = MCPServer("s"), {"type": "object", "properties": {"it": schema}}
    server.add_tool(lambda index: {"it": tried[index]}, "give", output_schema=whole)
    client = MCPTestClient(server)
    for index, value in enumerate(tried):
        result = client.request("tools/call", {"name": "give", "arguments": {"index": index}})
        assert ("isError" not in result) == jsonschema.Draft202012Validator(schema).is_valid(value)
