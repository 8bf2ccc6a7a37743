"""SmolLM2-135M's speed when it writes JSON under a schema, against its speed with no constraint."""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness.cluster import Cluster
from harness.completions import complete

from bench.options import SMOLLM2, count, parser_for
from bench.running import started
from bench.table import Table

PROMPT = "<|im_start|>user\nList a circus's performers as JSON.<|im_end|>\n<|im_start|>assistant\n"
PROPERTIES = {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "act": {"enum": ["clown", "acrobat", "juggler"]},
    "story": {"type": "string"},
}
# So long that no reply finishes it.
SCHEMA = {
    "type": "array",
    "minItems": 1000,
    "items": {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES), "additionalProperties": False},
}
CONSTRAINED = {"response_format": {"type": "json_schema", "json_schema": {"name": "circus", "schema": SCHEMA}}}
TOKENS = 64
TARGET = 0.9


def speed(cluster: Cluster, streams: int, turn: int, fields: dict[str, Any]) -> float:
    seeds = range(turn * streams, (turn + 1) * streams)
    begun = time.perf_counter()
    with ThreadPoolExecutor(streams) as clients:
        list(clients.map(lambda seed: complete(cluster, PROMPT, TOKENS, seed=seed, logprobs=None, **fields), seeds))
    return streams * TOKENS / (time.perf_counter() - begun)


def main() -> int:
    parser = parser_for("constrained", __doc__)
    parser.add_argument("--rounds", type=count, default=3, help="medians are reported")
    options = parser.parse_args()

    table = Table("streams", "plain, tokens/s", "constrained, tokens/s", "ratio")
    with started(SMOLLM2, options.settings) as cluster:
        speed(cluster, 1, options.rounds, CONSTRAINED)
        for streams in (1, 8):
            rounds = [
                [speed(cluster, streams, turn, fields) for fields in ({}, CONSTRAINED)]
                for turn in range(options.rounds)
            ]
            plain, constrained = map(statistics.median, zip(*rounds, strict=True))
            ratio = constrained / plain
            table.add(
                streams,
                f"{plain:.0f}",
                f"{constrained:.0f}",
                f"{ratio:.2f}",
                target=f">= {TARGET}",
                met=ratio >= TARGET,
            )
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
