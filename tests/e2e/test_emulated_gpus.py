"""Workers on the CUDA back end, in a test build of troupe whose two GPUs are emulated."""

import functools
import json
import re
import subprocess
from pathlib import Path

import pytest
from harness import cluster as harness
from harness.cluster import wait_for
from harness.completions import complete, random_prompt
from harness.draft_heads import model_and_good_head
from operating import assert_refused, trace, wait_for_log

EMULATED = Path(harness.BINARY).parent / "tests/gpu/cluster/troupe_on_emulated_gpus"
# Each greedy choice after it leads by over 0.4 in log-probability, so devices within the tolerance agree on it.
PROMPT = random_prompt(70, 59)
GPU = {"max_batch": 2, "chunk_tokens": 48, "kv_cache": "1MiB"}
CPU = GPU | {"device": "cpu", "threads": 1}

pytestmark = pytest.mark.skipif(not EMULATED.exists(), reason="built without the CUDA toolkit")


@pytest.fixture
def start(start):
    return functools.partial(start, binary=EMULATED, start_seconds=200)


@pytest.fixture
def expected(reference, tiny_model):
    """The CPU's reply."""
    return reference(tiny_model, PROMPT, 6, temperature=0)


def assert_close(reply, expected):
    assert reply.text == expected.text
    assert reply.logprobs == pytest.approx(expected.logprobs, abs=0.1)


@pytest.mark.parametrize(
    ("prefill", "decode", "devices"),
    [(GPU, GPU, ["cuda:1", "cuda:0"]), (CPU, GPU | {"gpus": [1]}, ["cpu", "cuda:1"]), (GPU, CPU, ["cuda:0", "cpu"])],
    ids=["gpu_to_gpu", "cpu_to_gpu", "gpu_to_cpu"],
)
def test_kv_moves_between_any_two_devices(start, tiny_model, expected, prefill, decode, devices):
    pools = {"prefill": prefill, "decode": decode, "kv_store": {"memory": "8MiB"}}
    cluster = start(tiny_model, pools=pools, routing={"disaggregate": "always"})
    assert [cluster.admin("inspect", name)["device"].split()[0] for name in ("prefill-0", "decode-0")] == devices
    reply = complete(cluster, PROMPT, 6, temperature=0)
    assert_close(reply, expected)
    route = trace(cluster, reply)
    assert (route["pulled_tokens"], route["recomputed_tokens"]) == (len(PROMPT) - 1, 0)
    wait_for(lambda: cluster.admin("inspect", "kv_store-0")["stored_blocks"] == 2, "the deposit")
    wait_for(cluster.is_clean, "a clean ledger")


def test_a_replica_with_no_gpu_left_for_it_is_refused(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": GPU | {"replicas": 2}})
    assert_refused(cluster.run("scale", "decode", 3), 5, "0 are free")


def test_a_model_that_outgrows_its_gpu_is_refused_before_it_loads(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_BYTES", str(2**20))
    cluster = harness.Cluster(tmp_path, tiny_model, pools={"decode": GPU})
    ended = subprocess.run([EMULATED, "up", cluster.file], capture_output=True, text=True, timeout=200)
    assert_refused(ended, 5, "not enough memory: the model needs", "cuda:0", "troupe plan")


def test_a_draft_model_gets_only_a_gpu_that_no_worker_needs(start, tiny_model, expected):
    pools = {"prefill": GPU, "decode": GPU, "draft": GPU | {"method": "model", "model": str(tiny_model), "threads": 1}}
    cluster = start(tiny_model, pools=pools)
    devices = [cluster.admin("inspect", name)["device"].split()[0] for name in ("decode-0", "prefill-0", "draft-0")]
    assert devices == ["cuda:0", "cuda:1", "cpu"]
    assert_close(complete(cluster, PROMPT, 6, temperature=0), expected)


def test_a_head_on_a_gpu_drafts_from_kv_that_a_cpu_made(tmp_path, start, reference):
    model, head = model_and_good_head(tmp_path / "pair")
    on_cpu = reference(model, PROMPT, 12, temperature=0)
    pools = {"prefill": CPU, "decode": GPU, "draft": {"method": "eagle3", "model": str(head), "tokens": 2}}
    cluster = start(model, pools=pools, routing={"disaggregate": "always"})
    assert cluster.admin("inspect", "decode-0")["device"].startswith("cuda")
    reply = complete(cluster, PROMPT, 12, temperature=0)
    assert_close(reply, on_cpu)
    route = trace(cluster, reply)
    assert route["pulled_tokens"] == len(PROMPT) - 1
    assert route["accepted_tokens"] >= 5


def test_a_cuda_error_ends_the_worker_and_its_request_goes_on_elsewhere(start, tiny_model, expected, monkeypatch):
    monkeypatch.setenv("EMULATED_CALLS_TO_FAILURE", "2500")
    pools = {"prefill": GPU, "decode": CPU}
    cluster = start(tiny_model, pools=pools, routing={"disaggregate": "always"})
    for attempt in range(100):
        reply = complete(cluster, PROMPT, 6, temperature=0, cache_salt=str(attempt))
        assert_close(reply, expected)
        if trace(cluster, reply)["recomputed_tokens"]:
            break
    # The failing call may be one of a step or of a transfer.
    wait_for_log(cluster, "an emulated error")
    assert re.search(r"prefill-0 ending this worker: .*CUDA: .*an emulated error", cluster.log_file.read_text())
    wait_for(lambda: cluster.actors("prefill")[0]["restarts"], "the restart")


@pytest.mark.parametrize(
    ("pool", "status", "words"),
    [
        ({"replicas": 2}, "ok", "2 x "),
        ({"replicas": 3}, "warning", "decode-2 would run on the CPU"),
        ({"replicas": 3, "device": "cuda"}, "problem", "0 are free"),
        ({"gpus": [2]}, "problem", "there is no GPU 2"),
    ],
)
def test_doctor_deals_out_the_gpus_as_a_start_would(tmp_path, tiny_model, pool, status, words):
    cluster = harness.Cluster(tmp_path, tiny_model, pools={"decode": GPU | pool})
    result = subprocess.run([EMULATED, "doctor", "-f", cluster.file, "--json"], capture_output=True, timeout=120)
    (gpus,) = (check for check in json.loads(result.stdout)["checks"] if check["name"] == "gpus")
    assert (gpus["status"], result.returncode) == (status, 5 if status == "problem" else 0)
    assert words in gpus["detail"]
