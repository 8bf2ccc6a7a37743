"""Write tests/fixtures/families/: a tiny checkpoint for each family, and its logits from transformers in float32.

`expected.json` has a prompt (`tokens`), and the `logits` that follow the token at each of `positions`.
The script fails unless leaving out any one feature of a model moves those logits far beyond the tests' tolerance.
"""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

OUTPUT = Path(__file__).resolve().parents[1] / "fixtures" / "families"
PROMPT_TOKENS = 150
POSITIONS = [0, 1, 17, 31, 32, 33, 63, 64, 77, 95, 96, 110, 127, 128, 141, 149]
TOLERANCE = 0.1
SMALLEST_EFFECT = 4 * TOLERANCE
SHAPE = {
    "vocab_size": 67,
    "hidden_size": 32,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
}
WIDE = {"hidden_size": 64, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN_ROPE = {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 4.0, "original_max_position_embeddings": 64}


def rope(parameters: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return {"rope_parameters": parameters | changes}


def plain_rope(theta: float) -> dict[str, Any]:
    return rope({"rope_type": "default", "rope_theta": theta})


@dataclass
class Case:
    family: str
    dtype: torch.dtype
    settings: dict[str, Any]
    mistakes: list[dict[str, Any]] = field(default_factory=list)  # misreadings of the config that must show


CASES = {
    "llama2": Case("llama", torch.float16, {"num_key_value_heads": 2, "rms_norm_eps": 0.25}, [{"rms_norm_eps": 1e-6}]),
    "llama3": Case(
        "llama",
        torch.bfloat16,
        WIDE | rope(LLAMA3_ROPE),
        [plain_rope(500000.0), rope(LLAMA3_ROPE, high_freq_factor=1.01)],
    ),
    "smollm2": Case(
        "llama",
        torch.bfloat16,
        {"hidden_size": 48, "num_attention_heads": 3, "tie_word_embeddings": True} | plain_rope(100000.0),
        [plain_rope(10000.0)],
    ),
    "mistral": Case("mistral", torch.float32, {"sliding_window": 20}, [{"sliding_window": n} for n in (19, 21, None)]),
    "qwen2": Case(
        "qwen2",
        torch.bfloat16,
        {"num_hidden_layers": 3, "use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1},
        [{"max_window_layers": n} for n in (0, 2)],
    ),
    "qwen3": Case("qwen3", torch.bfloat16, {"head_dim": 32, "num_attention_heads": 4, "num_key_value_heads": 2}),
    "yarn": Case(
        "qwen2",
        torch.float16,
        rope(YARN_ROPE),
        [plain_rope(1000.0), rope(YARN_ROPE, attention_factor=1.0), rope(YARN_ROPE, truncate=False)],
    ),
    "linear": Case(
        "llama",
        torch.float32,
        {"attention_bias": True, "mlp_bias": True} | rope({"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}),
        [plain_rope(10000.0)],
    ),
}


def build(case: Case, changes: dict[str, Any]) -> Any:
    """The case's model in float32. Its weights depend on their shapes alone, and are exact in the case's dtype."""
    config = AutoConfig.for_model(case.family, **(SHAPE | case.settings | changes))
    model: Any = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
        elif name.endswith("bias"):
            weight.normal_(0, 1.5 if "k_proj" in name else 0.5)
        elif "embed_tokens" in name and not config.tie_word_embeddings:
            weight.normal_(0, 0.5)
        else:
            weight.normal_(0, weight.shape[1] ** -0.5)
        weight.copy_(weight.to(case.dtype))
    return model.eval()


def logits_of(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = model(tokens[None]).logits[0, POSITIONS]
    return logits


def effects(case: Case, tokens: torch.Tensor, expected: torch.Tensor) -> dict[str, float]:
    """How far the logits move under each mistake, and when each kind of norm weight or bias is skipped."""
    wrong_models = {str(mistake): build(case, mistake) for mistake in case.mistakes}
    kinds = {".".join(name.split(".")[-2:]) for name, weight in build(case, {}).named_parameters() if weight.ndim == 1}
    for kind in sorted(kinds):
        wrong_models[kind] = build(case, {})
        for name, weight in wrong_models[kind].named_parameters():
            if name.endswith("." + kind):
                weight.fill_(0 if kind.endswith("bias") else 1)
    return {name: (logits_of(model, tokens) - expected).abs().max().item() for name, model in wrong_models.items()}


@torch.no_grad()
def write(name: str, case: Case) -> None:
    model = build(case, {})
    tokens = torch.randint(model.config.vocab_size, (PROMPT_TOKENS,))
    logits = logits_of(model, tokens)
    weakest, effect = min(effects(case, tokens, logits).items(), key=lambda item: item[1])
    print(f"{name}: the smallest effect is {effect:.2f}, from {weakest}")
    if effect < SMALLEST_EFFECT:
        raise SystemExit(f"{name} would not show that mistake")

    folder = OUTPUT / name
    shutil.rmtree(folder, ignore_errors=True)
    model.to(case.dtype).save_pretrained(folder)
    expected = {
        "version": 1,
        "tolerance": TOLERANCE,
        "tokens": tokens.tolist(),
        "positions": POSITIONS,
        "logits": [[round(logit, 3) for logit in row] for row in logits.tolist()],
    }
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def main() -> None:
    for name, case in CASES.items():
        write(name, case)


if __name__ == "__main__":
    main()
