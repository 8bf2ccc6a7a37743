"""Replicas of several ranks."""

import contextlib
import os
import signal

import pytest
from harness import models
from harness.cluster import Cluster, wait_for
from harness.completions import complete, random_prompt
from harness.nodes import AgentCluster, loopback_nodes, wait_until_ended
from operating import ALWAYS, EndlessStream, Load, actor, apply, assert_refused, trace, wait_for_restart, workers

PROMPT = random_prompt(700, 5)
# For the small model, which is clearly faster to fetch than to compute.
STORED = PROMPT[:330]
# Ranks add in another order, and a sum that lands on the other side of a bf16 rounding is off by 2**-8 of its size.
TOLERANCE = 0.05


def sharded(tensor=1, pipeline=1, expert=1, **settings):
    return workers(tensor_parallel=tensor, pipeline_parallel=pipeline, expert_parallel=expert, **settings)


def assert_close(reply, expected):
    assert reply.text == expected.text
    assert reply.logprobs == pytest.approx(expected.logprobs, abs=TOLERANCE)


@pytest.fixture(scope="module")
def family_models(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("families")
    shapes = {"moe": models.TINY_MOE, "mla": models.TINY_MLA, "llama4": models.TINY_LLAMA4}
    return {"dense": tiny_model} | {name: models.random_model(folder / name, shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("family", "prefill", "decode"),
    [
        ("dense", (1, 1), (2, 2)),
        ("dense", (3, 1), (1, 2)),
        ("moe", (2, 1, 2), (4, 1, 2)),
        ("mla", (2, 2), (2, 1, 2)),
        ("llama4", (1, 2), (2, 1)),
    ],
    ids=str,
)
def test_unequal_shardings_share_kv_and_agree_with_one_rank(start, reference, family_models, family, prefill, decode):
    model = family_models[family]
    cluster = start(model, pools={"prefill": sharded(*prefill), "decode": sharded(*decode)}, routing=ALWAYS)
    reply = complete(cluster, PROMPT, 8, temperature=0)
    assert_close(reply, reference(model, PROMPT, 8, temperature=0))
    route = trace(cluster, reply)
    assert (route["pulled_tokens"], route["recomputed_tokens"]) == (len(PROMPT) - 1, 0)
    ranks = cluster.admin("inspect", "decode-0")["ranks"]
    listed = [row["pid"] for row in cluster.admin("actors") if row["id"].startswith("decode-0")]
    assert (ranks, len(set(ranks))) == (listed, decode[0] * decode[1])
    wait_for(cluster.is_clean, "a clean ledger")


def test_a_pipeline_gives_the_very_tokens_of_one_rank_under_load(start, reference, tiny_model):
    cluster = start(tiny_model, pools={"decode": sharded(pipeline=2, chunk_tokens=48)})
    options = {"presence_penalty": 0.5, "top_p": 0.9, "logit_bias": {"7": 3}}
    with Load(cluster, reference):
        assert complete(cluster, PROMPT, 40, **options) == reference(tiny_model, PROMPT, 40, **options)


def test_the_store_serves_whatever_sharding_comes_next(start, reference, small_model):
    store = {"kv_store": {"memory": "64MiB"}}
    cluster = start(small_model, pools={"decode": sharded(tensor=2)} | store)
    expected = reference(small_model, STORED, 8, temperature=0)
    assert_close(complete(cluster, STORED, 8, temperature=0), expected)
    wait_for(lambda: cluster.admin("inspect", "kv_store-0")["stored_blocks"] >= len(STORED) // 32, "the deposit")
    old_ranks = cluster.admin("inspect", "decode-0")["ranks"]
    apply(cluster, pools={"decode": sharded(pipeline=2)} | store)
    wait_until_ended(old_ranks)
    reply = complete(cluster, STORED, 8, temperature=0)
    assert_close(reply, expected)
    assert trace(cluster, reply)["reused_tokens"]["memory"] == len(STORED) // 32 * 32


def test_a_replica_spans_nodes_and_comes_back_with_them(tmp_path, reference, tiny_model):
    pools = {"decode": sharded(tensor=2, pipeline=2, nodes=["a", "b"])}
    with AgentCluster(tmp_path, tiny_model, nodes=loopback_nodes("ab"), pools=pools) as cluster:
        cluster.start()
        assert [row["node"] for row in cluster.admin("actors") if row["id"].startswith("decode-0")] == list("aabb")
        first = complete(cluster, PROMPT, 8, temperature=0)
        assert_close(first, reference(tiny_model, PROMPT, 8, temperature=0))
        ranks = cluster.admin("inspect", "decode-0")["ranks"]
        cluster.kill_agent("b")
        wait_until_ended(ranks)
        assert "node b is not connected" in wait_for(lambda: actor(cluster, "decode-0.2")["error"], "the cause")
        cluster.start()
        assert complete(cluster, PROMPT, 8, temperature=0) == first


@pytest.mark.parametrize(("rank", "number"), [(1, signal.SIGSTOP), (0, signal.SIGSTOP), (1, signal.SIGKILL)])
def test_j1_a_group_fails_as_a_unit_and_its_stream_moves(start, reference, small_model, rank, number):
    cluster = start(small_model, pools={"decode": sharded(pipeline=2, replicas=2)})
    with EndlessStream(cluster) as stream:
        victim = stream.trace()["decode"]
        ranks = cluster.admin("inspect", victim)["ranks"]
        process = os.pidfd_open(ranks[rank])
        signal.pidfd_send_signal(process, number)
        wait_for(lambda: stream.trace()["decode"] != victim, "the stream to move")
        # A leader that wakes after the router missed it, and before its follower does, rightly keeps its group.
        wait_until_ended([ranks[1 - rank]])
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(process, signal.SIGCONT)
        os.close(process)
        stream.catch_up()
        stream.assert_is_reference(reference)
    wait_until_ended(ranks)
    wait_for_restart(cluster, victim, ranks[0])
    wait_for(cluster.is_clean, "a clean ledger")


def test_a_draining_group_hands_its_stream_over(start, reference, small_model):
    cluster = start(small_model, pools={"decode": sharded(pipeline=2, replicas=2)})
    with EndlessStream(cluster) as stream:
        leaving = stream.trace()["decode"]
        assert_refused(cluster.run("drain", leaving + ".1"), 2, f"name {leaving} instead")
        cluster.admin("drain", leaving)
        stream.catch_up()
        moved = stream.trace()
        assert (moved["moves"], moved["failovers"], moved["recomputed_tokens"]) == (1, 0, 0)
        stream.assert_is_reference(reference)
    assert cluster.stop() == 0


@pytest.mark.parametrize(
    ("degrees", "words"), [((5, 1, 1), "heads"), ((1, 3, 1), "layers"), ((2, 1, 2), "experts")], ids=str
)
def test_an_impossible_layout_is_refused_with_the_reason(tmp_path, launch, tiny_model, degrees, words):
    cluster = Cluster(tmp_path, tiny_model, pools={"decode": sharded(*degrees)})
    for command in ("check", "up"):
        assert launch(cluster, command, cluster.file).process.wait(60) == 2
        assert words in cluster.log_file.read_text()


def test_replicas_map_one_copy_of_the_weights(start, reference, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers(2)})
    inodes = {os.stat(f"/proc/{row['pid']}/fd/6").st_ino for row in cluster.actors("decode")}
    assert len(inodes) == 1
    pid = cluster.signal("decode-0", signal.SIGKILL)
    wait_for_restart(cluster, "decode-0", pid)
    cluster.admin("drain", "decode-1")
    assert complete(cluster, PROMPT, 8) == reference(tiny_model, PROMPT, 8)


@pytest.mark.parametrize("precision", [{"quantize": "int8"}, {"kv_type": "int8"}], ids=str)
def test_another_precision_is_handed_over_but_never_hits_blocks_of_the_first(tmp_path, small_model, precision):
    pools = {"prefill": workers(), "decode": workers(), "kv_store": {"memory": "64MiB", "disk": "64MiB"}}
    replies = []
    for settings in ({}, precision, {}, precision):
        with Cluster(tmp_path, small_model, pools=pools, routing=ALWAYS, **settings) as cluster:
            replies.append(complete(cluster, STORED, 1, temperature=0))
            assert trace(cluster, replies[-1])["recomputed_tokens"] == 0
            assert cluster.stop() == 0
    assert [reply.cached_tokens for reply in replies] == [0, 0, 320, 320]
    assert replies[1].logprobs != replies[0].logprobs
    assert replies[1].logprobs == pytest.approx(replies[0].logprobs, abs=0.2)


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
def test_without_a_gpu_auto_says_once_that_it_takes_the_cpu(pair):
    assert pair.log_file.read_text().count("using the CPU: CUDA") == 1
