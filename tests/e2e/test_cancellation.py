"""Clients that hang up. Each job here takes seconds if left alone, so that it is caught in the act."""

import contextlib
import http.client
import json
import uuid

import pytest
from harness.cluster import Cluster, wait_for
from harness.completions import Stream, body_of, complete, random_prompt

POOL_TOKENS = 8192
LONG_PROMPT = random_prompt(POOL_TOKENS - 1, 1)


@pytest.fixture(scope="module", params=["never", "always"])
def cluster(request, tmp_path_factory, small_model):
    worker = {"threads": 1, "kv_cache": "16MiB", "chunk_tokens": 40, "max_batch": 1}
    settings = {"pools": {"prefill": worker, "decode": worker}, "routing": {"disaggregate": request.param}}
    with Cluster(tmp_path_factory.mktemp("cancel"), small_model, **settings) as cluster:
        assert cluster.admin("inspect", "decode-0")["context_tokens"] == POOL_TOKENS
        yield cluster


@contextlib.contextmanager
def unread_request(cluster, prompt, max_tokens, **fields):
    """Gives the id of a request whose client hangs up at the end of the block."""

    def known():
        return set(cluster.admin("inspect", "router-0")["recent_requests"])

    before = known()
    with contextlib.closing(http.client.HTTPConnection(cluster.settings["listen"])) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body_of(cluster, prompt, max_tokens, **fields)))
        (request_id,) = wait_for(lambda: known() - before, "the router to take the request")
        yield request_id


def ended(cluster, request_id):
    wait_for(lambda: cluster.admin("trace", request_id)["state"] != "live", "the request to end")
    trace = cluster.admin("trace", request_id)
    assert trace["state"] == "cancelled"
    return trace


def computed_tokens(cluster):
    return sum(actor.get("totals", {}).get("computed_tokens", 0) for actor in cluster.admin("status")["actors"])


def hang_up_in_prefill(cluster, **fields):
    """Returns the prompt's salt, and how many of its tokens were computed."""
    # On a busy machine the prompt may be done before this process gets its turn to hang up.
    for _ in range(5):
        salt = uuid.uuid4().hex
        before = computed_tokens(cluster)
        with unread_request(cluster, LONG_PROMPT, 1, cache_salt=salt, **fields) as request_id:
            wait_for(lambda before=before: computed_tokens(cluster) > before + 200, "prefill to be under way")
        wait_for(cluster.is_clean, "a clean ledger")
        if (computed := computed_tokens(cluster) - before) < len(LONG_PROMPT) - 1:
            assert ended(cluster, request_id)["completion_tokens"] == 0
            return salt, computed
    pytest.fail("prefill goes on after a hang-up")


@pytest.mark.parametrize("stream", [False, True])
def test_a1_hanging_up_while_queued(cluster, stream):
    with Stream(cluster, [5, 6], POOL_TOKENS) as only_seat:
        only_seat.read(1)
        with unread_request(cluster, [7, 8], 5, stream=stream) as request_id:
            pass
        assert ended(cluster, request_id)["completion_tokens"] == 0
        assert cluster.admin("trace", only_seat.reply.request_id)["state"] == "live"
    wait_for(cluster.is_clean, "a clean ledger")


@pytest.mark.parametrize("stream", [False, True])
def test_a1_hanging_up_in_prefill(cluster, stream):
    _, computed = hang_up_in_prefill(cluster, stream=stream)
    assert computed < len(LONG_PROMPT) - 1


@pytest.mark.parametrize("stream", [False, True])
def test_a1_hanging_up_in_decode(cluster, stream):
    before = computed_tokens(cluster)
    with unread_request(cluster, [5, 6], POOL_TOKENS, stream=stream) as request_id:
        wait_for(lambda: cluster.admin("trace", request_id)["completion_tokens"], "a token")
    ended(cluster, request_id)
    wait_for(cluster.is_clean, "a clean ledger")
    assert computed_tokens(cluster) - before < POOL_TOKENS - 2


@pytest.fixture(scope="module")
def long_reply(reference, small_model):
    return reference(small_model, LONG_PROMPT, 1)


def test_b4_a1_a_cancelled_prompt_that_needs_the_whole_pool_resumes_from_its_finished_blocks(cluster, long_reply):
    salt, computed = hang_up_in_prefill(cluster)
    reply = complete(cluster, LONG_PROMPT, 1, cache_salt=salt)
    assert reply == long_reply
    assert 0 < reply.cached_tokens <= computed
    assert reply.cached_tokens % cluster.admin("inspect", "decode-0")["block_tokens"] == 0


def test_a3_requests_that_share_a_client_id_are_cancelled_apart(pair, reference, tiny_model):
    prompts = [random_prompt(50, seed) for seed in range(200, 220)]
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(Stream(pair, prompt, 16000 if index % 2 else 300, {"x-request-id": "same"}))
            for index, prompt in enumerate(prompts)
        ]
        assert len({stream.reply.request_id for stream in streams}) == 20
        for stream in streams[1::2]:
            stream.response.close()
        for stream, prompt in zip(streams[::2], prompts[::2], strict=True):
            assert stream.finish() == reference(tiny_model, prompt, 300)
    for stream in streams[1::2]:
        ended(pair, stream.reply.request_id)
    wait_for(pair.is_clean, "a clean ledger")
