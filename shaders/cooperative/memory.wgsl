// The workgroup memory through which matrices come and go: a slab of f16 inputs, and a stash for f32 sums.

var<workgroup> slab: array<vec2<f16>, SLAB_PAIRS>;
var<workgroup> stash: array<vec4f, STASH_QUADS>;
// In elements of those arrays.
const PER_PAIR = 1u;
const PER_QUAD = 1u;

fn put_pair(i: u32, pair: vec2<f16>) {
    slab[i] = pair;
}

fn stashed(i: u32) -> vec4f {
    return stash[i];
}

fn put_stashed(i: u32, quad: vec4f) {
    stash[i] = quad;
}

fn put_stashed_lane(i: u32, lane: u32, value: f32) {
    stash[i][lane] = value;
}
