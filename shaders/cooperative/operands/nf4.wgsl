// A row holds 8 octets of 4-bit codes for each block of 64 elements, then one f32 scale a block. A table in workgroup
// memory turns each byte into its two levels at once.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<u32>;
struct NAME_Raw { codes: u32, scale: f32 }

var<workgroup> NAME_pairs: array<vec2<f16>, 256>;

fn prepare_NAME() {
    for (var byte = thread; byte < 256u; byte += THREADS) {
        NAME_pairs[byte] = vec2<f16>(vec2f(levels[byte % 16u], levels[byte / 16u]));
    }
}

fn fetch_NAME(row: u32, octet: u32) -> NAME_Raw {
    let start = word_at(p.NAME, row, 0u);
    let scale = bitcast<f32>(NAME_data[start + 8u * div_ceil(p.NAME.cols, 64u) + octet / 8u]);
    return NAME_Raw(NAME_data[start + octet], scale);
}

fn narrow_NAME(raw: NAME_Raw, gain: f32) -> Octet {
    let bytes = (vec4u(raw.codes) >> (8u * LANES)) & vec4u(255u);
    let low = vec4(NAME_pairs[bytes.x], NAME_pairs[bytes.y]);
    let high = vec4(NAME_pairs[bytes.z], NAME_pairs[bytes.w]);
    return times(Octet(low, high), f16(raw.scale * gain));
}

fn exponent_NAME(row: u32) -> i32 { return 0; }
