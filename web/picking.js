// Files from the user, as [path, File] pairs. A File is only a handle: nothing is read here.

const isHidden = (path) => path.split("/").some((name) => name.startsWith("."));

// The Rust twin of these and of `gathered` is crates/worker/src/dropped.rs.
const ENDINGS_OF_PARTS = [".safetensors", ".index.json", "config.json", ".jinja"];
const NAMES_OF_PARTS = [
  ...["tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json"],
  ...["chat_template.json", "run.json", "README.md", "LICENSE", ".gitattributes"],
];
const isPart = (path) =>
  !path.includes("/") && (NAMES_OF_PARTS.includes(path) || ENDINGS_OF_PARTS.some((ending) => path.endsWith(ending)));

/** Puts the loose files of a model or an adapter into one folder. A config that comes alone stays a file. */
export function gathered(files) {
  const parts = files.map(([path]) => path).filter(isPart);
  const hasWeights = parts.some((name) => name.endsWith(".safetensors"));
  if (!hasWeights && !(parts.includes("config.json") && parts.length > 1)) return files;
  const folder = parts.some((name) => name.startsWith("adapter_")) ? "dropped-adapter" : "dropped-model";
  return files.map(([path, file]) => [isPart(path) ? `${folder}/${path}` : path, file]);
}

/** Never resolves if the dialog is cancelled. */
export function pick(folder) {
  const input = Object.assign(document.createElement("input"), { type: "file", multiple: true });
  input.webkitdirectory = folder;
  return new Promise((resolve) => {
    input.onchange = () => {
      const files = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
      resolve(files.filter(([path]) => !folder || !isHidden(path)));
    };
    input.click();
  });
}

/** Takes drops before the canvas does, which would read a model's weights whole. */
export function onDrop(take) {
  const hint = document.getElementById("drop-hint");
  const listen = (type, react) => {
    const listener = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      hint.hidden = type !== "dragover";
      react?.(event);
    };
    addEventListener(type, listener, { capture: true });
  };
  listen("dragover");
  listen("dragleave");
  listen("drop", ({ dataTransfer }) => {
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    // The items last only until this handler returns.
    const found = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    const files = found.map(([entry, file]) => (entry?.isDirectory ? walk(entry) : [[file.name, file]]));
    take(Promise.all(files).then((lists) => lists.flat()));
  });
}

async function walk(entry) {
  const call = (owner, method) => new Promise((resolve, reject) => owner[method](resolve, reject));
  if (entry.isFile) return [[entry.fullPath.slice(1), await call(entry, "file")]];
  const reader = entry.createReader();
  const files = [];
  for (let batch; (batch = await call(reader, "readEntries")).length > 0; ) {
    for (const child of batch) if (!isHidden(child.name)) files.push(...(await walk(child)));
  }
  return files;
}
