"""A server for the built site on 127.0.0.1, and Chromium to open it."""

import mimetypes
import os
import tempfile
import time
import unittest
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from playwright.sync_api import Worker, sync_playwright

from hub import Behaviour, FileHandler, Hub, Server

ROOT = Path(__file__).resolve().parents[2]
FIXTURE = ROOT / "tests/fixtures/llama"
# The site must work from any sub-path.
PREFIX = "/some/class/"
# Not a secure context, though the browser resolves it to 127.0.0.1 too.
PLAIN_HOST = "classroom.test"
SOFTWARE_WEBGPU = [
    "--enable-unsafe-webgpu",
    "--enable-features=Vulkan",
    "--use-webgpu-adapter=swiftshader",
    "--use-vulkan=swiftshader",
    "--use-angle=swiftshader",
]
# Only so that a hang fails.
PATIENCE_MS = 900_000
CONTROL_PATIENCE_SECONDS = 90
IN_BAR = {"Play", "Plan", "Train", "Explain", "Learn", "Copy link", "Light", "Dark", "willfit's first page"}
LISTENERS = """
    window.heard = [];
    addEventListener("willfit", (event) => heard.push(event.detail));
    window.shown = "[]";
    window.willfitControls = (controls) => (shown = controls);
"""


@dataclass
class Host(Behaviour):
    """The site's own server, with what it has besides the site."""

    folders: dict[str, Path] = field(default_factory=dict)
    hub_origin: str = ""


class SiteHandler(FileHandler):
    behaviour: Host

    def do_GET(self) -> None:
        self.admit()
        name = self.path.removeprefix(PREFIX) or "index.html"
        folder, _, file = name.rpartition("/")
        path = self.behaviour.folders.get(folder, ROOT / "dist" / folder) / file
        if not self.path.startswith(PREFIX) or ".." in name or not path.is_file():
            return self.answer(404, {})
        headers = {"Content-Type": mimetypes.guess_type(path)[0] or "application/octet-stream"}
        if name != "index.html":
            return self.send_file(path, headers)
        # No test may reach the real hub.
        page = path.read_text()
        assert "https://huggingface.co" in page
        return self.answer(200, headers, page.replace("https://huggingface.co", self.behaviour.hub_origin).encode())


class BrowserCase(unittest.TestCase):
    """Each test has a server and a browser profile of its own."""

    def setUp(self) -> None:
        self.assertTrue((ROOT / "dist/index.html").exists(), "build the site with `cargo xtask web`")
        self.hub = Hub()
        self.addCleanup(self.hub.close)
        folders = {"models/tiny": FIXTURE / "model", "adapter": FIXTURE / "adapter", "data": FIXTURE}
        self.host = Host(folders=folders, hub_origin=self.hub.server.origin)
        self.server = Server(partial(SiteHandler, self.host))
        self.addCleanup(self.server.close)
        self.addCleanup(self.host.released.set)
        self.playwright = self.enterContext(sync_playwright())
        self.errors: list[str] = []

    def open(self, link: str = "", *, webgpu: bool = True, host: str = "127.0.0.1", **context: Any) -> None:
        flags = SOFTWARE_WEBGPU if webgpu else ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        resolver = f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = self.playwright.chromium.launch(
            executable_path=os.environ.get("WILLFIT_CHROMIUM"),
            args=[*flags, resolver, "--no-proxy-server"],
            # Chromium cannot have its sandbox as root.
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
        )
        self.addCleanup(browser.close)
        self.page = browser.new_context(**context).new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda line: self.errors.append(line.text) if line.type == "error" else None)
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.page.context.add_init_script(LISTENERS)
        self.page.goto(f"http://{host}:{self.server.server_port}{PREFIX}#{link}")
        self.wait_until_ready()

    def visit(self, link: str, height: int = 720, width: int = 1280, **context: Any) -> None:
        """With no WebGPU, which is quicker."""
        self.open(link, webgpu=False, viewport={"width": width, "height": height}, **context)
        self.page.set_default_timeout(1000 * CONTROL_PATIENCE_SECONDS)

    def folder(self) -> Path:
        return Path(self.enterContext(tempfile.TemporaryDirectory()))

    def wait_until_ready(self) -> None:
        self.wait("window.willfit && document.getElementById('cover').hidden")
        if not self.host.stalls:
            self.wait("willfit.status().backend")

    def wait(self, condition: str) -> None:
        """A failed run fails the test, unless that is the condition."""
        failed = "window.willfit?.status().state == 'failed'"
        self.page.wait_for_function(f"({condition}) || {failed}", polling=100)
        self.assertTrue(self.page.evaluate(f"Boolean({condition})"), f"{self.status()} {self.errors}")

    def reach(self, state: str) -> None:
        self.wait(f"willfit.status().state == '{state}'")

    def status(self) -> Any:
        return self.page.evaluate("willfit.status()")

    def heard(self, kind: str) -> Any:
        """The engine's updates of one kind, since the last start."""
        return self.page.evaluate("(kind) => heard.filter((it) => kind in it).map((it) => it[kind])", kind)

    def send(self, command: Any) -> None:
        self.page.evaluate("(command) => willfit.send(command)", command)

    def start(self, **settings: Any) -> None:
        self.page.evaluate("heard.length = 0")
        self.send({"start": {"settings": settings}})
        self.page.wait_for_function("heard.some((it) => it.state)", polling=100)

    def worker(self, script: str) -> Worker:
        return next(worker for worker in self.page.workers if worker.url.endswith(script))

    def drop(self, *paths: Path) -> None:
        devtools = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in "dragEnter", "dragOver", "drop":
            devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 400, "y": 300, "data": data})

    def click(self, x: float, y: float) -> None:
        """The app must first draw what it has been told."""
        self.page.mouse.move(x, y)
        self.draw()
        self.page.mouse.click(x, y)
        self.draw()

    def reload(self) -> None:
        self.page.reload()
        self.wait_until_ready()

    def follow(self, link: str) -> None:
        self.page.evaluate("(link) => { location.hash = link }", link)
        self.draw()

    def controls(self) -> list[Any]:
        """All that the last frame showed: each with its role, label, value and area."""
        return [it for it in self.page.evaluate("JSON.parse(shown)") if it["role"] != "TextRun"]

    def texts(self) -> list[str]:
        widgets = [it for it in self.controls() if it["role"] != "Painted"]
        return [text for it in widgets for text in (it["label"], it["value"]) if text]

    def paints(self, text: str) -> bool:
        """For the labels of maps and charts, which are drawn only while they are in sight."""
        return any(it["value"] == text for it in self.controls() if it["role"] == "Painted")

    def is_in_sight(self, text: str) -> bool:
        self.wait_for(text)
        self.draw()
        areas = [it["area"] for it in self.controls() if text in f"{it['label']} {it['value']}"]
        return any(area[1] > 0 and area[3] < self.page.evaluate("innerHeight") for area in areas)

    def sees(self, text: str) -> bool:
        return any(text in shown for shown in self.texts())

    def until(self, find: Any, what: str) -> Any:
        deadline = time.monotonic() + CONTROL_PATIENCE_SECONDS
        while not (found := find()):
            self.assertLess(time.monotonic(), deadline, f"no {what} in {self.texts()} {self.errors}")
            self.page.wait_for_timeout(100)
        return found

    def wait_for(self, text: str) -> str:
        """Returns the whole of the text that has it."""
        return str(self.until(lambda: next((shown for shown in self.texts() if text in shown), None), text))

    def wait_until_gone(self, text: str) -> None:
        self.until(lambda: not self.sees(text), f"end of {text}")

    def area(self, label: str) -> list[float]:
        """Of a control, once it has been scrolled into sight and stands still."""

        def find() -> Any:
            return next((it["area"] for it in self.controls() if it["label"] == label and it["role"] != "Label"), None)

        def settled() -> Any:
            before = find()
            self.draw()
            if not before or find() != before:
                return None
            left, top, _, bottom = before
            height = self.page.evaluate("innerHeight")
            bar_bottom = max(it["area"][3] for it in self.controls() if it["label"] == "Learn") + 6
            if label in IN_BAR or (top >= bar_bottom and bottom <= height):
                return before
            self.page.mouse.move(left - 2, height / 2)
            self.page.mouse.wheel(0, (top + bottom - height) / 2)
            return None

        return list(self.until(settled, label))

    def scroll_to(self, text: str) -> None:
        """Brings a heading to the top of the window."""
        top = self.until(lambda: [it["area"][1] for it in self.controls() if it["value"] == text], text)[0]
        self.page.mouse.move(self.page.evaluate("innerWidth") - 16, 300)
        self.page.mouse.wheel(0, top - 100)
        self.draw()

    def beyond(self, width: int) -> list[Any]:
        """The controls that run off the right edge."""
        return [it for it in self.controls() if it["role"] != "Painted" and it["area"][2] > width + 0.5]

    def press(self, label: str, across: float = 0.5, down: float = 0.5) -> None:
        left, top, right, bottom = self.area(label)
        self.click(left + across * (right - left), top + down * (bottom - top))

    def fill(self, label: str, text: str) -> None:
        self.press(label)
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(text)
        self.draw()

    def draw(self) -> None:
        self.page.evaluate("async () => { for (let n = 0; n < 3; n++) await new Promise(requestAnimationFrame) }")

    def asks_before_leaving(self) -> bool:
        return not self.page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    def watch_jobs(self) -> None:
        """From now on, `jobs` holds the latest result of each kind of background job."""
        self.page.evaluate("""() => {
            const ask = willfitAside;
            window.jobs = {};
            window.willfitAside = async (name, job) => {
                const result = await ask(name, job);
                jobs[name] = JSON.parse(result);
                return result;
            };
        }""")
