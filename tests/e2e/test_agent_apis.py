"""The Responses and Messages APIs through the official clients. The model is random, so its calls are forced."""

import json

import anthropic
import jsonschema
import openai
import pytest
from harness.cluster import Cluster
from inputs import BLOCK_TOKENS, public_data

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Köln", "007"]}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
KEY = "a-key-for-the-tests"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, tiny_model):
    settings = {"pools": {"decode": {"threads": 1}}, "cors": ["https://app.test"]}
    with Cluster(tmp_path_factory.mktemp("agents"), tiny_model, **settings) as cluster:
        yield cluster


@pytest.fixture
def responses(cluster):
    return openai.OpenAI(base_url=f"{cluster.url}/v1", api_key=KEY, max_retries=0).responses


@pytest.fixture
def claude(cluster):
    return anthropic.Anthropic(base_url=cluster.url, api_key=KEY, max_retries=0, _strict_response_validation=True)


def respond(responses, stream, **fields):
    if not stream:
        return responses.create(**fields)
    with responses.stream(**fields) as events:
        return events.get_final_response()


def converse(messages, stream, /, **fields):
    if not stream:
        return messages.create(**fields)
    with messages.stream(**fields) as events:
        return events.get_final_message()


def responses_fields(cluster, **more):
    return {
        "model": cluster.settings["model"],
        "instructions": "Be brief.",
        "tools": [
            {"type": "web_search"},
            {"type": "function", "name": "weather", "parameters": SCHEMA, "strict": True},
        ],
        "tool_choice": {"type": "function", "name": "weather"},
        "parallel_tool_calls": False,
        "max_output_tokens": 400,
        **more,
    }


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_on_responses(cluster, responses, stream):
    history, earlier_tokens, ids = [{"role": "user", "content": "How is the weather?"}], 0, set()
    for turn in range(3):
        reply = respond(responses, stream, **responses_fields(cluster, input=history, extra_body={"seed": turn}))
        (call,) = reply.output
        assert (reply.status, call.type, call.name) == ("completed", "function_call", "weather")
        jsonschema.validate(json.loads(call.arguments), SCHEMA)
        assert reply.usage.input_tokens_details.cached_tokens >= earlier_tokens - BLOCK_TOKENS
        earlier_tokens = reply.usage.input_tokens
        ids.add(call.call_id)
        history += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "Fine."}]
    assert len(ids) == 3

    shape = {"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA}}
    fields = responses_fields(cluster, input=history, tool_choice="none", text=shape, extra_body={"seed": 1})
    jsonschema.validate(json.loads(respond(responses, stream, **fields).output_text), SCHEMA)


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_on_messages(cluster, claude, stream):
    history, earlier_tokens = [{"role": "user", "content": "How is the weather?"}], 0
    common = {"model": cluster.settings["model"], "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    for turn, messages in enumerate([claude.messages, claude.beta.messages, claude.messages]):
        system = [{"type": "text", "text": text} for text in (f"x-anthropic-billing-header: cch={turn};", "Be kind.")]
        choice = {"type": "any", "disable_parallel_tool_use": True}
        fields = {**common, "system": system, "messages": history, "tool_choice": choice}
        reply = converse(messages, stream, **fields, max_tokens=400, extra_body={"seed": turn})
        (call,) = reply.content
        assert (reply.stop_reason, call.type, call.name) == ("tool_use", "tool_use", "weather")
        jsonschema.validate(call.input, SCHEMA)
        assert reply.usage.cache_read_input_tokens >= earlier_tokens - BLOCK_TOKENS
        earlier_tokens = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
        assert messages.count_tokens(**fields).input_tokens == earlier_tokens
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "Fine."}
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]

    shape = {"format": {"type": "json_schema", "schema": SCHEMA}}
    fields = {**common, "messages": history, "tool_choice": {"type": "none"}, "output_config": shape}
    reply = converse(claude.messages, stream, **fields, max_tokens=400, extra_body={"seed": 1})
    assert reply.stop_reason == "end_turn"
    jsonschema.validate(json.loads(reply.content[0].text), SCHEMA)


def test_responses_fit_the_published_schema(cluster):
    components = json.loads(public_data("openai-openapi/openapi.json").read_text())["components"]

    def check(name, value):
        jsonschema.Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components}).validate(
            value
        )

    for more in [{}, {"tool_choice": "none", "max_output_tokens": 3}]:
        body = responses_fields(cluster, input="Hi", seed=1, **more)
        check("Response", cluster.http.post("/v1/responses", json=body).json())
        lines = cluster.http.post("/v1/responses", json=body | {"stream": True}).text.split("\n")
        events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
        assert events[-1]["type"] == ("response.incomplete" if more else "response.completed")
        for event in events:
            check("ResponseStreamEvent", event)


def test_refusals_reach_each_client_as_its_own_error(cluster, responses, claude):
    with pytest.raises(openai.BadRequestError) as refusal:
        responses.create(input="Hi", previous_response_id="earlier")
    assert refusal.value.param == "previous_response_id"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as refusal:
        claude.messages.create(
            model=cluster.settings["model"], max_tokens=9, messages=[{"role": "user", "content": "7" * 20_000}]
        )
    assert refusal.value.request_id == refusal.value.response.headers["x-request-id"]


def test_the_file_names_who_may_call_from_a_browser(cluster):
    for origin, status in [("https://app.test", 200), ("https://other.test", 405)]:
        assert cluster.http.options("/v1/messages", headers={"Origin": origin}).status_code == status
