"""Where requests go, and when they are refused."""

import collections
import contextlib
import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness.cluster import wait_for
from harness.completions import Reply, Stream, body_of, complete, random_prompt
from operating import EndlessStream, pids, trace, workers


def post(cluster):
    return cluster.http.post("/v1/completions", json=body_of(cluster, [5, 6, 7], 4))


def test_auto_keeps_short_tails_and_moves_only_what_decode_lacks(start, reference, small_model):
    cluster = start(small_model, pools={"prefill": workers(), "decode": workers()})

    def route(size):
        prompt = random_prompt(size, 1)
        reply = complete(cluster, prompt, 1)
        assert reply == reference(small_model, prompt, 1)
        found = trace(cluster, reply)
        return found["prefill"], found["pulled_tokens"], found["recomputed_tokens"]

    assert route(64) == (None, 0, 0)
    # Streams that a long prompt would stall make sending it away the clear choice, whatever the measured rates.
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(EndlessStream(cluster))
        assert route(640) == ("prefill-0", 639 - 64, 0)
        assert route(704) == (None, 0, 0)
        assert route(1300) == ("prefill-0", 1299 - 704, 0)


@pytest.mark.parametrize("with_header", [True, False])
def test_i1_conversations_with_one_system_prompt_spread_and_stay(start, tiny_model, with_header):
    cluster = start(tiny_model, pools={"decode": workers(4)})

    def turn(conversation, size):
        prompt = random_prompt(512, 0) + random_prompt(size, 1 + conversation)
        reply = complete(
            cluster, prompt, 4, {"x-session-affinity": f"conversation {conversation}"} if with_header else None
        )
        return trace(cluster, reply)["decode"], reply.cached_tokens

    homes = [turn(conversation, 64)[0] for conversation in range(64)]
    assert max(collections.Counter(homes).values()) <= 1.5 * 64 / 4
    cluster.admin("scale", "decode", 5)
    assert [turn(conversation, 128) for conversation in range(64)] == [(home, 512 + 64) for home in homes]
    assert "decode-4" in {turn(conversation, 64)[0] for conversation in range(64, 96)}


def test_a_session_stays_on_its_worker_with_nothing_cached(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers(3)})
    ways = [
        {"headers": {"x-session-affinity": "one"}},
        {"headers": {"x-session-id": "two"}},
        {"headers": {"x-claude-code-session-id": "three"}},
        {"prompt_cache_key": "four"},
    ]
    for way in ways:
        replies = [complete(cluster, random_prompt(20, seed), 2, **way) for seed in range(6)]
        assert len({trace(cluster, reply)["decode"] for reply in replies}) == 1


def test_h2_ten_times_capacity_is_refused_at_once_and_harms_nobody(start, reference, small_model, monkeypatch):
    # AddressSanitizer holds back freed memory and stack frames, which would count as growth.
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=0 detect_stack_use_after_return=0", prepend=" ")
    cluster = start(small_model, pools={"decode": workers(max_batch=2)}, routing={"max_queue": 4})
    status = Path(f"/proc/{pids(cluster)['router-0']}/status")

    def router_kibibytes():
        return int(re.search(r"RssAnon:\s*(\d+)", status.read_text())[1])

    # Two streams hold both seats throughout, and the second is never read.
    with ThreadPoolExecutor(60) as clients, EndlessStream(cluster) as stream, EndlessStream(cluster):
        sent = [clients.submit(post, cluster) for _ in range(60)]
        wait_for(lambda: sum(request.done() for request in sent) == 56, "all but the queue to be refused")
        refused = [request.result() for request in sent if request.done()]
        queued = [request for request in sent if not request.done()]
        assert {(response.status_code, "retry-after" in response.headers) for response in refused} == {(429, True)}
        assert cluster.admin("inspect", "router-0")["queued"] == 4

        before = router_kibibytes()
        assert {post(cluster).status_code for _ in range(300)} == {429}
        assert router_kibibytes() - before < 8 * 1024
        stream.catch_up()
        stream.response.close()
        served = [request.result().json() for request in queued]
    stream.assert_is_reference(reference)
    for body in served:
        reply = Reply()
        reply.add(body)
        assert reply == reference(small_model, [5, 6, 7], 4)
    wait_for(cluster.is_clean, "a clean ledger")


def test_max_wait_refuses_a_request_that_gets_no_seat(start, small_model):
    cluster = start(small_model, pools={"decode": workers(max_batch=1)}, routing={"max_wait": "100ms"})
    with EndlessStream(cluster):
        response = post(cluster)
    assert (response.status_code, "retry-after" in response.headers) == (429, True)
    assert "max_wait" in response.json()["error"]["message"]
    wait_for(cluster.is_clean, "a clean ledger")
    assert post(cluster).status_code == 200


def test_e3_a_stream_that_waits_for_a_seat_gets_data_events(start, reference, small_model):
    cluster = start(small_model, pools={"decode": workers(max_batch=1)})
    with contextlib.closing(http.client.HTTPConnection(cluster.settings["listen"])) as holder:
        # These choices take the one seat in turn, for longer than any test.
        holder.request("POST", "/v1/completions", json.dumps(body_of(cluster, [5], 16000, n=64, logprobs=None)))
        wait_for(lambda: cluster.admin("inspect", "router-0")["queued"] > 0, "the choices to queue")
        with Stream(cluster, [5, 6, 7], 4) as stream:
            assert next(iter(stream)) == Reply()
            holder.close()
            assert stream.finish() == reference(small_model, [5, 6, 7], 4)
    wait_for(cluster.is_clean, "a clean ledger")
