// Does the app's planning off the page's thread. Its Rust twin is crates/app/src/background/pending.rs.

import { initSync, work } from "./willfit.js";

onmessage = ({ data: { module, name, job } }) => {
  initSync({ module });
  postMessage(work(name, job));
};
