"""The playground, on a laptop and on a phone."""

from typing import Any

from harness import BrowserCase

PHONE: dict[str, Any] = {"width": 390, "height": 844, "device_scale_factor": 2, "has_touch": True, "is_mobile": True}


class Play(BrowserCase):
    def tuned_losses(self, run: int) -> list[float]:
        news = [it["news"].get("steps") for it in self.heard("played") if it["id"] == run]
        return [step["loss"] for it in news if it and not it["is_base"] for step in it["steps"]]

    def test_runs_learn_and_a_small_budget_keeps_their_losses(self) -> None:
        self.visit("play")
        self.press("Train it")
        self.follow("play?memory=256KiB")
        self.wait_for("Recomputes every layer")
        self.press("Train it")
        self.wait_for("The same losses as Run 1")
        roomy, tight = self.tuned_losses(1), self.tuned_losses(2)
        self.assertLess(roomy[-1], roomy[0] / 10)
        for ours, theirs in zip(roomy[:10], tight[:10], strict=True):
            self.assertAlmostEqual(ours, theirs, delta=1e-4)
        self.assertEqual((self.status()["state"], self.errors), ("idle", []))

    def swipe(self, x: float, y: float, across: float, down: float) -> None:
        devtools = self.page.context.new_cdp_session(self.page)
        moves = [("touchMove", [{"x": x + across * n / 4, "y": y + down * n / 4}]) for n in range(1, 5)]
        for kind, points in [("touchStart", [{"x": x, "y": y}]), *moves, ("touchEnd", [])]:
            devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            self.draw()

    def tap(self, label: str) -> None:
        left, top, right, bottom = self.area(label)
        self.page.touchscreen.tap((left + right) / 2, (top + bottom) / 2)
        self.draw()

    def test_a_phone_at_a_pixel_ratio_of_two_is_sharp_and_takes_fingers(self) -> None:
        self.visit("", **PHONE)
        self.tap("Open the playground")
        self.assertEqual(self.page.evaluate("[app.width, app.height]"), [780, 1688])
        left, top, right, bottom = self.area("Budget slider")
        self.swipe(left + 20, (top + bottom) / 2, 2, -120)
        moved = self.area("Budget slider")
        self.assertLess(moved[1], top - 40, "an upright swipe scrolls the page")
        self.assertEqual(self.page.evaluate("location.hash"), "#play")
        self.swipe(right - 10, (moved[1] + moved[3]) / 2, -60, 1)
        self.wait("location.hash.includes('memory=')")
        self.tap("Train it")
        self.wait_for("three hundred four and twenty")
        self.assertEqual(self.beyond(390), [])
        self.assertEqual(self.errors, [])
