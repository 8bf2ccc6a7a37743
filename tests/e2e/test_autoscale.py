import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from conftest import WORKER
from harness.cluster import wait_for
from harness.completions import complete, random_prompt


@contextmanager
def traffic(cluster, clients, prompt_tokens, reply_tokens):
    """Yields the replies so far. A failed request fails the test."""
    stop, replies = threading.Event(), []

    def client():
        while not stop.is_set():
            replies.append(
                complete(cluster, random_prompt(prompt_tokens, 1), reply_tokens, cache_salt=uuid.uuid4().hex)
            )

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        try:
            yield replies
        finally:
            stop.set()
        for one in running:
            one.result()


def split(cluster):
    pools = {pool["name"]: pool["ready"] for pool in cluster.admin("status")["pools"]}
    return pools["prefill"], pools["decode"]


def worker_pids(cluster):
    return {actor["pid"] for pool in ("prefill", "decode") for actor in cluster.actors(pool)}


def test_workers_follow_the_traffic_from_long_inputs_to_long_outputs(start, reference, small_model):
    # Short steps, so that some end in every interval even under a sanitizer.
    worker = WORKER | {"max_batch": 4, "chunk_tokens": 32}
    cluster = start(
        small_model,
        pools={"prefill": worker, "decode": worker | {"replicas": 2}},
        routing={"disaggregate": "always"},
        autoscale={"interval": "300ms", "first_token": "1m", "per_token": "1m"},
    )
    before = worker_pids(cluster)
    assert "Autoscaling has not acted yet" in cluster.run("status").stdout

    with traffic(cluster, 4, 1500, 1):
        wait_for(lambda: split(cluster) == (2, 1), "a worker to move to prefill")
    assert cluster.admin("status")["autoscale"]["action"] == "moved 1 worker from decode to prefill"
    with traffic(cluster, 6, 8, 200) as replies:
        wait_for(lambda: split(cluster) == (1, 2), "it to move back")
    assert all(reply == reference(small_model, random_prompt(8, 1), 200) for reply in replies)
    assert "Autoscaling moved 1 worker from prefill to decode" in cluster.run("status").stdout
    assert cluster.admin("status")["autoscale"]["steps"] == 2
    assert worker_pids(cluster) == before


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a second worker needs a core")
def test_apply_turns_it_on_and_a_pool_grows_under_load_and_shrinks_after(start, small_model):
    cluster = start(small_model, pools={"decode": WORKER | {"max_batch": 2}}, routing={"disaggregate": "never"})
    assert cluster.admin("status")["autoscale"] is None
    cluster.write(autoscale={"interval": "200ms", "max_workers": 2, "first_token": "1m", "per_token": "1m"})
    assert "autoscale.max_workers: (none) -> 2" in cluster.admin("apply", cluster.file)["changes"]
    with traffic(cluster, 4, 8, 200):
        wait_for(lambda: split(cluster) == (0, 2), "a second worker")
    wait_for(lambda: len(worker_pids(cluster)) == 1, "it to go")
    assert cluster.admin("status")["autoscale"]["action"] == "removed 1 decode worker"
