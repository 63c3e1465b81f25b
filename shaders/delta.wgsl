// Gated DeltaNet. Each head has a state S[key_dim, value_dim], and each token does
//
//     S̃ = a S      u = β (v − S̃ᵀk)      S = S̃ + k uᵀ      o = Sᵀq          with a = exp(−forget)
//
// The columns of S do not touch each other, and once u is known neither do its rows. So an invocation keeps one column
// or one row in registers and walks the tokens, with no barrier. With G for the gradient of S, walking back is
//
//     G += q d_oᵀ      du = Gᵀk      dv = β du      dk = G u − S̃ dv      dq = S d_o      G = a (G − k dvᵀ)
//
// No past state is kept: the terms with S or S̃ take one more walk forward. The gradient of log a is the sum of G * S̃
// over the state, which grows by d_o·o − dv·v with each token back, column by column.

struct Params {
    tokens: Layout, qk: Layout, v: Layout, gates: Layout, state: Layout, o: Layout, d_state: Layout, work: Layout,
    sums: Layout,
    heads: u32, key_heads: u32, key_dim: u32, value_dim: u32, q_scale: f32, k_scale: f32,
    // Added to an address that is used twice. A compiler that saw the two were equal would hold the address, and what
    // it read there, in registers that the line needs.
    zero: u32,
}

@group(0) @binding(0) var<storage, read_write> tokens: array<Token>;
@group(0) @binding(1) var<storage, read_write> qk: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> v: array<f32>;
@group(0) @binding(3) var<storage, read_write> gates: array<f32>;
@group(0) @binding(4) var<storage, read_write> state: array<f32>;
// Going backward, its gradient.
@group(0) @binding(5) var<storage, read_write> o: array<f32>;
@group(0) @binding(6) var<storage, read_write> d_state: array<f32>;
@group(0) @binding(7) var<storage, read_write> work: array<f32>;
// The gradient of `qk`, or of `gates`.
@group(0) @binding(8) var<storage, read_write> sums: array<f32>;

// Few, since a whole dispatch has only some thousands of invocations to spread over the card.
const THREADS = 32u;
// The parts of `work`.
const DV = 0u;
const U = 1u;
const D_FORGET = 2u;
const D_BETA = 3u;

// One column or row of S or of G. LINE is its length.
const QUADS = LINE / 4u;
var<private> line: array<vec4f, QUADS>;

fn starts_row(t: u32) -> bool {
    return tokens[at(p.tokens, t, 0u)].position == 0u;
}

// Before the start of a row, the state may be anything.
fn fade(t: u32, head: u32) {
    let a = exp(-gates[word_at(p.gates, t, head)]);
    let is_fresh = starts_row(t);
    for (var i = 0u; i < QUADS; i++) { line[i] = select(a * line[i], vec4f(), is_fresh); }
}

fn beta(t: u32, head: u32) -> f32 {
    return gates[word_at(p.gates, t, p.heads + head)];
}

fn work_at(t: u32, part: u32, col: u32) -> u32 {
    return word_at(p.work, t, part * p.heads * p.value_dim + col);
}

// The first quads of a head's query and of its key.
fn query_and_key(t: u32, head: u32) -> vec2u {
    let key_head = head / (p.heads / p.key_heads);
    return at(p.qk, t, 0u) + vec2u(key_head, p.key_heads + key_head) * (p.key_dim / 4u);
}

fn dot_qk(first: u32) -> f32 {
    var sum = vec4f();
    for (var i = 0u; i < QUADS; i++) { sum += line[i] * qk[first + i]; }
    return total(sum);
}

fn add_qk(first: u32, scale: f32) {
    for (var i = 0u; i < QUADS; i++) { line[i] += scale * qk[first + i]; }
}

// One loop, so that neither vector waits in registers for the other.
fn add_then_dot(added: u32, scale: f32, other: u32) -> f32 {
    var sum = vec4f();
    for (var i = 0u; i < QUADS; i++) {
        line[i] += scale * qk[added + i];
        sum += line[i] * qk[other + i];
    }
    return total(sum);
}

// Where four rows of a column lie, in the state or in its gradient.
fn column_quad(m: Layout, quad: u32, col: u32) -> vec4u {
    return word_at(m, 4u * quad, col) + 4u * m.stride * LANES;
}

fn load_column(col: u32) {
    for (var i = 0u; i < QUADS; i++) {
        let w = column_quad(p.state, i, col);
        line[i] = vec4f(state[w.x], state[w.y], state[w.z], state[w.w]);
    }
}

// Takes a column over one token. Gives its element of v − S̃ᵀk, and of o.
fn advance(t: u32, col: u32) -> vec2f {
    let head = col / p.value_dim;
    let first = query_and_key(t, head);
    fade(t, head);
    let error = v[word_at(p.v, t, col)] - p.k_scale * dot_qk(first.y);
    return vec2f(error, p.q_scale * add_then_dot(first.y + p.zero, p.k_scale * beta(t, head) * error, first.x));
}

// An invocation owns one column.
@compute @workgroup_size(THREADS)
fn delta_rule(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let col = THREADS * group_index(grid) + thread;
    if col >= p.v.cols { return; }

    load_column(col);
    for (var t = 0u; t < p.v.rows; t++) { o[word_at(p.o, t, col)] = advance(t, col).y; }
    for (var i = 0u; i < QUADS; i++) {
        let w = column_quad(p.state, i, col + p.zero);
        state[w.x] = line[i].x;
        state[w.y] = line[i].y;
        state[w.z] = line[i].z;
        state[w.w] = line[i].w;
    }
}

// The backward pass by columns, which fills `work`.
@compute @workgroup_size(THREADS)
fn delta_columns(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let col = THREADS * group_index(grid) + thread;
    let head = col / p.value_dim;
    if col >= p.v.cols { return; }

    load_column(col);
    for (var t = 0u; t < p.v.rows; t++) {
        let both = advance(t, col);
        // They wait in the places of what is made from them.
        work[work_at(t, U, col)] = both.x;
        work[work_at(t, D_FORGET, col)] = both.y;
    }
    var overlap = 0.0;
    for (var i = 0u; i < QUADS; i++) {
        let w = column_quad(p.d_state, i, col);
        let gradient = vec4f(d_state[w.x], d_state[w.y], d_state[w.z], d_state[w.w]);
        overlap += dot(line[i], gradient);
        line[i] = gradient;
    }
    for (var left = p.v.rows; left > 0u; left--) {
        let t = left - 1u;
        let first = query_and_key(t, head);
        let d_o = o[word_at(p.o, t, col)];
        let error = work[work_at(t, U, col)];
        let du = p.k_scale * add_then_dot(first.x, p.q_scale * d_o, first.y);
        let dv = beta(t, head) * du;
        overlap = select(overlap + d_o * work[work_at(t, D_FORGET, col)] - dv * v[word_at(p.v, t, col)], 0.0, starts_row(t));
        work[work_at(t, DV, col)] = dv;
        work[work_at(t, U, col)] = beta(t, head) * error;
        work[work_at(t, D_FORGET, col)] = -overlap;
        work[work_at(t, D_BETA, col)] = du * error;
        add_qk(first.y + p.zero, -p.k_scale * dv);
        fade(t, head);
    }
}

fn work_quad(w: u32) -> vec4f {
    return vec4f(work[w], work[w + 1u], work[w + 2u], work[w + 3u]);
}

fn d_o_quad(w: u32) -> vec4f {
    return vec4f(o[w], o[w + 1u], o[w + 2u], o[w + 3u]);
}

// The backward pass by rows. An invocation owns one element of a query and of a key, for each head that shares them.
@compute @workgroup_size(THREADS)
fn delta_rows(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let q_col = THREADS * group_index(grid) + thread;
    let k_col = q_col + p.qk.cols / 2u;
    let row = q_col % p.key_dim;
    let group = p.heads / p.key_heads;
    if k_col >= p.qk.cols { return; }

    for (var member = 0u; member < group; member++) {
        let head = q_col / p.key_dim * group + member;
        let first_col = head * LINE;
        for (var i = 0u; i < QUADS; i++) {
            let w = word_at(p.state, row, first_col + 4u * i);
            line[i] = vec4f(state[w], state[w + 1u], state[w + 2u], state[w + 3u]);
        }
        for (var t = 0u; t < p.qk.rows; t++) {
            let k = p.k_scale * qk[at(p.qk, t, k_col / 4u)][k_col % 4u];
            var dq = vec4f();
            var dk = vec4f();
            fade(t, head);
            for (var i = 0u; i < QUADS; i++) {
                dk -= line[i] * work_quad(work_at(t, DV, first_col) + 4u * i);
                line[i] += k * work_quad(work_at(t, U, first_col) + 4u * i);
                dq += line[i] * d_o_quad(word_at(p.o, t, first_col) + 4u * i);
            }
            let w = vec2u(word_at(p.sums, t, q_col), word_at(p.sums, t, k_col));
            sums[w.x] = select(0.0, sums[w.x], member > 0u) + p.q_scale * total(dq);
            sums[w.y] = select(0.0, sums[w.y], member > 0u) + p.k_scale * total(dk);
        }

        for (var i = 0u; i < QUADS; i++) {
            let w = word_at(p.d_state, row, first_col + 4u * i);
            line[i] = vec4f(d_state[w], d_state[w + 1u], d_state[w + 2u], d_state[w + 3u]);
        }
        for (var left = p.qk.rows; left > 0u; left--) {
            let t = left - 1u;
            let q = p.q_scale * qk[at(p.qk, t, q_col / 4u)][q_col % 4u];
            let k = p.k_scale * qk[at(p.qk, t, k_col / 4u)][k_col % 4u];
            var dk = vec4f();
            for (var i = 0u; i < QUADS; i++) {
                line[i] += q * d_o_quad(word_at(p.o, t, first_col) + 4u * i);
                dk += line[i] * work_quad(work_at(t, U, first_col) + 4u * i);
                line[i] -= k * work_quad(work_at(t, DV, first_col) + 4u * i);
            }
            sums[word_at(p.sums, t, k_col)] += p.k_scale * total(dk);
            fade(t, head);
        }
        for (var i = 0u; i < QUADS; i++) {
            let w = word_at(p.d_state, row, first_col + 4u * i);
            d_state[w] = line[i].x;
            d_state[w + 1u] = line[i].y;
            d_state[w + 2u] = line[i].z;
            d_state[w + 3u] = line[i].w;
        }
    }
}

// Adds up the columns' shares. An invocation owns one gate of one token.
@compute @workgroup_size(THREADS)
fn delta_gates(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = THREADS * group_index(grid) + thread;
    let t = index / p.sums.cols;
    let gate = index % p.sums.cols;
    if t >= p.sums.rows { return; }

    var sum = vec4f();
    for (var i = 0u; i < QUADS; i++) { sum += work_quad(work_at(t, D_FORGET, gate * LINE + 4u * i)); }
    sums[word_at(p.sums, t, gate)] = total(sum);
}
