"""The pause in a stream of SmolLM2-135M whose decode worker is killed, or frozen, halfway through."""

import itertools
import os
import signal
import sys
import time
import uuid

from harness.cluster import Cluster, wait_for
from harness.completions import Reply, Stream, complete

from bench.options import SMOLLM2, count, merged, parser_for
from bench.running import started
from bench.table import Table

PROMPT = "<|im_start|>user\nTell a long story about a travelling circus.<|im_end|>\n<|im_start|>assistant\n"
TOKENS = 200
TARGET_SECONDS = {signal.SIGKILL: 1, signal.SIGSTOP: 5}


def interrupted(cluster: Cluster, number: signal.Signals) -> tuple[Reply, float]:
    """The reply, and its longest gap from the signal on. The salt leaves the other worker nothing to reuse."""
    pids = wait_for(lambda: pids_once_whole(cluster), "every worker to be back")
    with Stream(cluster, PROMPT, TOKENS, cache_salt=uuid.uuid4().hex) as stream:
        stream.read(1)
        victim = pids[cluster.admin("trace", stream.reply.request_id)["decode"]]
        stream.read(TOKENS // 2)
        times = [time.perf_counter()]
        os.kill(victim, number)
        try:
            times += (time.perf_counter() for _ in stream)
        finally:
            if number == signal.SIGSTOP:
                os.kill(victim, signal.SIGCONT)
    if cluster.admin("trace", stream.reply.request_id)["failovers"] != 1:
        raise RuntimeError(f"the stream did not fail over exactly once after {number.name}")
    return stream.reply, max(later - earlier for earlier, later in itertools.pairwise(times))


def pids_once_whole(cluster: Cluster) -> dict[str, int] | None:
    routed = {peer["actor"] for peer in cluster.admin("inspect", "router-0")["peers"]}
    workers = cluster.actors("decode")
    whole = all(worker["state"] == "ready" and worker["id"] in routed for worker in workers)
    return {worker["id"]: worker["pid"] for worker in workers} if whole else None


def main() -> int:
    parser = parser_for("failover", __doc__)
    parser.add_argument("--rounds", type=count, default=2, help="the longest pause is reported")
    options = parser.parse_args()

    settings = merged({"pools": {"decode": {"replicas": 2, "kv_cache": "256MiB"}}}, options.settings)
    table = Table("signal", "longest pause", "replies equal to the reference")
    with started(SMOLLM2, settings) as cluster:
        reference = complete(cluster, PROMPT, TOKENS)
        for number, target in TARGET_SECONDS.items():
            replies, pauses = zip(*(interrupted(cluster, number) for _ in range(options.rounds)), strict=True)
            equal = replies.count(reference)
            cells = number.name, f"{max(pauses):.2f} s", f"{equal} of {options.rounds}"
            table.add(*cells, target=f"< {target} s, all", met=max(pauses) < target and equal == options.rounds)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
