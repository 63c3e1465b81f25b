// A bf16 is the upper half of an f32, so widening is a shift or a mask.

@group(0) @binding(1) var<storage, read_write> weights: array<vec2u>;

fn weight_quad(row: u32, quad: u32) -> vec4f {
    let pairs = weights[2u * at(p.weights, row, 0u) + quad];
    return bitcast<vec4f>(vec4u(pairs.x << 16u, pairs.x & 0xffff0000u, pairs.y << 16u, pairs.y & 0xffff0000u));
}
