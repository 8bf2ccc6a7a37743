"""Prefill and decode speed through HTTP, as shares of this machine's ceilings."""

import itertools
import statistics
import sys

from bench.options import SMOLLM2, count, merged, parser_for
from bench.running import started
from bench.speed_loads import Load, LongContext, Prefill, Streams
from bench.table import Table
from bench.work import Ceilings, Shape, describe


def main() -> int:
    parser = parser_for("speed", __doc__)
    parser.add_argument("--model", default=SMOLLM2, help="a dense one")
    parser.add_argument("--threads", type=count, default=2, help="of the one worker")
    parser.add_argument("--rounds", type=count, default=7, help="the median is reported")
    parser.add_argument("--tokens", type=count, default=96, help="in each stream")
    parser.add_argument("--short", action="store_true", help="leave out the long context")
    options = parser.parse_args()

    loads = [Prefill(), Streams(1, options.tokens), Streams(16, options.tokens)]
    if not options.short:
        loads.append(LongContext(options.tokens))
    settings = merged({"pools": {"decode": {"threads": options.threads}}}, options.settings)
    seconds: dict[Load, list[float]] = {load: [] for load in loads}
    with started(options.model, settings) as cluster:
        for load in loads:
            load.prepare(cluster)
        # A shared host's bandwidth changes by half within a minute, so each round has ceilings of its own.
        measured = [Ceilings.measure(options.threads)]
        for round_number in range(options.rounds):
            for load in loads:
                seconds[load].append(load.seconds(cluster, round_number))
            measured.append(Ceilings.measure(options.threads))
    ceilings = [before.best(after) for before, after in itertools.pairwise(measured)]

    print(describe(ceilings, options.threads))
    shape = Shape.of(options.model)
    precision = settings["pools"]["decode"].get("quantize", "none").replace("none", "bf16")
    shares = {load: load.shares(seconds[load], ceilings, shape, precision) for load in loads}
    rounds = Table("reads before, GB/s", "after", *(load.name for load in loads))
    for number, around in enumerate(itertools.pairwise(measured)):
        results = (f"{load.tokens / seconds[load][number]:.0f}/s, {shares[load][number]:.0%}" for load in loads)
        rounds.add(*(f"{each.reads / 1e9:.0f}" for each in around), *results)
    rounds.show()

    table = Table("load", "tokens/s", "share of ceiling", "range")
    for load in loads:
        share = statistics.median(shares[load])
        rate = load.tokens / statistics.median(seconds[load])
        cells = f"{rate:.0f}", f"{share:.1%}", f"{min(shares[load]):.0%} to {max(shares[load]):.0%}"
        table.add(load.name, *cells, target=f">= {load.target:.0%}", met=share >= load.target)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
