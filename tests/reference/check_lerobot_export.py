#!/usr/bin/env python3
"""Check that lerobot's own config and processors, read from an export, prepare a frame as willfit's training did.

Needs lerobot 0.7 and ffmpeg. lerobot builds only full-size policies, so the tiny network itself is not run.

    check_lerobot_export.py path/to/willfit
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors
from sentencepiece import SentencePieceProcessor

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "crates/robot/tests/fixtures"
# A prompt that needs no cleaning, which lerobot does not do for pi0.
PROMPT, FRAME = "pick up the cube", 8
CASES = [
    ("pi0", ["--delta-mask", "6,-1,6,-1"]),
    ("pi0", []),
    ("pi05", ["--delta-mask", "6"]),
    ("pi05", ["--no-state"]),
    ("pi0_fast", ["--action-tokenizer", str(FIXTURES / "fast")]),
]


class Tokenizer:
    """Stands in for PaliGemma's, which is gated."""

    def __call__(self, texts: list[str], **_: Any) -> dict[str, torch.Tensor]:
        ids = [2, *SentencePieceProcessor(model_file=str(FIXTURES / "tokenizer.model")).encode(texts[0])]
        return {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids))}


def check(willfit: str, kind: str, flags: list[str], folder: Path) -> None:
    def run(*words: str) -> Any:
        done = subprocess.run([willfit, *words, "--json"], cwd=folder, check=True, capture_output=True)
        return json.loads(done.stdout)

    config = json.loads((ROOT / "examples/reach/policy/config.json").read_text())
    config |= {"type": kind, "max_state_dim": 16, "max_action_dim": 16, "device": "cpu"}
    config["vlm_config"]["text_config"]["vocab_size"] = 1024
    (folder / "config.json").write_text(json.dumps(config))
    flags = [*flags, "--model", "config.json", "--data", str(FIXTURES / "v3.0"), "--default-prompt", PROMPT]
    flags += ["--tokenizer", str(FIXTURES / "tokenizer.model")]
    training = ["--random-weights", "--method", "full", "--steps", "1", "--batch", "1", "--device", "cpu"]
    run("train", *flags, *training, "--out", "run")
    run("export", "run", "--format", "merged", "--out", "out")
    row = run("data", *flags)["rows"][FRAME]

    # Only a tiny policy has these two keys.
    out = folder / "out"
    written = json.loads((out / "config.json").read_text())
    del written["vlm_config"], written["dit_config"]
    (out / "config.json").write_text(json.dumps(written))
    policy = PreTrainedConfig.from_pretrained(out)
    assert list(policy.image_features) == ["observation.images.top", "observation.images.left_wrist"]
    overrides: dict[str, Any] = {"tokenizer_processor": {"tokenizer": Tokenizer()}}
    if kind == "pi0_fast":
        # Serving does not use the action tokens of the preprocessor.
        overrides["action_tokenizer_processor"] = {
            "action_tokenizer_input_object": lambda _: [0],
            "paligemma_tokenizer_name": str(ROOT / "tests/fixtures/tokenizer"),
        }
    before, after = make_pre_post_processors(policy, pretrained_path=str(out), preprocessor_overrides=overrides)

    frame = json.loads((FIXTURES / "v3.0.json").read_text())[FRAME]
    state, actions = torch.tensor(frame["state"]), torch.tensor([frame["actions"]])
    batch = before({"observation.state": state, "action": actions, "task": PROMPT})
    # pi0-FAST's network adds this BOS itself.
    prompt = batch["observation.language.tokens"][0].tolist() + [2] * (kind == "pi0_fast")
    assert prompt == [token for token, label in zip(row["input_ids"], row["labels"], strict=True) if label < 0]
    errors = [
        batch["observation.state"] - torch.tensor(row["state"]),
        batch["action"] - torch.tensor(row["actions"]),
        after(torch.tensor([row["actions"]])) - actions,
    ]
    worst = max(float(error.abs().max()) for error in errors)
    print(f"{kind}: the same tokens, and values within {worst:.1e}")
    assert worst < 1e-5


if __name__ == "__main__":
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            check(str(Path(sys.argv[1]).resolve()), *case, Path(scratch))
