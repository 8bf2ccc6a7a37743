"""The shipped cluster files pass `troupe check`, with or without the hub, and fit the machines that they name."""

import json
import os
import re
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from cluster_files import EXAMPLES, SHIPPED, check
from commands import troupe
from harness.cluster import ROOT, free_port
from test_download import COMMIT, Hub

SHARDED = [file for file in EXAMPLES if "tensor_parallel" in file.read_text()]
UNCHECKED = "could not check the sharding: model "


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        server.pages = {}
        server.variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def publish(hub, model, file):
    listing = {"sha": COMMIT, "siblings": [{"rfilename": file.name.replace(file.stem, "config")}]}
    hub.pages[f"/api/models/{model}/revision/main"] = json.dumps(listing).encode()
    hub.pages[f"/{model}/resolve/{COMMIT}/config.json"] = file.read_bytes()


def write_file(folder, model, tensor_parallel, **pools):
    file = folder / "cluster.yaml"
    file.write_text(
        json.dumps({"model": str(model), "pools": {"decode": {"tensor_parallel": tensor_parallel}} | pools})
    )
    return file


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: str(file.relative_to(ROOT)))
def test_a_shipped_file_passes_with_no_network(file, tmp_path):
    result = check(file, tmp_path)
    assert result.returncode == 0 and "is valid" in result.stdout
    assert result.stderr.startswith(UNCHECKED) if file in SHARDED else result.stderr == ""


@pytest.mark.parametrize("file", SHARDED, ids=lambda file: file.name)
def test_each_worker_holds_a_whole_context_of_the_real_model(file, tmp_path, hub):
    settings = yaml.safe_load(file.read_text())
    name = settings["model"].replace("/", "--")
    config = Path(os.environ.get("TROUPE_TEST_DATA", tmp_path)) / f"model-configs/{name}.json"
    if not config.exists():
        pytest.skip(f"TROUPE_TEST_DATA has no config of {settings['model']}")
    publish(hub, settings["model"], config)
    result = check(file, tmp_path, **hub.variables)
    assert (result.returncode, result.stderr) == (0, "")

    published = json.loads(config.read_text())
    gpus_a_node, gpu = re.search(r"with (\d+) x (\w+)", file.read_text()).groups()
    gpus = 0
    for pool in (settings["pools"]["prefill"], settings["pools"]["decode"]):
        ranks = pool["tensor_parallel"] * pool.get("pipeline_parallel", 1)
        flags = [f"--{key.replace('_', '-')}={pool[key]}" for key in pool.keys() - {"replicas", "nodes"}]
        plan = json.loads(troupe("plan", config, "--gpus", f"{ranks}x{gpu}", *flags, "--json").stdout)
        assert plan["longest_sequence_tokens"] == published.get("text_config", published)["max_position_embeddings"]
        gpus += pool["replicas"] * ranks
    assert gpus == int(gpus_a_node) * len(settings.get("nodes", ["local"]))


def test_a_config_on_the_hub_is_checked(tmp_path, hub, tiny_model):
    publish(hub, "tests/tiny", tiny_model / "config.json")
    result = check(write_file(tmp_path, "tests/tiny", 2), tmp_path, "--json", **hub.variables)
    assert (json.loads(result.stdout)["unchecked"], result.stderr) == ([], "")
    result = check(write_file(tmp_path, "tests/tiny", 64), tmp_path, **hub.variables)
    assert result.returncode == 2 and "pools.decode" in result.stderr


@pytest.mark.parametrize(("is_up", "cause"), [(True, "HTTP 404"), (False, "cannot download")])
def test_a_hub_that_refuses_or_is_down_leaves_the_sharding_unchecked(tmp_path, hub, is_up, cause):
    variables = hub.variables | ({} if is_up else {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"})
    result = check(write_file(tmp_path, "tests/private", 64), tmp_path, "--json", **variables)
    (gap,) = json.loads(result.stdout)["unchecked"]
    assert (result.returncode, result.stderr) == (0, f"could not check {gap}\n")
    assert result.stderr.startswith(UNCHECKED + "tests/private") and cause in gap


def test_a_repository_that_is_no_model_fails(tmp_path, hub):
    publish(hub, "tests/words", ROOT / "README.md")
    result = check(write_file(tmp_path, "tests/words", 2), tmp_path, **hub.variables)
    assert result.returncode == 4 and "no config.json" in result.stderr


def test_a_head_out_of_reach_does_not_excuse_the_sharding(tmp_path, tiny_model):
    draft = {"method": "eagle3", "model": "tests/head"}
    result = check(write_file(tmp_path, tiny_model, 2, draft=draft), tmp_path)
    assert result.returncode == 0 and result.stderr.startswith("could not check the draft head: model tests/head")
    assert check(write_file(tmp_path, tiny_model, 64, draft=draft), tmp_path).returncode == 2
