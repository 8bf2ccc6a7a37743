"""EAGLE-3 heads in a running cluster.

A head whose KV is wrong changes no reply, only how many drafts are accepted. With a fixed draft length those counts
depend on nothing else, so they are compared too.
"""

import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import models
from harness.cluster import Cluster, wait_for
from harness.completions import complete, random_prompt
from harness.draft_heads import model_and_good_head, random_head
from inputs import SAMPLING_OPTIONS
from operating import ALWAYS, assert_refused, trace, wait_for_log, wait_for_restart, workers

PROMPT = random_prompt(330, seed=8)
CACHED_TOKENS = 320
REPLY_TOKENS = 60
WARNING = "almost none of the draft head's tokens are accepted"


def head_pool(head, tokens=4):
    return {"draft": {"method": "eagle3", "model": str(head), "tokens": tokens}}


def greedy(cluster, prompt=PROMPT, **fields):
    return complete(cluster, prompt, REPLY_TOKENS, temperature=0, **fields)


def counts(reply):
    details = reply.usage["completion_tokens_details"]
    return details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]


@pytest.fixture(scope="module")
def good_pair(tmp_path_factory):
    # Wide enough that fetching its KV is clearly faster than computing it.
    return model_and_good_head(tmp_path_factory.mktemp("eagle"), models.SMALL)


@pytest.fixture(scope="module")
def model(good_pair):
    return good_pair[0]


@pytest.fixture(scope="module")
def head(good_pair):
    return good_pair[1]


@pytest.fixture(scope="module")
def lone(tmp_path_factory, model, head):
    with Cluster(tmp_path_factory.mktemp("lone"), model, pools={"decode": workers()} | head_pool(head)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def uncached(lone, model, reference):
    """The greedy reply of one worker that computes all of the head's KV itself."""
    reply = greedy(lone, cache_salt=uuid.uuid4().hex)
    assert reply == reference(model, PROMPT, REPLY_TOKENS, temperature=0)
    assert counts(reply)[0] > REPLY_TOKENS / 2
    return reply


@pytest.mark.parametrize("option", SAMPLING_OPTIONS)
def test_d4_a_head_changes_neither_tokens_nor_logprobs(lone, model, reference, option):
    # The head guesses the likeliest token, which a random model seldom draws unless it is cold.
    fields = {"temperature": 0.2} | SAMPLING_OPTIONS[option]
    reply = complete(lone, PROMPT[:70], REPLY_TOKENS, **fields)
    assert reply == reference(model, PROMPT[:70], REPLY_TOKENS, **fields)
    assert sum(counts(reply)) > 0


def test_a_stop_string_and_the_length_cut_a_draft_short(lone, model, reference, uncached):
    for start in range(len(uncached.text) // 2, len(uncached.text) // 2 + 9, 3):
        stop = uncached.text[start : start + 4]
        assert greedy(lone, stop=stop) == reference(model, PROMPT, REPLY_TOKENS, temperature=0, stop=stop)
    for length in range(1, 8):
        assert complete(lone, PROMPT, length, temperature=0).logprobs == uncached.logprobs[:length]


def test_a_grammar_holds_the_drafts_of_a_head(lone, start, model):
    schema = {"type": "array", "items": {"enum": ["a long and fixed value", 3, None]}, "minItems": 4, "maxItems": 6}
    body = {"model": str(model), "messages": [{"role": "user", "content": "hi"}], "max_tokens": 300, "seed": 3}
    body |= {"response_format": {"type": "json_schema", "json_schema": {"name": "list", "schema": schema}}}
    body |= {"logprobs": True}
    plain = start(model, pools={"decode": workers()})
    reply, expected = (cluster.http.post("/v1/chat/completions", json=body).json() for cluster in (lone, plain))
    assert reply["choices"] == expected["choices"]
    assert len(json.loads(reply["choices"][0]["message"]["content"])) >= 4
    assert reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"] > 0


def test_acceptance_is_kept_after_a_cache_hit(lone, uncached):
    salt = uuid.uuid4().hex
    greedy(lone, cache_salt=salt)
    reply = greedy(lone, cache_salt=salt)
    assert (reply, counts(reply), reply.cached_tokens) == (uncached, counts(uncached), CACHED_TOKENS)


def test_rejected_tokens_leave_nothing_in_the_blocks_that_the_next_turn_hits(lone, model, reference):
    # The model is made to write letters, which the head does not expect, and whose ids can be read off the text.
    ids = {letter: lone.http.post("/tokenize", json={"prompt": letter}).json()["tokens"][-1] for letter in "abcdefgh"}
    first = complete(lone, PROMPT[:20], 120, logit_bias=dict.fromkeys(map(str, ids.values()), 100))
    assert counts(first)[1] > 100
    history = PROMPT[:20] + [ids[letter] for letter in first.text]
    reply, afresh = greedy(lone, history), greedy(lone, history, cache_salt=uuid.uuid4().hex)
    assert (reply, counts(reply)) == (reference(model, history, REPLY_TOKENS, temperature=0), counts(afresh))
    assert reply.cached_tokens == 128


def test_acceptance_is_kept_after_a_hand_off_and_from_the_store(start, model, head, uncached):
    pools = {"prefill": workers(chunk_tokens=48), "decode": workers(), "kv_store": {"memory": "64MiB"}}
    cluster = start(model, pools=pools | head_pool(head), routing=ALWAYS)
    reply = greedy(cluster)
    assert (reply, counts(reply)) == (uncached, counts(uncached))
    assert trace(cluster, reply)["pulled_tokens"] == len(PROMPT) - 1

    wait_for(lambda: cluster.admin("inspect", "kv_store-0")["stored_blocks"] >= CACHED_TOKENS // 32, "the deposit")
    cluster.admin("scale", "prefill", 0)
    wait_for_restart(cluster, "decode-0", cluster.signal("decode-0", signal.SIGKILL))
    reply = greedy(cluster)
    assert (reply, counts(reply)) == (uncached, counts(uncached))
    assert trace(cluster, reply)["reused_tokens"]["memory"] == CACHED_TOKENS


@pytest.mark.parametrize(("prefill", "decode"), [((1, 2), (2, 1)), ((4, 1), (2, 2))], ids=str)
def test_acceptance_is_kept_between_unequal_shardings(start, model, head, uncached, prefill, decode):
    degrees = {"prefill": prefill, "decode": decode}
    pools = {pool: workers(tensor_parallel=it[0], pipeline_parallel=it[1]) for pool, it in degrees.items()}
    cluster = start(model, pools=pools | head_pool(head), routing=ALWAYS)
    reply = greedy(cluster)
    assert reply == greedy(start(model, pools=pools, routing=ALWAYS))
    assert trace(cluster, reply)["pulled_tokens"] == len(PROMPT) - 1
    # Ranks round differently, which may tip a guess or the text.
    assert counts(reply)[0] >= 0.8 * counts(uncached)[0]
    wait_for(cluster.is_clean, "a clean ledger")


def test_a_crowd_that_overfills_the_pool_equals_its_references(start, model, head, reference):
    cluster = start(model, pools={"decode": workers(kv_cache="512KiB")} | head_pool(head, "auto"))
    prompts = [random_prompt(10 + 3 * number, seed=number) for number in range(6)]
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(lambda prompt: complete(cluster, prompt, 120, temperature=0), prompts))
    assert replies == [reference(model, prompt, 120, temperature=0) for prompt in prompts]
    wait_for(cluster.is_clean, "a clean ledger")
    drafts = cluster.admin("inspect", "decode-0")["drafts"]
    assert drafts["accepted_tokens"] > 0
    assert not drafts.get("warning")
    assert WARNING not in cluster.log_file.read_text()


@pytest.mark.parametrize(
    ("layout", "shape", "tokens"),
    [
        ("original", models.TINY, "auto"),
        ("specforge", models.TINY_LLAMA4, 2),
        ("speculators", models.TINY_MOE, 2),
        ("latent", models.TINY_MLA, 2),
    ],
    ids=["original", "specforge", "speculators", "latent"],
)
def test_a_useless_head_of_each_layout_is_harmless_and_warned_of(tmp_path, start, layout, shape, tokens):
    target = models.random_model(tmp_path / "model", shape)
    # `auto` soon tries such a head only now and then.
    length = 700 if tokens == "auto" else 100
    expected = complete(start(target, pools={"decode": workers()}), PROMPT, length)
    pools = {"prefill": workers(), "decode": workers(pipeline_parallel=2)}
    cluster = start(
        target, pools=pools | head_pool(random_head(tmp_path / "head", target, layout), tokens), routing=ALWAYS
    )
    assert complete(cluster, PROMPT, length) == expected
    assert WARNING in cluster.admin("inspect", "decode-0")["drafts"]["warning"]
    wait_for_log(cluster, WARNING)


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ({"vocab_size": 1000}, "the head is for another model"),
        ({"hidden_size": 128}, "hidden_size is 128"),
        ({"intermediate_size": 64}, "has shape [128, 64]"),
        ({"norm_before_fc": True}, "norm_before_fc"),
        (None, "has no model.safetensors"),
    ],
    ids=str,
)
def test_a_head_that_does_not_fit_is_refused_by_check_and_up(tmp_path, launch, tiny_model, patch, words):
    folder = random_head(tmp_path / "head", tiny_model)
    cluster = Cluster(tmp_path / "cluster", tiny_model, pools={"decode": workers()} | head_pool(folder))
    assert launch(cluster, "check", cluster.file).process.wait(60) == 0
    assert "an EAGLE-3 head" in cluster.log_file.read_text()
    if patch:
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | patch))
    else:
        (folder / "model.safetensors").unlink()
    for command in ("check", "up"):
        assert launch(cluster, command, cluster.file).process.wait(60) > 0
        assert f"draft head {folder}" in cluster.log_file.read_text()
        assert words in cluster.log_file.read_text()


def test_a_running_cluster_changes_the_draft_length_but_not_the_head(start, model, head, uncached):
    cluster = start(model, pools={"decode": workers()} | head_pool(head))
    assert_refused(cluster.run("scale", "draft", 1), 2, "inside each worker")
    cluster.write(pools={"decode": workers()})
    assert "restart it" in cluster.run("apply", cluster.file).stderr
    cluster.write(pools={"decode": workers()} | head_pool(head, 1))
    cluster.admin("apply", cluster.file)
    wait_for(lambda: 0 < counts(greedy(cluster))[0] <= REPLY_TOKENS / 2, "drafts of one token")
    assert greedy(cluster) == uncached
