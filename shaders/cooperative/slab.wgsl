// What the cooperative kernels share. A workgroup of THREADS invocations has at least four subgroups. All of them fetch,
// and each of the first four multiplies one quarter of the workgroup's tile.
//
// Inputs pass through the slab, 32 steps of a sum at a time. A line of it holds the steps of one row or column of the
// result, since matrices load fastest that way. An operand that lies the other way is turned as it is put there.
//
// There is no subgroup arithmetic here: NVIDIA's driver is reported to crash on a module that has both.

var<private> thread: u32;
var<private> quarter: u32;

// 32 steps, and four spare pairs that shift each line to other banks.
const PITCH = 20u;

// Eight neighbours in a row: one load of 16 bytes.
struct Octet { low: vec4<f16>, high: vec4<f16> }

fn octets(m: Layout) -> u32 {
    return (m.cols + 7u) / 8u;
}

fn narrowed(low: vec4f, high: vec4f, gain: f32) -> Octet {
    return Octet(vec4<f16>(gain * low), vec4<f16>(gain * high));
}

fn times(octet: Octet, factor: f16) -> Octet {
    return Octet(octet.low * factor, octet.high * factor);
}

fn put_along(first: u32, octet: Octet) {
    put_pair(first, octet.low.xy);
    put_pair(first + 1u, octet.low.zw);
    put_pair(first + 2u, octet.high.xy);
    put_pair(first + 3u, octet.high.zw);
}

// Two steps of eight lines.
fn put_turned(first: u32, even: Octet, odd: Octet) {
    put_pair(first, vec2(even.low.x, odd.low.x));
    put_pair(first + PITCH, vec2(even.low.y, odd.low.y));
    put_pair(first + 2u * PITCH, vec2(even.low.z, odd.low.z));
    put_pair(first + 3u * PITCH, vec2(even.low.w, odd.low.w));
    put_pair(first + 4u * PITCH, vec2(even.high.x, odd.high.x));
    put_pair(first + 5u * PITCH, vec2(even.high.y, odd.high.y));
    put_pair(first + 6u * PITCH, vec2(even.high.z, odd.high.z));
    put_pair(first + 7u * PITCH, vec2(even.high.w, odd.high.w));
}

var<workgroup> greatest: array<atomic<i32>, 4>;

// Lane by lane, over the workgroup. A maximum does not depend on its order, so the result repeats.
fn max_of_all(own: vec4i) -> vec4i {
    workgroupBarrier();
    if thread < 4u { atomicStore(&greatest[thread], -0x7fffffff); }
    workgroupBarrier();
    for (var lane = 0u; lane < 4u; lane++) { atomicMax(&greatest[lane], own[lane]); }
    workgroupBarrier();
    return vec4i(atomicLoad(&greatest[0]), atomicLoad(&greatest[1]), atomicLoad(&greatest[2]), atomicLoad(&greatest[3]));
}
