import contextlib

import pytest
from support.http_service import running_service

from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient


@pytest.fixture
def service():
    with running_service() as running:
        yield running


@pytest.fixture
def elsewhere():
    """Another origin."""
    with running_service() as running:
        yield running


@pytest.fixture
def connect(service):
    """From a description to a client that says yes, for a server in front of `service`."""
    with contextlib.ExitStack() as clients:

        def connect(description, **options):
            server = from_openapi(description, **{"base_url": service.url} | options)
            return clients.enter_context(MCPTestClient(server, answers="accept"))

        yield connect
