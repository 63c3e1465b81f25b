#!/usr/bin/env python3
"""Time SmolLM2-135M LoRA on one single-thread CPU rank and on several, with the same global batch.

The two take turns, so that a busy machine slows both. A run's first step is not counted. Needs Open MPI's mpirun, and a
core for each rank.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 49_152


def train(command: list[str], out: Path) -> tuple[float, float]:
    """The tokens a second, and the last loss."""
    environment = {**os.environ, "RAYON_NUM_THREADS": "1"}
    done = subprocess.run([*command, "--out", str(out)], env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    steps = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()][1:]
    return sum(step["tokens"] for step in steps) / sum(step["seconds"] for step in steps), steps[-1]["loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("willfit", help="a build with the mpi feature")
    for name, default in [("ranks", 2), ("batch", 4), ("length", 512), ("steps", 3), ("rounds", 2)]:
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    args = parser.parse_args()
    if args.steps < 2 or args.ranks < 2:
        parser.error("--steps and --ranks must be at least 2")

    speeds: dict[int, list[float]] = {1: [], args.ranks: []}
    with tempfile.TemporaryDirectory() as name:
        folder, draw = Path(name), random.Random(0)
        rows = ([draw.randrange(VOCABULARY) for _ in range(args.length)] for _ in range(args.batch * args.steps))
        (folder / "rows.jsonl").write_text("".join(json.dumps({"input_ids": r, "labels": r}) + "\n" for r in rows))
        alone = [args.willfit, "train", "--model", MODEL, "--data", str(folder / "rows.jsonl"), "--device", "cpu"]
        alone += ["--rank", "16", "--batch", str(args.batch), "--steps", str(args.steps)]
        launcher = ["mpirun", "--allow-run-as-root", "--use-hwthread-cpus", "--mca", "btl", "self,vader"]
        launcher += ["-n", str(args.ranks)]
        for turn in range(args.rounds):
            for ranks, found in speeds.items():
                speed, loss = train(alone if ranks == 1 else launcher + alone, folder / f"{turn}-{ranks}")
                print(f"ranks: {ranks}  tokens/s: {speed:.1f}  last loss: {loss:.5f}", flush=True)
                found.append(speed)
    one, several = map(statistics.median, speeds.values())
    print(f"Medians: {one:.1f} and {several:.1f} tokens/s, so {args.ranks} ranks are {several / one:.2f} times one.")


if __name__ == "__main__":
    main()
