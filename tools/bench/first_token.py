"""Time to the first token, as a client sees it."""

import time

from harness.cluster import Cluster
from harness.completions import Reply, Stream


def timed_reply(cluster: Cluster, prompt: list[int], max_tokens: int) -> tuple[Reply, float]:
    begun = time.perf_counter()
    with Stream(cluster, prompt, max_tokens) as stream:
        stream.read(1)
        seconds = time.perf_counter() - begun
        return stream.finish(), seconds
