"""A throwaway nginx on a free loopback port: a plain round-robin balancer."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.ports import free_port
from support.stdio import wait_until

_CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    upstream replicas {{ {servers} }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://replicas;
            proxy_http_version 1.1;
            proxy_set_header Host $http_host;
        }}
    }}
}}
"""


@contextlib.contextmanager
def nginx(ports):
    """Gives its URL."""
    program = shutil.which("nginx", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if not program:
        is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES")
        (pytest.fail if is_required else pytest.skip)("nginx is not installed")
    port = free_port()

    def is_listening():
        assert process.poll() is None, "nginx did not start"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as folder:
        servers = " ".join(f"server 127.0.0.1:{each} fail_timeout=1s;" for each in ports)
        Path(folder, "nginx.conf").write_text(_CONFIGURATION.format(servers=servers, port=port))
        with subprocess.Popen(
            [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        ) as process:
            try:
                wait_until(is_listening)
                yield f"http://127.0.0.1:{port}"
            finally:
                process.terminate()
