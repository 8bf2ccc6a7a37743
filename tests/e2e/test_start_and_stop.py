"""A start that fails says why in one line, and no ending leaves a process behind."""

import json
import os
import shutil
import signal
import socket

import httpx
import pytest
from commands import failure_of, processes_of, serving
from conftest import limits_address_space
from harness.cluster import Cluster, wait_for
from harness.completions import Stream, complete

PAIR = {"pools": {"prefill": {}, "decode": {}}, "routing": {"disaggregate": "always"}}


def with_decode(**settings):
    return {"pools": {"prefill": {}, "decode": settings}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (with_decode(replcas=2), ["cluster.yaml:9:", "pools.decode.replcas", "'replicas'"]),
        ({"model": "./absent"}, ["cluster.yaml:2: model:", "./absent"]),
        ({"model": "nobody/absent"}, ["nobody/absent", "HF_HUB_OFFLINE"]),
        (with_decode(kv_cache="900TiB"), ["not enough memory", "kv_cache"]),
        (with_decode(cpus=[1000]), ["cpus", "1000"]),
        ({"device": "cuda"}, ["cuda"]),
        ({"state_dir": "cluster.yaml/state"}, ["state_dir", "cluster.yaml/state"]),
    ],
    ids=["yaml", "folder", "hub_id", "kv_cache", "cpus", "cuda", "state_dir"],
)
def test_a_setting_that_cannot_work(launch, tmp_path, tiny_model, settings, words):
    cluster = Cluster(tmp_path, tiny_model)
    cluster.write(**settings)
    line = failure_of(launch(cluster))
    assert all(word in line for word in words), line


@pytest.mark.parametrize("key", ["listen", "admin"])
def test_a_port_in_use(launch, tmp_path, tiny_model, key):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        line = failure_of(launch(Cluster(tmp_path, tiny_model, **{key: address})))
    assert key in line and address in line and "in use" in line


def test_a_state_dir_in_use(launch, tmp_path, tiny_model, pair):
    line = failure_of(launch(Cluster(tmp_path, tiny_model, state_dir=pair.settings["state_dir"])))
    assert f"state_dir {pair.settings['state_dir']} is in use" in line
    assert pair.admin("status")["healthy"]


def ulimit_v(mib):
    return ["prlimit", f"--as={mib * 2**20}"]


@limits_address_space
@pytest.mark.parametrize("mib", [80, 220, 400, 512, 600, 1400])
def test_too_little_address_space(launch, tmp_path, tiny_model, mib):
    cluster = Cluster(tmp_path, tiny_model, **with_decode(kv_cache="1GiB"))
    line = failure_of(launch(cluster, prefix=ulimit_v(mib)))
    assert "not enough memory" in line and "ulimit -v" in line


@limits_address_space
def test_the_default_kv_cache_fits_the_address_space(launch, tmp_path, tiny_model):
    cluster = serving(launch(Cluster(tmp_path, tiny_model, **PAIR), prefix=ulimit_v(1400)))
    assert cluster.admin("trace", complete(cluster, [5] * 100, 5).request_id)["pulled_tokens"] == 99


def edit_config(model, **changes):
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "name"),
    [
        (lambda model: (model / "tokenizer.json").unlink(), "tokenizer.json"),
        (lambda model: (model / "chat_template.jinja").write_text("{% for m in messages %}"), "chat_template.jinja"),
        (lambda model: edit_config(model, rope_scaling={"rope_type": "spiral", "factor": 2}), "spiral"),
        (lambda model: edit_config(model, num_hidden_layers=3), "model.layers.2"),
    ],
    ids=["tokenizer", "template", "rope", "tensor"],
)
def test_k2_a_damaged_model(launch, tmp_path, tiny_model, damage, name):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    damage(model)
    cluster = Cluster(tmp_path, model, **PAIR)
    assert name in failure_of(launch(cluster))
    assert name in failure_of(launch(cluster, "check", cluster.file))


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, path.stat().st_size - 1)])
def test_k2_a_missing_or_short_shard(launch, tmp_path, sharded_model, damage):
    model = shutil.copytree(sharded_model, tmp_path / "model")
    shard = sorted(model.glob("*.safetensors"))[1]
    damage(shard)
    assert shard.name in failure_of(launch(Cluster(tmp_path, model, **PAIR)))


@pytest.fixture
def running(launch, tmp_path, small_model):
    cluster = serving(launch(Cluster(tmp_path, small_model, **PAIR)))
    assert processes_of(cluster) == {actor["pid"] for actor in cluster.admin("actors")} | {cluster.process.pid}
    return cluster


# A terminal sends Ctrl-C to the whole process group.
@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_a_signal_drains_a_live_stream(running, reference, small_model, send, number):
    with Stream(running, [5, 6, 7], 500) as stream:
        stream.read(1)
        send(running.process.pid, number)
        assert stream.finish() == reference(small_model, [5, 6, 7], 500)
    assert running.process.wait(60) == 0
    assert processes_of(running) == set()
    assert {line.split()[2] for line in running.log_file.read_text().splitlines()} == {"info"}


def test_a_second_signal_stops_at_once(running):
    with Stream(running, [5, 6, 7], 16000) as stream:
        stream.read(1)
        running.process.terminate()
        wait_for(lambda: "stopping" in running.log_file.read_text(), "the drain to begin")
        running.stop()
        with pytest.raises((RuntimeError, httpx.TransportError)):
            stream.finish()
    assert processes_of(running) == set()


def test_a_signal_during_start_up_leaves_nothing(launch, tmp_path, small_model):
    cluster = launch(Cluster(tmp_path, small_model, **PAIR))
    wait_for(lambda: len(processes_of(cluster)) > 1, "a child")
    assert cluster.stop() == 0
    assert processes_of(cluster) == set()


def test_sigkill_leaves_no_child_and_the_file_starts_again(launch, running):
    before = complete(running, [5, 6, 7], 5)
    running.process.kill()
    wait_for(lambda: not processes_of(running), "the children to end")
    running.process.wait()
    assert complete(serving(launch(running)), [5, 6, 7], 5) == before


def test_prompts_stay_out_of_the_logs(launch, tmp_path, tiny_model):
    cluster = serving(launch(Cluster(tmp_path, tiny_model, **PAIR), SPDLOG_LEVEL="trace"))
    secret = "xylophone"
    chat = {"messages": [{"role": "user", "content": secret}], "max_tokens": 3, "stop": secret, "cache_salt": secret}
    bodies = [chat, chat | {"n": secret}, {"messages": [{"role": secret}]}, {"messages": secret * 20000}]
    for text in [*map(json.dumps, bodies), json.dumps(chat)[:-3]]:
        cluster.http.post("/v1/chat/completions", content=text)
    assert secret not in json.dumps(cluster.admin("trace", complete(cluster, secret, 3).request_id))
    assert cluster.stop() == 0
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert any("router-0" in file.name for file in files)
    assert not [file for file in files if secret.encode() in file.read_bytes()]
