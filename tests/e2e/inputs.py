"""What several tests give a cluster."""

import json
import os
from pathlib import Path

import pytest
from harness import models

BLOCK_TOKENS = 32
# By their spelling in the random models' tokenizer.json.
TOKEN_IDS = json.loads((models.TOKENIZER / "tokenizer.json").read_text())["model"]["vocab"]

SAMPLING_OPTIONS = {
    "greedy": {"temperature": 0},
    "sampled": {"temperature": 1.2, "seed": 5},
    "top_k": {"top_k": 3},
    "top_p": {"top_p": 0.5},
    "min_p": {"min_p": 0.3},
    "penalties": {"presence_penalty": 1, "frequency_penalty": 0.5, "repetition_penalty": 1.3},
    "logit_bias": {"logit_bias": {"7": 6, "8": 6}},
    "top_logprobs": {"logprobs": 3},
}


def public_data(name):
    folder = Path(os.environ.get("TROUPE_TEST_DATA", "")) / name
    if "TROUPE_TEST_DATA" not in os.environ or not folder.exists():
        pytest.skip("needs TROUPE_TEST_DATA")
    return folder
