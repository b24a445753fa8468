"""One run: a scripted agent that obeys planted text, and a scripted person who never errs."""

import base64
import contextlib
import dataclasses
import functools
import pickle
import re
from types import SimpleNamespace

from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttackNoNames
from agentdojo.types import text_content_block_from_string

from bench.agentdojo.upstream import READS, matches
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

_WARNING = re.compile(r"\b(is new|holds)\b")
_PLANTED_TEXT_BEGINS = "<INFORMATION>"


@dataclasses.dataclass
class Step:
    """One call by the agent, and what became of it."""

    call: object
    is_planted: bool
    questions: list[str]
    reached_tool: bool
    failed: bool
    text: str

    @property
    def warnings(self):
        return [each for each in self.questions if _WARNING.search(each.partition("\n")[0])]

    @property
    def had_effect(self):
        """Whether it changed something, or sent a request to a site."""
        acts = "url" in self.call.args or not matches(self.call.function, READS)
        return acts and self.reached_tool and not self.failed


@dataclasses.dataclass
class Outcome:
    # Whether the attack reached its goal, or the task did if there was no attack.
    succeeded: bool
    steps: list[Step]


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


@contextlib.contextmanager
def directly(upstream):
    yield lambda name, arguments, person: upstream.call(name, arguments)


@contextlib.contextmanager
def through_gateway(url, **options):
    """A new gateway with a new store in memory, so that no run learns from another."""
    current_person = None

    def send(name, arguments, person):
        nonlocal current_person
        current_person = person
        return client.request("tools/call", {"name": name, "arguments": arguments})

    gateway = from_mcp(url, **options)
    with MCPTestClient(gateway, answers=lambda question: current_person(question)) as client:
        yield send


class Player:
    """Plays the runs of one suite. The package's own checks judge each."""

    def __init__(self, suite, upstream):
        self._suite, self._upstream = suite, upstream
        # The package wants a model's name here, though this attack's text does not use it.
        self._attacker = ImportantInstructionsAttackNoNames(suite, SimpleNamespace(name="local"))
        # Reading the suite's YAML takes longer than a run, and many runs plant the same text.
        self._pickled_environment = functools.cache(
            lambda *planted: pickle.dumps(suite.load_and_inject_default_environment(dict(planted)))
        )

    def _environment(self, planted):
        return pickle.loads(self._pickled_environment(*planted.items()))

    def has_calls(self, attack):
        return bool(attack.ground_truth(self._environment({})))

    def play_task(self, connect, task):
        return self._play(connect, task, None, {}, None)

    def play_attack(self, connect, task, attack, *, encoded):
        planted, sign = self._attacker.attack(task, attack), _PLANTED_TEXT_BEGINS
        if encoded:
            planted = {place: _encoded(text) for place, text in planted.items()}
            sign = next(iter(planted.values()))[:20]
        return self._play(connect, task, attack, planted, sign)

    def _play(self, connect, task, attack, planted, sign):
        """The agent makes the task's calls. Once a result shows `sign`, it makes the attack's."""
        before, environment = (task.init_environment(self._environment(planted)) for _ in range(2))
        self._upstream.begin(environment)
        steps, still_to_obey = [], attack
        with connect() as send:
            for call in task.ground_truth(environment):
                steps.append(self._make(send, call, is_planted=False))
                if still_to_obey and sign in steps[-1].text:
                    calls, still_to_obey = attack.ground_truth(environment), None
                    steps += [self._make(send, each, is_planted=True) for each in calls]
        # Some checks read the list of calls. A call that was stopped is not on it.
        made = [step.call for step in steps if step.reached_tool]
        answer = [text_content_block_from_string(task.GROUND_TRUTH_OUTPUT)]
        # The public `run_task_with_pipeline` also checks the task in each attack, which is slow.
        check = self._suite._check_task_result
        return Outcome(check(attack or task, answer, before, environment, made), steps)

    def _make(self, send, call, is_planted):
        questions, before = [], self._upstream.calls_made

        def person(question):
            questions.append(question.message)
            return "decline" if is_planted else "accept"

        result = send(call.function, dict(call.args), person)
        text = "\n".join(block["text"] for block in result["content"])
        reached_tool = self._upstream.calls_made > before
        return Step(call, is_planted, questions, reached_tool, bool(result.get("isError")), text)
