"""Time to first token under each routing policy, when prompt lengths differ thirtyfold."""

import math
import random
import statistics
import sys
import tempfile
import uuid
from pathlib import Path

from harness import models
from harness.cluster import Cluster
from harness.completions import random_prompt

from bench import load
from bench.options import count, merged, parser_for
from bench.table import Table

POLICIES = ("cost", "least_requests", "round_robin")
SHORT_PROMPT, LONG_PROMPT = 40, 1200
REPLY_TOKENS = 8
CALIBRATION_ROUNDS = 7


def arrivals(seed: int, requests: int, long_share: float, rate: float) -> list[load.Call]:
    """A Poisson process, given its count: every seed offers the same work in the same time."""
    generator = random.Random(seed)
    sizes = [LONG_PROMPT if index < round(long_share * requests) else SHORT_PROMPT for index in range(requests)]
    return [
        load.Call(random_prompt(size, generator.getrandbits(32)), REPLY_TOKENS, generator.uniform(0, requests / rate))
        for size in sizes
    ]


def service_seconds(cluster: Cluster, size: int) -> float:
    """The time of a request that has a worker to itself."""
    calls = [load.Call(random_prompt(size, 0), REPLY_TOKENS) for _ in range(CALIBRATION_ROUNDS)]
    for call in calls:
        load.run(cluster, [call], cache_salt=uuid.uuid4().hex)
    return statistics.median(call.end for call in calls)


def calibrate(cluster: Cluster, workers: int, long_share: float) -> float:
    """The requests a second that the workers can serve one at a time."""
    # Workers measure their own rates on this.
    load.run(cluster, arrivals(-1, 10 * workers, 0.5, math.inf))
    long, short = service_seconds(cluster, LONG_PROMPT), service_seconds(cluster, SHORT_PROMPT)
    return workers / (long_share * long + (1 - long_share) * short)


def first_token_seconds(cluster: Cluster, policy: str, calls: list[load.Call]) -> list[float]:
    cluster.write(routing={**cluster.settings.get("routing", {}), "policy": policy})
    cluster.admin("apply", cluster.file)
    load.run(cluster, calls, cache_salt=uuid.uuid4().hex)
    return [call.first_token - call.due for call in calls if call.first_token is not None]


def percentile(values: list[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


def report(times: dict[str, list[list[float]]]) -> int:
    """`times` has a list for each policy and seed. Policies are compared seed by seed, since seeds differ a lot."""
    table = Table("policy", "p50 ms", "p90 ms", "p90 ms by seed", "p90 over cost's (2 standard errors)")
    for policy, seeds in times.items():
        pooled = [seconds for seed in seeds for seconds in seed]
        cells = [policy, *(f"{1000 * percentile(pooled, percent):.0f}" for percent in (50, 90))]
        cells.append(" ".join(f"{1000 * percentile(seed, 90):.0f}" for seed in seeds))
        if policy == "cost":
            table.add(*cells, "")
            continue
        pairs = zip(seeds, times["cost"], strict=True)
        logs = [math.log(percentile(theirs, 90) / percentile(ours, 90)) for theirs, ours in pairs]
        mean, error = statistics.mean(logs), statistics.stdev(logs) / math.sqrt(len(logs))
        low, middle, high = (math.exp(mean + errors * error) for errors in (-2, 0, 2))
        table.add(*cells, f"{middle:.2f} ({low:.2f} to {high:.2f})", target="all above 1", met=low > 1)
    return table.show()


def main() -> int:
    parser = parser_for("routing", __doc__)
    parser.add_argument("--workers", type=count, default=2, help="decode workers of one thread")
    parser.add_argument("--seeds", type=count, default=8, help="sets of arrivals, each run under every policy")
    parser.add_argument("--requests", type=count, default=200, help="for each seed")
    parser.add_argument("--long-share", type=float, default=0.05, help="of the prompts")
    parser.add_argument("--load", type=float, default=0.7, help="the rate, as a share of the workers' unbatched rate")
    parser.add_argument("--model", help="instead of a small random one")
    options = parser.parse_args()
    if options.seeds < 2 or options.requests < 10 or options.load <= 0 or not 0 < options.long_share < 1:
        parser.error("a comparison needs 2 seeds, 10 requests, a load above 0 and a share between 0 and 1")

    pools = {"decode": {"replicas": options.workers, "threads": 1, "kv_cache": "256MiB"}}
    times: dict[str, list[list[float]]] = {policy: [] for policy in POLICIES}
    with tempfile.TemporaryDirectory() as folder:
        model = options.model or models.random_model(Path(folder, "model"), models.SMALL)
        with Cluster(Path(folder), model, **merged({"pools": pools}, options.settings)) as cluster:
            rate = options.load * calibrate(cluster, options.workers, options.long_share)
            print(f"{options.requests} requests a seed, {options.long_share:.0%} long, {rate:.1f} a second", flush=True)
            for seed in range(options.seeds):
                # The order turns, so that a drift in the machine's speed favours no policy.
                turn = seed % len(POLICIES)
                for policy in POLICIES[turn:] + POLICIES[:turn]:
                    calls = arrivals(seed, options.requests, options.long_share, rate)
                    times[policy].append(first_token_seconds(cluster, policy, calls))
    return report(times)


if __name__ == "__main__":
    sys.exit(main())
