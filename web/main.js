// Starts the app, its engine and its planners. All are the same wasm module, compiled once.

import { workersOf } from "./aside.js";
import { Page } from "./page.js";
import init, { start } from "./willfit.js";

const page = new Page();
window.willfit = { status: () => page.status(), send: (command) => page.send(JSON.stringify(command)) };

try {
  const response = await fetch(new URL("willfit_bg.wasm", import.meta.url));
  if (!response.ok) throw new Error(`the server answered ${response.status} for ${response.url}`);
  // Not compileStreaming, which refuses a server that does not know the type of a .wasm file.
  const module = await WebAssembly.compile(await response.arrayBuffer());
  page.startEngine(module);
  window.willfitAside = workersOf(module);
  await init({ module_or_path: module });
  await start(document.getElementById("app"), page);
  page.uncover();
} catch (error) {
  page.fail(`willfit could not start: ${error.message ?? error}. It needs WebAssembly and WebGL. Reload to try again.`);
}
