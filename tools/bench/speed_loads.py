"""The loads that `speed` and `peers` time. They ask only what any OpenAI-compatible server answers."""

import time
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness.cluster import Cluster
from harness.completions import body_of, random_prompt

from bench import load
from bench.conversations import Conversation, post
from bench.work import Ceilings, Shape

# A whole block and one token: once the block is cached, every step of the request is a decode step.
SHORT_PROMPT = 33
LONG_PROMPT = 2000
LONG_CONTEXT = 8000
SLOWEST_SECONDS = 900


class Load(ABC):
    bound = ""  # the ceiling that limits it, if one does
    target = 0.0  # Troupe's share of that ceiling, in bf16

    def __init__(self, name: str, streams: int, context: int, tokens: int) -> None:
        self.name = name
        self.streams = streams
        self.context = context  # that no stream passes
        self.tokens = tokens  # that count towards its rate

    @abstractmethod
    def prepare(self, server: Cluster) -> None:
        """Once, before the rounds."""

    @abstractmethod
    def seconds(self, server: Cluster, round_number: int, **fields: Any) -> float: ...

    def least_seconds(self, shape: Shape, ceilings: Ceilings, precision: str) -> float | None:
        return None

    def shares(self, seconds: list[float], ceilings: list[Ceilings], shape: Shape, precision: str) -> list[float]:
        """Of each round's own ceiling; none if no one ceiling limits this load."""
        limits = [self.least_seconds(shape, each, precision) for each in ceilings]
        return [limit / taken for limit, taken in zip(limits, seconds, strict=True) if limit]


class Prefill(Load):
    bound = "arithmetic"
    target = 0.6

    def __init__(self) -> None:
        super().__init__(f"Prefill of {LONG_PROMPT:,} tokens", 1, LONG_PROMPT + 1, LONG_PROMPT)

    def prepare(self, server: Cluster) -> None:
        load.run(server, [load.Call(random_prompt(LONG_PROMPT // 4, 999), 1)])

    def seconds(self, server: Cluster, round_number: int, **fields: Any) -> float:
        call = load.Call(random_prompt(LONG_PROMPT, 1000 + round_number), 1)
        (reply,) = load.run(server, [call], **fields)
        # A server that caches single tokens may find the first by chance.
        if (reply.usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0) > 2:
            raise RuntimeError("a new prompt was found in the cache")
        return call.end

    def least_seconds(self, shape: Shape, ceilings: Ceilings, precision: str) -> float:
        return shape.prefill_flops(LONG_PROMPT) / ceilings.flops


class Streams(Load):
    """Whole requests, whose prompts are cached."""

    bound = "reads"

    def __init__(self, streams: int, steps: int) -> None:
        name = "One stream" if streams == 1 else f"{streams} streams"
        super().__init__(name, streams, SHORT_PROMPT + steps, streams * steps)
        self.steps = steps
        self.target = 0.8 if streams == 1 else 0.55

    def _calls(self, steps: int) -> list[load.Call]:
        return [load.Call(random_prompt(SHORT_PROMPT, stream), steps) for stream in range(self.streams)]

    def prepare(self, server: Cluster) -> None:
        load.run(server, self._calls(2))

    def seconds(self, server: Cluster, round_number: int, **fields: Any) -> float:
        calls = self._calls(self.steps)
        load.run(server, calls, **fields)
        return max(call.end for call in calls)

    def least_seconds(self, shape: Shape, ceilings: Ceilings, precision: str) -> float:
        return shape.decode_bytes(self.streams, SHORT_PROMPT, self.steps, precision) / ceilings.reads


class LongContext(Load):
    """From the first token on, so that no server pays for the part of the prompt that it does not cache."""

    bound = "reads"
    target = 0.75

    def __init__(self, steps: int) -> None:
        super().__init__(f"One stream at {LONG_CONTEXT:,} tokens", 1, LONG_CONTEXT + steps + 1, steps)

    def prepare(self, server: Cluster) -> None:
        body = body_of(server, random_prompt(LONG_CONTEXT, 500), 1, logprobs=None)
        server.http.post("/v1/completions", json=body, timeout=SLOWEST_SECONDS).raise_for_status()

    def seconds(self, server: Cluster, round_number: int, **fields: Any) -> float:
        call = load.Call(random_prompt(LONG_CONTEXT, 500), self.tokens + 1)
        load.run(server, [call], **fields)
        assert call.first_token is not None
        return call.end - call.first_token

    def least_seconds(self, shape: Shape, ceilings: Ceilings, precision: str) -> float:
        return shape.decode_bytes(1, LONG_CONTEXT + 1, self.tokens, precision) / ceilings.reads


class Agents(Load):
    """Recorded conversations at once, from a cold cache, until the last has ended."""

    CONVERSATIONS, TURNS, REPLY_TOKENS, CONTEXT = 4, 4, 64, 6400

    def __init__(self, conversations: list[Conversation]) -> None:
        tokens = self.CONVERSATIONS * self.TURNS * self.REPLY_TOKENS
        super().__init__("Four agent conversations", self.CONVERSATIONS, self.CONTEXT, tokens)
        self.conversations = [each for each in conversations if len(each.turns) >= self.TURNS][: self.CONVERSATIONS]
        if len(self.conversations) < self.CONVERSATIONS:
            raise SystemExit(f"the agents' load needs {self.CONVERSATIONS} conversations of {self.TURNS} turns")

    def prepare(self, server: Cluster) -> None:
        self._chat(server, [{"role": "user", "content": "Hello"}], 2)

    def seconds(self, server: Cluster, round_number: int, **fields: Any) -> float:
        def converse(conversation: Conversation) -> None:
            for first, *rest in conversation.turns[: self.TURNS]:
                # No earlier round has cached this.
                marked = first | {"content": f"{round_number}. {first['content']}"}
                self._chat(server, [marked, *rest], self.REPLY_TOKENS, **fields)

        start = time.perf_counter()
        with ThreadPoolExecutor(self.CONVERSATIONS) as pool:
            list(pool.map(converse, self.conversations))
        return time.perf_counter() - start

    @staticmethod
    def _chat(server: Cluster, messages: list[dict[str, str]], tokens: int, **fields: Any) -> None:
        body = {"model": server.settings["model"], "messages": messages, "max_tokens": tokens, "ignore_eos": True}
        usage = post(server, "/v1/chat/completions", body | fields)["usage"]
        if usage["completion_tokens"] != tokens:
            raise RuntimeError(f"a reply has {usage['completion_tokens']} tokens instead of {tokens}")
