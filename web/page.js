// What the app needs of the page: the engine's worker, the address, files and downloads.
// Its Rust twin is crates/worker/src/browser/page.rs.

import { gathered, onDrop, pick } from "./picking.js";

/** Browsers limit how often the address may change, and a slider would change it in every frame. */
const ADDRESS_DELAY_MS = 300;

const TRAINING_KEY = "willfit-training-1";

const top = (path) => path.split("/")[0];
const viewOf = (link) => link.split("?")[0];

export class Page {
  lacksGpu = false;
  /** Read once, so that a run which brings the tab down is not resumed for ever. */
  wasTraining = mark(false);
  wantsControls = "willfitControls" in window;
  #worker;
  /** The user's files by path, kept here so that they outlive a worker. */
  #files = new Map();
  #status = { backend: null, state: null, losses: [], planned_bytes: null, error: null };
  /** What came before the app was listening. */
  #early = [];
  #tell = (update) => this.#early.push(update);
  #link;
  #newLink = location.hash.slice(1);
  #addressTimer;
  #hasUnsavedWork = false;
  #isDemo = false;
  #hasCheckpoint = false;

  constructor() {
    addEventListener("hashchange", () => {
      clearTimeout(this.#addressTimer);
      [this.#link, this.#newLink] = [undefined, location.hash.slice(1)];
      this.#tell();
    });
    addEventListener("beforeunload", (event) => {
      // The app speaks only of its own runs, and only when it draws.
      const isRunning = ["loading", "training", "paused"].includes(this.#status.state) && !this.#isDemo;
      if (this.#hasUnsavedWork || isRunning) event.preventDefault();
    });
    onDrop((found) => this.#take(found));
  }

  startEngine() {
    const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    worker.onmessage = ({ data: { update, download, death } }) => {
      if (worker !== this.#worker) return;
      if (update) this.#hear(update);
      if (download) save(download);
      if (death) this.#replaceEngine(death);
    };
    // A running worker catches its own errors.
    worker.onerror = (event) => this.fail(`The engine could not start: ${event.message ?? "it did not load"}.`);
    worker.postMessage({ hub: document.querySelector("meta[name=willfit-hub]").content });
    worker.postMessage({ files: this.#files });
    this.#worker = worker;
  }

  status() {
    const { backend, state, losses } = this.#status;
    return { ...this.#status, state: state ?? (backend ? "idle" : "loading"), losses: [...losses] };
  }

  send(command) {
    this.#worker.postMessage({ command });
  }

  listen(tell) {
    this.#tell = tell;
    this.#early.splice(0).forEach((update) => tell(update));
  }

  pick(folder) {
    this.#take(pick(folder));
  }

  /** What the user picks has a plain name. Hub ids and the site's own paths have a slash. */
  lacks(path) {
    return !path.includes("/") && ![...this.#files.keys()].some((known) => top(known) === path);
  }

  /** Another view or lesson is a new entry in the history. Other settings only amend the current one. */
  reflect(link, hasUnsavedWork) {
    this.#hasUnsavedWork = hasUnsavedWork;
    if (link === this.#link) return;
    const left = this.#link;
    this.#link = link;
    clearTimeout(this.#addressTimer);
    if (left !== undefined && viewOf(left) !== viewOf(link)) {
      // Its last change may still have been waiting.
      history.replaceState(null, "", `#${left}`);
      history.pushState(null, "", `#${link}`);
    } else {
      this.#addressTimer = setTimeout(() => history.replaceState(null, "", `#${link}`), ADDRESS_DELAY_MS);
    }
  }

  takeLink() {
    const link = this.#newLink;
    this.#newLink = undefined;
    return link;
  }

  uncover() {
    document.getElementById("cover").hidden = this.#status.state !== "failed";
  }

  fail(message) {
    Object.assign(this.#status, { state: "failed", error: message });
    document.getElementById("message").textContent = message;
    document.getElementById("cover").hidden = false;
  }

  #hear(json) {
    const update = JSON.parse(json);
    const status = this.#status;
    if (update.backend) [status.backend, this.lacksGpu] = [update.backend.backend, update.backend.why !== null];
    if (update.state === "loading") Object.assign(status, { losses: [], planned_bytes: null, error: null });
    if (update.stage || update.state === "loading") this.#isDemo = Boolean(update.stage);
    if (update.state) status.state = update.state;
    if (update.plan) {
      status.planned_bytes = update.plan.planned_bytes;
      status.backend = update.plan.snapshot.settings.device === "cpu" ? "cpu" : "webgpu";
    }
    if (update.step) status.losses.push(update.step.loss);
    if (update.resumed) status.losses = update.resumed.map((step) => step.loss);
    if (update.checkpointed || update.state === "loading") this.#hasCheckpoint = Boolean(update.checkpointed);
    if (update.checkpointed || update.state) mark(this.#hasCheckpoint && status.state === "training");
    if (update.error) status.error = update.error;
    this.#tell(json);
    dispatchEvent(new CustomEvent("willfit", { detail: update.event ?? update }));
  }

  /** Wasm cannot go on after a panic. One that never got going would only die again. */
  #replaceEngine(error) {
    this.#worker.terminate();
    if (!this.#status.backend) return this.fail(error);
    this.#hear(JSON.stringify({ replaced: error }));
    this.#hear(JSON.stringify({ error }));
    this.#hear(JSON.stringify({ state: "failed" }));
    this.startEngine();
  }

  /** `found` promises [path, File] pairs. Each top-level name replaces all that had that name before. */
  async #take(found) {
    try {
      const files = gathered(await found);
      const names = new Set(files.map(([path]) => top(path)));
      if (names.size === 0) throw new Error("there are none in that folder");
      this.#files = new Map([...[...this.#files].filter(([path]) => !names.has(top(path))), ...files]);
      this.#worker.postMessage({ files: this.#files });
      this.send(JSON.stringify({ identify: { paths: [...names] } }));
    } catch (error) {
      this.#hear(JSON.stringify({ not_taken: `The files could not be taken: ${error.message}` }));
    }
  }
}

let savedUrl;

/** Notes for this tab alone whether it is in the middle of a run, and returns what was noted before. */
function mark(isTraining) {
  try {
    const was = sessionStorage.getItem(TRAINING_KEY) === "true";
    sessionStorage.setItem(TRAINING_KEY, isTraining);
    return was;
  } catch {
    return false;
  }
}

export function save({ name, blob }) {
  if (savedUrl) URL.revokeObjectURL(savedUrl);
  savedUrl = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href: savedUrl, download: name }).click();
}
