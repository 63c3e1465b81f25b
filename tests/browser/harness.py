"""A server for the built site on 127.0.0.1, and Chromium to open it."""

import os
import threading
import unittest
from dataclasses import dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from playwright.sync_api import Worker, sync_playwright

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


@dataclass
class Host:
    """What the server has besides the site, how it behaves, and what it was asked."""

    folders: dict[str, Path] = field(default_factory=dict)
    knows_ranges: bool = True
    # The answer is cut half way, once, for each range that starts at one of these.
    cuts: set[int] = field(default_factory=set)
    # A request for a path that has one of these in it gets no answer until the test ends.
    stalls: set[str] = field(default_factory=set)
    stalled: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    # The method, the path and the Range header.
    requests: list[tuple[str, str, str | None]] = field(default_factory=list)


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, host: Host, *arguments: Any) -> None:
        self.host = host
        super().__init__(*arguments)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        self.host.requests.append((self.command, self.path, self.headers["Range"]))

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def do_GET(self) -> None:
        name = self.path.removeprefix(PREFIX) or "index.html"
        if any(stall in name for stall in self.host.stalls):
            self.host.stalled.set()
            self.host.ended.wait()
            return None
        folder, _, file = name.rpartition("/")
        path = self.host.folders.get(folder, ROOT / "dist" / folder) / file
        if not self.path.startswith(PREFIX) or ".." in name or not path.is_file():
            return self.send_error(404)
        body = path.read_bytes() if not (self.headers["Range"] and self.host.knows_ranges) else None
        first, size = None, path.stat().st_size
        if body is None:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            with path.open("rb") as source:
                source.seek(first)
                body = source.read(last + 1 - first)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
        else:
            self.send_response(200)
        if name == "index.html":
            # No test may reach the real hub.
            assert b"https://huggingface.co" in body
            body = body.replace(b"https://huggingface.co", b"./hub")
        self.send_header("Content-Type", self.guess_type(path))
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        if first in self.host.cuts:
            self.host.cuts.remove(first)
            body = body[: len(body) // 2]
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        """The page hangs up on answers that it does not need whole."""


class BrowserCase(unittest.TestCase):
    """Each test has a server and a browser profile of its own."""

    def setUp(self) -> None:
        self.assertTrue((ROOT / "dist/index.html").exists(), "build the site with `cargo xtask web`")
        self.host = Host(folders={"models/tiny": FIXTURE / "model", "adapter": FIXTURE / "adapter", "data": FIXTURE})
        self.server = self.enterContext(Server(("127.0.0.1", 0), partial(Handler, self.host)))
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.addCleanup(self.server.shutdown)
        self.addCleanup(self.host.ended.set)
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
        self.page = browser.new_page(**context)
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda line: self.errors.append(line.text) if line.type == "error" else None)
        self.page.add_init_script("window.heard = []; addEventListener('willfit', (event) => heard.push(event.detail))")
        self.page.goto(f"http://{host}:{self.server.server_port}{PREFIX}#{link}")
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        self.wait("window.willfit?.status().backend && document.getElementById('cover').hidden")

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

    def click(self, x: int, y: int) -> None:
        """The app is a canvas, so its controls have only places. It must first draw what it has been told."""
        self.page.mouse.move(x, y)
        self.draw()
        self.page.mouse.click(x, y)
        self.draw()

    def draw(self) -> None:
        self.page.evaluate("async () => { for (let n = 0; n < 6; n++) await new Promise(requestAnimationFrame) }")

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
