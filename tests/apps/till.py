"""A mounted server whose page uses all that the script offers."""

from mcptoolforge import MCPServer
from mcptoolforge.apps import App

PAGE = """<p>Till</p><script>
  window.seen = [];
  const note = (what) => (value) => seen.push([what, value]);
  window.app = mcptoolforge.connect({
    onInput: note("input"),
    onResult: (result) => note("result")(result.structuredContent),
    onCancel: note("cancel"),
    onTeardown: () => note("teardown")(null),
  });
</script>"""

till = MCPServer("till")
till.add_resource("notes://today", lambda: "Quiet")
coins = [5]


@till.read(app=App(html=PAGE, name="till"))
def count() -> int:
    return sum(coins)


@till.write(visibility=["app"], confirm="Empty the till?")
def empty() -> None:
    coins.clear()


server = MCPServer("shop")
server.mount(till, prefix="eu")

if __name__ == "__main__":
    server.run()
