from harness.cluster import wait_for
from harness.completions import Stream, complete, random_prompt

PAIR = {"pools": {"prefill": {}, "decode": {}}, "routing": {"disaggregate": "always"}}


def test_a_pair_gives_one_workers_tokens_with_the_prompt_pulled(start, reference, tiny_model):
    cluster = start(tiny_model, **PAIR)
    prompt = random_prompt(700, 1)
    reply = complete(cluster, prompt, 40)
    assert reply == reference(tiny_model, prompt, 40)
    assert len(reply.logprobs) == 40

    trace = cluster.admin("trace", reply.request_id)
    assert (trace["prefill"], trace["decode"]) == ("prefill-0", "decode-0")
    assert (trace["pulled_tokens"], trace["recomputed_tokens"]) == (699, 0)
    with Stream(cluster, prompt, 40) as stream:
        assert stream.finish() == reply
    wait_for(cluster.is_clean, "a clean ledger")
