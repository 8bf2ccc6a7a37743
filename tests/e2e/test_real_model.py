"""The repository's own cluster.yaml, on real weights, against Hugging Face's libraries."""

import json

import openai
import pytest
from commands import troupe
from harness.cluster import ROOT, Cluster
from harness.completions import complete

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIXTURES = ROOT / "tests/fixtures"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("real"), MODEL)
    text = (ROOT / "cluster.yaml").read_text().replace("127.0.0.1:8000", cluster.settings["listen"])
    cluster.file.write_text(text + "".join(f"{key}: {cluster.settings[key]}\n" for key in ("admin", "state_dir")))
    try:
        try:
            cluster.start(seconds=900)
        except RuntimeError as error:
            if "cannot download from" in str(error) or "HF_HUB_OFFLINE is set" in str(error):
                pytest.skip(f"{MODEL} is not cached, and the hub cannot be reached: {error}")
            raise
        yield cluster
    finally:
        cluster.__exit__()


@pytest.fixture
def client(cluster):
    direct = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="none", max_retries=0, http_client=direct) as client:
        yield client


def test_the_openai_client_streams_an_answer_from_two_processes(cluster, client):
    request = {"model": MODEL, "messages": QUESTION, "temperature": 0, "max_tokens": 100}
    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert "Paris" in answer and "<|" not in answer
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert client.chat.completions.create(**request).choices[0].message.content == answer

    trace = cluster.admin("trace", last.id)
    assert (trace["pulled_tokens"], trace["recomputed_tokens"]) == (last.usage.prompt_tokens - 1, 0)
    actors = {actor["id"]: actor for actor in cluster.admin("actors")}
    prefill, decode = actors[trace["prefill"]], actors[trace["decode"]]
    assert (prefill["pool"], decode["pool"]) == ("prefill", "decode")
    assert len({prefill["pid"], decode["pid"], actors["router-0"]["pid"], cluster.process.pid}) == 4


def test_the_openai_client_lists_the_model_and_raises_its_own_errors(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    assert client.models.retrieve(MODEL).id == MODEL
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model="another", messages=QUESTION)
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model=MODEL, messages=QUESTION * 1000, stream=True)
    assert refusal.value.code == "context_length_exceeded"


def test_top_logprobs_are_within_a_tenth_of_transformers(cluster):
    expected = json.loads((FIXTURES / "smollm2_logprobs.json").read_text())
    for length in [1, 2, 17, 63, 64, 65, 128, 129, 512, 513, *range(700, 4001, 150)]:
        reply = complete(cluster, expected["tokens"][:length], 1, temperature=0)
        assert reply.logprobs == [pytest.approx(expected["top_logprob"][length - 1], abs=0.1)], length
    assert cluster.admin("inspect", "router-0")["totals"]["recomputed_tokens"] == 0


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(
    ("prefill", "decode"), [((2, 1), (1, 3)), ((1, 2), (3, 1)), ((4, 1), (2, 2)), ((1, 4), (2, 1))], ids=str
)
def test_every_sharding_is_within_a_tenth_of_transformers_on_pulled_kv(start, prefill, decode):
    pools = {
        pool: {"tensor_parallel": tensor, "pipeline_parallel": pipeline, "kv_cache": "32MiB", "max_batch": 4}
        for pool, (tensor, pipeline) in {"prefill": prefill, "decode": decode}.items()
    }
    sharded = start(MODEL, pools=pools, routing={"disaggregate": "always"}, start_seconds=300)
    expected = json.loads((FIXTURES / "smollm2_logprobs.json").read_text())
    for length in [17, 65, 129]:
        reply = complete(sharded, expected["tokens"][:length], 1, temperature=0, cache_salt=str(length))
        assert reply.logprobs == [pytest.approx(expected["top_logprob"][length - 1], abs=0.1)], length
        assert sharded.admin("trace", reply.request_id)["pulled_tokens"] == length - 1


def test_token_ids_equal_those_of_tokenizers(cluster):
    texts = json.loads((FIXTURES / "tokenizers/texts.json").read_text())
    expected = json.loads((FIXTURES / "tokenizers/smollm2/expected.json").read_text())
    for text, ids in zip(texts, expected["ids"], strict=True):
        assert cluster.http.post("/tokenize", json={"prompt": text}).json()["tokens"] == ids
    for ids, text in expected["decoded"]:
        if max(ids, default=0) < expected["size"]:
            assert cluster.http.post("/detokenize", json={"tokens": ids}).json()["prompt"] == text


def test_chat_gives_the_replies_that_the_openai_client_gets(cluster, client):
    lines = ["What is the capital of France?", "And of Spain?"]
    messages = []
    for line in lines:
        messages.append({"role": "user", "content": line})
        reply = client.chat.completions.create(model=MODEL, messages=messages, temperature=0, max_tokens=30)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    result = troupe("chat", "-f", cluster.file, "-i", "--temperature", 0, "--max-tokens", 30, input="\n".join(lines))
    assert result.stdout == "".join(message["content"] + "\n" for message in messages[1::2])
    assert "Madrid" in result.stdout
