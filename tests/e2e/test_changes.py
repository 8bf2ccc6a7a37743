"""`scale`, `drain`, `resume`, `move`, `apply` and `down` on a cluster that is in use."""

import contextlib
import os
import subprocess

import pytest
from harness.cluster import BINARY, wait_for
from harness.completions import Stream, body_of, complete, random_prompt
from harness.nodes import is_running
from operating import STREAM_PROMPT, EndlessStream, Load, apply, assert_refused, pids, states, trace, workers


def test_a_drain_moves_a_live_stream_with_its_kv(start, reference, small_model):
    cluster = start(small_model, pools={"decode": workers(2)})
    with EndlessStream(cluster) as stream:
        first = stream.trace()["decode"]
        cluster.admin("drain", first)
        emptied = cluster.admin("inspect", first)
        assert (emptied["state"], emptied["requests"], emptied["blocks"]["pinned"]) == ("draining", 0, 0)
        stream.catch_up()
        moved = stream.trace()
        assert moved["decode"] != first
        assert (moved["moves"], moved["pulled_tokens"], moved["recomputed_tokens"]) == (1, len(STREAM_PROMPT), 0)
        assert_refused(cluster.run("drain", moved["decode"]), 2, "is the last of the decode pool")

        cluster.admin("resume", first)
        cluster.admin("drain", moved["decode"])
        stream.catch_up()
        assert stream.trace()["decode"] == first
        stream.assert_is_reference(reference)
    wait_for(cluster.is_clean, "a clean ledger")


def test_i3_resizing_from_three_to_one_to_three_changes_no_token(start, reference, small_model):
    cluster = start(small_model, pools={"decode": workers(3)}, routing={"policy": "round_robin"})
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(EndlessStream(cluster)) for _ in range(3)]
        leaving = [pids(cluster)[name] for name in ("decode-1", "decode-2")]
        cluster.admin("scale", "decode", 1)
        assert states(cluster, "decode") == {"decode-0": "ready"}
        assert not any(map(is_running, leaving))
        assert [stream.trace()["decode"] for stream in streams] == ["decode-0"] * 3
        cluster.admin("scale", "decode", 3)
        assert states(cluster, "decode") == dict.fromkeys(["decode-0", "decode-3", "decode-4"], "ready")
        for stream in streams:
            stream.catch_up()
            stream.response.close()
        for stream in streams:
            stream.assert_is_reference(reference)
    totals = cluster.admin("inspect", "router-0")["totals"]
    assert (totals["failovers"], totals["recomputed_tokens"]) == (0, 0)
    # The two workers report their drain a moment apart, so the first one's stream may pass through the second.
    assert totals["moves"] in (2, 3)
    wait_for(cluster.is_clean, "a clean ledger")


def test_a_move_keeps_the_process_and_its_cache_both_ways(start, reference, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers(2)}, routing={"disaggregate": "auto"})
    before = pids(cluster)
    prompt = random_prompt(641, 1)
    expected = reference(tiny_model, prompt, 8)
    warm = trace(cluster, complete(cluster, prompt, 8))["decode"]
    cold = "decode-1" if warm == "decode-0" else "decode-0"

    cluster.admin("move", warm, "prefill")
    assert states(cluster, "prefill") == {warm: "ready"}
    assert cluster.admin("inspect", warm)["blocks"]["cached"] >= 20
    assert_refused(cluster.run("move", cold, "prefill"), 2, "is the last")
    assert_refused(cluster.run("move", "router-0", "decode"), 2, "only a worker")
    reply = complete(cluster, prompt, 8)
    assert (reply, trace(cluster, reply)["decode"]) == (expected, cold)

    cluster.admin("move", warm, "decode")
    cluster.admin("drain", cold)
    reply = complete(cluster, prompt, 8)
    assert (reply, reply.cached_tokens, trace(cluster, reply)["decode"]) == (expected, 640, warm)
    assert pids(cluster) == before


def test_scale_shares_the_cores_out_again(start, tiny_model):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("one core cannot be shared out")
    cluster = start(tiny_model, pools={"decode": {"kv_cache": "16MiB"}})

    def shares():
        return [cluster.admin("inspect", name)["cores"] for name in states(cluster, "decode")]

    assert shares() == [cores]
    cluster.admin("scale", "decode", 2)
    half = len(cores) // 2
    assert shares() == [cores[:half], cores[half : 2 * half]]
    cluster.admin("scale", "decode", 1)
    assert shares() == [cores]


def test_routers_come_and_go_under_load(start, reference, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers()})
    with Load(cluster, reference) as load:
        cluster.admin("scale", "router", 3)
        # The kernel picks the router, so each is made the only one in turn.
        for router in states(cluster, "router"):
            others = states(cluster, "router").keys() - {router}
            for other in others:
                cluster.admin("drain", other)
            assert trace(cluster, load.next_reply())["router"] == router
            for other in others:
                cluster.admin("resume", other)
                assert states(cluster, "router")[other] == "ready"
        cluster.admin("scale", "router", 1)
    assert states(cluster, "router") == {"router-0": "ready"}
    wait_for(cluster.is_clean, "a clean ledger")


def test_apply_shows_the_difference_and_a_dry_run_changes_nothing(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers()})
    before = pids(cluster)
    assert cluster.run("apply", cluster.file, "--dry-run").stdout == "nothing to change\n"
    cluster.write(pools={"decode": workers(2)}, routing={"max_queue": 7})
    difference = "pools.decode.replicas: 1 -> 2\nrouting.max_queue: 256 -> 7\n"
    assert cluster.run("apply", cluster.file, "--dry-run").stdout == difference
    assert pids(cluster) == before
    assert cluster.run("apply", cluster.file).stdout == difference + "applied\n"
    assert states(cluster, "decode") == {"decode-0": "ready", "decode-1": "ready"}

    cluster.admin("scale", "decode", 1)
    assert apply(cluster)["changes"] == ["pools.decode.replicas: 1 -> 2"]
    cluster.write(listen="127.0.0.1:0", pools={"decode": workers(3)})
    assert_refused(cluster.run("apply", cluster.file), 4, "listen: cannot change")
    assert len(states(cluster, "decode")) == 2


def test_apply_replaces_workers_one_at_a_time_and_fails_no_request(start, reference, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers(3)})
    cluster.write(pools={"decode": workers(3, max_batch=8)})
    with Load(cluster, reference), subprocess.Popen([BINARY, "apply", cluster.file]) as applying:
        while applying.poll() is None:
            now = list(states(cluster, "decode").values())
            assert now.count("ready") >= 3
            assert len(now) <= 4
    assert applying.returncode == 0
    assert [cluster.admin("inspect", name)["max_batch"] for name in states(cluster, "decode")] == [8, 8, 8]


def test_apply_changes_routing_and_keys_in_the_running_processes(start, tiny_model):
    cluster = start(tiny_model, pools={"prefill": workers(), "decode": workers()}, routing={"disaggregate": "never"})
    before = pids(cluster)

    def status_with(key):
        body = body_of(cluster, [5], 1)
        return cluster.http.post("/v1/completions", json=body, headers={"authorization": f"Bearer {key}"}).status_code

    assert trace(cluster, complete(cluster, random_prompt(100, 1), 1))["pulled_tokens"] == 0
    apply(cluster, routing={"disaggregate": "always"})
    assert trace(cluster, complete(cluster, random_prompt(100, 2), 1))["pulled_tokens"] == 99
    assert apply(cluster, api_keys={"acme": "sk-old"})["changes"] == ["api_keys.acme: 1 key added"]
    assert (status_with("sk-old"), status_with("sk-new")) == (200, 401)
    apply(cluster, api_keys={"acme": "sk-new"})
    assert (status_with("sk-old"), status_with("sk-new")) == (401, 200)
    assert pids(cluster) == before


@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"kv_cache": "900TiB"}, "kv_cache"), ({"cpus": [1022, 1023]}, "core 1022"), ({"device": "cuda"}, "cuda")],
)
def test_apply_goes_back_when_the_new_setting_cannot_start(start, reference, tiny_model, setting, cause):
    cluster = start(tiny_model, pools={"decode": workers(2)})
    before = pids(cluster)
    with Load(cluster, reference):
        cluster.write(pools={"decode": workers(2, **setting)}, routing={"max_queue": 7})
        assert_refused(cluster.run("apply", cluster.file, "--json"), 5, "could not start", cause, "previous settings")
        assert apply(cluster, pools={"decode": workers(2)}, routing={})["changes"] == []
    assert pids(cluster) == before


def test_down_lets_a_stream_finish_and_leaves_no_process(start, reference, small_model):
    cluster = start(small_model, pools={"prefill": workers(), "decode": workers()})
    running = pids(cluster).values()
    with Stream(cluster, STREAM_PROMPT, 300) as stream:
        assert cluster.run("down").stdout == "stopped\n"
        assert stream.finish() == reference(small_model, STREAM_PROMPT, 300)
    assert cluster.process.wait(60) == 0
    assert not any(map(is_running, running))
    assert_refused(cluster.run("status"), 5, "no cluster is running")
