// A row holds 8 words of 4-bit codes for each block of 64 elements, then one f32 scale a block.

@group(0) @binding(1) var<storage, read_write> weights: array<u32>;

// The twin of NF4_LEVELS in crates/graph/src/dtype.rs.
var<private> levels: array<f32, 16> = array<f32, 16>(
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
);

fn weight_quad(row: u32, quad: u32) -> vec4f {
    let start = word_at(p.weights, row, 0u);
    let scale = bitcast<f32>(weights[start + 8u * div_ceil(p.weights.cols, 64u) + quad / 16u]);
    let codes = (vec4u(weights[start + quad / 2u]) >> (16u * (quad % 2u) + 4u * LANES)) & vec4u(15u);
    return vec4f(levels[codes.x], levels[codes.y], levels[codes.z], levels[codes.w]) * scale;
}
