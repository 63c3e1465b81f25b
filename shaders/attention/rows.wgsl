// Attention without tiles, for heads of up to 64: an invocation holds one whole row (a query, or a key) in registers,
// and all of them meet the same row of the other side at once. As in matmul/strip.wgsl, that suits devices with slow
// workgroup memory or a scalar unit. The formulas are those of forward.wgsl and backward.wgsl.

alias Row = array<vec4f, 16>;

// Bindings 4 and 5 under the names of either pass.
@group(0) @binding(4) var<storage, read_write> o: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> lse: array<f32>;
#quads 4 o // holds d_o
@group(0) @binding(5) var<storage, read_write> stats: array<vec2f>;
@group(0) @binding(6) var<storage, read_write> dq: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> dk: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> dv: array<vec4f>;

// A workgroup owns 64 rows of one head, which may lie past the last.
fn own_strip(grid: Grid, rows: u32) -> Tile {
    let strip = p.first_group + group_index(grid);
    return Tile(64u * (strip % div_ceil(rows, 64u)), rows, strip / div_ceil(rows, 64u));
}

// Where a head starts in a row. A row past the end is moved back inside.
fn head_at(m: Layout, row: u32, head: u32) -> u32 {
    return at(m, min(row, m.rows - 1u), head * HEAD_QUADS);
}

fn exp_of(x: f32) -> f32 {
    return decay(vec4f(x)).x;
}

// `w` and `ds` of one query and one key.
fn rebuild(seen: bool, dots: vec4f, dw: vec4f, known: vec2f) -> vec2f {
    let s = scores(vec4f(total(dots)));
    let w = exp_of(select(LOG_ZERO, s.x - known.x, seen));
    return vec2f(w, select(0.0, w * (total(dw) - known.y) * soft_cap_slope(s, p.cap).x * p.scale, seen));
}

@compute @workgroup_size(64)
fn attention(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let strip = own_strip(grid, p.q.rows);
    if strip.head >= p.heads { return; }
    let query = strip.first + thread;
    let mask = interval(query);
    let span = hull(thread, mask);
    let kv_head = strip.head / (p.heads / p.kv_heads);
    let o_at = head_at(p.o, query, strip.head);
    let lse_at = word_at(p.stats, min(query, p.q.rows - 1u), strip.head);

    // The earlier ranges of keys count as one key, whose score is `lse` and whose value is `o`.
    var own_q: Row;
    var output: Row;
    var peak = lse[lse_at];
    var sum = 1.0;
    for (var i = 0u; i < HEAD_QUADS; i++) {
        own_q[i] = load_q(min(query, p.q.rows - 1u), strip.head * HEAD_QUADS + i);
        output[i] = o[o_at + i];
    }
    for (var key = span.x; key < span.y; key++) {
        var dots = vec4f();
        for (var i = 0u; i < HEAD_QUADS; i++) { dots = fma(own_q[i], load_k(key, kv_head * HEAD_QUADS + i), dots); }
        let seen = mask.x <= key && key < mask.y;
        let s = select(peak, scores(vec4f(total(dots))).x, seen);
        let e = exp_of(-abs(s - peak));
        let shrink = select(1.0, e, s > peak);
        let w = select(select(0.0, e, seen), 1.0, s > peak);
        peak = max(peak, s);
        sum = sum * shrink + w;
        for (var i = 0u; i < HEAD_QUADS; i++) {
            output[i] = fma(vec4f(w), load_v(key, kv_head * HEAD_QUADS + i), output[i] * shrink);
        }
    }
    if mask.x >= mask.y { return; }
    lse[lse_at] = peak + log(sum);
    for (var i = 0u; i < HEAD_QUADS; i++) { o[o_at + i] = output[i] / sum; }
}

@compute @workgroup_size(64)
fn attention_dq(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let strip = own_strip(grid, p.q.rows);
    if strip.head >= p.heads { return; }
    let query = strip.first + thread;
    let mask = interval(query);
    let span = hull(thread, mask);
    let kv_head = strip.head / (p.heads / p.kv_heads);
    let known = stats[2u * head_at(p.stats, query, 0u) + strip.head];

    var own_q: Row;
    var own_d_o: Row;
    var sums: Row;
    for (var i = 0u; i < HEAD_QUADS; i++) {
        own_q[i] = load_q(min(query, p.q.rows - 1u), strip.head * HEAD_QUADS + i);
        own_d_o[i] = load_o(min(query, p.o.rows - 1u), strip.head * HEAD_QUADS + i);
    }
    for (var key = span.x; key < span.y; key++) {
        var its_k: Row;
        var dots = vec4f();
        var dw = vec4f();
        for (var i = 0u; i < HEAD_QUADS; i++) {
            its_k[i] = load_k(key, kv_head * HEAD_QUADS + i);
            dots = fma(own_q[i], its_k[i], dots);
            dw = fma(own_d_o[i], load_v(key, kv_head * HEAD_QUADS + i), dw);
        }
        let ds = rebuild(mask.x <= key && key < mask.y, dots, dw, known).y;
        for (var i = 0u; i < HEAD_QUADS; i++) { sums[i] = fma(vec4f(ds), its_k[i], sums[i]); }
    }
    if query >= p.q.rows { return; }
    for (var i = 0u; i < HEAD_QUADS; i++) { dq[head_at(p.dq, query, strip.head) + i] += sums[i]; }
}

@compute @workgroup_size(64)
fn attention_dkv(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let strip = own_strip(grid, p.k.rows);
    if strip.head >= p.kv_heads { return; }
    let key = strip.first + thread;
    let span = watchers(thread, vec2u(strip.first, strip.first + 64u));
    let group = p.heads / p.kv_heads;

    var own_k: Row;
    var own_v: Row;
    var k_sums: Row;
    var v_sums: Row;
    for (var i = 0u; i < HEAD_QUADS; i++) {
        own_k[i] = load_k(min(key, p.k.rows - 1u), strip.head * HEAD_QUADS + i);
        own_v[i] = load_v(min(key, p.v.rows - 1u), strip.head * HEAD_QUADS + i);
    }
    for (var query = span.x; query < span.y; query++) {
        let mask = interval(query);
        for (var head = strip.head * group; head < (strip.head + 1u) * group; head++) {
            var its_q: Row;
            var its_d_o: Row;
            var dots = vec4f();
            var dw = vec4f();
            for (var i = 0u; i < HEAD_QUADS; i++) {
                its_q[i] = load_q(query, head * HEAD_QUADS + i);
                its_d_o[i] = load_o(query, head * HEAD_QUADS + i);
                dots = fma(own_k[i], its_q[i], dots);
                dw = fma(own_v[i], its_d_o[i], dw);
            }
            let both = rebuild(mask.x <= key && key < mask.y, dots, dw, stats[2u * at(p.stats, query, 0u) + head]);
            for (var i = 0u; i < HEAD_QUADS; i++) {
                v_sums[i] = fma(both.xxxx, its_d_o[i], v_sums[i]);
                k_sums[i] = fma(both.yyyy, its_q[i], k_sums[i]);
            }
        }
    }
    if key >= p.k.rows { return; }
    for (var i = 0u; i < HEAD_QUADS; i++) {
        dk[head_at(p.dk, key, strip.head) + i] += k_sums[i];
        dv[head_at(p.dv, key, strip.head) + i] += v_sums[i];
    }
}
