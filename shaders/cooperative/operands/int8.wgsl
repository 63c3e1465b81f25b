// A row holds 8 octets of signed bytes for each block of 64 elements, then one f32 scale a block.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<u32>;
struct NAME_Raw { codes: vec2u, scale: f32 }

fn fetch_NAME(row: u32, octet: u32) -> NAME_Raw {
    let start = word_at(p.NAME, row, 0u);
    let scale = bitcast<f32>(NAME_data[start + 16u * div_ceil(p.NAME.cols, 64u) + octet / 8u]);
    return NAME_Raw(vec2u(NAME_data[start + 2u * octet], NAME_data[start + 2u * octet + 1u]), scale);
}

fn narrow_NAME(raw: NAME_Raw, gain: f32) -> Octet {
    return narrowed(vec4f(unpack4xI8(raw.codes.x)), vec4f(unpack4xI8(raw.codes.y)), raw.scale * gain);
}

fn exponent_NAME(row: u32) -> i32 { return 0; }
fn prepare_NAME() {}
