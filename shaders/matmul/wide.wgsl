// The product for large outputs. A workgroup owns 64 × 64 of `c`, and each of its 64 invocations 8 × 8 of that.
//
// It walks along k in slabs of 16. Each invocation fetches one block of `a` and one of `b` into workgroup memory,
// where eight invocations read each value. So a value fetched (and widened) once feeds 64 multiply-adds.

// A slab is 16 steps of 16 quads. Two spare quads after every fourth step shift the banks, so that invocations which
// store different steps do not collide.
const SLAB = 4u * 66u;
var<workgroup> a_slab: array<vec4f, SLAB>;
var<workgroup> b_slab: array<vec4f, SLAB>;

fn slab_at(step: u32, quad: u32) -> u32 {
    return 16u * step + 2u * (step / 4u) + quad;
}

// The block that an invocation fetches: (quad along m or n, quad along k). Neighbours fetch neighbouring memory.
fn share(thread: u32, rows_lie_along_k: bool) -> vec2u {
    return select(vec2u(thread % 16u, thread / 16u), vec2u(thread / 4u, thread % 4u), rows_lie_along_k);
}

fn store_block(m_quad: u32, n_quad: u32, sums: mat4x4f) {
    store(4u * m_quad, n_quad, sums[0]);
    store(4u * m_quad + 1u, n_quad, sums[1]);
    store(4u * m_quad + 2u, n_quad, sums[2]);
    store(4u * m_quad + 3u, n_quad, sums[3]);
}

@compute @workgroup_size(64)
fn matmul_wide(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    // Workgroups that run together share their weights in the cache.
    let tiles_down = div_ceil(p.c.rows, 64u);
    let m_quad = 16u * (group_index(grid) % tiles_down);
    let n_quad = 16u * (group_index(grid) / tiles_down);
    if n_quad >= quads(p.c) { return; }

    let a_share = share(thread, !A_TRANSPOSED);
    let b_share = share(thread, B_TRANSPOSED);
    let a_to = slab_at(4u * a_share.y, a_share.x);
    let b_to = slab_at(4u * b_share.y, b_share.x);
    // An invocation's two quads lie 8 apart, so that eight neighbours read 128 bytes in a run.
    let y = thread / 8u;
    let x = thread % 8u;

    var sums = Sums();
    for (var k_quad = 0u; 4u * k_quad < p.k; k_quad += 4u) {
        let from_a = a_block(m_quad + a_share.x, k_quad + a_share.y);
        let from_b = b_block(n_quad + b_share.x, k_quad + b_share.y);
        workgroupBarrier();
        a_slab[a_to] = from_a[0];
        a_slab[a_to + 16u] = from_a[1];
        a_slab[a_to + 32u] = from_a[2];
        a_slab[a_to + 48u] = from_a[3];
        b_slab[b_to] = from_b[0];
        b_slab[b_to + 16u] = from_b[1];
        b_slab[b_to + 32u] = from_b[2];
        b_slab[b_to + 48u] = from_b[3];
        workgroupBarrier();
        // Four steps are written out, since not every driver unrolls a loop this large.
        for (var step = 0u; step < 16u; step += 4u) {
            let i = slab_at(step, y);
            let j = slab_at(step, x);
            sums = add_step(sums, a_slab[i], a_slab[i + 8u], b_slab[j], b_slab[j + 8u]);
            sums = add_step(sums, a_slab[i + 16u], a_slab[i + 24u], b_slab[j + 16u], b_slab[j + 24u]);
            sums = add_step(sums, a_slab[i + 32u], a_slab[i + 40u], b_slab[j + 32u], b_slab[j + 40u]);
            sums = add_step(sums, a_slab[i + 48u], a_slab[i + 56u], b_slab[j + 48u], b_slab[j + 56u]);
        }
    }

    store_block(m_quad + y, n_quad + x, sums.top_left);
    store_block(m_quad + y, n_quad + x + 8u, sums.top_right);
    store_block(m_quad + y + 8u, n_quad + x, sums.bottom_left);
    store_block(m_quad + y + 8u, n_quad + x + 8u, sums.bottom_right);
}
