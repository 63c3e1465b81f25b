// A row holds 8 words of 4-bit codes for each block of 64 elements, then one f32 scale a block.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<u32>;

fn load_NAME(row: u32, quad: u32) -> vec4f {
    let start = word_at(p.NAME, row, 0u);
    let scale = bitcast<f32>(NAME_data[start + 8u * div_ceil(p.NAME.cols, 64u) + quad / 16u]);
    let codes = (vec4u(NAME_data[start + quad / 2u]) >> (16u * (quad % 2u) + 4u * LANES)) & vec4u(15u);
    return vec4f(levels[codes.x], levels[codes.y], levels[codes.z], levels[codes.w]) * scale;
}
