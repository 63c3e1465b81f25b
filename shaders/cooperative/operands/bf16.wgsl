// f16 has more digits than bf16, so this loses nothing down to 2⁻²⁸ of the largest weight.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<vec4u>;
alias NAME_Raw = vec4u;

fn fetch_NAME(row: u32, octet: u32) -> vec4u {
    return NAME_data[at(p.NAME, row, octet)];
}

fn narrow_NAME(raw: vec4u, gain: f32) -> Octet {
    return narrowed(widen_bf16(raw.xy), widen_bf16(raw.zw), gain);
}

fn exponent_NAME(row: u32) -> i32 { return 0; }
fn prepare_NAME() {}
