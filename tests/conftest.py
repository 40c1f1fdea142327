import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

# The libraries read these when they are imported. No test may reach another machine.
os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "no_proxy": "127.0.0.1",
    # The networks are so small that more threads only wait for each other.
    "OMP_NUM_THREADS": "1",
}

import pytest
import torch

import gda_lightning
from tests.helpers import QUICK, ROOT, load_dataset


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """All 900 training digits."""
    return load_dataset("digits", tmp_path_factory.mktemp("digits"))


@pytest.fixture
def train():
    """`gda_lightning.train` at sizes that take a second."""
    return lambda *overrides, **keys: gda_lightning.train(*overrides, **{**QUICK, **keys})


@pytest.fixture
def sample():
    return lambda *overrides, **keys: gda_lightning.sample(*overrides, **{**QUICK, **keys})


@pytest.fixture
def python():
    """Run Python in a process of its own, in the test's folder."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


@pytest.fixture
def server(tmp_path):
    """A loopback web server for the files in `.folder`, which lists its `.requests`."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            # What huggingface_hub needs to know of a file.
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{Path(self.path).stem}"')
            super().end_headers()

        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{running.server_port}"
        yield SimpleNamespace(url=url, folder=folder, requests=requests)
        running.shutdown()
