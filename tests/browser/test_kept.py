"""What the browser keeps of a run: checkpoints, the best weights and tuned kernels; and its export."""

import json
import zipfile

from harness import BrowserCase
from models import f16_of_gguf, grown, tensor_of

RUN = "train?model=./models/tiny&data=./data/rows.jsonl"


class Kept(BrowserCase):
    def hold_at(self, step: int) -> None:
        """From now on, no checkpoint after this step is ever finished, so the run waits there."""
        hold = """(last) => {
            const put = willfitShelf.put;
            const held = (...all) => (all[2].at(-1) > last ? new Promise(() => {}) : put(...all));
            self.willfitShelf = { ...willfitShelf, put: held };
        }"""
        self.worker("worker.js").evaluate(hold, step)

    def test_a_reload_in_mid_run_resumes_with_the_same_losses(self) -> None:
        self.visit(f"{RUN}&steps=30&save_every=10&lora_dropout=0.1&lr=0.01")
        self.hold_at(10)
        self.press("Start training")
        self.wait("willfit.status().losses.length == 19")
        before = self.status()["losses"]
        self.reload()
        self.reach("done")
        resumed, taken = self.status()["losses"], [step["loss"] for step in self.heard("step")]
        self.assertEqual((len(resumed), taken[:9]), (30, before[10:]))

        self.press("Start training")
        self.press("Replace it")
        self.wait("heard.filter((it) => it.weights).length == 2")
        unbroken = self.status()["losses"]
        self.assertEqual(taken, unbroken[10:])
        for ours, theirs in zip(resumed[:10], unbroken[:10], strict=True):
            self.assertAlmostEqual(ours, theirs, delta=1e-12)

    def test_a_later_visit_starts_nothing_unasked_and_replaces_nothing_unasked(self) -> None:
        self.visit(f"{RUN}&steps=2")
        self.press("Start training")
        self.reach("done")
        self.reload()
        self.assertTrue(self.wait_for("at step 2 of 2") and self.status()["state"] == "idle")
        self.press("Start training")
        self.wait_for("keeps only one run")
        self.press("Keep it")
        self.press("Open it")
        self.wait_for("Save the adapter")

        first, self.page = self.page, self.page.context.new_page()
        self.page.goto(first.url)
        self.press("Open it")
        self.wait_for("another tab of this site")
        first.close()
        self.press("Delete…")
        self.press("Delete it for good")
        self.wait_until_gone("A run is kept")

    def test_a_diverged_run_keeps_its_last_good_step(self) -> None:
        self.visit(f"{RUN}&steps=400&method=full&optimizer=sgd&clip=0&lr=900000&warmup=300&start_lr=0")
        self.press("Start training")
        self.wait_for("the last good")
        with self.page.expect_download() as download:
            self.press("Download")
        self.assertIn("model.safetensors", zipfile.ZipFile(download.value.path()).namelist())

    def test_the_first_run_takes_one_press_and_exports_its_best_step_as_gguf(self) -> None:
        model = self.hub.repositories["HuggingFaceTB/SmolLM2-135M-Instruct"] = grown(self.folder(), 1 << 18)
        self.visit("train", height=900)
        self.assertTrue(self.wait_for("257 MiB") and self.wait_for(" min"))
        self.assertEqual(self.hub.front.requests, [])
        self.press("Start training")
        self.reach("done")
        self.assertEqual(len(self.status()["losses"]), 48)

        # These held-out rows are nothing like the data, so training soon makes their loss worse.
        self.follow(
            "train?model=smollm2-135m&data=example:captain&eval_data=./data/rows.jsonl&lr=0.05&steps=40&eval_every=4"
        )
        self.press("Start training")
        self.press("Replace it")
        self.wait_for("Step 40, the last")
        validated = [step for step in self.heard("step")[48:] if step.get("eval_loss")]
        best = min(validated, key=lambda step: step["eval_loss"])["step"]
        self.press(f"Step {best}, the best")
        with self.page.expect_download() as adapter:
            self.press("Download")
        with self.page.expect_download() as gguf:
            self.press("GGUF")
        self.wait_for(f"Step {best} went to the browser as willfit-result.gguf")

        with zipfile.ZipFile(adapter.value.path()) as archive:
            self.assertEqual(json.loads(archive.read("run.json"))["steps_done"], best)
            config, trained = json.loads(archive.read("adapter_config.json")), archive.read("adapter_model.safetensors")
        module, scale = "model.layers.1.self_attn.v_proj", config["lora_alpha"] / config["r"]
        a, b = (tensor_of(trained, f"base_model.model.{module}.lora_{side}.weight") for side in "AB")
        base = tensor_of((model / "model.safetensors").read_bytes(), f"{module}.weight")
        merged = [
            value + scale * sum(factor * thin[col] for factor, thin in zip(factors, a, strict=True))
            for row, factors in zip(base, b, strict=True)
            for col, value in enumerate(row)
        ]
        exported = f16_of_gguf(gguf.value.path().read_bytes(), "blk.1.attn_v.weight", "blk.2.ffn_down.weight")
        for ours, theirs in zip(exported, merged, strict=True):
            self.assertAlmostEqual(ours, theirs, delta=abs(theirs) / 1000 + 1e-6)

    def test_kernels_are_tuned_on_the_first_visit_alone(self) -> None:
        self.host.folders["models/large"] = grown(self.folder(), 66 << 20)
        settings = {"model": "./models/large", "data": "./data/rows.jsonl", "device": "gpu", "steps": 1}
        tuned = []
        self.open()
        for _ in range(2):
            self.start(**settings, batch=1, max_length=16, targets="q_proj")
            self.reach("training")
            tuned.append(any("Finding the fastest kernels" in note for note in self.heard("note")))
            self.reload()
        self.assertEqual(tuned, [True, False])
