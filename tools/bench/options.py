"""What the benchmarks' command lines share."""

import argparse
import copy
import json
from typing import Any

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The first start may have to download the model.
DOWNLOAD_SECONDS = 900

Settings = dict[str, Any]


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"tools/benchmark {name}", description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--settings",
        type=json_object,
        default={},
        metavar="JSON",
        help='keys to merge into cluster.yaml, such as \'{"pools": {"decode": {"kv_cache": "8MiB"}}}\'',
    )
    return parser


def json_object(text: str) -> Settings:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(text)
    return value


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def merged(base: Settings, extra: Settings) -> Settings:
    result = copy.deepcopy(base)
    for key, value in extra.items():
        nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if nested else value
    return result
