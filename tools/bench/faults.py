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

# Never killed or moved, so that one worker lives long enough to show a leak.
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
                self._deck += [self.short_freeze, self.short_freeze, self.long_freeze, self.controller_kill]
                self.generator.shuffle(self._deck)
            fault = self._deck.pop()
            if fault():
                self.done[fault.__name__.replace("_", " ")] += 1
                return

    def kill(self) -> bool:
        if victim := self._victim(spare_elder=True):
            os.kill(victim["pid"], signal.SIGKILL)
        return bool(victim)

    def short_freeze(self) -> bool:
        return self._freeze(SHORT_FREEZE_SECONDS)

    def long_freeze(self) -> bool:
        return self._freeze(LONG_FREEZE_SECONDS)

    def resize(self) -> bool:
        pool, sizes = self.generator.choice([("decode", {2, 3, 4}), ("prefill", {0, 1, 2})])
        self.cluster.admin("scale", pool, self.generator.choice(sorted(sizes - {len(self.cluster.actors(pool))})))
        return True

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

    def _freeze(self, seconds: float) -> bool:
        if victim := self._victim(spare_elder=False):
            os.kill(victim["pid"], signal.SIGSTOP)
            try:
                time.sleep(seconds)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(victim["pid"], signal.SIGCONT)
        return bool(victim)

    def _ready(self) -> list[Actor]:
        actors = self.cluster.admin("actors")
        return [actor for actor in actors if actor["pool"] in ("prefill", "decode") and actor["state"] == "ready"]

    def _victim(self, spare_elder: bool) -> Actor | None:
        workers = self._ready()
        if sum(worker["pool"] == "decode" for worker in workers) < 2:
            workers = [worker for worker in workers if worker["pool"] != "decode"]
        workers = [worker for worker in workers if not (spare_elder and worker["id"] == ELDER)]
        return self.generator.choice(workers) if workers else None
