"""The tokens that `mcptoolforge login` got, one private folder for each URL."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from mcptoolforge._client.connecting import ServerAddress
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.locations import state_folder, state_folders

_CLIENT_FILE = "client.json"


class OAuthClient(NamedTuple):
    """How we are known to the authorization server. With nothing set, we register there."""

    client_id: str | None = None
    secret: str | None = None
    issuer: str | None = None
    metadata_url: str | None = None
    scopes: list[str] | None = None
    port: int | None = None


def folder_for(url: str) -> Path:
    """Return the folder for this URL's tokens.

    Every state folder is searched, because a host may start us without the environment variable
    that was set when the person signed in.
    """
    name = Path("logins", hashlib.sha256(url.encode()).hexdigest()[:32])
    known = (folder / name for folder in state_folders())
    return next((each for each in known if each.is_dir()), state_folder() / name)


def remember(url: str, client: OAuthClient) -> None:
    file = folder_for(url) / _CLIENT_FILE
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with open(descriptor, "w", encoding="utf-8") as opened:
        json.dump(client._asdict(), opened)


def saved_auth(address: ServerAddress) -> Any:
    """Return the `httpx2.Auth` for this address, or None.

    Credentials or an Authorization header in the address take priority over a saved sign-in.
    """
    if address.credentials or any(name.lower() == "authorization" for name in address.headers):
        return address.credentials
    try:
        saved = (folder_for(address.url) / _CLIENT_FILE).read_text(encoding="utf-8")
    except FileNotFoundError:
        return None
    return oauth_for(address.url, OAuthClient(**json.loads(saved)))


def oauth_for(url: str, client: OAuthClient, sign_in: Any = None) -> Any:
    """An `httpx2.Auth`. Without `sign_in` it refreshes tokens, and never opens a browser."""
    from mcp.client import oauth

    settings: JSON = {"scopes": client.scopes}
    if client.port:
        settings["redirect_uri"] = f"http://127.0.0.1:{client.port}/callback"
        settings["allow_fixed_redirect_uri"] = True
    if client.client_id and client.issuer:
        settings["client"] = oauth.RegisteredClient(
            issuer=client.issuer, client_id=client.client_id, client_secret=client.secret
        )
    folder = folder_for(url)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    app = oauth.OAuthApp(
        "MCPToolForge",
        store=oauth.FileOAuthStore(folder, encryption_key=None),
        authorization_handler=sign_in,
        client_metadata_url=client.metadata_url,
        server_settings={url: oauth.ServerSettings(**settings)},
    )
    return app.auth(url, user_id="local")
