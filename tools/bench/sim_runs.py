"""Runs of `troupe sim`, and the trace that they replay."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from harness.cluster import BINARY


def add_trace_option(parser: argparse.ArgumentParser) -> None:
    data = os.environ.get("TROUPE_TEST_DATA")
    default = Path(data, "mooncake-traces/conversation_trace.jsonl") if data else None
    parser.add_argument("--trace", type=Path, default=default, required=not default, help="in Mooncake's format")


def simulate(trace: Path, **options: object) -> dict[str, Any]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    run = subprocess.run([BINARY, "sim", trace, "--json", *flags], stdout=subprocess.PIPE, check=False)
    if run.returncode != 0:
        raise SystemExit(run.returncode)
    report: dict[str, Any] = json.loads(run.stdout)
    return report
