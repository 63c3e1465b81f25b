#!/usr/bin/env python3
"""Train SmolLM2-135M-Instruct on each example set with willfit, and hold the results against transformers and PEFT.

Compared: every row's tokens and mask, the first step's loss, and the loss with the saved adapter loaded.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from common import IGNORED, Row, mean_loss

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
STEPS, BATCH, EVAL_ROWS = 3, 2, 8
TOLERANCE = 1e-3  # absolute, in nats


def tokenise(tokenizer: Any, messages: list[dict[str, str]]) -> Row:
    """Trains each answer from where generation would start to the end-of-turn token."""

    def encode(turns: list[dict[str, str]], *, prompt: bool) -> list[int]:
        return list(tokenizer.apply_chat_template(turns, add_generation_prompt=prompt, return_dict=False))

    ids = encode(messages, prompt=False)
    labels = [IGNORED] * len(ids)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            start = len(encode(messages[:index], prompt=True))
            end = ids.index(tokenizer.eos_token_id, start) + 1
            labels[start:end] = ids[start:end]
    return {"input_ids": ids, "labels": labels}


def willfit(program: str, *words: object) -> str:
    command = [program, *map(str, words), "--model", MODEL]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def report(passed: bool, text: str) -> bool:
    print(f"  {'ok' if passed else 'FAILED':8}{text}", flush=True)
    return passed


def compare(name: str, ours: float, theirs: float) -> bool:
    return report(abs(ours - theirs) <= TOLERANCE, f"{name}: {ours:.6f} against {theirs:.6f}")


@torch.no_grad()
def check(program: str, device: str, data: Path, folder: Path) -> bool:
    print(data.name, flush=True)
    lines = data.read_text(encoding="utf-8").splitlines()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rows = [tokenise(tokenizer, json.loads(line)["messages"]) for line in lines]
    our_rows = json.loads(willfit(program, "data", "--data", data, "--json"))["rows"]
    same = sum(ours == theirs for ours, theirs in zip(our_rows, rows, strict=False))
    results = [report(same == len(rows) == len(our_rows), f"tokens and masks: {same} of {len(rows)} rows equal")]

    out, sample = folder / "run", folder / "sample.jsonl"
    schedule = ["--steps", STEPS, "--batch", BATCH, "--lr", 1e-3, "--schedule", "constant", "--warmup", 0]
    willfit(program, "train", "--data", data, "--device", device, "--out", out, "--no-shuffle", *schedule)
    first_step = json.loads((out / "metrics.jsonl").read_text().splitlines()[0])
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    results.append(compare("first loss", first_step["loss"], float(mean_loss(base, rows[:BATCH]))))

    sample.write_text("".join(line + "\n" for line in lines[:EVAL_ROWS]), encoding="utf-8")
    evaluated = json.loads(willfit(program, "eval", "--data", sample, "--device", device, "--adapter", out, "--json"))
    before = float(mean_loss(base, rows[:EVAL_ROWS]))
    after = float(mean_loss(PeftModel.from_pretrained(base, out), rows[:EVAL_ROWS]))
    results.append(compare("loss with the adapter", evaluated["loss"], after))
    # Two programs that both ignored the adapter would agree too.
    results.append(report(before - after > 10 * TOLERANCE, f"the adapter lowers it from {before:.6f}"))
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("willfit", help="the program")
    parser.add_argument("--device", default="gpu", help="as willfit's flag (default: %(default)s)")
    args = parser.parse_args()

    results = []
    for data in sorted(EXAMPLES.glob("*.jsonl")):
        with tempfile.TemporaryDirectory() as folder:
            results.append(check(args.willfit, args.device, data, Path(folder)))
    if not results:
        sys.exit(f"{EXAMPLES} holds no .jsonl file")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
