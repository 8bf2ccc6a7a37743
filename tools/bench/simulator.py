"""What `troupe sim` finds on Mooncake's conversation trace, and how its own time grows with the cluster."""

import argparse
import sys
from pathlib import Path

from bench.options import count
from bench.sim_runs import add_trace_option, simulate
from bench.table import Table

WORKERS = 8
KV_TOKENS = 450_000
STORE_TOKENS = 10 * WORKERS * KV_TOKENS
HIT_TARGET = 0.36
# Of the time for one request, at ten times the requests and workers.
NEAR_LINEAR = 2


def show_hits(trace: Path) -> int:
    table = Table("simulated routing", "store tokens", "hits", "ideal", "first token p90, s", "failed")
    for policy, store in [("round_robin", 0), ("cost", 0), ("cost", STORE_TOKENS)]:
        report = simulate(trace, workers=WORKERS, kv_tokens=KV_TOKENS, store_tokens=store, policy=policy)
        hits = report["hit_rate"]
        cells = f"{hits:.1%}", f"{report['ideal_hit_rate']:.1%}", f"{report['first_token_ms']['p90'] / 1000:.2f}"
        target = f">= {HIT_TARGET:.0%}" if store else ""
        table.add(
            policy, store, *cells, report["requests"]["failed"], target=target, met=not store or hits >= HIT_TARGET
        )
    return table.show()


def show_growth(trace: Path, requests: int) -> int:
    table = Table("workers", "requests", "CPU seconds", "routing, µs a request", "scheduling, µs a request")
    last: list[float] = []
    for copies in (1, 10, 100):
        workers, total = 10 * copies, requests * copies
        report = simulate(trace, workers=workers, copies=copies, requests=requests, kv_tokens=KV_TOKENS)
        effort = report["simulator"]
        costs = [1e6 * effort[part] / total for part in ("routing_seconds", "scheduler_seconds")]
        cells = workers, total, f"{effort['cpu_seconds']:.1f}", *(f"{cost:.0f}" for cost in costs)
        met = all(cost <= NEAR_LINEAR * before for cost, before in zip(costs, last, strict=False))
        table.add(*cells, target=f"<= {NEAR_LINEAR}x the row above" if last else "", met=met)
        last = costs
    return table.show()


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/benchmark simulator", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add_trace_option(parser)
    parser.add_argument("--requests", type=count, default=600, help="for every ten workers, where time is compared")
    options = parser.parse_args()
    return show_hits(options.trace) | show_growth(options.trace, options.requests)


if __name__ == "__main__":
    sys.exit(main())
