// The workgroup memory through which matrices come and go: a slab of f16 inputs, and a stash for f32 sums
// (stash.wgsl).

var<workgroup> slab: array<vec2<f16>, SLAB_PAIRS>;
// In elements of their arrays.
const PER_PAIR = 1u;
const PER_QUAD = 1u;

fn put_pair(i: u32, pair: vec2<f16>) {
    slab[i] = pair;
}
