"""By hand: the page's first fine-tune, with the real model behind the stand-in hub. It is reloaded half way.

WILLFIT_MODEL=FOLDER WILLFIT_OUT=FOLDER cargo xtask browser --pattern check_real_training.py

The model's folder is SmolLM2-135M-Instruct's. The adapter and the GGUF model go to the other.
"""

import os
import time
from pathlib import Path

from harness import PATIENCE_MS, BrowserCase


class RealModel(BrowserCase):
    def test_one_press_trains_it_and_a_reload_resumes(self) -> None:
        self.hub.repositories["HuggingFaceTB/SmolLM2-135M-Instruct"] = Path(os.environ["WILLFIT_MODEL"])
        self.visit("train", height=1000)
        self.page.set_default_timeout(PATIENCE_MS)
        print("forecast:", self.wait_for(" min"))
        started = time.monotonic()
        self.press("Start training")
        self.wait("willfit.status().losses.length >= 24")
        before = self.status()["losses"]
        self.reload()
        self.reach("done")
        losses = self.status()["losses"]
        print(f"{time.monotonic() - started:.0f} s", losses, self.heard("step")[0], self.heard("samples")[-1], sep="\n")
        for ours, theirs in zip(losses, before, strict=False):
            self.assertAlmostEqual(ours, theirs, delta=1e-12)
        # The buttons move until these words are there.
        for label, words in ("Download", "Finished"), ("GGUF", "I have the file"):
            self.wait_for(words)
            with self.page.expect_download() as download:
                self.press(label)
            download.value.save_as(Path(os.environ["WILLFIT_OUT"]) / download.value.suggested_filename)
