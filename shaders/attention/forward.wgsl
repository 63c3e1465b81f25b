// o = softmax(s)·v, one tile of keys at a time (see tiles.wgsl). A workgroup owns 32 queries of one head.
//
// The softmax is online. Each query keeps the largest score so far, `peak`, along with
//
//   sum = Σ exp(s − peak)        output = Σ exp(s − peak) · v
//
// and when a tile raises the peak, both shrink by exp(old − new). At the end o = output / sum, lse = peak + ln(sum).
// The result of earlier ranges of keys merges in the same way: it is one more term, with peak lse, sum 1 and output o.
//
// Kept for the backward pass: `o` and `lse`.

@group(0) @binding(4) var<storage, read_write> o: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> lse: array<f32>;

// One lane for each of an invocation's four queries. The eight invocations that share them meet here.
var<workgroup> exchange: array<vec4f, 64>;

fn seen_scores(dots: vec4f, first: u32, end: u32, keys: vec4u) -> vec4f {
    return select(vec4f(LOG_ZERO), scores(dots), sees(vec4u(first), vec4u(end), keys));
}

// While a query has seen no key its peak is LOG_ZERO too, and the difference alone would give a weight of 1.
fn weigh(s: vec4f, peak: f32) -> vec4f {
    return select(decay(s - peak), vec4f(), s == vec4f(LOG_ZERO));
}

@compute @workgroup_size(64)
fn attention(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let queries = own_tile(grid, thread, p.q.rows);
    if queries.head >= p.heads { return; }
    let rows = own_rows(queries);
    let mask = intervals(rows);
    let span = hull(thread, interval(rows[x % 4u]));

    var peak = vec4f(LOG_ZERO);
    var sum = vec4f(); // over this invocation's keys only, until the end
    var output: array<mat4x4f, SHARE_CHUNKS>;
    let first_chunk = share_first_col() / 32u;
    for (var first = span.x; first < span.y; first += 32u) {
        let keys = Tile(first, span.y, queries.head / (p.heads / p.kv_heads));
        var dots = mat4x4f();
        for (var chunk = 0u; chunk < loop_of(CHUNKS); chunk++) {
            dots = add_dots(dots, fetch_q(queries, chunk), fetch_k(keys, chunk), chunk);
        }
        let s = mat4x4f(
            seen_scores(dots[0], mask.first.x, mask.end.x, other_rows(keys)),
            seen_scores(dots[1], mask.first.y, mask.end.y, other_rows(keys)),
            seen_scores(dots[2], mask.first.z, mask.end.z, other_rows(keys)),
            seen_scores(dots[3], mask.first.w, mask.end.w, other_rows(keys)),
        );

        exchange[thread] = vec4f(largest(s[0]), largest(s[1]), largest(s[2]), largest(s[3]));
        workgroupBarrier();
        let old_peak = peak;
        for (var i = 0u; i < 8u; i++) { peak = max(peak, exchange[8u * y + i]); }
        let shrink = decay(old_peak - peak);

        let w = mat4x4f(weigh(s[0], peak.x), weigh(s[1], peak.y), weigh(s[2], peak.z), weigh(s[3], peak.w));
        sum = sum * shrink + vec4f(total(w[0]), total(w[1]), total(w[2]), total(w[3]));
        put_own(w);
        for (var chunk = 0u; chunk < loop_of(SHARE_CHUNKS); chunk++) {
            let old = output[chunk];
            let shrunk = mat4x4f(old[0] * shrink.x, old[1] * shrink.y, old[2] * shrink.z, old[3] * shrink.w);
            output[chunk] = add_weighted(shrunk, fetch_v(keys, first_chunk + chunk));
        }
    }

    let lse_at = word_at(p.stats, 0u, queries.head) + 4u * p.stats.stride * min(rows, vec4u(p.q.rows - 1u));
    let earlier = vec4f(lse[lse_at.x], lse[lse_at.y], lse[lse_at.z], lse[lse_at.w]);
    exchange[thread] = sum;
    workgroupBarrier();
    storageBarrier(); // all have read `lse` before one writes it
    sum = vec4f();
    for (var i = 0u; i < 8u; i++) { sum += exchange[8u * y + i]; }

    let joint_peak = max(peak, earlier);
    let old_share = decay(earlier - joint_peak);
    let new_share = decay(peak - joint_peak);
    let joint_sum = old_share + new_share * sum;
    let sees_any = mask.first < mask.end;
    for (var i = 0u; i < loop_of(4u); i++) {
        if sees_any[i] && x == 0u && is_last_share() { lse[lse_at[i]] = joint_peak[i] + log(joint_sum[i]); }
    }
    for (var chunk = 0u; chunk < loop_of(SHARE_CHUNKS); chunk++) {
        let fresh = output[chunk];
        let in_head = 8u * (first_chunk + chunk) + x;
        for (var i = 0u; i < loop_of(4u); i++) {
            if !sees_any[i] || in_head >= HEAD_QUADS { continue; }
            let j = at(p.o, rows[i], queries.head * HEAD_QUADS + in_head);
            o[j] = (old_share[i] * o[j] + new_share[i] * fresh[i]) / joint_sum[i];
        }
    }
}
