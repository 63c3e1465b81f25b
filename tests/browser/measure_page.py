"""By hand, on an idle machine: how soon the playground learns, and how the trade-off curve treats the frames.

cargo xtask browser --pattern measure_page.py
"""

import statistics

from harness import BrowserCase

TRIES = 3
# Notes when the pointer is next pressed, when each update comes, and how long each job and each frame takes.
WATCH = """() => {
    const [ask, frame] = [willfitAside, requestAnimationFrame];
    Object.assign(window, { stamps: [], jobs: {}, frameMs: [] });
    addEventListener("pointerdown", () => (window.pressedAt = performance.now()), { capture: true });
    addEventListener("willfit", ({ detail }) => stamps.push([performance.now(), detail.played?.news]));
    window.willfitAside = (name, job) => ask(name, job).finally(() => (jobs[name] = performance.now()));
    window.requestAnimationFrame = (draw) => frame((time) => {
        const start = performance.now();
        draw(time);
        frameMs.push([start, performance.now() - start]);
    });
}"""


class Measure(BrowserCase):
    def begin(self, link: str) -> None:
        self.visit(link)
        self.page.evaluate(WATCH)

    def test_the_playground(self) -> None:
        tries = []
        for _ in range(TRIES):
            self.begin("play")
            self.wait_for("It fits")
            self.press("Train it")
            self.wait("stamps.some(([, news]) => news && 'ended' in news)")
            pressed_ms, stamps = self.page.evaluate("[pressedAt, stamps]")
            seconds = []
            for is_base in True, False:
                batches = [(at, news["steps"]) for at, news in stamps if "steps" in (news or {})]
                losses = [(at, step["loss"]) for at, it in batches if it["is_base"] == is_base for step in it["steps"]]
                seconds.append(next(at for at, loss in losses if loss < losses[0][1] / 2))
            tries.append([(at - pressed_ms) / 1000 for at in [*seconds, stamps[-1][0]]])
            self.page.close()
        base, tuned, end = (statistics.median(column) for column in zip(*tries, strict=True))
        print(
            f"\nthe base's loss has halved after {base:.1f} s, the run's after {tuned:.1f} s; it ends after {end:.1f} s"
        )

    def test_the_curve(self) -> None:
        for job in "gpu=rtx-4090", "gpu=h100&method=full", "gpu=rtx-3060&quantize=nf4&max_length=32768":
            tries = []
            for _ in range(TRIES):
                self.begin("explain")
                started_ms = self.page.evaluate(f"(location.hash = 'plan?model=llama-3.1-8b&{job}', performance.now())")
                self.wait("jobs.trade")
                jobs, frames = self.page.evaluate("[jobs, frameMs]")
                during = [ms for at, ms in frames if jobs["draw"] <= at <= jobs["trade"]]
                tries.append([(jobs["trade"] - started_ms) / 1000, statistics.median(during), max(during)])
                self.page.close()
            seconds, usual_ms, longest_ms = (statistics.median(column) for column in zip(*tries, strict=True))
            print(f"\n{job}: complete after {seconds:.2f} s; frames of {usual_ms:.0f} ms, at most {longest_ms:.0f} ms")
