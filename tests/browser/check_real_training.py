"""By hand: a real model takes steps in Chromium, served as from the site's own host, and its adapter is downloaded.

WILLFIT_MODEL=FOLDER WILLFIT_OUT=FOLDER cargo xtask browser --pattern check_real_training.py
"""

import os
import zipfile
from pathlib import Path

from harness import ROOT, BrowserCase


class RealModel(BrowserCase):
    def test_it_takes_steps_and_its_adapter_downloads(self) -> None:
        self.host.folders |= {"models/real": Path(os.environ["WILLFIT_MODEL"]), "examples": ROOT / "examples"}
        self.open("train")
        data = "./examples/captain.jsonl"
        self.start(model="./models/real", data=data, steps=2, batch=1, max_length=56, rank=4, no_shuffle=True)
        self.reach("done")
        print(self.status(), self.heard("step"), sep="\n")
        self.assertEqual((self.status()["backend"], len(self.status()["losses"])), ("webgpu", 2))
        with self.page.expect_download() as download:
            self.send({"save": {"folder": "adapter"}})
        with zipfile.ZipFile(download.value.path()) as archive:
            archive.extractall(os.environ["WILLFIT_OUT"])
