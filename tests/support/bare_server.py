"""Fixtures for an empty server and its test client. A folder's conftest.py imports them."""

import pytest
from support import spec

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient


@pytest.fixture(params=[spec.STATELESS, spec.HANDSHAKES[0]])
def revision(request):
    return request.param


@pytest.fixture
def server():
    return MCPServer("shop")


@pytest.fixture
def client(server, revision):
    """A bare client of `server`, once for each era."""
    return MCPTestClient(server, revision=revision)
