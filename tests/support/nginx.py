"""A real nginx in front of a server, under the path prefix /tools/foldwise."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.server import wait_until

CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{
        listen 127.0.0.1:{port};
        location /tools/foldwise/ {{
            proxy_pass {upstream}/;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Prefix /tools/foldwise;
        }}
    }}
}}
"""


@contextmanager
def start_nginx(server):
    """Yield the URL of a proxy for `server`, without the path prefix."""
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("nginx is not installed.")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (server.directory / "nginx.conf").write_text(CONFIG.format(port=port, upstream=server.url))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([nginx, "-p", server.directory, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
