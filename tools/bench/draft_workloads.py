"""Requests for the benchmark of speculative decoding, by workload."""

import bisect
import colorsys
import fnmatch
import heapq
import inspect
import json
import posixpath
import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

from bench.conversations import SESSIONS_FILE, read_conversations

Request = dict[str, Any]

# Python's own library, so that the text was not chosen for the drafter.
EDITS: list[tuple[Any, str]] = [
    (bisect, "bisect_left"),
    (colorsys, "rgb_to_hsv"),
    (fnmatch, "filter"),
    (heapq, "_siftdown"),
    (posixpath, "split"),
    (shlex, "quote"),
]
WRITE_FILE = {
    "name": "write_file",
    "description": "Saves a file.",
    "parameters": {
        "type": "object",
        "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
        "required": ["path", "content"],
    },
}


def ask(text: str) -> Request:
    return {"messages": [{"role": "user", "content": text}]}


def source_of(module: Any, name: str) -> str:
    """Some of these are replaced by C functions on import, so they are cut from the module's text."""
    lines = inspect.getsource(module).splitlines()
    first = next(number for number, line in enumerate(lines) if line.startswith(f"def {name}("))
    end = next(number for number in range(first + 1, len(lines)) if lines[number][:1].strip())
    return "\n".join(lines[first:end]).strip()


def code_edits() -> list[Request]:
    return [
        ask(f"```python\n{source_of(module, name)}\n```\nRename this function to `new_{name}`. Reply with all of it.")
        for module, name in EDITS
    ]


def tool_calls() -> list[Request]:
    """Each history has the call that the model is asked to make again, for another path."""
    requests = []
    for module, name in EDITS:
        arguments = json.dumps({"path": f"src/{name}.py", "content": source_of(module, name)})
        call = {"id": "call_1", "type": "function", "function": {"name": "write_file", "arguments": arguments}}
        messages = [
            {"role": "user", "content": f"Save the function {name}."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Error: src/ is read-only."},
            {"role": "user", "content": f"Then save the same content as lib/{name}.py."},
        ]
        tools = [{"type": "function", "function": WRITE_FILE}]
        requests.append({"messages": messages, "tools": tools, "tool_choice": "required", "parallel_tool_calls": False})
    return requests


def agent_sessions(data: Path, turns: int) -> list[Request]:
    conversations = read_conversations(data / SESSIONS_FILE)
    return [{"messages": messages} for conversation in conversations for messages in conversation.turns[:turns]]


def spec_bench(data: Path, questions: int) -> dict[str, list[Request]]:
    """Spec-Bench's six categories; its first, MT-Bench, is made of eight small ones."""
    by_category = defaultdict(list)
    for line in (data / "spec-bench/question.jsonl").read_bytes().splitlines():
        question = json.loads(line)
        by_category["mt_bench" if question["question_id"] <= 160 else question["category"]].append(question["turns"][0])
    return {
        category: [ask(text) for text in texts[:: max(1, len(texts) // questions)][:questions]]
        for category, texts in by_category.items()
    }
