"""The first token of a 4,000-token prompt of SmolLM2-135M: cold, and from the store's disk after a full restart."""

import os
import statistics
import sys
from pathlib import Path

from harness.completions import random_prompt

from bench.first_token import timed_reply
from bench.options import SMOLLM2, count, merged, parser_for
from bench.running import started
from bench.table import Table

PROMPT_TOKENS = 4000
TARGET = 10


def drop_from_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> int:
    parser = parser_for("restart", __doc__)
    parser.add_argument("--rounds", type=count, default=3, help="the medians are reported")
    parser.add_argument("--folder", type=Path, default="/var/tmp", help="on the disk to measure")
    options = parser.parse_args()

    settings = merged({"pools": {"decode": {}, "kv_store": {"disk": "2GiB"}}}, options.settings)
    cold_seconds, warm_seconds, from_disk, equal = [], [], [], 0
    with started(SMOLLM2, settings, options.folder) as cluster:
        for seed in range(options.rounds):
            prompt = random_prompt(PROMPT_TOKENS, seed)
            cold, seconds = timed_reply(cluster, prompt, 16)
            cold_seconds.append(seconds)
            cluster.stop()
            drop_from_page_cache(cluster.folder)
            cluster.start()
            warm, seconds = timed_reply(cluster, prompt, 16)
            warm_seconds.append(seconds)
            from_disk.append(cluster.admin("trace", warm.request_id)["reused_tokens"]["disk"])
            equal += warm == cold

    before, after = statistics.median(cold_seconds), statistics.median(warm_seconds)
    table = Table("cold", "after a restart", "sooner", "tokens from disk", "equal replies")
    cells = (
        f"{before:.2f} s",
        f"{after:.3f} s",
        f"{before / after:.1f}x",
        min(from_disk),
        f"{equal} of {options.rounds}",
    )
    table.add(*cells, target=f">= {TARGET}x, all", met=before / after >= TARGET and equal == options.rounds)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
