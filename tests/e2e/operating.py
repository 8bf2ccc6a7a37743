"""What the tests of a running cluster have in common: traffic that outlasts whatever is done to the cluster."""

import itertools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

from harness.cluster import wait_for
from harness.completions import Stream, complete, random_prompt

ALWAYS = {"disaggregate": "always"}
STREAM_PROMPT = random_prompt(100, 77)
_stream_references = {}


def workers(replicas=1, **settings):
    return {"replicas": replicas, "threads": 1, "kv_cache": "128MiB", **settings}


def actor(cluster, actor_id):
    return next(row for row in cluster.admin("actors") if row["id"] == actor_id)


def states(cluster, pool):
    return {row["id"]: row["state"] for row in cluster.actors(pool)}


def pids(cluster):
    return {row["id"]: row["pid"] for row in cluster.admin("actors")}


def trace(cluster, reply):
    return cluster.admin("trace", reply.request_id)


def apply(cluster, **settings):
    cluster.write(**settings)
    return cluster.admin("apply", cluster.file)


def wait_for_log(cluster, text):
    wait_for(lambda: text in cluster.log_file.read_text(), f"'{text}' in the log")


def wait_for_restart(cluster, actor_id, old_pid):
    def restarted():
        row = actor(cluster, actor_id)
        return row["state"] == "ready" and row["pid"] != old_pid

    wait_for(restarted, f"{actor_id} to be started again")


def assert_refused(result, exit_code, *words):
    assert (result.returncode, result.stdout) == (exit_code, ""), result.stderr
    for word in words:
        assert word in result.stderr


class EndlessStream(Stream):
    """With the small model, it is still live at the end of any test. It is returned once it has begun."""

    def __init__(self, cluster):
        super().__init__(cluster, STREAM_PROMPT, 16000)
        self.cluster = cluster
        self.read(1)

    def trace(self):
        return trace(self.cluster, self.reply)

    def catch_up(self):
        """Reads past all that has been generated so far. A live trace's count is up to 32 tokens behind."""
        self.read(self.trace()["completion_tokens"] + 64)

    def assert_is_reference(self, reference):
        """Hangs up, and compares what was read."""
        self.response.close()
        model, size = self.cluster.settings["model"], len(self.reply.logprobs)
        if model not in _stream_references or len(_stream_references[model].logprobs) <= size:
            _stream_references[model] = reference(model, STREAM_PROMPT, size + 256)
        assert self.reply.logprobs == _stream_references[model].logprobs[:size]
        assert _stream_references[model].text.startswith(self.reply.text)


class Load:
    """Clients that send one uncached request after another. Leaving the `with` block raises if any went wrong."""

    CLIENTS = 2
    MOST_REQUESTS = 50_000

    def __init__(self, cluster, reference, prompt_tokens=200):
        self.cluster = cluster
        self.prompt = random_prompt(prompt_tokens, 78)
        self.expected = reference(cluster.settings["model"], self.prompt, 16)
        self.round = 0
        self.replies = {}
        self.stopping = threading.Event()

    def _send(self):
        for _ in itertools.takewhile(lambda _: not self.stopping.is_set(), range(self.MOST_REQUESTS)):
            sent_in = self.round
            # HTTP lets a server close an idle connection just as the client reuses it.
            reply = complete(self.cluster, self.prompt, 16, {"connection": "close"}, cache_salt=uuid.uuid4().hex)
            assert reply == self.expected
            self.replies[sent_in] = reply

    def next_reply(self):
        """One whose request was sent after this call."""
        self.round += 1
        wait_for(lambda: self.round in self.replies or any(client.done() for client in self.clients), "a reply")
        for client in self.clients:
            if client.done():
                client.result()
        return self.replies[self.round]

    def __enter__(self):
        self.threads = ThreadPoolExecutor(self.CLIENTS)
        self.clients = [self.threads.submit(self._send) for _ in range(self.CLIENTS)]
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None:
                self.next_reply()
        finally:
            self.stopping.set()
        self.threads.shutdown(wait=failure is None)
        if failure is None:
            for client in self.clients:
                client.result()
