"""What the hand-off from prefill to decode adds to the first token of a 2,000-token prompt of SmolLM2-135M."""

import os
import statistics
import sys

from harness.cluster import Cluster
from harness.completions import random_prompt

from bench.first_token import timed_reply
from bench.options import SMOLLM2, count, merged, parser_for
from bench.running import started
from bench.table import Table

PROMPT_TOKENS = 2000
TARGET = 0.05


def main() -> int:
    parser = parser_for("handoff", __doc__)
    parser.add_argument("--rounds", type=count, default=15, help="pairs of runs; the median ratio is reported")
    options = parser.parse_args()

    # Both prompts are computed on the same core, since a shared host's cores are not equally fast.
    computes, receives = ({"cpus": [core]} for core in sorted(os.sched_getaffinity(0))[:2])
    alone = merged({"pools": {"decode": computes}}, options.settings)
    split = merged(alone, {"pools": {"prefill": computes, "decode": receives}, "routing": {"disaggregate": "always"}})
    with started(SMOLLM2, alone) as one_worker, started(SMOLLM2, split) as pair:
        seconds: dict[Cluster, list[float]] = {one_worker: [], pair: []}
        for seed in range(options.rounds):
            # In turn, and each first half the time, so that the machine's drift cancels.
            for cluster in (one_worker, pair)[:: (-1) ** seed]:
                reply, taken = timed_reply(cluster, random_prompt(PROMPT_TOKENS, seed), 1)
                seconds[cluster].append(taken)
                if cluster is pair and pair.admin("trace", reply.request_id)["pulled_tokens"] != PROMPT_TOKENS - 1:
                    raise RuntimeError("the prompt was not handed off")

    added = [two / one - 1 for one, two in zip(seconds[one_worker], seconds[pair], strict=True)]
    median = statistics.median(added)
    table = Table("one worker", "prefill and decode", "added", "range")
    cells = [f"{statistics.median(taken):.3f} s" for taken in seconds.values()]
    table.add(
        *cells,
        f"{median:+.1%}",
        f"{min(added):+.1%} to {max(added):+.1%}",
        target=f"< {TARGET:.0%}",
        met=median < TARGET,
    )
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
