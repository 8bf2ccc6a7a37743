"""Cache hits when recorded agent conversations are replayed at once, as a share of one unlimited cache's."""

import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import models
from harness.cluster import Cluster

from bench.conversations import SESSIONS_FILE, Conversation, post, read_conversations
from bench.options import SMOLLM2, count, merged, parser_for
from bench.table import Table

SHAPE = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 4, "vocab_size": 49152}
REPLY_TOKENS = 16
# Agents run a tool between turns. Without that, conversations take turns in step and round robin can look sticky.
LONGEST_TOOL_SECONDS = 0.1
TARGET = 0.95


def shared_tokens(one: list[int], other: list[int]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def ideal_hits(prompts: list[list[int]]) -> list[int]:
    """Each distinct prefix is computed once in any order, so sorting, which makes the best match a neighbour, is fair.

    A prompt's last token is always computed.
    """
    ordered = sorted(prompts)
    return [shared_tokens(earlier, prompt[:-1]) for earlier, prompt in zip([[], *ordered], ordered, strict=False)]


def converse(cluster: Cluster, conversation: Conversation, header: bool) -> int:
    """Returns the conversation's cached tokens."""
    generator = random.Random(conversation.name)
    headers = {"x-session-affinity": conversation.name} if header else {}
    cached = 0
    for messages in conversation.turns:
        time.sleep(generator.uniform(0, LONGEST_TOOL_SECONDS))
        body = {"messages": messages, "max_tokens": REPLY_TOKENS, "ignore_eos": True, "seed": 1}
        usage = post(cluster, "/v1/chat/completions", body, headers)["usage"]
        cached += usage["prompt_tokens_details"]["cached_tokens"]
    return cached


def replay(cluster: Cluster, conversations: list[Conversation], header: bool) -> tuple[int, float]:
    """Cached tokens, and seconds."""
    start = time.perf_counter()
    with ThreadPoolExecutor(len(conversations)) as agents:
        cached = sum(agents.map(lambda conversation: converse(cluster, conversation, header), conversations))
    return cached, time.perf_counter() - start


def add_ideal(table: Table, cluster: Cluster, conversations: list[Conversation]) -> int:
    turns = [messages for conversation in conversations for messages in conversation.turns]
    prompts = [post(cluster, "/tokenize", {"messages": messages})["tokens"] for messages in turns]
    hits = ideal_hits(prompts)
    block = cluster.admin("inspect", "decode-0")["block_tokens"]
    in_blocks = sum(hit // block * block for hit in hits)
    print(f"{len(conversations)} conversations, {len(prompts)} requests, {sum(map(len, prompts))} prompt tokens")
    table.add("ideal, to the token", sum(hits), "100.0%", "", "")
    table.add(f"ideal, in {block}-token blocks", in_blocks, f"{in_blocks / sum(hits):.1%}", "", "")
    return sum(hits)


def main() -> int:
    parser = parser_for("replay", __doc__)
    parser.add_argument("--data", default=os.environ.get("TROUPE_TEST_DATA"), help="holds agent-sessions/")
    parser.add_argument("--workers", type=count, default=2, help="decode workers")
    parser.add_argument("--policy", nargs="+", default=["cost", "round_robin"], help="each is run in turn")
    parser.add_argument("--model", help="instead of a small random one with SmolLM2's tokenizer and template")
    options = parser.parse_args()
    file = Path(options.data or "") / SESSIONS_FILE
    if not file.is_file():
        parser.error(f"there is no {file}; name its folder with --data or TROUPE_TEST_DATA")
    conversations = read_conversations(file)

    # Only `cost` reads the header.
    runs = [(policy, header) for policy in options.policy for header in (True, False) if policy == "cost" or not header]
    table = Table("routing", "cached tokens", "of ideal", "computed by each worker", "seconds")
    ideal = 0
    with tempfile.TemporaryDirectory() as folder:
        model = options.model or models.random_model(Path(folder, "model"), SHAPE, tokenizer=SMOLLM2)
        for index, (policy, header) in enumerate(runs):
            settings = {"pools": {"decode": {"replicas": options.workers}}, "routing": {"policy": policy}}
            with Cluster(Path(folder, str(index)), model, **merged(settings, options.settings)) as cluster:
                ideal = ideal or add_ideal(table, cluster, conversations)
                cached, seconds = replay(cluster, conversations, header)
                workers = [
                    actor for actor in cluster.admin("status")["actors"] if actor["pool"] in ("prefill", "decode")
                ]
            computed = " ".join(str(worker["totals"]["computed_tokens"]) for worker in workers)
            cells = policy + (", with the header" if header else ""), cached, f"{cached / ideal:.1%}", computed
            target = f">= {TARGET:.0%}" if policy == "cost" or "kv_store" in options.settings.get("pools", {}) else ""
            table.add(*cells, f"{seconds:.1f}", target=target, met=not target or cached >= TARGET * ideal)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
