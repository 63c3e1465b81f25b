// The page's downloads, against a hub and its storage on loopback ports. Run by `npm test`.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";

import { Files } from "../../web/files.js";

globalThis.self ??= globalThis;
const COMMIT = "c".repeat(40);
const WEIGHTS = "twelve bytes";
/** Answers that never begin, and that never end. */
const [SILENT, STALLED] = [Symbol(), Symbol()];

async function listen(context, answer) {
  const server = createServer((request, response) => {
    const given = answer(request);
    if (given === SILENT) return;
    if (given === STALLED) return response.writeHead(200).write("{");
    const [status, headers, body] = given;
    response.writeHead(status, { connection: "close", ...headers }).end(body);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  context.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Each server first gives the answers in its list. The page's waits are noted, and pass at once. */
async function page(context, { atHub = [], atStorage = [], longestTimerMs = Infinity }) {
  const [paths, notes, waits] = [[], [], []];
  const storage = await listen(context, ({ headers }) => {
    const [from, to] = headers.range.slice("bytes=".length).split("-").map(Number);
    const range = { "content-range": `bytes ${from}-${to}/${WEIGHTS.length}`, etag: "w" };
    return atStorage.shift() ?? [206, range, WEIGHTS.slice(from, to + 1)];
  });
  const hub = await listen(context, ({ url }) => {
    paths.push(url);
    const usual = url.endsWith(".json") ? [200, { "x-repo-commit": COMMIT }, "{}"] : [302, { location: storage }];
    return atHub.shift() ?? usual;
  });
  const realTimeout = setTimeout;
  context.mock.method(globalThis, "setTimeout", (wake, delayMs, ...rest) => {
    // Only a wait between tries hands over a promise's own resolver, which has no source text.
    if (!String(wake).includes("[native code]")) return realTimeout(wake, Math.min(delayMs, longestTimerMs), ...rest);
    waits.push(delayMs);
    return realTimeout(wake);
  });
  const files = new Files(hub, ({ note }) => note && notes.push(note));
  const open = (repository, file, commit = "") => files.open(`${repository}/${file}`, repository, commit);
  return { open, paths, notes, waits };
}

test("a revision is named after @, and later files come from its commit", async (context) => {
  const { open, paths } = await page(context, {});
  const { commit } = await open("owner/name@refs/pr/7", "config.json");
  await open("owner/name@refs/pr/7", "sub/tokenizer.json", commit);
  await open("owner/name", "config.json");
  const revisions = ["refs%2Fpr%2F7/config.json", `${COMMIT}/sub/tokenizer.json`, "main/config.json"];
  const expected = revisions.map((path) => `/owner/name/resolve/${path}`);
  assert.deepEqual(paths, expected);
});

test("a refusal by the storage is tried again", async (context) => {
  const { open } = await page(context, { atStorage: [[403], undefined, [403], [404]] });
  const file = await open("owner/name", "model.safetensors");
  assert.equal(new TextDecoder().decode(await file.read(7, 5)), "bytes");
});

test("a refusal by the hub is final, and says why", async (context) => {
  const { open, waits } = await page(context, { atHub: [[403], [404, { "x-error-code": "RevisionNotFound" }]] });
  await assert.rejects(open("owner/name", "config.json"), ({ advice }) => advice.includes("gated"));
  await assert.rejects(open("owner/name@v9", "config.json"), /no such branch/);
  assert.deepEqual(waits, []);
});

test("a rate limit is waited out for as long as the hub says", async (context) => {
  const limits = [
    { ratelimit: '"resolvers";r=0;t=299' },
    { "retry-after": "42" },
    { date: "Sat, 03 Jan 2026 23:59:00 GMT", "retry-after": "Sun, 04 Jan 2026 00:01:00 GMT" },
  ];
  const { open, notes, waits } = await page(context, { atHub: limits.map((headers) => [429, headers]) });
  assert.equal((await open("owner/name", "config.json")).size, 2);
  assert.deepEqual(waits, [300_000, 43_000, 121_000]);
  assert.match(notes[0], /limiting requests .* 300 s/);
});

test("a rate limit of hours is named at once", async (context) => {
  const { open, waits } = await page(context, { atHub: [[429, { "retry-after": "7200" }]] });
  await assert.rejects(open("owner/name", "config.json"), /gave up waiting/);
  assert.deepEqual(waits, []);
});

test("a request that falls silent is ended and tried again", async (context) => {
  const { open } = await page(context, { atHub: [SILENT, STALLED, undefined, SILENT], longestTimerMs: 500 });
  assert.equal((await open("owner/silent", "config.json")).size, 2);
  assert.equal((await open("owner/silent", "model.safetensors")).size, WEIGHTS.length);
});

test("a hub that never answers is given up, and asked afresh the next time", async (context) => {
  const { open } = await page(context, { atHub: Array(5).fill(SILENT), longestTimerMs: 500 });
  await assert.rejects(open("owner/mute", "config.json"), /gave up after 5 tries: the server fell silent/);
  assert.equal((await open("owner/mute", "config.json")).size, 2);
});
