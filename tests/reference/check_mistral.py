#!/usr/bin/env python3
"""Rewrite tests/fixtures/mistral/own, and check it and `export --format mistral-lora` in mistral-inference.

    pip install --no-deps mistral-inference simple-parsing docstring-parser
    check_mistral.py path/to/willfit

Run it again after make_fixtures.py, which clears that folder.
xformers needs CUDA, so PyTorch's attention stands in for it. The rest is mistral-inference's own code.
"""

import json
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from common import IGNORED, Row, mean_loss

FIXTURE = Path(__file__).resolve().parent.parent / "fixtures" / "mistral"


def write_own(model: Any, folder: Path) -> None:
    config = model.config

    def pair_neighbours(weight: torch.Tensor) -> torch.Tensor:
        return weight.view(-1, 2, config.head_dim // 2, config.hidden_size).transpose(1, 2).reshape(weight.shape)

    tensors = {
        "tok_embeddings": model.model.embed_tokens.weight,
        "norm": model.model.norm.weight,
        "output": model.lm_head.weight,
    }
    for index, layer in enumerate(model.model.layers):
        own = {
            "attention.wq": pair_neighbours(layer.self_attn.q_proj.weight),
            "attention.wk": pair_neighbours(layer.self_attn.k_proj.weight),
            "attention.wv": layer.self_attn.v_proj.weight,
            "attention.wo": layer.self_attn.o_proj.weight,
            "feed_forward.w1": layer.mlp.gate_proj.weight,
            "feed_forward.w2": layer.mlp.down_proj.weight,
            "feed_forward.w3": layer.mlp.up_proj.weight,
            "attention_norm": layer.input_layernorm.weight,
            "ffn_norm": layer.post_attention_layernorm.weight,
        }
        tensors |= {f"layers.{index}.{name}": weight for name, weight in own.items()}
    params = {
        "dim": config.hidden_size,
        "n_layers": config.num_hidden_layers,
        "head_dim": config.head_dim,
        "hidden_dim": config.intermediate_size,
        "n_heads": config.num_attention_heads,
        "n_kv_heads": config.num_key_value_heads,
        "norm_eps": config.rms_norm_eps,
        "vocab_size": config.vocab_size,
        "rope_theta": config.rope_parameters["rope_theta"],
        "sliding_window": config.sliding_window,
    }
    folder.mkdir(exist_ok=True)
    save_file(
        {f"{name}.weight": weight.half() for name, weight in tensors.items()}, folder / "consolidated.safetensors"
    )
    (folder / "params.json").write_text(json.dumps(params, indent=2) + "\n")


def load_own(folder: Path) -> Any:
    window = json.loads((folder / "params.json").read_text())["sliding_window"]

    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, _mask: Any) -> torch.Tensor:
        seen = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool).tril().triu(1 - window)
        heads_first = (x.transpose(1, 2) for x in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(*heads_first, seen).transpose(1, 2).contiguous()

    for name in ("xformers", "xformers.ops", "xformers.ops.fmha", "xformers.ops.fmha.attn_bias"):
        sys.modules[name] = MagicMock(memory_efficient_attention=attention)
    transformer = import_module("mistral_inference.transformer").Transformer
    return transformer.from_folder(folder, max_batch_size=1, device="cpu", dtype=torch.float32)


def own_loss(model: Any, rows: list[Row]) -> float:
    logits = torch.cat([model(torch.tensor(row["input_ids"]), [len(row["input_ids"])])[:-1] for row in rows])
    labels = torch.tensor([label for row in rows for label in row["labels"][1:]])
    return float(torch.nn.functional.cross_entropy(logits, labels, ignore_index=IGNORED))


@torch.no_grad()
def main(willfit: str) -> None:
    rows = [json.loads(line) for line in (FIXTURE / "rows.jsonl").read_text().splitlines()]
    twin = AutoModelForCausalLM.from_pretrained(FIXTURE / "model", dtype=torch.float32)
    write_own(twin, FIXTURE / "own")
    model = load_own(FIXTURE / "own")
    difference = abs(own_loss(model, rows) - float(mean_loss(twin, rows)))
    print(f"the base, against transformers: {difference:.1e}")
    assert difference < 1e-5

    with tempfile.TemporaryDirectory() as out:
        flags = ["--model", str(FIXTURE / "own"), "--format", "mistral-lora", "--type", "f32", "--out", out]
        subprocess.run([willfit, "export", str(FIXTURE / "adapter"), *flags], check=True)
        model.load_lora(Path(out) / "lora.safetensors")
    difference = abs(own_loss(model, rows) - json.loads((FIXTURE / "expected.json").read_text())["eval_loss"])
    print(f"with the exported adapter, against PEFT: {difference:.1e}")
    assert difference < 1e-5


if __name__ == "__main__":
    main(sys.argv[1])
