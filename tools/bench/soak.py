"""Requests under random faults: none may fail or differ from its reference, and nothing may leak."""

import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import models
from harness.cluster import Cluster, wait_for

from bench import load
from bench.faults import Faults
from bench.options import count, merged, parser_for
from bench.soak_traffic import Traffic, make_cases
from bench.table import Table

SHAPE = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4}
# About six of the longest requests fit, so blocks are evicted all the time and sequences sometimes preempted.
WORKER = {"threads": 1, "kv_cache": "4MiB"}
STORE = {"memory": "16MiB", "disk": "64MiB"}
# A drafter keeps replies up to its budget, which must fill in the first half.
DRAFTER = {"memory": "1MiB", "tokens": 4}
CLIENTS = 12
CASES = 150
REQUESTS_BETWEEN_FAULTS = 20
# As many as a router keeps traces of.
FLOOD_REQUESTS, FLOOD_BATCH = 4096, 16
# From halfway to the end. Allocators settle by about this much.
FLAT_MIB, FLAT_FILES = 3, 16


@dataclass
class Footprint:
    name: str
    private_mib: float
    files: int


def footprints(cluster: Cluster) -> dict[int, Footprint]:
    """By pid. KV pools are shared memory of a fixed size, and the ledger covers them."""
    found = {}
    for actor in cluster.admin("actors"):
        if actor["state"] == "ready":
            process = Path("/proc", str(actor["pid"]))
            status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
            private_mib = int(status["RssAnon"].removesuffix("kB")) / 1024
            found[actor["pid"]] = Footprint(actor["id"], private_mib, len(os.listdir(process / "fd")))
    return found


def flood(cluster: Cluster) -> None:
    """The smallest requests. Before the faults they fill what is bounded, and after them they magnify a leak."""
    for _ in range(FLOOD_REQUESTS // FLOOD_BATCH):
        load.run(cluster, [load.Call([3], 1) for _ in range(FLOOD_BATCH)])


def torment(traffic: Traffic, faults: Faults, requests: int, seconds: float) -> dict[int, Footprint]:
    """Strikes until the requests or the time run out, and returns the last footprints from the first half."""
    deadline = time.monotonic() + seconds
    baseline = footprints(traffic.cluster)
    with ThreadPoolExecutor(CLIENTS) as clients:
        sent = clients.map(traffic.send, range(requests))
        try:
            next_fault = REQUESTS_BETWEEN_FAULTS
            while len(traffic.outcomes) < requests and time.monotonic() < deadline:
                if len(traffic.outcomes) < next_fault:
                    time.sleep(0.01)
                    continue
                if len(traffic.outcomes) <= requests / 2:
                    baseline = footprints(traffic.cluster)
                faults.strike()
                next_fault = len(traffic.outcomes) + REQUESTS_BETWEEN_FAULTS
        finally:
            traffic.stopped.set()
    list(sent)  # Raises what a client raised.
    return baseline


def becomes_clean(cluster: Cluster) -> bool:
    try:
        return wait_for(cluster.is_clean, "a clean ledger", 15)
    except TimeoutError:
        print(cluster.run("status", "--json").stdout, file=sys.stderr)
        return False


def report(traffic: Traffic, faults: Faults, requests: int, halfway: dict[int, Footprint]) -> int:
    cluster, outcomes = traffic.cluster, Counter(traffic.outcomes)
    clean = becomes_clean(cluster)
    totals = cluster.admin("inspect", "router-0")["totals"]
    print("Requests:", ", ".join(f"{number} {kind}" for kind, number in sorted(outcomes.items())))
    print("Faults:", ", ".join(f"{number} {kind}" for kind, number in sorted(faults.done.items())))
    print(f"Sequences: {totals['failovers']} failed over, {totals['moves']} moved")

    table = Table("check", "result")
    table.add("requests in time", outcomes.total(), target=str(requests), met=outcomes.total() == requests)
    for kind in ("failed", "wrong"):
        table.add(kind, outcomes[kind], target="0", met=not outcomes[kind])
    tiers = totals["reused_tokens"]
    used = {**traffic.used, "tokens from stores": tiers["memory"] + tiers["disk"]}
    for feature, number in used.items():
        table.add(feature, number, target="> 0", met=number > 0)
    table.add("ledger", "clean" if clean else "not clean", target="clean", met=clean)
    survivors = [(halfway[pid], end) for pid, end in footprints(cluster).items() if pid in halfway]
    routed = any(end.name == "router-0" for _, end in survivors)
    table.add("router-0", "lived" if routed else "restarted", target="lived", met=routed)
    for half, end in survivors:
        result = f"{half.private_mib:.1f} -> {end.private_mib:.1f} MiB, {half.files} -> {end.files} files"
        flat = end.private_mib - half.private_mib <= FLAT_MIB and end.files - half.files <= FLAT_FILES
        table.add(f"{end.name}, from halfway", result, target=f"<= +{FLAT_MIB} MiB, +{FLAT_FILES}", met=flat)
    return table.show()


def main() -> int:
    parser = parser_for("soak", __doc__)
    parser.add_argument("--requests", type=count, default=2000, help="hang-ups included")
    parser.add_argument("--seconds", type=count, default=600, help="after this, no request is started")
    parser.add_argument("--seed", type=int, default=0, help="of the requests and the faults")
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the cluster's logs")
    parser.add_argument("--ranks", type=count, default=2, help="every worker's tensor_parallel")
    options = parser.parse_args()

    worker = {**WORKER, "tensor_parallel": options.ranks}
    pools = {"prefill": worker, "decode": {"replicas": 3, **worker}, "kv_store": STORE, "draft": DRAFTER}
    settings = merged({"pools": pools}, options.settings)
    with tempfile.TemporaryDirectory() as scratch:
        model = models.random_model(Path(scratch, "model"), SHAPE)
        with Cluster(Path(scratch, "reference"), model, pools={"decode": worker}) as alone:
            cases = make_cases(alone, random.Random(options.seed), min(CASES, options.requests))
        with Cluster((options.folder or Path(scratch, "soak")).resolve(), model, **settings) as cluster:
            traffic, faults = Traffic(cluster, cases, options.seed), Faults(cluster, options.seed)
            flood(cluster)
            halfway = torment(traffic, faults, options.requests, options.seconds)
            flood(cluster)
            return report(traffic, faults, options.requests, halfway)


if __name__ == "__main__":
    sys.exit(main())
