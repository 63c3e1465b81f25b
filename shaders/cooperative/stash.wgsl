// The stash of memory.wgsl.

var<workgroup> stash: array<vec4f, STASH_QUADS>;

fn stashed(i: u32) -> vec4f {
    return stash[i];
}

fn put_stashed(i: u32, quad: vec4f) {
    stash[i] = quad;
}

fn put_stashed_lane(i: u32, lane: u32, value: f32) {
    stash[i][lane] = value;
}
