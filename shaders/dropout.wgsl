// y = factor · x, or +=, where the factor is `kept` or `dropped` by a hash of the token's key, the op's stream and the
// column. Nothing is stored for the backward pass, which hashes again. An invocation owns one quad.

struct Params {
    noise: Layout, x: Layout, y: Layout,
    threshold: u32, stream: u32, kept: f32, dropped: f32, accumulate: u32,
}

@group(0) @binding(0) var<storage, read_write> noise: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> x: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> y: array<vec4f>;

// The twin of `scramble` in crates/graph/src/dropout.rs.
fn scramble(value: vec4u) -> vec4u {
    let a = (value ^ (value >> vec4u(16u))) * 0x85ebca6bu;
    let b = (a ^ (a >> vec4u(13u))) * 0xc2b2ae35u;
    return b ^ (b >> vec4u(16u));
}

@compute @workgroup_size(256)
fn dropout(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let key = noise[at(p.noise, own.row, 0u)];
    let bits = scramble(scramble(4u * own.quad + LANES + key.x) ^ scramble(vec4u(key.y + p.stream)));
    let i = at(p.y, own.row, own.quad);
    var value = x[at(p.x, own.row, own.quad)] * select(vec4f(p.dropped), vec4f(p.kept), bits >= vec4u(p.threshold));
    if p.accumulate != 0u { value += y[i]; }
    y[i] = select(y[i], value, live(p.y, own.quad));
}
