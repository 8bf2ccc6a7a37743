"""Times rendering and tokenising an agent's history of 100,000 tokens, cold and for the next turn."""

import argparse
import subprocess
import sys

from harness.cluster import ROOT

from bench.options import SMOLLM2
from bench.running import program


def main() -> None:
    parser = argparse.ArgumentParser("tools/benchmark prompts", description=__doc__)
    parser.add_argument("--model", default=SMOLLM2, help="only its text files are read")
    parser.add_argument("--chat-template", help="a file to use in place of the model's own")
    options = parser.parse_args()
    template = [options.chat_template] if options.chat_template else []
    sys.exit(subprocess.call([program("troupe_prompt_bench"), ROOT / "actors", options.model, *template]))


if __name__ == "__main__":
    main()
