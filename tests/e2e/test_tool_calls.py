"""Tool loops through the official client. The model is random, so all that is well formed comes from the grammar."""

import json

import jsonschema
import openai
import pytest
from commands import troupe
from harness import models
from harness.cluster import Cluster

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "enum": ["  Köln", "007", "null"]},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
    },
    "required": ["city", "days"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "<a> & é", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}},
]
QUESTION = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "How is the weather?"}]
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>"
    "{% endfor %}<|im_start|>assistant\n<think>{% if enable_thinking is false %}</think>{% endif %}"
)


def named(name):
    return {"type": "function", "function": {"name": name}}


@pytest.fixture(scope="module", params=["auto", "kimi_k2", "qwen3_coder", "pythonic"])
def cluster(request, tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("tools")
    with Cluster(folder, tiny_model, tool_format=request.param, pools={"decode": {"threads": 1}}) as cluster:
        yield cluster


def ask(cluster, messages, *, stream=False, **fields):
    client = openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="none", max_retries=0, http_client=cluster.http)
    defaults = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False, "seed": 1, "max_tokens": 400}
    fields = {"model": cluster.settings["model"], "messages": messages, **defaults, **fields}
    if not stream:
        return client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as events:
        return events.get_final_completion()


def calls_of(reply):
    return [(call.function.name, call.function.arguments) for call in reply.choices[0].message.tool_calls or []]


def with_results(messages, reply):
    message = reply.choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Fine."} for call in message.tool_calls or []]
    return [*messages, message.model_dump(exclude_none=True), *results]


def test_a_tool_loop_is_the_same_streamed_or_not_and_hits_the_cache(cluster):
    messages, earlier_tokens = QUESTION, 0
    for turn, choice in enumerate([named("weather"), named("now"), "required"]):
        reply = ask(cluster, messages, tool_choice=choice, seed=turn)
        streamed = ask(cluster, messages, tool_choice=choice, seed=turn, stream=True)
        assert calls_of(streamed) == calls_of(reply)
        assert streamed.usage.completion_tokens == reply.usage.completion_tokens
        assert streamed.choices[0].finish_reason == reply.choices[0].finish_reason == "tool_calls"
        assert reply.choices[0].message.content is None
        [(name, arguments)] = calls_of(reply)
        assert choice in ("required", named(name))
        jsonschema.validate(json.loads(arguments), PARAMETERS if name == "weather" else {"const": {}})
        assert reply.usage.prompt_tokens_details.cached_tokens > earlier_tokens - 32
        messages, earlier_tokens = with_results(messages, streamed if turn else reply), reply.usage.prompt_tokens
    assert calls_of(ask(cluster, messages, tool_choice="none", max_tokens=8)) == []


def test_only_allowed_tools_are_called(cluster):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named("now")]}}
    for seed in range(3):
        reply = ask(cluster, QUESTION, tool_choice=choice, parallel_tool_calls=True, seed=seed)
        assert {name for name, _ in calls_of(reply)} == {"now"}


def test_e1_a_cut_call_shows_no_markup_and_is_taken_back(cluster):
    choice = named("weather")
    for limit in range(1, ask(cluster, QUESTION, tool_choice=choice).usage.completion_tokens, 5):
        reply = ask(cluster, QUESTION, tool_choice=choice, max_tokens=limit)
        assert reply.choices[0].finish_reason == "length"
        assert not reply.choices[0].message.content
        ask(cluster, with_results(QUESTION, reply), max_tokens=1)


def test_an_answer_beside_tools_is_a_call_or_fits_its_schema(cluster):
    answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"enum": ["<tool_call>", 7]}}}
    for choice in ("none", "auto"):
        reply = ask(cluster, QUESTION, tool_choice=choice, response_format=answer)
        assert (choice == "auto" and calls_of(reply)) or json.loads(reply.choices[0].message.content) in (
            "<tool_call>",
            7,
        )


def test_reasoning_is_split_off_unless_it_is_switched_off(start, tiny_model, tmp_path):
    (tmp_path / "thinking.jinja").write_text(THINKING)
    cluster = start(tiny_model, chat_template=str(tmp_path / "thinking.jinja"))
    reply = ask(cluster, QUESTION, max_tokens=12)
    assert reply.choices[0].message.reasoning_content
    assert not reply.choices[0].message.content
    assert reply.usage.completion_tokens_details.reasoning_tokens == 12
    reply = ask(cluster, QUESTION, reasoning_effort="none")
    assert len(calls_of(reply)) == 1
    assert "reasoning_content" not in reply.choices[0].message.model_extra


def test_render_adds_the_generic_format_unless_a_template_is_named(tmp_path):
    (tmp_path / "thinking.jinja").write_text(THINKING)

    def render(*options):
        request = json.dumps({"messages": QUESTION, "tools": TOOLS})
        return troupe("render", models.TOKENIZER, "-", *options, input=request, check=True).stdout

    assert '"description": "<a> & é"' in render()
    assert 'weather"' not in render("--chat-template", tmp_path / "thinking.jinja")
    assert "<function=NAME>" in render("--chat-template", tmp_path / "thinking.jinja", "--tool-format", "qwen3_coder")
