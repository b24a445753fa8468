"""python client.py URL MODE FILE BACK: the official Python client, which keeps its login in FILE.

If it needs a browser, it prints the page to open, and reads the URL at which the browser ended.
Then it calls a tool twice, so that both replicas answer, and prints the results.
"""

import asyncio
import json
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import (
    AuthorizationCodeResult,
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthToken,
)


class Kept:
    def __init__(self, file):
        self._file = Path(file)
        self._kept = json.loads(self._file.read_text()) if self._file.exists() else {}

    def _keep(self, name, model):
        self._kept[name] = model.model_dump(mode="json")
        self._file.write_text(json.dumps(self._kept))

    async def get_tokens(self):
        return OAuthToken(**self._kept["tokens"]) if "tokens" in self._kept else None

    async def set_tokens(self, tokens):
        self._keep("tokens", tokens)

    async def get_client_info(self):
        known = self._kept.get("client")
        return OAuthClientInformationFull(**known) if known else None

    async def set_client_info(self, client_info):
        self._keep("client", client_info)


async def open_page(url):
    print(json.dumps({"open": url}), flush=True)


async def read_answer():
    return AuthorizationCodeResult(**dict(parse_qsl(urlsplit(input()).query)))


async def main(url, mode, file, back):
    metadata = OAuthClientMetadata(client_name="Python", redirect_uris=[back])
    auth = OAuthClientProvider(url, metadata, Kept(file), open_page, read_answer)
    async with (
        httpx2.AsyncClient(auth=auth, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        texts = [(await client.call_tool("whoami")).content[0].text for _ in range(2)]
        print(json.dumps({"texts": texts, "revision": client.protocol_version}), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
