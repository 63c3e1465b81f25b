// The web workers that plan for the app. The app limits how many jobs it has at once.

/** Returns a function that promises a job's result, and on failure is refused with the cause in words. */
export function workersOf(module) {
  const idle = [];
  return (name, job) =>
    new Promise((resolve, reject) => {
      const worker = idle.pop() ?? new Worker(new URL("planner.js", import.meta.url), { type: "module" });
      worker.onmessage = ({ data }) => {
        idle.push(worker);
        resolve(data);
      };
      // Wasm cannot go on after a panic, so the next job gets a new worker.
      worker.onerror = (event) => {
        event.preventDefault();
        worker.terminate();
        reject(`the planner stopped (${event.message ?? "it did not load"})`);
      };
      worker.postMessage({ module, name, job });
    });
}
