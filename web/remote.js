// A file on a server. Weights are fetched and cached in chunks, so a cut download goes on where it stopped, even
// after a reload.

const CHUNK_BYTES = 8 << 20;
/** The number is the version of the cache's layout. */
const CACHE = "willfit-files-1";
/** Tries in a row that may fail without getting any further. */
const MAX_TRIES = 5;
/** With no time given, this many doubling waits outlast the hub's rate limit of five minutes. */
const MAX_WAITS = 12;
const LONGEST_BACKOFF_MS = 60_000;
/** Of all the waits for a rate limit in a row. */
const PATIENCE_MS = 903_000;
const FIRST_WAIT_MS = 500;
const SILENCE_MS = 30_000;
const PROGRESS_MS = 100;

/** An error that trying again would not mend. */
export function fault(cause, advice) {
  return Object.assign(new Error(cause), { advice });
}

/**
 * Gives `{size, commit, read(offset, length)}`, or undefined if the server has no such file. It is fetched from
 * `source` and kept under `url`, so a new commit that leaves the weights alone does not fetch them again.
 */
export async function openRemote(url, tell, source = url) {
  const name = decodeURIComponent(url.pathname.split("/").pop());
  const remote = new Remote(url.href, source.href, name, new Store(await openCache(), tell), tell);
  return name.endsWith(".safetensors") ? remote.openInChunks() : remote.openWhole();
}

/** Does `work(signal, heard)`, whose requests are ended once it has not called `heard` for a long time. */
async function watched(work) {
  const abort = new AbortController();
  let timer;
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => abort.abort(new Error("the server fell silent")), SILENCE_MS);
  };
  heard();
  try {
    return await work(abort.signal, heard);
  } finally {
    clearTimeout(timer);
    abort.abort();
  }
}

/** There is none over plain HTTP, nor in some private windows. */
const openCache = () => self.caches?.open(CACHE).catch(() => undefined);

/** Blobs by address. What the cache will not take is kept until the page closes. */
class Store {
  static #loose = new Map();

  constructor(cache, tell) {
    Object.assign(this, { cache, tell });
  }

  async get(key) {
    return Store.#loose.get(key) ?? (await this.cache?.match(key))?.blob();
  }

  async put(key, blob) {
    try {
      await this.cache.put(key, new Response(blob));
      Store.#loose.delete(key);
    } catch {
      const note = "The browser will not keep these downloads, so the next visit fetches them again.";
      if (Store.#loose.size === 0) this.tell({ note });
      Store.#loose.set(key, blob);
    }
  }

  async keys(prefix) {
    const cached = (await this.cache?.keys())?.map((request) => request.url) ?? [];
    return [...cached, ...Store.#loose.keys()].filter((key) => key.startsWith(prefix));
  }

  async delete(key) {
    Store.#loose.delete(key);
    await this.cache?.delete(key);
  }
}

class Remote {
  /** The indices of the chunks that are stored. */
  #have = new Set();
  #toldAt = 0;

  constructor(url, source, name, store, tell) {
    Object.assign(this, { url, source, name, store, tell });
  }

  /** A small file may come compressed, and then has neither a true length nor ranges. */
  async openWhole() {
    const blob = await this.#freshOrKept(async (signal, heard) => {
      const reader = (await this.#get(undefined, signal))?.body.getReader();
      if (!reader) return undefined;
      const parts = [];
      for (let bytes; (bytes = (await reader.read()).value); heard()) parts.push(bytes);
      return new Blob(parts);
    });
    const read = (offset, length) => blob.slice(offset, offset + length).arrayBuffer();
    return blob && { size: blob.size, commit: this.commit, read };
  }

  async openInChunks() {
    const description = await this.#freshOrKept(async (signal) => {
      const response = await this.#get("bytes=0-0", signal);
      await response?.body.cancel();
      return response && new Blob([JSON.stringify(describe(response))]);
    });
    if (!description) return undefined;
    Object.assign(this, JSON.parse(await description.text()));
    const current = this.#key("");
    for (const key of await this.store.keys(`${this.url}?`)) {
      if (key.startsWith(current)) this.#have.add(Number(key.slice(current.length)));
      else await this.store.delete(key);
    }
    return this;
  }

  async read(offset, length) {
    const end = Math.min(offset + length, this.size);
    const parts = [];
    for (let index = Math.floor(offset / CHUNK_BYTES); index * CHUNK_BYTES < end; index++) {
      if (!this.#have.has(index)) await this.#retry((signal, heard) => this.#download(index, signal, heard));
      const chunk = await this.store.get(this.#key(index));
      if (!chunk) throw fault("the browser has cleared its cache", "Start again");
      parts.push(chunk.slice(Math.max(0, offset - index * CHUNK_BYTES), end - index * CHUNK_BYTES));
    }
    return new Blob(parts).arrayBuffer();
  }

  #key(index) {
    return `${this.url}?${new URLSearchParams({ version: this.version, chunk: index })}`;
  }

  /** Asks the server. If it cannot be reached, the last answer serves. */
  async #freshOrKept(ask) {
    const kept = await this.store.get(this.url);
    try {
      const blob = await (kept ? watched(ask) : this.#retry(ask));
      await this.store.put(this.url, blob ?? new Blob());
      return blob;
    } catch (error) {
      if (!kept || error.advice) throw error;
      return kept.size > 0 ? kept : undefined;
    }
  }

  /** One chunk; or the whole file, from a server that knows no ranges. */
  async #download(index, signal, heard) {
    if (this.#have.has(index)) return;
    const end = Math.min(this.size, (index + 1) * CHUNK_BYTES);
    const response = await this.#get(`bytes=${index * CHUNK_BYTES}-${end - 1}`, signal);
    if (!response || describe(response).version !== this.version) {
      throw fault("it changed on the server while it was being fetched", "Start again");
    }
    const ranged = response.status === 206;
    const reader = response.body.getReader();
    let [position, parts] = [ranged ? index * CHUNK_BYTES : 0, []];
    while (position < (ranged ? end : this.size)) {
      let { value: bytes } = await reader.read();
      if (!bytes) throw new Error("the server sent no more");
      heard();
      while (bytes.length > 0 && position < this.size) {
        const current = Math.floor(position / CHUNK_BYTES);
        const chunkEnd = Math.min(this.size, (current + 1) * CHUNK_BYTES);
        const part = bytes.subarray(0, chunkEnd - position);
        parts.push(part);
        [bytes, position] = [bytes.subarray(part.length), position + part.length];
        if (position === chunkEnd) {
          await this.store.put(this.#key(current), new Blob(parts.splice(0)));
          this.#have.add(current);
        }
      }
      this.#report(position % CHUNK_BYTES);
    }
  }

  #report(partialBytes) {
    const chunkBytes = (index) => Math.min(CHUNK_BYTES, this.size - index * CHUNK_BYTES);
    const stored = [...this.#have].reduce((sum, index) => sum + chunkBytes(index), 0);
    if (stored < this.size && performance.now() - this.#toldAt < PROGRESS_MS) return;
    this.#toldAt = performance.now();
    const done_bytes = Math.min(this.size, stored + partialBytes);
    this.tell({ download: { file: this.name, done_bytes, total_bytes: this.size } });
  }

  async #get(range, signal) {
    const options = range ? { headers: { Range: range }, cache: "no-store" } : { cache: "no-cache" };
    const response = await fetch(this.source, { ...options, signal, referrerPolicy: "no-referrer" });
    const { status, headers } = response;
    if (response.ok) {
      this.commit ??= headers.get("X-Repo-Commit")?.match(/^[\w-]+$/)?.[0];
      return response;
    }
    const [answer, askedMs] = [`the server answered ${status}`, askedWaitMs(headers)];
    if (status === 429 || (status === 503 && askedMs !== undefined)) {
      throw Object.assign(new Error(`the server is limiting requests (${status})`), { isBusy: true, askedMs });
    }
    const code = headers.get("X-Error-Code");
    if (code === "RevisionNotFound") {
      throw fault("the hub has no such branch, tag or commit", "Check what follows the @, or write @main there");
    }
    // Storage refusing a signed address says nothing about the user's access, and another try gets a new address.
    const isStorage = response.redirected && !code && new URL(response.url).origin !== new URL(this.source).origin;
    if (status === 404 && !(isStorage && range)) return undefined;
    if (status >= 500 || status === 408 || isStorage) throw new Error(answer);
    const advice = "Check the name. A gated or private model must be downloaded first, and its folder dropped here";
    throw fault(answer, advice);
  }

  async #retry(attempt) {
    const backoffMs = (count) => Math.min(LONGEST_BACKOFF_MS, FIRST_WAIT_MS << (count - 1));
    for (let [failures, waits, waitedMs] = [0, 0, 0]; ; ) {
      const before = this.#have.size;
      try {
        return await watched(attempt);
      } catch (error) {
        if (error.advice) throw error;
        if (this.#have.size > before) [failures, waits, waitedMs] = [0, 0, 0];
        const count = error.isBusy ? ++waits : ++failures;
        // A server rounds its seconds down.
        const waitMs = error.askedMs === undefined ? backoffMs(count) : error.askedMs + 1000;
        if (error.isBusy) waitedMs += waitMs;
        if (waits > MAX_WAITS || waitedMs > PATIENCE_MS) {
          throw fault(`gave up waiting: ${error.message}`, "Start again later; the download goes on where it stopped");
        }
        if (failures === MAX_TRIES) {
          const advice = "Check the network and start again; the download goes on where it stopped";
          throw fault(`gave up after ${failures} tries: ${error.message}`, advice);
        }
        if (error.isBusy) this.tell({ note: `${this.name}: ${error.message}; trying again in ${waitMs / 1000} s` });
        await new Promise((resolve) => setTimeout(resolve, waitMs));
      }
    }
  }
}

/** The longer of what `RateLimit` and `Retry-After` say. Its Rust twin is crates/formats/src/hub/rate_limit.rs. */
function askedWaitMs(headers) {
  const spent = (headers.get("RateLimit") ?? "").matchAll(/;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)/g);
  const after = headers.get("Retry-After") ?? "";
  const now = Date.parse(headers.get("Date")) || Date.now();
  const afterMs = /^\d+$/.test(after) ? after * 1000 : Math.max(0, Date.parse(after) - now);
  const waits = [...[...spent].map(([, seconds]) => seconds * 1000), afterMs].filter(Number.isFinite);
  return waits.length > 0 ? Math.max(...waits) : undefined;
}

function describe({ status, headers }) {
  const size = Number(status === 206 ? headers.get("Content-Range")?.split("/")[1] : headers.get("Content-Length"));
  if (!(size > 0)) throw fault("the server does not say how large it is", "Serve it uncompressed, as a plain file");
  return { size, version: `${size} ${headers.get("ETag") ?? headers.get("Last-Modified")}` };
}
