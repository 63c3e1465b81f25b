// A bf16 is the upper half of an f32, so widening is a shift or a mask.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<vec2u>;

fn load_NAME(row: u32, quad: u32) -> vec4f {
    return widen_bf16(NAME_data[2u * at(p.NAME, row, 0u) + quad]);
}

fn store_NAME(row: u32, quad: u32, value: vec4f) {
    let i = 2u * at(p.NAME, row, 0u) + quad;
    let upper = bitcast<vec4u>(rounded(value, 16u));
    var pairs = (upper.xz >> vec2u(16u)) | upper.yw;
    if !all(live(p.NAME, quad)) { pairs = live_halves(p.NAME, quad, pairs, NAME_data[i]); }
    NAME_data[i] = pairs;
}

const NAME_is_scaled = false;
fn scale_NAME(row: u32, exponent: i32, thread: u32) {}
