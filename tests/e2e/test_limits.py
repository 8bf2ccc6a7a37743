"""Requests at and past what a cluster can hold."""

import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.cluster import wait_for
from harness.completions import Stream, body_of, complete, random_prompt

MIB = 2**20


def assert_too_long(cluster, prompt):
    for stream in (False, True):
        response = cluster.http.post("/v1/completions", json=body_of(cluster, prompt, 4, stream=stream))
        assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize(("prefill", "decode"), [("1MiB", "1.25MiB"), ("1.25MiB", "1MiB")])
def test_b3_prompts_around_the_limits_of_unequal_pools(start, reference, tiny_model, prefill, decode):
    pools = {"prefill": {"kv_cache": prefill}, "decode": {"kv_cache": decode}}
    cluster = start(tiny_model, pools=pools, routing={"disaggregate": "always"})
    limits = {pool: cluster.admin("inspect", f"{pool}-0")["context_tokens"] for pool in pools}
    assert sorted(limits.values()) == [2048, 2560]
    assert cluster.http.get("/v1/models").json()["data"][0]["max_model_len"] == limits["decode"]
    for size in (limit + step for limit in limits.values() for step in (-1, 0, 1, 2)):
        prompt = random_prompt(size, size)
        if size < limits["decode"]:
            assert complete(cluster, prompt, 4) == reference(tiny_model, prompt, min(4, limits["decode"] - size))
        else:
            assert_too_long(cluster, prompt)
    wait_for(cluster.is_clean, "a clean ledger")


@pytest.mark.parametrize("disaggregate", ["never", "always"])
def test_h1_two_prompts_of_most_of_the_pool_both_finish(start, reference, tiny_model, disaggregate):
    worker = {"kv_cache": "1MiB"}
    cluster = start(tiny_model, pools={"prefill": worker, "decode": worker}, routing={"disaggregate": disaggregate})
    prompts = [random_prompt(2048 * 7 // 10, seed) for seed in (1, 2)]
    with ThreadPoolExecutor() as clients:
        replies = clients.map(lambda prompt: complete(cluster, prompt, 500), prompts)
        assert_too_long(cluster, random_prompt(2049, 3))
        assert list(replies) == [reference(tiny_model, prompt, 500) for prompt in prompts]
    wait_for(cluster.is_clean, "a clean ledger")


def nested(levels):
    return '{"prompt": "a", "unknown": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"


def test_l1_bad_requests_leave_a_healthy_stream_unchanged(pair, reference, tiny_model):
    letters = "a" * 1_000_000
    schema = {"$ref": "#", "pattern": "(a+)+$", "allOf": [{"$ref": "#"}] * 1000}
    chat = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1}
    cases = [
        ("/tokenize", {"prompt": letters}, {200}),
        ("/v1/completions", {"prompt": letters}, {400}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": letters}]}, {400}),
        *(("/v1/completions", {"prompt": [5, token]}, {400}) for token in (512, -1, 2**32 + 5, 2**64, 1.5)),
        *(("/v1/completions", {"prompt": prompt}, {400}) for prompt in ("", [], [[]], None)),
        ("/v1/completions", {"prompt": "a", "logit_bias": {"512": 1}}, {400}),
        ("/detokenize", {"tokens": [512]}, {400}),
        (
            "/v1/chat/completions",
            chat | {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}},
            {200, 400},
        ),
    ]
    prompt = random_prompt(50, 11)
    with Stream(pair, prompt, 3000) as stream:
        for path, body, statuses in cases:
            assert pair.http.post(path, json=body).status_code in statuses, json.dumps(body)[:80]
        assert stream.finish() == reference(tiny_model, prompt, 3000)
    assert not any(actor["restarts"] for actor in pair.admin("actors"))


@pytest.mark.parametrize(("levels", "status"), [(128, 200), (129, 400), (1_000_000, 400)])
def test_json_may_nest_128_deep(pair, levels, status):
    response = pair.http.post("/v1/completions", content=nested(levels))
    assert response.status_code == status
    assert status == 200 or "128" in response.json()["error"]["message"]


def test_a_body_may_have_64_mib(pair):
    body = b'{"prompt": "a"}'.ljust(64 * MIB)
    assert pair.http.post("/v1/completions", content=body).status_code == 200
    assert pair.http.post("/v1/completions", content=body + b" ").status_code == 413
    assert pair.http.post("/v1/completions", content=iter([body, b" "])).status_code == 413


def test_a_larger_body_is_refused_before_it_is_sent(pair):
    with contextlib.closing(http.client.HTTPConnection(pair.settings["listen"], timeout=60)) as connection:
        connection.request("POST", "/v1/completions", headers={"Content-Length": str(64 * MIB + 1)})
        response = connection.getresponse()
        assert response.status == 413
        assert "64 MiB" in json.load(response)["error"]["message"]
