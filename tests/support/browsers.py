"""What a browser does with the address that it is started with, for tests that have no browser."""

import httpx2


def redeemed(ticket_url):
    """The address that a ticket leads to."""
    reply = httpx2.post(ticket_url, trust_env=False)
    assert reply.status_code == 303, reply.text
    return str(httpx2.URL(ticket_url).join(reply.headers["location"]))
