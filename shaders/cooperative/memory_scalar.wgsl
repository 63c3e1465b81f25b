// As memory.wgsl, for Metal, which loads a matrix only through a pointer to a scalar.

var<workgroup> slab: array<f16, PER_PAIR * SLAB_PAIRS>;
var<workgroup> stash: array<f32, PER_QUAD * STASH_QUADS>;
const PER_PAIR = 2u;
const PER_QUAD = 4u;

fn put_pair(i: u32, pair: vec2<f16>) {
    slab[2u * i] = pair.x;
    slab[2u * i + 1u] = pair.y;
}

fn stashed(i: u32) -> vec4f {
    return vec4f(stash[4u * i], stash[4u * i + 1u], stash[4u * i + 2u], stash[4u * i + 3u]);
}

fn put_stashed(i: u32, quad: vec4f) {
    stash[4u * i] = quad.x;
    stash[4u * i + 1u] = quad.y;
    stash[4u * i + 2u] = quad.z;
    stash[4u * i + 3u] = quad.w;
}

fn put_stashed_lane(i: u32, lane: u32, value: f32) {
    stash[4u * i + lane] = value;
}
