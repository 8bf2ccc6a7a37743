"""Seeded random models with the test tokenizer. Their output depends on all of their KV."""

import json
import subprocess
from pathlib import Path
from typing import Any

from harness.cluster import BINARY, ROOT

VOCABULARY = 512
TOKENIZER = ROOT / "tests/fixtures/tokenizers/chatml"

TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
# Slow enough that a stream or a long prompt can be caught in the act.
SMALL = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 8}


def random_model(folder: Path, shape: dict[str, Any], seed: int = 0, tokenizer: Path | str = TOKENIZER) -> Path:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 16384,
        "eos_token_id": 2,
        **shape,
    }
    config_file = folder.with_name(folder.name + ".json")
    config_file.write_text(json.dumps(config))
    command = ["random-checkpoint", str(config_file), str(folder), "--seed", str(seed), "--tokenizer", str(tokenizer)]
    subprocess.run([BINARY, *command], check=True, stdout=subprocess.DEVNULL)
    return folder
