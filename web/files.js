// Where a path leads: to a file of the user's, to the site's own host (`./models/tiny`) or to the hub.
// Its Rust twin is crates/worker/src/browser/files.rs.

import { fault, openRemote } from "./remote.js";

const SITE = new URL("..", import.meta.url);

const isOnSite = (path) => /^\.{0,2}\//.test(path);
const encode = (path) => path.split("/").map(encodeURIComponent).join("/");

export class Files {
  /** Files by path. */
  picked = new Map();
  #hub;
  #tell;

  constructor(hub, tell) {
    this.#hub = new URL(hub.replace(/\/*$/, "/"), SITE);
    this.#tell = tell;
  }

  kindOf(path) {
    // A web server lists nothing, so only the name can say.
    if (isOnSite(path)) return /\.(jsonl?|ndjson|txt|md|[ct]sv|parquet|gz)$/i.test(path) ? "file" : "folder";
    if (this.picked.has(path)) return "file";
    return [...this.picked.keys()].some((known) => known.startsWith(`${path}/`)) ? "folder" : undefined;
  }

  list(folder) {
    const inside = [...this.picked.keys()].filter((path) => path.startsWith(`${folder}/`));
    return [...new Set(inside.map((path) => path.slice(folder.length + 1).split("/")[0]))].sort();
  }

  /**
   * Gives `{size, commit, read(offset, length)}`, or undefined if there is no such file. A path on the hub starts with
   * its `repository`, which is `owner/name` or `owner/name@revision`, and is read at `commit` if that is given.
   */
  async open(path, repository, commit) {
    if (repository) {
      const [id, revision = "main"] = repository.replace(/%2f/gi, "/").split("@");
      const file = encode(path.slice(repository.length + 1));
      const at = (revision) => new URL(`${encode(id)}/resolve/${encodeURIComponent(revision)}/${file}`, this.#hub);
      return openRemote(at(revision), this.#tell, at(commit || revision));
    }
    if (isOnSite(path)) {
      const url = new URL(encode(path), SITE);
      if (url.origin !== SITE.origin) throw fault("it is on another host", "Give a hub id, or a path on this site");
      return openRemote(url, this.#tell);
    }
    const file = this.picked.get(path);
    return file && { size: file.size, read: (offset, length) => file.slice(offset, offset + length).arrayBuffer() };
  }
}
