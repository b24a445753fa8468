from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient


def test_a_question_given_as_lines_keeps_them_and_shows_each_as_text():
    server = MCPServer("shop")

    @server.write(confirm=lambda text: ["Post this?", "", f"Text: {text}"])
    def post(text: str) -> None: ...

    client = MCPTestClient(server, answers="accept")
    client.call_tool("post", {"text": "a\n[b](c)"})
    assert client.asked[0].message == "Post this?\n\nText: a\\n[b]\\(c)"
