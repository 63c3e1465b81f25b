// What the two kernels whose workgroups own queries share.

struct Own {
    queries: Tile,
    key_head: u32,
    // The keys that this invocation's query sees, and those that any of the 64 sees. Tiles outside are never visited,
    // which halves causal attention and keeps packed rows from paying for each other.
    seen: vec2u,
    span: vec2u,
    // The largest of the span's keys, and of its values.
    exponents: vec2i,
    // Turns the dot product of this query's codes and a key's into a score, but for that key's share.
    score_scale: f32,
}

fn own_query(queries: Tile) -> u32 {
    return min(queries.first + own_line(), queries.end - 1u);
}

// The last queries see the most keys, so they start first. Heads that share their keys run side by side. Past the last
// workgroup, the span is empty.
fn own_queries(grid: Grid) -> Own {
    let group = p.first_group + group_index(grid);
    let tiles = div_ceil(p.q.rows, 64u);
    let queries = Tile(64u * (tiles - 1u - min(group / p.heads, tiles - 1u)), p.q.rows, group % p.heads);
    let seen = select(NOTHING, interval(queries.first + own_line()), group < tiles * p.heads);
    let hull = max_of_all(vec4i(-i32(min(seen.x, p.k.rows)), i32(seen.y), 0, 0));
    let span = vec2u(u32(-hull.x), u32(hull.y));

    var own = vec2i(EXPONENT_OF_ZERO);
    for (var key = span.x + thread; key < span.y; key += THREADS) {
        own = max(own, vec2i(exponent_k(key), exponent_v(key)));
    }
    let exponents = max_of_all(own.xyxy).xy;
    let score_scale = p.scale * power(exponent_q(own_query(queries)) + exponents.x);
    return Own(queries, queries.head / (p.heads / p.kv_heads), seen, span, exponents, score_scale);
}

// The fields of the note on a key: its share of the largest key's scale, and of the largest value's.
const KEY_SHARE = 0u;
const VALUE_SHARE = 1u;

// The next 64 keys.
fn meet_keys(own: Own, first: u32) -> Tile {
    if thread < 64u {
        let key = min(first + thread, own.span.y - 1u);
        let shares = vec2i(exponent_k(key), exponent_v(key)) - own.exponents;
        put_note(thread, KEY_SHARE, power(shares.x));
        put_note(thread, VALUE_SHARE, power(shares.y));
    }
    return Tile(first, own.span.y, own.key_head);
}

fn run_scores(own: Own, i: u32) -> vec4f {
    return capped(run_dots(i) * run_notes(i, KEY_SHARE) * own.score_scale);
}

fn run_seen(own: Own, keys: Tile, i: u32) -> vec4<bool> {
    // A key before the first wraps around, and so lands past the count.
    let count = own.seen.y - min(own.seen.x, own.seen.y);
    return (keys.first + 4u * first_quad - own.seen.x) + (4u * i + LANES) < vec4u(count);
}
