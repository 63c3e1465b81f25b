// Starts the app and its planners, which are one wasm module, and then the engine, which fetches its own.

import { workersOf } from "./aside.js";
import { Page, save } from "./page.js";
import { believePixelRatio } from "./pixels.js";
import init, { start } from "./willfit.js";

const page = new Page();
window.willfit = { status: () => page.status(), send: (command) => page.send(JSON.stringify(command)) };

try {
  const response = await fetch(new URL("willfit_bg.wasm", import.meta.url));
  if (!response.ok) throw new Error(`the server answered ${response.status} for ${response.url}`);
  // Not compileStreaming, which refuses a server that does not know the type of a .wasm file.
  const module = await WebAssembly.compile(await response.arrayBuffer());
  page.startEngine();
  window.willfitAside = workersOf(module);
  window.willfitSave = (name, text) => save({ name, blob: new Blob([text], { type: "application/octet-stream" }) });
  believePixelRatio();
  await init({ module_or_path: module });
  const canvas = document.getElementById("app");
  // The app gets this context. It smooths its own edges, and multisampling is slow without a GPU.
  canvas.getContext("webgl2", { antialias: false });
  await start(canvas, page);
  page.uncover();
} catch (error) {
  page.fail(`willfit could not start: ${error.message ?? error}. It needs WebAssembly and WebGL. Reload to try again.`);
}
