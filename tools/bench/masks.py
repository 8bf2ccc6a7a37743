"""What a token's mask costs, with the mask cache empty of a grammar and then warm, and what the grammar costs."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from bench.running import program
from bench.table import Table

TARGET_MICROSECONDS = 100


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmark masks", description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a folder with a model's tokenizer, such as Kimi's")
    options = parser.parse_args()

    command = [program("troupe_mask_bench"), options.tokenizer]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{result['tokens']} tokens")
    table = Table("reply", "request", "checking and compiling", "slowest mask", "median mask")
    for row in result["rows"]:
        times = (f"{row[name]:.0f} µs" for name in ("compile", "worst", "median"))
        target = f"< {TARGET_MICROSECONDS} µs" if row["request"] == "second" else ""
        table.add(
            row["name"], row["request"], *times, target=target, met=not target or row["median"] < TARGET_MICROSECONDS
        )
    return table.show()


if __name__ == "__main__":
    sys.exit(main())
