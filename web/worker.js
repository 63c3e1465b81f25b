// The engine's home. Its Rust twin is crates/worker/src/browser/mod.rs.

import { Engine, initSync } from "./engine.js";
import { Files } from "./files.js";
import * as shelf from "./shelf.js";

/** A file being written. Its Rust twin is crates/worker/src/browser/pieces.rs. */
class Pieces {
  #parts = [];

  add(bytes) {
    this.#parts.push(new Blob([bytes]));
  }

  blob() {
    return new Blob(this.#parts, { type: "application/octet-stream" });
  }

  offer(name) {
    postMessage({ download: { name, blob: this.blob() } });
  }
}

self.willfitShelf = shelf;
self.willfitHost = {
  post: (update) => postMessage({ update }),
  die: (death) => postMessage({ death }),

  /** A message to oneself lets others in and, unlike a timer, is not slowed in a hidden tab. */
  rest() {
    const { port1, port2 } = new MessageChannel();
    port2.postMessage(null);
    return new Promise((resolve) => (port1.onmessage = () => resolve(port1.close())));
  },

  whyNoGpu(hasSoftware) {
    let cause = "This browser has WebGPU but offers no graphics card: turn on its graphics acceleration";
    if (hasSoftware) cause = "This browser offers WebGPU only in software: turn on its graphics acceleration";
    if (!navigator.gpu) cause = "This browser has no WebGPU, or has it turned off: try a current Chrome or Edge";
    if (!isSecureContext) cause = "Browsers offer no WebGPU over plain HTTP: open the page by HTTPS or on localhost";
    return `${cause}. Until then, runs use one core of the CPU. Planning and the lessons need no GPU.`;
  },

  Pieces,
  storeFindings: shelf.writeFindings,
};

async function start() {
  const response = await fetch(new URL("engine_bg.wasm", import.meta.url));
  if (!response.ok) throw new Error(`the server answered ${response.status} for ${response.url}`);
  initSync({ module: await WebAssembly.compile(await response.arrayBuffer()) });
  return Engine.start((await shelf.readFindings()) ?? "");
}

const started = start().catch((error) => {
  willfitHost.die(`The engine could not start: ${error.message}. Reload to try again.`);
  return new Promise(() => {});
});

// Messages wait for the engine in the order in which they came.
onmessage = async ({ data: { hub, files, command } }) => {
  if (hub) self.willfitFiles = new Files(hub, (event) => postMessage({ update: JSON.stringify({ event }) }));
  const engine = await started;
  if (files) willfitFiles.picked = files;
  if (command) engine.receive(command);
};

// Running out of memory ends wasm without a panic.
function die(event, cause) {
  event.preventDefault();
  willfitHost.die(`The engine stopped (${cause}). It may have run out of memory: lower the budget and start again.`);
}
addEventListener("error", (event) => die(event, event.message));
addEventListener("unhandledrejection", (event) => die(event, event.reason));
