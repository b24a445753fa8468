"""GitHub, which has OAuth but no OpenID Connect for people: its API says who has signed in."""

from urllib.parse import quote, urlsplit

from mcptoolforge._auth.claims import shown
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.identity_provider import (
    IdentityProvider,
    IssuedTokens,
    PersonRefusedError,
    ProviderEndpoints,
)
from mcptoolforge._auth.login.people import Person
from mcptoolforge._auth.login.web import FetchedReply, NoAnswerError
from mcptoolforge._protocol.jsonrpc import JSON

_PAGE = 100
_MOST_PAGES = 10


def api_of(base_url: str) -> str:
    host = urlsplit(base_url).netloc
    is_in_the_cloud = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}" if is_in_the_cloud else f"{base_url}/api/v3"


class GitHub(IdentityProvider):
    # GitHub keeps ten tokens for each person and application, and revokes one at the eleventh.
    limits_tokens = True

    def __init__(self, config: LoginConfig, callback_url: str) -> None:
        super().__init__(config, callback_url)
        self._api = api_of(config.issuer)
        has_groups = any(name.startswith(("org:", "team:")) for name in config.rights.names)
        self._reads_groups = has_groups or "read:org" in config.provider_scopes

    @property
    def identity_scopes(self) -> list[str]:
        return ["user:email", "read:org"] if self._reads_groups else ["user:email"]

    async def endpoints(self, *, afresh: bool = False) -> ProviderEndpoints:
        if afresh:  # GitHub has no discovery document. This request shows whether it is up.
            answer = await self.web.ask("GET", f"{self._api}/rate_limit")
            if answer.status >= 500:
                raise NoAnswerError(f"{self._api} answered with status {answer.status}")
        oauth = f"{self.config.issuer}/login/oauth"
        urls = f"{oauth}/authorize", f"{oauth}/access_token"
        return ProviderEndpoints(
            *urls, "client_secret_post", self.identity_scopes, {}, "select_account"
        )

    async def revoke(self, access_token: str) -> None:
        url = f"{self._api}/applications/{quote(self.config.client_id, safe='')}/token"
        ours = self.config.client_id, self.config.client_secret
        answer = await self.web.ask("DELETE", url, auth=ours, json={"access_token": access_token})
        # GitHub answers 404 for a token that is already gone.
        if answer.status not in (204, 404):
            raise NoAnswerError(f"{url} answered with status {answer.status}")

    async def check_response_issuer(self, named: str | None) -> None:
        if named not in (None, self.config.issuer, f"{self.config.issuer}/login/oauth"):
            raise PersonRefusedError(f"the response names the issuer {shown(named)}")

    async def identify(self, issued: IssuedTokens, nonce: str) -> Person:
        try:
            return await self._person(issued.tokens.access)
        except (LookupError, TypeError) as error:
            raise NoAnswerError(f"{self._api} did not answer as GitHub does: {error!r}") from None

    async def identify_again(self, issued: IssuedTokens, known: Person) -> Person:
        person = await self.identify(issued, "")
        if person.subject != known.subject:
            raise PersonRefusedError("the token is another person's")
        return person

    async def _person(self, token: str) -> Person:
        answer = await self._get("/user", token)
        if answer.status != 200:
            raise PersonRefusedError(f"GitHub answered with status {answer.status}")
        user = answer.body
        if type(user["id"]) is not int:
            raise TypeError("the id is not a number")
        emails = await self._listed("/user/emails", token)
        emails.sort(key=lambda each: not each["primary"])
        addresses = [each["email"] for each in emails if each["verified"] is True]
        # Groups get a prefix, because an organization's name may look like a person's id.
        groups = []
        if self._reads_groups:
            for organization in await self._listed("/user/orgs", token):
                groups.append(f"org:{organization['login']}".lower())
            for team in await self._listed("/user/teams", token):
                groups.append(f"team:{team['organization']['login']}/{team['slug']}".lower())
        subject = str(user["id"])
        claims = {"sub": subject, "id": user["id"], "login": user["login"], "groups": groups}
        claims["name"] = user.get("name")
        if addresses:
            claims |= {"email": addresses[0], "email_verified": True}
        return Person(self.config.issuer, subject, addresses, groups, claims, list(claims))

    async def _listed(self, path: str, token: str) -> list[JSON]:
        """Read every page of a list. It is empty if the application may not read it."""
        items: list[JSON] = []
        for page in range(1, _MOST_PAGES + 1):
            answer = await self._get(f"{path}?per_page={_PAGE}&page={page}", token)
            if answer.status != 200:
                break
            items += answer.body
            if len(answer.body) < _PAGE:
                break
        return items

    async def _get(self, path: str, token: str) -> FetchedReply:
        url = self._api + path
        answer = await self.web.ask("GET", url, headers={"Authorization": f"Bearer {token}"})
        if answer.status == 401:
            raise PersonRefusedError("GitHub no longer takes the person's token")
        is_limited = answer.status == 403 and "rate limit" in str(answer.body).lower()
        if is_limited or answer.status not in (200, 403, 404):
            raise NoAnswerError(f"{url} answered with status {answer.status}")
        return answer
