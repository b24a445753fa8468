"""`App`: a page as its author declares it."""

import os
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Literal, get_args

from mcptoolforge._extensions.paths import beside
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.settings import is_string_list
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

Permission = Literal["camera", "microphone", "geolocation", "clipboardWrite"]

LARGEST_PAGE = 10_000_000
# A host copies origins into a Content-Security-Policy header, where a space or a semicolon would
# begin another rule.
_ORIGIN = re.compile(
    r"(?:https?|wss?)://(?:(?:\*\.)?[A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(?::(?:[0-9]+|\*))?"
    r"(?:/[A-Za-z0-9._~%@/+-]*)?"
)


class App:
    """An HTML page that a host shows in place of a tool's result.

    A relative `path` starts at the folder of the file that makes the `App`. The page can reach
    only the origins that are listed here.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        html: str | None = None,
        name: str | None = None,
        description: str | None = None,
        connect_domains: Collection[str] = (),
        resource_domains: Collection[str] = (),
        frame_domains: Collection[str] = (),
        base_uri_domains: Collection[str] = (),
        permissions: Collection[Permission] = (),
        domain: str | None = None,
        prefers_border: bool | None = None,
    ) -> None:
        self._source: Path | str
        if isinstance(path, str | os.PathLike) and html is None:
            self._source = beside(sys._getframe(1), path)
            self._name = name or Path(path).name
            read_page(self._source)
        elif isinstance(html, str) and path is None and name:
            self._source = html
            self._name = name
        else:
            raise ConfigurationError('Write App("chart.html"), or App(html="...", name="chart").')
        for option, text in {"name": name, "description": description, "domain": domain}.items():
            if not isinstance(text, str | None):
                raise ConfigurationError(f"An app's {option} must be text.")
        if not isinstance(prefers_border, bool | None):
            raise ConfigurationError("An app's prefers_border must be True or False.")
        csp = present(
            connectDomains=_checked_origins(connect_domains, "connect_domains"),
            resourceDomains=_checked_origins(resource_domains, "resource_domains"),
            frameDomains=_checked_origins(frame_domains, "frame_domains"),
            baseUriDomains=_checked_origins(base_uri_domains, "base_uri_domains"),
        )
        self._description = description
        self._ui = present(
            csp=csp or None,
            permissions=_checked_permissions(permissions),
            domain=domain,
            prefersBorder=prefers_border,
        )

    @property
    def name(self) -> str:
        """The end of the page's URI. It is the file's name, unless another was given."""
        return self._name

    def __repr__(self) -> str:
        return f"<App {self._name!r}>"


def described(app: App) -> tuple[Path | str, str | None, JSON]:
    """The page's file or text, its description, and what it asks of the host."""
    return app._source, app._description, app._ui


def read_page(file: Path) -> str:
    try:
        if file.stat().st_size > LARGEST_PAGE:
            raise ConfigurationError(f"The app's page '{file}' is over {LARGEST_PAGE:,} bytes.")
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigurationError(
            f"The app's page '{file}' cannot be read: {error.strerror}. "
            "A relative path starts at the folder of the file that makes the App."
        ) from None
    except UnicodeError:
        raise ConfigurationError(f"The app's page '{file}' must be saved as UTF-8.") from None


def _checked_origins(origins: Collection[str], option: str) -> list[str] | None:
    if not is_string_list(origins):
        raise ConfigurationError(f'{option} must be a list, such as ["https://example.com"].')
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            raise ConfigurationError(
                f"{option} lists {origin!r}, which is not an origin. "
                "Write it as https://example.com or https://*.example.com."
            )
    return sorted(set(origins)) or None


def _checked_permissions(permissions: Collection[str]) -> JSON | None:
    if not is_string_list(permissions):
        raise ConfigurationError('permissions must be a list, such as ["camera"].')
    known = get_args(Permission)
    for name in permissions:
        if name not in known:
            hint = suggestion(name, known) or f". Use one of: {', '.join(known)}."
            raise ConfigurationError(f"An app cannot ask for the permission '{name}'{hint}")
    return {name: {} for name in sorted(permissions)} or None
