"""Profiles the peak memory of transformers + PEFT on the CPU, for judging `willfit explain`'s estimates.

    python tests/reference/peaks.py tuning|held_out

The estimate was built against the `tuning` jobs. The `held_out` jobs were fixed before it was written, and must never
be used to change it. Each set goes to crates/explain/tests/peaks/.
"""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

FOLDER = Path(__file__).parents[2] / "crates/explain/tests/peaks"
SIZES = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim vocab_size"


@dataclass
class Job:
    """Named as a user's script names them, so that the test can hand them to `explain` as its config."""

    model: dict[str, Any]
    dtype: str
    r: int
    target_modules: str | list[str]
    per_device_train_batch_size: int
    max_length: int
    gradient_checkpointing: bool = False
    attn_implementation: str = "sdpa"
    bf16: bool = False


def model(family: str, *sizes: int, tied: bool = False) -> dict[str, Any]:
    return {"model_type": family, "tie_word_embeddings": tied, **dict(zip(SIZES.split(), sizes, strict=True))}


ALL = "all-linear"
JOBS = {
    "tuning": [
        Job(model("llama", 128, 512, 4, 4, 2, 32, 1024), "float32", 8, ALL, 2, 128),
        Job(model("llama", 128, 512, 4, 4, 2, 32, 1024), "bfloat16", 8, ALL, 2, 128),
        Job(model("llama", 128, 384, 5, 4, 4, 32, 8192, tied=True), "float32", 4, ["k_proj"], 1, 256, True),
        Job(model("llama", 128, 512, 4, 4, 1, 32, 256), "bfloat16", 16, ALL, 2, 256, True),
        Job(model("llama", 128, 256, 3, 8, 2, 16, 512), "float32", 8, ["q_proj", "o_proj"], 1, 256, False, "eager"),
        Job(model("qwen3", 128, 384, 4, 4, 2, 64, 2048), "bfloat16", 8, ALL, 1, 256, False, "eager"),
        Job(model("gemma2", 128, 512, 4, 4, 2, 32, 4096, tied=True), "bfloat16", 8, ALL, 1, 192, False, "eager"),
        Job(model("llama", 128, 512, 4, 4, 2, 32, 1024), "float32", 8, ALL, 2, 128, bf16=True),
    ],
    "held_out": [
        Job(model("llama", 576, 1536, 30, 9, 3, 64, 49152, tied=True), "float32", 16, ALL, 1, 256),
        Job(model("qwen2", 256, 1024, 6, 8, 2, 32, 12000), "bfloat16", 8, ["q_proj", "v_proj"], 3, 160, True),
        Job(model("mistral", 192, 672, 5, 6, 2, 32, 3000), "bfloat16", 32, ALL, 2, 320, False, "eager"),
    ],
}


def train(job: Job) -> None:
    """Two steps, since the moments exist only from the first update on. Tensors live as long as in `Trainer`."""
    config = transformers.AutoConfig.for_model(**job.model, use_cache=False)
    base = transformers.AutoModelForCausalLM.from_config(
        config, dtype=getattr(torch, job.dtype), attn_implementation=job.attn_implementation
    )
    if job.gradient_checkpointing:
        base.gradient_checkpointing_enable()
    tuned = peft.get_peft_model(base, peft.LoraConfig(r=job.r, target_modules=job.target_modules)).train()
    optimizer = torch.optim.AdamW([weight for weight in tuned.parameters() if weight.requires_grad], fused=True)
    for _ in range(2):
        ids = torch.randint(config.vocab_size, (job.per_device_train_batch_size, job.max_length))
        with torch.autocast("cpu", torch.bfloat16, enabled=job.bf16):
            loss = tuned(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def peak_bytes(job: Job) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        train(job)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    live = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    return peak


def main(name: str) -> None:
    torch.set_num_threads(1)
    versions = {library.__name__: library.__version__ for library in (torch, transformers, peft)}
    lines = [json.dumps({"peak_bytes": peak_bytes(job), **asdict(job), "versions": versions}) for job in JOBS[name]]
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
