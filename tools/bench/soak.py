"""Requests under random faults: none may fail or differ from its reference, and nothing may leak."""

import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from harness import models
from harness.cluster import Cluster, wait_for
from harness.completions import Reply, Stream, complete, random_prompt

from bench import load
from bench.faults import Faults
from bench.options import count, merged, parser_for
from bench.table import Table

SHAPE = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4}
# About six of the longest requests fit, so blocks are evicted all the time and sequences sometimes preempted.
WORKER = {"threads": 1, "kv_cache": "4MiB"}
CLIENTS = 12
CASES = 150
SHARED_PREFIXES = 6
REQUESTS_PER_SALT = 100
REQUESTS_BETWEEN_FAULTS = 20
# As many as a router keeps traces of.
FLOOD_REQUESTS, FLOOD_BATCH = 4096, 16
# From halfway to the end. Allocators settle by about this much.
FLAT_MIB, FLAT_FILES = 3, 16


@dataclass
class Case:
    prompt: list[int]
    max_tokens: int
    seed: int
    reference: Reply


def make_cases(cluster: Cluster, generator: random.Random, size: int) -> list[Case]:
    """References come from one worker, alone and with nothing cached."""
    cases = []
    for seed in range(size):
        prompt = random_prompt(generator.choice([0, 64, 200, 400]), generator.randrange(SHARED_PREFIXES))
        prompt += random_prompt(generator.randint(1, 200), SHARED_PREFIXES + seed)
        tokens = generator.randint(1, 100)
        cases.append(Case(prompt, tokens, seed, complete(cluster, prompt, tokens, seed=seed, cache_salt=str(seed))))
    return cases


class Traffic:
    """Request number N is the same in every run with the same seed."""

    def __init__(self, cluster: Cluster, cases: list[Case], seed: int) -> None:
        self.cluster, self.cases, self.seed = cluster, cases, seed
        self.outcomes: list[str] = []
        self.stopped = threading.Event()

    def send(self, number: int) -> None:
        if self.stopped.is_set():
            return
        try:
            outcome = self._exchange(number)
        except (RuntimeError, httpx.HTTPError) as error:
            print(f"request {number} failed: {error!r}", file=sys.stderr)
            outcome = "failed"
        self.outcomes.append(outcome)

    def _exchange(self, number: int) -> str:
        generator = random.Random(f"{self.seed} {number}")
        case = generator.choice(self.cases)
        kind = generator.choices(["whole", "streamed", "hung up"], [4, 5, 1])[0]
        headers = generator.choice([{}, {"x-session-affinity": str(case.seed)}])
        request = self.cluster, case.prompt, case.max_tokens, headers
        fields: dict[str, Any] = {"seed": case.seed, "cache_salt": str(number // REQUESTS_PER_SALT)}
        expected = case.reference
        if kind == "whole":
            reply = complete(*request, **fields)
        else:
            with Stream(*request, **fields) as stream:
                reply = stream.reply
                if kind == "streamed":
                    stream.finish()
                elif tokens := generator.choice([0, generator.randint(0, len(expected.logprobs))]):
                    stream.read(tokens)
        if kind == "hung up":
            expected = Reply(expected.text[: len(reply.text)], expected.logprobs[: len(reply.logprobs)])
            expected.finish_reason = reply.finish_reason
        if reply == expected:
            return kind
        print(f"{reply.request_id} differs: {self.cluster.run('trace', reply.request_id).stdout}", file=sys.stderr)
        return "wrong"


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
    parser.add_argument("--seconds", type=count, default=300, help="after this, no request is started")
    parser.add_argument("--seed", type=int, default=0, help="of the requests and the faults")
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the cluster's logs")
    options = parser.parse_args()

    settings = merged({"pools": {"prefill": WORKER, "decode": {"replicas": 3, **WORKER}}}, options.settings)
    with tempfile.TemporaryDirectory() as scratch:
        model = models.random_model(Path(scratch, "model"), SHAPE)
        with Cluster(Path(scratch, "reference"), model, pools={"decode": WORKER}) as alone:
            cases = make_cases(alone, random.Random(options.seed), min(CASES, options.requests))
        with Cluster((options.folder or Path(scratch, "soak")).resolve(), model, **settings) as cluster:
            traffic, faults = Traffic(cluster, cases, options.seed), Faults(cluster, options.seed)
            flood(cluster)
            halfway = torment(traffic, faults, options.requests, options.seconds)
            flood(cluster)
            return report(traffic, faults, options.requests, halfway)


if __name__ == "__main__":
    sys.exit(main())
