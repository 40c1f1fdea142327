"""As much of a W&B server as a login and a run need, on the loopback interface."""

import base64
import gzip
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from tests.loopback import serving

KEY = "a" * 40
VIEWER = {"id": "1", "entity": "ada", "username": "ada", "flags": "{}", "teams": {"edges": []}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        self.server.seen.requests.append(self.path)

    def _answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        self.server.seen.other_hosts.append(self.path)
        self._answer(403, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if (
            self.headers["Authorization"]
            != "Basic " + base64.b64encode(f"api:{KEY}".encode()).decode()
        ):
            return self._answer(401, {"errors": [{"message": "user is not logged in"}]})
        if self.path != "/graphql":
            return self._answer(200, {})
        asked = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
        data = {"viewer": VIEWER}
        if "upsertBucket" in asked["query"]:
            self.server.seen.runs.append(run := asked["variables"])
            project = {"id": "1", "name": run["project"], "entity": {"id": "1", "name": "ada"}}
            data = {
                "upsertBucket": {"bucket": {"id": "1", "name": run["name"], "project": project}}
            }
        elif "createRunFiles" in asked["query"]:
            data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return self._answer(200, {"data": data})


@contextmanager
def running():
    with serving(_Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.seen = SimpleNamespace(url=url, requests=[], runs=[], other_hosts=[])
        yield server.seen
