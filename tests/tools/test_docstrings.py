"""No sentence that an author wrote may disappear."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from mcptoolforge import Context, MCPServer


def described(docstring):
    def fn(query, limit, ctx: Context, **kwargs): ...

    fn.__doc__ = docstring
    tool = MCPServer().add_tool(fn)
    properties = tool.input_schema["properties"]
    return tool.description, {k: v["description"] for k, v in properties.items() if v}


@pytest.mark.parametrize(
    "example",
    [
        "Example:\n    query: avg(cpu)",
        "Example:\nquery: avg(cpu)",
        "Example:\n\n    query: avg(cpu)\n    limit: 3",
        "Examples\n--------\nquery: avg(cpu)\n\nlimit: 3",
        "## Example\n\nlimit: 3",
        "```yaml\nlimit: 3\n\nArgs:\n  query: x\n```",
        "Returns:\n    limit: The limit that was used.",
        "query: avg(cpu)",
    ],
)
def test_an_example_is_not_a_description(example):
    args = "Args:\n    query: What to ask."
    for docstring in (f"Ask.\n\n{args}\n\n{example}", f"Ask.\n\n{example}\n\n{args}"):
        assert described(docstring) == (f"Ask.\n\n{example}", {"query": "What to ask."})


@pytest.mark.parametrize(
    ("section", "prose", "query"),
    [
        ("Args:\n  query: A.\n  query: B.", "", "A.\nB."),
        ("Args:\n  query: A.\n  Note: B.\n  **kwargs: C.", "Note: B.\n**kwargs: C.", "A."),
        ("Args:\n  query (in lower case): A.", "", "(in lower case) A."),
        ("Args:\n  query (dict[str, int], optional): A.\n  ctx: Supplied.", "", "A."),
        ("Parameters\n----------\nquery : what to ask", "", "what to ask"),
        ("Parameters\n----------\nquery : str\n  A.\nold : int\n  B.", "old : int\n  B.", "A."),
        (":param query: A.\n:type query: never empty", "", "A.\nnever empty"),
        (":param query: A.\n:param old: B.\n:return: C.", ":param old: B.\n:return: C.", "A."),
    ],
)
def test_what_is_unusual_in_a_section_is_kept(section, prose, query):
    assert described(f"Ask.\n\n{section}") == (f"Ask.\n\n{prose}".strip(), {"query": query})


def test_the_docstring_of_a_type_is_kept_beside_that_of_the_parameter():
    class Span(BaseModel):
        """Both ends count."""

    def fn(a: Span, b: Span | None = Field(None, description="The second.")):
        """Args:
        a: The first.
        """

    properties = MCPServer().add_tool(fn).input_schema["properties"]
    assert properties["a"]["description"] == "Both ends count.\nThe first."
    assert properties["b"]["description"] == "The second.\nBoth ends count."


HEADINGS = ["", "Args:", "Parameters", "-----", "Example:", "Returns:", "```", "## Use"]
LINES = ["@", "query: @", "limit (int): @", "old: @", "- `limit` - @", "query : @", "limit"]
LINES += [":param query: @", ":type limit: @", ":param old: @", "query (@): @", "@:"]


@given(st.lists(st.tuples(st.sampled_from([0, 0, 2, 4]), st.sampled_from(HEADINGS + LINES))))
@settings(max_examples=300, derandomize=True, deadline=None)
def test_every_sentence_is_somewhere(lines):
    text = "\n".join(["Ask.", *(" " * indent + line for indent, line in lines)])
    text = re.sub("@", lambda mark: f"Sentence n{mark.start()}n", text)
    sentences = r"Sentence n\d+n"
    assert set(re.findall(sentences, str(described(text)))) == set(re.findall(sentences, text))
