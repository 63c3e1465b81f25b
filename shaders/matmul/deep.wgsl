// The product for small outputs with a long k: LoRA's, and the gradient that comes down from the head.
//
// Tiles of 64 × 64 would be mostly empty, or too few to fill a device. Here a workgroup owns 16 × 16 of `c` and splits
// k instead: 16 teams of 2 × 2 invocations each take every 16th quad of it. Teams share no input, so blocks go straight
// to registers. Workgroup memory serves once, at the end, to add up the teams.

// `[row of a block, counted over the four blocks][invocation]`
var<workgroup> partial: array<vec4f, 16u * 64u>;

fn publish(thread: u32, block: u32, sums: mat4x4f) {
    let i = 256u * block + thread;
    partial[i] = sums[0];
    partial[i + 64u] = sums[1];
    partial[i + 128u] = sums[2];
    partial[i + 192u] = sums[3];
}

@compute @workgroup_size(64)
fn matmul_deep(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let tiles_down = div_ceil(p.c.rows, 16u);
    let tile = 4u * vec2u(group_index(grid) % tiles_down, group_index(grid) / tiles_down);
    if tile.y >= quads(p.c) { return; }
    let team = thread / 4u;
    let member = thread % 4u;
    let m_quad = tile.x + member / 2u;
    let n_quad = tile.y + member % 2u;

    var sums = Sums();
    for (var k_quad = team; 4u * k_quad < p.k; k_quad += 16u) {
        let top = a_block(m_quad, k_quad);
        let bottom = a_block(m_quad + 2u, k_quad);
        let left = b_block(n_quad, k_quad);
        let right = b_block(n_quad + 2u, k_quad);
        sums = add_step(sums, top[0], bottom[0], left[0], right[0]);
        sums = add_step(sums, top[1], bottom[1], left[1], right[1]);
        sums = add_step(sums, top[2], bottom[2], left[2], right[2]);
        sums = add_step(sums, top[3], bottom[3], left[3], right[3]);
    }
    publish(thread, 0u, sums.top_left);
    publish(thread, 1u, sums.top_right);
    publish(thread, 2u, sums.bottom_left);
    publish(thread, 3u, sums.bottom_right);
    workgroupBarrier();

    // Team t finishes row t of `partial`. Each starts at its own place, to spread over the banks.
    var sum = vec4f();
    for (var i = 0u; i < 16u; i++) {
        sum += partial[64u * team + 4u * ((team + i) % 16u) + member];
    }
    let block = team / 4u;
    store(4u * (m_quad + 2u * (block / 2u)) + team % 4u, n_quad + 2u * (block % 2u), sum);
}
