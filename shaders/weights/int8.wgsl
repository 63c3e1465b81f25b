// A row holds 16 words of signed bytes for each block of 64 elements, then one f32 scale a block.

@group(0) @binding(1) var<storage, read_write> weights: array<u32>;

fn weight_quad(row: u32, quad: u32) -> vec4f {
    let start = word_at(p.weights, row, 0u);
    let scale = bitcast<f32>(weights[start + 16u * div_ceil(p.weights.cols, 64u) + quad / 16u]);
    // Each byte moves to the top, so that the shift back extends its sign.
    let codes = bitcast<vec4i>(vec4u(weights[start + quad]) << (24u - 8u * LANES)) >> vec4u(24u);
    return vec4f(codes) * scale;
}
