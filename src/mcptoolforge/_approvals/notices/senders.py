"""One attempt to send one notice. This is the only module that needs the extra `notify`."""

import json
from datetime import UTC, datetime

import apprise
import requests
import standardwebhooks
from apprise.conversion import text_to_markdown

from mcptoolforge._approvals.notices import text
from mcptoolforge._approvals.notices.quiet import quietly
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge.errors import ConfigurationError

_WEBHOOK_TIMEOUT = 15.0


class AppriseSender:
    def __init__(self, name: str, url: str) -> None:
        self.name = name
        # Apprise's time limit is off. With a limit, it sends on threads that Python waits for at
        # exit.
        asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
        with quietly():
            try:
                service = apprise.Apprise.instantiate(url, asset=asset)
            except ValueError:
                service = None
        if service is None:
            raise ConfigurationError(
                "is not a URL that Apprise can use. It is not shown, since it may hold a secret. "
                "`apprise --dry-run -vv -b test URL` says what is wrong with it."
            )
        self._apprise = apprise.Apprise(service, asset=asset)
        self._format = apprise.NotifyFormat.TEXT
        if service.resolve_format(self._format) == apprise.NotifyFormat.MARKDOWN:
            self._format = apprise.NotifyFormat.MARKDOWN

    def wants(self, event: str) -> bool:
        return event in text.HEADLINES

    def send(self, notice_id: str, notice: JSON) -> str | None:
        title, link, facts = text.for_people(notice)
        if self._format == apprise.NotifyFormat.MARKDOWN:
            # The text is escaped here, since Apprise would also escape the link and so break it.
            title, facts = map(text_to_markdown, [title, facts])
            link = f"[Open the request]({link})"
        # The link comes first, since some services cut a long message short.
        body = f"{link}\n\n{facts}"
        with quietly() as causes:
            if self._apprise.notify(body, title, body_format=self._format):
                return None
        return causes[0] if causes else "Apprise reported a failure"


class WebhookSender:
    def __init__(self, name: str, url: str, key: bytes) -> None:
        self.name = name
        self._url = url
        self._signer = standardwebhooks.Webhook(key)

    def wants(self, event: str) -> bool:
        return True

    def send(self, notice_id: str, notice: JSON) -> str | None:
        body, now = json.dumps(text.for_programs(notice)), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": notice_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(notice_id, now, body),
        }
        with (
            quietly(),
            requests.post(
                self._url,
                body,
                headers=headers,
                timeout=_WEBHOOK_TIMEOUT,
                allow_redirects=False,
                stream=True,  # The reply's body is never read.
            ) as response,
        ):
            if 200 <= response.status_code < 300:
                return None
            return f"HTTP status {response.status_code}"
