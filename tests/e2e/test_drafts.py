"""Drafts change no reply, and the draft pool as an operator sees it."""

import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from commands import troupe
from conftest import WORKER
from harness import models
from harness.cluster import ROOT, Cluster, wait_for
from harness.completions import Stream, complete, random_prompt
from inputs import SAMPLING_OPTIONS
from operating import states

PROMPT = random_prompt(70, seed=8)


def draft_pool(method, model):
    """The model drafts for itself, since nothing else could guess a random model's tokens."""
    return {"method": "model", "model": str(model), **WORKER} if method == "model" else {"method": "suffix"}


def drafts(cluster, worker="decode-0"):
    return cluster.admin("inspect", worker)["drafts"]


def connected(cluster, *names):
    wait_for(lambda: (drafts(cluster) or {}).get("drafters") == list(names), f"decode-0 to use {names}")


def accepted(reply):
    return reply.usage.get("completion_tokens_details", {}).get("accepted_prediction_tokens", 0)


def complete_with_drafts(cluster, prompt, max_tokens, **fields):
    """Every reply until one has accepted drafts: a suffix drafter must see the first, and any drafter may be late."""
    replies = []

    def has_drafts():
        replies.append(complete(cluster, prompt, max_tokens, **fields))
        return accepted(replies[-1]) > 0

    wait_for(has_drafts, "a draft to be accepted")
    return replies


def stream_with_drafts(cluster, prompt, max_tokens):
    """A running stream that has had a draft accepted. One whose start a late drafter missed is hung up."""

    def drafted_stream():
        wait_for(cluster.is_clean, "earlier requests to end")
        before = drafts(cluster)["accepted_tokens"]
        stream = Stream(cluster, prompt, max_tokens)
        stream.read(40)
        if drafts(cluster)["accepted_tokens"] > before:
            return stream
        stream.response.close()
        return None

    return wait_for(drafted_stream, "a draft to be accepted in a stream")


@pytest.fixture(scope="module", params=["suffix", "model"])
def drafting(request, tmp_path_factory, small_model):
    pools = {"prefill": WORKER, "decode": WORKER, "draft": draft_pool(request.param, small_model) | {"tokens": 4}}
    with Cluster(tmp_path_factory.mktemp("drafts"), small_model, pools=pools, routing={"disaggregate": "always"}) as up:
        connected(up, "draft-0")
        yield up


@pytest.mark.parametrize("option", SAMPLING_OPTIONS)
def test_d4_drafts_change_neither_tokens_nor_logprobs(drafting, small_model, reference, option):
    expected = reference(small_model, PROMPT, 60, **SAMPLING_OPTIONS[option])
    for reply in complete_with_drafts(drafting, PROMPT, 60, **SAMPLING_OPTIONS[option]):
        assert reply == expected
        assert reply.usage["completion_tokens"] == 60


def test_a_stop_string_and_the_length_cut_a_draft_short(drafting, small_model, reference):
    whole = complete_with_drafts(drafting, PROMPT, 60)[-1]
    middle = len(whole.text) // 2
    for fields in [{"stop": whole.text[middle + shift :][:4]} for shift in range(0, 12, 3)]:
        reply, expected = complete(drafting, PROMPT, 60, **fields), reference(small_model, PROMPT, 60, **fields)
        assert (reply, reply.usage["completion_tokens"]) == (expected, expected.usage["completion_tokens"])
    for length in range(20, 26):
        assert complete(drafting, PROMPT, length).logprobs == whole.logprobs[:length]


def test_drafted_streams_in_a_crowd_equal_their_references_and_leave_nothing(drafting, small_model, reference):
    prompts = [random_prompt(20 + 9 * number, seed=number) for number in range(6)]
    expected = [reference(small_model, prompt, 50) for prompt in prompts]
    with ThreadPoolExecutor(12) as pool:
        for _ in range(2):
            assert list(pool.map(lambda prompt: complete(drafting, prompt, 50), prompts * 2)) == expected * 2
    wait_for(drafting.is_clean, "a clean cluster")


def test_acceptance_shows_in_usage_trace_and_inspect(drafting):
    reply = complete_with_drafts(drafting, PROMPT, 60)[-1]
    details = reply.usage["completion_tokens_details"]
    trace = drafting.admin("trace", reply.request_id)
    assert trace["accepted_tokens"] == details["accepted_prediction_tokens"]
    assert trace["drafted_tokens"] == details["accepted_prediction_tokens"] + details["rejected_prediction_tokens"]
    worker = drafts(drafting)
    assert worker["acceptance"] == worker["accepted_tokens"] / worker["drafted_tokens"]
    assert worker["tokens_per_step"] > 1
    wait_for(lambda: drafting.admin("inspect", "draft-0")["accepted_tokens"] == worker["accepted_tokens"], "the counts")
    assert "acceptance" in drafting.run("inspect", "decode-0").stdout


@pytest.mark.parametrize("method", ["suffix", "model"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_d4_a_stream_outlives_its_drafter(start, small_model, reference, method, number):
    cluster = start(small_model, pools={"decode": WORKER, "draft": draft_pool(method, small_model)})
    connected(cluster, "draft-0")
    complete_with_drafts(cluster, PROMPT, 100)
    with stream_with_drafts(cluster, PROMPT, 900) as stream:
        cluster.signal("draft-0", number)
        assert cluster.admin("inspect", "decode-0")["requests"] == 1
        reply = stream.finish()
    assert reply == reference(small_model, PROMPT, 900)
    assert accepted(reply) > 0
    if number == signal.SIGSTOP:
        cluster.signal("draft-0", signal.SIGCONT)
    complete_with_drafts(cluster, PROMPT, 100)


def test_the_pool_is_drained_replaced_and_removed_under_a_stream(start, small_model, reference):
    cluster = start(small_model, pools={"decode": WORKER})
    assert drafts(cluster) is None
    cluster.admin("scale", "draft", 2)
    connected(cluster, "draft-0", "draft-1")
    complete_with_drafts(cluster, PROMPT, 40)
    with Stream(cluster, PROMPT, 1000) as stream:
        stream.read(5)
        cluster.admin("drain", "draft-0")
        assert cluster.admin("inspect", "draft-0")["requests"] == 0
        connected(cluster, "draft-1")
        cluster.write(pools={"decode": WORKER, "draft": draft_pool("model", small_model)})
        cluster.admin("apply", cluster.file)
        assert states(cluster, "draft") == {"draft-2": "ready"}
        assert cluster.admin("inspect", "draft-2")["method"] == "model"
        cluster.admin("scale", "draft", 0)
        assert stream.finish() == reference(small_model, PROMPT, 1000)
    wait_for(lambda: drafts(cluster) is None, "drafting to end")
    assert cluster.stop() == 0


def test_a_reply_is_never_drafted_for_another_tenant_or_salt_or_after_a_clear(start, small_model):
    keys = {"a": "key-of-tenant-a-0123", "b": "key-of-tenant-b-0123"}
    cluster = start(small_model, pools={"decode": WORKER, "draft": {"tokens": 8}}, api_keys=keys)
    connected(cluster, "draft-0")
    a, b = ({"authorization": f"Bearer {key}"} for key in keys.values())
    # A random model repeats a token or two by chance, but never half of a reply.
    wait_for(lambda: accepted(complete(cluster, PROMPT, 100, a)) > 50, "the reply to be remembered")
    assert accepted(complete(cluster, PROMPT, 100, b)) < 20
    assert accepted(complete(cluster, PROMPT, 100, a, cache_salt=uuid.uuid4().hex)) < 20
    wait_for(cluster.is_clean, "a clean cluster")
    cluster.admin("cache", "clear")
    assert cluster.admin("inspect", "draft-0")["remembered_bytes"] == 0
    assert accepted(complete(cluster, PROMPT, 100, a)) < 20


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_grammar_drafts_what_it_forces_and_holds_other_drafts(start, tiny_model, temperature):
    schema = {"type": "object", "properties": {"the name of the thing": {"enum": ["a long and fixed value", 3]}}}
    schema |= {"required": ["the name of the thing"], "additionalProperties": False}
    body = {"model": str(tiny_model), "messages": [{"role": "user", "content": "hi"}], "max_tokens": 200, "seed": 3}
    body |= {"response_format": {"type": "json_schema", "json_schema": {"name": "thing", "schema": schema}}}
    body |= {"logprobs": True, "temperature": temperature}
    cluster = start(tiny_model, pools={"decode": WORKER})

    def chat():
        return cluster.http.post("/v1/chat/completions", json=body).json()

    expected = chat()["choices"]
    assert "the name of the thing" in json.loads(expected[0]["message"]["content"])
    cluster.admin("scale", "draft", 1)
    connected(cluster, "draft-0")
    cluster.signal("draft-0", signal.SIGSTOP)
    reply = chat()
    assert reply["choices"] == expected
    assert reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"] > 0
    cluster.signal("draft-0", signal.SIGCONT)
    assert [chat()["choices"] for _ in range(3)] == [expected] * 3


def test_a_draft_model_with_another_tokenizer_is_refused(tmp_path, tiny_model):
    other = models.random_model(tmp_path / "other", models.TINY)
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    cluster = Cluster(tmp_path / "cluster", tiny_model, pools={"decode": WORKER, "draft": draft_pool("model", other)})
    for command in ("check", "up"):
        result = troupe(command, cluster.file, cwd=ROOT)
        assert result.returncode != 0
        assert "the draft model has another tokenizer" in result.stderr
