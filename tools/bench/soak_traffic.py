"""The soak's requests, each checked against the reply of one worker, alone and with nothing cached."""

import json
import random
import sys
import threading
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import httpx
from harness.cluster import Cluster
from harness.completions import Reply, body_of, lines_of, random_prompt

SHARED_PREFIXES = 6
REQUESTS_PER_SALT = 100
ARGUMENTS = {"path": {"type": "string", "maxLength": 40}, "line": {"type": "integer", "minimum": 1, "maximum": 999}}
PARAMETERS = {"type": "object", "properties": ARGUMENTS, "required": list(ARGUMENTS)}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("read", "edit")]


def as_completion(chunk: dict[str, Any]) -> dict[str, Any]:
    """A chat's calls become text. Their ids are random, and are left out."""
    for choice in chunk.get("choices", []):
        if "text" not in choice:
            message = choice.get("delta") or choice.get("message") or {}
            calls = [call["function"] for call in message.get("tool_calls") or []]
            spelt = "".join(call.get("name", "") + call.get("arguments", "") for call in calls)
            choice["text"] = (message.get("content") or "") + spelt
    return chunk


@dataclass
class Case:
    route: str
    body: dict[str, Any]
    reference: Reply = field(default_factory=Reply)

    def exchange(self, cluster: Cluster, headers: dict[str, str], **fields: Any) -> Generator[Reply, None, None]:
        """The reply so far: once it has begun, and after each chunk. Closing the iterator hangs up."""
        body = {**self.body, **fields}
        with cluster.http.stream("POST", self.route, json=body, headers=headers) as response:
            if response.status_code != 200:
                raise RuntimeError(f"status {response.status_code}: {response.read()!r}")
            reply = Reply(request_id=response.headers["x-request-id"])
            yield reply
            events = (line.removeprefix("data: ") for line in lines_of(response) if line.startswith("data: {"))
            for text in events if body.get("stream") else [response.read().decode()]:
                reply.add(as_completion(json.loads(text)))
                yield reply


def make_case(cluster: Cluster, generator: random.Random, seed: int) -> Case:
    """One in four must call a tool."""
    prompt = random_prompt(generator.choice([0, 64, 200, 400]), generator.randrange(SHARED_PREFIXES))
    prompt += random_prompt(generator.randint(1, 200), SHARED_PREFIXES + seed)
    if seed % 4 != 0:
        return Case("/v1/completions", body_of(cluster, prompt, generator.randint(1, 100), seed=seed))
    messages = [{"role": "user", "content": " ".join(map(str, prompt[-20:]))}]
    calling = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    return Case("/v1/chat/completions", {"messages": messages, "max_tokens": 300, "seed": seed, **calling})


def make_cases(alone: Cluster, generator: random.Random, size: int) -> list[Case]:
    cases = [make_case(alone, generator, seed) for seed in range(size)]
    for number, case in enumerate(cases):
        *_, case.reference = case.exchange(alone, {}, cache_salt=str(number))
    return cases


class Traffic:
    """Request number N is the same in every run with the same seed."""

    def __init__(self, cluster: Cluster, cases: list[Case], seed: int) -> None:
        self.cluster, self.cases, self.seed = cluster, cases, seed
        self.outcomes: list[str] = []
        self.used = Counter({"tool calls": 0, "drafts accepted": 0})
        self.stopped = threading.Event()
        self._counting = threading.Lock()

    def send(self, number: int) -> None:
        if self.stopped.is_set():
            return
        try:
            outcome = self._check(number)
        except (RuntimeError, httpx.HTTPError) as error:
            print(f"request {number} failed: {error!r}", file=sys.stderr)
            outcome = "failed"
        self.outcomes.append(outcome)

    def _check(self, number: int) -> str:
        generator = random.Random(f"{self.seed} {number}")
        case = generator.choice(self.cases)
        kind = generator.choices(["whole", "streamed", "hung up"], [4, 5, 1])[0]
        headers = generator.choice([{}, {"x-session-affinity": str(case.body["seed"])}])
        fields: dict[str, Any] = {"cache_salt": str(number // REQUESTS_PER_SALT)}
        if kind != "whole":
            fields |= {"stream": True, "stream_options": {"include_usage": True}}
        expected = case.reference
        enough = generator.choice([0, generator.randint(0, len(expected.text))])
        with closing(case.exchange(self.cluster, headers, **fields)) as replies:
            for reply in replies:
                if kind == "hung up" and len(reply.text) >= enough:
                    text, logprobs = expected.text[: len(reply.text)], expected.logprobs[: len(reply.logprobs)]
                    expected = Reply(text, logprobs, reply.finish_reason)
                    break
        if reply != expected:
            print(f"{reply.request_id} differs: {self.cluster.run('trace', reply.request_id).stdout}", file=sys.stderr)
            return "wrong"
        drafts = reply.usage.get("completion_tokens_details") or {}
        with self._counting:
            self.used["tool calls"] += reply.finish_reason == "tool_calls"
            self.used["drafts accepted"] += drafts.get("accepted_prediction_tokens", 0)
        return kind
