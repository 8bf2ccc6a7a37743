"""In `troupe sim`, autoscaling against every fixed split, as traffic swings between long inputs and long outputs."""

import argparse
import itertools
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.options import count
from bench.sim_runs import simulate
from bench.table import Table

WORKERS = 8
TARGETS = {"first_token_target": "2s", "per_token_target": "12ms"}
# Requests a second, and their lengths.
LONG_INPUTS = (16, 8000, 256)
LONG_OUTPUTS = (24, 500, 1200)


def write_trace(path: Path, phases: int, seconds: int) -> None:
    draw, hashes, now = random.Random(1), itertools.count(), 0.0
    with path.open("w") as lines:
        while (phase := int(now // seconds)) < phases:
            rate, *means = (LONG_INPUTS, LONG_OUTPUTS)[phase % 2]
            prompt, reply = (round(mean * draw.uniform(0.5, 1.5)) for mean in means)
            ids = list(itertools.islice(hashes, -(-prompt // 512)))
            row = {"timestamp": round(now * 1000), "input_length": prompt, "output_length": reply, "hash_ids": ids}
            print(json.dumps(row), file=lines)
            now += draw.expovariate(rate)


def cells(report: dict[str, Any]) -> list[object]:
    times = (f"{report[figure]['p90']:.0f}" for figure in ("first_token_ms", "per_token_ms"))
    share, failed = report["goodput"]["share"], report["requests"]["failed"]
    return [f"{share:.1%}", *times, failed, f"{report['mean_workers']:.1f}", len(report["scaling"])]


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/benchmark autoscale", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--phases", type=count, default=3, help="of long inputs and long outputs in turn")
    parser.add_argument("--seconds", type=count, default=200, help="that each lasts")
    options = parser.parse_args()
    table = Table("simulated", "within targets", "first token p90, ms", "per token", "failed", "mean workers", "steps")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "swinging.jsonl")
        write_trace(trace, options.phases, options.seconds)
        best = 0.0
        for prefill in range(WORKERS - 2):
            report = simulate(trace, workers=WORKERS, prefill=prefill, **TARGETS)
            table.add(f"{prefill} prefill, {WORKERS - prefill} decode", *cells(report))
            best = max(best, report["goodput"]["share"])
        for least, most in [(WORKERS, WORKERS), (2, 12)]:
            bounds = {"min_workers": least, "max_workers": most}
            report = simulate(trace, workers=WORKERS, prefill=WORKERS // 2, autoscale=True, **bounds, **TARGETS)
            met = report["goodput"]["share"] >= best
            table.add(f"autoscaled, {least} to {most}", *cells(report), target="the best above", met=met)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
