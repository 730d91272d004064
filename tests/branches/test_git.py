import base64
import functools
import http.server
import threading

import pytest

from paceline.prepare.branches.git import Repository
from paceline.prepare.branches.resolve import for_this_platform, resolve, stock_pins
from paceline.support.credentials import redact, restore
from paceline.support.errors import PacelineError
from tests import plants


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("https://me:p@ss@host/x.git", "https://host/x.git"),
        ("pkg @ git+https://token@host/x@v1", "pkg @ git+https://host/x@v1"),
        ("https://host/x.whl?token=t#sha256=0", "https://host/x.whl?hidden-6d8da37ddfe4#sha256=0"),
        ("ssh://git@host/x.git", "ssh://git@host/x.git"),
        ("https://host/x.git@main", "https://host/x.git@main"),
    ],
)
def test_credentials_come_out_of_a_url_and_go_back(written, shown):
    assert redact(written) == shown
    # The text differs from the original, so that handing the original back does not pass.
    other = " and https://elsewhere/y.git"
    assert restore(shown + other, written) == written + other


class PrivateFiles(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:s3cret").decode():
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", "Basic")
        return self.end_headers()


@pytest.fixture
def private_url(tmp_path):
    handler = functools.partial(PrivateFiles, directory=tmp_path / "source")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://me:s3cret@127.0.0.1:{server.server_port}/.git"
        server.shutdown()


def test_a_private_remote_resolves_and_checks_out_and_its_password_is_not_stored(
    tmp_path, private_url
):
    source = tmp_path / "source"
    first = plants.commit(source)
    plants.git(source, "tag", "--annotate", "--message", "release", "1.20")
    second = plants.commit(source, "None")
    plants.git(source, "update-server-info")
    repository = Repository(private_url, tmp_path / "cache")
    refs = ("main", "1.20", first[:8])
    assert [repository.commit_of(ref) for ref in refs] == [second, first, first]
    assert repository.commits_between(first, second) == [(first, "Run pass"), (second, "Run None")]
    with pytest.raises(PacelineError, match="no ancestor"):
        repository.commits_between(second, first)
    repository.check_out(first, tmp_path / "work")
    assert plants.git(tmp_path / "work", "rev-parse", "HEAD") == first
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


@pytest.mark.long
def test_stock_pins_hold_unless_a_branchs_runtime_needs_otherwise():
    stock = stock_pins("onnxruntime")
    assert set(for_this_platform(resolve(stock, []))) == set(stock)
    old = for_this_platform(resolve(stock, ["onnxruntime==1.17.3"]))
    assert {"onnxruntime==1.17.3", "numpy==1.26.4", "sympy==1.14.0"} <= set(old)
