"""What one router can stream, and the time that it adds, when workers compute nothing.

The cluster is troupe_free_executor's, whose every token is the time at which its step ended. A token's delay runs from
then until `troupe bench` has read it, so it includes the worker's actor, both sockets and the client.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import models
from harness.cluster import Cluster
from harness.generator import Generator

from bench.options import count, merged, parser_for
from bench.running import program
from bench.table import Table

# These three are in free_executor.cpp too.
TICK_SECONDS = 20e-6
FIRST_STAMP = 512
STAMPS = 50_000

FREE_EXECUTOR = program("troupe_free_executor")
SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_key_value_heads": 1}
PROMPT = {"workload": "long-output", "input_tokens": 8}
TARGET_RATE = 50_000
TARGET_MS = 1


def stamp_model(folder: Path) -> Path:
    """Its tokens from FIRST_STAMP on read "00000;", "00001;" and so on."""
    tokenizer = Path(shutil.copytree(models.TOKENIZER, folder / "tokenizer"))
    content = json.loads((tokenizer / "tokenizer.json").read_text())
    content["model"]["vocab"] |= {f"{stamp:05};": FIRST_STAMP + stamp for stamp in range(STAMPS)}
    (tokenizer / "tokenizer.json").write_text(json.dumps(content))
    return models.random_model(folder / "model", SHAPE | {"vocab_size": FIRST_STAMP + STAMPS}, tokenizer=tokenizer)


def delays_ms(run: Generator, begin: float, end: float) -> Iterator[float]:
    """Of the tokens that came in that part of the run. Stamps repeat every second."""
    start = run.start
    for record in run.records:
        for stamp, arrival in zip(record["text"].split(";")[:-1], record["chunks"], strict=True):
            if begin <= arrival < end:
                yield (start + arrival - int(stamp) * TICK_SECONDS) % (STAMPS * TICK_SECONDS) * 1000


def cpu_seconds(actors: list[dict[str, Any]]) -> float:
    fields = (Path(f"/proc/{actor['pid']}/stat").read_text().rpartition(")")[2].split() for actor in actors)
    return sum(int(one[11]) + int(one[12]) for one in fields) / os.sysconf("SC_CLK_TCK")


def add_delays(table: Table, name: str, delays: list[float]) -> None:
    cuts = statistics.quantiles(delays, n=100)
    cell = f"{cuts[49]:.2f} ms (p90 {cuts[89]:.2f}, p99 {cuts[98]:.2f})"
    table.add(name, cell, target=f"< {TARGET_MS} ms", met=cuts[49] < TARGET_MS)


def measure_alone(table: Table, cluster: Cluster) -> None:
    with Generator(cluster.url, **PROMPT, output_tokens=1, rate=200, sessions=600) as run:
        delays = [1000 * (record["chunks"][0] - record["due"]) for record in run.finish().records]
    add_delays(table, "First token of a chat, 200 a second", delays)


def measure_crowd(table: Table, cluster: Cluster, streams: int, tokens: int) -> None:
    pools = {pool: cluster.actors(pool) for pool in ("router", "decode")}
    before = {pool: cpu_seconds(actors) for pool, actors in pools.items()}
    with Generator(cluster.url, **PROMPT, output_tokens=tokens, concurrency=streams, sessions=streams) as run:
        run.finish()
    # While every stream is running.
    begin = max(record["chunks"][0] for record in run.records)
    end = min(record["chunks"][-1] for record in run.records)
    if end <= begin:
        raise RuntimeError("some streams ended before others began; raise --seconds")
    delays = list(delays_ms(run, begin, end))
    rate = len(delays) / (end - begin)
    name = f"Tokens a second over {streams} streams, for {end - begin:.1f} s"
    table.add(name, f"{rate:.0f}", target=f">= {TARGET_RATE}", met=rate >= TARGET_RATE)
    add_delays(table, "A token's delay meanwhile", delays)
    used = {pool: cpu_seconds(actors) - before[pool] for pool, actors in pools.items()}
    used["generator"] = run.report["generator"]["cpu_seconds"]
    table.add("CPU a token, in µs", ", ".join(f"{who} {1e6 * s / streams / tokens:.1f}" for who, s in used.items()))


def main() -> int:
    parser = parser_for("router", __doc__)
    parser.add_argument("--streams", type=count, default=1000, help="at once")
    parser.add_argument("--workers", type=count, default=20, help="that share the streams evenly")
    parser.add_argument("--offered", type=count, default=51_000, help="tokens a second that the workers make")
    parser.add_argument("--seconds", type=count, default=10, help="for which they do")
    options = parser.parse_args()
    step = options.streams / options.offered
    decode = {"replicas": options.workers, "max_batch": -(-options.streams // options.workers), "kv_cache": "256MiB"}
    settings = merged({"pools": {"decode": decode}, "routing": {"max_queue": options.streams}}, options.settings)

    table = Table("measure", "result")
    with tempfile.TemporaryDirectory() as folder:
        model = stamp_model(Path(folder))
        os.environ["TROUPE_STEP_MICROSECONDS"] = "0"
        with Cluster(Path(folder, "alone"), model, binary=FREE_EXECUTOR, **options.settings) as cluster:
            measure_alone(table, cluster)
        os.environ["TROUPE_STEP_MICROSECONDS"] = str(round(step * 1e6))
        with Cluster(Path(folder, "crowd"), model, binary=FREE_EXECUTOR, **settings) as cluster:
            measure_crowd(table, cluster, options.streams, round(options.seconds / step))
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
