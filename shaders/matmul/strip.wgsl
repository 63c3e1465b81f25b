// The product without workgroup memory or barriers. A workgroup owns 16 rows of 256 columns of `c`, and each invocation
// one quad of all those rows. So all invocations read the same values of `a` at the same time, which devices with a
// scalar unit fetch once and broadcast.

fn add_block(sums: mat4x4f, from_a: mat4x4f, from_b: mat4x4f) -> mat4x4f {
    let two = add_outer(add_outer(sums, from_a[0], from_b[0]), from_a[1], from_b[1]);
    return add_outer(add_outer(two, from_a[2], from_b[2]), from_a[3], from_b[3]);
}

@compute @workgroup_size(64)
fn matmul_strip(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let tiles_down = div_ceil(p.c.rows, 16u);
    let tile = p.first_group + group_index(grid);
    let m_quad = 4u * (tile % tiles_down);
    let n_quad = 64u * (tile / tiles_down) + thread;
    if n_quad >= quads(p.c) { return; }

    var first = mat4x4f();
    var second = mat4x4f();
    var third = mat4x4f();
    var fourth = mat4x4f();
    for (var k_quad = 0u; k_quad < p.k / 4u; k_quad++) {
        let from_b = b_steps(n_quad, k_quad);
        first = add_block(first, a_steps(m_quad, k_quad), from_b);
        second = add_block(second, a_steps(m_quad + 1u, k_quad), from_b);
        third = add_block(third, a_steps(m_quad + 2u, k_quad), from_b);
        fourth = add_block(fourth, a_steps(m_quad + 3u, k_quad), from_b);
    }
    // The ragged end and the adapter, apart so that their tests stay out of the long loop.
    for (var k_quad = p.k / 4u; k_quad < k_quads(); k_quad++) {
        let from_b = b_block(n_quad, k_quad);
        first = add_block(first, a_block(m_quad, k_quad), from_b);
        second = add_block(second, a_block(m_quad + 1u, k_quad), from_b);
        third = add_block(third, a_block(m_quad + 2u, k_quad), from_b);
        fourth = add_block(fourth, a_block(m_quad + 3u, k_quad), from_b);
    }
    store_block(m_quad, n_quad, first);
    store_block(m_quad + 1u, n_quad, second);
    store_block(m_quad + 2u, n_quad, third);
    store_block(m_quad + 3u, n_quad, fourth);
}
