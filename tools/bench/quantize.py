"""Perplexity and one stream's decode speed in bf16, int8, int4 and with int8 KV, on the CPU."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from bench.options import SMOLLM2, count
from bench.running import program
from bench.table import Table

PROGRAM = program("troupe_model_bench")
# Sections of the Python Language Reference, which every Python carries.
SECTIONS = ["objects", "execmodel", "customization"]
PRECISIONS = ["bf16", "int8", "int4", "int8 KV"]
MOST_INT8_LOSS = 0.01
LEAST_INT8_SPEEDUP = 1.5


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmark quantize", description=__doc__)
    parser.add_argument("--model", default=SMOLLM2)
    parser.add_argument("--text", type=Path, help="by default, sections of the Python Language Reference")
    parser.add_argument("--tokens", type=count, default=3000)
    parser.add_argument("--threads", type=count, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as reference:
        reference.write("\n".join(topics[section] for section in SECTIONS))
        reference.flush()
        text = arguments.text or reference.name
        report = subprocess.check_output(
            [PROGRAM, "quantize", arguments.model, text, str(arguments.tokens), str(arguments.threads)]
        )
    rows = [[float(word) for word in line.split()] for line in report.splitlines()]

    print(f"{arguments.tokens} tokens of {arguments.model} on {arguments.threads} threads.")
    table = Table("precision", "perplexity", "change", "tokens/s", "speed", "load")
    for name, (perplexity, rate, seconds) in zip(PRECISIONS, rows, strict=True):
        loss, speedup = perplexity / rows[0][0] - 1, rate / rows[0][1]
        cells = [name, f"{perplexity:.3f}", f"{loss:+.2%}", f"{rate:.0f}", f"{speedup:.2f}x", f"{seconds:.2f} s"]
        if name == "int8":
            met = loss <= MOST_INT8_LOSS and speedup >= LEAST_INT8_SPEEDUP
            table.add(*cells, target=f"within {MOST_INT8_LOSS:.0%}, and {LEAST_INT8_SPEEDUP}x", met=met)
        else:
            table.add(*cells)
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
