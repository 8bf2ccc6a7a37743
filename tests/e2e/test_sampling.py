"""Each sampling option reaches the decode worker, judged by the log-probabilities that come back."""

import math
from collections import Counter

import pytest
from harness.completions import Stream, body_of, complete, random_prompt

PROMPT = random_prompt(80, 7)


def choices(cluster, prompt, max_tokens, **fields):
    response = cluster.http.post("/v1/completions", json=body_of(cluster, prompt, max_tokens, **fields))
    assert response.status_code == 200, response.text
    return response.json()["choices"]


def steps(cluster, max_tokens=100, **fields):
    """For each step, the token, and the likeliest tokens' log-probabilities."""
    logprobs = choices(cluster, PROMPT, max_tokens, logprobs=20, **fields)[0]["logprobs"]
    return list(zip(logprobs["tokens"], logprobs["top_logprobs"], strict=True))


def likelier(token, top):
    return [logprob for logprob in top.values() if logprob > top[token]]


@pytest.mark.parametrize("option", [{"temperature": 0}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}], ids=str)
def test_each_way_to_ask_for_greedy_takes_the_likeliest(pair, option):
    assert not any(likelier(*step) for step in steps(pair, **option))


@pytest.mark.parametrize(
    ("option", "allows"),
    [
        ({"top_k": 3}, lambda token, top: len(likelier(token, top)) < 3),
        ({"top_p": 0.1}, lambda token, top: sum(map(math.exp, likelier(token, top))) < 0.1001),
        ({"min_p": 0.5}, lambda token, top: math.exp(top[token] - max(top.values())) > 0.4999),
    ],
    ids=["top_k", "top_p", "min_p"],
)
def test_a_filter_cuts_the_tail_and_no_more(pair, option, allows):
    filtered = steps(pair, **option)
    assert all(allows(*step) for step in filtered)
    assert any(likelier(*step) for step in filtered)
    assert not all(allows(*step) for step in steps(pair))


def test_a_higher_temperature_takes_less_likely_tokens(pair):
    cold, plain, hot = (sum(complete(pair, PROMPT, 300, temperature=t).logprobs) for t in (0.3, 1, 2))
    assert cold > plain > hot


@pytest.mark.parametrize(("presence", "frequency"), [(0.3, 0), (0, 0.2), (-0.4, 0.3)])
def test_penalties_follow_openais_formula(pair, presence, frequency):
    penalised = steps(pair, temperature=0, presence_penalty=presence, frequency_penalty=frequency)
    counts = Counter()
    for token, top in penalised:
        scores = {
            name: logprob - presence * (counts[name] > 0) - frequency * counts[name] for name, logprob in top.items()
        }
        assert scores[token] == pytest.approx(max(scores.values()), abs=1e-4)
        counts[token] += 1
    assert any(likelier(*step) for step in penalised)


def test_a_strong_repetition_penalty_repeats_nothing(pair):
    assert len({token for token, _ in steps(pair, temperature=0)}) < 100
    assert len({token for token, _ in steps(pair, temperature=0, repetition_penalty=100)}) == 100


def test_logit_bias_forces_and_bans(pair):
    a, b = (pair.http.post("/tokenize", json={"prompt": letter}).json()["tokens"][0] for letter in "ab")
    assert complete(pair, PROMPT, 9, logit_bias={a: 100}).text == "a" * 9
    all_but_b = {token: -100 for token in range(512) if token != b}
    assert complete(pair, PROMPT, 9, logit_bias=all_but_b).text == "b" * 9


def test_a_seed_repeats_a_reply_and_no_seed_does_not(pair):
    seeds = [0, 1, -1, 2**32, 2**63 - 1]
    first, second = ([complete(pair, PROMPT, 30, seed=seed).text for seed in seeds] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(seeds)
    assert complete(pair, PROMPT, 30, seed=None) != complete(pair, PROMPT, 30, seed=None)


def test_every_option_at_once_is_the_same_on_a_pair(pair, reference, tiny_model):
    options = {"temperature": 1.3, "top_k": 90, "top_p": 0.9, "min_p": 0.02, "logit_bias": {40: 3}, "seed": 9}
    options |= {"presence_penalty": 0.4, "frequency_penalty": -0.2, "repetition_penalty": 1.2}
    with Stream(pair, PROMPT, 100, **options) as stream:
        assert stream.finish() == reference(tiny_model, PROMPT, 100, **options)


def test_several_prompts_with_several_choices_each(pair, reference, tiny_model):
    prompts = [random_prompt(150, 8), random_prompt(3, 9)]
    reply = pair.http.post("/v1/completions", json=body_of(pair, prompts, 20, n=3)).json()
    texts = [choice["text"] for choice in reply["choices"]]
    assert [choice["index"] for choice in reply["choices"]] == list(range(6))
    assert len(set(texts)) == 6
    assert texts[::3] == [reference(tiny_model, prompt, 20).text for prompt in prompts]
    assert texts[3:] == [choice["text"] for choice in choices(pair, prompts[1], 20, n=3)]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (153, 120)
