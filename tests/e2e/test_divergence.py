import json
import shutil

import pytest
from inputs import BLOCK_TOKENS

# Like Qwen3's, it keeps reasoning only after the last user message.
TEMPLATE = """
{%- set last = namespace(user=0) %}
{%- for message in messages %}
  {%- if message.role == 'user' and not message.content.startswith('<tool_response>') %}
    {%- set last.user = loop.index0 %}
  {%- endif %}
{%- endfor %}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\\n' }}
  {%- if message.reasoning_content and loop.index0 > last.user %}
    {{- '[\\n' + message.reasoning_content + ']\\n' }}
  {%- endif %}
  {{- message.content + '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\\n' }}
"""
OPENING = [{"role": "system", "content": "Be brief. " * 40}, {"role": "user", "content": "A private question"}]


@pytest.fixture
def cluster(start, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    return start(model, pools={"decode": {}})


def tokenize(cluster, **body):
    return cluster.http.post("/tokenize", json=body).json()["tokens"]


def chat(cluster, messages, headers):
    """The reply is made of one digit, so that its text gives the same tokens again."""
    (digit,) = tokenize(cluster, prompt="7")
    body = {"messages": messages, "max_tokens": 5, "logit_bias": {digit: 100}}
    reply = cluster.http.post("/v1/chat/completions", json=body, headers=headers).json()
    assert reply["choices"][0]["message"]["content"] == "77777"
    return {"role": "assistant", "content": "77777"}, cluster.admin("trace", reply["id"])


@pytest.mark.parametrize("headers", [{"x-session-id": "one"}, {}], ids=["key", "no key"])
def test_g3_dropped_reasoning_hits_the_common_prefix_and_is_traced(cluster, headers):
    thought = {"role": "assistant", "content": "Looking", "reasoning_content": "Let me see. " * 20}
    earlier = [*OPENING, thought, {"role": "tool", "content": "Found"}]
    reply, first = chat(cluster, earlier, headers)
    earlier += [reply, {"role": "tool", "content": "More"}]
    reply, second = chat(cluster, earlier, headers)
    later = [*earlier, reply, {"role": "user", "content": "Thanks"}]
    _, third = chat(cluster, later, headers)

    assert not first.get("divergence")
    assert not second.get("divergence")
    common = len(tokenize(cluster, messages=OPENING))
    assert third["divergence"] == {
        "previous_request": second["id"],
        "token": common,
        "message": 2,
        "role": "assistant",
        "lost_tokens": second["prompt_tokens"] + 5 - common,
    }
    assert third["cached_tokens"] == common // BLOCK_TOKENS * BLOCK_TOKENS > 0
    assert second["id"] in cluster.run("trace", third["id"]).stdout
    assert "private" not in json.dumps(third) + cluster.log_file.read_text()


def test_an_edited_message_is_named_despite_a_side_request(cluster):
    headers = {"x-session-id": "one"}
    reply, _ = chat(cluster, OPENING, headers)
    _, last = chat(cluster, [*OPENING, reply, {"role": "user", "content": "Go left"}], headers)
    _, side = chat(cluster, [{"role": "user", "content": "Write a title"}], headers)
    _, edited = chat(cluster, [*OPENING, reply, {"role": "user", "content": "Go right"}], headers)
    assert not side.get("divergence")
    divergence = edited["divergence"]
    assert (divergence["previous_request"], divergence["message"], divergence["role"]) == (last["id"], 3, "user")
