// An f16 has a sign, 5 bits of exponent (bias 15) and 10 of fraction. It is widened by hand because `unpack2x16float`
// may flush subnormals to zero, and weights below 6e-5 are common.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<vec2u>;

fn load_NAME(row: u32, quad: u32) -> vec4f {
    let bits = NAME_data[2u * at(p.NAME, row, 0u) + quad].xxyy >> vec4u(0u, 16u, 0u, 16u);
    let magnitude = bits & vec4u(0x7fffu);
    // The bias grows by 112; an exponent of all ones stays all ones.
    let rebias = select(vec4u(112u << 23u), vec4u(224u << 23u), magnitude >= vec4u(0x7c00u));
    let normal = (magnitude << vec4u(13u)) + rebias;
    let subnormal = bitcast<vec4u>(vec4f(magnitude) * 0x1p-24f);
    let sign_bit = (bits & vec4u(0x8000u)) << vec4u(16u);
    return bitcast<vec4f>(select(normal, subnormal, magnitude < vec4u(0x400u)) | sign_bit);
}
