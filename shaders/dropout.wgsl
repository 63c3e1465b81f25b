// y = factor · x, or +=, where the factor is `kept` or `dropped` by a hash of the token's key, the op's stream and the
// column. Nothing is stored for the backward pass, which hashes again.

struct Params {
    noise: Layout, x: Layout, y: Layout,
    threshold: u32, stream: u32, kept: f32, dropped: f32, accumulate: u32,
}

@group(0) @binding(0) var<storage, read_write> noise: array<vec4u>;
#quads 1 x
#quads 2 y

const THREADS = 256u;

// The twin of `scramble` in crates/ops/src/dropout.rs.
fn scramble(value: vec4u) -> vec4u {
    let a = (value ^ (value >> vec4u(16u))) * 0x85ebca6bu;
    let b = (a ^ (a >> vec4u(13u))) * 0xc2b2ae35u;
    return b ^ (b >> vec4u(16u));
}

fn fresh(row: u32, quad: u32) -> vec4f {
    let key = noise[at(p.noise, row, 0u)];
    let bits = scramble(scramble(4u * quad + LANES + key.x) ^ scramble(vec4u(key.y + p.stream)));
    var value = load_x(row, quad) * select(vec4f(p.dropped), vec4f(p.kept), bits >= vec4u(p.threshold));
    if p.accumulate != 0u { value += load_y(row, quad); }
    return value;
}
