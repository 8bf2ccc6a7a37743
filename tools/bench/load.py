"""A load generator cheap enough to share cores with the cluster: one thread, and no parsing while the clock runs."""

import json
import selectors
import socket
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from harness.cluster import Cluster
from harness.completions import Reply, body_of

SILENCE_SECONDS = 120


@dataclass
class Call:
    """One streamed completion. Its times are seconds from the start of the run."""

    prompt: list[int]
    max_tokens: int
    due: float = 0
    first_token: float | None = None
    end: float = 0
    received: bytearray = field(default_factory=bytearray)

    def reply(self) -> Reply:
        """Raises unless the stream is whole."""
        reply = Reply()
        for line in self.received.split(b"\n"):
            if line.startswith(b"data: {"):
                reply.add(json.loads(line.removeprefix(b"data: ")))
        if reply.usage.get("completion_tokens") != self.max_tokens:
            raise RuntimeError(f"a request failed: {bytes(self.received[-500:])!r}")
        return reply


def _request(cluster: Cluster, call: Call, fields: dict[str, Any]) -> bytes:
    streamed = {"stream": True, "stream_options": {"include_usage": True}, "logprobs": None}
    body = json.dumps(body_of(cluster, call.prompt, call.max_tokens, **streamed, **fields))
    head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def run(cluster: Cluster, calls: list[Call], **fields: Any) -> list[Reply]:
    """Sends each call when it is due, however many are still open, and fills in its times."""
    host, port = cluster.settings["listen"].rsplit(":", 1)
    unsent = deque((call, _request(cluster, call, fields)) for call in sorted(calls, key=lambda call: call.due))
    with selectors.DefaultSelector() as selector:
        start = time.perf_counter()
        while unsent or selector.get_map():
            while unsent and unsent[0][0].due <= time.perf_counter() - start:
                call, request = unsent.popleft()
                connection = socket.create_connection((host, int(port)))
                connection.sendall(request)
                selector.register(connection, selectors.EVENT_READ, (connection, call))
            ready = selector.select(start + unsent[0][0].due - time.perf_counter() if unsent else SILENCE_SECONDS)
            if not ready and not unsent:
                raise TimeoutError(f"the cluster sent nothing for {SILENCE_SECONDS} s")
            for key, _ in ready:
                connection, call = key.data
                if not _receive(connection, call, time.perf_counter() - start):
                    selector.unregister(connection)
                    connection.close()
    return [call.reply() for call in calls]


def _receive(connection: socket.socket, call: Call, now: float) -> bool:
    data = connection.recv(1 << 16)
    if data:
        call.received += data
        call.end = now
        if call.first_token is None and b"data: {" in call.received:
            call.first_token = now
    return bool(data)
