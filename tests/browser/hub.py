"""A stand-in for the model hub on 127.0.0.1.

Like the real one, it is on another origin than the page, and sends weights on to storage on a third.
"""

import threading
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

COMMIT = "c" * 40
EXPOSED = "X-Repo-Commit, X-Error-Code, X-Error-Message, RateLimit, ETag, Content-Range"


@dataclass
class Behaviour:
    """What a server has been told to do, and what it was asked."""

    knows_ranges: bool = True
    # The answer is cut half way, once, for each range that starts at one of these.
    cuts: set[int] = field(default_factory=set)
    # A request for a path that has one of these in it gets no answer until `released` is set.
    stalls: set[str] = field(default_factory=set)
    stalled: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    # The method, the path and the Range header.
    requests: list[tuple[str, str, str | None]] = field(default_factory=list)


class FileHandler(BaseHTTPRequestHandler):
    def __init__(self, behaviour: Behaviour, *arguments: Any) -> None:
        self.behaviour = behaviour
        super().__init__(*arguments)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def admit(self) -> None:
        """Notes the request, and holds it if it is to stall."""
        self.behaviour.requests.append((self.command, self.path, self.headers["Range"]))
        if any(stall in self.path for stall in self.behaviour.stalls):
            self.behaviour.stalled.set()
            self.behaviour.released.wait()

    def answer(self, status: int, headers: dict[str, str], body: bytes = b"", length: int | None = None) -> None:
        self.send_response(status)
        open_to_pages = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": EXPOSED}
        for name, value in (open_to_pages | headers | {"Content-Length": str(length or len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def send_file(self, path: Path, headers: dict[str, str]) -> None:
        headers = headers | {"ETag": f'"{path.stat().st_mtime_ns}"'}
        if not (self.headers["Range"] and self.behaviour.knows_ranges):
            return self.answer(200, headers, path.read_bytes())
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with path.open("rb") as source:
            source.seek(first)
            body = source.read(last + 1 - first)
        headers["Content-Range"] = f"bytes {first}-{last}/{path.stat().st_size}"
        is_cut = first in self.behaviour.cuts
        self.behaviour.cuts.discard(first)
        return self.answer(206, headers, body[: len(body) // 2] if is_cut else body, len(body))

    def do_OPTIONS(self) -> None:
        self.answer(200, {"Access-Control-Allow-Headers": "range, cache-control, pragma"})


class Server(ThreadingHTTPServer):
    def __init__(self, handler: Any) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The page hangs up on answers that it does not need whole."""

    def close(self) -> None:
        self.shutdown()
        self.socket.close()


class Hub:
    def __init__(self) -> None:
        self.repositories: dict[str, Path] = {}
        self.gated: set[str] = set()
        # So many of the next requests are refused, each with a wait of one second.
        self.limited = 0
        self.front, self.storage = Behaviour(), Behaviour()
        self.storage_server = Server(partial(StorageHandler, self))
        self.server = Server(partial(HubHandler, self))

    def close(self) -> None:
        for behaviour, server in (self.front, self.server), (self.storage, self.storage_server):
            behaviour.released.set()
            server.close()


class HubHandler(FileHandler):
    def __init__(self, hub: Hub, *arguments: Any) -> None:
        self.hub = hub
        super().__init__(hub.front, *arguments)

    def do_GET(self) -> None:
        self.admit()
        name, _, rest = self.path.removeprefix("/").partition("/resolve/")
        revision, _, file = rest.partition("/")
        if self.hub.limited > 0:
            self.hub.limited -= 1
            return self.answer(429, {"RateLimit": '"resolvers";r=0;t=1'})
        if name in self.hub.gated:
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if name not in self.hub.repositories:
            # The hub does not tell a stranger whether a repository is private or missing.
            return self.answer(401, {"X-Error-Message": "Invalid username or password."})
        if revision not in ("main", COMMIT):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        path, headers = self.hub.repositories[name] / file, {"X-Repo-Commit": COMMIT}
        if ".." in file or not path.is_file():
            return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        if file.endswith(".safetensors"):
            return self.answer(302, headers | {"Location": f"{self.hub.storage_server.origin}/{name}/{file}?signed=1"})
        return self.send_file(path, headers)


class StorageHandler(FileHandler):
    def __init__(self, hub: Hub, *arguments: Any) -> None:
        self.hub = hub
        super().__init__(hub.storage, *arguments)

    def do_GET(self) -> None:
        self.admit()
        name, _, file = self.path.removeprefix("/").removesuffix("?signed=1").rpartition("/")
        self.send_file(self.hub.repositories[name] / file, {})
