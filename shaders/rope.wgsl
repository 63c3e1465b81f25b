// Rotary positions: turns the pair (j, j + d/2) of each head of y[n, heads · d] by position · frequencies[j], in place.
// An invocation owns one pair. A rotation's gradient is the rotation back, so nothing is kept.
//
// Angles are integers, in 2⁻³² turns. Overflow drops whole turns exactly, so a late position is as accurate as an early
// one, where an f32 angle would have lost its fraction.

struct Params { tokens: Layout, frequencies: Layout, y: Layout, direction: f32 }

@group(0) @binding(0) var<storage, read_write> tokens: array<Token>;
@group(0) @binding(1) var<storage, read_write> frequencies: array<u32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;

// WGSL's own may be off by 2⁻¹¹. Within an eighth of a turn of an axis, a short Taylor series is as exact as f32.
fn cos_sin(phase: u32) -> vec2f {
    let axis = (phase + (1u << 29u)) >> 30u;
    let a = f32(bitcast<i32>(phase - (axis << 30u))) * (6.283185307179586 / 4294967296.0);
    let s = a * a;
    let cosine = 1.0 + s * (-1.0 / 2.0 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0))));
    let sine = a + a * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0))));
    let turned = select(vec2f(cosine, sine), vec2f(-sine, cosine), (axis & 1u) != 0u);
    return select(turned, -turned, (axis & 2u) != 0u);
}

@compute @workgroup_size(256)
fn rope(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = 256u * group_index(grid) + thread;
    let row = index / (p.y.cols / 2u);
    let pair = index % (p.y.cols / 2u);
    if row >= p.y.rows { return; }

    let half_head = p.frequencies.cols;
    let j = pair % half_head;
    let turn = cos_sin(tokens[at(p.tokens, row, 0u)].position * frequencies[word_at(p.frequencies, 0u, j)]);
    let sine = p.direction * turn.y;
    let i = word_at(p.y, row, 2u * (pair - j) + j);
    let low = y[i];
    let high = y[i + half_head];
    y[i] = low * turn.x - high * sine;
    y[i + half_head] = high * turn.x + low * sine;
}
