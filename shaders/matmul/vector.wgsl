// The product of one row of `a` with all of `b`, for sampling. Each weight is used once, so reading them is the cost.
//
// A workgroup owns 16 neighbours in a row of `c`. 16 invocations share each quad, and each takes every 16th quad of k.

var<workgroup> partial: array<vec4f, 64>;

@compute @workgroup_size(64)
fn matmul_vector(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let tile = p.first_group + group_index(grid);
    let row = tile % p.c.rows;
    let first_quad = 4u * (tile / p.c.rows);
    // Neighbours fetch neighbouring memory.
    let quad = select(thread % 4u, thread / 16u, B_TRANSPOSED);
    let slice = select(thread / 4u, thread % 16u, B_TRANSPOSED);

    var sum = vec4f();
    for (var k_quad = slice; k_quad < k_quads(); k_quad += 16u) {
        sum += b_block(first_quad + quad, k_quad) * a_quad(row, k_quad);
    }
    partial[4u * slice + quad] = sum;
    workgroupBarrier();

    if thread < 4u {
        sum = vec4f();
        for (var i = 0u; i < 16u; i++) { sum += partial[4u * i + thread]; }
        store(row, first_quad + thread, sum);
    }
}
