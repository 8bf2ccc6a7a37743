"""Seeded trouble for a running cluster. Routers are spared, and a decode worker is always left."""

import contextlib
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from harness.cluster import Cluster, wait_for

# Never killed, moved or frozen for long, so that one worker lives long enough to show a leak.
ELDER = "decode-0"
# One that routers sit out, and one after which they give the worker up.
SHORT_FREEZE_SECONDS, LONG_FREEZE_SECONDS = 0.3, 4.0

Actor = dict[str, Any]


class Faults:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster = cluster
        self.generator = random.Random(seed)
        self.done: Counter[str] = Counter()
        self._deck: list[Callable[[], bool]] = []

    def strike(self) -> None:
        """Does the next fault that is possible now. They are dealt from a deck, so that every kind comes up."""
        while True:
            if not self._deck:
                self._deck = [self.kill, self.resize, self.drain, self.move] * 3
                self._deck += [self.store_kill, self.store_resize, self.drafter_kill, self.drafter_resize]
                self._deck += [self.short_freeze, self.short_freeze, self.long_freeze, self.controller_kill]
                self.generator.shuffle(self._deck)
            fault = self._deck.pop()
            if fault():
                self.done[fault.__name__.replace("_", " ")] += 1
                return

    def kill(self) -> bool:
        if victim := self._victim(spare_elder=True):
            self._signal(self._any_rank(victim), signal.SIGKILL)
        return bool(victim)

    def store_kill(self) -> bool:
        return self._kill_in("kv_store")

    def drafter_kill(self) -> bool:
        return self._kill_in("draft")

    def short_freeze(self) -> bool:
        return self._freeze(SHORT_FREEZE_SECONDS, spare_elder=False)

    def long_freeze(self) -> bool:
        return self._freeze(LONG_FREEZE_SECONDS, spare_elder=True)

    def resize(self) -> bool:
        return self._resize(*self.generator.choice([("decode", {2, 3, 4}), ("prefill", {0, 1, 2})]))

    def store_resize(self) -> bool:
        return self._resize("kv_store", {1, 2})

    def drafter_resize(self) -> bool:
        return self._resize("draft", {1, 2})

    def drain(self) -> bool:
        if victim := self._victim(spare_elder=False):
            self.cluster.admin("drain", victim["id"])
            self.cluster.admin("resume", victim["id"])
        return bool(victim)

    def move(self) -> bool:
        if victim := self._victim(spare_elder=True):
            self.cluster.admin("move", victim["id"], "prefill" if victim["pool"] == "decode" else "decode")
        return bool(victim)

    def controller_kill(self) -> bool:
        self.cluster.signal("controller", signal.SIGKILL)
        wait_for(lambda: self.cluster.run("inspect", "router-0").returncode == 0 and self._ready(), "the controller")
        return True

    def _resize(self, pool: str, sizes: set[int]) -> bool:
        self.cluster.admin("scale", pool, self.generator.choice(sorted(sizes - {len(self.cluster.actors(pool))})))
        return True

    def _kill_in(self, pool: str) -> bool:
        ready = [actor for actor in self.cluster.actors(pool) if actor["state"] == "ready"]
        if ready:
            self._signal(self.generator.choice(ready), signal.SIGKILL)
        return bool(ready)

    def _freeze(self, seconds: float, spare_elder: bool) -> bool:
        if victim := self._victim(spare_elder):
            rank = self._any_rank(victim)
            self._signal(rank, signal.SIGSTOP)
            try:
                time.sleep(seconds)
            finally:
                self._signal(rank, signal.SIGCONT)
        return bool(victim)

    def _any_rank(self, worker: Actor) -> Actor:
        followers = [rank for rank in self.cluster.actors("rank") if rank["id"].startswith(worker["id"] + ".")]
        return self.generator.choice([worker, *(rank for rank in followers if rank["pid"])])

    @staticmethod
    def _signal(actor: Actor, number: signal.Signals) -> None:
        # It may have just ended with another rank.
        with contextlib.suppress(ProcessLookupError):
            os.kill(actor["pid"], number)

    def _ready(self) -> list[Actor]:
        actors = self.cluster.admin("actors")
        return [actor for actor in actors if actor["pool"] in ("prefill", "decode") and actor["state"] == "ready"]

    def _victim(self, spare_elder: bool) -> Actor | None:
        workers = self._ready()
        if sum(worker["pool"] == "decode" for worker in workers) < 2:
            workers = [worker for worker in workers if worker["pool"] != "decode"]
        workers = [worker for worker in workers if not (spare_elder and worker["id"] == ELDER)]
        return self.generator.choice(workers) if workers else None
