"""A random model under a mask takes a random walk through its grammar, so jsonschema can judge the grammar."""

import json
import signal

import jsonschema
import pytest
from harness import bfcl
from harness.cluster import wait_for
from harness.completions import Stream, body_of, complete, random_prompt
from inputs import TOKEN_IDS, public_data
from operating import EndlessStream, trace, workers

PROMPT = random_prompt(40, 1)
END_TOKEN = 2
# Without this, a random model would seldom close a string.
CLOSING = {str(TOKEN_IDS[text]): 3 for text in ['"', '",', '":', '"}', "}", "]", ","]} | {str(END_TOKEN): 8}
RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2, "maxLength": 6},
        "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]+$", "maxLength": 8},
        "born": {"type": "string", "format": "date"},
        "host": {"anyOf": [{"type": "string", "format": "ipv4"}, {"type": "string", "format": "ipv6"}]},
        "share": {"type": "number", "exclusiveMinimum": -0.5, "exclusiveMaximum": 0.25},
        "tags": {"type": "array", "items": {"enum": ["a", "é", 1]}, "uniqueItems": True},
        "next": {"oneOf": [{"type": "null"}, {"$ref": "#"}]},
    },
    "required": ["name", "share"],
    "additionalProperties": False,
}


def held_to(schema):
    response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return {"response_format": response_format, "ignore_eos": False}


def without_repeats(members):
    assert len(dict(members)) == len(members)
    return dict(members)


def validate(text, schema):
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
    validator.validate(json.loads(text, object_pairs_hook=without_repeats))


def walks(cluster, schema, count, max_tokens):
    """The replies that ended, or nothing if the schema was refused."""
    body = body_of(cluster, PROMPT, max_tokens, n=count, logit_bias=CLOSING, logprobs=None, **held_to(schema))
    response = cluster.http.post("/v1/completions", json=body)
    assert response.status_code in (200, 400)
    return [choice["text"] for choice in response.json().get("choices", []) if choice["finish_reason"] == "stop"]


@pytest.mark.parametrize("schema", [RECORD, {"type": "object"}])
def test_replies_fit_their_schema(pair, schema):
    texts = walks(pair, schema, 16, 400)
    assert len(set(texts)) >= 3
    for text in texts:
        validate(text, schema)


def test_replies_fit_the_schemas_of_the_json_schema_suite(pair):
    files = sorted(public_data("json-schema-suite").glob("*.json"))
    # Python's re has no \p, and its floats find no multiples of 0.0001.
    schemas = [group["schema"] for file in files for group in json.loads(file.read_text())]
    schemas = [
        s for s in schemas if "\\p{" not in json.dumps(s) and not (isinstance(s, dict) and s.get("multipleOf", 1) % 0.5)
    ]
    documents = 0
    for schema in schemas:
        for text in walks(pair, schema, 3, 40):
            validate(text, schema)
            documents += 1
    assert documents > len(schemas)


def test_every_finished_call_on_200_bfcl_cases_fits_its_schema(pair):
    calls = 0
    for request in bfcl.requests(public_data("bfcl"), 200):
        body = {**request, "model": pair.settings["model"], "seed": 1, "max_tokens": 250, "logit_bias": CLOSING}
        response = pair.http.post("/v1/chat/completions", json={**body, "parallel_tool_calls": False})
        choice = response.raise_for_status().json()["choices"][0]
        assert choice["finish_reason"] in ("tool_calls", "length")
        for call in bfcl.finished_calls(choice):
            assert bfcl.fits(call, request), call
            calls += 1
    assert calls >= 100


def test_a_keyword_that_cannot_be_enforced_is_named(pair):
    schema = {"type": "array", "contains": {"type": "null"}}
    response = pair.http.post("/v1/completions", json=body_of(pair, PROMPT, 8, **held_to(schema)))
    assert response.status_code == 400
    assert "contains" in response.json()["error"]["message"]


def test_neither_bias_nor_ignore_eos_breaks_the_shape(pair):
    bias = {str(TOKEN_IDS["x"]): 100, str(TOKEN_IDS["t"]): -100, str(END_TOKEN): 100}
    reply = complete(pair, PROMPT, 12, **held_to({"const": True}) | {"ignore_eos": True, "logit_bias": bias})
    assert (reply.text, reply.finish_reason, reply.usage["completion_tokens"]) == ("true", "length", 12)


def test_i3_decode_killed_inside_constrained_json_gives_the_reference_document(start, reference, small_model):
    schema = {
        "type": "array",
        "items": {"type": "string", "minLength": 9, "maxLength": 9},
        "minItems": 60,
        "maxItems": 60,
    }
    cluster = start(small_model, pools={"decode": workers(2)})
    expected = reference(small_model, PROMPT, 4000, **held_to(schema))
    validate(expected.text, schema)
    # The kill may come too late to matter.
    for _ in range(4):
        wait_for(lambda: all(worker["state"] == "ready" for worker in cluster.actors("decode")), "both workers")
        with Stream(cluster, PROMPT, 4000, **held_to(schema)) as stream:
            stream.read(70)
            cluster.signal(trace(cluster, stream.reply)["decode"], signal.SIGKILL)
            assert stream.finish() == expected
        if trace(cluster, stream.reply)["failovers"]:
            break
    assert trace(cluster, stream.reply)["failovers"] == 1
    wait_for(cluster.is_clean, "a clean ledger")


def test_l1_hostile_schemas_leave_a_healthy_stream_unchanged(start, reference, small_model):
    hostile = [
        {"$ref": "#"},
        {"pattern": "a[ab]{40}$"},
        {"allOf": [{"anyOf": [{"minLength": i}, {"maxLength": 99 + i}]} for i in range(60)]},
        {"type": "string", "anyOf": [{"pattern": f"^[^{chr(0x100 + i)}]*$"} for i in range(1000)]},
        {"type": "object", "properties": {str(i): {} for i in range(2000)}},
        {"enum": [str(i) for i in range(100_000)]},
    ]
    cluster = start(small_model, pools={"decode": workers()})
    with EndlessStream(cluster) as stream:
        for schema in hostile:
            response = cluster.http.post("/v1/completions", json=body_of(cluster, PROMPT, 6, **held_to(schema)))
            assert response.status_code in (200, 400)
        stream.catch_up()
        stream.assert_is_reference(reference)
    wait_for(cluster.is_clean, "a clean ledger")
