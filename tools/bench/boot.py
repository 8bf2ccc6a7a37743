"""Loads a random checkpoint of 4 GB on the CPU, beside the time to read its files and the memory plan.

The target is judged from the disk, as at a real start, against the cheapest read: one that keeps nothing. Reading into
fresh memory is the least that any loader must do. The reads get as many threads as the load.
It needs that much free disk, and twice that much free memory.
"""

import argparse
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness.models import random_model

from bench.options import count
from bench.running import BUILD, program
from bench.table import Table

SHAPE = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 128,
}
PIECE = 4 << 20
MOST_SLOWDOWN = 1.3
MOST_MEMORY_ERROR = 0.1


def drop_from_cache(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_part(path: Path, part: int, parts: int, keep: bool) -> mmap.mmap:
    pieces = range(0, path.stat().st_size, PIECE)
    pieces = pieces[len(pieces) * part // parts : len(pieces) * (part + 1) // parts]
    memory = mmap.mmap(-1, PIECE * (max(len(pieces), 1) if keep else 1), flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    with path.open("rb", buffering=0) as file, memoryview(memory) as view:
        for index, offset in enumerate(pieces):
            place = index * PIECE if keep else 0
            os.preadv(file.fileno(), [view[place : place + PIECE]], offset)
    return memory


def read_seconds(files: list[Path], threads: int, keep: bool) -> float:
    begun = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        reads = [pool.submit(read_part, path, part, threads, keep) for path in files for part in range(threads)]
    seconds = time.perf_counter() - begun
    for read in reads:
        read.result().close()
    return seconds


def load(model: Path, threads: int, precision: str) -> list[float]:
    """Seconds, peak bytes and planned bytes."""
    command = [str(program("troupe_model_bench")), "load", str(model), str(threads), precision]
    return [float(word) for word in subprocess.check_output(command).split()]


def median_seconds(jobs: list[Callable[[], float]], rounds: int, uncached: list[Path]) -> list[float]:
    """The jobs take turns, so that a change in the machine's pace falls on all alike."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, taken in zip(jobs, seconds, strict=True):
            drop_from_cache(uncached)
            taken.append(job())
    return [statistics.median(taken) for taken in seconds]


def times(seconds: float, read: float) -> str:
    return f"{read:.2f} s ({seconds / read:.2f}x)"


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmark boot", description=__doc__)
    parser.add_argument("--folder", type=Path, default=BUILD, help="on the disk under test")
    parser.add_argument("--layers", type=count, default=31, help="of 122 MB each")
    parser.add_argument("--rounds", type=count, default=3)
    parser.add_argument("--threads", type=count, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    threads = arguments.threads
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        model = random_model(Path(folder) / "model", SHAPE | {"num_hidden_layers": arguments.layers})
        files = sorted(model.glob("*.safetensors"))
        size = sum(path.stat().st_size for path in files)
        jobs: list[Callable[[], float]] = [
            lambda: load(model, threads, "bf16")[0],
            partial(read_seconds, files, threads, keep=True),
            partial(read_seconds, files, threads, keep=False),
        ]
        cold, cold_kept, cold_read = median_seconds(jobs, arguments.rounds, uncached=files)
        warm, warm_kept, warm_read = median_seconds(jobs, arguments.rounds, uncached=[])
        quantised = {precision: load(model, threads, precision)[0] for precision in ("int8", "int4")}
        drop_from_cache(files)
        _, peak, planned = load(model, threads, "bf16")

    print(f"{size / 1e9:.2f} GB on {threads} threads; medians of {arguments.rounds} rounds.")
    table = Table("", "load", "reading into fresh memory", "reading through a buffer")
    cells = [f"{cold:.2f} s", times(cold, cold_kept), times(cold, cold_read)]
    table.add("from the disk", *cells, target=f"{MOST_SLOWDOWN}x", met=cold <= MOST_SLOWDOWN * cold_read)
    table.add("from the page cache", f"{warm:.2f} s", times(warm, warm_kept), times(warm, warm_read))
    for precision, seconds in quantised.items():
        table.add(f"  to {precision}, once", f"{seconds:.2f} s", times(seconds, warm_kept), times(seconds, warm_read))
    memory = Table("", "load", "plan", "ratio")
    cells = [f"{peak / 2**20:.0f} MiB", f"{planned / 2**20:.0f} MiB", f"{peak / planned:.2f}"]
    met = abs(peak / planned - 1) <= MOST_MEMORY_ERROR
    memory.add("peak memory", *cells, target=f"within {MOST_MEMORY_ERROR:.0%}", met=met)
    return max(table.show(), memory.show())


if __name__ == "__main__":
    sys.exit(main())
