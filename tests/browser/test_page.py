"""The built site in headless Chromium. `cargo xtask test` runs this, and `cargo xtask browser` only this."""

import json
import zipfile

from harness import FIXTURE, PLAIN_HOST, ROOT, BrowserCase
from models import header_of

EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
# The run that expected.json records.
RECORDED = {**EXPECTED["settings"], "no_shuffle": True, "schedule": "constant", "warmup": 0}
ON_SITE = {"model": "./models/tiny", "adapter": "./adapter", "data": "./data/rows.jsonl"}


class Page(BrowserCase):
    def assert_recorded_losses(self) -> None:
        self.reach("done")
        for loss, step in zip(self.status()["losses"], EXPECTED["steps"], strict=True):
            self.assertAlmostEqual(loss, step["loss"], delta=1e-3)

    def assert_demo_learns(self, backend: str) -> None:
        self.reach("done")
        steps, status = self.heard("step"), self.status()
        second = [step["step"] for step in steps].index(1, 1)
        for run in steps[:second], steps[second:]:
            self.assertLess(run[-1]["loss"], run[0]["loss"] / 2)
        self.assertEqual(status["losses"], [step["loss"] for step in steps[second:]])
        self.assertEqual(self.heard("samples")[-1]["samples"][0]["answer"], "three hundred four and twenty")
        self.assertEqual((status["backend"], status["error"], self.errors), (backend, None, []))
        self.assertGreater(status["planned_bytes"], 0)

    def test_the_demo_learns_on_the_cpu_rather_than_on_software_webgpu(self) -> None:
        self.open("demo")
        self.assert_demo_learns("cpu")
        self.assertIn("only in software", self.heard("backend")[0]["why"])
        self.assertTrue(self.wait_for("It starts with random weights") and self.sees("Now its weights are frozen"))
        self.send({"ask": {"prompt": "215"}})
        self.wait("heard.some((it) => it.answered)")
        self.assertEqual(self.heard("answered")[0]["trained"], "two hundred and fifteen")
        with self.page.expect_download() as download:
            self.send({"save": {"folder": "demo"}})
        self.assertIn("demo-model/model.safetensors", zipfile.ZipFile(download.value.path()).namelist())

    def test_over_plain_http_the_page_says_why_it_has_no_webgpu_and_the_cpu_trains(self) -> None:
        self.open("demo", webgpu=False, host=PLAIN_HOST)
        self.assert_demo_learns("cpu")
        self.assertIn("plain HTTP", self.heard("backend")[0]["why"])
        self.host.knows_ranges = False
        self.start(**RECORDED, **ON_SITE)
        self.assert_recorded_losses()

    def test_a_model_on_the_site_has_the_native_losses_and_its_adapter_downloads(self) -> None:
        self.open()
        self.start(**RECORDED, **ON_SITE, device="gpu")
        self.assert_recorded_losses()
        self.assertEqual(self.status()["backend"], "webgpu")

        with self.page.expect_download() as download:
            self.send({"save": {"folder": "tuned"}})
        self.assertEqual(download.value.suggested_filename, "tuned.zip")
        with zipfile.ZipFile(download.value.path()) as archive:
            self.assertIsNone(archive.testzip())
            self.assertEqual(json.loads(archive.read("adapter_config.json"))["peft_type"], "LORA")
            trained, _ = header_of(archive.read("adapter_model.safetensors"))
        first, _ = header_of((FIXTURE / "adapter/adapter_model.safetensors").read_bytes())
        self.assertEqual(trained.keys() - {"__metadata__"}, first.keys() - {"__metadata__"})
        self.assertEqual({method for method, _, _ in self.host.requests}, {"GET"})

    def test_dropped_folders_train(self) -> None:
        self.open(webgpu=False)
        self.drop(*(FIXTURE / name for name in ("model", "adapter", "rows.jsonl")))
        self.wait("heard.filter((it) => it.files).length == 3")
        dropped = {files["kind"]: files["paths"][0] for files in self.heard("files")}
        self.assertEqual(dropped, {"model": "model", "adapter": "adapter", "data": "rows.jsonl"})
        self.start(**RECORDED, **dropped)
        self.assert_recorded_losses()
        self.assertEqual(self.errors, [])

    def test_a_run_pauses_asks_before_leaving_and_reports_a_lost_device(self) -> None:
        self.open()
        worker = self.worker("worker.js")
        worker.evaluate("""() => {
            const request = GPUAdapter.prototype.requestDevice;
            GPUAdapter.prototype.requestDevice = async function (...all) {
                return (self.device = await request.apply(this, all));
            };
        }""")
        self.start(**ON_SITE, steps=1_000_000, device="gpu")
        self.wait("willfit.status().losses.length > 0")
        self.send("pause")
        self.reach("paused")
        self.wait("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")
        steps = len(self.status()["losses"])
        self.send("go_on")
        self.wait(f"willfit.status().losses.length > {steps}")
        worker.evaluate("device.destroy()")
        self.reach("failed")
        self.assertIn("the device was lost", self.status()["error"])
        self.assertGreater(self.heard("kept")[-1]["steps_done"], 0)

    def test_the_address_follows_the_app_and_the_app_the_address(self) -> None:
        self.open(webgpu=False)
        self.wait("location.hash == '#home'")
        self.assertTrue(self.page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))"))
        self.page.evaluate("location.hash = 'plan?model=gemma-2b&rank=8'")
        self.wait("location.hash.includes('version=1')")
        self.assertRegex(self.page.url, "model=gemma-2b.*rank=8")
        self.assertEqual(self.errors, [])

    def test_an_engine_that_dies_is_reported_and_replaced(self) -> None:
        self.open(webgpu=False)
        self.start(**ON_SITE, steps=1_000_000)
        self.wait("willfit.status().losses.length > 0")
        trap = "() => { willfitHost.rest = () => { throw new WebAssembly.RuntimeError('trap') } }"
        self.worker("worker.js").evaluate(trap)
        self.reach("failed")
        self.assertIn("The engine stopped", self.status()["error"])
        self.start(**RECORDED, **ON_SITE)
        self.assert_recorded_losses()

    def test_plans_are_made_in_a_worker(self) -> None:
        self.open("train", webgpu=False)
        self.watch_jobs()
        link = "plan?model=llama-3.2-1b&gpu=rtx-3070&max_length=65536&recompute=none&offload=none"
        self.page.evaluate(f"location.hash = '{link}'")
        self.wait("jobs.draw && jobs.price")
        report = self.page.evaluate("jobs.draw.Ok.report")
        self.assertEqual((report["fits"], report["longest_row"], report["parameters"]), (False, 65536, 1_235_814_400))
        self.assertEqual(self.worker("planner.js").evaluate("typeof document"), "undefined")
        self.assertEqual((self.status()["error"], self.errors), (None, []))

    def test_a_dropped_log_is_explained_and_planned(self) -> None:
        self.open("explain", webgpu=False)
        self.watch_jobs()
        self.drop(ROOT / "crates/explain/lessons/long-row.log")
        self.wait("jobs.explain && jobs.draw")
        self.assertIn("torchtune was refused 7.83 GiB", self.page.evaluate("jobs.explain.Ok.summary"))
        self.assertTrue(self.page.evaluate("jobs.draw.Ok.report.fits"))
        self.assertEqual((self.status()["error"], self.errors), (None, []))
