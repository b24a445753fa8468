from support.bare_server import client, revision, server  # noqa: F401
