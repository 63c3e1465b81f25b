// The engine's home. Its Rust twin is crates/worker/src/browser/mod.rs.

import { Files } from "./files.js";
import { Engine, initSync } from "./willfit.js";

let engine;
let pieces = [];

self.willfitHost = {
  post: (update) => postMessage({ update }),
  die: (death) => postMessage({ death }),

  /** A message to oneself lets others in and, unlike a timer, is not slowed in a hidden tab. */
  rest() {
    const { port1, port2 } = new MessageChannel();
    port2.postMessage(null);
    return new Promise((resolve) => (port1.onmessage = () => resolve(port1.close())));
  },

  whyNoGpu() {
    let cause = "This browser has WebGPU but offers no graphics card: turn on its graphics acceleration";
    if (!navigator.gpu) cause = "This browser has no WebGPU, or has it turned off: try a current Chrome or Edge";
    if (!isSecureContext) cause = "Browsers offer no WebGPU over plain HTTP: open the page by HTTPS or on localhost";
    return `${cause}. Until then, runs use one core of the CPU. Planning and the lessons need no GPU.`;
  },

  beginDownload: () => (pieces = []),
  extendDownload: (bytes) => pieces.push(new Blob([bytes])),
  offerDownload(name) {
    postMessage({ download: { name, blob: new Blob(pieces.splice(0), { type: "application/zip" }) } });
  },
};

onmessage = ({ data: { module, hub, files, command } }) => {
  if (module) {
    self.willfitFiles = new Files(hub, (event) => postMessage({ update: JSON.stringify({ event }) }));
    initSync({ module });
    engine = Engine.start();
  }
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
