"""An app's page as a `ui://` resource, with our script in it."""

import re
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from mcptoolforge._catalog.registry import Mount, Registry
from mcptoolforge._catalog.resources import RESOURCES, Resource
from mcptoolforge._extensions.apps.app import App, described, read_page
from mcptoolforge._extensions.apps.extension import AppsExtension
from mcptoolforge._protocol.apps import (
    APPS_EXTENSION,
    PAGE_SCHEME,
    PAGE_TYPE,
    SCRIPT_START,
    mounted_page_uri,
)
from mcptoolforge._protocol.content import EmbeddedResource
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge.errors import ConfigurationError, ResourceExecutionError, ToolRegistrationError

_COMMENTS = r"(?:\s|<!--.*?-->)*+"
_DOCTYPE = re.compile(rf"{_COMMENTS}<!doctype", re.IGNORECASE | re.DOTALL)
# The opening tags that must stay ahead of our script. The script goes before everything else.
_OPENING = re.compile(
    rf"""(?:{_COMMENTS}<(?:!doctype|html|head|meta)(?=[\s>])(?:[^>"']|"[^"]*"|'[^']*')*+>)*+""",
    re.IGNORECASE | re.DOTALL,
)


class Page(Resource):
    needs_apps = True

    def __init__(self, owner: Registry, app: App) -> None:
        self.described_app = described(app)
        self._source, description, ui = self.described_app
        self._meta = {"ui": ui} if ui else None
        self._prefix = ""
        super().__init__(
            owner,
            f"{PAGE_SCHEME}{quote(owner.name, safe='')}/{quote(app.name, safe='')}",
            self._read,
            {
                "name": app.name,
                "description": description or "A page that shows the result of a tool.",
                "mime_type": PAGE_TYPE,
                "meta": self._meta,
            },
        )

    def _read(self) -> str:
        if isinstance(self._source, str):
            return self._source
        try:
            return read_page(self._source)
        except ConfigurationError as error:
            raise ResourceExecutionError("The page's file can no longer be read.") from error

    def mounted(self, mount: Mount) -> Self:
        mounted = super().mounted(mount)
        if prefix := mount.prefix:
            mounted.key = mounted_page_uri(self.key, prefix)
            mounted._prefix = f"{prefix}_{self._prefix}"
        return mounted

    def contents(self, uri: str, value: Any) -> EmbeddedResource:
        return EmbeddedResource(uri, with_script(value, self._prefix), PAGE_TYPE, meta=self._meta)


def link(owner: Registry, tool: ToolSpec, app: object) -> None:
    """Declare the extension, and serve the tool's page if it has one."""
    if app is not None:
        tool.ui = {"resourceUri": _served(owner, tool, app).key, **tool.ui}
    owner.use_extension(APPS_EXTENSION, AppsExtension)


def _served(owner: Registry, tool: ToolSpec, app: object) -> Resource:
    refusal = f"Tool '{tool.name}' cannot be registered"
    if not isinstance(app, App):
        raise ToolRegistrationError(
            f'{refusal}: write app=App("chart.html"), with App from mcptoolforge.apps.'
        )
    page, resources = Page(owner, app), RESOURCES.of(owner)
    earlier = resources.get(page.key)
    if earlier is None:
        return resources.add(page)
    if isinstance(earlier, Page) and earlier.described_app == page.described_app:
        return earlier
    raise ToolRegistrationError(
        f"{refusal}: '{page.key}' is already another page. "
        "Give both tools the same App, or give this App another name=."
    )


@cache
def _script() -> str:
    return Path(__file__).with_name("page.js").read_text(encoding="utf-8")


def with_script(html: str, prefix: str) -> str:
    if not _DOCTYPE.match(html):
        html = f"<!doctype html>\n{html}"
    opening = _OPENING.match(html)
    assert opening
    script = f'{SCRIPT_START}{prefix}">\n{_script()}</script>'
    return html[: opening.end()] + script + html[opening.end() :]
