"""The page's static files and their response headers."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("path", "media_type"),
    [
        ("/", "text/html"),
        ("/static/main.js", "text/javascript"),
        ("/static/views/prediction.js", "text/javascript"),
        ("/static/theme.css", "text/css"),
        ("/static/plotly.min.js", "text/javascript"),
    ],
)
def test_static_file_has_security_policy_and_etag(http, path, media_type):
    response = http.get(path)
    assert (response.status_code, response.headers["content-type"].split(";")[0]) == (
        200,
        media_type,
    )
    assert "default-src 'none'; script-src 'self';" in response.headers["content-security-policy"]
    assert http.get(path, headers={"If-None-Match": response.headers["etag"]}).status_code == 304


@pytest.mark.parametrize(
    "path", ["", "nope.js", "views", "%2e%2e/__init__.py", "a%00b", "x" * 5000, "widgetbundle.js"]
)
def test_other_paths_return_404(http, path):
    response = http.get(f"/static/{path}")
    assert (response.status_code, response.json()["status"]) == (404, 404)


def test_plotly_is_not_imported():
    script = "import sys, gpserve.api.page; sys.exit('plotly' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
