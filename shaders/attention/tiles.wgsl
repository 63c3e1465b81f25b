// What the attention kernels share: the mask, and tiles of 32 × 32. The two small products on those come from
// products.wgsl or cooperative.wgsl. rows.wgsl uses only the mask.
//
//   q, o, d_o, dq   [n, heads · d]          s = cap(scale · q·kᵀ)   scores, never stored
//   k, v, dk, dv    [keys, kv_heads · d]    w = softmax(s)          over the keys in a query's interval
//   lse             [n, heads]              o = w·v
//
// A workgroup owns 32 rows (queries, or keys) of one head, and meets the other side 32 rows at a time. A head is cut
// into chunks of 32 columns, so the same 10 KiB of workgroup memory serve every head size.
//
// The 64 invocations stand in a square. The one at (y, x) holds, as a matrix whose `[i]` is own row 4y + i,
//   of a tile of scores:   the other side's rows x, x + 8, x + 16 and x + 24;
//   of a chunk of output:  quad x.

override HEAD_DIM: u32 = 64u;
override HEAD_QUADS: u32 = HEAD_DIM / 4u;
override CHUNKS: u32 = (HEAD_DIM + 31u) / 32u;
const MAX_CHUNKS = 8u;

// The forward pass has `o` and `lse` where the backward pass has `d_o` and `stats`.
struct Params {
    tokens: Layout, q: Layout, k: Layout, v: Layout, o: Layout, stats: Layout, dq: Layout, dk: Layout, dv: Layout,
    first_group: u32, heads: u32, kv_heads: u32, scale: f32, cap: f32,
    window: u32, first_query: u32, first_key: u32,
}

@group(0) @binding(0) var<storage, read_write> tokens: array<Token>;
@group(0) @binding(1) var<storage, read_write> q: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> k: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> v: array<vec4f>;

var<private> y: u32;
var<private> x: u32;
// False when all four own rows lie past the end, as most do in sampling.
var<private> busy: bool;

// Rows `first..end` of an operand, and one head's columns.
struct Tile { first: u32, end: u32, head: u32 }

// Places this invocation, and finds its workgroup's tile. The head may lie past the last.
fn own_tile(grid: Grid, thread: u32, rows: u32) -> Tile {
    y = thread / 8u;
    x = thread % 8u;
    let tiles = div_ceil(rows, 32u);
    let tile = p.first_group + group_index(grid);
    let first = 32u * (tile % tiles);
    busy = first + 4u * y < rows;
    return Tile(first, rows, tile / tiles);
}

fn own_rows(tile: Tile) -> vec4u {
    return tile.first + 4u * y + LANES;
}

fn other_rows(tile: Tile) -> vec4u {
    return tile.first + x + 8u * LANES;
}

// The four quads of a chunk that this invocation fetches. Those past an edge are moved back inside, so they are
// finite, and a weight of zero removes them.
fn sources(m: Layout, tile: Tile, chunk: u32) -> vec4u {
    let quad = tile.head * HEAD_QUADS + min(8u * chunk + x, HEAD_QUADS - 1u);
    return at(m, 0u, quad) + min(own_rows(tile), vec4u(tile.end - 1u)) * m.stride;
}

fn fetch_q(tile: Tile, chunk: u32) -> mat4x4f {
    let i = sources(p.q, tile, chunk);
    return mat4x4f(q[i.x], q[i.y], q[i.z], q[i.w]);
}

fn fetch_k(tile: Tile, chunk: u32) -> mat4x4f {
    let i = sources(p.k, tile, chunk);
    return mat4x4f(k[i.x], k[i.y], k[i.z], k[i.w]);
}

fn fetch_v(tile: Tile, chunk: u32) -> mat4x4f {
    let i = sources(p.v, tile, chunk);
    return mat4x4f(v[i.x], v[i.y], v[i.z], v[i.w]);
}

// A range is (first, end). This one is empty, and changes no hull.
const NOTHING = vec2u(0xffffffffu, 0u);

// The rows of `k` that a query sees.
fn interval(query: u32) -> vec2u {
    if query >= p.q.rows { return NOTHING; }
    let i = at(p.tokens, query, 0u);
    let next = p.first_query + query + 1u;
    let first = max(tokens[i].first_key, next - min(next, p.window));
    let seen = min(max(vec2u(first, tokens[i].end_key), vec2u(p.first_key)) - p.first_key, vec2u(p.k.rows));
    return select(NOTHING, seen, seen.x < seen.y);
}

// The intervals of four queries.
struct Intervals { first: vec4u, end: vec4u }

fn intervals(queries: vec4u) -> Intervals {
    let a = interval(queries.x);
    let b = interval(queries.y);
    let c = interval(queries.z);
    let d = interval(queries.w);
    return Intervals(vec4u(a.x, b.x, c.x, d.x), vec4u(a.y, b.y, c.y, d.y));
}

fn sees(first: vec4u, end: vec4u, keys: vec4u) -> vec4<bool> {
    return (first <= keys) & (keys < end);
}

fn join(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(min(a.x, b.x), max(a.y, b.y));
}

var<workgroup> ranges: array<vec2u, 64>;

// The smallest range that holds every invocation's. Tiles outside it are never visited, which halves causal attention
// and keeps packed rows from paying for each other.
fn hull(thread: u32, range: vec2u) -> vec2u {
    ranges[thread] = range;
    for (var step = 32u; step >= 1u; step /= 2u) {
        workgroupBarrier();
        if thread < step { ranges[thread] = join(ranges[thread], ranges[thread + step]); }
    }
    return workgroupUniformLoad(&ranges[0]);
}

// The hull of the queries that see any of these keys.
fn watchers(thread: u32, keys: vec2u) -> vec2u {
    var found = NOTHING;
    for (var query = thread; query < p.q.rows; query += 64u) {
        let seen = interval(query);
        if seen.x < keys.y && keys.x < seen.y { found = join(found, vec2u(query, query + 1u)); }
    }
    return hull(thread, found);
}

fn scores(dots: vec4f) -> vec4f {
    return soft_cap(p.scale * dots, p.cap);
}
