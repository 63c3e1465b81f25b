// A row holds 16 words of signed bytes for each block of 64 elements, then one f32 scale a block.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<u32>;

fn load_NAME(row: u32, quad: u32) -> vec4f {
    let start = word_at(p.NAME, row, 0u);
    let scale = bitcast<f32>(NAME_data[start + 16u * div_ceil(p.NAME.cols, 64u) + quad / 16u]);
    // Each byte moves to the top, so that the shift back extends its sign.
    let codes = bitcast<vec4i>(vec4u(NAME_data[start + quad]) << (24u - 8u * LANES)) >> vec4u(24u);
    return vec4f(codes) * scale;
}
