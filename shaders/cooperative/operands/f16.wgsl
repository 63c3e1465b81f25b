// The gain may lie outside f16's range, so it is applied in f32.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<Octet>;
alias NAME_Raw = Octet;

fn fetch_NAME(row: u32, octet: u32) -> Octet {
    return NAME_data[at(p.NAME, row, octet)];
}

fn narrow_NAME(raw: Octet, gain: f32) -> Octet {
    return narrowed(vec4f(raw.low), vec4f(raw.high), gain);
}

fn exponent_NAME(row: u32) -> i32 { return 0; }
fn prepare_NAME() {}
