"""The Plan view and the lessons, as a page shows them."""

import re
from xml.etree import ElementTree

from harness import BrowserCase

SMALL = "plan?model=llama-3.2-1b&gpu=rtx-3070&host_memory=32GiB"
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def sizes(text: str) -> list[float]:
    return [float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+) ([KMG]iB)", text)]


class Plan(BrowserCase):
    def test_a_verdict_gives_the_ram_and_is_withheld_when_it_would_mislead(self) -> None:
        self.visit("plan?model=llama-3.1-8b&gpu=rtx-3060")
        self.assertRegex(self.wait_for("on rtx-3060 and"), r"and [\d.]+ GiB of RAM")
        self.assertTrue(self.sees("The RAM budget is taken to be"))
        self.fill("RAM", "1MiB")
        self.wait_for("over the RAM budget of 1.0 MiB")
        self.follow(f"{SMALL}&memory=80GiB")
        self.assertTrue(self.wait_for("but rtx-3070 has 8.00 GiB") and not self.sees("It fits"))
        self.press("Use the card's own budget")
        self.fill("Row length", "131,07")
        self.assertTrue(self.wait_for("whole number") and self.sees("No verdict") and not self.sees("It fits"))
        self.fill("Row length", "131,073")
        self.wait_for("Rows of 131,073 tokens are longer than the 131,072")

    def test_a_change_that_is_offered_fits(self) -> None:
        self.visit("plan?model=llama-3.1-70b&gpu=rtx-3060&host_memory=64GiB&offload=none&textbook=keep")
        self.press("Turn the textbook switches off; Base: NF4; May offload: auto")
        self.wait_for("It fits")

    def test_a_lever_can_be_undone_and_each_method_keeps_its_settings(self) -> None:
        self.visit("plan?model=smollm2-135m&gpu=rtx-3070&rank=8")
        self.wait_for("Use Rows of 1,024 tokens")
        self.press("Use Micro-batch of 2048")
        self.fill("Row length", "4096")
        self.wait_for("“Micro-batch”: a row of 4096 tokens")
        self.press("Reset Micro-batch")
        self.press("Full")
        self.wait_for("Kept for LoRA: Rank")
        self.press("LoRA")
        self.wait("location.hash.includes('rank=8') && !location.hash.includes('micro')")

    def test_axes_follow_the_plan_and_labels_tell_tensors_apart(self) -> None:
        self.visit(SMALL)
        self.scroll_to("Peak against row length")
        self.until(lambda: self.paints("65,536"), "axis")
        self.assertFalse(self.paints("150 GiB"))
        self.follow("plan?model=llama-3.2-1b&gpu=h100&method=full&max_length=128&batch=1")
        self.until(lambda: self.paints("150 GiB"), "new axis")
        self.area("Tensors by time and address")
        self.assertTrue(self.paints("up_proj gradient") and self.paints("up_proj first moment"))

    def test_a_split_tensor_is_described_whole_and_the_map_is_saved_as_svg(self) -> None:
        self.visit(f"{SMALL}&offload=none&recompute=layers&memory=3GiB")
        self.wait_for("It fits")
        table = self.until(lambda: [it for it in self.controls() if "embed_tokens  " in (it["value"] or "")], "table")
        self.page.mouse.move(600, table[0]["area"][1] + 4)
        self.assertTrue(self.wait_for("128,256 \u00d7 2,048 bf16: 501 MiB in all") and self.sees(" of 16, "))

        with self.page.expect_download() as download:
            self.press("Save as SVG")
        picture = ElementTree.parse(download.value.path()).getroot()
        texts = [it.text or "" for it in picture.iter("{http://www.w3.org/2000/svg}text")]
        self.assertEqual(download.value.suggested_filename, "memory-map.svg")
        self.assertEqual(sizes(texts[0]), sizes(self.wait_for("on rtx-3070 and"))[:1])
        self.assertLessEqual({"Forward", "Backward", "Budget 3.00 GiB", "mlp.up_proj  512 MiB"}, set(texts))
        self.assertGreater(len(list(picture.iter("{http://www.w3.org/2000/svg}rect"))), 1000)

    def test_a_planner_that_failed_once_is_tried_again(self) -> None:
        self.visit("explain")
        self.page.evaluate("""() => {
            const ask = willfitAside;
            window.willfitAside = () => ((window.willfitAside = ask), Promise.reject("it did not load"));
        }""")
        self.press("Plan")
        self.wait_for("it did not load")
        self.press("Try again")
        self.wait_for("It fits")

    def test_the_curve_is_planned_in_a_worker_and_a_point_is_taken(self) -> None:
        self.visit("explain")
        self.watch_jobs()
        self.follow("plan?model=llama-3.1-8b&gpu=rtx-4090")
        self.press("Step time by device memory", across=0.05, down=0.08)
        smallest = self.page.evaluate("jobs.trade.Ok.at(-1).levers")
        self.wait(f"location.hash.includes('block_tokens={smallest['block_tokens']}')")
        self.assertIn("weights", self.wait_for("offloads activations"))

    def test_a_failures_lesson_draws_the_pool_adds_up_and_stays_within_1100_px(self) -> None:
        self.visit("learn/whole-step", width=1100)
        self.wait_for("The job is pi0")
        self.press("Weights")
        parts, whole = self.wait_for(" in all").split(" in all")[0].rsplit(": about ", 1)
        self.assertAlmostEqual(sum(sizes(parts)) / sizes(whole)[0], 1, delta=0.03)
        pool = self.wait_for("of which its pool has ").rsplit("has ", 1)[1]
        self.area("Tensors by time and address")
        self.assertTrue(self.paints(f"Pool {pool}"))
        self.assertEqual(self.beyond(1100), [])

    def test_the_keyboard_scrolls_a_log(self) -> None:
        def top(text: str) -> float:
            return min(float(it["area"][1]) for it in self.controls() if text in f"{it['label']} {it['value']}")

        self.visit("learn/long-row", height=900)
        before = top("OutOfMemoryError") if self.wait_for("OutOfMemoryError") else 0
        self.press("The log")
        self.page.keyboard.press("PageUp")
        self.until(lambda: top("OutOfMemoryError") > before + 50, "scrolling")
