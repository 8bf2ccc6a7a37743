"""Processes that die or freeze."""

import datetime
import itertools
import os
import signal

import openai
import pytest
from harness.cluster import wait_for
from harness.completions import Stream, complete, random_prompt
from harness.nodes import AgentCluster, loopback_nodes
from operating import ALWAYS, EndlessStream, Load, actor, pids, trace, wait_for_restart, workers


def test_a_stream_goes_on_when_its_worker_is_killed(start, reference, small_model):
    cluster = start(small_model, pools={"decode": workers(2)})
    with EndlessStream(cluster) as stream:
        victim = stream.trace()["decode"]
        pid = cluster.signal(victim, signal.SIGKILL)
        stream.catch_up()
        assert stream.trace()["failovers"] == 1
        assert stream.trace()["decode"] != victim
        stream.assert_is_reference(reference)
    wait_for_restart(cluster, victim, pid)
    wait_for(cluster.is_clean, "a clean ledger")


@pytest.mark.parametrize("pool", ["prefill", "decode"])
def test_a2_a_worker_killed_during_the_hand_off_changes_no_token(start, reference, small_model, pool):
    cluster = start(small_model, pools={"prefill": workers(), "decode": workers(2)}, routing=ALWAYS)
    prompt = random_prompt(2500, 1)
    expected = reference(small_model, prompt, 8)
    # The kill may come too late to matter.
    for attempt in range(6):
        with Stream(cluster, prompt, 8, cache_salt=str(attempt)) as stream:
            victim = "prefill-0" if pool == "prefill" else trace(cluster, stream.reply)["decode"]
            pid = cluster.signal(victim, signal.SIGKILL)
            assert stream.finish() == expected
        wait_for_restart(cluster, victim, pid)
        events = [(event["what"], event["actor"]) for event in trace(cluster, stream.reply)["events"]]
        if ("lost", victim) in events:
            break
    assert ("lost", victim) in events
    wait_for(cluster.is_clean, "a clean ledger")


def test_j1_a_frozen_workers_stream_moves_and_its_late_output_is_ignored(start, reference, small_model):
    cluster = start(small_model, pools={"decode": workers(2)})
    with EndlessStream(cluster) as stream:
        victim = stream.trace()["decode"]
        pid = cluster.signal(victim, signal.SIGSTOP)
        wait_for(lambda: stream.trace()["decode"] != victim, "the stream to move")
        os.kill(pid, signal.SIGCONT)
        wait_for(lambda: cluster.admin("inspect", victim).get("routers"), "the worker to rejoin")
        stream.catch_up()
        stream.assert_is_reference(reference)
    assert actor(cluster, victim)["pid"] == pid
    wait_for(cluster.is_clean, "a clean ledger")


def test_a_stream_returns_to_the_only_worker_when_that_thaws(start, reference, small_model):
    cluster = start(small_model, pools={"decode": workers()})
    with EndlessStream(cluster) as stream:
        pid = cluster.signal("decode-0", signal.SIGSTOP)
        wait_for(lambda: stream.trace()["failovers"] == 1, "the stream to give up its worker")
        os.kill(pid, signal.SIGCONT)
        wait_for(lambda: [event["what"] for event in stream.trace()["events"]].count("admitted") == 2, "its return", 20)
        stream.catch_up()
        stream.assert_is_reference(reference)
    assert actor(cluster, "decode-0")["pid"] == pid
    wait_for(cluster.is_clean, "a clean ledger")


def test_j2_decode_survives_twenty_restarts_of_prefill_during_transfers(tmp_path, reference, tiny_model):
    pools = {"prefill": workers(nodes=["b"]), "decode": workers(nodes=["a"])}
    with AgentCluster(tmp_path, tiny_model, nodes=loopback_nodes("ab"), pools=pools, routing=ALWAYS) as cluster:
        cluster.start()
        decode = pids(cluster)["decode-0"]
        with Load(cluster, reference, prompt_tokens=1000) as load:
            for _ in range(20):
                # With its agent, whose back-off would make this take minutes.
                cluster.kill_agent("b")
                cluster.start_agent("b")
                wait_for(lambda: trace(cluster, load.next_reply())["pulled_tokens"], "a transfer")
        assert pids(cluster)["decode-0"] == decode
        wait_for(cluster.is_clean, "a clean ledger")


def test_e4_the_sdk_raises_when_the_last_worker_dies_for_good(tmp_path, small_model):
    pools = {"decode": workers(nodes=["b"])}
    with AgentCluster(tmp_path, small_model, nodes=loopback_nodes("ab"), pools=pools) as cluster:
        cluster.start()
        client = openai.OpenAI(base_url=cluster.url + "/v1", api_key="none", max_retries=0)
        messages = [{"role": "user", "content": "Go on."}]
        stream = client.chat.completions.create(
            model=str(small_model), messages=messages, stream=True, extra_body={"ignore_eos": True}
        )
        chunks = list(itertools.islice(stream, 3))
        cluster.kill_agent("b")
        with pytest.raises(openai.APIError, match="no decode worker"):
            chunks.extend(stream)
        assert not any(choice.finish_reason for chunk in chunks for choice in chunk.choices)
        assert not cluster.healthy()
        assert cluster.admin("trace", chunks[0].id)["state"] == "failed"


def test_a_request_that_loses_three_workers_is_not_given_a_fourth(start, small_model):
    cluster = start(small_model, pools={"decode": workers(4)})
    with Stream(cluster, random_prompt(16000, 2), 8) as stream:

        def placements():
            return [event["actor"] for event in trace(cluster, stream.reply)["events"] if event["what"] == "placed"]

        for count in range(3):
            cluster.signal(wait_for(lambda count=count: placements()[count:], "a new worker")[0], signal.SIGKILL)
        with pytest.raises(RuntimeError, match="3 workers in a row were lost"):
            stream.finish()
        assert len(placements()) == 3
    assert complete(cluster, [5, 6, 7], 2).finish_reason == "length"


def test_a_worker_that_cannot_start_is_tried_ever_more_slowly(tmp_path, start, tiny_model):
    link = tmp_path / "model"
    link.symlink_to(tiny_model)
    cluster = start(link, pools={"decode": workers()})
    link.unlink()
    pid = cluster.signal("decode-0", signal.SIGKILL)

    def failures():
        lines = cluster.admin("logs", "node-local", "-n", 1000)
        return [line["time"] for line in lines if line["message"].startswith("decode-0: ")]

    wait_for(lambda: len(failures()) >= 4, "four failed starts")
    assert str(link) in actor(cluster, "decode-0")["error"]
    link.symlink_to(tiny_model)
    # The waits between them are 0.2, 0.4 and 0.8 s, which a busy machine can only lengthen.
    times = [datetime.datetime.fromisoformat(time) for time in failures()]
    assert (times[3] - times[0]).total_seconds() > 0.7
    wait_for_restart(cluster, "decode-0", pid)


def test_i2_a_restarted_router_finds_the_warm_worker(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers(3)})
    for seed in range(6):
        complete(cluster, random_prompt(2048, seed), 1)
    wait_for_restart(cluster, "router-0", cluster.signal("router-0", signal.SIGKILL))
    for seed in range(6):
        session = {"x-session-affinity": str(seed)}
        assert complete(cluster, random_prompt(2100, seed), 1, session).cached_tokens == 2048


def test_i2_streams_ignore_the_controller(start, reference, small_model):
    cluster = start(small_model, pools={"decode": workers()})
    before = pids(cluster)
    with EndlessStream(cluster) as stream:
        os.kill(before["controller"], signal.SIGSTOP)
        assert cluster.run("status", "--timeout", "100ms").returncode == 5
        assert complete(cluster, [5, 6, 7], 4) == reference(small_model, [5, 6, 7], 4)
        os.kill(before["controller"], signal.SIGKILL)
        wait_for(lambda: cluster.run("inspect", "decode-0", "--json").stdout.count("blocks"), "a new controller")
        stream.catch_up()
        assert stream.trace()["failovers"] == 0
        stream.assert_is_reference(reference)
    after = pids(cluster)
    assert [name for name in before if before[name] != after[name]] == ["controller"]
