"""What the official conformance suite expects of a server, written with the public API."""

import asyncio
import base64
import io
import itertools
import wave
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from mcptoolforge import (
    Audio,
    Context,
    Depends,
    EmbeddedResource,
    Image,
    MCPServer,
    Message,
    ProtocolError,
    Question,
    ToolError,
)

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)

server = MCPServer("conformance", version="1.0")
server.add_skills(Path(__file__).with_name("skills"))
numbers = itertools.count(1)


def form(**fields):
    properties = {name: {"type": kind} for name, kind in fields.items()}
    return {"type": "object", "properties": properties, "required": list(fields)}


def report(answer):
    return f"action={answer.action}, content={answer.data}"


@server.tool
def test_simple_text():
    """Return text."""
    return "This is a simple text response for testing."


@server.tool
def test_image_content():
    """Return a picture."""
    return Image(PIXEL)


@server.tool
def test_audio_content():
    """Return a moment of silence."""
    data = io.BytesIO()
    with wave.open(data, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return Audio(data.getvalue())


@server.tool
def test_embedded_resource():
    """Return a resource."""
    text = "This is an embedded resource content."
    return EmbeddedResource("test://embedded-resource", text, "text/plain")


@server.tool
def test_multiple_content_types():
    """Return text, a picture and a resource."""
    text = '{"test":"data","value":123}'
    resource = EmbeddedResource("test://mixed-content-resource", text, "application/json")
    return ["Multiple content types test:", Image(PIXEL), resource]


@server.tool
def test_error_handling():
    """Fail."""
    raise ToolError("This tool intentionally returns an error for testing")


@server.tool("test_logging_tool")
@server.tool
async def test_tool_with_logging(ctx: Context):
    """Log three messages."""
    for message in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        ctx.info(message)
        await asyncio.sleep(0.05)
    return "Logged."


@server.tool
async def test_tool_with_progress(ctx: Context):
    """Report progress three times."""
    for done in (0, 50, 100):
        ctx.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


@server.tool
async def test_reconnection(ctx: Context):
    """Outlast the ten seconds after which the suite drops its connection, and resumes."""
    ctx.info("Working")
    await asyncio.sleep(11)
    return "Done."


@server.tool
def test_header_parameter(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
):
    """Take a parameter that clients mirror into a header."""
    return f"Region: {region}"


@server.tool(
    input_schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
            }
        },
        "properties": {
            "name": {"type": "string"},
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": {"type": "string"},
            "email": {"type": "string"},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
)
def json_schema_2020_12_tool(**contact):
    """Take a contact, as a hand-written schema describes it."""
    return contact


@server.tool
def test_trigger_tool_change():
    """Add a tool."""
    server.add_tool(test_simple_text, f"added_{next(numbers)}")


@server.tool
def test_trigger_prompt_change():
    """Add a prompt."""
    server.add_prompt(test_simple_prompt, f"added_{next(numbers)}")


@server.tool
async def test_sampling(prompt: str, ctx: Context):
    """Ask the client's model."""
    return f"LLM response: {(await ctx.sample(prompt, max_tokens=100)).text}"


@server.tool
async def test_elicitation(message: str, ctx: Context):
    """Ask who the person is."""
    answer = await ctx.elicit(message, form(username="string", email="string"))
    return f"User response: {report(answer)}"


class Profile(BaseModel):
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


@server.tool
async def test_elicitation_sep1034_defaults(ctx: Context):
    """Ask with a default of each type."""
    return f"Elicitation completed: {report(await ctx.elicit('Check your profile.', Profile))}"


@server.tool
async def test_elicitation_sep1330_enums(ctx: Context):
    """Ask with each kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    named = {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]}
    properties = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", **named},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    answer = await ctx.elicit("Choose.", {"type": "object", "properties": properties})
    return f"Elicitation completed: {report(answer)}"


NAME = Question.form("What is your name?", form(name="string"), key="user_name")
GREETING = Question.sample("Generate a greeting", max_tokens=50, key="greeting")
ROOTS = Question.roots(key="client_roots")


async def user_name(ctx: Context):
    [answer] = await ctx.ask(NAME)
    return answer.data["name"] if answer.data else "nobody"


@server.tool("test_streaming_elicitation")
@server.tool
def test_input_required_result_elicitation(name=Depends(user_name)):
    """Ask for a name."""
    return f"Hello, {name}!"


@server.tool("test_missing_capability")
@server.tool
async def test_input_required_result_sampling(ctx: Context):
    """Ask the client's model for a fact."""
    question = "What is the capital of France?"
    return (await ctx.sample(question, max_tokens=100, key="capital_question")).text


@server.tool
async def test_input_required_result_list_roots(ctx: Context):
    """Ask for the client's roots."""
    return f"Roots: {[root.uri for root in await ctx.list_roots(key='client_roots')]}"


@server.tool("test_input_required_result_tampered_state")
@server.tool
async def test_input_required_result_request_state(ctx: Context):
    """Ask, and go on only with the state intact."""
    answer = await ctx.elicit("Please confirm", form(ok="boolean"), key="confirm")
    return f"state-ok: {report(answer)}"


@server.tool
async def test_input_required_result_multiple_inputs(ctx: Context):
    """Ask three things in one round."""
    return "; ".join(map(report, await ctx.ask(NAME, GREETING, ROOTS)))


@server.tool
async def test_input_required_result_multi_round(ctx: Context):
    """Ask two things, one after the other."""
    name = await ctx.elicit("Step 1: What is your name?", form(name="string"), key="step1")
    color = await ctx.elicit("Step 2: What is your color?", form(color="string"), key="step2")
    return f"{report(name)}; {report(color)}"


@server.tool
async def test_input_required_result_capabilities(ctx: Context):
    """Ask only what the client can answer."""
    known = {"elicitation": NAME, "sampling": GREETING, "roots": ROOTS}
    questions = [each for needs, each in known.items() if needs in ctx.client_capabilities]
    return "; ".join(map(report, await ctx.ask(*questions)))


@server.resource("test://watched-resource")
@server.resource("test://static-text", mime_type="text/plain")
def static_text():
    """Some text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mime_type="image/png")
def static_binary():
    """A picture."""
    return PIXEL


@server.resource("test://template/{id}/data", mime_type="application/json")
def template_data(id: str):
    """The data of an id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@server.prompt
def test_simple_prompt():
    """A prompt with no arguments."""
    return "This is a simple prompt for testing."


@server.prompt(complete={"arg1": lambda: ["paris", "park", "party"]})
def test_prompt_with_arguments(arg1: str, arg2: str):
    """A prompt with two arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    """A prompt with a resource."""
    resource = EmbeddedResource(resourceUri, "Embedded resource content for testing.", "text/plain")
    return [Message(resource), Message("Please process the embedded resource above.")]


@server.prompt
def test_prompt_with_image():
    """A prompt with a picture."""
    return [Message(Image(PIXEL)), Message("Please analyze the image above.")]


@server.prompt
async def test_input_required_result_prompt(ctx: Context):
    """A prompt that asks first."""
    question = "What context should the prompt use?"
    return report(await ctx.elicit(question, form(context="string"), key="user_context"))


@server.tool
def greet(name: str):
    """Say hello, never as a task."""
    return f"Hello, {name}!"


@server.tool(task=True)
async def slow_compute(seconds: float = 0, label: str = ""):
    """Take a while."""
    await asyncio.sleep(seconds)
    return f"Computed {label} in {seconds:g} s."


@server.tool(task="required")
async def failing_job():
    """Fail, as a tool."""
    await asyncio.sleep(1)
    raise ToolError("The job failed.")


@server.tool(task=True)
def protocol_error_job():
    """Fail, as a request."""
    raise ProtocolError(-32603, "The job broke down.")


@server.tool(task=True)
async def confirm_delete(ctx: Context, filename: str = "a file"):
    """Ask inside the task."""
    return report(await ctx.elicit(f"Delete {filename}?", form(confirm="boolean")))


@server.tool(task=True)
async def multi_input(ctx: Context):
    """Ask two things at once, inside the task."""
    questions = NAME, Question.form("Go on?", form(confirm="boolean"))
    return "; ".join(map(report, await ctx.ask(*questions)))


@server.tool(task="required")
def test_tool_with_task(name=Depends(user_name)):
    """Ask first, and become a task afterwards."""
    return f"Hello, {name}!"
