// The gradients of attention (see mask.wgsl for the shapes).
//
// The weights were not kept. `stats` holds two numbers for each query and head, from which any tile can be rebuilt:
// lse, and delta = Σ o · d_o, which equals Σ w · dw over all of the query's keys.
//
//   w  = exp(s − lse)                          dv += wᵀ·d_o
//   dw = d_o·vᵀ                                dq += ds·k
//   ds = w · (dw − delta) · cap′(s) · scale    dk += dsᵀ·q
//
// `dq` sums over keys, while `dk` and `dv` sum over queries. So there are two kernels, each of which owns the rows that
// it writes. That rebuilds every tile twice, and in return needs no atomics and repeats bit for bit.

#quads 4 o // holds d_o
@group(0) @binding(5) var<storage, read_write> stats: array<vec2f>;
@group(0) @binding(6) var<storage, read_write> dq: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> dk: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> dv: array<vec4f>;

fn fetch_d_o(tile: Tile, chunk: u32) -> mat4x4f {
    let rows = source_rows(tile);
    let quad = source_quad(tile, chunk);
    return mat4x4f(load_o(rows.x, quad), load_o(rows.y, quad), load_o(rows.z, quad), load_o(rows.w, quad));
}

// What is known of four queries, one a lane.
struct Queries { mask: Intervals, lse: vec4f, delta: vec4f }

fn describe(rows: vec4u, head: u32) -> Queries {
    let i = 2u * (p.stats.offset + min(rows, vec4u(p.q.rows - 1u)) * p.stats.stride) + head;
    let pairs = transpose(mat4x2f(stats[i.x], stats[i.y], stats[i.z], stats[i.w]));
    return Queries(intervals(rows), pairs[0], pairs[1]);
}

// `w` and `ds` of four queries (the lanes) and four keys (the index).
struct Rebuilt { w: mat4x4f, ds: mat4x4f }

fn rebuild_key(queries: Queries, key: u32, dots: vec4f, dw: vec4f) -> mat2x4f {
    let seen = sees(queries.mask.first, queries.mask.end, vec4u(key));
    let s = scores(dots);
    let w = decay(select(vec4f(LOG_ZERO), s - queries.lse, seen));
    return mat2x4f(w, select(vec4f(), w * (dw - queries.delta) * soft_cap_slope(s, p.cap) * p.scale, seen));
}

fn rebuild(queries: Queries, keys: vec4u, dots: mat4x4f, dw: mat4x4f) -> Rebuilt {
    let a = rebuild_key(queries, keys.x, dots[0], dw[0]);
    let b = rebuild_key(queries, keys.y, dots[1], dw[1]);
    let c = rebuild_key(queries, keys.z, dots[2], dw[2]);
    let d = rebuild_key(queries, keys.w, dots[3], dw[3]);
    return Rebuilt(mat4x4f(a[0], b[0], c[0], d[0]), mat4x4f(a[1], b[1], c[1], d[1]));
}

// A workgroup owns 32 queries of one head, and visits the keys that they see.
@compute @workgroup_size(64)
fn attention_dq(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let queries = own_tile(grid, thread, p.q.rows);
    if queries.head >= p.heads { return; }
    let rows = own_rows(queries);
    let known = describe(rows, queries.head);
    let span = hull(thread, interval(rows[x % 4u]));

    var sums: array<mat4x4f, SHARE_CHUNKS>;
    let first_chunk = share_first_col() / 32u;
    for (var first = span.x; first < span.y; first += 32u) {
        let keys = Tile(first, span.y, queries.head / (p.heads / p.kv_heads));
        var dots = mat4x4f();
        var dw = mat4x4f();
        for (var chunk = 0u; chunk < loop_of(CHUNKS); chunk++) {
            dots = add_dots(dots, fetch_q(queries, chunk), fetch_k(keys, chunk), chunk);
            dw = add_dots(dw, fetch_d_o(queries, chunk), fetch_v(keys, chunk), chunk);
        }
        put_own(transpose(rebuild(known, other_rows(keys), transpose(dots), transpose(dw)).ds));
        for (var chunk = 0u; chunk < loop_of(SHARE_CHUNKS); chunk++) {
            sums[chunk] = add_weighted(sums[chunk], fetch_k(keys, first_chunk + chunk));
        }
    }

    for (var chunk = 0u; chunk < loop_of(SHARE_CHUNKS); chunk++) {
        let in_head = 8u * (first_chunk + chunk) + x;
        for (var i = 0u; i < loop_of(4u); i++) {
            if rows[i] >= p.q.rows || in_head >= HEAD_QUADS { continue; }
            dq[at(p.dq, rows[i], queries.head * HEAD_QUADS + in_head)] += sums[chunk][i];
        }
    }
}

// The sums of more columns than this would not fit the registers.
const OWN_CHUNKS = min(CHUNKS, 4u);
const SHARES = (CHUNKS + OWN_CHUNKS - 1u) / OWN_CHUNKS;

// A workgroup owns 32 keys of one key head, or a share of their columns. It visits the queries that see them, in every
// head of its group.
@compute @workgroup_size(64)
fn attention_dkv(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    var keys = own_tile(grid, thread, p.k.rows);
    let first_chunk = keys.head % SHARES * OWN_CHUNKS;
    keys.head /= SHARES;
    if keys.head >= p.kv_heads { return; }
    let rows = own_rows(keys);
    let span = watchers(thread, vec2u(keys.first, keys.first + 32u));
    if span.x >= span.y { return; }

    let group = p.heads / p.kv_heads;
    var k_sums: array<mat4x4f, OWN_CHUNKS>;
    var v_sums: array<mat4x4f, OWN_CHUNKS>;
    for (var head = keys.head * group; head < (keys.head + 1u) * group; head++) {
        for (var first = span.x; first < span.y; first += 32u) {
            let queries = Tile(first, span.y, head);
            var dots = mat4x4f();
            var dw = mat4x4f();
            for (var chunk = 0u; chunk < loop_of(CHUNKS); chunk++) {
                dots = add_dots(dots, fetch_k(keys, chunk), fetch_q(queries, chunk), chunk);
                dw = add_dots(dw, fetch_v(keys, chunk), fetch_d_o(queries, chunk), chunk);
            }
            let tile = rebuild(describe(other_rows(queries), head), rows, dots, dw);
            put_own(tile.w);
            for (var chunk = 0u; chunk < loop_of(OWN_CHUNKS); chunk++) {
                v_sums[chunk] = add_weighted(v_sums[chunk], fetch_d_o(queries, first_chunk + chunk));
            }
            put_own(tile.ds);
            for (var chunk = 0u; chunk < loop_of(OWN_CHUNKS); chunk++) {
                k_sums[chunk] = add_weighted(k_sums[chunk], fetch_q(queries, first_chunk + chunk));
            }
        }
    }

    for (var chunk = 0u; chunk < loop_of(OWN_CHUNKS); chunk++) {
        let in_head = 8u * (first_chunk + chunk) + x;
        for (var i = 0u; i < loop_of(4u); i++) {
            if rows[i] >= p.k.rows || in_head >= HEAD_QUADS { continue; }
            let quad = keys.head * HEAD_QUADS + in_head;
            dk[at(p.dk, rows[i], quad)] += k_sums[chunk][i];
            dv[at(p.dv, rows[i], quad)] += v_sums[chunk][i];
        }
    }
}
