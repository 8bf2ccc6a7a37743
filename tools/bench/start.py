"""From `troupe up` to a first token of SmolLM2-135M on a second start, and what the cluster then costs while idle."""

import statistics
import sys
import time
from pathlib import Path

import yaml
from harness.cluster import ROOT, Cluster

from bench.options import SMOLLM2, Settings, count, merged, parser_for
from bench.running import started
from bench.table import Table

MOST_SECONDS = 1.0
MOST_IDLE_SHARE = 0.02
EVERY_POOL: Settings = {"prefill": {}, "decode": {}, "kv_store": {"disk": "1GiB"}, "draft": {}}
QUESTION = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 1}


def seconds_to_first_token(cluster: Cluster) -> float:
    cluster.stop()
    begun = time.perf_counter()
    cluster.start()
    cluster.http.post("/v1/chat/completions", json=QUESTION).raise_for_status()
    return time.perf_counter() - begun


def idle_share(cluster: Cluster, seconds: float) -> float:
    """Of one core, over every thread of every process. schedstat counts nanoseconds, where stat has only ticks."""
    pids = [actor["pid"] for actor in cluster.admin("actors")]
    threads = [file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]

    def busy_seconds() -> float:
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    before = busy_seconds()
    time.sleep(seconds)
    return (busy_seconds() - before) / seconds


def main() -> int:
    parser = parser_for("start", __doc__)
    parser.add_argument("--rounds", type=count, default=7, help="of starting")
    parser.add_argument("--idle-seconds", type=count, default=10)
    options = parser.parse_args()

    shapes = {
        "one worker": {"decode": {}},
        "cluster.yaml": yaml.safe_load((ROOT / "cluster.yaml").read_text())["pools"],
        "every pool": EVERY_POOL,
    }
    table = Table("cluster", "first token, median", "slowest", "idle, of a core")
    for name, pools in shapes.items():
        with started(SMOLLM2, merged({"pools": pools}, options.settings)) as cluster:
            seconds = [seconds_to_first_token(cluster) for _ in range(options.rounds)]
            idle = idle_share(cluster, options.idle_seconds)
        median = statistics.median(seconds)
        cells = f"{median:.2f} s", f"{max(seconds):.2f} s", f"{idle:.2%}"
        met = median < MOST_SECONDS and idle < MOST_IDLE_SHARE
        table.add(name, *cells, target=f"< {MOST_SECONDS} s, < {MOST_IDLE_SHARE:.0%}", met=met)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
