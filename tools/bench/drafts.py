"""Tokens a second with drafts over those without: two clusters are given each request in turn."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.cluster import Cluster
from harness.completions import lines_of

from bench import draft_workloads
from bench.draft_workloads import Request
from bench.options import SMOLLM2, count, json_object, merged, parser_for
from bench.running import started
from bench.table import Table

WORKLOADS = ["edits", "calls", "sessions", "spec-bench", "crowd"]
NO_LOSS = 0.97
CROWD = 16
# A reply repeats itself from where it writes this many characters a second time, unless they are the prompt's.
REPEAT_CHARACTERS = 40


@dataclass
class Timed:
    text: str = ""
    arrivals: list[tuple[int, float]] = field(default_factory=list)  # the text's length, and seconds since the request
    usage: dict[str, Any] = field(default_factory=dict)

    def seconds_to(self, length: int) -> float:
        return next((at for reached, at in self.arrivals if reached >= length), 0)


def generate(cluster: Cluster, request: Request) -> Timed:
    reply = Timed()
    body = request | {"stream": True, "stream_options": {"include_usage": True}}
    begun = time.perf_counter()
    with cluster.http.stream("POST", "/v1/chat/completions", json=body) as response:
        for line in lines_of(response.raise_for_status()):
            if not line.startswith("data: {"):
                continue
            chunk = json.loads(line.removeprefix("data: "))
            reply.usage = chunk.get("usage") or reply.usage
            for delta in (choice["delta"] for choice in chunk["choices"]):
                calls = (call["function"].get("arguments", "") for call in delta.get("tool_calls", []))
                if text := (delta.get("content") or "") + "".join(calls):
                    reply.text += text
                    reply.arrivals.append((len(reply.text), time.perf_counter() - begun))
    return reply


def cache_prompt(cluster: Cluster, request: Request) -> None:
    """Drafts do nothing for a prompt, so only the reply is timed."""
    generate(cluster, request | {"max_tokens": 1})


def fresh_length(reply: str, request: Request) -> int:
    prompt = "".join(message.get("content", "") for message in request["messages"])
    for start in range(len(reply) - REPEAT_CHARACTERS):
        piece = reply[start : start + REPEAT_CHARACTERS]
        if reply.find(piece) < start and piece not in prompt:
            return start
    return len(reply)


def tokens_per_step(replies: list[Timed]) -> float:
    tokens: int = sum(reply.usage["completion_tokens"] for reply in replies)
    details = (reply.usage.get("completion_tokens_details", {}) for reply in replies)
    accepted: int = sum(detail.get("accepted_prediction_tokens", 0) for detail in details)
    return tokens / max(1, tokens - accepted)


@dataclass
class Contest:
    plain: Cluster
    drafting: Cluster
    fields: Request
    table: Table

    def one_stream(self, name: str, requests: list[Request], target: float) -> None:
        pairs = []
        for turn, request in enumerate(requests):
            order = -1 if turn % 2 else 1
            body = request | self.fields | {"cache_salt": name}
            with ThreadPoolExecutor() as clients:
                list(clients.map(cache_prompt, (self.plain, self.drafting), [body] * 2))
            replies = [generate(cluster, body) for cluster in (self.plain, self.drafting)[::order]]
            pairs.append(replies[::order])
        if any(plain.text != drafted.text for plain, drafted in pairs):
            raise RuntimeError(f"{name}: drafts changed a reply")
        whole = [len(plain.text) for plain, _ in pairs]
        fresh = [fresh_length(plain.text, request) for (plain, _), request in zip(pairs, requests, strict=True)]

        def seconds(side: int, lengths: list[int]) -> float:
            return sum(pair[side].seconds_to(length) for pair, length in zip(pairs, lengths, strict=True))

        repeats = f"{1 - sum(fresh) / sum(whole):.0%}", f"{seconds(0, fresh) / seconds(1, fresh):.2f}"
        self.add(name, [drafted for _, drafted in pairs], seconds(0, whole), seconds(1, whole), repeats, target)

    def crowd(self, requests: list[Request]) -> None:
        """Each client takes the next request when its reply ends. The sides take turns, in both orders."""
        seconds = [0.0, 0.0]
        drafted: list[Timed] = []
        with ThreadPoolExecutor(CROWD) as clients:
            for turn in (0, 1):
                batch = [request | self.fields | {"cache_salt": "crowd"} for request in requests[turn::2]]
                for side in (turn, 1 - turn):
                    clusters = [(self.plain, self.drafting)[side]] * len(batch)
                    list(clients.map(cache_prompt, clusters, batch))
                    begun = time.perf_counter()
                    replies = list(clients.map(generate, clusters, batch))
                    seconds[side] += time.perf_counter() - begun
                    drafted += replies if side else []
        self.add(f"{CROWD} streams", drafted, seconds[0], seconds[1], ("", ""), NO_LOSS)

    def add(
        self, name: str, replies: list[Timed], plain: float, drafted: float, repeats: tuple[str, str], target: float
    ) -> None:
        tokens = sum(reply.usage["completion_tokens"] for reply in replies)
        speeds = f"{tokens / plain:.0f}", f"{tokens / drafted:.0f}", f"{plain / drafted:.2f}"
        cells = name, tokens, *speeds, f"{tokens_per_step(replies):.2f}", *repeats
        self.table.add(*cells, target=f">= {target}", met=plain / drafted >= target)


def main() -> int:
    parser = parser_for("drafts", __doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TROUPE_TEST_DATA"), help="holds the two data sets")
    parser.add_argument("--model", default=SMOLLM2, help="the target")
    parser.add_argument("--draft", type=json_object, default={}, metavar="JSON", help="the keys of pools.draft")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="run in this order")
    parser.add_argument("--turns", type=count, default=3, help="of each recorded conversation")
    parser.add_argument("--questions", type=count, default=4, help="of each Spec-Bench category")
    parser.add_argument("--tokens", type=count, default=160, help="the longest reply")
    parser.add_argument("--temperature", type=float, default=0, help="0 is greedy")
    options = parser.parse_args()
    if not {"edits", "calls"} >= set(options.workloads) and not (options.data and options.data.is_dir()):
        parser.error("name the folder that holds agent-sessions/ and spec-bench/ with --data or TROUPE_TEST_DATA")

    table = Table("workload", "tokens", "plain/s", "drafted/s", "ratio", "a step", "repeats", "ratio before")
    fields = {"max_tokens": options.tokens, "temperature": options.temperature, "seed": 1}
    plain_settings = merged({"pools": {"decode": {"replicas": 1}}}, options.settings)
    draft_settings = merged(plain_settings, {"pools": {"draft": {"replicas": 1} | options.draft}})
    with started(options.model, plain_settings) as plain, started(options.model, draft_settings) as drafting:
        for cluster in (plain, drafting):
            generate(cluster, draft_workloads.ask("Warm up. " * 60) | {"max_tokens": 16})
        contest = Contest(plain, drafting, fields, table)
        for workload in options.workloads:
            if workload == "edits":
                contest.one_stream("code edits", draft_workloads.code_edits(), 2)
            elif workload == "calls":
                contest.one_stream("tool calls", draft_workloads.tool_calls(), 2)
            elif workload == "sessions":
                contest.one_stream("agent sessions", draft_workloads.agent_sessions(options.data, options.turns), 1.5)
            elif workload == "spec-bench":
                for category, requests in draft_workloads.spec_bench(options.data, options.questions).items():
                    contest.one_stream(category, requests, NO_LOSS)
            else:
                contest.crowd(draft_workloads.spec_bench(options.data, 4 * CROWD)["qa"])
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
