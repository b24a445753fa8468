"""What the official suite's client scenarios run: a gateway in front of their server.

A caller of the gateway lists and calls the tools, so every request to the suite is our client's.
"""

import asyncio
import functools
import json
import os
import sys
import time

import httpx2
import jwt
from mcp.client import oauth

from mcptoolforge._client import logins
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

URL = sys.argv[-1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT") or "{}")


async def visit(url):
    """In place of a person's browser."""

    async def follow():
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            await browser.get(url)

    visit.task = asyncio.create_task(follow())


async def issuer():
    return (
        await logins.oauth_for(URL, logins.OAuthClient()).discover()
    ).authorization_server.issuer


async def credentials():
    if not SCENARIO.startswith("auth/"):
        return None
    if "client-credentials" in SCENARIO or "enterprise" in SCENARIO:
        return await machine_credentials()
    client = logins.OAuthClient()
    if "cimd" in SCENARIO:
        client = client._replace(metadata_url="https://conformance-test.local/client-metadata.json")
    if "client_id" in CONTEXT:
        client = logins.OAuthClient(CONTEXT["client_id"], CONTEXT["client_secret"], await issuer())
    sign_in = functools.partial(oauth.authorize_in_browser, open_url=visit, timeout=10)
    return logins.oauth_for(URL, client, sign_in)


async def machine_credentials():
    """With no person there is no `login`. These go to `from_mcp` as a user's own would."""
    client = {"issuer": await issuer(), "client_id": CONTEXT["client_id"]}
    if "private_key_pem" in CONTEXT:
        return oauth.ClientCredentialsAuth(URL, **client, assertion_provider=sign, scopes=[])
    client["client_secret"] = CONTEXT["client_secret"]
    if "enterprise" not in SCENARIO:
        return oauth.ClientCredentialsAuth(URL, **client, scopes=[])
    registered = oauth.RegisteredClient(**client, token_endpoint_auth_method="client_secret_basic")
    settings = oauth.ServerSettings(client=registered, grant=oauth.jwt_bearer(exchange), scopes=[])
    app = oauth.OAuthApp("test", store=oauth.InMemoryOAuthStore(), server_settings={URL: settings})
    return app.auth(URL, user_id="local")


async def sign(audience):
    name, now = CONTEXT["client_id"], int(time.time())
    claims = {"iss": name, "sub": name, "aud": audience, "iat": now, "exp": now + 60}
    claims["jti"] = os.urandom(8).hex()
    return jwt.encode(claims, CONTEXT["private_key_pem"], CONTEXT.get("signing_algorithm", "ES256"))


async def exchange(context):
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": CONTEXT["idp_id_token"],
        "audience": context.issuer,
        "resource": context.resource,
        "client_id": CONTEXT["idp_client_id"],
    }
    async with httpx2.AsyncClient(trust_env=False) as client:
        return (await client.post(CONTEXT["idp_token_endpoint"], data=form)).json()["access_token"]


def answer(question):
    """A person who accepts each form as it is filled in."""
    fields = (question.schema or {}).get("properties", {})
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    content |= {name: True for name, field in fields.items() if field["type"] == "boolean"}
    return {"action": "accept", "content": content}


def calls_of(tools):
    if "toolCalls" in CONTEXT:
        return [(each["name"], each["arguments"]) for each in CONTEXT["toolCalls"]]
    if SCENARIO == "json-schema-2020-12-preservation":
        schema = next(each for each in tools if each.name == "json_schema_2020_12_tool")
        return [("json_schema_echo", {"schema": schema.input_schema})]
    if SCENARIO == "json-schema-ref-no-deref":
        return []  # Its server only lists.
    samples = {"number": 2, "integer": 2, "boolean": True}
    return [
        (tool.name, {name: samples.get(field.get("type"), "text") for name, field in fields})
        for tool in tools
        for fields in [tool.input_schema.get("properties", {}).items()]
    ]


async def main():
    server = from_mcp(URL, credentials=await credentials())
    async with MCPTestClient(server, answers=answer) as client:
        for name, arguments in calls_of(await client.list_tools_async()):
            print(await client.request_async("tools/call", {"name": name, "arguments": arguments}))
        for resource in await client.list_resources_async():
            await client.request_async("resources/read", {"uri": resource.uri})
        for prompt in await client.list_prompts_async():
            await client.request_async("prompts/get", {"name": prompt.name})


asyncio.run(main())
