"""Write tests/fixtures/smollm2_logprobs.json with transformers in float32.

`top_token[i]` and `top_logprob[i]` describe the likeliest token after `tokens[0..i]`.
The text is the openings below, each continued by the model, joined into one sequence.
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OUTPUT = Path(__file__).resolve().parents[1] / "fixtures" / "smollm2_logprobs.json"
TOKENS = 4000
OPENINGS = [
    "The lighthouse keeper had not seen a ship in forty days, so when the bell rang at midnight she",
    'def merge_intervals(intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:\n    """Join overlaps."""\n',
    "<|im_start|>user\nWhy does bread rise? Explain the chemistry.<|im_end|>\n<|im_start|>assistant\n",
    "#include <vector>\n\n// A ring buffer of fixed capacity.\ntemplate <class T>\nclass Ring {\n public:\n",
    "A train leaves at 09:15 and covers 372 km at 93 km/h. To find when it arrives, we first",
    "Le marché du village ouvre à l'aube, et les pêcheurs y apportent",
    '{\n  "orders": [\n    {"id": 1041, "item": "copper kettle", "price": 38.5, "shipped": false},\n',
    "In the fourteenth century, trade along the Baltic coast was shaped by",
    "-- Customers who ordered in March but not in April\nSELECT c.name, COUNT(*) AS orders\nFROM",
    "Lentil soup for four\n\nIngredients:\n- 250 g red lentils\n-",
    "<|im_start|>user\nWrite a polite email asking to move Friday's meeting 🙂<|im_end|>\n<|im_start|>assistant\n",
    "async function fetchWithRetry(url, attempts = 3) {\n  for (let i = 0;",
    "Theorem. There are infinitely many primes.\n\nProof. Suppose that",
    "# Installing the weather station\n\n| Part | Count |\n|---|---|\n| Mast | 1 |\n",
    "The Chinese greeting 你好 and the Russian word привет both mean",
    "Returning to the lighthouse keeper from the start of this document: after the bell, she",
]


def varied_tokens(model: Any) -> list[int]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    batch = tokenizer(OPENINGS, return_tensors="pt", padding=True)
    width = batch["input_ids"].shape[1]
    each = TOKENS // len(OPENINGS)
    torch.manual_seed(0)
    rows = model.generate(**batch, do_sample=True, temperature=0.9, top_k=40, min_new_tokens=each, max_new_tokens=each)
    starts = width - batch["attention_mask"].sum(dim=1)
    return [token for row, start in zip(rows, starts, strict=True) for token in row[start : start + each].tolist()]


@torch.inference_mode()
def main() -> None:
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokens = varied_tokens(model)
    hidden = model.model(torch.tensor([tokens])).last_hidden_state[0]
    tops = [model.lm_head(rows).log_softmax(dim=-1).max(dim=-1) for rows in hidden.split(500)]
    fixture = {
        "version": 1,
        "model": MODEL,
        "tokens": tokens,
        "top_token": [token for top in tops for token in top.indices.tolist()],
        "top_logprob": [round(logprob, 4) for top in tops for logprob in top.values.tolist()],
    }
    OUTPUT.write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
