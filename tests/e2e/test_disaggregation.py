"""A request's tokens are the same whatever its path."""

import json
import string
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import models
from harness.cluster import Cluster, wait_for
from harness.completions import Reply, Stream, body_of, complete, random_prompt
from inputs import TOKEN_IDS

ATTENTION = {
    "full": {},
    "sliding": {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": 200},
    "mixed": {
        "architectures": ["Qwen2ForCausalLM"],
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 100,
        "max_window_layers": 1,
    },
}


@pytest.fixture(scope="module", params=ATTENTION)
def model(request, tmp_path_factory):
    return models.random_model(
        tmp_path_factory.mktemp("models") / request.param, models.TINY | ATTENTION[request.param]
    )


@pytest.fixture(scope="module", params=["never", "always"])
def cramped(request, tmp_path_factory, model):
    """Workers with room for 2,048 tokens, which cut prompts at other places than the reference does."""
    worker = {"threads": 1, "kv_cache": "1MiB", "chunk_tokens": 100}
    settings = {"pools": {"prefill": worker, "decode": worker}, "routing": {"disaggregate": request.param}}
    with Cluster(tmp_path_factory.mktemp("cramped"), model, **settings) as cluster:
        yield cluster
        wait_for(cluster.is_clean, "a clean ledger")
        assert cluster.admin("inspect", "router-0")["totals"]["recomputed_tokens"] == 0


def whole_blocks(cluster, tokens):
    return tokens - tokens % cluster.admin("inspect", "decode-0")["block_tokens"]


def test_a_pair_gives_one_workers_tokens_with_the_prompt_pulled(pair, reference, tiny_model):
    prompt = random_prompt(700, 1)
    reply = complete(pair, prompt, 40)
    assert reply == reference(tiny_model, prompt, 40)
    assert len(reply.logprobs) == 40

    trace = pair.admin("trace", reply.request_id)
    assert (trace["prefill"], trace["decode"]) == ("prefill-0", "decode-0")
    assert (trace["pulled_tokens"], trace["recomputed_tokens"]) == (699, 0)
    wait_for(pair.is_clean, "a clean ledger")


def test_never_leaves_the_prefill_worker_idle(start, tiny_model):
    cluster = start(tiny_model, pools={"prefill": {}, "decode": {}}, routing={"disaggregate": "never"})
    trace = cluster.admin("trace", complete(cluster, random_prompt(700, 1), 4).request_id)
    assert (trace["prefill"], trace["decode"], trace["pulled_tokens"]) == (None, "decode-0", 0)
    assert cluster.admin("inspect", "prefill-0")["totals"]["computed_tokens"] == 0


def test_f1_a_cold_request_then_its_repeat_report_usage_once(pair):
    body = body_of(pair, random_prompt(300, 2), 5, stream=True, stream_options={"include_usage": True})
    for cached in (0, whole_blocks(pair, 299)):
        *events, done = pair.http.post("/v1/completions", json=body).text.strip().split("\n\n")
        chunks = [json.loads(event.removeprefix("data: ")) for event in events]
        assert done == "data: [DONE]"
        assert [chunk["usage"] for chunk in chunks if chunk.get("usage")] == [
            {
                "prompt_tokens": 300,
                "completion_tokens": 5,
                "total_tokens": 305,
                "prompt_tokens_details": {"cached_tokens": cached},
            }
        ]
    assert complete(pair, random_prompt(300, 2), 1, cache_salt="another").cached_tokens == 0


@pytest.mark.parametrize("size", [1, 2, 64, 65, 66, 450])
def test_cold_and_cached_are_the_same(cramped, model, reference, size):
    prompt = random_prompt(size, size)
    cold = complete(cramped, prompt, 30)
    with Stream(cramped, prompt, 30) as stream:
        cached = stream.finish()
    assert cold == cached == reference(model, prompt, 30)
    assert (cold.cached_tokens, cached.cached_tokens) == (0, whole_blocks(cramped, size - 1))


def test_generated_tokens_are_cached_for_the_next_turn(cramped, model, reference):
    # A reply of single letters can be turned back into the very ids that were sampled.
    prompt = random_prompt(100, 3)
    first = complete(cramped, prompt, 230, logit_bias={TOKEN_IDS[letter]: 100 for letter in string.ascii_letters})
    history = prompt + [TOKEN_IDS[letter] for letter in first.text] + random_prompt(90, 4)
    second = complete(cramped, history, 20)
    assert second == reference(model, history, 20)

    kept = whole_blocks(cramped, 329)
    assert second.cached_tokens == kept
    if cramped.settings["routing"]["disaggregate"] == "always":
        # Prefill fetches the reply from decode, which then pulls just what follows it.
        trace = cramped.admin("trace", second.request_id)
        assert trace["reused_tokens"]["peer"] == kept - whole_blocks(cramped, 99)
        assert trace["pulled_tokens"] == len(history) - 1 - kept


def test_alone_and_in_a_crowd_are_the_same(cramped, model, reference):
    prompts = [random_prompt(130, 5) + random_prompt(1 + 23 * seed, seed) for seed in range(12)]
    with ThreadPoolExecutor(len(prompts)) as clients:
        replies = list(clients.map(lambda prompt: complete(cramped, prompt, 60), prompts))
    assert replies == [reference(model, prompt, 60) for prompt in prompts]


def test_preemption_changes_no_token(cramped, model, reference):
    # One request starts its prompts together, so they outgrow the pool however busy the machine is.
    prompts = [random_prompt(70, seed) for seed in range(100, 110)]
    before = cramped.admin("inspect", "decode-0")["totals"]["preemptions"]
    body = body_of(cramped, prompts, 400, presence_penalty=0.5)
    choices = cramped.http.post("/v1/completions", json=body).json()["choices"]
    assert cramped.admin("inspect", "decode-0")["totals"]["preemptions"] > before
    for prompt, choice in zip(prompts, choices, strict=True):
        reply = Reply(choice["text"], choice["logprobs"]["token_logprobs"], choice["finish_reason"])
        assert reply == reference(model, prompt, 400, presence_penalty=0.5)
