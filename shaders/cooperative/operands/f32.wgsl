// Trained weights. A row may end in the middle of an octet.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<vec4f>;
alias NAME_Raw = mat2x4f;

fn fetch_NAME(row: u32, octet: u32) -> mat2x4f {
    let second = min(2u * octet + 1u, quads(p.NAME) - 1u);
    return mat2x4f(NAME_data[at(p.NAME, row, 2u * octet)], NAME_data[at(p.NAME, row, second)]);
}

fn narrow_NAME(raw: mat2x4f, gain: f32) -> Octet {
    return narrowed(raw[0], raw[1], gain);
}

fn exponent_NAME(row: u32) -> i32 { return 0; }
fn prepare_NAME() {}
