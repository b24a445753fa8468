"""This server as an OAuth client of one upstream. The official SDK makes every request.

The SDK's `OAuthSteps` store nothing. So we can change tokens in one transaction with the trail, and
renew them under the same kind of lock as a login's tokens.
"""

import os
from typing import NamedTuple

from mcp.client.oauth import (
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
)

from mcptoolforge._gateway.account_settings import AccountSettings

_STEPS = OAuthSteps()
# The SDK may try three ways to send a client's secret, and the work under a lock has 30 seconds.
_TOKEN_TIMEOUT = 25


class UpstreamOAuth(NamedTuple):
    """Its methods raise the SDK's `OAuthError`."""

    url: str
    settings: AccountSettings

    async def start(self, client_name: str, redirect_uri: str) -> PendingAuthorization:
        """With no `client_id`, each connection registers a client of its own."""
        context = self._context(client_name, redirect_uri)
        discovery = await _STEPS.discover(context)
        scopes = await _STEPS.select_scopes(context, discovery)
        client = await _STEPS.get_client(context, discovery, scopes)
        return await _STEPS.start_authorization(context, discovery, client, scopes)

    async def finish(self, pending: PendingAuthorization, callback_url: str) -> Tokens:
        return await _STEPS.finish_authorization(self._context(), pending, callback_url)

    async def renew(self, tokens: Tokens) -> Tokens:
        return await _STEPS.refresh(self._context(), tokens)

    async def revoke(self, tokens: Tokens) -> bool:
        """False if the authorization server has no way to revoke tokens."""
        return await _STEPS.revoke(self._context(), tokens)

    def _context(self, name: str | None = None, redirect_uri: str | None = None) -> StepContext:
        client, settings = None, self.settings
        if settings.client_id and settings.issuer:
            client = RegisteredClient(
                issuer=settings.issuer, client_id=settings.client_id, client_secret=self.secret()
            )
        for_sdk = ServerSettings(
            client=client,
            issuer=settings.issuer,
            scopes=settings.scopes,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=bool(settings.issuer),
            token_timeout=_TOKEN_TIMEOUT,
        )
        return StepContext(server_url=self.url, settings=for_sdk, client_name=name)

    def secret(self) -> str | None:
        variable = self.settings.client_secret_env
        if variable and not os.environ.get(variable):
            raise OAuthError(f"The variable {variable}, for the client's secret, is not set")
        return os.environ[variable] if variable else None
