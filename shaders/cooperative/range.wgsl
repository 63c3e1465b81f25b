// f16 holds only 6e-5 to 65,504 at full precision, while activations pass 1e5 and gradients fall below 1e-9. So values
// are multiplied by a power of two before they are narrowed, and sums by its inverse. Neither step rounds.

// Magnitudes are compared as bits: those keep their order, with NaN above all.
fn magnitudes(block: mat4x4f) -> vec4u {
    let unsigned = vec4u(0x7fffffffu);
    return max(
        max(bitcast<vec4u>(block[0]) & unsigned, bitcast<vec4u>(block[1]) & unsigned),
        max(bitcast<vec4u>(block[2]) & unsigned, bitcast<vec4u>(block[3]) & unsigned),
    );
}

// The power of two that brings a magnitude to at least 2^exponent and less than twice that, as far as f32 allows.
fn gain_for(peak: vec4u, exponent: u32) -> vec4f {
    return bitcast<vec4f>(min(254u + exponent - min(peak >> vec4u(23u), vec4u(254u)), vec4u(253u)) << vec4u(23u));
}

// Exact, which a division need not be.
fn inverse_of(gain: vec4f) -> vec4f {
    return bitcast<vec4f>((254u << 23u) - bitcast<vec4u>(gain));
}
