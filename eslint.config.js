import js from "@eslint/js";
import globals from "globals";

const WORKERS = ["web/worker.js", "web/planner.js", "web/files.js", "web/remote.js", "web/shelf.js"];

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": ["error", { destructuring: "all" }] } },
  { files: ["web/*.js"], ignores: WORKERS, languageOptions: { globals: globals.browser } },
  // worker.js sets these two on its global scope, where the wasm module finds them.
  { files: WORKERS, languageOptions: { globals: { ...globals.worker, willfitHost: "readonly", willfitFiles: "readonly" } } },
  { files: ["tests/web/*.js"], languageOptions: { globals: globals.node } },
];
