"""Single rounds of a 2026-07-28 call, for tests that resend, reorder or alter them."""

import dataclasses

from mcptoolforge._client.in_process import Script

CAN_ASK = {"elicitation": {}}
YES = {"action": "accept"}
NO = {"action": "decline"}


@dataclasses.dataclass
class Round:
    """A request and its reply."""

    params: dict
    reply: dict

    @property
    def result(self):
        assert "result" in self.reply, self.reply
        return self.reply["result"]

    @property
    def code(self):
        return self.reply.get("error", {}).get("code")

    @property
    def text(self):
        return self.result["content"][0]["text"]

    @property
    def is_repeat(self):
        return self.result.get("_meta", {}).get("mcptoolforge/repeat", False)

    @property
    def questions(self):
        requests = self.reply.get("result", {}).get("inputRequests", {})
        return {key: each["params"].get("message") for key, each in requests.items()}

    def answered(self, response=YES, **responses):
        """The next round's parameters: `response` to every question, or one for each key."""
        return self.params | {
            "requestState": self.result["requestState"],
            "inputResponses": responses or dict.fromkeys(self.questions, response),
        }


async def send(client, params, capabilities=CAN_ASK, method="tools/call"):
    """What an `MCPTestClient` sends, without its following the questions."""
    reply = await client._connect()[1].exchange(method, params, capabilities, Script(None))
    return Round(params, reply.message)


async def begin(client, name, /, **arguments):
    return await send(client, {"name": name, "arguments": arguments})
