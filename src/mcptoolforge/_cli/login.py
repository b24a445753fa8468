"""`mcptoolforge login`: sign in to another MCP server, for the gateway."""

import asyncio
import importlib.util
import os
import shutil

import click

from mcptoolforge._cli.terminal import echo, one_line
from mcptoolforge._client import connecting, logins
from mcptoolforge._client.errors import ClientError
from mcptoolforge._client.session import NoListener
from mcptoolforge._gateway.definitions import from_url

_SECRET_VARIABLE = "MCPTOOLFORGE_CLIENT_SECRET"


@click.command("login")
@click.argument("url")
@click.option("--scope", multiple=True, help="A scope to ask for. Default: what the server asks.")
@click.option(
    "--client-id", help=f"A client that you registered. Its secret is in ${_SECRET_VARIABLE}."
)
@click.option("--issuer", metavar="URL", help="The authorization server of that client.")
@click.option("--client-metadata-url", metavar="URL", help="Your client's metadata document.")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="N", help="Return to 127.0.0.1:N/callback."
)
@click.option("--forget", is_flag=True, help="Sign out: revoke and delete the tokens.")
def command(
    url: str,
    scope: tuple[str, ...],
    client_id: str | None,
    issuer: str | None,
    client_metadata_url: str | None,
    port: int | None,
    forget: bool,
) -> None:
    """Sign in to an MCP server in a browser.

    The tokens are kept in a folder that only you can read. `--mcp URL` then uses them.
    """
    if importlib.util.find_spec("mcp") is None:
        raise click.ClickException("login needs the extra 'gateway'. Install the package with it.")
    if forget and (scope or client_id or issuer or client_metadata_url or port):
        raise click.UsageError("--forget takes only the URL.")
    if bool(client_id) != bool(issuer):
        raise click.UsageError("Give --client-id and --issuer together.")
    name = from_url(url, {}).name
    from mcp.client.oauth import OAuthError

    from mcptoolforge._client.browser_sign_in import was_denied

    secret = os.environ.get(_SECRET_VARIABLE) if client_id else None
    scopes = list(scope) or None
    client = logins.OAuthClient(client_id, secret, issuer, client_metadata_url, scopes, port)
    try:
        if forget:
            asyncio.run(_sign_out(url))
            echo(f"Signed out of {name}.")
        elif asyncio.run(_sign_in(url, client)):
            echo(f"Signed in to {name}. The tokens are in {logins.folder_for(url)}.")
        else:
            echo(f"{name} did not ask for a sign-in. Nothing was kept.")
    except (OAuthError, ClientError, ValueError) as error:
        if was_denied(error):
            raise click.ClickException(f"Access to {name} was denied.") from None
        raise click.ClickException(one_line(f"The sign-in to {name} failed: {error}")) from None


async def _sign_in(url: str, client: logins.OAuthClient) -> bool:
    from mcp.client.oauth import AuthorizationFailedError, OAuthError

    from mcptoolforge._client.browser_sign_in import BrowserSignIn

    in_browser = BrowserSignIn(_open_browser)
    auth = logins.oauth_for(url, client, in_browser)
    before, address = await auth.get_tokens(), connecting.ServerAddress(url, {})
    try:
        session = await connecting.over_http(address, NoListener(), {}, auth)
    except ClientError as error:
        raise in_browser.failure or error from None
    await session.close()
    # Connecting may not start a sign-in: a server may ask for one only when a tool is called, and a
    # second sign-in may be for more scopes.
    if await auth.get_tokens() == before:
        try:
            await auth.authorize()
        except OAuthError as error:
            if before or isinstance(error, AuthorizationFailedError):
                raise
            shutil.rmtree(logins.folder_for(url), ignore_errors=True)
            return False
    logins.remember(url, client)
    return True


def _open_browser(url: str) -> None:
    """Open the sign-in page.

    Keep its address private, since whoever has it can finish the sign-in with an account of their
    own.
    """
    from mcptoolforge._web.browser import open_other_site

    echo(f"If no browser opens, go to {url}", err=True)
    open_other_site(url)


async def _sign_out(url: str) -> None:
    auth = logins.saved_auth(connecting.ServerAddress(url, {}))
    if auth:
        await auth.delete_tokens()
    shutil.rmtree(logins.folder_for(url), ignore_errors=True)
