"""A login's settings, once they are checked."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from typing import Literal

from mcptoolforge._auth.login.people import Rights
from mcptoolforge._protocol.jsonrpc import JSON


@dataclass(frozen=True, kw_only=True)
class LoginConfig:
    provider: Literal["openid", "github"]
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    url: str
    rights: Rights
    provider_scopes: list[str]
    provider_params: dict[str, str]
    token_lifetime: float
    session_lifetime: float
    private_networks: list[IPv4Network | IPv6Network]
    clients: list[JSON]
    client_documents: bool
    client_documents_proxy: str | None = field(repr=False)
