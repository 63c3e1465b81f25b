// Looks tokens up in one piece of a table, `weights[ids, cols]`, which starts at `first_id`.
//
//   embed            y[i] = scale · table[id[i]]
//   embed_backward   d_table[id[i]] += scale · dy[i]      (`y` holds dy)

struct Params { tokens: Layout, weights: Layout, y: Layout, d_table: Layout, first_id: u32, scale: f32 }

@group(0) @binding(0) var<storage, read_write> tokens: array<Token>;
#quads 1 weights
@group(0) @binding(2) var<storage, read_write> y: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> d_table: array<vec4f>;

const THREADS = 256u;

// An id below the piece wraps around, and so lands past its end.
fn table_row(token: u32) -> u32 {
    return tokens[at(p.tokens, token, 0u)].id - p.first_id;
}

// An invocation owns one quad of `y`.
@compute @workgroup_size(THREADS)
fn embed(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, THREADS * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let row = table_row(own.row);
    if row >= p.weights.rows { return; }
    let i = at(p.y, own.row, own.quad);
    y[i] = select(y[i], p.scale * load_weights(row, own.quad), live(p.y, own.quad));
}

// Many tokens can share an id. There is a workgroup for each token, but only that of an id's first token does the
// work: it adds up all of them in order, so no atomics are needed.
@compute @workgroup_size(THREADS)
fn embed_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let token = group_index(grid);
    if token >= p.y.rows { return; }
    let row = table_row(token);

    // How far this id reaches before (x) and after (y) the token.
    var reach = vec4f();
    for (var i = thread; i < p.y.rows; i += THREADS) {
        let ahead = f32(i32(i) - i32(token));
        if table_row(i) == row { reach = max(reach, vec4f(-ahead, ahead, 0.0, 0.0)); }
    }
    reach = max_all(thread, reach);
    if reach.x > 0.0 || row >= p.d_table.rows { return; }

    for (var quad = thread; quad < quads(p.y); quad += THREADS) {
        var sum = vec4f();
        for (var i = token; i <= token + u32(reach.y); i++) {
            if table_row(i) == row { sum += y[at(p.y, i, quad)]; }
        }
        let j = at(p.d_table, row, quad);
        d_table[j] = select(d_table[j], d_table[j] + p.scale * sum, live(p.y, quad));
    }
}
