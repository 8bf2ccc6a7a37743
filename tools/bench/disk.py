"""Times a store's disk reads beside fio, and the rebuilding of its index.

It needs 1 GiB on the disk under test, and an idle machine.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.running import BUILD, program

PROGRAM = program("troupe_disk_bench")
READ_BLOCKS = 1400  # they fit one segment file
ROUNDS = 5
READ_TARGET = 0.7
INDEX_TARGET_SECONDS = 5


def store(command: str, folder: Path, blocks: int) -> list[float]:
    return [float(word) for word in subprocess.check_output([PROGRAM, command, folder, str(blocks)]).split()]


def fio_rate(file: Path, offset: int, block_bytes: int, depth: int) -> float:
    options = (
        f"--name=limit --readonly --rw=read --direct=1 --ioengine=io_uring --iodepth={depth} --bs={block_bytes} "
        f"--offset={offset} --size={READ_BLOCKS * block_bytes} --output-format=json"
    )
    report = subprocess.check_output(["fio", *options.split(), f"--filename={file}"])
    return float(json.loads(report)["jobs"][0]["read"]["bw_bytes"])


def reads(folder: Path) -> None:
    offset, block_bytes, depth = map(int, store("fill", folder, READ_BLOCKS))
    ours, limits = [], []
    for _ in range(ROUNDS):
        rate, direct, io_uring = store("read", folder, READ_BLOCKS)
        ours.append(rate)
        limits.append(fio_rate(folder / "0/0.segment", offset, block_bytes, depth))
    rate, limit = statistics.median(ours), statistics.median(limits)
    print(f"Medians of {ROUNDS} rounds over one file: {READ_BLOCKS} blocks of {block_bytes >> 10} KiB, depth {depth}.")
    print(f"Only the store takes checksums. Direct I/O: {bool(direct)}. io_uring: {bool(io_uring)}.")
    verdict = "meets" if rate >= READ_TARGET * limit else "MISSES"
    print(f"store {rate / 1e9:.2f} GB/s  fio {limit / 1e9:.2f} GB/s  {rate / limit:.0%}  {verdict} {READ_TARGET:.0%}")


def index(folder: Path) -> None:
    print("The tables are read from the disk, not from the page cache.")
    for blocks in (250_000, 500_000, 1_000_000):
        store("tables", folder / str(blocks), blocks)
        seconds, peak = store("rebuild", folder / str(blocks), blocks)
        verdict = "meets" if seconds < INDEX_TARGET_SECONDS else "MISSES"
        print(f"{blocks:9,} blocks  {seconds:.2f} s  peak {peak / 2**20:3.0f} MiB  {verdict} {INDEX_TARGET_SECONDS} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        "tools/benchmark disk", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["reads", "index"])
    parser.add_argument("--folder", type=Path, default=BUILD, help="on the disk under test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        (reads if arguments.what == "reads" else index)(Path(folder))


if __name__ == "__main__":
    main()
