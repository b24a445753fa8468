import secrets
import time

import pytest
from support.postgres import postgres as postgres
from support.receivers import endpoint as endpoint
from support.receivers import mailbox as mailbox


@pytest.fixture
def notice():
    def notice(**changes):
        request = secrets.token_hex(16)
        return {
            "event": "asked",
            "at": time.time(),
            "request": request,
            "version": 1,
            "server": "office",
            "tool": "refund",
            "caller": "ann@example.com",
            "question": "Refund 620.50 on order 7?",
            "by": ["finance"],
            "expires_at": 1_790_000_000.0,
            "reason": None,
            "link": f"https://office.example.com/approvals?request={request}",
        } | changes

    return notice
