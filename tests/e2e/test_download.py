"""A first start downloads the model, here from a hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from commands import failure_of, serving
from harness.cluster import Cluster
from harness.completions import complete

MODEL = "tests/tiny"
COMMIT = "c0" * 20


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        body = self.server.pages.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub(sharded_model):
    files = list(sharded_model.iterdir())
    listing = {"sha": COMMIT, "siblings": [{"rfilename": file.name} for file in files]}
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        server.pages = {f"/{MODEL}/resolve/{COMMIT}/{file.name}": file.read_bytes() for file in files}
        server.pages[f"/api/models/{MODEL}/revision/main"] = json.dumps(listing).encode()
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def variables(hub, tmp_path):
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    return {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "huggingface"), "HF_HUB_OFFLINE": "0"}


def test_the_first_start_shows_progress_and_the_second_needs_no_network(
    launch, tmp_path, hub, variables, sharded_model, tiny_model, reference
):
    cluster = serving(launch(Cluster(tmp_path, MODEL), **variables))
    for file in sharded_model.glob("*.safetensors"):
        assert f"downloading {file.name} 100%" in cluster.log_file.read_text()
    assert cluster.stop() == 0

    hub.requests.clear()
    serving(launch(cluster, **variables))
    assert complete(cluster, [5, 6], 20) == reference(tiny_model, [5, 6], 20)
    assert hub.requests == []
    assert "downloading" not in cluster.log_file.read_text()


def test_a_model_that_the_hub_lacks(launch, tmp_path, variables):
    line = failure_of(launch(Cluster(tmp_path, "tests/absent"), **variables))
    assert "tests/absent" in line and "check the name" in line
