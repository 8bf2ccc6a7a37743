"""Recorded agent conversations, and the requests that replay them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cluster import Cluster

# Within the folder of public data.
SESSIONS_FILE = "agent-sessions/sessions.jsonl"

Messages = list[dict[str, str]]


@dataclass
class Conversation:
    name: str
    turns: list[Messages]


def read_conversations(file: Path) -> list[Conversation]:
    conversations = []
    for line in file.read_bytes().splitlines():
        record = json.loads(line)
        messages = record["messages"]
        conversations.append(Conversation(record["session"], [messages[:end] for end in range(1, len(messages), 2)]))
    return conversations


def post(cluster: Cluster, path: str, body: dict[str, Any], headers: dict[str, str] | None = None) -> Any:
    response = cluster.http.post(path, json=body, headers=headers)
    if response.status_code != 200:
        raise RuntimeError(f"{path} gave {response.status_code}: {response.text}")
    return response.json()
