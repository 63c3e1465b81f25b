// Saved activations, to bf16 and back. bf16 has f32's range, so nothing needs scaling. An invocation owns one quad.

struct Params { wide: Layout, halves: Layout }

@group(0) @binding(0) var<storage, read_write> wide: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> halves: array<vec2u>;

fn halves_at(own: Cell) -> u32 {
    return 2u * at(p.halves, own.row, 0u) + own.quad;
}

// Each element in the upper half of a word.
fn unpack(pairs: vec2u) -> vec4u {
    return (pairs.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u);
}

@compute @workgroup_size(256)
fn narrow(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.wide, 256u * group_index(grid) + thread);
    if own.row >= p.wide.rows { return; }
    let bits = bitcast<vec4u>(wide[at(p.wide, own.row, own.quad)]);
    // To nearest, ties to even. The carry would turn some NaNs into numbers.
    let rounded = bits + 0x7fffu + ((bits >> vec4u(16u)) & vec4u(1u));
    var upper = select(rounded, bits | vec4u(0x400000u), (bits & vec4u(0x7fffffffu)) > vec4u(0x7f800000u));
    if !all(live(p.wide, own.quad)) { upper = select(unpack(halves[halves_at(own)]), upper, live(p.wide, own.quad)); }
    halves[halves_at(own)] = (upper.xz >> vec2u(16u)) | (upper.yw & vec2u(0xffff0000u));
}

@compute @workgroup_size(256)
fn widen(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.wide, 256u * group_index(grid) + thread);
    if own.row >= p.wide.rows { return; }
    let i = at(p.wide, own.row, own.quad);
    var value = bitcast<vec4f>(unpack(halves[halves_at(own)]));
    if !all(live(p.wide, own.quad)) { value = select(wide[i], value, live(p.wide, own.quad)); }
    wide[i] = value;
}
