"""Servers that stall, hang up, change their file or leave HTTPS."""

import hashlib
import io
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants as hub

from gda_lightning.data import download as downloads
from gda_lightning.errors import RunError
from tests.loopback import serving

CONTENT = np.random.default_rng(0).bytes(3000)
MD5, TARGET = hashlib.md5(CONTENT).hexdigest(), Path("cache/file.bin")


class Host(BaseHTTPRequestHandler):
    """Serves ranges as RFC 9110 says. Each request takes the next of the server's `limits`."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        host = self.server
        host.asked.append(self.headers)
        if host.moved_to:
            self.send_response(302)
            self.send_header("Location", host.moved_to)
            return self.end_headers()
        tag, start = f'"{hashlib.md5(host.content).hexdigest()}"', 0
        if host.serves_ranges and self.headers["Range"] and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        self.send_response(206 if start else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(host.content) - start))
        self.end_headers()
        host.sent += self.wfile.write(
            host.content[start:][: host.limits.pop(0) if host.limits else None]
        )
        return host.may_hang_up.wait(5)


def prepared(host, scheme="http"):
    host.content, host.limits, host.serves_ranges, host.moved_to = CONTENT, [], True, None
    host.asked, host.sent, host.may_hang_up = [], 0, threading.Event()
    host.url = f"{scheme}://127.0.0.1:{host.server_port}"
    host.may_hang_up.set()
    return host


@pytest.fixture
def host():
    with serving(Host) as server:
        yield prepared(server)


@pytest.fixture
def secure_host(monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"openssl {request} {names}".split(), check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", "cert")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    with serving(Host, tls) as server:
        yield prepared(server, "https")


def fetch(*hosts, check=MD5, **options):
    return downloads.download([x.url for x in hosts], TARGET, check, "", **options).read_bytes()


def stop_after(count, host, **options):
    host.limits = [count, 0]
    with pytest.raises(RunError, match="same command continues"):
        fetch(host, **options)
    assert not TARGET.exists()


def test_a_connection_that_keeps_dropping_gives_the_whole_file(host):
    host.limits = [700] * 9
    assert fetch(host) == CONTENT
    assert host.sent == len(CONTENT) + 4  # Each further request repeats one byte.
    assert {x.name for x in TARGET.parent.iterdir()} <= {"file.bin", "file.bin.lock"}


@pytest.mark.parametrize(("ranges", "sent"), [(True, 3002), (False, 5000)])
def test_the_next_command_continues(ranges, sent, host):
    stop_after(2000, host)
    host.serves_ranges = ranges
    assert fetch(host) == CONTENT
    assert host.sent == sent


def test_two_versions_of_a_file_without_a_checksum_are_never_joined(host):
    stop_after(2000, host, check=Path.exists)
    host.content = CONTENT[::-1]
    assert fetch(host, check=Path.exists) == CONTENT[::-1]


def test_a_damaged_part_is_fetched_again(host):
    stop_after(2000, host)
    next(TARGET.parent.glob(".part-*.bin")).write_bytes(bytes(2000))
    assert fetch(host) == CONTENT


def test_a_silent_server_is_given_up(host, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.1)
    host.limits = [0]
    host.may_hang_up.clear()
    with pytest.raises(RunError, match="timed out"):
        fetch(host)
    host.may_hang_up.set()


def test_https_never_gives_way_to_http(secure_host, host, monkeypatch):
    secure_host.moved_to = host.url
    with pytest.raises(RunError, match="not HTTPS"):
        fetch(secure_host, host)
    secure_host.moved_to = None
    with monkeypatch.context() as patched:
        patched.delenv("SSL_CERT_FILE")
        with pytest.raises(RunError, match="CERTIFICATE_VERIFY_FAILED"):
            fetch(secure_host, host)
    assert not host.asked
    assert fetch(secure_host) == CONTENT


def test_a_token_does_not_follow_a_redirect(host):
    with serving(Host) as other:
        host.moved_to = prepared(other).url
        assert fetch(host, headers={"Authorization": "Bearer mine"}) == CONTENT
    assert [x.asked[0]["Authorization"] for x in (host, other)] == ["Bearer mine", None]


def test_the_released_pool_continues_too(host, monkeypatch):
    np.savez(file := io.BytesIO(), image=np.arange(1000))
    host.content, host.limits = file.getvalue(), [5000, 0]
    monkeypatch.setattr(hub, "HUGGINGFACE_CO_URL_TEMPLATE", host.url + "/{filename}")
    with pytest.raises(RunError, match="HF_HUB_OFFLINE"):
        downloads.download_released_pool("cifar10", Path("cache"))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with pytest.raises(RunError, match="continues"):
        downloads.download_released_pool("cifar10", Path("cache"))
    for _ in range(2):
        assert (
            downloads.download_released_pool("cifar10", Path("cache")).read_bytes() == host.content
        )
    assert host.sent == len(host.content) + 2


def test_an_error_page_is_not_kept_as_the_pool(host, monkeypatch):
    host.content = b"<html>Try again later</html>"
    monkeypatch.setattr(hub, "HUGGINGFACE_CO_URL_TEMPLATE", host.url + "/{filename}")
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with pytest.raises(RunError, match="not an npz file"):
        downloads.download_released_pool("cifar10", Path("cache"))
    assert not [file for file in Path("cache").rglob("*") if file.is_file() and file.stat().st_size]


@pytest.mark.parametrize("folder", ["", f"datasets--P2333--DM-Improves-AT/snapshots/{'0' * 40}"])
def test_a_pool_in_the_cache_is_found_in_either_layout(folder):
    root = Path("cache/downloads/huggingface")
    pool = root / folder / "cifar10/5m.npz"
    for file, text in ((pool, ""), (root / "datasets--P2333--DM-Improves-AT/refs/main", "0" * 40)):
        file.parent.mkdir(parents=True)
        file.write_text(text)
    assert downloads.download_released_pool("cifar10", Path("cache")).samefile(pool)
