"""Whether SmolLM2-135M's tool calls parse and fit their schemas, on BFCL's cases with tool_choice: required."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import bfcl

from bench.options import SMOLLM2, count, parser_for
from bench.running import started
from bench.table import Table


def main() -> int:
    parser = parser_for("bfcl", __doc__)
    parser.add_argument("folder", type=Path, help=f"holds {' and '.join(bfcl.FILES)}")
    parser.add_argument("--cases", type=count, default=200, help="how many to run")
    parser.add_argument("--max-tokens", type=count, default=160, help="of each reply")
    options = parser.parse_args()

    requests = bfcl.requests(options.folder, options.cases)
    with started(SMOLLM2, options.settings) as cluster, ThreadPoolExecutor(16) as clients:

        def ask(request: dict[str, Any]) -> Any:
            body = {**request, "model": SMOLLM2, "temperature": 0, "max_tokens": options.max_tokens}
            return cluster.http.post("/v1/chat/completions", json=body).raise_for_status().json()["choices"][0]

        choices = list(clients.map(ask, requests))

    verdicts = [
        bfcl.fits(call, request)
        for request, choice in zip(requests, choices, strict=True)
        for call in bfcl.finished_calls(choice)
    ]
    cut = sum(choice["finish_reason"] == "length" for choice in choices)
    called = sum(choice["finish_reason"] == "tool_calls" for choice in choices)
    table = Table("cases", "ended with calls", "cut at max_tokens", "finished calls", "that fit")
    met = bool(verdicts) and all(verdicts) and called + cut == len(choices)
    table.add(len(choices), called, cut, len(verdicts), sum(verdicts), target="all", met=met)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
