"""`troupe sim` against a real cluster of two one-thread workers, on the start of a trace.

The simulator is told only what one prompt and one stream reached alone on that cluster. The trace is slowed until its
requests, served one at a time at those rates, would keep a worker busy for `--busy` percent of the time.
"""

import argparse
import itertools
import json
import sys
from dataclasses import dataclass
from typing import Any

from harness.cluster import Cluster
from harness.generator import Generator

from bench.options import SMOLLM2, Settings, count, merged, parser_for
from bench.running import started
from bench.sim_runs import add_trace_option, simulate
from bench.table import Table
from bench.work import Shape, model_folder

TOLERANCE = 0.2
KV_TOKENS = 65536
PROMPT_TOKENS, STREAM_TOKENS = 512, 32
LAYOUTS: dict[str, Settings] = {
    "two mixed": {"decode": {"replicas": 2, "threads": 1}},
    "prefill and decode": {"prefill": {"threads": 1}, "decode": {"threads": 1}},
}
FIGURES = [("first_token_ms", "p50"), ("first_token_ms", "p90"), ("per_token_ms", "p50"), ("request_ms", "mean")]


@dataclass
class Rates:
    flops: float
    reads: float


def calibrate(cluster: Cluster, shape: Shape) -> Rates:
    def alone(input_tokens: int, output_tokens: int) -> dict[str, Any]:
        lengths = {"input_tokens": input_tokens, "output_tokens": output_tokens, "seed": input_tokens}
        with Generator(
            cluster.url, api="completions", workload="long-input", sessions=3, concurrency=1, **lengths
        ) as run:
            return run.finish().report

    prompt, stream = alone(PROMPT_TOKENS, 1), alone(8, STREAM_TOKENS)
    return Rates(
        shape.prefill_flops(prompt["tokens"]["prompt"] // 3) * 1000 / prompt["first_token_ms"]["p50"],
        shape.decode_bytes(1, STREAM_TOKENS // 2, 1) * 1000 / stream["per_token_ms"]["p50"],
    )


def speed_for(options: argparse.Namespace, shape: Shape, rates: Rates) -> float:
    with options.trace.open("rb") as lines:
        rows = [json.loads(line) for line in itertools.islice(lines, options.requests)]
    work = sum(
        shape.prefill_flops(1 + row["input_length"] // options.shrink) / rates.flops
        + shape.decode_bytes(1, 0, row["output_length"] // options.shrink) / rates.reads
        for row in rows
    )
    seconds: float = max(1, rows[-1]["timestamp"] - rows[0]["timestamp"]) / 1000
    return seconds * float(options.busy) / 100 / work


def compare(options: argparse.Namespace, name: str, table: Table) -> None:
    settings = merged({"device": "cpu", "pools": LAYOUTS[name]}, options.settings)
    with started(options.model, settings) as cluster:
        shape = Shape.of(options.model)
        rates = calibrate(cluster, shape)
        traffic = {"shrink": options.shrink, "speed": speed_for(options, shape, rates)}
        with Generator(
            cluster.url, api="completions", trace=options.trace, sessions=options.requests, **traffic
        ) as run:
            real = run.finish().report
    simulated = simulate(
        options.trace,
        requests=options.requests,
        workers=2,
        prefill=int("prefill" in LAYOUTS[name]),
        kv_tokens=KV_TOKENS,
        model=model_folder(options.model),
        gpu="none",
        tflops=rates.flops / 1e12,
        memory_bandwidth=f"{rates.reads / 1e6:.0f}MB",
        **traffic,
    )
    for figure, part in [*FIGURES, ("throughput", "output_tokens_per_second")]:
        measured, predicted = real[figure][part], simulated[figure][part]
        error = predicted / measured - 1
        cells = name, f"{figure}.{part}", f"{measured:.1f}", f"{predicted:.1f}", f"{error:+.0%}"
        table.add(*cells, target=f"within {TOLERANCE:.0%}", met=abs(error) <= TOLERANCE)


def main() -> int:
    parser = parser_for("prediction", __doc__)
    add_trace_option(parser)
    parser.add_argument("--model", default=SMOLLM2, help="a dense one")
    parser.add_argument("--requests", type=count, default=60, help="the trace's first")
    parser.add_argument("--shrink", type=count, default=48, help="divides their lengths")
    parser.add_argument("--busy", type=count, default=120, help="the load, in percent of one worker")
    options = parser.parse_args()
    table = Table("workers", "figure", "real", "simulated", "error")
    for name in LAYOUTS:
        compare(options, name, table)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
