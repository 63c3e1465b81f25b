#!/usr/bin/env python3
"""Time LoRA training of SmolLM2-135M on the CPU in willfit and in PyTorch + PEFT, in f32, on the same rows.

The two take turns, so that a busy machine slows both. Each run is a process of its own, and its first step is not
counted. Memory is the largest resident set of any run, loading included. Needs Linux or macOS.
"""

# No torch here: a child's peak resident set starts at its parent's.
import argparse
import json
import os
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

MODEL, VOCABULARY, RANK, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 49_152, 16, 512


@dataclass
class Trainer:
    name: str
    command: list[str]
    step_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def run(self, rows: Path, steps: int, out: Path) -> None:
        flags = {"--model": MODEL, "--data": rows, "--rank": RANK, "--steps": steps, "--out": out}
        command = [*self.command, *(str(word) for flag in flags.items() for word in flag)]
        with tempfile.TemporaryFile("w+") as log:
            to_log = [(os.POSIX_SPAWN_DUP2, log.fileno(), stream) for stream in (1, 2)]
            _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ, file_actions=to_log), 0)
            if status != 0:
                log.seek(0)
                sys.exit(f"{' '.join(command)} failed:\n{log.read()}")

        metrics = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
        if [step["tokens"] for step in metrics] != [TOKENS] * steps:
            sys.exit(f"{self.name} did not take {steps} steps of {TOKENS} tokens: {metrics}")
        seconds = [step["seconds"] for step in metrics[1:]]
        self.step_seconds += seconds
        self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        print(f"{self.name}: {', '.join(f'{step:.2f}' for step in seconds)} s", file=sys.stderr)

    @property
    def tokens_per_second(self) -> float:
        return TOKENS / statistics.median(self.step_seconds)


def write_rows(path: Path, count: int) -> None:
    random.seed(0)
    rows = (random.choices(range(VOCABULARY), k=TOKENS) for _ in range(count))
    path.write_text("".join(json.dumps({"input_ids": ids, "labels": ids}) + "\n" for ids in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("willfit", help="the program")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each trainer")
    parser.add_argument("--steps", type=int, default=5, help="steps in a run")
    args = parser.parse_args()
    if args.rounds < 1 or args.steps < 2:
        parser.error("it takes at least one round of two steps, since the first step is not counted")

    ours = Trainer("willfit", [args.willfit, "train", "--device", "cpu", "--batch", "1", "--max-length", str(TOKENS)])
    theirs = Trainer("PyTorch + PEFT", [sys.executable, str(Path(__file__).with_name("train_pytorch.py"))])
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.jsonl")
        write_rows(rows, args.steps)
        for turn, trainer in enumerate([theirs, ours] * args.rounds):
            trainer.run(rows, args.steps, Path(folder, str(turn)))

    print(f"{MODEL}, rank {RANK} on all linear layers, 1 x {TOKENS} tokens, f32")
    print(f"{'':16}{'tokens/s':>10}{'peak resident':>16}")
    for trainer in (ours, theirs):
        print(f"{trainer.name:16}{trainer.tokens_per_second:10.1f}{trainer.peak_bytes / 2**20:12.0f} MiB")
    speed, memory = ours.tokens_per_second / theirs.tokens_per_second, ours.peak_bytes / theirs.peak_bytes
    print(f"{'ratio':16}{speed:10.2f}{memory:16.2f}")


if __name__ == "__main__":
    main()
