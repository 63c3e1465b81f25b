// Attention in f32, in tiles of 32 × 32. The two small products on those are in products.wgsl.
//
// A workgroup owns 32 rows (queries, or keys) of one head, and meets the other side 32 rows at a time. A head is cut
// into chunks of 32 columns, so the same 10 KiB of workgroup memory serve every head size.
//
// The 64 invocations stand in a square. The one at (y, x) holds, as a matrix whose `[i]` is own row 4y + i,
//   of a tile of scores:   the other side's rows x, x + 8, x + 16 and x + 24;
//   of a chunk of output:  quad x.

const CHUNKS = (HEAD_DIM + 31u) / 32u;
const SHARE_CHUNKS = (SHARE_COLS + 31u) / 32u;

#quads 1 q
#quads 2 k
#quads 3 v

var<private> y: u32;
var<private> x: u32;
// False when all four own rows lie past the end, as most do in sampling.
var<private> busy: bool;

// `turns` itself, but a software driver cannot tell. Unrolled, these kernels take it four times as long to compile, and
// run hardly faster.
fn loop_of(turns: u32) -> u32 {
    return select(turns, turns * min(p.heads, 1u), IN_SOFTWARE);
}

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
fn source_rows(tile: Tile) -> vec4u {
    return min(own_rows(tile), vec4u(tile.end - 1u));
}

fn source_quad(tile: Tile, chunk: u32) -> u32 {
    return tile.head * HEAD_QUADS + min(8u * chunk + x, HEAD_QUADS - 1u);
}

fn fetch_q(tile: Tile, chunk: u32) -> mat4x4f {
    let rows = source_rows(tile);
    let quad = source_quad(tile, chunk);
    return mat4x4f(load_q(rows.x, quad), load_q(rows.y, quad), load_q(rows.z, quad), load_q(rows.w, quad));
}

fn fetch_k(tile: Tile, chunk: u32) -> mat4x4f {
    let rows = source_rows(tile);
    let quad = source_quad(tile, chunk);
    return mat4x4f(load_k(rows.x, quad), load_k(rows.y, quad), load_k(rows.z, quad), load_k(rows.w, quad));
}

fn fetch_v(tile: Tile, chunk: u32) -> mat4x4f {
    let rows = source_rows(tile);
    let quad = source_quad(tile, chunk);
    return mat4x4f(load_v(rows.x, quad), load_v(rows.y, quad), load_v(rows.z, quad), load_v(rows.w, quad));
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
