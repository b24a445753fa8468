"""The smallest useful server.

Try it: mcptoolforge call --file examples/basic_mcp_server.py add a=20 b=22
"""

from mcptoolforge import MCPServer

server = MCPServer("basic")


@server.tool
def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first number.
        b: The second number.
    """
    return a + b


@server.tool
async def greet(name: str) -> str:
    """Greet someone by name.

    Args:
        name: Who to greet.
    """
    return f"Hello, {name}!"


if __name__ == "__main__":
    server.run()
