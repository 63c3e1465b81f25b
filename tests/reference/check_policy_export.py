#!/usr/bin/env python3
"""Check that exported policies load back in transformers, whole, and have the loss that willfit trained them to.

An ignored test of tests/e2e trains each tiny policy of tests/fixtures/policies/ in every way, and exports it.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch

import policies

TEST = "policies::every_job_learns_and_exports"
TOLERANCE = 1e-4


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cargo", default="cargo", help="the program that builds and runs the test")
    with tempfile.TemporaryDirectory() as folder:
        policies.run_ignored_test(parser.parse_args().cargo, TEST, {"WILLFIT_TEST_EXPORTS": folder})
        for export in json.loads(Path(folder, "exports.json").read_text()):
            batch = policies.Batch.read(policies.FIXTURES / export["policy"])
            loss = policies.loss(policies.load(Path(export["folder"])), batch).item()
            error = abs(loss / export["loss"] - 1)
            print(f"{export['policy']}, {export['job'] or 'LoRA'}: the loss is {loss:.6f}, off by {error:.1e}")
            assert error <= TOLERANCE


if __name__ == "__main__":
    main()
