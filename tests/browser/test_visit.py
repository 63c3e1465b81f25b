"""What a visitor meets around a run: the first view, the history, reloads, drops and downloads."""

import json

from harness import FIXTURE, BrowserCase

RUN = "train?model=./models/tiny&data=./data/rows.jsonl&steps=1"


class Visit(BrowserCase):
    def test_the_first_view_needs_no_engine_and_its_links_can_be_copied(self) -> None:
        self.host.stalls = {"engine_bg.wasm"}
        self.visit("", permissions=["clipboard-read", "clipboard-write"])
        self.wait_for("Fine-tune a transformer on any GPU")
        self.press("Plan for my card")
        self.wait_for("It fits")
        self.press("NF4")
        self.wait("location.hash.includes('nf4')")
        self.press("Copy link")
        self.until(lambda: self.page.evaluate("navigator.clipboard.readText()") == self.page.url, "copied address")
        self.assertIsNone(self.status()["backend"])

    def test_back_returns_to_the_last_view_with_its_settings(self) -> None:
        self.visit("plan?model=gemma-2b&rank=8")
        self.wait("location.hash.includes('version=1')")
        plan, entries = self.page.url, self.page.evaluate("history.length")
        for tab in "Play", "Learn":
            self.press(tab)
            self.wait(f"location.hash.startsWith('#{tab.lower()}')")
        self.assertEqual(self.page.evaluate("history.length"), entries + 2)
        for _ in range(2):
            self.page.go_back()
            self.draw()
        self.wait_for("gemma-2b: ")
        self.assertEqual((self.page.url, self.errors), (plan, []))

    def test_a_pinned_plan_the_theme_and_a_guess_outlast_a_reload(self) -> None:
        self.visit("plan?model=llama-3.2-1b&gpu=rtx-3070")
        self.press("Dark")
        self.press("Pin to compare")
        self.press("NF4")
        self.press("Learn")
        self.press("Gradients")
        self.wait("location.hash.includes('learn')")
        self.reload()
        self.assertTrue(self.wait_for("Not quite") and self.sees("Light"))
        self.press("Plan")
        self.assertTrue(self.wait_for("Pinned · Base: As is") and self.wait_for("Now · Base: NF4"))

    def test_loose_files_are_one_model_and_a_reload_asks_for_them_again(self) -> None:
        files = [*(FIXTURE / "model").iterdir(), FIXTURE / "rows.jsonl"]
        self.visit("train")
        self.drop(*files)
        self.wait("heard.some((it) => it.preview?.preview.Ok) && location.hash.includes('data=')")
        dropped = {it["kind"]: it["paths"] for it in self.heard("files")}
        self.assertEqual(dropped, {"model": ["dropped-model"], "data": ["rows.jsonl"]})
        address = self.page.url

        self.reload()
        with self.page.expect_file_chooser() as chooser:
            self.press("Choose files again…")
        chooser.value.set_files(files)
        self.wait("heard.some((it) => it.preview?.preview.Ok)")
        self.assertEqual(self.page.url, address)

    def test_a_download_counts_as_saved_only_on_the_users_word(self) -> None:
        self.visit(RUN, accept_downloads=False)
        self.press("Start training")
        self.reach("done")
        with self.page.expect_download() as download:
            self.press("Download")
        self.assertIsNotNone(download.value.failure())
        self.wait_for("A page cannot see whether a download arrives")
        self.assertTrue(self.asks_before_leaving())
        self.press("I have the file")
        self.assertFalse(self.asks_before_leaving())

    def test_after_a_run_a_broken_file_and_both_ends_of_a_long_turn_come_into_sight(self) -> None:
        broken, long = self.folder() / "broken.jsonl", self.folder() / "long.jsonl"
        broken.write_text("{")
        long.write_text(json.dumps({"input_ids": [1, *[10] * 400, 2], "labels": [-100, *[10] * 400, 2]}))
        self.visit(RUN)
        self.press("Start training")
        self.wait_for("Memory map")
        self.drop(broken)
        self.assertTrue(self.is_in_sight("Try again") and not self.is_in_sight("Finished"))
        self.drop(long)
        self.assertRegex(self.wait_for("characters …]"), r"^\[1\]\[10, .* 10, 2\]$")
        self.press("Start training")
        self.press("Replace it")
        self.assertTrue(self.is_in_sight("Finished"))

    def test_a_refusal_names_the_pages_own_controls(self) -> None:
        self.visit(f"{RUN}&rank=0")
        self.press("Start training")
        self.assertIn("“Rank”", self.wait_for("out of range"))
        self.assertFalse(self.sees("--"))

    def test_explain_loses_nothing_that_was_pasted(self) -> None:
        log = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
        self.visit("explain", permissions=["clipboard-read", "clipboard-write"])
        self.fill("Log", log)
        self.wait_for("Which model?")
        self.assertFalse(self.sees("Try an example"))
        self.press("Explain")
        self.page.evaluate("navigator.clipboard.writeText('sft.py --lora_r 4 --max_length 64')")
        self.page.keyboard.press("Control+v")
        self.drop(FIXTURE / "model/config.json")
        self.wait_for("Copy the command")
        self.assertTrue(self.sees(f"{log}\nsft.py --lora_r 4"), self.texts())
