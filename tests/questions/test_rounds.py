"""Questions replay: where they can be asked, of what kinds, and over how many rounds."""

import asyncio
import contextlib
import uuid

import pytest
from pydantic import Field
from support import spec
from support.rounds import YES, begin, send
from support.spec import STATELESS, each_era

import mcptoolforge as forge
from mcptoolforge import Answer, Context, Depends, MCPServer, Message, Question, Root
from mcptoolforge.testing import MCPTestClient

PAGE = "https://pay.example/7"


def filled(value):
    return YES | {"content": {"value": value}}


async def city(ctx: Context) -> str:
    return (await ctx.elicit("City?", str, key="city")).data


def city_in_thread(ctx: Context) -> str:
    return ctx.elicit_sync("City?", str, key="city").data


def client_of(fn, **options):
    server = MCPServer()
    server.add_tool(fn, "ask")
    return MCPTestClient(server, **options)


@each_era
@pytest.mark.parametrize("fn", [city, city_in_thread, lambda found=Depends(city): found])
def test_tools_prompts_resources_and_dependencies_can_ask(revision, fn):
    client = client_of(fn, revision=revision, answers={"value": "Oslo"})
    client.server.add_prompt(fn, "ask")
    client.server.add_resource("trip://city", fn, name="city")
    assert client.call_tool("ask") == "Oslo"
    assert client.get_prompt("ask").messages == [Message("Oslo")]
    assert client.read_resource("trip://city").content == "Oslo"
    assert len(client.asked) == 3


@each_era
def test_the_code_before_a_question_runs_again_in_each_round(revision):
    steps = []

    async def ask(ctx: Context, id: uuid.UUID = Field(default_factory=uuid.uuid4)):
        numbers = []
        for step in (1, 2):
            steps.append((step, id))
            numbers.append((await ctx.elicit("A number?", int, key="n")).data)
        return numbers

    client = client_of(ask, revision=revision, answers=[{"value": 4}, {"value": 5}])
    assert client.call_tool("ask") == [4, 5]
    assert [step for step, _ in steps] == [1, 1, 2, 1, 2]
    assert len({id for _, id in steps}) == 1


@each_era
def test_progress_that_a_later_round_repeats_is_dropped_from_one_request(revision):
    async def ask(ctx: Context):
        await ctx.report_progress(1)
        await city(ctx)
        await ctx.report_progress(2)

    client = client_of(ask, revision=revision, answers={"value": "Oslo"})
    client.call_tool("ask")
    expected = [1, 1, 2] if revision == STATELESS else [1, 2]
    assert [each["progress"] for each in client.progress] == expected


@each_era
def test_every_kind_in_one_round(revision):
    got = []

    async def ask(ctx: Context):
        got.append(None)
        got[-1] = await ctx.ask(
            Question.form("City?", str),
            Question.url("Pay", PAGE),
            Question.sample("Hello", system_prompt="Be brief", max_tokens=5),
            Question.roots(),
        )

    answers = [{"value": "Oslo"}, "accept", "Hi", "file:///work"]
    client = client_of(ask, revision=revision, answers=answers)
    client.call_tool("ask")
    data = ["Oslo", None, Message("Hi", "assistant"), [Root("file:///work", None)]]
    assert got == [None, [Answer("accept", each) for each in data]]
    assert client.asked[1].params["url"] == PAGE
    assert client.asked[2].params["systemPrompt"] == "Be brief"
    kinds = ["ElicitRequestFormParams", "ElicitRequestURLParams", "CreateMessageRequestParams"]
    for question, kind in zip(client.asked, kinds, strict=False):
        spec.check(question.params, revision, kind)


@each_era
@pytest.mark.parametrize(
    ("ask", "misfit", "answer", "expected"),
    [
        (lambda ctx: ctx.list_roots(), {"roots": [{"uri": 1}]}, "none", []),
        (lambda ctx: ctx.list_roots(), {"roots": ["file:///"]}, "none", []),
        (lambda ctx: ctx.list_roots(), {"roots": {}}, "none", []),
        *(
            (lambda ctx: ctx.sample("Hi"), misfit, "Ho", Message("Ho", "assistant"))
            for misfit in (
                {"role": "system", "content": {"type": "text", "text": "a"}},
                {"role": "user", "content": {"type": "text", "text": 1}},
                {"role": "user", "content": "a"},
                {"role": "user", "content": {"type": "image", "data": "", "mimeType": 1}},
                {
                    "role": "user",
                    "content": {"type": "resource", "resource": {"uri": 1, "text": 2}},
                },
            )
        ),
    ],
)
def test_a_malformed_sample_or_list_of_roots_is_asked_for_again(
    revision, ask, misfit, answer, expected
):
    got = []

    async def tool(ctx: Context):
        got.append(await ask(ctx))

    client = client_of(tool, revision=revision, answers=[misfit, answer])
    client.call_tool("ask")
    assert (got, len(client.asked)) == ([expected], 2)


@each_era
def test_accepting_a_url_does_not_mean_that_its_work_is_done(revision):
    visits = []

    async def ask(ctx: Context):
        while len(visits) < 2:
            await ctx.elicit_url("Pay", PAGE)
        return "paid"

    client = client_of(ask, revision=revision, answers=lambda _: visits.append(1) or "accept")
    assert (client.call_tool("ask"), len(client.asked)) == ("paid", 2)


@each_era
def test_an_answer_does_not_count_for_a_question_that_has_changed(revision):
    prices = iter([5, 50, 50])

    async def ask(ctx: Context):
        return (await ctx.elicit(f"Is {next(prices)} right?")).action

    assert client_of(ask, revision=revision).call_tool("ask", answers=[True, False]) == "decline"


async def in_group(ctx):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(city(ctx))
    return task.result()


async def gathered(ctx):
    return str((await asyncio.gather(city(ctx), return_exceptions=True))[0])


async def suppressed(ctx):
    with contextlib.suppress(BaseException):
        return await city(ctx)
    return "swallowed"


@each_era
@pytest.mark.parametrize("wrapped", [in_group, gathered, suppressed])
def test_a_question_is_not_lost_when_its_unwinding_is_wrapped_or_swallowed(revision, wrapped):
    commits = []

    def transaction():
        yield
        commits.append(1)

    async def ask(ctx: Context, db=Depends(transaction)):
        return await wrapped(ctx)

    assert client_of(ask, revision=revision).call_tool("ask", answers={"value": "Oslo"}) == "Oslo"
    assert commits == [1]


async def test_only_the_missing_answer_is_asked_for_again():
    async def ask(ctx: Context):
        answers = await ctx.ask(*(Question.form(key, str, key=key) for key in "ab"))
        return "".join(answer.data for answer in answers)

    client = client_of(ask)
    first = await begin(client, "ask")
    second = await send(client, first.answered(a=filled("1")))
    assert (list(first.questions), list(second.questions)) == (["a", "b"], ["b"])
    assert (await send(client, second.answered(a=filled("late"), b=filled("2")))).text == "12"


async def test_with_no_state_a_valid_answer_counts_under_its_authors_key():
    client = client_of(city)

    async def sent(**responses):
        return await send(client, {"name": "ask", "inputResponses": responses})

    assert (await sent(city=filled("Oslo"))).text == "Oslo"
    assert (await sent(city=filled([]))).questions == {"city": "City?"}
    assert (await sent(question=filled("Oslo"))).questions == {"city": "City?"}


async def test_state_is_bound_to_its_method_and_expires():
    client = client_of(city, confirmation_ttl=60)
    client.server.add_prompt(city, "ask")
    answer = (await begin(client, "ask")).answered(filled("Oslo"))
    assert (
        "another call"
        in (await send(client, answer, method="prompts/get")).reply["error"]["message"]
    )
    await client.advance_async(61)
    assert "expired" in (await send(client, answer)).reply["error"]["message"]


@each_era
@pytest.mark.parametrize(
    ("question", "has", "needs"),
    [
        (Question.form("?"), {}, {"elicitation": {"form": {}}}),
        (Question.form("?"), {"elicitation": {"url": {}}}, {"elicitation": {"form": {}}}),
        (Question.url("?", PAGE), {"elicitation": {}}, {"elicitation": {"url": {}}}),
        (Question.sample("?"), {"elicitation": {}}, {"sampling": {}}),
        (Question.roots(), {"sampling": {}}, {"roots": {}}),
    ],
)
async def test_a_missing_capability_is_an_error_at_once(revision, question, has, needs):
    def ask(ctx: Context, catch: bool = False):
        with contextlib.suppress(*[forge.MissingCapabilityError] * catch):
            ctx.ask_sync(question)
        return "caught"

    client = client_of(ask, revision=revision)
    assert (await send(client, {"name": "ask", "arguments": {"catch": True}}, has)).text == "caught"
    uncaught = await send(client, {"name": "ask"}, has)
    if revision == STATELESS:
        assert uncaught.code == -32021
        assert uncaught.reply["error"]["data"] == {"requiredCapabilities": needs}
    else:
        assert uncaught.result["isError"]
        assert f"needs {next(iter(needs))}" in uncaught.text


@pytest.mark.parametrize(
    ("revision", "question"),
    [("2025-03-26", Question.form("?")), ("2025-06-18", Question.url("?", PAGE))],
)
def test_a_revision_is_not_sent_a_kind_that_it_lacks(revision, question):
    def ask(ctx: Context):
        ctx.ask_sync(question)

    with pytest.raises(forge.MissingCapabilityError):
        client_of(ask, revision=revision).call_tool("ask", answers="accept")


@each_era
def test_a_clients_error_can_be_caught(revision):
    async def ask(ctx: Context):
        try:
            await city(ctx)
        except forge.ElicitationFailedError as error:
            return str(error)

    text = client_of(ask, revision=revision).call_tool("ask", answers=OSError("no\nscreen"))
    assert text == r"The client could not put the question: no\nscreen."
