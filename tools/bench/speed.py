"""Prefill and decode speed of SmolLM2-135M through HTTP, as shares of this machine's ceilings."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.cluster import ROOT, Cluster
from harness.completions import random_prompt

from bench import load
from bench.options import DOWNLOAD_SECONDS, SMOLLM2, count, merged, parser_for
from bench.table import Table

# From the model's config.json.
LAYERS, HIDDEN, MLP, HEADS, KV_HEADS, HEAD_DIM, VOCABULARY = 30, 576, 1536, 9, 3, 64, 49152
QKV_WEIGHTS = HIDDEN * (HEADS + 2 * KV_HEADS) * HEAD_DIM
LAYER_WEIGHTS = QKV_WEIGHTS + HIDDEN * (HEADS * HEAD_DIM + 3 * MLP)
HEAD_WEIGHTS = VOCABULARY * HIDDEN

LONG_PROMPT = 2000
# A whole block and one token: once the block is cached, every step of the request is a decode step.
SHORT_PROMPT = 33


def prefill_flops(tokens: int) -> float:
    """Attention is causal, and past the last layer's keys and values only the last token is computed."""
    per_attended_token = 2 * HEADS * HEAD_DIM
    whole_layer = LAYER_WEIGHTS * tokens + per_attended_token * tokens * (tokens + 1) / 2
    last_layer = QKV_WEIGHTS * (tokens - 1) + LAYER_WEIGHTS + per_attended_token * tokens
    return 2 * ((LAYERS - 1) * whole_layer + last_layer + HEAD_WEIGHTS)


def decode_bytes(streams: int, steps: int) -> float:
    """Each step reads the weights once, and every stream's KV."""
    mean_context = SHORT_PROMPT + (steps - 1) / 2
    kv_values = 2 * LAYERS * KV_HEADS * HEAD_DIM * mean_context
    return 2 * steps * (LAYERS * LAYER_WEIGHTS + HEAD_WEIGHTS + streams * kv_values)


def measure_ceilings(threads: int) -> tuple[float, float]:
    """Operations and bytes a second."""
    program = ROOT / "build/tools/bench/troupe_ceilings"
    ceilings = json.loads(subprocess.check_output([program, "--threads", str(threads)]))
    return ceilings["bf16_flops_per_second"], ceilings["read_bytes_per_second"]


def prefill_seconds(cluster: Cluster, seed: int) -> float:
    call = load.Call(random_prompt(LONG_PROMPT, 1000 + seed), 1)
    (reply,) = load.run(cluster, [call])
    assert reply.cached_tokens == 0
    return call.end


def decode_seconds(cluster: Cluster, streams: int, steps: int) -> float:
    calls = [load.Call(random_prompt(SHORT_PROMPT, stream), steps) for stream in range(streams)]
    load.run(cluster, calls)
    return max(call.end for call in calls)


def main() -> int:
    parser = parser_for("speed", __doc__)
    parser.add_argument("--threads", type=count, default=2, help="of the one worker")
    parser.add_argument("--rounds", type=count, default=7, help="the median is reported")
    parser.add_argument("--tokens", type=count, default=96, help="in each stream")
    options = parser.parse_args()

    settings = merged({"pools": {"decode": {"threads": options.threads}}}, options.settings)
    rounds = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder), SMOLLM2, start_seconds=DOWNLOAD_SECONDS, **settings) as cluster,
    ):
        decode_seconds(cluster, 16, 2)
        # A shared host's bandwidth changes by half within a minute, so each round has ceilings of its own.
        ceilings = [measure_ceilings(options.threads)]
        for seed in range(options.rounds):
            rounds.append(
                [prefill_seconds(cluster, seed), *(decode_seconds(cluster, n, options.tokens) for n in (1, 16))]
            )
            ceilings.append(measure_ceilings(options.threads))
    flops, reads = ([max(pair) for pair in itertools.pairwise(rates)] for rates in zip(*ceilings, strict=True))
    prefill, alone, crowd = zip(*rounds, strict=True)

    print(
        f"Ceilings on {options.threads} threads: {min(flops) / 1e9:.0f} to {max(flops) / 1e9:.0f} GFLOP/s in bf16, "
        f"reads of {min(reads) / 1e9:.0f} to {max(reads) / 1e9:.0f} GB/s"
    )
    table = Table("load", "tokens/s", "share of ceiling", "range")
    for name, tokens, seconds, work, rates, target in (
        (f"prefill of {LONG_PROMPT} tokens", LONG_PROMPT, prefill, prefill_flops(LONG_PROMPT), flops, 0.3),
        ("1 stream", options.tokens, alone, decode_bytes(1, options.tokens), reads, 0.6),
        ("16 streams", 16 * options.tokens, crowd, decode_bytes(16, options.tokens), reads, 0.3),
    ):
        shares = [work / rate / taken for rate, taken in zip(rates, seconds, strict=True)]
        share = statistics.median(shares)
        cells = f"{tokens / statistics.median(seconds):.0f}", f"{share:.1%}", f"{min(shares):.0%} to {max(shares):.0%}"
        table.add(name, *cells, target=f">= {target:.0%}", met=share >= target)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
