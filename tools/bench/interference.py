"""How running streams fare while long prompts keep arriving: a prefill and a decode worker against two mixed workers.

Two runs of `troupe bench` share a cluster. One keeps streams going; the other sends long prompts at a steady rate. The
streams' gaps count from the first prompt's arrival until the last has been answered or the next would be due. The rate
follows from one prompt's time alone, so that the load means the same on any machine.
"""

import argparse
import bisect
import itertools
import sys
import time
from dataclasses import dataclass

from harness.cluster import Cluster, wait_for
from harness.generator import Generator

from bench.options import SMOLLM2, Settings, count, merged, parser_for
from bench.running import started
from bench.table import Table

TARGET = 3
STREAM_TOKENS = 256
SPLIT = {"pools": {"prefill": {"threads": 1}, "decode": {"threads": 1}}}


@dataclass
class Load:
    streams: int
    prompts: int
    prompt_tokens: int
    interval: float


@dataclass
class Outcome:
    gaps: list[float]
    stream_rate: float
    prompt_rate: float
    first_token_ms: dict[str, float]

    def gap_ms(self, share: float) -> float:
        """Weighted by time."""
        sums = list(itertools.accumulate(self.gaps))
        return 1000 * self.gaps[bisect.bisect_left(sums, share * sums[-1])]

    def cells(self) -> list[str]:
        gaps = [f"{self.gap_ms(share):.0f}" for share in (0.5, 0.9, 0.99)]
        first = [f"{self.first_token_ms[key] / 1000:.2f}" for key in ("p50", "max")]
        return [" / ".join(gaps), f"{self.stream_rate:.0f}", " / ".join(first), f"{self.prompt_rate:.0f}"]


def generated_tokens(cluster: Cluster) -> int:
    return sum(actor.get("totals", {}).get("generated_tokens", 0) for actor in cluster.admin("status")["actors"])


def long_prompts(cluster: Cluster, tokens: int, **options: object) -> Generator:
    return Generator(cluster.url, workload="long-input", input_tokens=tokens, output_tokens=1, **options)


def load_for(cluster: Cluster, options: argparse.Namespace) -> Load:
    with long_prompts(cluster, options.prompt_tokens, sessions=1, seed=3) as alone:
        seconds = alone.finish().report["first_token_ms"]["max"] / 1000
    interval = seconds * 100 / options.busy
    load = Load(options.streams, max(2, round(options.seconds / interval)), options.prompt_tokens, interval)
    print(f"A prompt alone takes {seconds:.2f} s. Each run has {load.prompts}, {interval:.2f} s apart.", flush=True)
    return load


def measure(cluster: Cluster, load: Load) -> Outcome:
    # A chat would run on past its end, through control tokens that have no text and so look like gaps.
    streaming = {"api": "completions", "output_tokens": STREAM_TOKENS, "concurrency": load.streams, "duration": "1h"}
    arriving = {"sessions": load.prompts, "rate": 1 / load.interval, "steady": True, "seed": 2}
    with Generator(cluster.url, workload="long-output", **streaming) as streams:
        wait_for(lambda: generated_tokens(cluster) > 8 * load.streams, "the streams to be running")
        with long_prompts(cluster, load.prompt_tokens, **arriving) as prompts:
            prompts.finish()
        seconds = max(prompts.report["seconds"], load.prompts * load.interval)
        time.sleep(max(0, prompts.start + seconds - time.monotonic()))
        streams.interrupt()

    begin = prompts.start - streams.start
    gaps = [
        later - earlier
        for record in streams.records
        for earlier, later in itertools.pairwise(record["chunks"])
        if begin < later <= begin + seconds
    ]
    prompt_rate = prompts.report["tokens"]["prompt"] / seconds
    return Outcome(sorted(gaps), len(gaps) / seconds, prompt_rate, prompts.report["first_token_ms"])


def mixed(chunk_tokens: int | None) -> Settings:
    chunk = {"chunk_tokens": chunk_tokens} if chunk_tokens else {}
    return {"pools": {"decode": {"replicas": 2, "threads": 1, **chunk}}}


def main() -> int:
    parser = parser_for("interference", __doc__)
    parser.add_argument("--model", default=SMOLLM2, help="a hub id or a folder")
    parser.add_argument("--streams", type=count, default=4, help=f"at once, each of {STREAM_TOKENS} tokens")
    parser.add_argument("--prompt-tokens", type=count, default=1000, help="in each long prompt")
    parser.add_argument("--busy", type=count, default=75, help="the percentage of one worker's time that they need")
    parser.add_argument("--seconds", type=count, default=16, help="for which they arrive in each run; two always do")
    parser.add_argument("--chunks", type=count, nargs="*", default=[128, 32, 8], help="sizes besides the default")
    options = parser.parse_args()

    with started(options.model, merged(SPLIT, options.settings)) as cluster:
        load = load_for(cluster, options)
        split = measure(cluster, load)
    outcomes = {}
    for chunk in [None, *options.chunks]:
        with started(options.model, merged(mixed(chunk), options.settings)) as cluster:
            outcomes[chunk] = measure(cluster, load)

    headings = "gap p50/p90/p99, ms", "stream chunks/s", "first token p50/max, s", "prompt tokens/s", "p90 ratio"
    table = Table("workers", *headings)
    table.add("prefill and decode", *split.cells(), "")
    best = min(outcomes.values(), key=lambda outcome: outcome.gap_ms(0.9))
    for chunk, outcome in outcomes.items():
        name = "two mixed" + (f", chunks of {chunk}" if chunk else "") + (" (best p90)" if outcome is best else "")
        ratio = outcome.gap_ms(0.9) / split.gap_ms(0.9)
        target = "" if chunk else f">= {TARGET}"
        table.add(name, *outcome.cells(), f"{ratio:.1f}", target=target, met=not target or ratio >= TARGET)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
