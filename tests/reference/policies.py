#!/usr/bin/env python3
"""Rewrite tests/fixtures/policies/ from transformers' PI0, PI05 and, for pi0-FAST, PaliGemma.

Each case is a tiny random policy, one batch, and what transformers makes of them:

    model/                  as transformers saves it
    rows.safetensors        the images that the policy sees, and each row's state, actions and noise
    factors.safetensors     LoRA's A and B for every projection of the backbone and the expert
    expected.json           each row's ids and time; for each variant, the loss and what is sampled for each row
    <variant>.safetensors   the gradients, under the names of openpi's PyTorch model and of PEFT

The variants are `full` (no adapter), `lora` (all the factors) and `expert` (only the expert's).
"""

import copy
import json
import os
import random
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, PaliGemmaForConditionalGeneration, PI0ForConditionalGeneration
from transformers import PI05ForConditionalGeneration as PI05

Tensors = dict[str, torch.Tensor]

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures" / "policies"
MODEL_TYPES = {"pi0": "pi0", "pi05": "pi05", "fast": "paligemma"}
CLASSES = {"pi0": PI0ForConditionalGeneration, "pi05": PI05, "paligemma": PaliGemmaForConditionalGeneration}

# No two sizes are equal, but for the heads', since each of those costs the GPU three pipelines.
VOCABULARY, END_ID, HORIZON, ACTION_DIM, STATE_DIM = 131, 1, 5, 7, 6
GEMMA = {"model_type": "gemma", "num_hidden_layers": 3, "num_key_value_heads": 1, "head_dim": 16}
BACKBONE = {**GEMMA, "hidden_size": 28, "intermediate_size": 46, "num_attention_heads": 4, "vocab_size": VOCABULARY}
EXPERT = {**GEMMA, "hidden_size": 20, "intermediate_size": 30, "num_attention_heads": 3}
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 38,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 12,
    "patch_size": 3,
}
RANK, ALPHA = 3, 5
# Each row's text tokens, those of them in pi0-FAST's prompt, and the one of three cameras that is masked.
ROWS = [(13, 4, 1), (3, 2, 2), (19, 11, 0), (8, 5, 1)]
CAMERAS, GREEDY_TOKENS = 3, 8

PALIGEMMA, GEMMA_EXPERT = "paligemma_with_expert.paligemma", "paligemma_with_expert.gemma_expert"
RENAMES = [
    (r"^model\.(vlm\.)?language_model\.embed_tokens", f"{PALIGEMMA}.lm_head"),
    (r"^model\.(vlm\.)?vision_tower\.", f"{PALIGEMMA}.model.vision_tower.vision_model."),
    (r"^model\.dit\.", f"{GEMMA_EXPERT}.model."),
    (r"^model\.(vlm\.)?", f"{PALIGEMMA}.model."),
    (r"^embed_action_time\.", ""),
]


@dataclass
class Batch:
    # `ids`, `prompt_tokens`, `masked_camera` and `time`.
    rows: list[dict[str, Any]]
    # `images` (only those that are not masked), `state`, `actions` and `noise`.
    tensors: Tensors

    @staticmethod
    def read(folder: Path) -> "Batch":
        rows = json.loads((folder / "expected.json").read_text())["rows"]
        return Batch(rows, load_file(folder / "rows.safetensors"))


def is_fast(model: Any) -> bool:
    return bool(model.config.model_type == "paligemma")


def openpi_name(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


@torch.no_grad()
def random_policy(model_type: str, tower: dict[str, Any]) -> Any:
    """The library's own initial weights leave norms, biases and adaptive layers neutral, which hides mistakes."""
    width = BACKBONE["hidden_size"]
    vision = {**tower, "model_type": "siglip_vision_model", "vision_use_head": False, "projection_dim": width}
    sizes: dict[str, Any] = {"text_config": {**BACKBONE}, "vision_config": vision, "image_token_index": VOCABULARY}
    sizes |= {"projection_dim": width, "hidden_size": width, "vocab_size": VOCABULARY}
    if model_type != "paligemma":
        sizes = {"vlm_config": {"model_type": "paligemma", **sizes}, "dit_config": {**EXPERT}}
        sizes |= {"chunk_size": HORIZON, "max_action_dim": ACTION_DIM}
        sizes |= {"max_state_dim": STATE_DIM} if model_type == "pi0" else {}
    model = CLASSES[model_type](AutoConfig.for_model(model_type, **sizes))
    for weight in model.parameters():
        noise = torch.randn(weight.shape)
        weight.copy_(weight + noise / 4 if weight.ndim == 1 else noise * (1.5 / weight[0].numel()) ** 0.5)
    if is_fast(model):
        # Tokens that outweigh the images, and gains of both signs, keep a tied head from repeating one id.
        model.lm_head.weight *= 3
        model.model.language_model.norm.weight.normal_(-1, 0.4)
    return model


def load(folder: Path) -> Any:
    """Fails unless the folder has every weight of the model."""
    kind = CLASSES[AutoConfig.from_pretrained(folder).model_type]
    model, info = kind.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(info.values()), info
    return model


def random_batch(model: Any, count: int) -> Batch:
    image_size = getattr(model.config, "vlm_config", model.config).vision_config.image_size
    rows = [
        {
            "ids": random.choices(range(2, VOCABULARY), k=tokens),
            "prompt_tokens": prompt_tokens if is_fast(model) else tokens,
            "masked_camera": masked,
            "time": random.randint(1, 1023) / 1024,
        }
        for tokens, prompt_tokens, masked in ROWS[:count]
    ]
    tensors = {name: torch.randn(len(rows), HORIZON, ACTION_DIM) for name in ("actions", "noise")}
    tensors["state"] = torch.randn(len(rows), STATE_DIM if model.config.model_type == "pi0" else ACTION_DIM)
    tensors["images"] = torch.rand(len(rows), CAMERAS - 1, 3, image_size, image_size) * 2 - 1
    return Batch(rows, tensors)


def padded_text(config: Any, images: torch.Tensor, texts: list[list[int]]) -> Tensors:
    """A placeholder for each patch, then the text, padded on the right."""
    patches = images.shape[1] * (images.shape[-1] // config.vision_config.patch_size) ** 2
    ids = [torch.tensor([config.image_token_id] * patches + text) for text in texts]
    padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
    return {"input_ids": padded, "attention_mask": (padded != 0).long()}


def flow_inputs(model: Any, batch: Batch) -> Tensors:
    """The masked camera holds noise, which must change nothing."""
    images = batch.tensors["images"]
    seen = torch.tensor([[camera != row["masked_camera"] for camera in range(CAMERAS)] for row in batch.rows])
    pixels = torch.rand(*seen.shape, *images.shape[2:])
    pixels[seen] = images.flatten(0, 1)
    inputs = padded_text(model.config.vlm_config, images, [row["ids"] for row in batch.rows])
    inputs |= {"pixel_values": pixels, "pixel_attention_mask": seen, "noise": batch.tensors["noise"]}
    return inputs | ({"state": batch.tensors["state"]} if model.config.model_type == "pi0" else {})


def text_logits(model: Any, batch: Batch, texts: list[list[int]]) -> torch.Tensor:
    """pi0-FAST's network: images and prompt attend both ways, the rest is causal, and positions count from 0."""
    images = batch.tensors["images"]
    inputs = padded_text(model.config, images, texts)
    positions = torch.arange(inputs["input_ids"].shape[1]).expand_as(inputs["input_ids"])
    patches = positions.shape[1] - max(map(len, texts))
    postfix = positions >= patches + torch.tensor([[row["prompt_tokens"]] for row in batch.rows])
    output = model(**inputs, pixel_values=images.flatten(0, 1), position_ids=positions, token_type_ids=postfix.long())
    return output.logits[:, patches:]


def loss(model: Any, batch: Batch) -> torch.Tensor:
    if not is_fast(model):
        times = torch.tensor([row["time"] for row in batch.rows])
        return model(**flow_inputs(model, batch), actions=batch.tensors["actions"], timestep=times).loss
    losses = []
    for row, logits in zip(batch.rows, text_logits(model, batch, [row["ids"] for row in batch.rows]), strict=True):
        first, ids = row["prompt_tokens"], torch.tensor(row["ids"])
        losses.append(torch.nn.functional.cross_entropy(logits[first - 1 : len(ids) - 1], ids[first:]))
    return torch.stack(losses).mean()


@torch.no_grad()
def sample(model: Any, batch: Batch) -> Any:
    """Each row's actions from its noise, or pi0-FAST's greedy ids after its prompt."""
    if not is_fast(model):
        return model.sample_actions(**flow_inputs(model, batch)).flatten(1).tolist()
    texts = [row["ids"][: row["prompt_tokens"]] for row in batch.rows]
    for _ in range(GREEDY_TOKENS):
        for text, logits in zip(texts, text_logits(model, batch, texts), strict=True):
            best = logits[len(text) - 1].topk(2)
            assert best.values[0] - best.values[1] > 2e-3 and best.indices[0] > END_ID, "a near tie, or an end"
            text.append(int(best.indices[0]))
    return [text[-GREEDY_TOKENS:] for text in texts]


def factor_names(name: str) -> list[str]:
    return [f"base_model.model.{openpi_name(name).removesuffix('.weight')}.lora_{side}.weight" for side in "AB"]


def random_factors(model: Any) -> Tensors:
    """With B at zero, A would get no gradient."""
    factors: Tensors = {}
    for name, weight in model.named_parameters():
        if re.search(r"(language_model|dit)\.layers\..*_proj\.weight", name):
            a, b = factor_names(name)
            factors |= {a: torch.randn(RANK, weight.shape[1]) / 5, b: torch.randn(weight.shape[0], RANK) / 10}
    return factors


def run(base: Any, batch: Batch, factors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """The figures and the gradients. Factors are merged into their weight, whose gradient then gives theirs."""
    model = copy.deepcopy(base)
    adapted = {name: factor_names(name) for name, _ in model.named_parameters() if factor_names(name)[0] in factors}
    for name, (a, b) in adapted.items():
        model.get_parameter(name).data += ALPHA / RANK * factors[b] @ factors[a]
    value = loss(model, batch)
    value.backward()
    gradients: Tensors = {}
    for name, weight in model.named_parameters():
        # Nothing depends on most of the backbone's last layer, when an expert makes the actions.
        gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
        if name in adapted:
            a, b = adapted[name]
            gradients |= {a: ALPHA / RANK * factors[b].T @ gradient, b: ALPHA / RANK * gradient @ factors[a].T}
        elif "dit.embed_tokens" not in name and not (factors and re.search(r"language_model|dit\.", name)):
            gradients[openpi_name(name)] = gradient
    return {"loss": value.item(), "sampled": sample(model, batch)}, gradients


def write_case(model: Any, batch: Batch, variants: dict[str, Tensors], folder: Path) -> None:
    """Each variant comes with the factors that it uses."""
    model.save_pretrained(folder / "model")
    (folder / "model" / "generation_config.json").unlink(missing_ok=True)
    model = load(folder / "model")
    save_file(batch.tensors, folder / "rows.safetensors")
    versions = {name: version(name) for name in ("torch", "transformers")}
    expected: dict[str, Any] = {"versions": versions, "rank": RANK, "alpha": ALPHA, "rows": batch.rows}
    for variant, factors in variants.items():
        expected[variant], gradients = run(model, batch, factors)
        if variant == "expert":
            gradients = {name: gradient for name, gradient in gradients.items() if PALIGEMMA not in name}
        save_file(gradients, folder / f"{variant}.safetensors")
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    (folder / "expected.json").write_text(f"{{\n{lines}\n}}\n")


def run_ignored_test(cargo: str, name: str, environment: dict[str, str]) -> None:
    """The checks by hand reach willfit through tests/e2e/policies.rs, which can give it rows, noise and times."""
    command = [cargo, "test", "--release", "-p", "willfit-tests", "--test", "e2e"]
    subprocess.run([*command, "--", "--ignored", "--nocapture", name], env=os.environ | environment, check=True)


def main() -> None:
    torch.set_num_threads(1)
    for name, model_type in MODEL_TYPES.items():
        random.seed(name)
        torch.manual_seed(random.getrandbits(32))
        shutil.rmtree(FIXTURES / name, ignore_errors=True)
        model = random_policy(model_type, TOWER)
        batch, factors = random_batch(model, len(ROWS)), random_factors(model)
        variants = {"full": {}, "lora": factors}
        if not is_fast(model):
            variants["expert"] = {name: factor for name, factor in factors.items() if GEMMA_EXPERT in name}
        write_case(model, batch, variants, FIXTURES / name)
        save_file(factors, FIXTURES / name / "factors.safetensors")


if __name__ == "__main__":
    main()
