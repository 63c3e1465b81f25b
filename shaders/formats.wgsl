// The arithmetic of 16-bit formats and their scales, for the files in operands/.

// That of the largest code in a row of `DType::Half`.
const CODE_EXPONENT = 14;
// Far below any other, yet safe to add to.
const EXPONENT_OF_ZERO = -1000;

// Magnitudes are compared as bits: those keep their order, with NaN above all.
fn peak_bits(value: vec4f) -> u32 {
    let bits = bitcast<vec4u>(value) & vec4u(0x7fffffffu);
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

// ⌊log₂⌋ of the largest magnitude; 128 for what is not finite.
fn exponent_of(value: vec4f) -> i32 {
    let biased = i32(peak_bits(value) >> 23u);
    return select(biased - 127, EXPONENT_OF_ZERO, biased == 0);
}

// 2^exponent, as far as f32 goes. Multiplying by it never rounds.
fn power(exponent: i32) -> f32 {
    return bitcast<f32>(u32(clamp(exponent + 127, 0, 254)) << 23u);
}

// Where a row of `DType::Half` has its codes (x) and its exponent (y), in 16 bytes. A range of columns shares the whole
// row's exponent, so the upper half of such an operand's `stride` says how far on that lies.
fn half_row(m: Layout, row: u32) -> vec2u {
    return m.offset + row * (m.stride & 0xffffu) + vec2u(0u, m.stride >> 16u);
}

// Clears the fraction's lowest bits, to nearest with ties to even. The carry would turn some NaNs into numbers.
fn rounded(value: vec4f, dropped_bits: u32) -> vec4f {
    let bits = bitcast<vec4u>(value);
    let dropped = (1u << dropped_bits) - 1u;
    let nearest = bits + dropped / 2u + ((bits >> vec4u(dropped_bits)) & vec4u(1u));
    let is_nan = (bits & vec4u(0x7fffffffu)) > vec4u(0x7f800000u);
    return bitcast<vec4f>(select(nearest, bits | vec4u(0x400000u), is_nan) & vec4u(~dropped));
}

fn widen_bf16(pairs: vec2u) -> vec4f {
    return bitcast<vec4f>(vec4u(pairs.x << 16u, pairs.x & 0xffff0000u, pairs.y << 16u, pairs.y & 0xffff0000u));
}

// A quad of 16-bit values: `fresh` in its elements, and `old` in its padding.
fn live_halves(m: Layout, quad: u32, fresh: vec2u, old: vec2u) -> vec2u {
    let lanes = select(vec4u(), vec4u(0xffffu, 0xffff0000u, 0xffffu, 0xffff0000u), live(m, quad));
    let mask = lanes.xz | lanes.yw;
    return (fresh & mask) | (old & ~mask);
}
