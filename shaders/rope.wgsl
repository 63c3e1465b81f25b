// Rotary positions: turns the pair (j, j + pairs) of each head of x[n, heads · d] by position · frequencies[j].
// Some models scale the turned pairs, and some leave the end of each head as it is.
// A rotation's gradient is the rotation back, so nothing is kept.
//
// Angles are integers, in 2⁻³² turns. Overflow drops whole turns exactly, so a late position is as accurate as an early
// one, where an f32 angle would have lost its fraction.

struct Params {
    tokens: Layout, frequencies: Layout, x: Layout, y: Layout,
    direction: f32, amplitude: f32, growth_rate: f32, growth_period: u32, head_dim: u32,
}

@group(0) @binding(0) var<storage, read_write> tokens: array<Token>;
@group(0) @binding(1) var<storage, read_write> frequencies: array<u32>;
@group(0) @binding(2) var<storage, read_write> x: array<f32>;
#quads 3 y

const THREADS = 256u;

// WGSL's own may be off by 2⁻¹¹. Within an eighth of a turn of an axis, a short Taylor series is as exact as f32.
fn cos_sin(phase: u32) -> vec2f {
    let axis = (phase + (1u << 29u)) >> 30u;
    let a = f32(bitcast<i32>(phase - (axis << 30u))) * (6.283185307179586 / 4294967296.0);
    let s = a * a;
    let cosine = 1.0 + s * (-1.0 / 2.0 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0))));
    let sine = a + a * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0))));
    let by_axis = select(vec2f(cosine, sine), vec2f(-sine, cosine), (axis & 1u) != 0u);
    return select(by_axis, -by_axis, (axis & 2u) != 0u);
}

// Pair j of the head that starts at `first_col`, turned.
fn turned(row: u32, first_col: u32, j: u32) -> vec2f {
    let position = tokens[at(p.tokens, row, 0u)].position;
    let factor = p.amplitude * (1.0 + p.growth_rate * log(f32(1u + position / p.growth_period)));
    let turn = factor * cos_sin(position * frequencies[word_at(p.frequencies, 0u, j)]);
    let sine = p.direction * turn.y;
    let i = word_at(p.x, row, first_col + j);
    let low = x[i];
    let high = x[i + p.frequencies.cols];
    return vec2f(low * turn.x - high * sine, high * turn.x + low * sine);
}

// In place. An invocation owns one pair.
@compute @workgroup_size(THREADS)
fn rope(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = THREADS * group_index(grid) + thread;
    let row = index / (p.x.cols / 2u);
    let pair = index % (p.x.cols / 2u);
    let j = pair % (p.head_dim / 2u);
    if row >= p.x.rows || j >= p.frequencies.cols { return; }

    let both = turned(row, 2u * (pair - j), j);
    let i = word_at(p.x, row, 2u * (pair - j) + j);
    x[i] = both.x;
    x[i + p.frequencies.cols] = both.y;
}

// Into `y`. A head is whole quads.
fn fresh(row: u32, quad: u32) -> vec4f {
    let count = vec4u(p.frequencies.cols);
    let first_col = 4u * quad - 4u * quad % p.head_dim;
    let place = 4u * quad - first_col + LANES;
    let is_high = place >= count;
    let j = min(select(place, place - count, is_high), count - 1u);
    let pairs = transpose(mat4x2f(
        turned(row, first_col, j.x),
        turned(row, first_col, j.y),
        turned(row, first_col, j.z),
        turned(row, first_col, j.w),
    ));
    let i = word_at(p.x, row, 4u * quad);
    let unturned = vec4f(x[i], x[i + 1u], x[i + 2u], x[i + 3u]);
    return select(select(pairs[0], pairs[1], is_high), unturned, place >= 2u * count);
}
