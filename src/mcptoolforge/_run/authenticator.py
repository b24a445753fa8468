"""From a bearer token to its principal, by a server's `auth=`: a login, verifiers, or both."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from mcptoolforge._run.auth_service import SESSION_CLAIM, AuthService
from mcptoolforge._run.callers import Principal, collected_refusals, log_refusal


class CallerAuthenticator:
    """Checks a token against each entry of `auth=`.

    A caller is identified by an issuer and a subject. No entry may return the callers of another.
    """

    def __init__(self, login: AuthService | None, verifiers: list[Any]) -> None:
        self._login = login
        # Tokens from `pyproject.toml` are read from the environment only now.
        self._verifiers = [each if callable(each) else each.__verifier__() for each in verifiers]
        self.is_mixed = len(verifiers) + bool(login) > 1
        self._declared = {name for each in self._verifiers for name in _issuers_of(each)}
        if login:
            self._declared.add(login.provider_issuer)
        self._undeclared = [each for each in self._verifiers if not _issuers_of(each)]
        # Tokens from `pyproject.toml` name their owners, so the inbox needs no `identify=`.
        self.identify: Callable[[Principal], str] | None = None
        if len(verifiers) == 1:
            self.identify = getattr(verifiers[0], "__identify__", None)

    def described(self, name: str) -> Any:
        """Return an attribute, such as `audience`, of the first verifier that has it."""
        return next(filter(None, (getattr(each, name, "") for each in self._verifiers)), "")

    async def verify(self, token: str) -> Principal | None:
        """Return None for a token that is not valid. An error means that it cannot be checked."""
        # A login's token goes to no verifier, which might send it to another server.
        if self._login and (not self._verifiers or self._login.has_issued(token)):
            return await self._login.verify(token)
        if not self.is_mixed:
            return await verified(self._verifiers[0], token)
        failure = None
        with collected_refusals() as reasons:
            for verifier in self._verifiers:
                try:
                    if principal := await verified(verifier, token):
                        return self._kept_apart(principal, verifier)
                except Exception as error:  # A later verifier may still know the token.
                    failure = failure or error
        if failure:
            raise failure
        log_refusal("; ".join(["no entry of auth= accepts it", *reasons]))
        return None

    def _kept_apart(self, principal: Principal, verifier: Any) -> Principal:
        issuer = principal.issuer
        if issuer.rstrip("/") in self._declared - _issuers_of(verifier):
            raise ValueError(
                f"A verifier gave a Principal with the issuer {issuer!r}, which belongs to another "
                "entry of auth=. Give its callers an issuer of their own."
            )
        # Functions and fixed tokens declare no issuer, so two of them could name the same caller.
        if verifier in self._undeclared[1:]:
            issuer = f"verifier {self._undeclared.index(verifier) + 1} {issuer}".rstrip()
        # Only the login may say which of its sessions a caller has.
        claims = {name: value for name, value in principal.claims.items() if name != SESSION_CLAIM}
        return dataclasses.replace(principal, issuer=issuer, claims=claims)


async def verified(verifier: Any, token: str) -> Principal | None:
    """Call a verifier, which may be plain or async."""
    principal = verifier(token)
    if inspect.isawaitable(principal):
        principal = await principal
    if not (principal is None or principal is False or isinstance(principal, Principal)):
        raise TypeError(f"auth must give a Principal or None: {type(principal).__name__}")
    return principal or None


def _issuers_of(verifier: Any) -> set[str]:
    return {issuer.rstrip("/") for issuer in getattr(verifier, "__issuers__", ())}
