"""Throughput of SmolLM2-135M under load: two pipeline stages on a core each, against one worker on one core."""

import os
import statistics
import sys

from harness.cluster import Cluster
from harness.completions import random_prompt

from bench import load
from bench.options import SMOLLM2, count, merged, parser_for
from bench.running import started
from bench.table import Table

PROMPT_TOKENS = 16
TARGET = 1.6


def tokens_per_second(cluster: Cluster, streams: int, tokens: int, seed: int) -> float:
    calls = [load.Call(random_prompt(PROMPT_TOKENS, seed * streams + i), tokens) for i in range(streams)]
    load.run(cluster, calls)
    return streams * tokens / max(call.end for call in calls)


def main() -> int:
    parser = parser_for("pipeline", __doc__)
    parser.add_argument("--rounds", type=count, default=3, help="pairs of runs; the median ratio is reported")
    parser.add_argument("--streams", type=count, default=64)
    parser.add_argument("--tokens", type=count, default=96, help=f"in each reply, after a prompt of {PROMPT_TOKENS}")
    options = parser.parse_args()

    cores = sorted(os.sched_getaffinity(0))[:2]
    alone = merged({"device": "cpu", "pools": {"decode": {"cpus": cores[:1], "chunk_tokens": 128}}}, options.settings)
    staged = merged(alone, {"pools": {"decode": {"cpus": cores, "pipeline_parallel": 2}}})
    with started(SMOLLM2, alone) as one_core, started(SMOLLM2, staged) as two_stages:
        rates: dict[Cluster, list[float]] = {one_core: [], two_stages: []}
        for seed in range(options.rounds):
            # In turn, and each first half the time, so that the machine's drift cancels.
            for cluster in (one_core, two_stages)[:: (-1) ** seed]:
                rates[cluster].append(tokens_per_second(cluster, options.streams, options.tokens, seed))

    ratios = [two / one for one, two in zip(rates[one_core], rates[two_stages], strict=True)]
    median = statistics.median(ratios)
    table = Table("one core", "two stages", "ratio", "range")
    cells = [f"{statistics.median(taken):.0f} tokens/s" for taken in rates.values()]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    table.add(*cells, f"{median:.2f}", spread, target=f">= {TARGET}", met=median >= TARGET)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
