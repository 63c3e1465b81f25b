#!/usr/bin/env python3
"""Check the vision tower with real weights: google/siglip-base-patch16-224's, inside an otherwise tiny pi0.

transformers' loss, gradients and actions go into a folder of the kind that policies.py writes, and an ignored test of
tests/e2e holds willfit against them. It prints the errors, and fails if one is above 1e-3.
"""

import argparse
import random
import tempfile
from pathlib import Path

import torch
from transformers import SiglipVisionModel

import policies

SIGLIP = "google/siglip-base-patch16-224"
TEST = "policies::the_policy_in_the_environment_matches_transformers"


def write_case(folder: Path) -> None:
    random.seed(0)
    torch.manual_seed(0)
    real = SiglipVisionModel.from_pretrained(SIGLIP, vision_use_head=False)
    model = policies.random_policy("pi0", {key: getattr(real.config, key) for key in policies.TOWER})
    model.model.vlm.vision_tower.load_state_dict(real.state_dict())
    batch = policies.random_batch(model, 1)
    # Patches of colour are nearer to a camera's pictures than white noise is.
    images = batch.tensors["images"]
    smooth = torch.nn.functional.interpolate(images[0, ..., :9, :9], size=images.shape[-2:], mode="bilinear")
    images.copy_(0.9 * smooth + 0.1 * images)
    policies.write_case(model, batch, {"full": {}}, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+", choices=["cpu", "gpu"])
    parser.add_argument("--cargo", default="cargo", help="the program that builds and runs the test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_case(Path(folder))
        for device in arguments.devices:
            environment = {"WILLFIT_TEST_POLICY": folder, "WILLFIT_TEST_DEVICE": device}
            policies.run_ignored_test(arguments.cargo, TEST, environment)


if __name__ == "__main__":
    main()
