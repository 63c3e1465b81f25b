#!/usr/bin/env python3
"""PyTorch's side of bench.py: an ordinary LoRA loop on the CPU, a row a step, which writes willfit's metrics.jsonl."""

import argparse
import json
import time
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, kind in {"--model": str, "--data": Path, "--rank": int, "--steps": int, "--out": Path}.items():
        parser.add_argument(flag, type=kind, required=True)
    args = parser.parse_args()

    base = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32, attn_implementation="sdpa")
    model = get_peft_model(base, LoraConfig(r=args.rank, target_modules="all-linear", task_type="CAUSAL_LM")).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=2e-4, fused=True)  # as transformers' Trainer chooses

    metrics = []
    for line in args.data.read_text().splitlines()[: args.steps]:
        row = {name: torch.tensor([ids]) for name, ids in json.loads(line).items()}
        start = time.perf_counter()
        loss = model(**row, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds = time.perf_counter() - start
        metrics.append({"loss": loss.item(), "tokens": row["input_ids"].numel(), "seconds": seconds})

    model.save_pretrained(args.out)
    (args.out / "metrics.jsonl").write_text("".join(json.dumps(step) + "\n" for step in metrics))


if __name__ == "__main__":
    main()
