"""A real nginx on a free loopback port, as a reverse proxy."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.engines import find_free_port
from tests.polling import wait_until

_TEMPORARY_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def run_proxy(directory, prefix, upstream_url, strips_prefix):
    """Yields the URL at which `upstream_url` is published. Any other path is nginx's own 404."""
    executable = shutil.which("nginx") or pytest.skip("needs nginx on PATH")
    port = find_free_port()
    temporary_paths = "".join(f"{module}_temp_path .;" for module in _TEMPORARY_PATHS)
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid pid; events {{}}
        http {{
            access_log off; {temporary_paths}
            server {{
                listen 127.0.0.1:{port};
                location {prefix}/ {{
                    proxy_pass {upstream_url}{"/" if strips_prefix else ""};
                    proxy_set_header Host $http_host;
                }}
            }}
        }}""")
    process = subprocess.Popen([executable, "-p", directory, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_until((directory / "pid").exists)
        yield f"http://127.0.0.1:{port}{prefix}"
    finally:
        process.terminate()
        process.wait()
