// The browser's storage: the checkpoints of one run, and the tuner's findings.
// Its Rust twin is crates/worker/src/browser/shelf.rs.

/** The number is the version of all that it holds. */
const DATABASE = "willfit-shelf-1";
/** Long enough for a page that is being reloaded to let go. */
const LOCK_PATIENCE_MS = 2000;

let database;
let hasClaimed = false;

const done = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = () => resolve(request.result);
    request.onerror = request.onabort = () => reject(request.error ?? new Error("the browser's storage refused"));
  });

/** Does `work` on one store, in one transaction, and gives the result of the request that it returns. */
async function within(name, mode, work) {
  if (!database) {
    const opening = indexedDB.open(DATABASE);
    opening.onupgradeneeded = () => ["checkpoints", "findings"].forEach((store) => opening.result.createObjectStore(store));
    database = await done(opening);
  }
  const transaction = database.transaction(name, mode);
  const request = work(transaction.objectStore(name));
  await done(transaction).catch((error) => {
    throw (transaction.error ?? error).name === "QuotaExceededError" ? new Error("the browser's storage is full") : error;
  });
  return request.result;
}

/** Two tabs must not write the same run. Over plain HTTP there are no locks. */
export async function claim() {
  if (hasClaimed || !navigator.locks) return;
  await new Promise((resolve, reject) => {
    const holdForGood = () => new Promise(() => resolve());
    const taken = () => reject(new Error("another tab of this site is keeping its run. Close that tab first"));
    navigator.locks.request(DATABASE, { signal: AbortSignal.timeout(LOCK_PATIENCE_MS) }, holdForGood).catch(taken);
  });
  hasClaimed = true;
}

export async function newestNote() {
  return (await within("checkpoints", "readonly", (store) => store.getAll())).at(-1)?.note;
}

export function put(draft, note, held) {
  return within("checkpoints", "readwrite", (store) => {
    store.getAllKeys().onsuccess = ({ target }) => {
      target.result.filter((step) => !held.includes(step)).forEach((step) => store.delete(step));
    };
    return store.put({ note, blob: draft.blob() }, held.at(-1));
  });
}

export async function open(step) {
  await claim();
  const { blob } = (await within("checkpoints", "readonly", (store) => store.get(step))) ?? {};
  if (!blob) throw new Error("the browser has cleared its storage");
  const readNow = (offset, length) => new FileReaderSync().readAsArrayBuffer(blob.slice(offset, offset + length));
  return { size: blob.size, readNow };
}

export async function clear() {
  await claim();
  await within("checkpoints", "readwrite", (store) => store.clear());
}

/** Without storage, as in some private windows, each visit tunes again. */
export const readFindings = () => within("findings", "readonly", (store) => store.get("all")).catch(() => undefined);
export const writeFindings = (json) => within("findings", "readwrite", (store) => store.put(json, "all")).catch(() => {});
