"""The page against the stand-in for the hub: gating, redirects, ranges, stalls and rate limits."""

from harness import FIXTURE, ROOT, BrowserCase
from hub import COMMIT
from models import CHUNK_BYTES, grown

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Hub(BrowserCase):
    def test_a_hub_download_goes_on_where_it_was_cut_and_is_cached(self) -> None:
        self.hub.repositories["someone/large"] = grown(self.folder(), 2.5 * CHUNK_BYTES)
        self.hub.storage.cuts = {CHUNK_BYTES}
        settings = {"model": "someone/large", "data": "./data/rows.jsonl", "steps": 1, "batch": 1, "max_length": 32}

        def chunks_fetched() -> list[int]:
            asked = [asked for _, _, asked in self.hub.storage.requests if asked not in (None, "bytes=0-0")]
            self.hub.storage.requests.clear()
            return sorted(int(str(text)[6:].split("-")[0]) // CHUNK_BYTES for text in asked)

        self.open(webgpu=False)
        self.start(**settings)
        self.reach("done")
        losses, progress = self.status()["losses"], self.heard("download")[-1]
        self.assertEqual(chunks_fetched(), [0, 1, 1, 2])
        self.assertEqual(progress["done_bytes"], progress["total_bytes"])

        self.reload()
        self.start(**settings)
        self.reach("done")
        self.assertEqual((chunks_fetched(), self.status()["losses"]), ([], losses))

        self.host.folders["models/large"] = self.hub.repositories["someone/large"]
        self.host.knows_ranges = False
        self.start(**{**settings, "model": "./models/large"})
        self.reach("done")
        self.assertEqual(self.status()["losses"], losses)

    def test_a_gated_model_is_named_as_one_and_its_error_goes_with_it(self) -> None:
        self.hub.gated.add("someone/gated")
        self.visit("train?model=llama-3.2-3b&gpu=rtx-4080&data=./data/rows.jsonl")
        self.assertTrue(self.wait_for("This model is gated") and self.wait_for("The budget here is 1.95 GiB"))
        self.assertEqual(self.hub.front.requests, [], "a link must not reach the hub")
        self.fill("Other model", "someone/gated")
        self.press("Start training")
        self.assertIn("401", self.wait_for("A gated or private model must be downloaded first"))
        self.fill("Other model", "./models/tiny")
        self.wait_until_gone("401")

    def test_a_rate_limit_is_waited_out_and_the_run_stays_on_one_commit(self) -> None:
        self.hub.repositories["someone/tiny"], self.hub.limited = FIXTURE / "model", 1
        self.visit("train?model=someone/tiny&data=./data/rows.jsonl&steps=1")
        self.press("Start training")
        self.reach("done")
        self.wait_for("the server is limiting requests (429); trying again in 2 s")
        weights = [path for _, path, _ in self.hub.front.requests if path.endswith(".safetensors")]
        self.assertTrue(weights and all(f"/resolve/{COMMIT}/" in path for path in weights), weights)

    def test_a_silent_hub_can_be_cancelled_holds_up_nothing_and_is_tried_again(self) -> None:
        self.hub.repositories[SMALL_MODEL], self.hub.front.stalls = grown(self.folder(), 1 << 18), {SMALL_MODEL}
        self.visit("")
        self.drop(ROOT / "examples/captain.jsonl")
        self.wait("location.hash.includes('model=smollm2-135m') && !location.hash.includes('example')")
        self.until(self.hub.front.stalled.is_set, "request")
        self.press("Cancel")
        self.wait_until_gone("Reading the model's tokenizer")

        self.drop(FIXTURE / "model", FIXTURE / "rows.jsonl")
        self.wait_for("9 rows of up to")
        self.hub.front.released.set()
        self.follow("train?model=smollm2-135m&data=captain.jsonl")
        self.press("Show the rows")
        self.wait_for("64 rows of up to")
