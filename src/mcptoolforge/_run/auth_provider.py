"""The kind of `auth=` that needs routes and the store. A plain verifier is only a function."""

from typing import Protocol, runtime_checkable

from mcptoolforge._run.auth_service import AuthService
from mcptoolforge._run.run import Run


@runtime_checkable
class AuthProvider(Protocol):
    def __attach__(self, run: Run, endpoint_path: str) -> AuthService:
        """Check the settings, and do no I/O. Some runs are made only to be checked."""
