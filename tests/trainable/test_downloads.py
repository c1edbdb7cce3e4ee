import hashlib
import http.server
import threading
from types import SimpleNamespace

import pytest

from raysearch import InputError, download

FILE, PAGE = bytes(range(256)), b"\n<!DOCTYPE html>\n<title>Moved</title>"
BINARY = "application/octet-stream"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A server whose one file is `site.reply`, behind a redirection that is itself a page."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    site = SimpleNamespace(reply=(BINARY, FILE), served=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            arrived = self.path == "/there"
            kind, content = site.reply if arrived else ("text/html", PAGE)
            site.served += arrived
            self.send_response(200 if arrived else 302)
            self.send_header("Location", "/there")
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}/net.weights"
        site.cached = lambda: [path for path in tmp_path.rglob("*") if path.is_file()]
        yield site
        server.shutdown()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (("text/html; charset=utf-8", b"Please sign in"), "a web page"),
        ((BINARY, PAGE), "a web page"),
        ((BINARY, b"\xef\xbb\xbf<!-- portal --> <HTML lang=en>"), "a web page"),
        ((BINARY, b""), "is empty"),
    ],
)
def test_what_is_not_the_file_is_refused_and_never_cached(site, reply, cause):
    site.reply = reply
    with pytest.raises(InputError, match=f"Could not download {site.url}: .*{cause}"):
        download(site.url)
    assert not site.cached()
    site.reply = (BINARY, FILE)
    assert download(site.url).read_bytes() == FILE


def test_a_page_in_the_cache_is_dropped_and_a_file_is_kept(site):
    key = hashlib.sha256(site.url.encode()).hexdigest()[:16]
    path = download(site.url)
    assert path.parts[-4:] == ("raysearch", "downloads", key, "net.weights")
    assert (download(site.url), site.served) == (path, 1)
    path.write_bytes(PAGE)
    assert download(site.url).read_bytes() == FILE


def test_a_hash_is_checked_on_arrival_and_in_the_cache(site):
    url = f"{site.url}#sha256={hashlib.sha256(FILE).hexdigest()}"
    site.reply = (BINARY, FILE[::-1])
    with pytest.raises(InputError, match="SHA256 hash"):
        download(url)
    assert not site.cached()
    site.reply = (BINARY, FILE)
    download(url).write_bytes(FILE[:-1])
    assert download(url).read_bytes() == FILE
    assert (download(url).name, site.served) == ("net.weights", 3)
