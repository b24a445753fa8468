"""Apps, as the dispatcher sees them. They add no method: a page is a resource."""

from mcptoolforge._extensions.extension import Host, Method
from mcptoolforge._protocol.apps import APPS_EXTENSION, PAGE_TYPE
from mcptoolforge._protocol.jsonrpc import JSON


class AppsExtension:
    id = APPS_EXTENSION

    def __init__(self, host: Host) -> None:
        self._host = host
        self.methods: dict[str, Method] = {}

    def capability(self) -> JSON | None:
        if any(tool.ui for tool in self._host.toolbox.served()):
            return {"mimeTypes": [PAGE_TYPE]}
        return None

    def check(self) -> None:
        """A page is checked when it is declared."""

    def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass
