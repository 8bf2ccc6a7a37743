"""The least work that a dense model's steps take, and the most that this machine does in a second."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench.running import program

# With their scales.
BYTES_PER_WEIGHT = {"bf16": 2.0, "int8": 1 + 4 / 128, "int4": 0.5 + 2 / 32}


def model_folder(model: str) -> Path:
    """A hub model must have been downloaded already."""
    if Path(model).is_dir():
        return Path(model)
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.get("HF_HOME") or user_cache / "huggingface")
    repository = Path(os.environ.get("HF_HUB_CACHE") or home / "hub") / f"models--{model.replace('/', '--')}"
    return repository / "snapshots" / (repository / "refs/main").read_text().strip()


@dataclass
class Shape:
    layers: int
    hidden: int
    mlp: int
    query_width: int
    key_width: int
    vocabulary: int

    @classmethod
    def of(cls, model: str) -> Self:
        config = json.loads((model_folder(model) / "config.json").read_bytes())
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        head_dim = config.get("head_dim") or hidden // heads
        return cls(
            layers=config["num_hidden_layers"],
            hidden=hidden,
            mlp=config["intermediate_size"],
            query_width=heads * head_dim,
            key_width=config.get("num_key_value_heads", heads) * head_dim,
            vocabulary=config["vocab_size"],
        )

    @property
    def qkv_weights(self) -> int:
        return self.hidden * (self.query_width + 2 * self.key_width)

    @property
    def layer_weights(self) -> int:
        return self.qkv_weights + self.hidden * (self.query_width + 3 * self.mlp)

    def prefill_flops(self, tokens: int) -> float:
        """Attention is causal, and past the last layer's keys and values only the last token is computed."""
        whole_layer = self.layer_weights * tokens + self.query_width * tokens * (tokens + 1)
        last_layer = self.qkv_weights * (tokens - 1) + self.layer_weights + 2 * self.query_width * tokens
        return 2 * ((self.layers - 1) * whole_layer + last_layer + self.vocabulary * self.hidden)

    def decode_bytes(self, streams: int, context: int, steps: int, precision: str = "bf16") -> float:
        """Each step reads the weights once, and every stream's KV. The head never has fewer than 8 bits."""
        weights = self.layers * self.layer_weights * BYTES_PER_WEIGHT[precision]
        head = self.vocabulary * self.hidden * max(BYTES_PER_WEIGHT[precision], BYTES_PER_WEIGHT["int8"])
        kv = 2 * 2 * self.layers * self.key_width * (context + (steps - 1) / 2)
        return steps * (weights + head + streams * kv)


@dataclass
class Ceilings:
    flops: float
    reads: float

    @classmethod
    def measure(cls, threads: int) -> Self:
        command = [str(program("troupe_ceilings")), "--threads", str(threads)]
        ceilings = json.loads(subprocess.check_output(command))
        return cls(ceilings["bf16_flops_per_second"], ceilings["read_bytes_per_second"])

    def best(self, other: Self) -> Self:
        return type(self)(max(self.flops, other.flops), max(self.reads, other.reads))


def describe(ceilings: list[Ceilings], threads: int) -> str:
    flops, reads = sorted(each.flops / 1e9 for each in ceilings), sorted(each.reads / 1e9 for each in ceilings)
    return (
        f"Ceilings on {threads} threads: {flops[0]:.0f} to {flops[-1]:.0f} GFLOP/s in bf16, "
        f"reads of {reads[0]:.0f} to {reads[-1]:.0f} GB/s"
    )
