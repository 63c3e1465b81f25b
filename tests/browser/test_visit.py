"""What a visitor meets around a run: the history, reloads, drops, downloads and a silent hub."""

from harness import FIXTURE, ROOT, BrowserCase

# Where controls are, in the default window of 1,280 by 720.
TRAIN_TAB, LEARN_TAB, THEME = (450, 23), (622, 23), (1243, 23)
START, DOWNLOAD, HAVE_THE_FILE, CHOOSE_AGAIN = (870, 150), (1197, 504), (860, 574), (70, 108)
# Only so that a click that misses fails.
CLICK_PATIENCE_MS = 60_000


class Visit(BrowserCase):
    def visit(self, link: str) -> None:
        self.open(link, webgpu=False)
        self.page.set_default_timeout(CLICK_PATIENCE_MS)

    def reload(self) -> None:
        self.page.reload()
        self.wait_until_ready()

    def test_back_returns_to_the_last_view_with_its_settings(self) -> None:
        self.visit("plan?model=gemma-2b&rank=8")
        self.wait("location.hash.includes('version=1')")
        plan, entries = self.page.url, self.page.evaluate("history.length")
        for tab, view in (TRAIN_TAB, "train"), (LEARN_TAB, "learn"):
            self.click(*tab)
            self.wait(f"location.hash.startsWith('#{view}')")
        self.assertEqual(self.page.evaluate("history.length"), entries + 2)
        for _ in range(2):
            self.page.go_back()
            self.draw()
        self.assertEqual(self.page.url, plan)
        # This adds an entry only if the app, too, has gone back.
        self.click(*LEARN_TAB)
        self.wait("location.hash.startsWith('#learn')")
        self.assertEqual((self.page.evaluate("history.length"), self.errors), (entries + 1, []))

    def test_the_theme_outlasts_a_reload(self) -> None:
        def corner() -> bytes:
            self.draw()
            return bytes(self.page.screenshot(clip={"x": 2, "y": 2, "width": 4, "height": 4}))

        self.visit("explain")
        light = corner()
        self.click(*THEME)
        dark = corner()
        self.reload()
        self.assertNotEqual(light, dark)
        self.assertEqual(corner(), dark)

    def test_data_dropped_on_a_fresh_page_asks_for_a_public_model_and_a_silent_hub_holds_up_nothing(self) -> None:
        self.host.stalls = {"hub/HuggingFaceTB/SmolLM2-135M-Instruct/"}
        self.visit("")
        self.drop(ROOT / "examples/captain.jsonl")
        self.wait("location.hash.includes('model=smollm2-135m')")
        self.assertTrue(self.host.stalled.wait(CLICK_PATIENCE_MS / 1000))
        self.drop(FIXTURE / "model", FIXTURE / "rows.jsonl")
        self.wait("heard.some((it) => it.preview)")
        rows = len((FIXTURE / "rows.jsonl").read_text().splitlines())
        self.assertEqual(len(self.heard("preview")[0]["preview"]["Ok"]["lengths"]["rows"]), rows)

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
            self.click(*CHOOSE_AGAIN)
        chooser.value.set_files(files)
        self.wait("heard.some((it) => it.preview?.preview.Ok)")
        self.assertEqual(self.page.url, address)

    def test_a_download_counts_as_saved_only_on_the_users_word(self) -> None:
        self.open("train?model=./models/tiny&data=./data/rows.jsonl&steps=1", webgpu=False, accept_downloads=False)
        self.page.set_default_timeout(CLICK_PATIENCE_MS)
        self.click(*START)
        self.reach("done")
        with self.page.expect_download() as download:
            self.click(*DOWNLOAD)
        self.assertIsNotNone(download.value.failure())
        self.wait("heard.some((it) => it.offered)")
        self.page.mouse.move(*HAVE_THE_FILE)
        self.draw()
        self.assertTrue(self.asks_before_leaving())
        self.click(*HAVE_THE_FILE)
        self.assertFalse(self.asks_before_leaving())
