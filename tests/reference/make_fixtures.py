#!/usr/bin/env python3
"""Rewrite tests/fixtures/ from PyTorch, transformers, PEFT and bitsandbytes.

Each training case is a tiny random model, an adapter, nine rows, and what three AdamW steps make of them:

    model/, adapter/        as transformers and PEFT save them; full training has no adapter
    rows.jsonl              pre-tokenised, with masked prompts
    expected.json           the settings, each step's loss and gradient norm, and the untrained loss and greedy ids
    expected.safetensors    the trained tensors, named as in the file that training saves

long/ is the loss of one 32,768-token row, and nf4.safetensors an NF4 round trip.
"""

import json
import random
import shutil
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import bitsandbytes.functional as bnb
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from common import IGNORED, Row, mean_loss

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
VERSIONS = {name: version(name) for name in ("torch", "transformers", "peft")}

STEPS, BATCH, LONGEST_ROW = 3, 3, 70
SETTINGS = {"steps": STEPS, "batch": BATCH, "lr": 2e-3, "weight_decay": 0.5, "clip": 0.25}
VOCABULARY, END_ID = 131, 2
CONFIG: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 36,
    "intermediate_size": 70,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4096,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": END_ID,
}


@dataclass(frozen=True)
class Case:
    model_type: str
    config: dict[str, Any] = field(default_factory=dict)
    targets: str | list[str] | None = "all-linear"  # None trains every weight
    dtype: torch.dtype = torch.bfloat16
    shard_size: str = "1GB"
    old_spelling: bool = False


def llama3_rope(original_length: int) -> dict[str, Any]:
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": original_length}
    return {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, **bands}}


TIED = {"tie_word_embeddings": True}
WINDOWED = {"sliding_window": 16, "query_pre_attn_scalar": 24}
CASES = {
    "llama": Case("llama", {"tie_word_embeddings": False}, shard_size="50KB"),
    "llama3": Case("llama", {**TIED, **llama3_rope(64)}, ["q_proj", "v_proj", "down_proj"], old_spelling=True),
    "mistral": Case("mistral", {"sliding_window": 24}, dtype=torch.float16),
    "qwen2": Case("qwen2"),
    "qwen3": Case("qwen3", {"head_dim": 24}),
    "gemma": Case("gemma", {"num_key_value_heads": 1, "head_dim": 24}),
    "gemma2": Case("gemma2", {**WINDOWED, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0}),
    "gemma3": Case(
        "gemma3_text", {**WINDOWED, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
    ),
    "full": Case("llama", TIED, targets=None),
}


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def random_model(case: Case) -> Any:
    """The library's own initial weights leave attention uniform and norms and biases neutral, which hides mistakes."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(case.model_type, **{**CONFIG, **case.config}))
    with torch.no_grad():
        for weight in model.parameters():
            noise = torch.randn(weight.shape)
            weight.copy_(weight + noise / 4 if weight.ndim == 1 else noise * (1.75 / weight.shape[1]) ** 0.5)
    return model


def save_model(model: Any, case: Case, folder: Path) -> None:
    model.to(case.dtype).save_pretrained(folder, max_shard_size=case.shard_size)
    (folder / "generation_config.json").unlink()
    if case.old_spelling:
        config = json.loads((folder / "config.json").read_text())
        rope = config.pop("rope_parameters")
        old = {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope, "torch_dtype": config.pop("dtype")}
        write_json(folder / "config.json", config | old)


def load_model(folder: Path, attention: str = "eager") -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation=attention)


def save_adapter(base: Any, targets: str | list[str], folder: Path) -> None:
    model = get_peft_model(base, LoraConfig(r=5, lora_alpha=8, target_modules=targets, task_type="CAUSAL_LM"))
    for name, weight in model.named_parameters():
        if ".lora_B." in name:  # at zero, A would get no gradient
            torch.nn.init.normal_(weight, std=0.06)
    model.save_pretrained(str(folder))
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    portable = {"base_model_name_or_path": None, "target_modules": sorted(config["target_modules"])}
    write_json(folder / "adapter_config.json", config | portable)


def random_ids(count: int) -> list[int]:
    return random.choices(range(VOCABULARY), k=count)


def random_rows() -> list[Row]:
    rows = []
    for length in [LONGEST_ROW, 3, *random.sample(range(4, LONGEST_ROW), STEPS * BATCH - 2)]:
        ids, masked = random_ids(length), random.randint(1, (length + 1) // 2)
        rows.append({"input_ids": ids, "labels": [IGNORED] * masked + ids[masked:]})
    return random.sample(rows, len(rows))


@torch.no_grad()
def greedy(model: Any) -> dict[str, list[int]]:
    """A prompt longer than any window, whose continuation varies, does not end and hangs on no near tie."""
    for _ in range(200):
        prompt = random_ids(29)
        ids: list[int] = []
        margins = []
        for _ in range(12):
            best = model(input_ids=torch.tensor([prompt + ids])).logits[0, -1].topk(2)
            ids.append(int(best.indices[0]))
            margins.append(float(best.values[0] - best.values[1]))
        if len(set(ids)) >= 4 and END_ID not in ids and min(margins) > 0.01:
            return {"prompt": prompt, "ids": ids}
    raise RuntimeError("this model gives no telling continuation")


def train(model: Any, rows: list[Row]) -> list[dict[str, float]]:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=SETTINGS["lr"], weight_decay=SETTINGS["weight_decay"])
    steps = []
    for first in range(0, len(rows), BATCH):
        optimizer.zero_grad()
        loss = mean_loss(model, rows[first : first + BATCH])
        loss.backward()
        grad_norm = float(torch.nn.utils.clip_grad_norm_(weights, SETTINGS["clip"]))
        assert grad_norm > SETTINGS["clip"], "clipping should take effect"
        optimizer.step()
        steps.append({"loss": loss.item(), "grad_norm": grad_norm})
    return steps


def write_case(case: Case, folder: Path) -> None:
    save_model(random_model(case), case, folder / "model")
    model = load_model(folder / "model")
    if case.targets is not None:
        save_adapter(load_model(folder / "model"), case.targets, folder / "adapter")
        model = PeftModel.from_pretrained(model, folder / "adapter", is_trainable=True)
    rows = random_rows()
    (folder / "rows.jsonl").write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))

    untrained = {"eval_loss": mean_loss(model, rows).item(), "greedy": greedy(model)}
    expected = {"versions": VERSIONS, "settings": SETTINGS, "steps": train(model, rows), **untrained}
    write_json(folder / "expected.json", expected)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        [tensors] = Path(saved).glob("*.safetensors")
        shutil.copyfile(tensors, folder / "expected.safetensors")


@torch.no_grad()
def write_long(folder: Path) -> None:
    tokens = 32_768
    sizes = {"vocab_size": 13, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "max_position_embeddings": 131_072}
    case = Case("llama", {**sizes, **heads, **llama3_rope(8192)})
    model = random_model(case)
    attention = model.model.layers[0].self_attn
    attention.q_proj.weight *= 3  # a few keys stand out even among thousands
    attention.o_proj.weight *= 3  # and what they hold decides the logits
    save_model(model, case, folder / "model")

    model = load_model(folder / "model", "sdpa")
    positions = torch.arange(tokens)[None]
    ids = positions * positions % 8191 % 13

    def loss(position_ids: torch.Tensor) -> float:
        # Without a mask, transformers would take positions that start over for packed rows.
        return float(model(ids, torch.ones_like(ids), position_ids=position_ids, labels=ids).loss)

    right, wrapped = loss(positions), loss(positions % (tokens // 2))
    assert abs(wrapped / right - 1) > 2e-4, "late positions should matter far more than rounding"
    row = {"tokens": tokens, "formula": "input_ids[i] = labels[i] = i * i % 8191 % 13"}
    losses = {"loss": right, "loss_if_positions_wrapped_halfway": wrapped}
    write_json(folder / "expected.json", {"versions": VERSIONS, **row, **losses})


def write_nf4(path: Path) -> None:
    values = torch.randn(8, 256) * torch.logspace(-3, 1, 8)[:, None]
    values[0, 64:128] = 0
    values[1, 200] = 5  # an outlier flattens the rest of its block
    codes, state = bnb.quantize_4bit(values, blocksize=64, quant_type="nf4")
    tensors = {"input": values, "output": bnb.dequantize_4bit(codes, state).contiguous()}
    save_file(tensors, path, metadata={"bitsandbytes": version("bitsandbytes")})


def fresh(name: str) -> Path:
    """Clears a fixture's place and seeds it by name, so that adding one changes no other."""
    random.seed(name)
    torch.manual_seed(random.getrandbits(32))
    path = FIXTURES / name
    if path.is_dir():
        shutil.rmtree(path)
    return path


def main() -> None:
    torch.set_num_threads(1)
    for name, case in CASES.items():
        write_case(case, fresh(name))
    write_long(fresh("long"))
    write_nf4(fresh("nf4.safetensors"))


if __name__ == "__main__":
    main()
